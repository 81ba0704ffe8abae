"""Restored coordinators and standbys, with real agents in virtual time."""

import asyncio
import contextlib
import itertools

import pytest
from accounting import Offloading
from rig import HERE, INF, chain, counters, cut_off, driver, echo, now, on_receiving, on_sending, take, virtual

from hushmatch.agents import Buyer, Device, IdentityInUse, Manager, Platform, Revoked, Seller, Task
from hushmatch.agents.offloading.manager.parts import LEARNED
from hushmatch.lab.audits.rounds import LogAudit
from hushmatch.protocol.messages import Commit, RevocationList, View, Welcome
from hushmatch.protocol.offloading.messages import Requests
from hushmatch.protocol.sessions.tallies import TALLIES

AIR = Task("air")
ROLES = {"manager": Manager, "platform": Platform}
PACE = {"manager": {}, "platform": {"round_interval_s": 0.5}}


async def reading(task):
    return b"reading"


def start(site, role, standby=None):
    return site.start(ROLES[role](site.config(role, role, PACE[role] | {"standby": standby})))


def office(agent):
    return driver(agent).parts.coordination.office


def copy_of(site, name):
    return site.machines[name].database.serialize()


async def roll_back(site, name, copy):
    await site.crash(name)
    site.machines[name].replace_disk(copy)


def audit(site, role, name=None):
    return LogAudit(site.config(role, role), driver(site.agents[name or role]).services.store).run()


@contextlib.asynccontextmanager
async def trading(site):
    """Yields the deliveries so far, with their times."""
    await site.seller({"air": reading}, "ann")
    buyer, seen = await site.buyer("city"), []

    async def buy():
        async for delivery in buyer.buy(AIR):
            seen.append((now(), delivery))

    buying = asyncio.create_task(buy())
    yield seen
    assert not buying.done() and len({delivery.id for _, delivery in seen}) == len(seen)
    buying.cancel()


def longest_pause_s(seen):
    times = [*(at for at, _ in seen), now()]
    return max(later - earlier for earlier, later in itertools.pairwise(times))


@pytest.mark.parametrize("lost", [False, True])
@virtual
async def test_a_platform_with_an_old_or_empty_store_trades_again_and_the_audit_names_the_gap(site, lost):
    await start(site, "platform")
    async with trading(site) as seen:
        await asyncio.sleep(3)
        copy, copied = copy_of(site, "platform"), chain(site.agents["platform"]).round
        for _ in range(3):  # Its members have then seen terms that the copy has not.
            await site.stop("platform")
            await start(site, "platform")
            await asyncio.sleep(2)
        last = chain(site.agents["platform"]).round
        await roll_back(site, "platform", None if lost else copy)
        await start(site, "platform")
        await site.seller({"air": reading}, "newcomer")
        await asyncio.sleep(5)
    assert longest_pause_s(seen) < 2 and [delivery.round for _, delivery in seen] == list(range(1, len(seen) + 1))
    verdict = audit(site, "platform")
    assert not verdict.problem
    assert verdict.gaps == [f"a gap before term 5: rounds {1 if lost else copied + 1} to {last} are not in this log"]


@virtual
async def test_a_restored_manager_grants_passes_and_old_ones_still_hold(site):
    await site.manager()
    copy = copy_of(site, "manager")
    await site.supplier({"echo": echo}, "acme")
    old = await site.device("old")
    await old.offload("echo", b"")
    await roll_back(site, "manager", copy)
    await site.manager()
    began = now()
    await (await site.device("new")).offload("echo", b"", HERE)
    await old.offload("echo", b"")
    assert now() - began < 2 and not audit(site, "manager").problem


@virtual
async def test_members_that_were_away_for_a_restore_report_the_overlap_and_go_on(site, caplog):
    await start(site, "platform")
    await asyncio.sleep(1)
    copy = copy_of(site, "platform")
    await site.seller({"air": reading}, "ann")
    before = await take((await site.buyer("city")).buy(AIR), 6)
    for name in ("city", "ann"):
        await site.stop(name)
    await roll_back(site, "platform", copy)
    await start(site, "platform")
    await site.seller({"air": reading}, "bob")
    await take((await site.buyer("town")).buy(AIR), 1)
    await site.stop("bob")
    await site.seller({"air": reading}, "ann")
    after = await take((await site.buyer("city")).buy(AIR), 8)
    assert not {d.id for d in before} & {d.id for d in after} and not audit(site, "platform").problem
    assert {d.round for d in before} & {d.round for d in after} and "city finds an overlap" in caplog.text


