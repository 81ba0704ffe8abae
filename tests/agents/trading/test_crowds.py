"""Fair shares, second chances within a period, and what a round costs those who have little part in it."""

import asyncio
from collections import Counter

import pytest
from rig import chain, counters, cut_off, now, on_receiving, take, virtual

from hushmatch.agents import Task
from hushmatch.protocol.messages import Commit, View

DAY_S = 86400


def reading(task):
    return b"1"


async def trade(site, seconds, tasks_of):
    """Count each buyer's deliveries."""
    counts = Counter()

    async def buy(buyer, tasks):
        async for _ in buyer.buy(*tasks, score=float):
            counts[buyer.name] += 1

    buying = [asyncio.create_task(buy(await site.buyer(name), tasks)) for name, tasks in tasks_of.items()]
    await asyncio.sleep(seconds)
    for task in buying:
        task.cancel()
    return counts


def traffic(agent):
    return counters(agent)["bytes_in"] + counters(agent)["bytes_out"]


@pytest.mark.parametrize("rivals", [2, 3])
@virtual
async def test_buyers_at_one_price_take_turns_however_many_tasks_they_list(site, rivals):
    await site.platform(round_interval_s=1)
    await site.seller({"noise": reading})
    tasks_of = {f"b{n}": [Task("noise", {"n": k}) for k in range(1 + 4 * n)] for n in range(rivals)}
    counts = await trade(site, 300, tasks_of | {"b0-other": ["air"]})
    assert len(counts) == rivals and max(counts.values()) - min(counts.values()) <= (2 if rivals == 2 else 25)


@virtual
async def test_one_buyers_equal_tasks_take_turns(site):
    await site.seller({"noise": reading})
    deliveries = await take((await site.buyer()).buy(*(Task("noise", {"n": n}) for n in range(2))), 100)
    assert abs(sum(delivery.task.params["n"] for delivery in deliveries) - 50) <= 2


@pytest.mark.parametrize("interval_s", [0, 1])
@pytest.mark.parametrize("failure", ["raises", "hangs"])
@virtual
async def test_a_failed_match_is_made_again_within_its_period_with_someone_else(site, failure, interval_s):
    called = []

    def collector(name):
        async def collect(task):
            called.append(name)
            if len(called) in (1, 3):
                await asyncio.sleep(1000 * (failure == "hangs"))
                raise OSError
            return b"1"

        return collect

    await site.platform(round_interval_s=interval_s)
    for name in "abcde":
        await site.seller({"noise": collector(name)}, name)
    await asyncio.sleep(1)
    buyer, task = await site.buyer("city"), Task("noise", sellers=2, every_s=600, price=1, max_spend=99)
    assert await trade_on(buyer, task, 590) == 2 == buyer.spent(task)
    assert len(called) == len(set(called)) == 4


async def trade_on(buyer, task, seconds):
    count = 0
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(seconds):
            async for _ in buyer.buy(task):
                count += 1
    return count


@pytest.mark.parametrize("interval_s", [0, 1])
@virtual
async def test_a_period_takes_each_seller_once_and_fills_up_across_a_restart(site, interval_s):
    await site.platform(round_interval_s=interval_s)
    await site.seller({"noise": reading}, capacity=3)
    task = Task("noise", sellers=2, every_s=600)
    assert await trade_on(await site.buyer("city"), task, 100) == 1
    await site.crash("city")
    assert await trade_on(buyer := await site.buyer("city"), task, 100) == 0
    for _ in range(2):
        await site.seller({"noise": reading})
    assert await trade_on(buyer, task, 100) == 1
    assert await trade_on(buyer, task, 400) == 2


@virtual
async def test_a_buyer_is_told_that_no_seller_accepts_a_task_until_one_does(site, caplog):
    await site.platform(round_interval_s=1)
    sellers = [await site.seller({"noise": reading}, min_price=price) for price in (5, 7)]
    buyer, cheap = await site.buyer(), Task("noise", price=1, max_spend=99)
    deliveries = buyer.buy(cheap, Task("noise", {"dear": True}, price=6, max_spend=999))
    for _ in range(5):
        await anext(deliveries)
    assert buyer.unsold() == [cheap] and caplog.text.count("no seller accepts 'noise' at the price 1") == 1
    await deliveries.aclose()
    buying = asyncio.create_task(anext(buyer.buy(dearer := Task("noise", price=2, max_spend=99))))
    await asyncio.sleep(2.1)
    assert buyer.unsold() == [dearer]
    sellers[1].prefer(min_price=0)
    await buying
    await asyncio.sleep(2)
    assert buyer.unsold() == []


@pytest.mark.parametrize("way", ["name", "price", "where", "rank", "outranked"])
@virtual
async def test_a_bystander_is_nearly_silent(site, way):
    await site.platform(round_interval_s=1)
    settings = {"price": {"min_price": 1}, "where": {"where": {"n": ["x"]}}, "rank": {"rank": f"{__name__}:refuse"}}
    bystander = await site.seller({"air" if way == "name" else "noise": reading}, "idle", **settings.get(way, {}))
    await site.seller({"noise": reading}, capacity=15)
    buyer = await site.buyer("city", block=["idle"] if way == "outranked" else [])
    deliveries = buyer.buy(*(Task("noise", {"n": n}) for n in range(15)), score=float)
    for _ in range(15 * 60):
        await anext(deliveries)
    before, began = traffic(bystander), now()
    await take(deliveries, 15 * 300)
    assert (traffic(bystander) - before) * DAY_S / (now() - began) < 500_000


