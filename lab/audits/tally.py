"""The fault simulator's own agents: meters that release and ask, and a tally whose state shows each change."""

import asyncio
import random
from collections.abc import Callable

from hushmatch.agents import Agent, Message, every, on
from hushmatch.agents.config.base import AgentConfig


class Reading(Message):
    number: int
    noised: float
    fails: bool
    padding: bytes


class Count(Message):
    readings: int
    padding: bytes


class Tally(Agent):
    """`state[number]` lists, for each time that a reading changed the state, what the count then became."""

    def __init__(self, config: AgentConfig, rng: random.Random, on_overlap: Callable[[], None]) -> None:
        super().__init__(config)
        self._rng, self._on_overlap, self._running = rng, on_overlap, False

    @on(Reading)
    async def note(self, reading: Reading, sender: str) -> Count:
        readings = self.state["readings"] = self.state.get("readings", 0) + 1
        self.state.setdefault(str(reading.number), []).append(readings)
        await self._work()
        if reading.fails:
            raise ValueError("this reading was meant to fail")
        return Count(readings=readings, padding=reading.padding)

    @every(2)
    async def rest(self) -> None:
        await self._work()

    async def _work(self) -> None:
        if self._running:
            self._on_overlap()
        self._running = True
        try:
            await asyncio.sleep(self._rng.choice([0, 0, 0.01, 0.3]))
        finally:
            self._running = False
