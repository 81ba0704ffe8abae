"""DPS-CB (Sun et al., 2023) and the baselines that its slides compare it with. docs/dps-cb.md says how we read it."""

import math
from collections import defaultdict

import numpy as np

from hushmatch.mechanisms.channel_design import Array
from hushmatch.mechanisms.noise import to_milli
from hushmatch.mechanisms.trade_policy import TradePolicy, TradeSetting
from hushmatch.protocol.limits import QUANTUM


class DpsCb(TradePolicy):
    """Algorithm 1, with the hybrid mechanism run by the buyer. `memory` holds n and the raw sum for each pair."""

    sees_scores = True

    def __init__(self, setting: TradeSetting) -> None:
        super().__init__(setting)
        self._base: Array | None = None
        self._nodes: dict[int, tuple[int, Array]] = {}  # Each bit of the round has a tree node and its noise.
        self._costs: defaultdict[int, float] = defaultdict(float)  # Each level costs the ε of its weakest node.
        self._earlier_cost = 0.0
        self._ranked_in = 0

    def grow(self, tasks: int, sellers: int) -> None:
        super().grow(tasks, sellers)
        # The scale depends on T and S, so every node is drawn anew, and paid for anew.
        self._earlier_cost, self._base, self._nodes = self.cost(), None, {}
        self._costs.clear()
        self._ranked_in = 0

    def indices(self) -> Array | None:
        if self._ranked_in == self.round:  # A second look under the same noise would show a score exactly.
            return None
        self._ranked_in = self.round
        if self.exploring():
            return round_robin(self.memory.shape[1], self.memory.shape[2], self.round)
        return self.index(self.bonus())

    def exploring(self) -> bool:
        return bool(self.round <= self.memory.shape[2])

    def bonus(self) -> Array:
        bonus: Array = np.sqrt(7 * math.log(self.round) / (4 * np.maximum(self.memory[0], 1)))
        return bonus

    def index(self, bonus: Array | float) -> Array:
        """Eq. 9: the noised mean plus a bonus, or −1 for a pair never matched."""
        counts, sums = self.memory
        indices: Array = np.where(counts > 0, (sums + self.hybrid_noise()) / np.maximum(counts, 1) + bonus, -1.0)
        return indices

    def hybrid_noise(self) -> Array:
        """Laplace(2TS/ε), plus a Laplace(2TS·ln l/ε) for each 1 bit of l. Each node of the tree is drawn once."""
        if self._base is None:
            self._base = self._draw(1.0)
        total = self._base
        for level in (bit for bit in range(self.round.bit_length()) if self.round >> bit & 1):
            if level not in self._nodes or self._nodes[level][0] != self.round >> level:
                factor = math.log(max(2, self.round))
                self._nodes[level] = self.round >> level, self._draw(factor)
                self._costs[level] = max(self._costs[level], self.setting.epsilon / (2 * total.size * factor))
            total = total + self._nodes[level][1]
        return total

    def cost(self) -> float:
        """A score lies under one node on each level, and the levels never end, so this grows without bound."""
        return self._earlier_cost + sum(self._costs.values())

    def _draw(self, factor: float) -> Array:
        pairs = self.memory[0].size
        scale = math.ceil(2 * pairs * factor * QUANTUM * 1000)
        draws = self.setting.noise.laplaces(scale, to_milli(self.setting.epsilon), pairs)
        noise: Array = np.array(draws, np.float64).reshape(self.memory[0].shape) / QUANTUM
        return noise


class DpsFirst(DpsCb):
    """ε₀-first: take turns for the first ε₀·N rounds, then keep the ranking of the noised means."""

    private = False
    exploring_share = 0.1
    _settled = False

    def exploring(self) -> bool:
        return self.round <= self.exploring_share * self.setting.horizon

    def indices(self) -> Array | None:
        if self.exploring():
            return super().indices()
        settled, self._settled = self._settled, True
        return None if settled else self.index(0.0)


class DpsFirstFifth(DpsFirst):
    exploring_share = 0.2


class Ucb(DpsCb):
    """The same index with no noise, and so no privacy."""

    private = False

    def hybrid_noise(self) -> Array:
        return np.zeros(())

    def cost(self) -> float:
        return math.inf


class RandomSellers(TradePolicy):
    """A new random matching in every round."""

    def indices(self) -> Array:
        _, tasks, sellers = self.memory.shape
        indices: Array = random_indices(1, tasks, sellers, self.setting.rng)[0]
        return indices


def random_indices(rounds: int, tasks: int, sellers: int, rng: np.random.Generator) -> Array:
    """By round, task and seller. First choices form a random matching, and the other choices are in random order."""
    indices, pairs = rng.random((rounds, tasks, sellers)), min(tasks, sellers)
    rows, columns = (rng.random((rounds, count)).argsort()[:, :pairs] for count in (tasks, sellers))
    indices[np.arange(rounds)[:, None], rows, columns] = 2
    return indices


def round_robin(tasks: int, sellers: int, round: int) -> Array:
    """Indices under which task i's first choice is seller (i + l) mod S."""
    return -((np.arange(sellers) - np.arange(tasks)[:, None] - round) % sellers).astype(np.float64)
