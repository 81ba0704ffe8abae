"""The two ways in which a device may release its context. Its guarantee rests on this file alone."""

import math
from collections.abc import Sequence
from decimal import ROUND_FLOOR, Context, Decimal
from functools import cache
from itertools import accumulate

from hushmatch.mechanisms.noise import Noise
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.limits import POINT_STEPS
from hushmatch.protocol.values import Released, Secret

RATIO_SCALE = 2**32


@cache
def ratio_bound(epsilon_milli: int) -> int:
    """⌊2³² e^ε⌋, which is the same on every CPU."""
    exact = Context(prec=80, rounding=ROUND_FLOOR)
    return int(exact.multiply(exact.exp(exact.divide(Decimal(epsilon_milli), 1000)), RATIO_SCALE))


class Channel:
    """A published table of weights that has been checked to be ε-private."""

    def __init__(self, weights: Sequence[Sequence[int]], shape: Sequence[int], epsilon_milli: int) -> None:
        self.check(weights, shape, epsilon_milli)
        self._running_totals = [list(accumulate(row)) for row in weights]

    @staticmethod
    def check(weights: Sequence[Sequence[int]], shape: Sequence[int], epsilon_milli: int) -> None:
        if len(weights) != math.prod(shape) or len(set(map(len, weights))) != 1:
            raise Violation("table", "the table does not have one full row for each cell")
        totals = set(map(sum, weights))
        if len(totals) != 1 or totals == {0}:
            raise Violation("table", "the table's rows do not have one positive total")
        bound = ratio_bound(epsilon_milli)
        if any(max(column) * RATIO_SCALE > bound * min(column) for column in zip(*weights, strict=True)):
            raise Violation("table", "the table is too sharp for this device's ε")

    def release(self, cell: Secret[int], noise: Noise) -> Released:
        return Released(noise.pick(self._running_totals[cell.reveal()]))


def release_point(point: Secret[list[float]], epsilon_milli: int, noise: Noise) -> Released:
    """EPCO(1): Laplace noise of scale d/ε on each of d coordinates, clamped, and packed into one integer."""
    coordinates = point.reveal()
    label = 0
    for coordinate in coordinates:
        noised = noise.release(Secret(round(coordinate * POINT_STEPS)), len(coordinates) * POINT_STEPS, epsilon_milli)
        label = label * (POINT_STEPS + 1) + min(POINT_STEPS, max(0, noised))
    return Released(label)


def unpack_point(label: int, features: int) -> list[float]:
    """Undo the packing. A request with no label has the label 0, and so counts as lying at the origin."""
    base = POINT_STEPS + 1
    return [label // base**place % base / POINT_STEPS for place in reversed(range(features))]
