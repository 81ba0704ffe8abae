"""What a direct device believes of each server in each cell of its grid."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from hushmatch.mechanisms.choosing import Option
from hushmatch.mechanisms.surface import LEVEL_VARIANCE, LOCAL_VARIANCE, SMOOTH_VARIANCE, Surface, waves_of
from hushmatch.mechanisms.tally import Scatter, Tally, finite

DEVIATIONS = 1.5


class Places:
    def __init__(self, shape: Sequence[int], state: Any = None) -> None:
        self._shape = list(shape)
        self._waves = waves_of(tuple(shape))
        _, noise, tallies = state if state and list(state[0]) == self._shape else ((), (), {})
        self._scatter = Scatter(*noise)
        self._tallies = {s: {cell: Tally(n, mean) for cell, n, mean in rows} for s, rows in tallies.items()}
        self._surfaces: dict[str, Surface] = {}
        self._options: dict[str, Option] = {}

    def expect(self, options: Sequence[Option]) -> None:
        self._options = {option.server: option for option in options}
        for surface in self._surfaces.values():
            surface.prior_changed()

    def estimate(self, server: str, cell: int) -> tuple[float, float]:
        if server not in self._tallies:
            return self._prior(server, cell), DEVIATIONS * math.sqrt(LEVEL_VARIANCE + SMOOTH_VARIANCE + LOCAL_VARIANCE)
        if server not in self._surfaces:
            self._surfaces[server] = Surface(self._waves)
            for visited, each in self._tallies[server].items():
                self._surfaces[server].take_in(visited, each, self._scatter.variance)
        mean, variance = self._surfaces[server].predict(cell, partial(self._prior, server))
        if (tally := self._tallies[server].get(cell)) is None:
            return mean, DEVIATIONS * math.sqrt(variance + LOCAL_VARIANCE)
        left = 1 / (1 + LOCAL_VARIANCE * tally.count / self._scatter.variance)
        return tally.mean + left * (mean - tally.mean), DEVIATIONS * math.sqrt(
            left * (left * variance + LOCAL_VARIANCE)
        )

    def add(self, server: str, cell: int, reward: float, count: int) -> None:
        tally = self._tallies.setdefault(server, {}).setdefault(cell, Tally())
        self._scatter.add(tally, reward, count)
        if server in self._surfaces:
            self._surfaces[server].take_in(cell, tally, self._scatter.variance)

    def forget(self, server: str) -> None:
        self._tallies.pop(server, None)
        self._surfaces.pop(server, None)

    def state(self) -> object:
        tallies = {s: [[cell, t.count, t.mean] for cell, t in cells.items()] for s, cells in self._tallies.items()}
        return [self._shape, [self._scatter.variance, self._scatter.weight], tallies]

    def _prior(self, server: str, cell: int) -> float:
        option = self._options[server]
        return option.map[cell] / 255 if cell < len(option.map) else finite(option.score)
