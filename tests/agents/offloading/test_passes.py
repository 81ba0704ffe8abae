"""A pass makes an offload one trip, and keeps a device working while its manager is away."""

import asyncio

import pytest
from rig import HERE, INF, chain, counters, driver, echo, now, on_sending, replace_key, timed_offloads, virtual

from hushmatch import agents
from hushmatch.agents.offloading.supplier.permits import REMEMBERED_FOR_A_DEVICE
from hushmatch.protocol.offloading.messages import NO_TABLE, Requests, SupplierProposal, Tasks
from hushmatch.protocol.offloading.numbers import RESERVED


def links(site, **one_way_s):
    site.broker.fate = lambda sender, receiver, *_: [one_way_s.get(sender.name, 0) + one_way_s.get(receiver.name, 0)]


def skip(site, hours):
    for machine in site.machines.values():
        machine.skip(3600 * hours)


@virtual
async def test_an_offload_is_one_trip_whatever_other_suppliers_there_are(site):
    links(site, pi=0.025, acme=0.025, far=0.2)
    await site.supplier({"other": echo}, "far")
    await site.supplier({"echo": echo}, "acme")
    site.wiretap.record(lambda sender, recipient: recipient == "far")
    await asyncio.sleep(2)
    first, *later = await timed_offloads(await site.device("pi"), 20)
    assert first < 0.4 and max(later) == pytest.approx(0.1, abs=0.001)
    assert chain(await site.manager()).round == 1 and not list(site.wiretap.messages(SupplierProposal))


@virtual
async def test_an_offload_costs_the_same_bytes_with_many_suppliers(site):
    async def bytes_each(suppliers):
        while len(site.agents) < suppliers + 1:
            await site.supplier({"echo": echo})
        await asyncio.sleep(1)
        device = await site.device()
        await device.offload("echo", b"", HERE)
        before = counters(device)["bytes_in"] + counters(device)["bytes_out"]
        for _ in range(100):
            await device.offload("echo", bytes(256), HERE)
        await site.stop(device.name)
        return counters(device)["bytes_in"] + counters(device)["bytes_out"] - before

    few = await bytes_each(3)
    assert await bytes_each(100) < 1.2 * few


@pytest.mark.parametrize("budget", [9.0, INF])
@virtual
async def test_offloading_goes_on_without_the_manager_even_from_a_cold_start(site, budget):
    await site.supplier({"echo": echo}, "acme")
    device = await site.device("pi", daily_budget=budget)
    await device.offload("echo", b"", HERE)
    await site.crash("manager")
    assert max(await timed_offloads(device, 20)) < 2.2
    for name in ("pi", "acme"):
        await site.crash(name)
    skip(site, 23)
    await site.start(agents.Supplier(site.config("supplier", "acme"), {"echo": echo}))
    device = await site.start(agents.Device(site.config("device", "pi", {"daily_budget": budget})))
    spent, (first, *later) = device.epsilon_spent, await timed_offloads(device, 5)
    assert first < 0.3 and max(later) < 0.01 and device.epsilon_spent == spent
    skip(site, 1.1)
    with pytest.raises(agents.ManagerUnreachable):
        await device.offload("echo", b"", HERE)


@virtual
async def test_with_no_manager_dead_suppliers_cost_one_attempt_between_them(site):
    for name in ("dead-1", "dead-2", "dead-3", "alive"):
        await site.supplier({"echo": echo}, name, servers=[{"name": "main", "price": 9 * (name == "alive")}])
    await asyncio.sleep(1)
    await timed_offloads(device := await site.device(), 2)
    for name in ("manager", "dead-1", "dead-2", "dead-3"):
        await site.crash(name)
    await asyncio.sleep(5)
    assert sum(time > 0.1 for time in await timed_offloads(device, 60)) == 1


@virtual
async def test_a_supplier_ends_a_pass_after_a_day_by_its_own_clock(site):
    supplier, device = await site.supplier({"echo": echo}, "acme"), await site.device()
    await device.offload("echo", b"")
    site.machines["acme"].skip(24 * 3600)
    assert (await device.offload("echo", b"again")).data == b"again"
    assert counters(supplier)["dropped_pass"] == 1 and chain(await site.manager()).round == 2


@virtual
async def test_a_cold_device_hears_who_is_revoked_or_gone_before_it_uses_its_pass(site):
    for name in ("gone", "revoked", "steady"):
        await site.supplier({"echo": echo}, name, servers=[{"name": "main", "price": 9 if name == "steady" else 0}])
    await asyncio.sleep(1)
    await timed_offloads(await site.device("pi"), 2)
    await site.stop("pi")
    await site.crash("gone")
    site.site.revoke(["revoked"])
    await asyncio.sleep(3)
    site.wiretap.record(lambda sender, recipient: sender == "pi")
    device, began = await site.device("pi"), now()
    assert (await device.offload("echo", b"", HERE)).supplier == "steady" and now() - began < 0.005
    assert {h.recipient for h in site.wiretap.heard if Tasks in map(type, h.envelope.messages)} == {"steady"}
    await asyncio.gather(site.stop("revoked"), return_exceptions=True)


@virtual
async def test_a_program_that_runs_for_one_task_still_learns_of_new_suppliers(site):
    async def once():
        result = await (await site.device("pi")).offload("echo", b"")
        await site.stop("pi")
        return result.supplier

    await site.supplier({"echo": echo}, "dear", servers=[{"name": "main", "price": 9}])
    await once()
    await site.supplier({"echo": echo}, "cheap")
    await asyncio.sleep(1)
    assert [await once() for _ in range(8)].count("cheap") >= 6


