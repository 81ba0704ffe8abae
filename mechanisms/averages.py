"""What a device believes of each server when it has no context to go by."""

import math
from collections.abc import Mapping
from typing import Any

from hushmatch.mechanisms.tally import Drifts, Estimate, Scatter, Tally

# A server's reward is usually this close to what its score suggests, but may be as far as this.
CLOSE_VARIANCE, WIDE_VARIANCE = 0.01**2, 0.1**2
CONTRADICTION = 3.0  # In variances of a server's own mean.
UNTRIED_DOUBT = 0.2
HOPE_DEVIATIONS = 1.0
FEW_RESULTS = 4


class Averages:
    """A server's reward starts at its score plus an offset, which is learned from the servers that were tried."""

    def __init__(self, state: Any = None) -> None:
        noise, tallies, drifts = state or ((), {}, {})
        self._scatter, self.drifts = Scatter(*noise), Drifts(drifts)
        self._tallies = {server: Tally(*numbers) for server, numbers in tallies.items()}
        self._scores: Mapping[str, float] = {}
        self._offset: float | None = None

    def expect(self, scores: Mapping[str, float]) -> None:
        self._scores, self._offset = scores, None

    def estimate(self, server: str) -> Estimate:
        if self._offset is None:
            self._offset = self._learned_offset()
        prior, noise = self._scores[server] + self._offset, self._scatter.variance
        if (tally := self._tallies.get(server)) is None:
            # A try is worth less where one result shows little, and with every other server that has had one.
            return (
                prior,
                UNTRIED_DOUBT,
                UNTRIED_DOUBT * WIDE_VARIANCE / (WIDE_VARIANCE + noise) / max(1, len(self._tallies)) ** 2,
            )
        noise /= tally.count
        gap, drift = prior - tally.mean, self.drifts.get(server, 0.0)
        # A score pools a whole fleet's results, so it is trusted until this device's own contradict it.
        unexplained = gap * gap - CONTRADICTION * noise
        trust = CLOSE_VARIANCE + unexplained if unexplained > 0 else CLOSE_VARIANCE
        left = noise / (noise + trust)
        doubt = UNTRIED_DOUBT * math.sqrt(noise / (noise + WIDE_VARIANCE))
        return tally.mean + left * gap, doubt + drift, HOPE_DEVIATIONS * math.sqrt(left * trust) + drift

    def add(self, server: str, reward: float, count: int) -> None:
        tally = self._tallies.get(server) or self._tallies.setdefault(server, Tally())
        if jump := self._scatter.add(tally, reward, count, self.drifts.pop(server, 0.0)):
            self.drifts.spread(jump, server, self._tallies)
        if tally.count <= FEW_RESULTS * count:
            self._offset = None

    def forget(self, server: str) -> None:
        self._tallies.pop(server, None)
        self.drifts.pop(server, None)

    def state(self) -> object:
        tallies = {server: [tally.count, tally.mean] for server, tally in self._tallies.items()}
        return [[self._scatter.variance, self._scatter.weight], tallies, dict(self.drifts)]

    def _learned_offset(self) -> float:
        total = weights = 0.0
        for server, score in self._scores.items():
            if tally := self._tallies.get(server):
                drift = self.drifts.get(server, 0.0)
                weight = 1 / (CLOSE_VARIANCE + self._scatter.variance / tally.count + drift * drift)
                total += weight * (tally.mean - score)
                weights += weight
        return total / weights if weights else 0.0
