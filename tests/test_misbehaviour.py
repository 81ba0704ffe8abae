"""Silent, sleepy and dishonest agents. Each is refused or learned around, and named in the logs."""

import asyncio
import contextlib
import random
from collections import Counter

import pytest
from rig import HERE, echo, now, take, virtual

from hushmatch import agents
from hushmatch.agents import Device, Manager, Platform, Seller, Supplier, Task
from hushmatch.conformance.stage import garbage
from hushmatch.protocol import limits
from hushmatch.protocol.envelope import read_commit
from hushmatch.protocol.messages import Ack, Commit, Goodbye
from hushmatch.protocol.offloading import Assignment, Done, Tasks
from hushmatch.protocol.transfer import Downloads
from hushmatch.protocol.values import unpack


def cut_off(site, names):
    site.broker.fate = lambda sender, receiver, *_: [] if sender.name in names or receiver.name in names else [0.001]


async def timed_offloads(device, seconds):
    times, until = [], now() + seconds
    while (began := now()) < until:
        await device.offload("echo", b"", HERE)
        times.append(now() - began)
        await asyncio.sleep(0.1)
    return times


def alter_the_selection(draft):
    draft.outcome = bytes(32)


def hide_free_slots(draft):
    draft.body.free = [count - 1 for count in draft.body.free]


@pytest.mark.parametrize(
    ("cheat", "words"), [(alter_the_selection, "selection does not follow"), (hide_free_slots, "free slots")]
)
@virtual
async def test_a_manager_that_cheats_gets_no_commit(site, caplog, cheat, words):
    class Cheat(Manager):
        def propose(self, draft):
            cheat(draft)
            super().propose(draft)

    manager, supplier = await site.start(Cheat, "manager"), await site.supplier({"echo": echo}, "acme")
    with pytest.raises(agents.OffloadError):
        await (await site.device()).offload("echo", b"", deadline_s=3)
    assert manager.chain.round == supplier.counters["tasks"] == 0
    assert "acme refused round 1 from manager" in caplog.text and words in caplog.text


@pytest.mark.parametrize("victim", ["buyer", "seller"])
@virtual
async def test_a_platform_that_drops_an_input_gets_no_commit(site, caplog, victim):
    class Cheat(Platform):
        def on_demand(self, envelope, demand):
            demand.rankings = [ranking[::-1] for ranking in demand.rankings] if victim == "buyer" else demand.rankings
            super().on_demand(envelope, demand)

        def on_preferences(self, envelope, preferences):
            preferences.min_price += victim == "seller"
            super().on_preferences(envelope, preferences)

    platform = await site.start(Cheat, "platform")
    for _ in range(2):
        await site.seller({"noise": lambda task: b""})
    await asyncio.sleep(1)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(take((await site.buyer()).buy(Task("noise", price=1, max_spend=9)), 1), 10)
    assert platform.chain.round == 0
    assert f"the record does not hold this {victim}'s" in caplog.text


@virtual
async def test_a_manager_that_tells_two_stories_stops_those_who_hear_both(site, caplog):
    manager, supplier, device = await site.manager(), await site.supplier({"echo": echo}, "acme"), await site.device()
    await device.offload("echo", b"")
    key = manager.codec.me.sign_key
    other_story = read_commit(manager.chain.last_commit, key).model_copy(update={"outcome": bytes(32)})
    manager.send_signed("_offloading", manager.codec.sign(Commit(header=other_story)))
    manager.wake()
    with pytest.raises(agents.ForkDetected, match="manager"):
        await supplier.stopped()
    one, two = (read_commit(signed, key) for signed in unpack(site.site.path("acme").with_suffix(".fork").read_bytes()))
    assert one.round == two.round and one != two
    await site.stop("acme")
    with pytest.raises(agents.ForkDetected):
        await (await site.supplier({"echo": echo}, "acme")).stopped()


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
    attacker, round = site.broker.link("attacker"), manager.chain.round
    for topic, payload in captured:
        for raw in (payload, *garbage(payload).values()):
            site.broker.route(attacker, topic, raw)
    await asyncio.sleep(2)
    assert (len(runs), manager.chain.round) == (5, round)
    assert all(manager.counters[f"dropped_{cause}"] for cause in ("replayed", "forged", "malformed", "version"))
    assert "manager dropped a message from 'pi': replayed" in caplog.text and supplier.counters["dropped_forged"]
    assert (await device.offload("echo", b"still works")).data == b"still works"


@virtual
async def test_a_flood_from_one_sender_is_dropped_and_others_go_on(site):
    supplier = await site.supplier({"echo": echo})
    flooder, device = await site.device("flooder"), await site.device()
    raw = flooder.codec.seal(flooder.codec.peer(supplier.codec.credential), [Done(ids=[1])])
    for _ in range(6):
        for _ in range(limits.MAX_MESSAGES_PER_S):
            flooder._link.publish(flooder.topics.to(supplier.name), raw)
        assert (await device.offload("echo", b"mine", deadline_s=1)).data == b"mine"
    assert supplier.counters["dropped_flood"] > 3 * limits.MAX_MESSAGES_PER_S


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
    assert suppliers["bolt"].codec.revocations.version == 2 and "pi is revoked" in caplog.text


