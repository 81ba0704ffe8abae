"""Exact integer noise. No floating-point number takes part in a draw."""

import math
import random
from bisect import bisect_right
from collections.abc import Sequence

from hushmatch.protocol.limits import QUANTUM
from hushmatch.protocol.values import Released, Secret

RANGE_STEPS = 1_000_000


class Noise:
    """Draws from the operating system's randomness. Only simulations pass a generator of their own."""

    def __init__(self, generator: random.Random | None = None) -> None:
        self._below = (generator or random.SystemRandom()).randrange

    def laplace(self, numerator: int, denominator: int) -> int:
        """An integer x with probability proportional to exp(−|x| / scale), where scale = numerator / denominator.

        This is Algorithm 2 of Canonne, Kamath and Steinke, "The Discrete Gaussian for Differential Privacy" (2020).
        """
        while True:
            remainder = self._below(numerator)
            if not self._coin(remainder, numerator):
                continue
            wholes = 0
            while self._coin(1, 1):
                wholes += 1
            magnitude = (remainder + numerator * wholes) // denominator
            negative = self._below(2)
            if magnitude or not negative:  # Zero must not be reachable by both signs.
                return -magnitude if negative else magnitude

    def laplaces(self, numerator: int, denominator: int, count: int) -> Sequence[int]:
        return [self.laplace(numerator, denominator) for _ in range(count)]

    def release(self, total: Secret[int], sensitivity: int, epsilon_milli: int) -> Released:
        """An ε-private version of a sum that one secret can move by at most `sensitivity`."""
        return Released(total.reveal() + self.laplace(1000 * sensitivity, epsilon_milli))

    def pick(self, running_totals: Sequence[int]) -> int:
        """An index, with the probability that its share of the running totals gives it."""
        return bisect_right(running_totals, self._below(running_totals[-1]))

    def _coin(self, numerator: int, denominator: int) -> bool:
        """True with probability exp(−numerator / denominator), for a ratio of at most 1."""
        trials = 1
        while self._below(denominator * trials) < numerator:
            trials += 1
        return trials % 2 == 1


def quantise(value: object) -> Secret[int]:
    """Clip a score or reward to 0..Q. Whatever is not a number becomes 0, so that no input can widen the range."""
    try:
        number = float(value)  # type: ignore[arg-type]
    except Exception:
        return Secret(0)
    return Secret(0 if math.isnan(number) else round(QUANTUM * min(1.0, max(0.0, number))))


def noised_in_range(value: Secret[float], low: float, high: float, epsilon_milli: int, noise: Noise) -> float:
    """An ε-private version of a number, which is first clipped to the range and rounded to one of its steps.

    The noise is added to the step's number, in integers. The result is not clipped again, so its mean is the value.
    """
    fraction = (min(high, max(low, value.reveal())) - low) / (high - low)
    step = Secret(min(RANGE_STEPS, max(0, round(RANGE_STEPS * fraction))))
    return low + (high - low) * (noise.release(step, RANGE_STEPS, epsilon_milli) / RANGE_STEPS)


def cap_to_milli(cap: float) -> float:
    """A budget in thousandths. One too large ever to be spent is no limit."""
    return math.inf if cap > 1e15 else to_milli(cap)


def to_milli(epsilon: float) -> int:
    """ε in thousandths, rounded towards more privacy."""
    return math.floor(round(epsilon * 1000, 6))
