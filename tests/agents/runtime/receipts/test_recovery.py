"""Power cuts of each party. Afterwards the two agree, with no command and no further trade."""

import asyncio
import itertools

import pytest
from accounting import EDGE, MARKETS, Offloading, Trading, books, cut_power, syncs, total
from rig import HERE, counters, cut_off, driver, eventually, now, on_receiving, on_sending, virtual

from hushmatch.agents.runtime.receipts.recovery import DOUBTS, KEEP_ASKING_S
from hushmatch.agents.runtime.receipts.tabs import LEAST_AHEAD, LIFE_S, TABS
from hushmatch.agents.runtime.store import Store
from hushmatch.protocol import envelope
from hushmatch.protocol.limits import PRICE_SCALE
from hushmatch.protocol.offloading.messages import Results, Tasks
from hushmatch.protocol.receipts import Charge, Recall, Statement
from hushmatch.protocol.trading.messages import Deliver, Receipt

EVERY_ROLE = pytest.mark.parametrize(("kind", "side"), list(itertools.product(MARKETS, ["payer", "payee"])))
ASKERS = pytest.mark.parametrize(
    ("kind", "side"), [pair for pair in itertools.product(MARKETS, ["payer", "payee"]) if pair != ("trading", "payer")]
)


def sides(market, side):
    return (market.payer, market.payee) if side == "payer" else (market.payee, market.payer)


def doubts(site, name):
    return Store(site.machines[name].database, None).items(DOUBTS)


async def lose_receipts(market, victim, count=20):
    await market.trade(count)
    before = total(market.site, victim)
    await cut_power(market.site, victim)
    assert total(market.site, victim) < before
    return before


@pytest.mark.parametrize("at_once", [1, pytest.param(3, marks=pytest.mark.slow)])
@EVERY_ROLE
def test_the_totals_agree_after_a_power_cut_at_every_step(kind, side, at_once):
    repaired = []

    @virtual
    async def cut_at(site, step):
        market = await MARKETS[kind](site).start()
        victim, other = sides(market, side)
        machine = site.machine(victim)
        machine.power_cuts, machine.crash_at_step = True, machine.steps + step
        await market.trade(3 * at_once, at_once)
        ran_through.append(not machine.dead)
        await cut_power(site, victim)
        await asyncio.sleep(0.1)
        differed, held = total(site, victim) != total(site, other), total(site, market.payer)
        await market.start(victim)
        await asyncio.sleep(60)
        assert total(site, victim) == total(site, other) >= held, step
        assert not doubts(site, victim), step
        repaired.append(differed)

    ran_through = [False]
    while not ran_through[-1]:
        cut_at(len(ran_through))
    assert len(repaired) > 10 and any(repaired)


@ASKERS
@virtual
async def test_a_party_that_is_away_for_hours_is_still_asked_and_seldom(site, kind, side):
    market = await MARKETS[kind](site).start()
    victim, other = sides(market, side)
    before = await lose_receipts(market, victim)
    await site.stop(other)
    await market.start(victim)
    await cut_power(site, victim)
    await market.start(victim)
    await asyncio.sleep(3 * 3600)
    sent = counters(site.agents[victim])["envelopes_out"]
    await asyncio.sleep(3600)
    assert counters(site.agents[victim])["envelopes_out"] - sent <= 12 + 2 * 6
    await market.start(other)
    await asyncio.sleep(601)
    assert total(site, victim) == total(site, other) == before


@pytest.mark.parametrize("kind", MARKETS)
@pytest.mark.parametrize("first", ["payer", "payee"])
@virtual
async def test_both_losing_power_at_once_agree_on_what_either_had_synced(site, kind, first):
    market = await MARKETS[kind](site).start()
    await market.trade(20)
    await cut_power(site, market.payer, market.payee)
    kept = max(total(site, market.payer), total(site, market.payee))
    await market.start(*sides(market, first))
    await asyncio.sleep(60)
    assert total(site, market.payer) == total(site, market.payee) >= kept >= (19, 38 * PRICE_SCALE)


