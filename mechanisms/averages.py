"""What a device believes of each server when it has no context to go by."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hushmatch.mechanisms.tally import Scatter, Tally

PRIOR_VARIANCE = 0.14**2  # How far a server's reward may be from what its score suggests.
DEVIATIONS = 1.5


@dataclass(slots=True)
class Average(Tally):
    drift: float = 0.0  # How far the mean may have moved since its last result.


class Averages:
    """A server's reward starts at its score plus an offset, which is learned from the servers that were tried."""

    def __init__(self, state: Any = None) -> None:
        noise, averages = state or ((), {})
        self._scatter = Scatter(*noise)
        self._averages = {server: Average(*numbers) for server, numbers in averages.items()}
        self._scores: Mapping[str, float] = {}
        self._offset: float | None = None

    def expect(self, scores: Mapping[str, float]) -> None:
        self._scores, self._offset = scores, None

    def estimate(self, server: str) -> tuple[float, float]:
        """The mean, and the doubt about it."""
        if self._offset is None:
            self._offset = self._learned_offset()
        prior = self._scores[server] + self._offset
        if (average := self._averages.get(server)) is None:
            return prior, DEVIATIONS * math.sqrt(PRIOR_VARIANCE)
        variance = self._scatter.variance / average.count
        left = variance / (variance + PRIOR_VARIANCE)
        prior = 0.0 if prior < 0 else 1.0 if prior > 1 else prior
        return average.mean + left * (prior - average.mean), DEVIATIONS * math.sqrt(
            left * PRIOR_VARIANCE
        ) + average.drift

    def add(self, server: str, reward: float, count: int) -> None:
        if (average := self._averages.get(server)) is None:
            average = self._averages[server] = Average()
        if average.drift:
            average.count = min(average.count, self._scatter.variance / average.drift**2)
            if average.count < 1:
                average.count = 0.0
            average.drift = 0.0
        if jump := abs(self._scatter.add(average, reward, count)):
            # The tasks may have changed, and not the server. Then what is known of the others is as wrong.
            for other in self._averages.values():
                other.drift = max(other.drift, jump)
            average.drift = 0.0
        if average.count <= 4 * count:
            self._offset = None

    def forget(self, server: str) -> None:
        self._averages.pop(server, None)

    def state(self) -> object:
        averages = {server: [a.count, a.mean, a.drift] for server, a in self._averages.items()}
        return [[self._scatter.variance, self._scatter.weight], averages]

    def _learned_offset(self) -> float:
        total = weights = 0.0
        for server, average in self._averages.items():
            if server in self._scores:
                weight = 1 / (PRIOR_VARIANCE + self._scatter.variance / average.count + average.drift**2)
                total += weight * (average.mean - self._scores[server])
                weights += weight
        return total / weights if weights else 0.0
