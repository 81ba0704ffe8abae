"""Running members fold old receipts and drop old releases. No total, budget or rating changes."""

import asyncio
import math
from functools import partial

import pytest
from accounting import MARKETS, Offloading, Trading, books, cut_power, total
from rig import ledger, take, virtual

from hushmatch.agents import BudgetExhausted, ConfigError, Task, UnknownDelivery
from hushmatch.agents.runtime.ledger import SHOWN_RELEASES
from hushmatch.agents.runtime.receipts.folding import LOOK_EVERY_S, ROWS_IN_A_STEP
from hushmatch.mechanisms.budget import DAY_S


def singles(site, name):
    return sum(row.number for row in books(site, name).receipts())


async def days_later(market, days):
    names = market.payee, market.payer
    for name in names:
        await market.site.stop(name)
        market.site.machine(name).skip(days * DAY_S)
    await market.start(*names)
    await asyncio.sleep(2)


def by_day(site, name):
    first = 1.8e9 // DAY_S * DAY_S
    return [books(site, name).owed(first + day * DAY_S, first + (day + 1) * DAY_S) for day in range(60)]


@pytest.mark.parametrize("kind", MARKETS)
@virtual
async def test_new_configs_fold_after_35_days_and_each_days_total_stays(site, kind):
    market = await MARKETS[kind](site).start()
    await market.trade(10)
    await days_later(market, 20)
    old = total(site, market.payer)[0]
    await market.trade(5)
    await days_later(market, 14.9)
    before = {name: by_day(site, name) for name in (market.payer, market.payee)}
    assert all(singles(site, name) == total(site, name)[0] for name in before)
    await days_later(market, 0.2)
    for name in before:
        assert [row.number for row in books(site, name).folded()] == [old]
        assert singles(site, name) == total(site, name)[0] - old >= 5
        assert by_day(site, name) == before[name]


@virtual
async def test_a_config_without_the_key_keeps_everything(site):
    for role, name in ("device", "pi"), ("supplier", "acme"):
        [path] = site.site.enroll(role, [name])
        path.write_text(path.read_text().replace("keep_receipts_days = 35\n", ""))
    market = await Offloading(site).start()
    await market.trade(5)
    await days_later(market, 1000)
    assert singles(site, "pi") == singles(site, "acme") == 5


@pytest.mark.parametrize("days", [0, 0.5, -1, math.nan, "a month"])
@virtual
async def test_less_than_a_day_is_refused(site, days):
    with pytest.raises(ConfigError, match="keep_receipts_days"):
        await site.device(keep_receipts_days=days)


@pytest.mark.parametrize("jump_days", [20_000, -20_000])
@virtual
async def test_a_wrong_wall_clock_folds_nothing_early_and_holds_nothing_back(site, jump_days):
    market = await Offloading(site).start()
    await market.trade(5)
    site.machine("pi").wall_offset_s += jump_days * DAY_S
    await market.trade(5)
    await asyncio.sleep(2 * LOOK_EVERY_S)
    assert singles(site, "pi") == 10
    await days_later(market, 36)
    assert singles(site, "pi") == 0 and total(site, "pi") == total(site, "acme")


@virtual
async def test_a_backlog_is_folded_in_short_steps_that_a_power_cut_cannot_split(site):
    market = await Offloading(site).start()
    for id in range(10 * ROWS_IN_A_STEP):
        ledger(site.agents["pi"]).receipt(1, f"supplier-{id % 3}", "main", "echo", [id], id % 2)
    await site.stop("pi")
    before, left = total(site, "pi"), []
    site.machine("pi").skip(36 * DAY_S)
    for end in site.stop, partial(cut_power, site):
        await market.start("pi")
        for _ in range(3):
            await asyncio.sleep(0.05)
            left.append(singles(site, "pi"))
            assert total(site, "pi") == before
        await end("pi")
    assert len(set(left)) > 4 and left[-1] > 0
    await market.start("pi")
    await asyncio.sleep(1)
    assert total(site, "pi") == before and not singles(site, "pi") and len(list(books(site, "pi").folded())) == 6


@virtual
async def test_receipts_that_may_yet_be_recalled_are_not_folded_and_so_not_counted_twice(site):
    market = await Offloading(site).start()
    await market.trade(70)
    await site.crash("pi")
    await site.stop("acme")
    site.machine("pi").skip(3 * DAY_S)
    await site.device("pi", keep_receipts_days=1)
    await asyncio.sleep(5)
    assert 0 < singles(site, "pi") < 70
    await market.start("acme")
    await asyncio.sleep(2 * LOOK_EVERY_S)
    assert total(site, "pi") == total(site, "acme") and not singles(site, "pi")


@virtual
async def test_a_supplier_withdraws_nothing_that_its_device_has_folded(site):
    market = await Offloading(site, keep_receipts_days=1).start()
    await market.trade(1)
    await market.trade(3, at_once=3)
    await site.crash("acme")
    await days_later(market, 2)
    await asyncio.sleep(5)
    assert total(site, "pi") == total(site, "acme") and not singles(site, "pi")


@virtual
async def test_ratings_outlast_their_releases_and_an_unrated_delivery_its_receipt(site):
    market = await Trading(site).start()
    await market.trade(400)
    rated, unrated, _ = await take(site.agents["city"].buy(Task("noise", {"more": 1})), 3)
    await rated.rate(1)
    ratings, totals = site.agents["city"].ratings(), ledger(site.agents["city"]).totals
    latest = list(books(site, "city").releases())
    await days_later(market, 36)
    assert list(books(site, "city").releases()) == latest[:SHOWN_RELEASES] != latest
    await site.stop("city")
    buyer = await site.buyer("city")
    await asyncio.sleep(1)
    assert (buyer.ratings(), ledger(buyer).totals, singles(site, "city")) == (ratings, totals, 0)
    await buyer.rate(unrated.id, 1)
    with pytest.raises(UnknownDelivery, match="keep_receipts_days"):
        await buyer.rate(rated.id, 1)


@virtual
async def test_an_agents_budget_holds_while_its_old_releases_are_dropped(site):
    for _ in range(4):
        agent = await site.agent(name="meter", keep_releases_days=1, daily_budget=2)
        await asyncio.sleep(1)
        for _ in range(20):
            agent.release(1, low=0, high=2, epsilon=0.1)
        await site.stop("meter")
        site.machine("meter").skip(0.99 * DAY_S)
        for _ in range(2):
            agent = await site.agent(name="meter", keep_releases_days=1, daily_budget=2)
            await asyncio.sleep(1)
            with pytest.raises(BudgetExhausted):
                agent.release(1, low=0, high=2, epsilon=0.1)
            spent = agent.epsilon_spent
            await site.stop("meter")
        site.machine("meter").skip(0.02 * DAY_S)
    assert spent == 8 and len(list(books(site, "meter").releases())) == 20