@virtual
async def test_a_voter_that_missed_the_last_commit_gets_it_before_the_next_term(site):
    await start(site, "platform")
    seller, missed = await site.seller({"air": reading}, "ann"), []
    on_receiving(seller, Commit, lambda handle, *commit: handle(*commit) if missed else missed.append(commit))
    buying = asyncio.create_task(take((await site.buyer("city")).buy(Task("air", every_s=60)), 1))
    while not missed:
        await asyncio.sleep(0.001)
    await site.crash("platform")
    await start(site, "platform")
    assert (await asyncio.wait_for(buying, 3))[0].round == 1


@pytest.mark.parametrize("how", ["killed", "cut off"])
@virtual
async def test_a_standby_takes_over_and_the_first_returns_as_the_standby(site, how):
    first, second = await start(site, "platform"), await start(site, "platform", "spare")
    async with trading(site) as seen:
        await asyncio.sleep(20)
        assert office(first).leads and not office(second).leads and not counters(second)["rounds"]
        await site.crash("platform") if how == "killed" else cut_off(site, ["platform"])
        await asyncio.sleep(15)
        cut_off(site, [])
        first = await start(site, "platform") if how == "killed" else first
        await asyncio.sleep(20)
        assert office(first).state == "standing by" and counters(second)["terms"] == 1
        assert driver(second).parts.coordination.status.at(now())["standbys"] == {"platform": True}
        await site.crash("spare")
        await asyncio.sleep(10)
    assert 4 < longest_pause_s(seen) < 7 and [d.round for _, d in seen] == list(range(1, len(seen) + 1))
    verdict = audit(site, "platform")
    assert not verdict.problem and len(verdict.gaps) == 1


@pytest.mark.parametrize("flapping", ["platform", "spare"])
@pytest.mark.parametrize(("down_s", "up_s"), [(0.5, 0.5), (3, 0.1), (6, 0.5), (6, 3), (20, 1)])
@virtual
async def test_a_flapping_link_causes_no_duel(site, flapping, down_s, up_s):
    agents = await start(site, "platform"), await start(site, "platform", "spare")
    async with trading(site) as seen:
        await asyncio.sleep(3)
        for _ in range(12):
            cut_off(site, [flapping])
            await asyncio.sleep(down_s)
            cut_off(site, [])
            await asyncio.sleep(up_s)
        await asyncio.sleep(5)
    assert sum(counters(agent)["terms"] for agent in agents) <= (2 if flapping == "platform" else 1)
    assert seen[-1][0] > now() - 1 and [office(agent).leads for agent in agents].count(True) == 1


@pytest.mark.parametrize("store", ["lost", "older than the standby", "kept"])
@pytest.mark.parametrize("delay_s", [0.001, 0.05, 0.3])
@virtual
async def test_whatever_its_store_and_the_distance_the_first_does_not_depose_its_standby(site, store, delay_s):
    site.broker.fate = lambda one, other, *_: [delay_s if "spare" in (one.name, other.name) else 0.001]
    await start(site, "platform")
    await asyncio.sleep(1)
    copies = {"lost": None, "older than the standby": copy_of(site, "platform")}
    spare = await start(site, "platform", "spare")
    await site.seller({"air": reading}, "ann")
    await asyncio.sleep(3)
    await roll_back(site, "platform", copies.get(store, copy_of(site, "platform")))
    await asyncio.sleep(20.3)
    first = await start(site, "platform")
    await asyncio.sleep(10)
    assert (office(first).state, office(spare).state, counters(spare)["terms"]) == ("standing by", "leading", 1)


@virtual
async def test_when_both_start_the_one_that_led_last_leads(site):
    await start(site, "platform")
    await start(site, "platform", "spare")
    await asyncio.sleep(2)
    await site.crash("platform")
    await asyncio.sleep(8)
    await site.crash("spare")
    agents = [await start(site, "platform", name) for name in (None, "spare")]
    await asyncio.sleep(6)
    assert [office(agent).state for agent in agents] == ["standing by", "leading"]


