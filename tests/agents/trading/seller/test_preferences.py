"""Sellers that take only some tasks, by `where` or by `rank`."""

import asyncio
import math

import numpy as np
import pytest
from rig import cli, cut_off, take, virtual

from hushmatch.agents import ConfigError, Seller, Task
from hushmatch.agents.config.file import load_config
from hushmatch.protocol.trading.messages import Listings, Preferences

DISTRICTS = [f"d{number}" for number in range(10)]


def reading(task):
    return b"1"


def ranking(site, rank, name="phone", **settings):
    return site.start(Seller(site.config("seller", name, settings), {"noise": reading}, rank=rank))


async def bought(site, *params, rounds=1, **settings):
    """The params of the tasks that the first rounds deliver, each once."""
    buyer, seen = await site.buyer(), []

    async def buy():
        async for delivery in buyer.buy(*(Task("noise", each, **settings) for each in params)):
            seen.extend([delivery.task.params] * (repr(delivery.task.params) not in map(repr, seen)))

    with pytest.raises(TimeoutError):
        await asyncio.wait_for(buy(), rounds - 0.2)
    await site.stop(buyer.name)
    return seen


@pytest.mark.parametrize("interval_s", [0, 1])
@pytest.mark.parametrize("by", ["where", "rank"])
@virtual
async def test_every_match_is_usable_from_the_first_round(site, by, interval_s):
    await site.platform(round_interval_s=interval_s)
    for number in range(12):
        name, district = f"{DISTRICTS[number % 10]}-{number}", DISTRICTS[number % 10]
        if by == "where":
            await site.seller({"noise": reading}, name, where={"district": [district]})
        else:
            await ranking(site, lambda task, own=district: 1 if task.params["district"] == own else None, name)
    await asyncio.sleep(1)
    deliveries = await take(
        (await site.buyer()).buy(*(Task("noise", {"district": d}, every_s=600) for d in DISTRICTS)), 30
    )
    assert all(delivery.seller.startswith(delivery.task.params["district"]) for delivery in deliveries)
    assert [delivery.round for delivery in deliveries[:10]] == [1] * 10


@pytest.mark.parametrize(
    ("listed", "accepted"),
    [("north", ["north"]), (["3", True], [3, "3", True]), (3, [3, "3"]), ([0.5, 1], [0.5, 1]), ([], [])],
)
@virtual
async def test_where_compares_values_and_lets_a_task_without_the_parameter_pass(site, listed, accepted):
    await site.platform(round_interval_s=1)
    await site.seller({"noise": reading}, capacity=20, where={"At": listed})
    offered = [{"at": value} for value in ("north", "south", 3, "3", True, 1, 0.5, None, ["north"])]
    assert sorted(map(repr, await bought(site, {}, *offered))) == sorted(
        map(repr, [{}, *({"at": v} for v in accepted)])
    )


@pytest.mark.parametrize("refusal", [None, False, np.False_, math.nan, -math.inf, "text", ZeroDivisionError])
@virtual
async def test_rank_orders_tasks_and_refuses_with_anything_but_a_number(site, caplog, refusal):
    def rank(task):
        if task.params["n"] < 3:
            return -task.params["n"]
        if refusal is ZeroDivisionError:
            raise refusal
        return refusal

    await site.platform(round_interval_s=1)
    seller = await ranking(site, rank)
    assert await bought(site, {"n": 2}, {"n": 0}, {"n": 3}, rounds=4) == [{"n": 0}]
    seller.prefer(capacity=3)
    assert await bought(site, {"n": 2}, {"n": 3}, rounds=3) == [{"n": 2}]
    assert ("rank function" in caplog.text) == (refusal in ("text", ZeroDivisionError))


@virtual
async def test_a_seller_that_moves_is_matched_where_it_now_is(site):
    await site.platform(round_interval_s=1)
    here = ["north"]
    seller = await ranking(site, lambda task: 1 if task.params["district"] in here else None)
    deliveries = (await site.buyer()).buy(*(Task("noise", {"district": d}) for d in ("north", "south", "east")))

    async def district_after(rounds):
        return [await anext(deliveries) for _ in range(rounds)][-1].task.params["district"]

    assert await district_after(1) == "north"
    here[:] = ["south"]
    assert await district_after(8) == "south"
    seller.prefer(where={"district": "east"}, rank=lambda task: 0)
    assert await district_after(2) == "east"


@virtual
async def test_only_the_order_leaves_the_seller_and_only_on_a_change(site):
    site.wiretap.record(lambda sender, recipient: "phone" in (sender, recipient))
    await site.platform(round_interval_s=1)
    await ranking(site, lambda task: 123456.5 + task.params["n"] // 2)
    await take((await site.buyer()).buy(*(Task("noise", {"n": n}) for n in range(3)), "air"), 30)
    _, told = site.wiretap.messages(Preferences)
    (shown,) = site.wiretap.messages(Listings)
    assert list(map(len, told.ranked)) == [1, 2] and "123456" not in repr(vars(told))
    assert [listing.name for listings in shown.new.values() for listing in listings] == ["noise"] * 3


@virtual
async def test_a_seller_that_was_asleep_for_a_new_task_holds_nobody_up_and_is_shown_it_later(site):
    await site.platform(round_interval_s=1)
    await ranking(site, lambda task: 1)
    await site.seller({"noise": reading}, "awake")
    await asyncio.sleep(1)
    cut_off(site, ["phone"])
    deliveries = (await site.buyer()).buy(Task("noise", sellers=2))
    assert (await asyncio.wait_for(anext(deliveries), 0.5)).seller == "awake"
    await asyncio.sleep(3)
    cut_off(site, [])
    assert "phone" in {delivery.seller for delivery in await take(deliveries, 20)}


@virtual
async def test_bad_preferences_are_named(site):
    seller = await site.seller({"noise": reading})
    with pytest.raises(ValueError, match="where must map"):
        seller.prefer(where={"district": [{"name": "north"}]})
    with pytest.raises(TypeError, match="not async"):
        seller.prefer(rank=asyncio.sleep)
    with pytest.raises(ConfigError, match="rank: cannot import"):
        await site.seller({"noise": reading}, rank="nowhere:rank")


def test_enroll_writes_where(tmp_path):
    cli("init", site := tmp_path / "site")
    cli("enroll", site, "seller", "phone", "--where", "district=north, Zürich", "--where", 'a"b=3')
    assert load_config(site / "agents/phone.toml").where == {"district": ["Zürich", "north"], 'a"b': ["3"]}
    for slip in ("north", "district!=north", "district=[north,east]"):
        assert "PARAM=VALUE" in cli("enroll", site, "seller", "other", "--where", slip, ok=False).err


@virtual
async def test_a_seller_hears_that_a_listing_has_gone(site):
    site.wiretap.record()
    await site.platform()
    await ranking(site, lambda task: 1)
    await take((await site.buyer()).buy("noise"), 1)
    await asyncio.sleep(60)
    assert [(len(each.new), len(each.gone)) for each in site.wiretap.messages(Listings)] == [(1, 0), (0, 1)]
    assert [*site.wiretap.messages(Preferences)][-1].ranked == []
