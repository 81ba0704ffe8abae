"""What tests of a buyer's scoring share."""

import asyncio
import contextlib

from hushmatch.agents.runtime.store import Store
from hushmatch.protocol.records import Shelf
from hushmatch.protocol.values import unpack


def released(site, name):
    """Each block as its ε in thousandths, its seller and its number of scores."""
    rows = Store(site.machines[name].database, None).query("SELECT epsilon_milli, detail FROM releases")
    return [(milli, *unpack(detail)[1:3]) for milli, detail in rows]


def scores_taken(site, name):
    pairs = Store(site.machines[name].database, None).items(Shelf("pairs default", object, object))
    return sum(count for *_, count in released(site, name)) + sum(block[1] for _, (_, block) in pairs if block)


async def during(seconds, deliveries):
    """All that is handed over in this time."""
    seen = []
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            async for delivery in deliveries:
                seen.append(delivery)
    return seen


async def sellers(site, **data):
    """Sellers of "noise" that always deliver the same, or whatever a function gives."""
    for name, given in data.items():
        await site.seller({"noise": given if callable(given) else lambda task, given=given: given}, name)