@virtual
async def test_a_buyer_tells_a_restored_platform_of_tasks_that_it_has_finished(site):
    await start(site, "platform")
    await site.seller({"air": reading}, "ann")
    task, buyer = Task("air", price=1, max_spend=5), await site.buyer("city")
    copies = {name: copy_of(site, name) for name in ("platform", "city")}
    assert len([delivery async for delivery in buyer.buy(task)]) == 5
    await site.stop("city")
    await roll_back(site, "platform", copies["platform"])
    await start(site, "platform")
    await site.buyer("city")
    await asyncio.sleep(5)
    await roll_back(site, "city", copies["city"])
    assert [delivery async for delivery in (await site.buyer("city")).buy(task)] == []


@virtual
async def test_revocations_that_came_through_an_edge_are_not_passed_to_the_manager(site):
    market, passed_on = await Offloading(site, True).start(), []
    await market.trade(3)
    manager, device = site.agents["manager"], site.agents["pi"]
    on_receiving(device, View, lambda *_: None)
    on_receiving(manager, RevocationList, lambda handle, envelope, _: passed_on.append(envelope.sender.name))
    site.config("device", "thief")
    site.site.revoke(["thief"])
    await asyncio.sleep(400)
    await market.trade(1)
    await asyncio.sleep(400)
    assert driver(device).services.codec.revocations.version and not passed_on


@virtual
async def test_a_broker_outage_makes_no_standby_take_over(site):
    await start(site, "platform")
    spare = await start(site, "platform", "spare")
    await asyncio.sleep(2)
    site.broker.stop()
    await asyncio.sleep(60)
    site.broker.start()
    await asyncio.sleep(20)
    assert not counters(spare)["terms"]


@virtual
async def test_of_two_standbys_one_takes_over_and_neither_can_run_twice(site):
    await start(site, "manager")
    spares = [await start(site, "manager", name) for name in ("east", "west")]
    await asyncio.sleep(2)
    await site.crash("manager")
    await asyncio.sleep(10)
    assert sorted(office(spare).state for spare in spares) == ["leading", "standing by"]
    twin = Manager(site.config("manager", "manager", {"standby": "east"}), host=site.machine("twin"))
    with pytest.raises(IdentityInUse, match="east is already running"):
        async with twin:
            await asyncio.wait_for(twin.stopped(), 1)


@virtual
async def test_a_standby_that_starts_late_knows_what_the_manager_had_learned(site):
    async def slow(task):
        await asyncio.sleep(3)

    manager = await site.manager()
    await site.supplier({"work": echo}, "quick")
    await site.supplier({"work": slow}, "slow")
    device = await site.device("pi", daily_budget=INF)
    for number in range(300):
        if number == 200:
            spare = await start(site, "manager", "spare")
        await device.offload("work", b"", HERE)
        await asyncio.sleep(0.02)
    await asyncio.sleep(6)
    learned = {shelf: sorted(driver(manager).services.store.packed_items(shelf)) for shelf in LEARNED}
    requests = driver(manager).parts.learning.learners["work"].requests
    await site.crash("manager")
    assert {shelf: sorted(driver(spare).services.store.packed_items(shelf)) for shelf in LEARNED} == learned
    await asyncio.sleep(6)
    newcomer = await site.start(Device(site.config("device", "newcomer")))
    await newcomer.offload("work", b"")
    order = driver(newcomer).parts.passes.standing("work").order
    assert order.servers[0] == "quick/main" and order.scores[0] > 1.05 * order.scores[1]
    assert driver(spare).parts.learning.learners["work"].requests >= 0.9 * requests


@virtual
async def test_both_sides_of_a_split_trade_and_no_cap_is_passed(site):
    agents = await start(site, "platform"), await start(site, "platform", "spare")
    for name in ("ann", "bob"):
        await site.seller({"air": reading}, name)
    buyer, sides = await site.buyer("city"), [{"platform", "ann", "city"}]
    site.broker.fate = lambda one, other, *_: [0.001] * all((one.name in s) == (other.name in s) for s in sides)

    async def move_about():
        for side in ({"platform", "ann"}, {"platform", "ann", "city"}, {"platform", "ann"}, set()):
            await asyncio.sleep(8)
            sides[0] = side

    moving = asyncio.create_task(move_about())
    seen = [delivery async for delivery in buyer.buy(Task("air", price=1, max_spend=50))]
    await moving
    await asyncio.sleep(3)
    assert len({delivery.id for delivery in seen}) == len(seen) == 50
    assert all(counters(agent)["rounds"] for agent in agents)
    assert [office(agent).leads for agent in agents].count(True) == 1


