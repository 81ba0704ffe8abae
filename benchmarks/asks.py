"""Request and reply between two agents of a user's own, against two mango agents."""

import asyncio
import os
import statistics
from functools import partial

from harness import new_site

from hushmatch.agents import Agent, Message, on
from hushmatch.agents.site import Site
from hushmatch.lab.sizing import median_ms, throughput

TURNS, SECONDS = 5, 2.0


class Reading(Message):
    celsius: float
    attachment: bytes = b""


class Count(Message):
    readings: int


class Monitor(Agent):
    @on(Reading)
    async def note(self, reading: Reading, sender: str) -> Count:
        self.state["readings"] = self.state.get("readings", 0) + 1
        return Count(readings=self.state["readings"])


def against_mango() -> None:
    from peer_mango import mango_probe

    async def measure(site: Site) -> None:
        rates: dict[str, list[float]] = {"ours": [], "mango": []}
        times: dict[str, list[float]] = {"ours": [], "mango": []}
        monitor, probe = site.enroll("agent", ["monitor", "probe"])
        port = site.config.broker.addresses[0].port
        async with Monitor(monitor), Agent(probe) as asker, mango_probe(port) as theirs:
            sides = {"ours": lambda: asker.ask("monitor", Reading(celsius=21.5), Count), "mango": theirs}
            for _ in range(TURNS):  # They take turns, so that both meet the same disturbances.
                for side, ask in sides.items():
                    rates[side].append(await throughput([ask] * 100, SECONDS))
                    times[side].append(await median_ms(ask, SECONDS / 2))
            ours, mango = map(statistics.median, rates.values())
            print(f"100 in flight: {ours:,.0f} a second against {mango:,.0f}: {ours / mango:.1f}x mango")
            crowd = await throughput([sides["ours"]] * 10_000, 2 * SECONDS)
            print(f"10,000 in flight: {crowd:,.0f} a second: {crowd / ours:.2f}x the rate with 100")
            ours, mango = map(statistics.median, times.values())
            print(f"one at a time: {ours:.2f} ms against {mango:.2f} ms: {ours / mango:.1f}x mango's time")
            speeds = []
            for megabytes in (10, 100):
                reading = Reading(celsius=0, attachment=os.urandom(megabytes * 10**6))
                speeds.append(1000 * megabytes / await median_ms(partial(asker.ask, "monitor", reading, Count), 3))
            print(f"a message of 100 MB: {speeds[1]:,.0f} MB/s: {speeds[1] / speeds[0]:.2f}x the speed of one of 10 MB")

    with new_site() as site:
        asyncio.run(measure(site))
