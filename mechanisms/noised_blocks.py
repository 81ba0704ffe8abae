"""The `default` trading policy: optimism about sellers, from noised blocks pooled across a buyer's tasks."""

import math

import numpy as np
from numpy.typing import NDArray

from hushmatch.mechanisms.channel_design import Array
from hushmatch.mechanisms.division import Division
from hushmatch.mechanisms.trade_policy import TradePolicy, TradeSetting

FIRST_BLOCK, BLOCK_GROWTH = 2.6, 0.2  # A block holds this many scores at ε = 1, plus this share of the pair's past.
PATIENCE = 3.0  # Its size is multiplied by e to this power for each unit that the pair leads the market by.
MAX_BLOCK = 48  # With blocks no larger, a change in a long-matched seller shows within about a hundred rounds.
SURPRISE = 3.5  # A block this many deviations from the pair's past means that the seller has changed.
DRIFT = 1e-7  # A quality may wander by this variance in a round.
REFRESH_ROUNDS = 50

OPTIMISM, OPTIMISM_GROWTH = 1.45, 0.12  # This many deviations are added to the mean, and more as a market lasts.
GOOD_ENOUGH, AMBITION = 0.67, 0.31  # A task first settles for this quality. The gap to 1 shrinks as round^−AMBITION.
BEYOND_ENOUGH = 0.22  # Hope of more than is good enough counts for this share.
FINISH_BLOCK = 0.02  # This keeps a task from leaving an open block, which teaches nothing yet, for an equal seller.

# A task favours the seller that the division gives it by this much, plus this many deviations.
GIVE_WAY, GIVE_WAY_IN_DOUBT = 0.05, 1.6

LEVEL, LEVEL_VARIANCE = 0.55, 0.01
SELLER_VARIANCE = 0.04
PAIR_VARIANCE = 0.06

# What `memory` holds for each pair: its blocks as one Gaussian observation, how many scores they held, and when.
PRECISION, MEAN, SCORES, WHEN = range(4)


def _read_block(count: int, total: float, epsilon: float) -> tuple[float, float]:
    """A block as a mean, and the variance that noise gives it.

    Under Laplace noise a total beyond its range says no more than one at the edge, so it is clipped there, and
    `scale` undoes what that shrinks.
    """
    reach = epsilon * count / 2  # This is counted in noise scales from the middle of the range.
    offset = min(reach, max(-reach, epsilon * (total - count / 2)))
    scale = -math.expm1(-reach) * epsilon * count
    return 0.5 + offset / scale, 2 * (-math.expm1(-reach) - reach * math.exp(-reach)) / scale**2


class NoisedBlocks(TradePolicy):
    """A quality is the market's level, plus the seller's, plus something of the pair's own.

    So one task's blocks inform all the others. The tasks also divide the sellers among themselves: left to compete,
    they crowd onto the same few, and break off each other's blocks.
    """

    width = 4

    def __init__(self, setting: TradeSetting) -> None:
        super().__init__(setting)
        self._level = LEVEL
        self._means = np.zeros((0, 0))
        self._division = Division()
        self._ranked_at: float = -math.inf

    def grow(self, tasks: int, sellers: int) -> None:
        super().grow(tasks, sellers)
        if tasks > 1:
            self._division.prepare()
        old_tasks, old_sellers = self._means.shape
        self._means = np.pad(self._means, ((0, tasks - old_tasks), (0, sellers - old_sellers)), constant_values=LEVEL)
        self._ranked_at = -math.inf

    def block_size(self, task: int, seller: int) -> int:
        """A long block suffers less from noise, and a short one lets a poor seller go sooner."""
        self._division.begin(task, seller, self.round)
        size = FIRST_BLOCK / math.pow(self.epsilon(task), 0.7) + BLOCK_GROWTH * self.memory.item(SCORES, task, seller)
        lead = self._means.item(task, seller) - self._level
        return max(1, min(MAX_BLOCK, round(size * math.exp(PATIENCE * lead))))

    def learn(self, task: int, seller: int, count: int, total: float) -> None:
        precision, mean, scores, when = self.memory[:, task, seller].tolist()
        precision /= 1 + precision * DRIFT * (self.round - when)
        seen, noise_variance = _read_block(count, total, self.epsilon(task))
        variance = 0.25 / count + noise_variance
        if precision and count >= 8 and (seen - mean) ** 2 > SURPRISE**2 * (variance + 1 / precision):
            precision = scores = 0
        mean = (precision * mean + seen / variance) / (precision + 1 / variance)
        self.memory[:, task, seller] = precision + 1 / variance, mean, scores + count, self.round
        self._division.finish(task, seller, count, self.round)
        self._ranked_at = -math.inf

    def indices(self) -> Array | None:
        if self.round - self._ranked_at < REFRESH_ROUNDS:
            return None
        self._ranked_at = self.round
        _, tasks, sellers = self.memory.shape
        tried = np.flatnonzero(self.memory[PRECISION] > 0)

        def by_pair(values: Array) -> Array:
            table = np.repeat(values[None, :sellers], tasks, axis=0)
            table.put(tried, values[sellers:])
            return table

        means, deviations = self._pool(tried)
        self._means, indices = by_pair(means), by_pair(self._hopes(means, deviations))
        for pair in self._division.open:
            indices[pair] += FINISH_BLOCK
        pairs = self._division.pairs(indices, self.round)
        indices[pairs] += GIVE_WAY + GIVE_WAY_IN_DOUBT * by_pair(deviations)[pairs]
        return indices

    def _hopes(self, means: Array, deviations: Array) -> Array:
        _, tasks, sellers = self.memory.shape
        # A round teaches less at a low ε. All tasks go by the same age, so that they rank untried sellers alike.
        rounds = self.round * min(1, sum(map(self.epsilon, range(tasks))) / tasks)
        age = rounds / sellers  # With few sellers a second look is cheap, and comes sooner.
        hopes = means + (OPTIMISM + OPTIMISM_GROWTH * np.log1p(age * deviations / 2)) * deviations
        enough = 1 - (1 - GOOD_ENOUGH) / math.pow(1 + rounds / 50, AMBITION)
        return np.asarray(hopes - (1 - BEYOND_ENOUGH) * np.maximum(hopes - np.maximum(means, enough), 0))

    def _pool(self, tried: NDArray[np.intp]) -> tuple[Array, Array]:
        """Posterior means and deviations: first each seller's at a task that never tried it, then the tried pairs'."""
        sellers = self.memory.shape[2]
        seller = np.concatenate([np.arange(sellers), tried % sellers])
        known = self.memory.reshape(self.width, -1)[:, tried]
        precision, mean, _, when = np.concatenate([np.zeros((self.width, sellers)), known], axis=1)
        weight = precision / (1 + precision * (PAIR_VARIANCE + DRIFT * (self.round - when)))
        seller_weight, seller_total = np.bincount(seller, weight), np.bincount(seller, weight * mean)
        seller_doubt = 1 / (seller_weight + 1 / SELLER_VARIANCE)
        say = seller_doubt / SELLER_VARIANCE  # This is the share of a seller's blocks that speaks of the market.
        self._level = float((say @ seller_total + LEVEL / LEVEL_VARIANCE) / (say @ seller_weight + 1 / LEVEL_VARIANCE))
        expected = (self._level + (seller_total - self._level * seller_weight) * seller_doubt)[seller]
        unexplained = 1 - PAIR_VARIANCE * weight
        variances = unexplained * (PAIR_VARIANCE + unexplained * seller_doubt[seller])
        return mean + unexplained * (expected - mean), np.sqrt(variances)
