import asyncio

import pytest
from buying import during, sellers
from rig import driver, take, virtual

from hushmatch.agents import ConfigError, Task
from hushmatch.mechanisms.trade_policy import TradePolicy

PICKY = Task("noise", min_quality=0.4)


class Indifferent(TradePolicy):
    def indices(self):
        return self.memory[0] * 0


@pytest.mark.parametrize("policy", ["default", f"{__name__}:Indifferent"])
@virtual
async def test_a_lone_bad_seller_is_stopped_retried_ever_more_rarely_and_taken_back(site, caplog, policy):
    quality = [0]
    await site.platform(round_interval_s=1)
    await sellers(site, lone=lambda task: quality[0])
    buyer = await site.buyer("city", policy=policy)
    assert 8 <= len(await during(400, buyer.buy(PICKY, score=float))) < 150
    assert [rating.stopped for rating in buyer.ratings()] == [True] and "below the min_quality of 0.4" in caplog.text
    await site.crash("city")
    buyer = await site.buyer("city", policy=policy)
    assert await during(150, buyer.buy(PICKY, score=float)) == []
    assert 8 <= len(await during(1000, buyer.buy(PICKY, score=float))) <= 10
    quality[0] = 1
    for _ in range(5):
        site.machines["city"].skip(86400)
        await during(30, buyer.buy(PICKY, score=float))
    assert len(await during(50, buyer.buy(PICKY, score=float))) >= 45 and not buyer.ratings()[0].stopped


@virtual
async def test_a_retry_ends_though_its_deliveries_are_not_yet_rated(site):
    await site.platform(round_interval_s=1)
    await sellers(site, lone=0)
    buyer = await site.buyer("city")
    for delivery in await take(buyer.buy(PICKY), 100):
        await buyer.rate(delivery.id, 0)
    assert len(await during(60, buyer.buy(PICKY))) <= 2
    site.machines["city"].skip(600)
    assert 8 <= len(await during(100, buyer.buy(PICKY))) <= 10


@virtual
async def test_a_changed_min_quality_applies_to_what_is_known_and_to_its_own_task(site):
    await site.platform(round_interval_s=1)
    await sellers(site, lone=0.5)
    buyer = await site.buyer(epsilon=20.0)
    await take(buyer.buy(PICKY, score=float), 100)
    assert len(await during(20, buyer.buy(Task("noise", min_quality=0.9), score=float))) <= 1
    assert len(await during(20, buyer.buy(Task("noise", {"other": 1}, min_quality=0.9)))) >= 18
    assert len(await during(20, buyer.buy("noise", score=float))) >= 18


@virtual
async def test_min_quality_is_refused_under_a_policy_that_releases_no_scores(site):
    with pytest.raises(ValueError, match="dps-cb releases none"):
        (await site.buyer(policy="dps-cb")).buy(PICKY)
    with pytest.raises(ValueError, match="min_quality must be a number from 0 to 1"):
        Task("noise", min_quality=40)


@pytest.mark.parametrize("policy", ["default", "dps-cb"])
@virtual
async def test_a_block_holds_across_restarts_until_it_is_lifted(site, policy):
    async def heard_from():
        await during(3, buyer.buy(Task("noise", sellers=3)))
        return {delivery.seller for delivery in await during(5, buyer.buy(Task("noise", sellers=3)))}

    await site.platform(round_interval_s=1)
    await sellers(site, a=1, b=1, c=1)
    buyer = await site.buyer("city", block=["a"], policy=policy)
    buyer.block("b", "not-yet-enrolled")
    site.machines["city"].power_cuts = True
    await site.crash("city")
    buyer = await site.buyer("city", block=["a"], policy=policy)
    assert await heard_from() == {"c"} and buyer.blocked() == ["a", "b", "not-yet-enrolled"]
    with pytest.raises(ValueError, match="a is in the config"):
        buyer.unblock("b", "a")
    buyer.unblock("b", "never-blocked")
    assert await heard_from() == {"b", "c"}
    await site.stop("city")
    buyer = await site.buyer("city", policy=policy)
    assert await heard_from() == {"a", "b", "c"}


@virtual
async def test_a_block_takes_effect_in_a_running_buy_and_ranking_then_rests(site):
    await site.platform(round_interval_s=1)
    await sellers(site, a=1, b=1)
    buyer = await site.buyer()
    await asyncio.sleep(1)
    deliveries = buyer.buy(task := Task("noise", sellers=2))
    first = await anext(deliveries)
    buyer.block("a")
    assert {d.seller for d in [await anext(deliveries) for _ in range(6)] if d.round > first.round} == {"b"}
    assert driver(buyer).parts.ranking.rank([task.listing.id], ["a", "b"], only_if_changed=True) is None


@virtual
async def test_only_names_can_be_blocked(site):
    buyer = await site.buyer()
    with pytest.raises(TypeError, match=r"\*sellers"):
        buyer.block(["a"])
    with pytest.raises(ValueError, match="cannot be a seller"):
        buyer.block("a", "b c")
    with pytest.raises(ConfigError, match=r"block\[1\]"):
        await site.buyer(block=["b c"])
    assert buyer.blocked() == []
