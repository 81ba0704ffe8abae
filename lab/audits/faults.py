"""Runs real agents in virtual time under faults drawn from a seed, and checks the product's guarantees."""

import asyncio
import contextlib
import hashlib
import logging
import math
import random
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from hushmatch.agents import (
    Agent,
    BrokerUnreachable,
    BudgetExhausted,
    Buyer,
    Device,
    HandlerError,
    HushmatchError,
    Job,
    NoResultYet,
    OffloadError,
    Seller,
    StorageError,
    Supplier,
    Task,
    UnknownTicket,
)
from hushmatch.agents.config.roles import ROLES, resolve
from hushmatch.agents.runtime.facade import Facade, runner_of
from hushmatch.broker.lines import Line
from hushmatch.broker.memory import MemoryLink
from hushmatch.lab.audits.referee import Broken, Referee
from hushmatch.lab.audits.tally import Count, Reading, Tally
from hushmatch.lab.testbed import MemorySite
from hushmatch.lab.testbed.machines import Crash
from hushmatch.lab.testbed.virtual_time import run_virtual
from hushmatch.protocol.limits import CHUNK_BYTES, DEFAULT_PACKET_BYTES, LEAST_PACKET_BYTES

STORM_S = 12.0
DEADLINE_S = 15.0
RECOVERY_S = 45.0  # This is long enough for any back-off that the storm can cause.
METER_BUDGET = 1.0
PRICED = Task("air", price=2, max_spend=30, deliver_within_s=6)
FREE = Task("noise", sellers=2, deliver_within_s=6)
PACED = Task("noise", {"district": "north"}, sellers=2, every_s=8, deliver_within_s=4)
RATES = 1e5, 1e6, 1e7, math.inf  # These are in bits a second.
TRIPS_S = 0, 0.05, 0.4
EDGES = {"acme": "mqtt://127.0.0.1:2", "bolt": "mqtt://127.0.0.1:3"}

CAST: dict[str, tuple[str, dict[str, Any]]] = {
    "manager": ("manager", {}),
    "platform": ("platform", {"round_interval_s": 0.7}),
    "acme": ("supplier", {"servers": [{"name": "main", "slots": 2}], "edge": EDGES["acme"]}),
    "bolt": ("supplier", {"edge": EDGES["bolt"]}),
    "crag": ("supplier", {}),
    "pi-1": ("device", {"daily_budget": float("inf"), "deadline_s": DEADLINE_S}),
    "pi-2": ("device", {"deadline_s": DEADLINE_S}),
    "pi-3": ("device", {"direct": True, "deadline_s": DEADLINE_S}),
    "ann": ("seller", {"capacity": 2}),
    "bob": ("seller", {}),
    "city": ("buyer", {}),
    "meter": ("agent", {"daily_budget": METER_BUDGET}),
    "tally": ("agent", {}),
}


@dataclass(frozen=True)
class SeedResult:
    seed: int
    broken: str | None  # This is the guarantee that failed, if any did.
    offloads: int
    deliveries: int
    asks: int
    crashes: int
    transcript: list[str]


