"""Test your own handlers and scorers on real agents, with no broker. It needs pytest and pytest-asyncio."""

import gzip

import pytest

from hushmatch.agents import Task


@pytest.mark.asyncio
async def test_a_handler(hushmatch_site):
    await hushmatch_site.supplier({"compress": gzip.compress})
    device = await hushmatch_site.device()
    result = await device.offload("compress", b"hello", context=(0.2, 0.7))
    assert gzip.decompress(result.data) == b"hello"


@pytest.mark.asyncio
async def test_a_scorer_finds_the_better_seller(hushmatch_site):
    await hushmatch_site.seller({"temperature": lambda task: b"99.0"}, "broken")
    await hushmatch_site.seller({"temperature": lambda task: b"14.5"}, "sound")
    buyer = await hushmatch_site.buyer(epsilon=4)
    task = Task("temperature", price=1, max_spend=200)
    sellers = [delivery.seller async for delivery in buyer.buy(task, score=lambda data: float(data) < 50)]
    assert sellers.count("sound") > 150
