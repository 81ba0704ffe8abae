"""Silent and dishonest agents in offloading. Each is refused or learned around, and named in the logs."""

import asyncio
import contextlib
from collections import Counter

import pytest
from rig import (
    HERE,
    around,
    chain,
    counters,
    cut_off,
    driver,
    echo,
    now,
    on_receiving,
    on_sending,
    timed_offloads,
    virtual,
)

from hushmatch import agents
from hushmatch.protocol.envelope import read_commit
from hushmatch.protocol.messages import Ack, Commit, Goodbye
from hushmatch.protocol.offloading.messages import OffloadBody, Poll, Progress, SupplierProposal, Tasks
from hushmatch.protocol.offloading.passes import tree_of
from hushmatch.protocol.values import pack, parse, unpack


def alter_the_selection(draft):
    draft.outcome = bytes(32)


def alter_the_passes(draft, change):
    body, honest = parse(OffloadBody, draft.body), draft.proposal
    for granted in (*body.passes, *draft.result.passes):
        change(granted)
    draft.body, draft.outcome = pack(body), tree_of(body.passes).root
    draft.result = draft.result._replace(tree=tree_of(body.passes))
    draft.proposal = lambda *arguments: honest(*arguments).model_copy(update={"body": draft.body})


def lower_the_ceiling(draft):
    alter_the_passes(
        draft, lambda granted: setattr(granted, "terms", granted.terms.model_copy(update={"max_price": 1}))
    )


@pytest.mark.parametrize(
    ("cheat", "words"), [(alter_the_selection, "does not commit"), (lower_the_ceiling, "agreed to")]
)
@virtual
async def test_a_manager_that_cheats_gets_no_commit(site, caplog, cheat, words):
    def cheating(collect, now):
        if draft := collect(now):
            cheat(draft)
        return draft

    manager, supplier = await site.manager(), await site.supplier({"echo": echo}, "acme")
    around(driver(manager).parts.market, "collect", cheating)
    with pytest.raises(agents.OffloadError):
        await (await site.device()).offload("echo", b"", deadline_s=3)
    assert chain(manager).round == counters(supplier)["tasks"] == 0
    assert "acme refused round 1 from manager" in caplog.text and words in caplog.text


@virtual
async def test_a_manager_that_tells_two_stories_stops_those_who_hear_both(site, caplog):
    manager, supplier, device = await site.manager(), await site.supplier({"echo": echo}, "acme"), await site.device()
    await device.offload("echo", b"")
    services = driver(manager).services
    key = services.codec.me.sign_key
    other_story = read_commit(chain(manager).last_commit, key).model_copy(update={"outcome": bytes(32)})
    services.out.send_whole("_offloading", services.codec.sign(Commit(header=other_story)))
    services.turns.soon()
    with pytest.raises(agents.ForkDetected, match="manager"):
        await supplier.stopped()
    one, two = (read_commit(signed, key) for signed in unpack(site.site.path("acme").with_suffix(".fork").read_bytes()))
    assert one.round == two.round and one != two
    await site.stop("acme")
    with pytest.raises(agents.ForkDetected):
        await (await site.supplier({"echo": echo}, "acme")).stopped()


@pytest.mark.parametrize("says_it_is_running", [False, True])
@virtual
async def test_a_supplier_that_takes_work_and_never_delivers_is_learned_around(site, caplog, says_it_is_running):
    def sinking(handle, envelope, message):
        taken.extend(message.ids)
        if says_it_is_running:
            handle(envelope, message)

    async def never(task):
        await asyncio.sleep(1e6)

    taken, done = [], Counter()
    await site.supplier({"echo": echo}, "honest")
    sink = await site.supplier({"echo": never}, "sink")
    on_receiving(sink, Tasks, sinking)
    on_receiving(sink, Poll, sinking)

    async def work(device):
        for _ in range(200):
            with contextlib.suppress(agents.DeadlineExceeded):
                done[(await device.offload("echo", b"", HERE)).supplier] += 1

    await asyncio.gather(*[work(await site.device()) for _ in range(4)])
    assert 0 < len(set(taken)) < 40
    assert done["honest"] == 800 - (len(set(taken)) if says_it_is_running else 0)
    assert "manager scores sink/main lower" in caplog.text


@virtual
async def test_a_device_that_is_given_room_and_goes_silent_holds_nobody_up_for_long(site):
    async def slow(task):
        await asyncio.sleep(1)
        return task

    await site.supplier({"slow": slow, "echo": echo}, servers=[{"name": "main", "slots": 1}])
    device, hog = await site.device(), await site.device("hog")
    first = asyncio.create_task(device.offload("slow", b""))
    await asyncio.sleep(0.5)
    hogging = asyncio.gather(*(hog.offload("echo", b"") for _ in range(50)), return_exceptions=True)
    await asyncio.sleep(0.2)
    await site.crash("hog")
    await asyncio.gather(first, hogging)
    assert 0.4 < max(await timed_offloads(device, 5)) < 0.6


