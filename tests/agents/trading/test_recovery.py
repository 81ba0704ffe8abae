"""Programs that fail, configs that change and coordinators that are replaced. Nothing is lost, repeated or stuck."""

import asyncio
import itertools

import pytest
from buying import scores_taken
from rig import (
    counters,
    cut_off,
    replace_key,
    take,
    virtual,
)

from hushmatch.agents import HushmatchError, StorageError, Task
from hushmatch.agents.operations.standalone import Standalone
from hushmatch.agents.runtime.facade import runner_of


async def reading(task):
    return b"0.5"


@virtual
async def test_a_delivery_is_rated_once_across_a_crash(site):
    await site.seller({"noise": reading})
    deliveries = (await site.buyer("city")).buy("noise")
    await (await anext(deliveries)).rate(0.9)
    await site.crash("city")
    (again,) = (await site.buyer("city")).interrupted()
    await again.rate(0.1)
    assert scores_taken(site, "city") == 1


@pytest.mark.parametrize("error", [None, KeyError()])
@virtual
async def test_a_delivery_is_kept_only_if_the_program_failed_with_it_in_hand(site, error):
    await site.seller({"noise": reading})
    (held,) = await take((await site.buyer("city")).buy("noise"), 1)
    await site.agents.pop("city").__aexit__(None, error, None)
    assert [delivery.id for delivery in (await site.buyer("city")).interrupted()] == ([held.id] if error else [])


@virtual
async def test_a_buyer_that_cannot_save_buys_nothing(site, tmp_path):
    seller = await site.seller({"noise": reading})
    (tmp_path / "file").touch()
    settings = {"output": tmp_path / "file", "tasks": [{"name": "noise", "scorer": "builtins:float"}]}
    standalone = Standalone(site.config("buyer", "city", settings))
    runner_of(standalone.agent).host = site.machine("city")
    with pytest.raises(StorageError, match="output"):
        await standalone.run()
    assert counters(seller)["rounds"] == 0


@virtual
async def test_a_new_platforms_rounds_do_not_collide_with_deliveries_from_the_old(site):
    numbers = itertools.count(1)

    async def numbered(task):
        return b"%d" % next(numbers)

    await site.platform(round_interval_s=1)
    await site.seller({"noise": numbered})
    deliveries = (await site.buyer("city")).buy("noise")
    seen = [await anext(deliveries)]
    await asyncio.sleep(4.5)
    await replace_key(site, "platform")
    await site.platform(round_interval_s=1)
    await asyncio.sleep(6)
    seen += await take(deliveries, 11)
    assert [int(delivery.data) for delivery in seen] == list(range(1, 13))
    assert len({delivery.id for delivery in seen}) == 12 > len({delivery.round for delivery in seen})


@virtual
async def test_a_buyer_that_restarts_with_a_better_price_is_matched(site):
    await site.platform(round_interval_s=1)
    await site.seller({"noise": reading}, min_price=5)
    buyer = await site.buyer("city")
    await asyncio.sleep(1)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(take(buyer.buy(Task("noise", price=1, max_spend=99)), 1), 20)
    await site.stop("city")
    buyer = await site.buyer("city")
    await asyncio.sleep(1)
    (delivery,) = await asyncio.wait_for(take(buyer.buy(Task("noise", price=9, max_spend=99)), 1), 20)
    assert delivery.price == 9


@virtual
async def test_tasks_that_do_not_fit_in_a_record_are_an_error(site):
    def tasks(count):
        return [Task("noise", {"number": number, "notes": "x" * 3900}) for number in range(count)]

    await site.seller({"noise": reading})
    first, second = await site.buyer(), await site.buyer()
    with pytest.raises(ValueError, match="bytes in all"):
        await anext(first.buy(*tasks(560)))
    await anext(running := first.buy(*tasks(300)))
    with pytest.raises(HushmatchError, match="no room"):
        await anext(second.buy(*tasks(300)))
    await running.aclose()


@pytest.mark.parametrize("cancels_its_task", [False, True])
@virtual
async def test_a_cancelled_collector_is_a_failed_delivery(site, cancels_its_task):
    async def cancelled(task):
        if cancels_its_task:
            asyncio.current_task().cancel()
            await asyncio.sleep(1)
        raise asyncio.CancelledError

    await site.platform(round_interval_s=1)
    seller, buyer = await site.seller({"noise": cancelled}), await site.buyer()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(take(buyer.buy("noise"), 1), 5.5)
    assert counters(buyer)["missing_deliveries"] == counters(seller)["collector_errors"] > 0


@virtual
async def test_the_log_says_why_nothing_is_bought(site, caplog):
    await site.seller({"noise": reading})
    buyer, task = await site.buyer(), Task("noise", price=1, max_spend=1)
    assert len([delivery async for delivery in buyer.buy(task)]) == 1
    assert [delivery async for delivery in buyer.buy(task)] == []
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(anext(buyer.buy("nosie")), 7)
    assert "max_spend of 'noise'" in caplog.text and "no seller accepts 'nosie'" in caplog.text


@virtual
async def test_a_delivery_is_not_missing_while_the_buyers_own_link_is_silent(site):
    async def cutting(task):
        cut_off(site, [] if counters(seller)["rounds"] > 1 else ["city"])
        return b"late"

    await site.platform(round_interval_s=1)
    seller, buyer = await site.seller({"noise": cutting}), await site.buyer("city")
    buying = asyncio.create_task(take(buyer.buy(Task("noise", deliver_within_s=5)), 1))
    await asyncio.sleep(20)
    cut_off(site, [])
    await buying
    await asyncio.sleep(15)
    assert counters(buyer)["missing_deliveries"] == 0
