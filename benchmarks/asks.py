"""Request and reply between two agents of a user's own, against two mango agents."""

import asyncio
import os
from collections.abc import Awaitable
from functools import partial

from harness import SECONDS, new_site, race_mango

from hushmatch.agents import Agent, Message, on
from hushmatch.agents.site import Site
from hushmatch.lab.sizing import median_ms, throughput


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
        monitor, probe = site.enroll("agent", ["monitor", "probe"])
        port = site.config.broker.addresses[0].port
        async with Monitor(monitor), Agent(probe) as asker, mango_probe(port) as theirs:

            def ask() -> Awaitable[Count]:
                return asker.ask("monitor", Reading(celsius=21.5), Count)

            rate = await race_mango(ask, theirs)
            crowd = await throughput([ask] * 10_000, 2 * SECONDS)
            print(f"10,000 in flight: {crowd:,.0f} a second: {crowd / rate:.2f}x the rate with 100")
            speeds = []
            for megabytes in (10, 100):
                reading = Reading(celsius=0, attachment=os.urandom(megabytes * 10**6))
                speeds.append(1000 * megabytes / await median_ms(partial(asker.ask, "monitor", reading, Count), 3))
            print(f"a message of 100 MB: {speeds[1]:,.0f} MB/s: {speeds[1] / speeds[0]:.2f}x the speed of one of 10 MB")

    with new_site() as site:
        asyncio.run(measure(site))