@pytest.mark.parametrize("trick", ["silence", "rejoining", "leaving"])
@virtual
async def test_a_voter_that_never_acknowledges_costs_one_deadline_ever_more_rarely(site, caplog, trick):
    def stalling(handle, envelope, proposal):
        if trick != "silence" and b"staller" in proposal.roster:
            asyncio.get_running_loop().call_later(0.9, come_again)

    def come_again():
        session, turns = driver(staller).parts.membership.session, driver(staller).services.turns
        if trick == "leaving":
            session.tell(Goodbye())
            turns.flush()
        session.rejoin(now())
        turns.soon()

    await site.supplier({"echo": echo})
    on_receiving(staller := await site.supplier({"echo": echo}, "staller"), SupplierProposal, stalling)
    times = await timed_offloads(await site.device(daily_budget=float("inf")), 120)
    assert 0.6 < max(times) < 1.1
    assert sum(seconds > 0.1 for seconds in times) <= 9
    assert "manager left staller out" in caplog.text or trick == "leaving"


@virtual
async def test_a_task_moves_only_after_seconds_of_silence_and_keeps_its_label(site):
    runs = []

    def handler(name):
        async def run(task):
            runs.append((name, now()))
            cut_off(site, [runs[0][0]])
            return task

        return run

    for name in ("acme", "bolt"):
        await site.supplier({"echo": handler(name)}, name)
    device = await site.device(daily_budget=float("inf"))
    result = await device.offload("echo", b"task", HERE)
    (first, began), (second, moved) = runs
    assert first != second == result.supplier and 5 < moved - began < 9
    assert device.epsilon_spent == 3


@pytest.mark.parametrize("attempts", [1, 2])
@virtual
async def test_a_restarted_supplier_runs_a_lost_task_again_only_as_a_new_attempt(site, attempts):
    runs = []

    async def slow(task, job):
        runs.append(job)
        await asyncio.sleep(5)
        return task

    await site.supplier({"slow": slow}, "acme")
    offload = asyncio.create_task((await site.device()).offload("slow", b"once", attempts=attempts))
    await asyncio.sleep(1)
    site.machines["acme"].power_cuts = True
    await site.crash("acme")
    await site.supplier({"slow": slow}, "acme")
    if attempts == 1:
        with pytest.raises(agents.TaskLost, match="acme"):
            await asyncio.wait_for(offload, 2)
    else:
        assert (await offload).attempts == 2
    assert [(job.id, job.attempt) for job in runs] == [(runs[0].id, n + 1) for n in range(attempts)]


@virtual
async def test_a_voter_that_answers_just_in_time_is_backed_off(site):
    def dawdling(tell, message):
        delay_s = 0.9 if isinstance(message, Ack) else 0
        asyncio.get_running_loop().call_later(delay_s, lambda: (tell(message), dawdler.services.turns.soon()))

    await site.supplier({"echo": echo})
    dawdler = driver(await site.supplier({"echo": echo}, "dawdler"))
    around(dawdler.parts.membership.session, "tell", dawdling)
    times = await timed_offloads(await site.device(daily_budget=float("inf")), 60)
    assert sum(time > 0.5 for time in times) < 10 < 300 < len(times)


@pytest.mark.parametrize("state", ["busy", "refused", "stale"])
@virtual
async def test_a_supplier_that_turns_every_task_away_costs_a_round_trip_now_and_then(site, state):
    def refusing(handle, envelope, tasks):
        refused.extend(tasks.ids)
        driver(refuser).services.out.send(envelope.sender, Progress(ids=tasks.ids, state=state, next=2**53 - 1))

    await site.supplier({"echo": echo}, "honest", servers=[{"name": "main", "price": 9}])
    refuser, device, refused = await site.supplier({"echo": echo}, "refuser"), await site.device(), []
    for _ in range(40):
        await asyncio.gather(*[device.offload("echo", b"") for _ in range(30)])
        await asyncio.sleep(0.1)
    on_receiving(refuser, Tasks, refusing)
    assert max(await timed_offloads(device, 10)) < 0.05 and 0 < len(refused) < 25


@virtual
async def test_a_task_listed_twice_is_not_run(site):
    def twice(tasks):
        return tasks.model_copy(update={field: getattr(tasks, field) * 2 for field in ("ids", "sizes", "data")})

    supplier, stutterer = await site.supplier({"echo": echo}), await site.device()
    on_sending(stutterer, Tasks, twice)
    with pytest.raises(agents.DeadlineExceeded):
        await stutterer.offload("echo", b"", deadline_s=2)
    assert counters(supplier)["tasks"] == 0 < counters(supplier)["dropped_malformed"]


@virtual
async def test_a_manager_cannot_send_a_task_to_another_handler(site):
    def switching(collect, now):
        if draft := collect(now):
            alter_the_passes(draft, lambda granted: setattr(granted, "kind", "other"))
        return draft

    around(driver(await site.manager()).parts.market, "collect", switching)
    supplier, device = await site.supplier({"echo": echo, "other": echo}), await site.device()
    with pytest.raises(agents.OffloadError):
        await device.offload("echo", b"", deadline_s=3)
    assert counters(supplier)["tasks"] == 0 < counters(device)["dropped_record"]
