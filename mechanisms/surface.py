"""One server's rewards over a device's grid, as a smooth part that cells share and a part that is each cell's own."""

import itertools
import math
from array import array
from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import mul

from hushmatch.mechanisms.tally import Tally

WAVES = 36
LEVEL_VARIANCE = 0.1**2
SMOOTH_VARIANCE = 0.12**2
LOCAL_VARIANCE = 0.03**2
LENGTH = 0.25  # Rewards are alike within about this share of a feature's range.
DRIFT = 0.03

Vector = Sequence[float]


def dot(first: Vector, second: Vector) -> float:
    total: float = sum(map(mul, first, second))
    return total


class Waves:
    """The slowest cosine waves over a grid, each scaled by how large it is expected to be."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape = shape
        every = itertools.product(*(range(min(side, WAVES)) for side in shape))
        self._orders = sorted(every, key=lambda order: dot(order, order))[:WAVES]
        powers = [(1 + (math.pi * LENGTH) ** 2 * dot(o, o) / 3) ** -(1.5 + len(shape) / 2) for o in self._orders]
        total = sum(powers[1:])
        self._sizes = [math.sqrt(LEVEL_VARIANCE)] + [
            math.sqrt(SMOOTH_VARIANCE * power / total * 2 ** sum(map(bool, order)))
            for power, order in zip(powers[1:], self._orders[1:], strict=True)
        ]
        self.count = len(self._orders)
        self._at: dict[int, Vector] = {}
        self._centres: dict[int, Vector] = {}

    def centre(self, cell: int) -> Vector:
        if cell not in self._centres:
            sides = enumerate(self._shape, 1)
            self._centres[cell] = tuple((cell // math.prod(self._shape[n:]) % side + 0.5) / side for n, side in sides)
        return self._centres[cell]

    def at(self, cell: int) -> Vector:
        if cell not in self._at:
            angles = [math.pi * x for x in self.centre(cell)]
            heights = (math.prod(map(math.cos, map(mul, order, angles))) for order in self._orders)
            self._at[cell] = array("d", map(mul, self._sizes, heights))
        return self._at[cell]


waves_of = lru_cache(maxsize=4)(Waves)


class Surface:
    """A Gaussian belief over the waves' heights, given how far each visited cell's mean is from its prior.

    A step costs the square of the number of waves, so a cell takes one only when it has something new to say.
    """

    def __init__(self, waves: Waves) -> None:
        self._waves = waves
        self._covariance = [array("d", [i == j for j in range(waves.count)]) for i in range(waves.count)]
        self._taken: dict[int, tuple[float, float]] = {}  # The precision and mean that each cell has put in.
        self._heights: Vector | None = None
        self._variances: dict[int, float] = {}

    def take_in(self, cell: int, tally: Tally, noise_variance: float) -> bool:
        """Return whether the belief changed."""
        precision = 1 / (LOCAL_VARIANCE + noise_variance / tally.count)
        before, mean = self._taken.get(cell, (0.0, 0.0))
        if not before / 2 < precision < 2 * before:
            self._step(self._waves.at(cell), precision - before)
        elif abs(tally.mean - mean) > DRIFT:
            precision = before
        else:
            return False
        self._taken[cell], self._heights = (precision, tally.mean), None
        return True

    def prior_changed(self) -> None:
        self._heights = None

    def predict(self, cell: int, prior: Callable[[int], float]) -> tuple[float, float]:
        """The mean and variance of the prior plus the smooth part."""
        at = self._waves.at
        if self._heights is None:
            pulls = [precision * (mean - prior(c)) for c, (precision, mean) in self._taken.items()]
            pull = [dot(pulls, wave) for wave in zip(*map(at, self._taken), strict=True)]
            self._heights = array("d", self._times(pull))
        if cell not in self._variances:
            self._variances[cell] = max(0.0, dot(at(cell), self._times(at(cell))))
        return prior(cell) + dot(self._heights, at(cell)), self._variances[cell]

    def _times(self, vector: Vector) -> list[float]:
        vector = list(vector)
        return [sum(map(mul, row, vector)) for row in self._covariance]

    def _step(self, waves: Vector, precision: float) -> None:
        gains = self._times(waves)
        scale = precision / (1 + precision * dot(waves, gains))
        for index, gain in enumerate(gains):
            factor, row = scale * gain, self._covariance[index]
            self._covariance[index] = array("d", [old - factor * new for old, new in zip(row, gains, strict=True)])
        self._variances.clear()
