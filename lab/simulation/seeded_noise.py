"""Noise for simulations only: the same distributions as live, but seeded and drawn in bulk."""

from bisect import bisect_right
from collections.abc import Sequence

import numpy as np

from hushmatch.mechanisms.noise import Noise

BATCH = 1024


class SeededNoise(Noise):
    """The difference of two geometric variables is discrete Laplace."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._ready: dict[tuple[int, int], list[int]] = {}

    def laplace(self, numerator: int, denominator: int) -> int:
        if not (ready := self._ready.get((numerator, denominator))):
            ready = self._ready[numerator, denominator] = list(self.laplaces(numerator, denominator, BATCH))
        return ready.pop()

    def pick(self, running_totals: Sequence[int]) -> int:
        return bisect_right(running_totals, int(self._rng.integers(running_totals[-1])))

    def laplaces(self, numerator: int, denominator: int, count: int) -> Sequence[int]:
        if count < 64:
            return super().laplaces(numerator, denominator, count)
        first, second = (self._rng.standard_exponential((2, count)) * (numerator / denominator)).astype(np.int64)
        draws: list[int] = (first - second).tolist()
        return draws
