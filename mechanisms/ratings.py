"""What released blocks say of one seller at one task, whichever policy chose their sizes."""

import math
from typing import NamedTuple

MEMORY_SCORES = 400  # A block's weight falls by a factor of e over this many later scores.
SURPRISE = 3.5  # A block this many deviations from the past means that the seller has changed.
SURE = 2.5  # An estimate this many deviations below a quality shows that the seller is below it.
FEWEST_SCORES = 8  # Laplace noise has long tails, so fewer scores than this show nothing.
USUAL, USUAL_PRECISION = 0.6, 10.0  # This is assumed of a seller until its blocks say otherwise.
LEAST_WEIGHT = 0.05


class Estimate(NamedTuple):
    """The blocks as one Gaussian observation. Noise can take `mean` outside 0 to 1."""

    scores: int = 0
    mean: float = 0.0
    precision: float = 0.0

    @property
    def quality(self) -> float:
        return min(1.0, max(0.0, self.mean))

    @property
    def error(self) -> float:
        return 1 / math.sqrt(self.precision)

    @property
    def weight(self) -> float:
        """The seller's say in a consensus: its quality, drawn towards the usual one while little is known."""
        drawn = (self.precision * self.mean + USUAL_PRECISION * USUAL) / (self.precision + USUAL_PRECISION)
        return min(1.0, max(LEAST_WEIGHT, drawn))

    def after(self, count: int, total: float, epsilon: float, keep: float = 1.0) -> Estimate:
        """With one more sum of `count` scores, which has noise of scale 1/ε. `keep` scales the weight of the past."""
        seen, variance = total / count, 0.25 / count + 2 / (epsilon * count) ** 2
        past = keep * self.precision * math.exp(-count / MEMORY_SCORES)
        if past and count >= FEWEST_SCORES and (seen - self.mean) ** 2 > SURPRISE**2 * (variance + 1 / past):
            past = 0.0
        precision = past + 1 / variance
        return Estimate(self.scores + count, (past * self.mean + seen / variance) / precision, precision)

    def is_below(self, quality: float) -> bool:
        return self.scores >= FEWEST_SCORES and max(0.0, self.mean + SURE * self.error) < quality
