"""A site that is left alone for longer than it keeps things. Run it with -s to see each store's size."""

import asyncio

import pytest
from accounting import Offloading, Trading, total
from rig import virtual

from hushmatch.agents import Agent, Message, on
from hushmatch.mechanisms.budget import DAY_S

KEEP_DAYS, DAYS = 3, (6, 16)
TASKS, DELIVERIES, RELEASES = 200, 100, 200  # These are for each day.


class Reading(Message):
    value: float


class Monitor(Agent):
    @on(Reading)
    async def note(self, reading: Reading, sender: str) -> None:
        self.state["latest"] = reading.value


def size(site, name):
    query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    return site.machines[name].database.execute(query).fetchone()[0]


@pytest.mark.slow
@virtual
async def test_stores_stop_growing_but_for_a_total_a_day(site):
    offloading = await Offloading(site, keep_receipts_days=KEEP_DAYS).start()
    trading = await Trading(site, keep_receipts_days=KEEP_DAYS).start()
    await site.agent(Monitor, "monitor")
    meter = await site.agent(name="meter", keep_releases_days=KEEP_DAYS)
    names, sizes = ["pi", "acme", "city", "phone", "meter", "monitor"], {}
    for day in range(1, DAYS[-1] + 1):
        await offloading.trade(TASKS)
        await trading.trade(DELIVERIES)
        values = [meter.release(1, low=0, high=2, epsilon=0.01) for _ in range(RELEASES)]
        await asyncio.gather(*(meter.send("monitor", Reading(value=value)) for value in values))
        await asyncio.sleep(3600)
        for machine in site.machines.values():
            machine.skip(DAY_S - 3600)
        if day in DAYS:
            sizes[day] = {name: size(site, name) for name in names}
            print(day, sizes[day])
    assert total(site, "pi") == total(site, "acme") and total(site, "pi")[0] == TASKS * DAYS[-1]
    assert total(site, "city") == total(site, "phone") and total(site, "city")[0] >= DELIVERIES * DAYS[-1]
    for name in names:
        assert sizes[DAYS[1]][name] - sizes[DAYS[0]][name] <= 6 * 4096, name