@pytest.mark.parametrize("standby", [False, True])
@virtual
async def test_a_restored_buyer_does_not_spend_again(site, standby):
    await start(site, "platform")
    await (start(site, "platform", "spare") if standby else asyncio.sleep(0))
    await site.seller({"air": reading}, "ann")
    task = Task("air", price=1, max_spend=20)
    bought = await take((await site.buyer("city")).buy(task), 2)
    copy = copy_of(site, "city")
    bought += await take(site.agents["city"].buy(task), 13)
    if standby:
        await asyncio.sleep(2)
        await site.crash("platform")
    await roll_back(site, "city", copy)
    buyer = await site.start(Buyer(site.config("buyer", "city")))
    bought += [delivery async for delivery in buyer.buy(task)]
    assert len({delivery.id for delivery in bought}) == 20


@virtual
async def test_a_restored_device_counts_what_its_manager_knows_and_a_restored_manager_what_the_device_does(site):
    async def spend(offloads):
        device = await site.device("pi", daily_budget=INF, lifetime_budget=9)
        for _ in range(offloads):
            await device.offload("echo", b"", HERE)
        await asyncio.sleep(2)
        return device.epsilon_spent, sum(r.fresh for m in site.wiretap.messages(Requests) for r in m.requests)

    await site.supplier({"echo": echo}, "acme")
    site.wiretap.record()
    assert await spend(1) == (3, 1)
    copies = {name: copy_of(site, name) for name in ("pi", "manager")}
    await site.stop("pi")
    assert await spend(5) == (9, 3)
    await roll_back(site, "manager", copies["manager"])
    await site.manager()
    await site.agents["pi"].offload("echo", b"", HERE)
    await asyncio.sleep(40)
    await roll_back(site, "pi", copies["pi"])
    assert await spend(5) == (9, 3)


@virtual
async def test_a_coordinator_that_understates_a_total_refills_nothing(site):
    manager = await site.manager()
    await site.supplier({"echo": echo}, "acme")
    await (await site.device("pi")).offload("echo", b"", HERE)
    await site.stop("pi")
    on_sending(manager, Welcome, lambda welcome: welcome.model_copy(update={"tally": {"epsilon": 1, "releases": 0}}))
    device = await site.device("pi")
    await device.offload("echo", b"", HERE)
    assert device.epsilon_spent == 3


@virtual
async def test_a_restored_coordinator_and_its_standby_learn_revocations_from_members(site):
    await start(site, "platform")
    copy, old_list = copy_of(site, "platform"), (site.site.folder / "revocations").read_bytes()
    answers = iter([None])  # The first list that it passes on is lost.
    on_sending(await site.seller({"air": reading}, "ann"), RevocationList, lambda sent: next(answers, sent))
    thief = site.config("seller", "thief")
    site.site.revoke(["thief"])
    await asyncio.sleep(2)
    await roll_back(site, "platform", copy)
    (site.site.folder / "revocations").write_bytes(old_list)
    agents = await start(site, "platform"), await start(site, "platform", "spare")
    await asyncio.sleep(6)
    assert all(driver(agent).services.codec.is_revoked(thief.identity.codec().me) for agent in agents)
    with pytest.raises(Revoked):
        await asyncio.wait_for((await site.start(Seller(thief, {"air": reading}))).stopped(), 3)


@pytest.mark.parametrize("crowd", [0, 700])
@virtual
async def test_a_deposed_leader_hands_over_the_totals_that_its_standby_never_got(site, crowd):
    first, spare = await start(site, "manager"), await start(site, "manager", "spare")
    await site.supplier({"echo": echo}, "acme")
    device = await site.device("pi")
    await asyncio.sleep(3)
    copy = copy_of(site, "pi")
    site.broker.fate = lambda one, other, *_: [0.001] * ((one.name == "spare") == (other.name == "spare"))
    await device.offload("echo", b"", HERE)
    await asyncio.sleep(1)
    await site.stop("pi")
    for number in range(crowd):
        driver(first).services.store.put(TALLIES, number.to_bytes(32), {"epsilon": number})
    await asyncio.sleep(8)
    site.broker.fate = lambda *_: [0.001]
    await asyncio.sleep(10)
    assert office(spare).leads and len(driver(spare).services.store.keys(TALLIES)) == crowd + 1
    await site.crash("manager")
    await roll_back(site, "pi", copy)
    device = await site.device("pi")
    await asyncio.sleep(1)
    assert device.epsilon_spent == 3