@virtual
async def test_a_device_recovers_its_own_receipts_before_it_tells_its_supplier_what_it_lacks(site):
    market = await Offloading(site).start()
    before = await lose_receipts(market, "pi")
    await site.crash("acme")
    await market.start("pi")
    hold_until = now() + 5
    on_receiving(site.agents["pi"], Statement, lambda handle, *message: now() > hold_until and handle(*message))
    await market.start("acme")
    await asyncio.sleep(60)
    assert total(site, "pi") == total(site, "acme") == before and not doubts(site, "acme")


@virtual
async def test_a_long_run_is_recovered_in_pages_with_its_terms_and_dates(site):
    market = await Offloading(site).start()
    await market.trade(7800, at_once=100)
    before = total(site, "pi")
    await cut_power(site, "pi")
    assert total(site, "pi")[0] < before[0] - 2048
    cut_at = site.machine("pi").wall_s()
    await asyncio.sleep(600)
    await market.start("pi")
    await asyncio.sleep(1)
    assert total(site, "pi") == total(site, "acme") == before
    assert books(site, "pi").owed(0, cut_at + 0.01) == {"acme": before}
    assert {(row.item, row.name) for row in books(site, "pi").receipts()} == {("main", "echo")}


@pytest.mark.parametrize("runs_s", [0.5, 20])
@virtual
async def test_a_stored_task_that_outlasts_the_cut_counts_once(site, runs_s):
    market = await Offloading(site).start()
    await market.trade(3)
    ticket = await site.agents["pi"].submit("echo", bytes(round(1000 * runs_s)), HERE)
    await asyncio.sleep(0.1)
    await cut_power(site, "pi")
    await asyncio.sleep(1)
    site.broker.fate = lambda *_: [0.05]
    await market.start("pi")
    hold_until = now() + 5
    on_receiving(site.agents["pi"], Results, lambda handle, *message: now() > hold_until and handle(*message))
    await site.agents["pi"].collect(ticket)
    await asyncio.sleep(60)
    assert total(site, "pi") == total(site, "acme") == (4, 8 * PRICE_SCALE)


@virtual
async def test_a_delivery_that_is_both_recovered_and_confirmed_counts_once(site):
    market = await Trading(site).start()
    hold_until = now() + 20
    on_sending(site.agents["city"], Receipt, lambda receipt: receipt if now() > hold_until else None)
    await market.trade(5)
    await site.crash("phone")
    await market.start("phone")
    await asyncio.sleep(2)
    assert total(site, "phone") == total(site, "city") > (5, 0)
    await asyncio.sleep(60)
    assert counters(site.agents["phone"])["deliveries"] and total(site, "phone") == total(site, "city")


@virtual
async def test_a_delivery_that_its_sellers_recall_overtakes_is_recovered(site):
    market, held = await Trading(site).start(), []
    await market.trade(2)
    on_receiving(site.agents["city"], Deliver, lambda *delivery: held.append(delivery))
    trading = asyncio.create_task(market.trade(1))
    await eventually(lambda: held)
    await cut_power(site, "phone")
    await market.start("phone")
    await asyncio.sleep(2)
    (handle, *delivery), before = held[0], total(site, "city")
    handle(*delivery)
    await asyncio.sleep(20)
    trading.cancel()
    assert total(site, "phone") == total(site, "city") > before


@virtual
async def test_a_buyer_that_was_away_until_its_seller_gave_up_still_pays(site):
    market = await Trading(site).start()
    on_sending(site.agents["city"], Receipt, lambda receipt: None)
    await market.trade(5)
    await cut_power(site, "city")
    await asyncio.sleep(2 * 3600)
    await market.start("city")
    await asyncio.sleep(601)
    assert total(site, "phone") == total(site, "city") > (5, 0)


@virtual
async def test_a_supplier_withdraws_the_receipt_for_a_result_that_died_with_it(site):
    market = await Offloading(site).start()
    await market.trade(3)
    on_sending(site.agents["acme"], Results, lambda results: None)
    await market.trade(1)
    await site.crash("acme")
    assert (total(site, "pi")[0], total(site, "acme")[0]) == (3, 4)
    await market.start("acme")
    await asyncio.sleep(5)
    assert total(site, "pi") == total(site, "acme") == (3, 6 * PRICE_SCALE)


