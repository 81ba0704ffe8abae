"""Meters that release noised readings to an aggregator. docs/own-agents.md says how to run them."""

import os

from hushmatch.agents import Agent, Message, every, on


class Reading(Message):
    load: float


class Summary(Message):
    meters: int
    mean_load: float | None


class GetSummary(Message):
    pass


class Meter(Agent):
    @every(3600, at_start=True)
    async def report(self) -> None:
        load = os.getloadavg()[0] / (os.cpu_count() or 1)  # This raw value never leaves the meter.
        noised = self.release(load, low=0, high=1, epsilon=0.3)
        await self.send("aggregator", Reading(load=noised))


class Aggregator(Agent):
    @on(Reading)
    async def note(self, reading: Reading, sender: str) -> None:
        self.state[sender] = reading.load

    @on(GetSummary)
    async def summarise(self, request: GetSummary, sender: str) -> Summary:
        loads = list(self.state.values())
        return Summary(meters=len(loads), mean_load=sum(loads) / len(loads) if loads else None)
