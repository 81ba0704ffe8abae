"""The `default` offloading policy's plan for an epoch: two opposite draws of each server's surface."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hushmatch.mechanisms.channel_design import Array
from hushmatch.mechanisms.offload_policy import Forecast

MAX_CANDIDATES = 16  # A table is designed from this many drawn surfaces, to bound its time.


@dataclass(frozen=True)
class MirroredForecast(Forecast):
    """Both of a server's draws compete for labels, so one server may get a label for each.

    A doubtful patch then has a label to itself. Added to the rest of its server's cells, it would barely move a block.
    """

    unlabelled: Array | None = None  # This is each server's score in a pass that has no label.

    def table(self, epsilon: float) -> NDArray[np.int64]:
        candidates = self.rewards.reshape(-1, len(self.density))
        if len(candidates) > MAX_CANDIDATES:
            promise = np.exp(20 * (candidates - candidates.max(axis=0))) @ self.density
            # At a small ε, a surface that is good everywhere and best nowhere may earn most.
            promise[np.argsort(candidates @ self.density)[-MAX_CANDIDATES // 4 :]] = np.inf
            candidates = candidates[np.argsort(-promise)[: max(MAX_CANDIDATES, _winners(candidates, epsilon))]]
        return Forecast(candidates[None], self.density, self.patterns).table(epsilon)

    def scores(self, likelihoods: Array) -> Array:
        """Fresh labels use the first draw, so each server's higher one comes first: it is the one that won a label."""
        scores = np.sort(super().scores(likelihoods), axis=0)[::-1]
        if self.unlabelled is not None:
            scores[:, :, (likelihoods == 1).all(axis=0)] = self.unlabelled[:, None]
        return scores


def _winners(candidates: Array, epsilon: float) -> int:
    """How many surfaces are best somewhere, up to the number of labels that ε can keep apart."""
    return int(min(np.count_nonzero(np.bincount(candidates.argmax(axis=0))), np.exp(min(epsilon, 10)) / 3))
