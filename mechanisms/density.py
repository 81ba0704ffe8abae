"""Where devices are, estimated from how often each label is drawn."""

from collections.abc import Sequence

import numpy as np

from hushmatch.mechanisms.channel_design import Array
from hushmatch.mechanisms.offload_policy import Arrivals
from hushmatch.mechanisms.spectrum import Cosines

WAVES = 48
MAX_LABELS_KEPT = 400


class Density:
    """A smooth log-density, fitted to the label counts by one Fisher-scoring step for each batch of them."""

    def __init__(self, cosines: Cosines) -> None:
        waves = slice(1, WAVES + 1)
        self._basis = cosines.basis[:, waves]
        self._precision = 1 / cosines.variances(0, variation=1.2, corner=2, power=2.5)[waves]
        self.coefficients = np.zeros(len(self._precision))
        self.likelihoods = np.zeros((0, len(cosines.basis)), np.float32)  # There is a row for each label seen lately.
        self.counts = np.zeros((0, 2))  # Each row counts the draws of its label and of its table.
        self.refresh()

    def refresh(self) -> None:
        logarithm = self._basis @ self.coefficients
        weights = np.exp(np.maximum(logarithm - logarithm.max(), -12))
        self.cells: Array = weights / weights.sum()

    def learn(self, arrivals: Sequence[Arrivals]) -> None:
        telling = [batch for batch in arrivals if len(batch.counts) > 1 and batch.counts.sum()]
        if not telling:
            return
        counts = [np.stack([a.counts, np.full(len(a.counts), a.counts.sum())], axis=1) for a in telling]
        self.counts = np.concatenate([self.counts, *counts])[-MAX_LABELS_KEPT:]
        self.likelihoods = np.concatenate([self.likelihoods, *(a.likelihoods.T for a in telling)], dtype=np.float32)
        self.likelihoods = self.likelihoods[-MAX_LABELS_KEPT:]

        centred = (self._basis - self.cells @ self._basis) * self.cells[:, None]
        both = (self.likelihoods @ np.column_stack([self.cells, centred]).astype(np.float32)).astype(np.float64)
        chance, slopes = np.maximum(both[:, 0], 1e-9), both[:, 1:]
        drawn, offered = self.counts.T
        gradient = (drawn / chance - offered) @ slopes - self._precision * self.coefficients
        information = (slopes.T * (offered / chance)) @ slopes + np.diag(self._precision)
        step = np.linalg.solve(information, gradient)
        self.coefficients += step / max(1.0, float(np.linalg.norm(step)) / 0.5)
        self.refresh()
