"""Slow and metered links, on real sockets: Mosquitto over TLS, behind a relay that limits the rate."""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator, Awaitable
from pathlib import Path

from harness import new_site, running, set_pace

from hushmatch.agents import Buyer, Device, Seller, Supplier, Task
from hushmatch.agents.site import Site
from hushmatch.broker.lines import Line
from hushmatch.lab.sizing import trade
from hushmatch.lab.testbed.relay import Relay

DAY_S, SETTLE_S, IDLE_S, MARKET_S = 86400, 200, 600, 300
TRANSFERS = [  # Each is the kind, bits a second, the round trip, the size, and how many at once.
    ("task", 5e4, 0.8, 150_000, 1),
    ("result", 5e4, 0.8, 150_000, 1),
    ("task", 1e6, 0.05, 3_000_000, 1),
    ("task", 2e6, 0.05, 5_000_000, 1),
    ("result", 1e6, 0.05, 200_000, 5),
    ("stream", 1e6, 0.05, 1_000_000, 1),
    ("task", 1e7, 0.8, 10_000_000, 1),
    ("task", 1e8, 0.8, 3_000_000, 1),
    ("task", 1e8, 0.8, 100_000_000, 1),
]


async def _stream(size: int) -> AsyncIterator[bytes]:
    for _ in range(size // 10_000):
        yield bytes(10_000)


HANDLERS = {"task": lambda task: len(task), "result": lambda size: bytes(size), "stream": _stream}


@contextlib.asynccontextmanager
async def _behind(site: Site, role: str, line: Line) -> AsyncIterator[tuple[Path, Relay]]:
    async with Relay(site.config.broker.addresses[0].port, line) as relay:
        login = {"urls": [f"mqtts://127.0.0.1:{relay.port}"]}
        yield site.enroll(role, [f"{role}-{os.urandom(4).hex()}"], login=login)[0], relay


async def _move(device: Device, kind: str, size: int) -> None:
    if kind == "stream":
        assert sum([len(part) async for part in device.stream(kind, size, deadline_s=300)]) == size // 10_000 * 10_000
    else:
        await device.offload(kind, bytes(size) if kind == "task" else size, deadline_s=300)


async def _seconds(work: Awaitable[object]) -> float:
    began = time.perf_counter()
    await work
    return time.perf_counter() - began


async def _transfer(site: Site, kind: str, rate: float, trip_s: float, size: int, count: int) -> None:
    async with _behind(site, "device", line := Line(rate, rate, trip_s)) as (path, _), Device(path) as device:
        await _move(device, kind, 1)
        figures, way = [], line.up if kind == "task" else line.down
        for _ in range(2 if rate > 5e6 else 1):
            await asyncio.sleep(2)
            before, both_before = way.carried_bytes, line.carried_bytes
            took_s = await _seconds(asyncio.gather(*(_move(device, kind, size) for _ in range(count))))
            one, both = (
                (now - then) / size / count
                for now, then in [(way.carried_bytes, before), (line.carried_bytes, both_before)]
            )
            own_s = 8 * size * count / rate + trip_s
            figures.append(f"{took_s / own_s:.2f}x its time and {one:.3f}x the bytes ({both:.3f}x both ways)")
    print(
        f"{count} {kind} of {size:,} at {rate / 1e6:g} Mbit/s and {trip_s} s: {'; again, '.join(figures)}", flush=True
    )


async def _troubles(site: Site) -> None:
    async with _behind(site, "device", line := Line(1e6, 1e6, 0.05)) as (path, relay), Device(path) as device:
        await _move(device, "task", 1)
        large, waits_s = asyncio.create_task(_move(device, "task", 50_000_000)), []
        for _ in range(8):
            await asyncio.sleep(0.3)
            waits_s.append(await _seconds(_move(device, "task", 1000)))
        print(f"a small task behind a large one at 1 Mbit/s: at most {max(waits_s):.2f} s")
        line.up.bits_per_s = 1e8
        while line.up.carried_bytes < 25_000_000:
            await asyncio.sleep(0.01)
        relay.go_silent()
        began, connections = time.perf_counter(), relay.connections
        while relay.connections == connections:
            await asyncio.sleep(0.01)
        print(f"a link that goes silent is replaced after {time.perf_counter() - began:.1f} s")
        await large
        print(
            f"the 50 MB that it was halfway through, at 100 Mbit/s, took {line.up.carried_bytes / 5e7:.2f}x the bytes"
        )


def slow_links() -> None:
    async def measure(site: Site) -> None:
        async with Supplier(site.enroll("supplier", ["acme"])[0], HANDLERS):
            for transfer in TRANSFERS:
                await _transfer(site, *transfer)
            await _troubles(site)

    with new_site("mqtts") as site, running(site.path("manager")):
        asyncio.run(measure(site))


def idle() -> None:
    """The relay counts what TCP carries, both ways."""

    async def measure(site: Site) -> None:
        lines = {role: Line() for role in ("supplier", "device", "seller", "buyer")}
        async with contextlib.AsyncExitStack() as stack:
            enter = stack.enter_async_context
            paths = {role: (await enter(_behind(site, role, line)))[0] for role, line in lines.items()}
            await enter(Supplier(paths["supplier"], HANDLERS))
            await enter(Seller(paths["seller"], {"air": lambda task: b"1"}))
            await _move(await enter(Device(paths["device"])), "task", 1)
            buying = (await enter(Buyer(paths["buyer"]))).buy(Task("air"), score=lambda data: 1)
            async with contextlib.aclosing(buying):
                await anext(buying)
            await asyncio.sleep(SETTLE_S)
            before = {role: line.carried_bytes for role, line in lines.items()}
            await asyncio.sleep(IDLE_S)
            for role, line in lines.items():
                print(f"an idle {role}: {(line.carried_bytes - before[role]) * DAY_S / IDLE_S / 1e6:.2f} MB a day")

    with new_site("mqtts") as site, running(site.path("manager"), site.path("platform")):
        asyncio.run(measure(site))


def in_a_market() -> None:
    """What a seller's link carries at a round a second. The matched one has the first row, and so the longest proof."""

    async def measure(site: Site, tasks: int, buyers: int) -> None:
        lines = {"bystander": Line(), "matched": Line()}
        async with contextlib.AsyncExitStack() as stack:
            enter = stack.enter_async_context
            bystander, matched = [(await enter(_behind(site, "seller", line)))[0] for line in lines.values()]
            await enter(Seller(bystander, {"air": lambda task: b"1"}))
            for path in (matched, *site.enroll("seller", [f"van-{n}" for n in range(tasks - 1)])):
                await enter(Seller(path, {"reading": lambda task: b"1"}))
            agents = [await enter(Buyer(path)) for path in site.enroll("buyer", [f"buyer-{n}" for n in range(buyers)])]
            buying = asyncio.gather(*(trade(buyer, tasks // buyers, SETTLE_S + MARKET_S + 5) for buyer in agents))
            await asyncio.sleep(SETTLE_S)
            before = {name: line.carried_bytes for name, line in lines.items()}
            await asyncio.sleep(MARKET_S)
            idle_mb, busy_mb = (
                (line.carried_bytes - before[name]) * DAY_S / MARKET_S / 1e6 for name, line in lines.items()
            )
            print(
                f"{tasks} x {tasks}: a bystander {idle_mb:.2f} MB a day, a seller that is always matched {busy_mb:.0f}"
            )
            await buying

    for tasks, buyers in ((15, 1), (50, 50)):
        with new_site("mqtts") as site:
            set_pace(site, 1)
            with running(site.path("platform")):
                asyncio.run(measure(site, tasks, buyers))