@virtual
async def test_passes_follow_suppliers_as_they_come_and_go(site):
    await site.supplier({"echo": echo}, "first")
    device = await site.device()
    await device.offload("echo", b"", HERE)
    await site.supplier({"echo": echo}, "second")
    await asyncio.sleep(1)
    await site.stop("first")
    await asyncio.sleep(0.01)
    await site.crash("manager")
    assert max(await timed_offloads(device, 2)) < 0.01


@virtual
async def test_an_active_device_renews_now_and_then_and_an_idle_one_never(site):
    await site.supplier({"echo": echo})
    device, manager = await site.device(daily_budget=0.0), await site.manager()
    for _ in range(25):
        await device.offload("echo", b"", HERE)
        await asyncio.sleep(1)
        skip(site, 1 / 60)
    assert counters(manager)["passes"] == 3
    await asyncio.sleep(601)
    before = counters(manager)["passes"]
    skip(site, 5)
    await asyncio.sleep(60)
    assert counters(manager)["passes"] == before


@pytest.mark.parametrize("fixed", [True, False])
@virtual
async def test_only_a_fixed_context_keeps_its_stale_label(site, fixed):
    await site.supplier({"echo": echo})
    site.wiretap.record(lambda sender, recipient: sender == "pi")
    device = await site.device("pi", **({"context": list(HERE)} if fixed else {}))
    for _ in range(3):
        await device.offload("echo", b"", None if fixed else HERE)
    tables = {r.id: r.table for sent in site.wiretap.messages(Requests) for r in sent.requests}
    assert [tables[tasks.under] != NO_TABLE for tasks in site.wiretap.messages(Tasks)] == [True, fixed, fixed]


@pytest.mark.parametrize(
    ("settings", "spent"),
    [
        ({}, [3, 6, 6, 9, 9, 9, 9, 12, 12, 12]),
        ({"lifetime_budget": 27.0}, [3, 6, 9, 12, 15, 18, 21, 24, 27, 27]),
        ({"daily_budget": INF}, [3, 6, 9, 12, 15, 18, 21, 24, 27, 30]),
        ({"daily_budget": INF, "context": list(HERE)}, [3, 6, 9, 12, 12, 12, 12, 12, 12, 12]),
    ],
)
@virtual
async def test_the_lifetime_budget(site, settings, spent):
    await site.supplier({"echo": echo})
    device = await site.device(**settings)
    for expected in spent:
        await device.offload("echo", b"", HERE)
        assert device.epsilon_spent == expected
        skip(site, 8)


@pytest.mark.parametrize("reserved", [None, 2**40, 2**51])
@virtual
async def test_a_device_whose_store_was_lost_or_restored_gets_its_own_results(site, reserved):
    supplier = driver(await site.supplier({"echo": echo}, "acme"))
    for life in range(4):
        device = await site.device("pi", attempts=1)
        if reserved and life % 2:
            driver(device).services.store.put(RESERVED, supplier.services.codec.me.sign_key, reserved)
        assert (await device.offload("echo", bytes([life]), deadline_s=1)).data == bytes([life])
        await site.crash("pi")
        site.machines["pi"].database.execute("DELETE FROM state")


@virtual
async def test_passes_die_with_their_managers_key(site):
    supplier, device = await site.supplier({"echo": echo}), await site.device("pi")
    await device.offload("echo", b"")
    await site.stop("pi")
    await replace_key(site, "manager")
    manager = await site.manager()
    await asyncio.sleep(2)
    await (await site.device("pi")).offload("echo", b"", deadline_s=1)
    assert chain(manager).round == 1 and not counters(supplier)["dropped_pass"]


@virtual
async def test_under_epco_a_pass_is_good_for_one_task(site):
    await site.manager(policy="epco")
    supplier, device = await site.supplier({"echo": echo}, policy="epco"), await site.device(policy="epco")
    await asyncio.gather(*(device.offload("echo", b"") for _ in range(5)))
    assert counters(await site.manager())["passes"] == 5
    used = []
    on_sending(
        device,
        Tasks,
        lambda t: used.append(t) or t.model_copy(update={"under": used[0].under, "ticket": used[0].ticket}),
    )
    await device.offload("echo", b"")
    with pytest.raises(agents.OffloadError):
        await device.offload("echo", b"", deadline_s=2)
    assert counters(supplier)["tasks"] == 6


@virtual
async def test_a_great_many_kinds_leave_nothing_behind(site):
    await site.supplier({"echo": echo})
    device = await site.device(daily_budget=0.0)
    errors = await asyncio.gather(
        *(device.offload(f"k{n}", b"", deadline_s=1) for n in range(600)), return_exceptions=True
    )
    assert {type(error) for error in errors} == {agents.UnknownKind}
    await asyncio.sleep(60)
    sent = counters(device)["envelopes_out"]
    await asyncio.sleep(20)
    assert counters(device)["envelopes_out"] <= sent + 1 and await device.offload("echo", b"")


@virtual
async def test_a_supplier_keeps_only_a_devices_latest_passes(site):
    supplier = await site.supplier({"echo": echo})
    device = await site.device(daily_budget=INF)
    for context in [None, *[HERE] * 200, None]:
        await device.offload("echo", b"", context)
    assert len(driver(supplier).parts.work._permits._permits) == REMEMBERED_FOR_A_DEVICE
