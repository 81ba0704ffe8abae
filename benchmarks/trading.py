"""Live trading, with deliveries. Every agent has its own connection and store, and all share two processes."""

import asyncio

from harness import new_site, running

from hushmatch.agents import Buyer
from hushmatch.agents.site import Site
from hushmatch.lab.sizing import Bench, together, trade


async def _measure(site: Site, buyers: int, tasks: int, seconds: float) -> list[dict[str, float]]:
    agents = [Buyer(path) for path in site.enroll("buyer", [f"buyer-{n}" for n in range(buyers)])]
    async with together(agents):
        return await asyncio.gather(*(trade(buyer, tasks // buyers, seconds) for buyer in agents))


def rounds() -> None:
    for size, buyers, seconds in ((50, 1, 8), (50, 10, 8), (50, 50, 8), (500, 10, 20)):
        with new_site() as site:
            sellers = Bench(site).enroll("seller", size, collectors={"reading": "hushmatch.lab.sizing:reading"})
            with running(site.path("platform")), running(*sellers):
                figures = asyncio.run(_measure(site, buyers, size, seconds))
        rate, deliveries = min(f["rounds_per_s"] for f in figures), sum(f["deliveries_per_s"] for f in figures)
        print(
            f"{size} x {size}, {buyers} buyers: {rate:.1f} rounds a second, {deliveries / rate:.0f} deliveries in each",
            flush=True,
        )