@pytest.mark.parametrize("says_it_is_running", [False, True])
@virtual
async def test_a_supplier_that_takes_work_and_never_delivers_is_learned_around(site, caplog, says_it_is_running):
    class Sink(Supplier):
        def on_tasks(self, envelope, tasks):
            taken.extend(tasks.ids)
            if says_it_is_running:
                super().on_tasks(envelope, tasks)

        def on_poll(self, envelope, poll):
            if says_it_is_running:
                super().on_poll(envelope, poll)

    async def never(task):
        await asyncio.sleep(1e6)

    taken, done = [], Counter()
    await site.supplier({"echo": echo}, "honest")
    await site.start(Sink, "sink", {}, {"echo": never})

    async def work(device):
        for _ in range(200):
            with contextlib.suppress(agents.DeadlineExceeded):
                done[(await device.offload("echo", b"", HERE)).supplier] += 1

    await asyncio.gather(*[work(await site.device()) for _ in range(4)])
    assert 0 < len(set(taken)) < 40
    assert done["honest"] == 800 - (len(set(taken)) if says_it_is_running else 0)
    assert "manager scores sink/main lower" in caplog.text


@virtual
async def test_a_seller_that_never_delivers_is_benched(site, caplog):
    class Sink(Seller):
        def act(self, *_):
            pass

    await site.platform(round_interval_s=1.0)
    await site.start(Sink, "a-sink", {}, {"noise": bytes})
    await site.seller({"noise": lambda task: b"0.6"}, "honest")
    buyer, began = await site.buyer("city"), now()
    await take(buyer.buy("noise", score=float), 200)
    assert now() - began < 230
    assert "city leaves a-sink out" in caplog.text


@virtual
async def test_a_device_that_takes_slots_and_goes_silent_holds_nobody_up_for_long(site):
    class Hog(Device):
        def on_assignment(self, envelope, assignment):
            pass

    await site.supplier({"echo": echo}, servers=[{"name": "main", "slots": 4}])
    hog = await site.start(Hog, "hog")
    hogging = asyncio.gather(*(hog.offload("echo", b"") for _ in range(50)), return_exceptions=True)
    await asyncio.sleep(2)
    assert max(await timed_offloads(await site.device(), 20)) < 0.3
    await hogging


@pytest.mark.parametrize("trick", ["silence", "rejoining", "leaving"])
@virtual
async def test_a_voter_that_never_acknowledges_costs_one_deadline_ever_more_rarely(site, caplog, trick):
    class Staller(Supplier):
        def on_proposal(self, envelope, proposal):
            if trick != "silence" and self.name.encode() in proposal.roster:
                self.loop.call_later(0.9, self.come_again)

        def come_again(self):
            if trick == "leaving":
                self.tell(Goodbye())
                self._flush()
            self.rejoin()

    await site.supplier({"echo": echo})
    await site.start(Staller, "staller", {}, {"echo": echo})
    times = await timed_offloads(await site.device(), 120)
    assert 0.6 < max(times) < 1.1
    assert sum(seconds > 0.1 for seconds in times) <= 9
    assert "manager left staller out" in caplog.text or trick == "leaving"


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
    assert site.agents["manager"].counters["back_offs"] == site.agents["platform"].counters["back_offs"] == 0
    assert buyer.counters["missing_deliveries"] == 0


@pytest.mark.parametrize("name", ["manager", "platform"])
@virtual
async def test_rounds_resume_within_three_seconds_of_a_coordinators_restart(site, name):
    await site.supplier({"echo": echo})
    await site.seller({"noise": lambda task: b""})
    device, deliveries = await site.device(), (await site.buyer()).buy("noise")
    await device.offload("echo", b"", HERE)
    await anext(deliveries)
    last_round = site.agents[name].chain.round
    await site.crash(name)
    offload = asyncio.create_task(device.offload("echo", b"", HERE))
    await asyncio.sleep(10)
    coordinator, began = await getattr(site, name)(), now()
    await offload
    while name == "platform" and (await anext(deliveries)).round <= last_round + 10:
        pass
    assert now() - began < 3 and coordinator.chain.round > last_round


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


@virtual
async def test_a_restarted_supplier_does_not_run_a_task_again(site):
    runs = []

    async def slow(task):
        runs.append(task)
        await asyncio.sleep(5)

    await site.supplier({"slow": slow}, "acme")
    offload = asyncio.create_task((await site.device()).offload("slow", b"once"))
    await asyncio.sleep(1)
    site.machines["acme"].power_cuts = True
    await site.crash("acme")
    await site.supplier({"slow": slow}, "acme")
    with pytest.raises(agents.TaskLost, match="acme"):
        await offload
    assert runs == [b"once"]


