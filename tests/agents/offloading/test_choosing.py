"""Real devices choose well among real suppliers, on either route, at default settings."""

import asyncio
import contextlib
from collections import Counter

import pytest
from rig import HERE, cut_off, echo, now, virtual

from hushmatch import agents

both_routes = pytest.mark.parametrize("direct", [False, True], ids=["hub", "direct"])


async def supplier(site, name, handler, **server):
    edge = f"mqtt://127.0.0.1:{100 + len(site.machines)}"
    site.broker.edges[edge].fate = lambda *_: [0.001]
    await site.supplier({"work": handler}, name, edge=edge, servers=[{"name": "main", **server}])
    await asyncio.sleep(1)


def taking(seconds):
    async def handler(task):
        await asyncio.sleep(seconds)
        return task

    return handler


def one_core():
    core = asyncio.Lock()

    async def handler(task):
        async with core:
            await asyncio.sleep(float(task))
        return task

    return handler


async def served(device, count, at_once=1):
    async def caller():
        return [(await device.offload("work", b"0", HERE)).supplier for _ in range(count // at_once)]

    return Counter(name for names in await asyncio.gather(*(caller() for _ in range(at_once))) for name in names)


@virtual
async def test_a_near_server_beats_a_quick_one_behind_a_slow_link(site):
    site.broker.fate = lambda sender, receiver, *_: [0.001 + 0.2 * [sender.name, receiver.name].count("far")]
    await supplier(site, "far", taking(0.01))
    await supplier(site, "near", taking(0.08))
    assert (await served(await site.device(), 200))["near"] > 180


@both_routes
@pytest.mark.parametrize("slots", [1, 128])
@pytest.mark.parametrize("warm_up", [0, 1, 50])
@virtual
async def test_a_burst_is_spread_over_equal_servers(site, direct, slots, warm_up):
    for name in "abc":
        await supplier(site, name, one_core(), slots=slots)
    device = await site.device(direct=direct)
    await served(device, warm_up)
    began = now()
    await asyncio.gather(*(device.offload("work", b"1", HERE) for _ in range(45)))
    assert now() - began < 1.4 * 15


@both_routes
@pytest.mark.parametrize("at_once", [1, 10])
@virtual
async def test_a_failing_server_is_hidden_from_callers_dropped_and_taken_back(site, direct, at_once):
    broken, tried = True, []

    async def cheap(task):
        tried.append(task)
        if broken:
            raise FileNotFoundError("model.bin")
        return await taking(0.02)(task)

    await supplier(site, "cheap", cheap, price=0.5)
    for name in ("b", "c"):
        await supplier(site, name, taking(0.02), price=5)
    device = await site.device(direct=direct)
    assert (await served(device, 300, at_once)).total() == 300 and len(tried) < 24
    broken = False
    await served(device, 400, at_once)
    assert (await served(device, 100, at_once))["cheap"] >= 80


@both_routes
@pytest.mark.parametrize("attempts", [1, 2, 3, 9])
@virtual
async def test_attempts_is_the_most_servers_that_start_a_task(site, direct, attempts):
    def failing(name):
        return lambda task: runs.append(name) or 1 / 0

    for name in "abc":
        await supplier(site, name, failing(name))
    device = await site.device(direct=direct)
    for _ in range(5):
        runs, began = [], now()
        with pytest.raises(agents.HandlerError, match="ZeroDivisionError"):
            await device.offload("work", b"", HERE, attempts=attempts)
        assert len(runs) == len(set(runs)) == min(3, attempts) and now() - began < 1


@virtual
async def test_a_suppliers_broken_server_is_covered_by_its_others(site):
    servers = [{"name": "broken", "price": 0, "handlers": {"work": "json:loads"}}, {"name": "sound"}]
    await site.supplier({"work": echo}, servers=servers)
    device = await site.device()
    results = [await device.offload("work", b"?", HERE) for _ in range(50)]
    assert {result.server for result in results} == {"sound"} and 0 < sum(r.attempts - 1 for r in results) < 5


@both_routes
@virtual
async def test_a_server_that_hangs_is_dropped_though_its_callers_cancel(site, direct):
    await supplier(site, "hangs", taking(1e6), price=0)
    await supplier(site, "sound", echo, price=9)
    device, results = await site.device(direct=direct), []
    for _ in range(100):
        with contextlib.suppress(TimeoutError):
            results.append(await asyncio.wait_for(device.offload("work", b"", HERE), 0.5))
    assert len(results) > 92


@both_routes
@virtual
async def test_what_a_device_has_learned_survives_a_kill(site, direct):
    await supplier(site, "slow", taking(2))
    await supplier(site, "quick", taking(0.001))
    await served(await site.device("pi", direct=direct), 10)
    for _ in range(5):
        await asyncio.sleep(11)
        await site.crash("pi")
        assert await served(await site.device("pi", direct=direct), 2) == {"quick": 2}


@virtual
async def test_a_busy_device_cannot_crowd_out_another(site):
    site.broker.fate = lambda sender, receiver, *_: [0.02 if "quiet" in (sender.name, receiver.name) else 0.001]
    await supplier(site, "acme", taking(0.2), slots=2)
    hog, quiet = await site.device("hog"), await site.device("quiet")
    hogging = asyncio.gather(*(hog.offload("work", b"") for _ in range(200)))
    await asyncio.sleep(1)
    for _ in range(10):
        await quiet.offload("work", b"", deadline_s=0.8)
    await hogging


@virtual
async def test_a_retry_waits_for_a_supplier_that_is_only_in_doubt(site):
    broken = False
    await site.supplier(
        {"echo": lambda task: None if broken else task}, "cheap", servers=[{"name": "main", "price": 0}]
    )
    await site.supplier({"echo": echo}, "sound", servers=[{"name": "main", "price": 9}])
    for name in ("quiet", "spare"):
        await site.supplier({"other": echo}, name)
    await asyncio.sleep(1)
    device = await site.device(daily_budget=0.0)
    for kind in ["echo"] * 40 + ["other"] * 40:
        last = await device.offload(kind, b"")
    cut_off(site, [last.supplier])
    moving = asyncio.gather(*(device.offload("other", b"") for _ in range(2)))
    await asyncio.sleep(0.5)
    await device.offload("echo", b"")
    await moving
    broken = True
    assert (await device.offload("echo", b"")).supplier == "sound"
