"""Surfaces over the grid as sums of cosines, so that a prior on smoothness is one variance for each frequency."""

from collections.abc import Sequence

import numpy as np

from hushmatch.mechanisms.channel_design import Array

MAX_WAVES = 56  # Blocks average over too many cells to show anything finer.
BAND_EDGES = [0.5, 1.6, 2.6, 4.1, 6.5]


class Cosines:
    """`basis[cell, wave]` has a mean square of 1 for each wave. The slowest come first: wave 0 is the constant."""

    def __init__(self, shape: Sequence[int]) -> None:
        basis = np.ones((1, 1))
        for side in shape:
            basis = np.kron(basis, _waves(side)).astype(np.float64)
        frequency = np.sqrt((np.indices(shape) ** 2).sum(axis=0)).ravel()
        kept = np.argsort(frequency, kind="stable")[:MAX_WAVES]
        self.basis: Array = basis[:, kept]
        self.frequency: Array = frequency[kept]
        self.band = np.digitize(self.frequency, BAND_EDGES)
        self._same_band: Array = (self.band[:, None] == self.band).astype(np.float64)

    def variances(self, level: float, variation: float, corner: float, power: float) -> Array:
        """A prior whose variance falls as a power of the frequency beyond `corner`. The two sizes are deviations."""
        falling: Array = (1 + (self.frequency / corner) ** 2) ** -power
        falling *= variation**2 / max(falling[1:].sum(), 1e-9)
        falling[0] = level**2
        return falling

    def by_band(self, values: Array) -> Array:
        """For each wave, the sum of `values` over its band. Waves are the last axis."""
        sums: Array = values @ self._same_band
        return sums

    def evened(self, variances: Array) -> Array:
        """The basis, scaled so that this prior doubts all cells alike. Plain cosines all peak at the grid's edges."""
        spread = np.maximum(self.basis[:, 1:] ** 2 @ variances[1:], 1e-12)
        return np.column_stack([self.basis[:, 0], self.basis[:, 1:] * np.sqrt(spread.mean() / spread)[:, None]])


def _waves(side: int) -> Array:
    waves: Array = np.sqrt(2) * np.cos(np.pi * np.outer(np.arange(side) + 0.5, np.arange(side)) / side)
    waves[:, 0] = 1
    return waves