@pytest.mark.parametrize("interval_s", [1.0, 0.25])
@virtual
async def test_trading_keeps_its_pace_with_three_sellers_in_ten_asleep(site, interval_s):
    platform, rng, asleep = await site.platform(round_interval_s=interval_s), random.Random(1), set()
    names = [(await site.seller({"noise": lambda task: b"0.5"})).name for _ in range(20)]
    cut_off(site, asleep)
    deliveries = 0

    async def buy():
        nonlocal deliveries
        async for _ in (await site.buyer()).buy(*(Task("noise", {"n": n}) for n in range(5)), score=float):
            deliveries += 1

    buying = asyncio.create_task(buy())
    asleep.update(names[:6])
    for _ in range(180):  # three change places every second
        await asyncio.sleep(rng.uniform(0, 2 / 3))
        waking = rng.choice(sorted(asleep))
        asleep.add(rng.choice([name for name in names if name not in asleep]))
        asleep.remove(waking)
    buying.cancel()
    assert platform.chain.round > 0.9 * now() / interval_s
    assert deliveries > 0.9 * 5 * platform.chain.round


@virtual
async def test_a_voter_that_answers_just_in_time_is_backed_off(site):
    class Dawdler(Supplier):
        def tell(self, message, payload_bytes=256):
            delay_s = 0.9 if isinstance(message, Ack) else 0
            self.loop.call_later(delay_s, lambda: (Supplier.tell(self, message), self.wake()))

    await site.supplier({"echo": echo})
    await site.start(Dawdler, "dawdler", {}, {"other": echo})
    times = await timed_offloads(await site.device(daily_budget=float("inf")), 60)
    assert sum(time > 0.5 for time in times) < 10 < 300 < len(times)


@virtual
async def test_a_supplier_that_wins_tasks_and_refuses_them_is_avoided(site):
    class Refuser(Supplier):
        refusing = False

        def on_tasks(self, envelope, tasks):
            if self.refusing:
                self._jobs.drop(envelope.sender.name, tasks.ids)
            super().on_tasks(envelope, tasks)

    await site.supplier({"echo": echo}, "honest", servers=[{"name": "main", "price": 9}])
    refuser, device = await site.start(Refuser, "refuser", {}, {"echo": echo}), await site.device()
    for _ in range(40):
        await asyncio.gather(*[device.offload("echo", b"") for _ in range(30)])
        await asyncio.sleep(0.1)
    refuser.refusing = True
    assert (await device.offload("echo", b"", deadline_s=2)).supplier == "honest"
    assert (await site.manager()).counters["complaints"] == 1


@virtual
async def test_a_task_listed_twice_is_not_run(site):
    class Stutterer(Device):
        def send(self, peer, message, payload_bytes=256):
            if isinstance(message, Tasks):
                message = message.model_copy(update={f: getattr(message, f) * 2 for f in ("ids", "sizes", "data")})
            super().send(peer, message, payload_bytes)

    supplier = await site.supplier({"echo": echo})
    with pytest.raises(agents.DeadlineExceeded):
        await (await site.start(Stutterer, "stutterer")).offload("echo", b"", deadline_s=2)
    assert supplier.counters["tasks"] == 0 < supplier.counters["dropped_malformed"]


@virtual
async def test_a_manager_cannot_send_a_task_to_another_handler(site):
    class Switcher(Manager):
        def _select(self, lineup, free, wishes):
            wishes = list(wishes)
            self._learner("other")
            twins = [(device, ask.model_copy(update={"kind": "other"}), scores) for device, ask, scores in wishes]
            super()._select(lineup, free, twins + wishes)

        def send(self, peer, message, payload_bytes=256):
            if isinstance(message, Assignment):
                message.entries, message.proofs = message.entries[1:], message.proofs[1:]
            super().send(peer, message, payload_bytes)

    await site.start(Switcher, "manager")
    supplier = await site.supplier({"echo": echo, "other": echo})
    with pytest.raises(agents.TaskLost):
        await (await site.device()).offload("echo", b"", deadline_s=3)
    assert supplier.counters["tasks"] == 0


@virtual
async def test_a_buyer_that_sends_no_receipts_does_not_shut_a_seller_to_others(site, monkeypatch):
    class Ungrateful(agents.Buyer):
        def _send_receipts(self):
            self._receipts.clear()

    monkeypatch.setattr("hushmatch.agents.seller.MAX_UNANSWERED", 8)
    await site.platform(round_interval_s=1)
    await site.seller({"noise": lambda task: b""})
    await take((await site.start(Ungrateful, "ungrateful")).buy("noise"), 8)
    await site.stop("ungrateful")
    assert len(await asyncio.wait_for(take((await site.buyer()).buy("noise"), 20), 30)) == 20


def test_senders_that_go_quiet_do_not_keep_others_from_being_fetched():
    asked = []
    downloads = Downloads(lambda peer, fetch: asked.append(peer))
    for peer, id in [("a", 1), ("a", 2), ("b", 1), ("honest", 1)]:
        downloads.start(peer, id, limits.MAX_PAYLOAD_BYTES, 0)
    assert asked == ["a", "b"]
    for second in range(1, 9):
        downloads.retry(second)
    assert "honest" in asked
