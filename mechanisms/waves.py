"""Cosine waves over a device's grid, in plain Python, since a device imports no numpy."""

import itertools
import math
from array import array
from collections.abc import Iterable, Sequence
from functools import lru_cache
from operator import mul

WAVES = 25
LENGTH = 0.8  # Rewards are alike within about this share of a feature's range.

Vector = Sequence[float]


def dot(first: Iterable[float], second: Iterable[float]) -> float:
    total: float = sum(map(mul, first, second, strict=True))
    return total


class Waves:
    """The slowest waves. The first is flat, and the rest are sized so that their squares sum to about 1."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        every = itertools.product(*(range(min(side, WAVES)) for side in shape))
        self._orders = sorted(every, key=lambda order: dot(order, order))[:WAVES]
        # This is the spectrum of a Matérn covariance with ν = 1.
        powers = [(2 + (math.pi * LENGTH) ** 2 * dot(o, o)) ** -(1 + len(shape) / 2) for o in self._orders[1:]]
        self._sizes = [1.0] + [
            math.sqrt(power / sum(powers) * 2 ** sum(map(bool, order)))
            for power, order in zip(powers, self._orders[1:], strict=True)
        ]
        self.count = len(self._orders)
        self.centres = list(itertools.product(*([(n + 0.5) / side for n in range(side)] for side in shape)))
        self._at: dict[int, Vector] = {}

    def at(self, cell: int) -> Vector:
        if cell not in self._at:
            angles = [math.pi * x for x in self.centres[cell]]
            heights = (math.prod(map(math.cos, map(mul, order, angles, strict=True))) for order in self._orders)
            self._at[cell] = array("d", map(mul, self._sizes, heights, strict=True))
        return self._at[cell]


waves_of = lru_cache(maxsize=4)(Waves)