@virtual
async def test_a_device_that_denies_everything_wipes_out_only_what_it_had_not_confirmed(site):
    market = await Offloading(site).start()
    await market.trade(20)
    on_sending(site.agents["pi"], Statement, lambda statement: statement.model_copy(update={"charges": []}))
    await site.crash("acme")
    await market.start("acme")
    await asyncio.sleep(5)
    assert total(site, "acme")[0] == 19 and not doubts(site, "acme")


@pytest.mark.parametrize(("kind", "side"), [("hub", "payer"), ("trading", "payee")])
@virtual
async def test_a_liar_adds_no_more_than_the_tab_allows_and_nothing_unasked(site, kind, side):
    market = await MARKETS[kind](site).start()
    victim, liar = sides(market, side)
    began = site.machine(victim).wall_s()
    await lose_receipts(market, victim, 5)
    lies = []

    def inflate(statement):
        ids = list(range(statement.first, statement.first + 1024))
        charge = Charge(ids=ids, time_s=0, round=1, item="main", name="echo", price=10**15)
        lies.append(Statement(first=statement.first, until=ids[-1] + 1, charges=[charge]))
        return lies[-1]

    on_sending(site.agents[liar], Statement, inflate)
    await market.start(victim)
    await asyncio.sleep(60)
    count, amount = total(site, victim)
    assert LEAST_AHEAD < count <= LEAST_AHEAD + 8 and amount <= count * 10 * PRICE_SCALE
    assert not books(site, victim).owed(0, began)
    services = driver(site.agents[liar]).services
    for _ in range(3):
        services.out.send(services.codec.peer(driver(site.agents[victim]).services.codec.credential), lies[-1])
        lies[-1] = lies[-1].model_copy(update={"first": lies[-1].until})
        services.turns.soon()
        await asyncio.sleep(1)
    assert total(site, victim) == (count, amount)


@ASKERS
@virtual
async def test_a_party_that_does_not_know_the_messages_works_on_and_is_soon_left_alone(site, kind, side, monkeypatch):
    market = await MARKETS[kind](site).start()
    victim, other = sides(market, side)
    await lose_receipts(market, victim)
    monkeypatch.setattr(envelope, "MESSAGES", {k: v for k, v in envelope.MESSAGES.items() if v is not Recall})
    await market.start(victim)
    await market.trade(1)
    began, before = now(), total(site, market.payer)[0]
    for _ in range(10):
        await market.trade(20)
        await asyncio.sleep(0.2)
    assert total(site, market.payer)[0] >= before + 200 and now() - began < (14 if kind == "trading" else 3)
    await asyncio.sleep(120)
    dropped = counters(site.agents[other])["dropped_malformed"]
    await asyncio.sleep(3600)
    assert 0 < dropped == counters(site.agents[other])["dropped_malformed"] <= 25 and not doubts(site, victim)


@virtual
async def test_a_party_that_never_returns_is_given_up(site, caplog):
    market = await Offloading(site).start()
    await lose_receipts(market, "pi")
    await site.stop("acme")
    await market.start("pi")
    site.machine("pi").skip(KEEP_ASKING_S)
    await asyncio.sleep(5)
    assert not doubts(site, "pi") and "stopped asking acme" in caplog.text


@virtual
async def test_recovery_goes_on_over_a_link_that_loses_a_third(site):
    market = await Offloading(site).start()
    before = await lose_receipts(market, "pi")
    fates = itertools.cycle([[], [0.001], [0.001, 0.3], [], [0.2], [0.001], [0.001]])
    site.broker.fate = lambda *_: next(fates)
    await market.start("pi")
    await asyncio.sleep(120)
    assert total(site, "pi") == before


