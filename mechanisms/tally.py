"""Running means of rewards that notice change, and the noise around them."""

import math
from dataclasses import dataclass

FIRST_VARIANCE = 0.1**2
LEAST_VARIANCE = 0.005**2
NOISE_MEMORY = 100.0
SURPRISE_DEVIATIONS = 4.0
LEAST_SURPRISE = 0.03
FINEST_VARIANCE = 0.01**2  # A mean that is known this well forgets old results, so that it follows slow change.
SHORTEST_MEMORY, LONGEST_MEMORY = 8.0, 400.0


@dataclass(slots=True)
class Tally:
    count: float = 0.0
    mean: float = 0.0


@dataclass(slots=True)
class Scatter:
    """How far one reward falls from its mean. It is pooled over servers, since most have few results."""

    variance: float = FIRST_VARIANCE
    weight: float = 1.0

    def add(self, tally: Tally, reward: float, count: int) -> float:
        """Put the mean of `count` rewards in a tally. If it is a surprise, start the tally again and return the jump."""
        error, jump = reward - tally.mean, 0.0
        if tally.count:
            square = error * error / (1 / count + 1 / tally.count)
            if square > SURPRISE_DEVIATIONS**2 * self.variance and abs(error) > LEAST_SURPRISE:
                tally.count, jump = 0.0, error
                square = max(SURPRISE_DEVIATIONS**2 * self.variance, square / 16)  # It may be change, and not noise.
            self.weight = min(self.weight + 1, NOISE_MEMORY)
            self.variance = max(LEAST_VARIANCE, self.variance + (square - self.variance) / self.weight)
        memory = min(LONGEST_MEMORY, max(SHORTEST_MEMORY, self.variance / FINEST_VARIANCE))
        tally.count = min(tally.count + count, max(memory, count))
        tally.mean += error * count / tally.count
        return jump


def finite(value: float, otherwise: float = 0.0) -> float:
    return value if math.isfinite(value) else otherwise
