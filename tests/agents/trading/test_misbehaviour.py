"""Silent, sleepy and dishonest agents in trading. Each is refused or learned around, and named in the logs."""

import asyncio
import random

import pytest
from rig import (
    around,
    chain,
    cut_off,
    driver,
    now,
    on_receiving,
    on_sending,
    take,
    virtual,
)

from hushmatch.agents import Task
from hushmatch.agents.trading.seller import deliveries
from hushmatch.protocol.trading.messages import Demand, Preferences, Receipt


@pytest.mark.parametrize("victim", ["buyer", "seller"])
@virtual
async def test_a_platform_that_drops_an_input_gets_no_commit(site, caplog, monkeypatch, victim):
    def reversing(handle, envelope, demand):
        demand.order = demand.order[::-1]
        handle(envelope, demand)

    def raising(handle, envelope, preferences):
        preferences.min_price += 1
        handle(envelope, preferences)

    monkeypatch.setattr("hushmatch.agents.trading.platform.sellers.verify", lambda *_: None)
    platform = await site.platform()
    on_receiving(platform, *{"buyer": (Demand, reversing), "seller": (Preferences, raising)}[victim])
    for _ in range(2):
        await site.seller({"noise": lambda task: b""})
    await asyncio.sleep(1)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(take((await site.buyer()).buy(Task("noise", price=1, max_spend=9)), 1), 10)
    assert chain(platform).round == 0
    assert f"the record does not hold this {victim}'s" in caplog.text


@virtual
async def test_a_seller_that_never_delivers_is_suspended(site, caplog):
    await site.platform(round_interval_s=1.0)
    around(driver(await site.seller({"noise": bytes}, "a-sink")).parts.market, "act", lambda *_: None)
    await site.seller({"noise": lambda task: b"0.6"}, "honest")
    buyer, began = await site.buyer("city"), now()
    await take(buyer.buy("noise", score=float), 200)
    assert now() - began < 230
    assert "city leaves a-sink out" in caplog.text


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
    for _ in range(180):  # Three change places every second.
        await asyncio.sleep(rng.uniform(0, 2 / 3))
        waking = rng.choice(sorted(asleep))
        asleep.add(rng.choice([name for name in names if name not in asleep]))
        asleep.remove(waking)
    buying.cancel()
    assert chain(platform).round > 0.9 * now() / interval_s
    assert deliveries > 0.9 * 5 * chain(platform).round


@virtual
async def test_a_buyer_that_sends_no_receipts_does_not_shut_a_seller_to_others(site, monkeypatch):
    monkeypatch.setattr(deliveries, "MAX_UNANSWERED", 8)
    await site.platform(round_interval_s=1)
    await site.seller({"noise": lambda task: b""})
    on_sending(ungrateful := await site.buyer("ungrateful"), Receipt, lambda receipt: None)
    await take(ungrateful.buy("noise"), 8)
    await site.stop("ungrateful")
    assert len(await asyncio.wait_for(take((await site.buyer()).buy("noise"), 20), 30)) == 20