@virtual
async def test_a_bystander_hears_nothing_of_other_sellers_coming(site):
    site.site.enroll("seller", ["thief"])
    site.site.revoke(["thief"])
    bystander = await site.seller({"air": reading})
    site.wiretap.record(lambda sender, recipient: recipient == bystander.name)
    for _ in range(20):
        await site.seller({"noise": reading})
        await asyncio.sleep(0.5)
    assert len(list(site.wiretap.messages(View))) == 1


def refuse(task):
    return None


@virtual
async def test_a_buyer_between_periods_hears_nothing_of_others_rounds(site):
    await site.platform(round_interval_s=1)
    await site.seller({"noise": reading}, capacity=2)
    await trade(site, 200, {"busy": ["noise"], "calm": [Task("noise", every_s=600)]})
    assert counters(site.agents["calm"])["rounds"] == 1 and counters(site.agents["busy"])["rounds"] > 190


def test_a_matched_sellers_traffic_hardly_grows_with_the_market():
    per_round = []

    @virtual
    async def market(site, size):
        platform = await site.platform(round_interval_s=1)
        seller, *_ = [await site.seller({"noise": reading}) for _ in range(size)]
        trading = asyncio.create_task(trade(site, 40, {f"b{n}": ["noise"] for n in range(size)}))
        await asyncio.sleep(15)
        before, rounds = traffic(seller), chain(platform).round
        await asyncio.sleep(20)
        per_round.append((traffic(seller) - before) / (chain(platform).round - rounds))
        await trading

    market(2)
    market(32)
    assert per_round[1] < 1.08 * per_round[0]


@virtual
async def test_a_seller_that_misses_a_commit_is_sent_it_again(site):
    await site.platform(round_interval_s=1)
    lost = []
    seller = await site.seller({"noise": reading})
    on_receiving(seller, Commit, lambda handle, *commit: handle(*commit) if lost else lost.append(commit))
    await asyncio.wait_for(take((await site.buyer()).buy(Task("noise", every_s=600)), 1), 5)
    assert lost


@virtual
async def test_sellers_on_slow_links_are_matched_at_the_set_pace_and_cost_no_attempt_when_they_sleep(site):
    asleep = set()
    site.broker.fate = lambda sender, receiver, *_: (
        []
        if asleep & {sender.name, receiver.name}
        else [0.001 + 0.15 * ("slow" in sender.name) + 0.15 * ("slow" in receiver.name)]
    )
    platform = await site.platform(round_interval_s=1)
    for name in ("slow-1", "slow-2"):
        await site.seller({"noise": reading}, name)
    buyer = await site.buyer()
    assert await trade_on(buyer, "noise", 60) >= 57
    await asyncio.sleep(10)
    asleep.add("slow-1")
    assert await trade_on(buyer, Task("noise", sellers=2), 20) >= 17
    assert counters(platform)["abandoned_attempts"] == 0


@pytest.mark.parametrize("who", ["city", "phone"])
@virtual
async def test_a_commit_that_was_missed_before_the_platform_restarted_is_sent_again(site, who):
    await site.platform(round_interval_s=1)
    seller, buyer, lost = await site.seller({"noise": reading}, "phone"), await site.buyer("city"), asyncio.Event()
    on_receiving(site.agents[who], Commit, lambda handle, *commit: handle(*commit) if lost.is_set() else lost.set())
    buying = asyncio.create_task(trade_on(buyer, Task("noise", every_s=600), 100))
    await lost.wait()
    await site.crash("platform")
    await site.platform(round_interval_s=1)
    assert await buying == 1 == counters(seller)["rounds"] and not counters(buyer)["missing_deliveries"]


async def buy_items(buyer, count):
    began = now()
    for item in range(count):
        await take(buyer.buy(Task("noise", {"item": item}, every_s=600)), 1)
    return now() - began


@virtual
async def test_a_new_task_costs_a_matched_seller_the_same_among_many_others(site):
    seller, costs = await site.seller({"noise": reading}), []
    for others in (2, 400):
        buyer = await site.buyer()
        waiting = asyncio.create_task(anext(buyer.buy(*(Task("air", {"n": n}) for n in range(others)))))
        await take(buyer.buy("noise"), 1)
        before = traffic(seller)
        await buy_items(buyer, 50)
        costs.append(traffic(seller) - before)
        waiting.cancel()
    assert costs[1] < 1.1 * costs[0]


@virtual
async def test_a_silent_seller_that_ranks_is_waited_for_once(site):
    await site.seller({"noise": reading})
    await site.seller({"noise": reading}, "silent", rank=f"{__name__}:refuse")
    await asyncio.sleep(1)
    cut_off(site, ["silent"])
    assert await buy_items(await site.buyer(), 50) < 2
