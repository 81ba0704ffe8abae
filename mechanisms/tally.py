"""Running means of rewards that notice change, and the noise around them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

FIRST_VARIANCE = 0.07**2
LEAST_VARIANCE = 0.005**2
LARGEST_SCORE = 1e6
NOISE_MEMORY = 100.0
SURPRISE_DEVIATIONS = 4.5
LEAST_SURPRISE = 0.03
LEAN_WEIGHT = 0.25
LEAN_VARIANCE = LEAN_WEIGHT / (2 - LEAN_WEIGHT)  # As a share of one error's.
FINEST_VARIANCE = 0.005**2  # A mean that is known this well forgets old results, so that it follows slow change.
SHORTEST_MEMORY, LONGEST_MEMORY = 8.0, 400.0

# A mean; how far the truth may plausibly be from it; and what is added to it for what one more task would teach.
Estimate = tuple[float, float, float]


@dataclass(slots=True)
class Tally:
    count: float = 0.0
    mean: float = 0.0
    lean: float = 0.0  # This averages the latest errors, since several to one side are a surprise too.


@dataclass(slots=True)
class Scatter:
    """How far one reward falls from its mean. It is pooled over servers, since most have few results."""

    variance: float = FIRST_VARIANCE
    weight: float = 1.0

    def add(self, tally: Tally, reward: float, count: int, drift: float) -> float:
        """Add the mean of `count` rewards to a tally, whose true mean may have moved by `drift` since the last.

        A surprising result starts the tally again. Return the size of that jump, or 0.
        """
        error, jump = reward - tally.mean, 0.0
        if tally.count:
            scaled, limit = error / math.sqrt(1 / count + 1 / tally.count), SURPRISE_DEVIATIONS**2 * self.variance
            tally.lean += (scaled - tally.lean) * LEAN_WEIGHT
            unlikely = scaled * scaled > limit or tally.lean**2 > LEAN_VARIANCE * limit
            if drift:
                tally.count /= 1 + tally.count * drift * drift / self.variance
                tally.lean = 0.0
            square = error * error / (1 / count + 1 / tally.count)
            if unlikely and abs(error) > LEAST_SURPRISE + drift:
                tally.count, tally.lean, jump = 0.0, 0.0, abs(error)
                square = min(square, max(limit, square / 16))  # It may be change and not noise, so it counts for less.
            if self.weight < NOISE_MEMORY:
                self.weight += 1
            self.variance = max(LEAST_VARIANCE, self.variance + (square - self.variance) / self.weight)
        memory = max(SHORTEST_MEMORY, count, min(LONGEST_MEMORY, self.variance / FINEST_VARIANCE))
        tally.count = min(tally.count + count, memory)
        tally.mean += error * count / tally.count
        return jump


class Drifts(dict[str, float]):
    """How far each server's rewards may have moved since its last result."""

    def widen(self, server: str, drift: float) -> None:
        self[server] = max(self.get(server, 0.0), drift)

    def spread(self, jump: float, source: str, servers: Iterable[str]) -> None:
        """One server's jump may mean that the tasks have changed. Then what is known of the others is as wrong."""
        for server in servers:
            if server != source:
                self.widen(server, jump)


def finite(value: float) -> float:
    """A user's policy may give any score."""
    return (
        value
        if -LARGEST_SCORE < value < LARGEST_SCORE
        else 0.0
        if math.isnan(value)
        else math.copysign(LARGEST_SCORE, value)
    )
