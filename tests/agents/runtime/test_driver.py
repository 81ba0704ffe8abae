"""What the one driver gives every role: it keeps hostile bytes out, and rides out outages."""

import asyncio

import pytest
from rig import (
    HERE,
    chain,
    counters,
    cut_off,
    driver,
    echo,
    now,
    timed_offloads,
    virtual,
)

from hushmatch import agents
from hushmatch.agents import Task
from hushmatch.conformance.stage import garbage
from hushmatch.protocol import limits
from hushmatch.protocol.offloading.messages import Done


@virtual
async def test_forged_replayed_and_malformed_messages_change_nothing_and_are_counted(site, caplog):
    runs, captured = [], []
    supplier = await site.supplier({"echo": lambda task: runs.append(task) or task}, "acme")
    site.broker.taps.append(lambda *message: captured.append(message))
    device, manager = await site.device("pi"), await site.manager()
    for _ in range(5):
        await device.offload("echo", b"")
    await asyncio.sleep(1)
    site.broker.taps.clear()
    attacker, round = site.broker.link("attacker"), chain(manager).round
    for topic, payload in captured:
        for raw in (payload, *garbage(payload).values()):
            site.broker.route(attacker, topic, raw)
    await asyncio.sleep(2)
    assert (len(runs), chain(manager).round) == (5, round)
    assert all(counters(manager)[f"dropped_{cause}"] for cause in ("replayed", "forged", "malformed", "version"))
    assert "manager dropped a message from 'pi': replayed" in caplog.text and counters(supplier)["dropped_forged"]
    assert (await device.offload("echo", b"still works")).data == b"still works"


@virtual
async def test_a_flood_from_one_sender_is_dropped_and_others_go_on(site):
    supplier = await site.supplier({"echo": echo})
    flooder, device = await site.device("flooder"), await site.device()
    codec = driver(flooder).services.codec
    raw = codec.seal(codec.peer(driver(supplier).services.codec.credential), [Done(ids=[1])])
    for _ in range(6):
        for _ in range(limits.MAX_MESSAGES_PER_S):
            driver(flooder).sender.publish(supplier.name, raw)
        assert (await device.offload("echo", b"mine", deadline_s=1)).data == b"mine"
    assert counters(supplier)["dropped_flood"] > 3 * limits.MAX_MESSAGES_PER_S


@virtual
async def test_revoking_takes_effect_on_a_running_site(site, caplog):
    suppliers = {name: await site.supplier({"echo": echo}, name) for name in ("acme", "bolt")}
    device, other = await site.device("pi"), await site.device()
    await device.offload("echo", b"")
    site.site.revoke(["pi", "acme"])
    await asyncio.sleep(1.5)
    with pytest.raises(agents.Revoked):
        await device.offload("echo", b"")
    with pytest.raises(agents.Revoked):
        await suppliers["acme"].stopped()
    assert {(await other.offload("echo", b"")).supplier for _ in range(30)} == {"bolt"}
    assert len(driver(suppliers["bolt"]).services.codec.revocations.keys) == 2 and "pi has been revoked" in caplog.text


@pytest.mark.parametrize("outage", ["stopped", "frozen"])
@virtual
async def test_a_broker_outage_backs_nobody_off_and_moves_no_task(site, outage):
    runs = []

    async def slow(task):
        runs.append(task)
        await asyncio.sleep(2)
        return task

    for _ in range(2):
        await site.supplier({"slow": slow, "echo": echo})
        await site.seller({"noise": lambda task: b""})
    device, buyer, arrivals = await site.device(deadline_s=90.0), await site.buyer(), []

    async def buy():
        async for _ in buyer.buy(Task("noise", deliver_within_s=5)):
            arrivals.append(now())

    work = [asyncio.create_task(w) for w in (buy(), timed_offloads(device, 5), device.offload("slow", b"once"))]
    await asyncio.sleep(0.5)
    site.broker.stop() if outage == "stopped" else cut_off(site, site.agents)
    await asyncio.sleep(20)
    site.broker.start() if outage == "stopped" else cut_off(site, ())
    back = now()
    await asyncio.gather(*work[1:])
    assert now() - back < 3
    await asyncio.sleep(back + 3 - now())
    work[0].cancel()
    assert arrivals[-1] > back and runs == [b"once"]
    assert counters(site.agents["manager"])["back_offs"] == counters(site.agents["platform"])["back_offs"] == 0
    assert counters(buyer)["missing_deliveries"] == 0


@pytest.mark.parametrize("name", ["manager", "platform"])
@virtual
async def test_rounds_resume_within_three_seconds_of_a_coordinators_restart(site, name):
    await site.supplier({"echo": echo, "new": echo})
    await site.seller({"noise": lambda task: b""})
    device, deliveries = await site.device(), (await site.buyer()).buy("noise")
    await device.offload("echo", b"", HERE)
    await anext(deliveries)
    last_round = chain(site.agents[name]).round
    await site.crash(name)
    offload = asyncio.create_task(device.offload("new", b"", HERE))
    await asyncio.sleep(10)
    coordinator, began = await getattr(site, name)(), now()
    await offload
    while name == "platform" and (await anext(deliveries)).round <= last_round + 10:
        pass
    assert now() - began < 3 and chain(coordinator).round > last_round
