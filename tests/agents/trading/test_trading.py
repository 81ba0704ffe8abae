import asyncio
import csv
import os
import random
from collections import Counter, defaultdict

import pytest
from rig import (
    counters,
    ledger,
    now,
    take,
    virtual,
)

from hushmatch.agents import Task
from hushmatch.protocol.limits import CHUNK_BYTES


def of_quality(quality, rng):
    return lambda task: b"1" if rng.random() < quality else b"0"


def named(task):
    return task.name.encode()


async def three_sellers(site):
    for quality in (1, 9, 4):
        await site.seller({"noise": of_quality(quality / 10, random.Random(quality))}, f"q{quality}")


@pytest.mark.parametrize("later", [False, True])
@virtual
async def test_the_best_seller_wins_and_is_remembered_after_a_restart(site, later):
    await three_sellers(site)
    buyer, seen = await site.buyer("city"), []
    async for delivery in buyer.buy("noise", score=None if later else float):
        seen.append(delivery)
        if later and len(seen) % 10 == 0:
            for earlier in seen[-10:]:
                await earlier.rate(float(earlier.data))
        if len(seen) == 300:
            break
    assert [delivery.seller for delivery in seen[200:]].count("q9") >= 70
    await site.crash("city")
    buyer = await site.buyer("city")
    assert [delivery.seller for delivery in await take(buyer.buy("noise"), 30)].count("q9") >= 25


@virtual
async def test_tasks_have_params_a_pace_a_number_of_sellers_and_a_cap(site):
    given = []
    for _ in range(4):
        await site.seller({"noise": lambda task: given.append(task) or task.params["district"].encode()}, capacity=2)
    buyer, began = await site.buyer("city"), now()
    await asyncio.sleep(1)
    tasks = [
        Task("noise", params={"district": d}, sellers=3, every_s=60, price=0.1, max_spend=0.85)
        for d in ("north", "south")
    ]
    times = defaultdict(list)
    async for delivery in buyer.buy(*tasks):
        assert (delivery.data.decode(), delivery.price) == (delivery.task.params["district"], 0.1)
        times[delivery.task].append(round((now() - began) / 10))
    assert times == {task: [0, 0, 0, 6, 6, 6, 12, 12] for task in tasks}
    assert (given[0].buyer, given[0].price, buyer.spent(tasks[0])) == ("city", 0.1, 0.8)
    await site.crash("city")
    assert [delivery async for delivery in (await site.buyer("city")).buy(*tasks)] == []


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"price": 1}, "max_spend"),
        ({"sellers": 0}, "sellers"),
        ({"params": {"a": b""}}, "JSON"),
        ({"every_s": -1}, "every_s"),
        ({"params": {"a": "x" * 5000}}, "4096"),
    ],
)
def test_a_bad_task_is_refused_at_once(fields, message):
    with pytest.raises(ValueError, match=message):
        Task("noise", **fields)


@virtual
async def test_a_seller_gets_what_it_prefers_and_can_change_its_mind(site):
    await site.platform(round_interval_s=1.0)
    seller = await site.seller({"air": named, "noise": named})
    buyer = await site.buyer("city")
    deliveries = buyer.buy(Task("noise", price=5, max_spend=1000), Task("air", price=1, max_spend=1000), "light")

    async def names():
        return {(await anext(deliveries)).task.name for _ in range(3)}

    assert await names() == {"air"}
    seller.prefer(["city/noise", "air"])
    assert await names() == {"noise"}
    seller.prefer(["air", "noise"], min_price=2)
    assert await names() == {"noise"}
    seller.prefer(min_price=0, capacity=2)
    assert await names() == {"air", "noise"}
    with pytest.raises(ValueError, match="no collector"):
        seller.prefer(["light"])


