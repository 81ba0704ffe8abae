"""What a direct device expects of a server before trying it: a weighted sum of clues, learned across servers."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hushmatch.mechanisms.tally import finite
from hushmatch.mechanisms.waves import Vector

# The clues are 1, the manager's map less its mean, and nearness. These are their weights' priors.
FIRST_WEIGHTS = (0.6, 0.2, 0.08)
WEIGHT_VARIANCES = (0.3**2, 0.2**2, 0.04**2)
NEAR = 0.1  # A trip has a fixed part, which takes as long as this distance.
USUAL_DISTANCE = 0.4


class Clues(NamedTuple):
    """What a pass says of one server."""

    score: float  # This counts only where there is no map.
    map: bytes
    position: Vector | None

    @classmethod
    def of(cls, score: float, map: bytes, position: Vector | None, centres: Sequence[Vector]) -> Clues:
        """Leave out whatever does not fit the grid."""
        placed = position is not None and len(position) == len(centres[0]) and math.isfinite(math.hypot(*position))
        position = position if placed else None
        if len(map) == len(centres):
            return cls(0.0, map, position)
        return cls(min(1.0, max(0.0, finite(score))), b"", position)

    @property
    def mean(self) -> float:
        return sum(self.map) / len(self.map) / 255 if self.map else self.score

    def at(self, cell: int, centre: Vector, mean_score: float) -> tuple[float, float, float]:
        """Nearness is logarithmic in distance, as reward is in time."""
        distance = USUAL_DISTANCE if self.position is None else math.dist(centre, self.position)
        expected = self.map[cell] / 255 if self.map else self.score
        return 1.0, expected - mean_score, math.log((NEAR + USUAL_DISTANCE) / (NEAR + distance))


def fit_weights(products: Iterable[Sequence[Vector]]) -> list[float]:
    """Solve the normal equations, given each server's part of them. The priors keep every pivot positive."""
    size = len(FIRST_WEIGHTS)
    rows = [
        [(i == j) / variance for j in range(size)] + [weight / variance]
        for i, (weight, variance) in enumerate(zip(FIRST_WEIGHTS, WEIGHT_VARIANCES, strict=True))
    ]
    for part in products:
        rows = [[a + b for a, b in zip(row, more, strict=True)] for row, more in zip(rows, part, strict=True)]
    for i in range(size):
        pivot = [value / rows[i][i] for value in rows[i]]
        rows = [[a - row[i] * b for a, b in zip(row, pivot, strict=True)] for row in rows]
        rows[i] = pivot
    return [row[-1] for row in rows]
