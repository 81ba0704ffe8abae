"""The `default` trading policy: optimism about sellers, from noised blocks pooled across a buyer's tasks."""

import math
from functools import cache

import numpy as np

from hushmatch.mechanisms.channel_design import Array
from hushmatch.mechanisms.trade_policy import TradePolicy, TradeSetting
from hushmatch.mechanisms.tune import T

MAX_BLOCK = int(T("maxblock", 64))
DRIFT = T("drift", 2e-7)  # the variance by which a quality may wander in a round
SURPRISE = T("tsurprise", 5.0)
REFRESH_ROUNDS = 50
QUALITIES = (np.arange(64) + 0.5) / 64
POWERS = np.array([np.ones(64), QUALITIES, QUALITIES**2])
C0, C1, CC, GROW, FIRST, EP, PS, CAP = T("c0", 1.0), T("c1", 0.5), T("cc", 100), T("grow", 1.0), T("first", 2), T("ep", 0), T("ps", 4), T("cap", 1)

# What `memory` holds for each pair: its own blocks as one Gaussian observation, how many scores they held, and when.
PRECISION, MEAN, SCORES, WHEN = range(4)


class NoisedBlocks(TradePolicy):
    """A quality is the market's level, plus the task's, plus the seller's, plus something of the pair's own.

    How much sellers and pairs vary is learned too. Where sellers are alike across tasks, one task's blocks then
    inform all the others, and where they are not, each task goes by its own.
    """

    width = 4

    def __init__(self, setting: TradeSetting) -> None:
        super().__init__(setting)
        self._level = 0.5
        self._seller_variance, self._pair_variance = T("va", 0.03), T("ve", 0.03)
        self._task_levels = np.zeros((0, 1))
        self._means = self._variances = np.zeros((0, 0))
        self._ranked_at: float = -math.inf

    def grow(self, tasks: int, sellers: int) -> None:
        super().grow(tasks, sellers)
        self._task_levels = np.pad(self._task_levels, ((0, tasks - len(self._task_levels)), (0, 0)))
        self._means = np.zeros((0, 0))
        self._ranked_at = -math.inf

    def block_size(self, task: int, seller: int) -> int:
        first = max(1, round(FIRST / self.setting.epsilon ** T("fpow", 1)))
        return min(MAX_BLOCK, max(first, int(GROW * self.memory[SCORES, task, seller])))

    def learn(self, task: int, seller: int, count: int, total: float) -> None:
        if not self._means.size:
            self._pool()
        expected, doubt = float(self._means[task, seller]), float(self._variances[task, seller])
        precision, mean, scores, when = self.memory[:, task, seller].tolist()
        precision /= 1 + precision * DRIFT * (self.round - when)

        belief = np.exp((QUALITIES - expected) ** 2 * (-0.5 / (doubt + 1e-4))) + 1e-30
        likelihood = _binomials(count) @ np.exp(-self.setting.epsilon * np.abs(np.arange(count + 1) - min(count, max(0, total)))) + 1e-300
        (before, variance_before), (after, variance_after) = _moments(belief), _moments(belief * likelihood)
        if math.log(likelihood.max() * belief.sum() / (belief @ likelihood)) > SURPRISE + 3 and scores:
            precision, scores = 0.0, 0  # the seller has changed: start again from this block
            (before, variance_before), (after, variance_after) = (0.5, 1 / 12), _moments(likelihood)
        typical = min(1-TY, max(TY, after))
        gaussian = 1 / (typical * (1 - typical) / count + 2 / (self.setting.epsilon * count) ** 2)
        if EP:
            gained = max(1 / variance_after - 1 / variance_before, FL * gaussian)
            pull = after * gained + (after - before) / variance_before
        else:
            gained, pull = gaussian, gaussian * total / count
        self.memory[:, task, seller] = precision + gained, (precision * mean + pull) / (precision + gained), scores + count, self.round
        self._ranked_at = -math.inf

    def indices(self) -> Array | None:
        if self.round - self._ranked_at < REFRESH_ROUNDS:
            return None
        self._ranked_at = self.round
        self._pool()
        indices = self._means + np.sqrt(C0 * self._variances * np.log1p(C1 * (self.round + CC) * self._variances))
        return indices - (CS - 1) * np.maximum(indices - np.maximum(self._means, CAP), 0)

    def _pool(self) -> None:
        """Work out every pair's posterior, and take one step towards better levels and variances."""
        precision, mean, _, when = self.memory
        weight = precision / (1 + precision * (self._pair_variance + DRIFT * (self.round - when)))
        gap = mean - (self._level + self._task_levels)
        seller_weight = weight.sum(axis=0)
        seller_doubt = 1 / (seller_weight + 1 / self._seller_variance)
        seller_levels = (weight * gap).sum(axis=0) * seller_doubt
        pull = weight * (gap - seller_levels)
        unexplained = 1 - self._pair_variance * weight
        self._means = self._level + self._task_levels + seller_levels + self._pair_variance * pull
        self._variances = unexplained * (self._pair_variance + unexplained * seller_doubt)

        pairs_seen = self._pair_variance * (seller_weight.sum() - (weight * weight).sum(axis=0) @ seller_doubt)
        sellers_seen = seller_weight @ seller_doubt
        task_pull = pull.sum(axis=1, keepdims=True)
        self._level += (task_pull.sum() - (self._level - 0.5) / 0.04) / (sellers_seen / self._seller_variance + 25) * 0.5
        self._task_levels += (task_pull - self._task_levels / T("vb", 0.005)) / (weight.sum(axis=1, keepdims=True) + 1 / T("vb", 0.005)) * 0.5
        self._pair_variance = (self._pair_variance**2 * np.vdot(pull, pull) + PS * VE) / (pairs_seen + PS)
        self._seller_variance = (seller_levels @ seller_levels + PS * VA) / (sellers_seen + PS)

FL=T('fl',.5)
CS=T('cs',1.3)
TY=T('ty',.15)
VA, VE = T("va", 0.03), T("ve", 0.03)

def _moments(weights: Array) -> tuple[float, float]:
    mass, first, second = (POWERS @ weights).tolist()
    return first / mass, second / mass - (first / mass) ** 2 + 2e-5


@cache
def _binomials(count: int) -> Array:
    """P(sum | quality) for scores that are 0 or 1, which vary more than any others with the same mean."""
    sums, ways = np.arange(count + 1), np.array([float(math.comb(count, k)) for k in range(count + 1)])
    chances: Array = ways * QUALITIES[:, None] ** sums * (1 - QUALITIES[:, None]) ** (count - sums)
    return chances