@EVERY_ROLE
@virtual
async def test_a_clean_stop_asks_for_nothing(site, kind, side):
    market = await MARKETS[kind](site).start()
    name, _ = sides(market, side)
    await market.trade(5)
    await site.stop(name)
    site.wiretap.record()
    await market.start(name)
    await asyncio.sleep(60)
    assert site.wiretap.heard and not list(site.wiretap.messages(Recall))


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "name"), [("hub", "pi"), ("direct", "pi"), ("trading", "phone")])
@virtual
async def test_syncs_are_few_while_trading_and_fewer_when_idle(site, kind, name):
    market = await MARKETS[kind](site).start()
    await market.trade(1)
    seen = syncs(site, name)
    await market.trade(1000)
    assert 0 < len(seen) <= 5
    seen.clear()
    await asyncio.sleep(2 * LIFE_S + 3600)
    assert 0 < len(seen) <= 2 and not Store(site.machines[name].database, None).items(TABS)


@virtual
async def test_a_supplier_has_synced_all_before_a_direct_device_leaves_its_edge(site):
    market = await Offloading(site, direct=True).start()
    await market.trade(5)
    await asyncio.sleep(601)
    await cut_power(site, "acme")
    assert total(site, "acme") == total(site, "pi") == (5, 10 * PRICE_SCALE)


@pytest.mark.parametrize("victim", ["pi", "acme"])
def test_what_the_hub_sees_of_a_recovery_does_not_depend_on_direct_tasks(victim, monkeypatch):
    monkeypatch.setattr("hushmatch.agents.offloading.device.surveys.Surveys.draw", lambda self: None)
    views = []

    @virtual
    async def recover(site, direct_tasks):
        market = await Offloading(site, direct=True).start()
        edge, began = site.broker.edges[EDGE], now()
        for turn in range(3):
            edge.fate = lambda *_: [0.001]
            await asyncio.sleep(began + 200 * turn + 70 - now())
            await market.trade(1 + direct_tasks)
            edge.stop()
            await asyncio.sleep(began + 200 * turn + 100 - now())
            await market.trade(2)
            edge.start()
        await cut_power(site, victim)
        site.wiretap.record(lambda *names: {*names} == {"pi", "acme"})
        await market.start(victim)
        await asyncio.sleep(120)
        assert total(site, "pi") == total(site, "acme") == (9 + 3 * direct_tasks, 6 * (3 + direct_tasks) * PRICE_SCALE)
        assert sum(len(c.ids) for statement in site.wiretap.messages(Statement) for c in statement.charges) == 6
        views.append([(heard.sender, len(heard.envelope.raw)) for heard in site.wiretap.heard])

    recover(0)
    recover(150)
    assert views[0] == views[1]


@virtual
async def test_direct_receipts_are_recovered_with_the_hub_down(site):
    market = await Offloading(site, direct=True).start()
    before = await lose_receipts(market, "pi")
    cut_off(site, {"pi"})
    await market.start("pi")
    await asyncio.sleep(5)
    assert total(site, "pi") == before


@virtual
async def test_a_device_does_not_go_back_to_an_edge_that_it_no_longer_trusts(site):
    market = await Offloading(site, direct=True).start()
    await lose_receipts(market, "pi")
    market.direct = ["bolt"]
    await market.start("pi")
    await asyncio.sleep(60)
    assert doubts(site, "pi") and not counters(site.agents["pi"])["edge_connections"]


@virtual
async def test_a_task_that_was_overtaken_is_covered_too(site):
    market = await Offloading(site).start()
    device, sent = site.agents["pi"], iter([None])
    await device.offload("echo", b"", HERE)
    await asyncio.sleep(700)
    on_sending(device, Tasks, lambda tasks: next(sent, tasks))
    overtaken = asyncio.create_task(device.offload("echo", b"", HERE))
    await asyncio.sleep(0.1)
    await asyncio.gather(device.offload("echo", b"", HERE), overtaken)
    await asyncio.sleep(0.05)
    await cut_power(site, "acme")
    await market.start("acme")
    await asyncio.sleep(60)
    assert total(site, "acme") == total(site, "pi")
