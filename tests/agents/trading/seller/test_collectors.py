"""A buyer's name and a task's name are never confused."""

import asyncio
import contextlib

import pytest
from rig import (
    counters,
    take,
    virtual,
)

from hushmatch.agents import Task


async def bought(buyer, name):
    with contextlib.suppress(TimeoutError):
        return (await asyncio.wait_for(take(buyer.buy(name), 1), 4))[0].data


@pytest.mark.parametrize(
    ("buyer", "name", "data"),
    [
        ("city", "noise", b"for city"),
        ("other", "noise", None),
        ("other", "city/noise", None),
        ("city", "city/noise", None),
        ("other", "air/pm25", b"for anyone"),
        ("air", "pm25", None),
        ("other", "*/air/pm25", None),
        ("city", "air/pm25", b"city's own"),
        ("other", "city/air/pm25", None),
        ("other", "µg/m3", b"no buyer's name"),
    ],
)
@virtual
async def test_a_collector_serves_only_the_buyer_and_task_that_it_names(site, buyer, name, data):
    named = {
        "city/noise": b"for city",
        "*/air/pm25": b"for anyone",
        "city/air/pm25": b"city's own",
        "µg/m3": b"no buyer's name",
    }
    await site.platform(round_interval_s=1)
    await site.seller({entry: lambda task, data=data: data for entry, data in named.items()})
    assert await bought(await site.buyer(buyer), name) == data


@virtual
async def test_a_task_named_for_another_buyer_takes_no_slot(site):
    await site.platform(round_interval_s=1)
    seller = await site.seller({"noise": lambda task: task.buyer.encode()})
    seller.prefer(["city/noise"])
    other, city = await site.buyer("a-other"), await site.buyer("city")
    intruding = asyncio.create_task(take(other.buy(Task("city/noise", price=9, max_spend=99)), 1))
    assert [delivery.data for delivery in await asyncio.wait_for(take(city.buy("noise"), 5), 8)] == [b"city"] * 5
    assert counters(other)["deliveries"] == counters(other)["missing_deliveries"] == 0
    intruding.cancel()
    with pytest.raises(ValueError, match="no collector"):
        seller.prefer(["a-other/city/noise"])
