"""The `default` trading policy: optimism about sellers, from noised blocks pooled across a buyer's tasks."""

import math

import numpy as np

from hushmatch.mechanisms.channel_design import Array
from hushmatch.mechanisms.trade_policy import TradePolicy, TradeSetting

MAX_BLOCK = 48  # With blocks no larger, a change in a long-matched seller shows within about a hundred rounds.
SURPRISE = 3.5  # A block this many deviations from the pair's past means that the seller has changed.
DRIFT = 5e-8  # A quality may wander by this variance in a round.
REFRESH_ROUNDS = 50
SLACK = 1.0  # A total more than this many noise scales outside its range says no more, so it is clipped.

OPTIMISM = 1.05  # This many deviations are added to the mean, and slowly more once a market has lasted.
OPTIMISM_GROWTH, ROUNDS_PER_SELLER = 0.1, 14  # With few sellers a second look is cheap, and comes sooner.
FINISH_BLOCK = 0.5  # A pair with an open block gets this many more, since its scores teach nothing until it is full.
GOOD_ENOUGH = 0.88  # No quality passes 1, so hope beyond this counts for a fifth.

SELLER_VARIANCE = 0.02
PAIR_VARIANCE = 0.2  # This is wider than qualities can really vary, so that a good first block is believed.

# What `memory` holds for each pair: its blocks as one Gaussian observation, how many scores they held, and when.
PRECISION, MEAN, SCORES, WHEN = range(4)


def _read_block(count: int, total: float, epsilon: float) -> tuple[float, float]:
    """A block as a mean and its variance. Clipping tames the Laplace tails, and `slope` undoes what it shrinks."""
    reach = SLACK + epsilon * count / 2  # This is counted in noise scales from the middle of the range.
    offset = min(reach, max(-reach, epsilon * (total - count / 2)))
    slope = 1 - math.exp(-reach)
    noise_variance, scale = 2 * (1 - (1 + reach) * math.exp(-reach)), slope * epsilon * count
    return 0.5 + offset / scale, 0.25 / count + noise_variance / scale**2


class NoisedBlocks(TradePolicy):
    """A quality is the market's level, plus the seller's, plus something of the pair's own.

    So one task's blocks inform all the others. The two variances are fixed: learning them made tasks herd onto the
    same sellers and stop looking for those that suit them in particular, which earned less.
    """

    width = 4

    def __init__(self, setting: TradeSetting) -> None:
        super().__init__(setting)
        self._level = 0.5
        self._open = np.zeros((0, 0))
        self._ranked_at: float = -math.inf

    def grow(self, tasks: int, sellers: int) -> None:
        super().grow(tasks, sellers)
        self._open = np.pad(self._open, ((0, tasks - self._open.shape[0]), (0, sellers - self._open.shape[1])))
        self._ranked_at = -math.inf

    def block_size(self, task: int, seller: int) -> int:
        """Each block doubles what is known of the pair."""
        self._open[task, seller] = FINISH_BLOCK
        first = max(1, round(2.3 / math.sqrt(self.epsilon(task))))
        return max(first, min(MAX_BLOCK, int(self.memory[SCORES, task, seller])))

    def learn(self, task: int, seller: int, count: int, total: float) -> None:
        precision, mean, scores, when = self.memory[:, task, seller].tolist()
        precision /= 1 + precision * DRIFT * (self.round - when)
        seen, variance = _read_block(count, total, self.epsilon(task))
        if precision and count >= 8 and (seen - mean) ** 2 > SURPRISE**2 * (variance + 1 / precision):
            precision = scores = 0
        mean = (precision * mean + seen / variance) / (precision + 1 / variance)
        self.memory[:, task, seller] = precision + 1 / variance, mean, scores + count, self.round
        self._open[task, seller], self._ranked_at = 0, -math.inf

    def indices(self) -> Array | None:
        if self.round - self._ranked_at < REFRESH_ROUNDS:
            return None
        self._ranked_at = self.round
        means, variances = self._pool()
        age = self.round / (ROUNDS_PER_SELLER * means.shape[1])
        optimism = OPTIMISM * (1 + OPTIMISM_GROWTH * math.log1p(age**2))
        hopes = means + (optimism + self._open) * np.sqrt(variances)
        indices: Array = hopes - 0.8 * np.maximum(hopes - np.maximum(means, GOOD_ENOUGH), 0)
        return indices

    def _pool(self) -> tuple[Array, Array]:
        """Every pair's posterior mean and variance. It also moves the market's level a step towards the data."""
        precision, mean, _, when = self.memory
        weight = precision / (1 + precision * (PAIR_VARIANCE + DRIFT * (self.round - when)))
        seller_weight = weight.sum(axis=0)
        seller_doubt = 1 / (seller_weight + 1 / SELLER_VARIANCE)
        seller_levels = ((weight * mean).sum(axis=0) - self._level * seller_weight) * seller_doubt
        pull = weight * (mean - (self._level + seller_levels))
        unexplained = 1 - PAIR_VARIANCE * weight
        means = self._level + seller_levels + PAIR_VARIANCE * pull
        variances = unexplained * (PAIR_VARIANCE + unexplained * seller_doubt)

        self._level += (
            0.5 * (pull.sum() - 25 * (self._level - 0.5)) / (seller_weight @ seller_doubt / SELLER_VARIANCE + 25)
        )
        return means, variances