class Storm:
    """One seed's run: a storm of faults, then calm, in which everything must work again."""

    def __init__(self, seed: int, site: MemorySite, crash: tuple[str, int] | None, narrate: bool) -> None:
        self.rng, self.site, self.only_crash = random.Random(seed), site, crash
        self.loop = asyncio.get_running_loop()
        self.lines: list[str] | None = [] if narrate else None
        self.referee = Referee(site, [site.broker.edges[url] for url in EDGES.values()])
        self.raging, self.over = True, False
        self.cut_off: set[str] = set()
        self.out_of_reach: set[str] = set()  # These suppliers' edges carry nothing.
        self.loss = 0.0 if crash else self.rng.choice([0, 0.02, 0.15])
        self.copies = 0.0 if crash else self.rng.choice([0, 0.1])
        self.delay_s = 0.002 if crash else self.rng.choice([0.002, 0.03, 0.3])
        self.offloads_made = self.asks_made = 0
        self.most_message_bytes = self.rng.choice([LEAST_PACKET_BYTES, DEFAULT_PACKET_BYTES])
        self.wire = hashlib.sha256()
        for edge, broker in {"": site.broker, **{name: site.broker.edges[url] for name, url in EDGES.items()}}.items():
            broker.fate, broker.max_payload_bytes = partial(self.fate, edge), self.most_message_bytes
            if narrate:
                broker.taps.append(lambda topic, payload: self.wire.update(topic.encode() + payload))
        for name, (role, settings) in CAST.items():
            site.config(role, name, settings)
            site.machine(name).power_cuts = self.rng.random() < 0.5
            if not crash and self.rng.random() < 0.25:
                site.broker.lines[name] = Line(self.rng.choice(RATES), self.rng.choice(RATES), self.rng.choice(TRIPS_S))
        if crash:
            site.machines[crash[0]].crash_at_step = crash[1]

    def say(self, line: str) -> None:
        if self.lines is not None:
            self.lines.append(f"{self.loop.time():8.3f}  {line}")

    def fate(self, edge: str, sender: MemoryLink, receiver: MemoryLink, topic: str, payload: bytes) -> Sequence[float]:
        delays_s = [0.002]
        if self.raging:
            cut = edge in self.out_of_reach if edge else not self.cut_off.isdisjoint((sender.name, receiver.name))
            lost = cut or self.rng.random() < self.loss
            copies = 0 if lost else 1 + (self.rng.random() < self.copies)
            delays_s = [0.001 + self.delay_s * self.rng.random() ** 3 for _ in range(copies)]
        if self.lines is not None and (heard := self.site.wiretap.open(topic, payload)):
            note = "" if len(delays_s) == 1 else "  TWICE" if delays_s else "  LOST"
            note += "  EDGE" * bool(edge)
            self.say(f"{heard}{'' if heard.recipient == receiver.name else f' (for {receiver.name})'}{note}")
        return delays_s

    async def run(self) -> None:
        self.say(f"loss {self.loss:.0%}, copies {self.copies:.0%}, delays up to {self.delay_s} s")
        for name, line in self.site.broker.lines.items():
            self.say(f"LINE {name}: up {line.up}, down {line.down}")
        async with asyncio.TaskGroup() as group:
            lives = [group.create_task(self.keep_alive(name)) for name in CAST]
            faults = [group.create_task(self.fault()) for _ in range(0 if self.only_crash else self.rng.randint(1, 8))]
            await asyncio.sleep(STORM_S / 3 if self.only_crash else STORM_S)
            await asyncio.gather(*faults)
            self.raging = False
            for machine in self.site.machines.values():
                machine.crash_at_step = None
            for line in self.site.broker.lines.values():
                line.up.bits_per_s = line.down.bits_per_s = math.inf
            self.say("CALM")
            await self.referee.recovers(RECOVERY_S)
            self.over = True
            # There are no more rounds, so that what is under way can finish.
            self.site.driver("platform").parts.coordination.rounds.leave(self.loop.time())
            await self.referee.settles(RECOVERY_S)
            for life in lives:
                life.cancel()
        self.referee.judge(PRICED, METER_BUDGET)

    async def fault(self) -> None:
        rng, name = self.rng, self.rng.choice(list(CAST))
        machine, kind = (
            self.site.machines[name],
            rng.choice(["crash", "step", "step", "partition", "drop", "broker", "edge", "disk", "clock"]),
        )
        await asyncio.sleep(rng.uniform(0, STORM_S - 3))
        name = rng.choice(list(EDGES)) if kind == "edge" else name
        lasting_s = rng.choice([0.3, 2, 8])
        self.say(f"FAULT {kind}: {name}, for {lasting_s} s")
        if kind == "crash":
            machine.crash()
        elif kind == "step":
            machine.crash_at_step = machine.steps + rng.randint(1, 25)
        elif kind == "clock":
            machine.wall_offset_s += rng.choice([-1, 1]) * 1e7
        elif kind == "partition":
            self.cut_off.add(name)
            await asyncio.sleep(lasting_s)
            self.cut_off.discard(name)
        elif kind == "drop":
            for link in [link for link in self.site.broker.subscribers if link.name == name]:
                link.broken.set()
        elif kind == "edge":
            self.out_of_reach.add(name)
            await asyncio.sleep(lasting_s)
            self.out_of_reach.discard(name)
        elif kind == "broker":
            self.site.broker.stop()
            await asyncio.sleep(lasting_s)
            self.site.broker.start()
        else:
            machine.disk_full = True
            await asyncio.sleep(lasting_s)
            machine.disk_full = False

    def make(self, name: str) -> Any:
        config = self.site.config(CAST[name][0], name, CAST[name][1])
        config.broker.max_message_bytes = self.most_message_bytes
        if config.role == "supplier":
            return Supplier(config, {"work": self.handler(name), "store": self.reverse})
        if config.role == "seller":
            rank = (lambda task: task.price + len(task.params)) if name == "bob" else None
            return Seller(config, dict.fromkeys(["air", "noise"], self.collector(name)), rank=rank)
        if config.role == "agent":
            return Tally(config, self.rng, self.referee.overlapped) if name == "tally" else Agent(config)
        return resolve(str(ROLES[config.role].agent))(config)

    async def keep_alive(self, name: str) -> None:
        while True:
            try:
                agent = await self.site.start(self.make(name))
                if isinstance(agent, Device) or name == "meter":
                    async with asyncio.TaskGroup() as group:
                        for _ in range(2):
                            group.create_task(self.ask(agent) if name == "meter" else self.offload(agent))
                        if name == "pi-2":
                            group.create_task(self.submit(agent))
                elif isinstance(agent, Buyer):
                    await self.buy(agent)
                await agent.stopped()
            except* (Crash, StorageError, BrokerUnreachable) as errors:
                self.say(f"DOWN {name}: {errors.exceptions[0]}")
                self.referee.crashed(name)
            with contextlib.suppress(Crash, StorageError):
                await self.site.crash(name)
            await asyncio.sleep(self.rng.choice([0.05, 0.5, 3]) if self.raging else 0.05)

    def handler(self, supplier: str) -> Callable[[bytes, Job], Awaitable[object]]:
        async def in_parts(result: bytes, count: int) -> AsyncIterator[bytes]:
            for number in range(count):
                yield result[number * len(result) // count : (number + 1) * len(result) // count]
                await asyncio.sleep(self.rng.choice([0, 0, 0, 0.02]))

        async def work(task: bytes, job: Job) -> object:
            self.say(f"RUN {task[:8].hex()} at {supplier}")
            self.referee.ran(supplier, task[:8], job.attempt)
            await asyncio.sleep(self.rng.choice([0, 0.01, 0.4, 2.5]))
            if self.rng.random() < 0.1:
                self.referee.handler_failed(supplier, task[:8])
                raise ValueError("this task was meant to fail")
            return in_parts(task[::-1], job.params["parts"]) if job.params else task[::-1]

        return work

    async def reverse(self, task: bytes) -> bytes:
        await asyncio.sleep(self.rng.choice([0, 0.4]))
        return task[::-1]

    def collector(self, seller: str) -> Callable[[Task], Awaitable[bytes]]:
        async def collect(task: Task) -> bytes:
            self.referee.collected(seller)
            await asyncio.sleep(self.rng.choice([0, 0.1]))
            return seller.encode().ljust(self.size())

        return collect

    def size(self) -> int:
        return self.rng.choices([16, 5000, 40_000, 2 * CHUNK_BYTES + 5], [87, 5, 5, 3])[0]

    @contextlib.contextmanager
    def calling(self, agent: Facade[Any], what: str, label: str) -> Iterator[None]:
        """A call may fail, but it must end by its deadline. An error that has stopped its agent is raised."""
        began_at = self.loop.time()
        self.referee.calling += 1
        try:
            yield
        except HushmatchError as error:
            self.say(f"ERROR {label}: {error!r}")
            runner_of(agent).running()
        finally:
            self.referee.calling -= 1
        if self.loop.time() - began_at > DEADLINE_S + 0.5:
            raise Broken(f"{what} outlived its deadline")

    async def offload(self, device: Device) -> None:
        while not self.over:
            self.offloads_made += 1
            task = self.offloads_made.to_bytes(8).ljust(self.size(), b".")
            self.referee.began_at[task[:8]] = self.loop.time()
            patience_s = self.rng.choice([0, 0.003, 0.05, 1]) if self.rng.random() < 0.1 else None
            with (
                contextlib.suppress(TimeoutError),
                self.calling(device, "an offload", f"{task[:8].hex()} at {device.name}"),
            ):
                async with asyncio.timeout(patience_s):  # Some callers cancel.
                    result = await self.result_of(device, task)
                self.referee.offloaded(device.name, result == task[::-1])
            await asyncio.sleep(self.rng.uniform(0, 1.5))

    async def result_of(self, device: Device, task: bytes) -> bytes:
        context = self.rng.random(), self.rng.random()
        if self.rng.random() < 0.8:
            return bytes((await device.offload("work", task, context)).data)
        count = self.rng.choice([1, 5, 150])
        parts = [part async for part in device.stream("work", task, context, params={"parts": count})]
        return b"".join(parts) if len(parts) == count else b""

    async def submit(self, device: Device) -> None:
        stored = self.referee.stored
        while stored or not self.over:
            if not self.over and len(stored) < 3:
                with contextlib.suppress(StorageError):
                    ticket = await device.submit("store", task := self.rng.randbytes(self.size()))
                    stored[ticket] = task
            for ticket, task in list(stored.items())[:1]:
                try:
                    result = await device.collect(ticket, deadline_s=1, keep=True)
                    self.referee.offloaded(device.name, result.data == task[::-1])
                except NoResultYet:
                    continue
                except UnknownTicket:
                    raise Broken("a stored task was lost") from None
                except OffloadError as error:
                    self.say(f"ERROR {ticket}: {error!r}")
                del stored[ticket]
                await device.discard(ticket)
            runner_of(device).running()
            await asyncio.sleep(self.rng.uniform(0, 2))

    async def ask(self, meter: Agent) -> None:
        while not self.over:
            self.asks_made += 1
            number, noised, fails = self.asks_made, 0.0, self.rng.random() < 0.2
            with contextlib.suppress(BudgetExhausted, StorageError):
                noised = meter.release(0.5, low=0, high=1, epsilon=0.1)
                self.referee.released(100)
            reading = Reading(number=number, noised=noised, fails=fails, padding=bytes(self.size()))
            with self.calling(meter, "an ask", f"reading {number}"):
                try:
                    count = await meter.ask("tally", reading, Count, deadline_s=DEADLINE_S)
                except HandlerError:
                    self.referee.failed.add(number)
                    raise
                self.referee.replied(number, count.readings, count.padding == reading.padding and not fails)
            await asyncio.sleep(self.rng.uniform(0, 1.5))

    async def buy(self, buyer: Buyer) -> None:
        for delivery in buyer.interrupted():
            self.referee.recovered(delivery)
        async for delivery in buyer.buy(PRICED, FREE, PACED, score=lambda data: 0.5):
            self.say(f"SEEN round {delivery.round}, {delivery.task.name} from {delivery.seller}")
            self.referee.saw(delivery)
            await asyncio.sleep(self.rng.choice([0, 0, 0.3]))


def run_seed(seed: int, *, crash: tuple[str, int] | None = None, narrate: bool = False) -> SeedResult:
    """With `crash`, the only fault is that the named agent dies at that step of storing and sending."""

    async def main() -> SeedResult:
        async with MemorySite(seed) as site:
            storm, broken = Storm(seed, site, crash, narrate), None
            with _logs_to(storm.say):
                try:
                    await storm.run()
                except* Exception as errors:
                    broken = _first(errors)
                for name in list(site.agents):
                    with contextlib.suppress(Exception):
                        await site.crash(name)
            storm.say(f"END; the SHA-256 of all that was published is {storm.wire.hexdigest()}")
            referee = storm.referee
            return SeedResult(
                seed,
                broken,
                referee.results.total(),
                len(referee.seen),
                len(referee.replies),
                referee.crashes,
                storm.lines or [],
            )

    return run_virtual(main())


def _first(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return _first(error.exceptions[0])
    return str(error) if isinstance(error, Broken) else f"an agent raised {error!r}"


@contextlib.contextmanager
def _logs_to(say: Callable[[str], None]) -> Any:
    class Narrator(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            say(f"LOG {self.format(record)}")

    logger, narrator = logging.getLogger("hushmatch"), Narrator()
    logger.addHandler(narrator)
    propagated, logger.propagate = logger.propagate, False
    try:
        yield
    finally:
        logger.removeHandler(narrator)
        logger.propagate = propagated
