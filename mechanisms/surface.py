"""One server's rewards over a device's grid: a trend, a smooth part, and a part that is each cell's own."""

import math
from array import array
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from operator import mul
from typing import NamedTuple

from hushmatch.mechanisms.tally import Tally
from hushmatch.mechanisms.waves import Vector, Waves, dot

LOCAL_SHARE = 0.08
LEAST_LOCAL_VARIANCE = 0.008**2
MOVED_DEVIATIONS = 1.0


class Spread(NamedTuple):
    """The variances of what the trend leaves unexplained."""

    level: float
    smooth: float


@dataclass(slots=True)
class Visit(Tally):
    """A cell's tally, and what the smooth part was last told of it."""

    told_precision: float = 0.0
    told_mean: float = 0.0


class Surface:
    """A Gaussian belief over the waves' heights, given how far each visited cell's mean is from the trend.

    A step costs the square of the number of waves, so a cell takes one only when it has something new to say.
    """

    def __init__(self, waves: Waves, spread: Spread, visits: Mapping[int, Visit], noise_variance: float) -> None:
        self._waves, self._visits = waves, visits
        self._local_variance = LOCAL_SHARE * spread.smooth + LEAST_LOCAL_VARIANCE
        self._priors = [spread.level] + [spread.smooth] * (waves.count - 1)
        self._covariance = [array("f", [0.0]) * waves.count for _ in self._priors]
        for wave, variance in enumerate(self._priors):
            self._covariance[wave][wave] = variance
        self._heights: Vector | None = None
        self._means, self._variances = self._unknown(), self._unknown()
        for cell, visit in visits.items():
            visit.told_precision = 0.0
            self.take_in(cell, noise_variance)

    def take_in(self, cell: int, noise_variance: float) -> None:
        visit = self._visits[cell]
        precision = 1 / (self._local_variance + noise_variance / visit.count)
        if not visit.told_precision / 1.5 < precision < 1.5 * visit.told_precision:
            self._step(self._waves.at(cell), precision - visit.told_precision)
            visit.told_precision = precision
        elif (visit.mean - visit.told_mean) ** 2 * precision < MOVED_DEVIATIONS**2:
            return
        visit.told_mean = visit.mean
        self.trend_changed()

    def trend_changed(self) -> None:
        if self._heights is not None:
            self._heights, self._means = None, self._unknown()

    def predict(self, cell: int, trend: Callable[[int], float], noise_variance: float) -> tuple[float, float]:
        """A cell's mean and variance."""
        mean, variance = self._means[cell], self._variances[cell]
        if math.isnan(mean):
            self._means[cell] = trend(cell) + dot(self._fitted(trend), self._waves.at(cell))
        if math.isnan(variance):
            self._variances[cell] = max(0.0, dot(self._waves.at(cell), self._times(self._waves.at(cell))))
        mean, variance = self._means[cell], self._variances[cell]
        if (visit := self._visits.get(cell)) is None:
            return mean, variance + self._local_variance
        left = 1 / (1 + self._local_variance * visit.count / noise_variance)
        return visit.mean + left * (mean - visit.mean), left * (left * variance + self._local_variance)

    def products(self, clues: Callable[[int], Vector]) -> list[list[float]]:
        """Xᵀ V⁻¹ [X y], for the trend's least squares. X holds the clues, and V is what the trend leaves."""
        rows = [(*clues(cell), visit.told_mean) for cell, visit in self._visits.items()]
        columns = list(zip(*rows, strict=True))
        weighted = [[v.told_precision * x for v, x in zip(self._visits.values(), c, strict=True)] for c in columns]
        pulls = [self._onto_waves(column) for column in weighted]
        return [
            [dot(mine, column) - dot(heights, pull) for column, pull in zip(columns, pulls, strict=True)]
            for mine, heights in zip(weighted[:-1], map(self._times, pulls), strict=False)
        ]

    def evidence(self, trend: Callable[[int], float]) -> list[tuple[float, float]]:
        """For the level and the smooth part: the heights' squares over their priors, and how many the data settle."""
        squares = [height**2 / prior for height, prior in zip(self._fitted(trend), self._priors, strict=True)]
        settled = [1 - self._covariance[wave][wave] / prior for wave, prior in enumerate(self._priors)]
        return [(squares[0], settled[0]), (sum(squares[1:]), sum(settled[1:]))]

    def _unknown(self) -> array[float]:
        return array("f", [math.nan]) * len(self._waves.centres)

    def _fitted(self, trend: Callable[[int], float]) -> Vector:
        if self._heights is None:
            pulls = [visit.told_precision * (visit.told_mean - trend(cell)) for cell, visit in self._visits.items()]
            self._heights = array("d", self._times(self._onto_waves(pulls)))
        return self._heights

    def _onto_waves(self, by_visit: Vector) -> list[float]:
        return [
            sum(map(mul, by_visit, wave, strict=True)) for wave in zip(*map(self._waves.at, self._visits), strict=True)
        ]

    def _times(self, vector: Vector) -> list[float]:
        vector = list(vector)
        return [sum(map(mul, row, vector, strict=True)) for row in self._covariance]

    def _step(self, waves: Vector, precision: float) -> None:
        """Sherman and Morrison's update, which also takes precision away."""
        gains = self._times(waves)
        scale = precision / (1 + precision * dot(waves, gains))
        for index, gain in enumerate(gains):
            factor, row = scale * gain, self._covariance[index]
            self._covariance[index] = array("f", [old - factor * new for old, new in zip(row, gains, strict=True)])
        self._variances = self._unknown()