@virtual
async def test_anyone_may_join_or_leave_and_either_side_may_be_larger(site):
    await site.platform(round_interval_s=0.5)
    counts = Counter()

    async def buy(name, price):
        async for delivery in (await site.buyer(name)).buy(Task("noise", price=price, max_spend=1e6), score=len):
            counts[name, delivery.seller] += 1

    async def who_trades():
        await asyncio.sleep(3)
        counts.clear()
        await asyncio.sleep(5)
        return sorted({buyer for buyer, _ in counts}), round(counts.total() / 10)

    buying = [asyncio.create_task(buy("poor", 1)), asyncio.create_task(buy("rich", 2))]
    assert await who_trades() == ([], 0)
    await site.seller({"noise": named}, "first")
    assert await who_trades() == (["rich"], 1)
    for name in ("second", "third"):
        await site.seller({"noise": named}, name)
    assert await who_trades() == (["poor", "rich"], 2)
    await site.stop("first")
    await site.crash("second")
    buying[1].cancel()
    assert await who_trades() == (["poor"], 1)
    buying[0].cancel()


@virtual
async def test_large_data_arrives_whole(site):
    data = os.urandom(5 * CHUNK_BYTES + 1)
    await site.seller({"photo": lambda task: data})
    assert {delivery.data for delivery in await take((await site.buyer()).buy("photo"), 5)} == {data}


@virtual
async def test_a_failing_collector_scores_nothing_and_costs_nothing(site):
    await site.seller({"noise": lambda task: 1 / 0}, "a-broken")
    await site.seller({"noise": lambda task: b"0.7"}, "sound")
    buyer = await site.buyer()
    deliveries = [delivery async for delivery in buyer.buy(Task("noise", price=1, max_spend=200), score=float)]
    assert [delivery.seller for delivery in deliveries] == ["sound"] * 200
    assert 0 < counters(buyer)["missing_deliveries"] < 60


@virtual
async def test_a_buyer_that_stops_reading_stops_buying(site):
    await site.seller({"noise": named})
    buyer = await site.buyer()
    deliveries = buyer.buy("noise")
    await anext(deliveries)
    await asyncio.sleep(30)
    assert counters(buyer)["deliveries"] <= 10
    assert len(await take(deliveries, 50)) == 50


@virtual
async def test_stored_deliveries_are_handed_over_once_after_a_power_cut(site):
    await site.seller({"noise": named}, "phone")
    deliveries = (buyer := await site.buyer("city")).buy("noise")
    first, in_hand = await anext(deliveries), await anext(deliveries)
    await asyncio.sleep(1)
    stored = counters(buyer)["deliveries"]
    await site.stop("phone")
    site.machines["city"].power_cuts = True
    await site.crash("city")
    buyer = await site.buyer("city")
    assert [(delivery.round, delivery.data) for delivery in buyer.interrupted()] == [(in_hand.round, b"noise")]
    rest = await take(buyer.buy("noise"), stored - 2)
    assert [delivery.round for delivery in (first, in_hand, *rest)] == list(range(1, stored + 1))
    assert buyer.interrupted() == []


@virtual
async def test_dps_cb_runs_live_and_its_cost_keeps_growing(site):
    await three_sellers(site)
    await asyncio.sleep(1)
    buyer = await site.buyer("city", policy="dps-cb")
    deliveries, costs = buyer.buy("noise", score=float), []
    for count in (10, 100):
        assert len({(await anext(deliveries)).seller for _ in range(count)}) >= 2
        costs.append(ledger(buyer).totals.each)
    assert 0 < costs[0] < costs[1] and ledger(buyer).totals.unbounded


@pytest.mark.slow
@virtual
async def test_sellers_replaying_the_weather_data_beat_random_matching(site, shared):
    rows, rng = defaultdict(list), random.Random(1)
    for row in csv.DictReader((shared / "worlds/weather.csv").read_text().splitlines()):
        rows[row["task"], row["seller"]].append(float(row["quality"]))
    tasks, sellers = (list(dict.fromkeys(names)) for names in zip(*rows, strict=True))
    for name in sellers:
        await site.seller(
            dict.fromkeys(tasks, lambda task, name=name: str(rng.choice(rows[task.name, name])).encode()), name
        )
    deliveries = await take((await site.buyer()).buy(*tasks, score=float), 4000)
    at_random = sum(sum(scores) / len(scores) for scores in rows.values()) / len(rows)
    assert sum(float(delivery.data) for delivery in deliveries[2000:]) / 2000 > at_random + 0.1
