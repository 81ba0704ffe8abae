"""The boundary at which a buyer's scores are noised, and its policy is called."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hushmatch.mechanisms.channel_design import Array
from hushmatch.mechanisms.noise import to_milli
from hushmatch.mechanisms.trade_policy import TradePolicy
from hushmatch.protocol.limits import QUANTUM
from hushmatch.protocol.values import MAX_INTEGER, Secret


class ScoreRelease(NamedTuple):
    scores: int
    noised_total: int


class Ranker:
    """Fills disjoint blocks of raw scores, hands each to the policy once, noised, and ranks by its indices.

    Each call of the policy is made inside `guard()`. If that swallows an error, ranking goes on as it was.
    """

    def __init__(self, policy: TradePolicy, guard: Callable[[], AbstractContextManager[object]] = nullcontext) -> None:
        self.policy, self._guard = policy, guard
        self.open: dict[tuple[int, int], list[int]] = {}  # Each pair's block holds its size, count and raw sum.
        self._epsilon_milli = to_milli(policy.setting.epsilon)
        self._indices = np.zeros((0, 0))

    def add(self, task: int, seller: int, score: Secret[int]) -> ScoreRelease | None:
        policy = self.policy
        if policy.sees_scores:
            with self._guard():
                policy.learn(task, seller, 1, score.reveal() / QUANTUM)
            return None
        if (block := self.open.get((task, seller))) is None:
            block = self.open[task, seller] = [TradePolicy.block_size(policy, task, seller), 0, 0]
            with self._guard():
                block[0] = min(MAX_INTEGER, math.ceil(policy.block_size(task, seller)))
        block[1] += 1
        block[2] += score.reveal()
        if block[1] < block[0]:
            return None
        _, count, total = self.open.pop((task, seller))
        noised = policy.setting.noise.release(Secret(total), QUANTUM, self._epsilon_milli)
        with self._guard():
            policy.learn(task, seller, count, noised / QUANTUM)
        return ScoreRelease(count, noised)

    def fit(self, tasks: int, sellers: int) -> None:
        """Make room for this many tasks and sellers."""
        if self.policy.memory.shape[1:] != (tasks, sellers):
            with self._guard():
                self.policy.grow(tasks, sellers)
            if self.policy.memory.shape[1:] != (tasks, sellers):
                TradePolicy.grow(self.policy, tasks, sellers)
            old_tasks, old_sellers = self._indices.shape
            self._indices = np.pad(self._indices, ((0, tasks - old_tasks), (0, sellers - old_sellers)))

    def refresh(self) -> bool:
        """Ask the policy for its indices, and say whether it had new ones."""
        with self._guard():
            if self._indices.size and (indices := self.policy.indices()) is not None:
                if np.shape(indices) != self._indices.shape:
                    raise ValueError(f"indices must have the shape {self._indices.shape}, not {np.shape(indices)}")
                self._indices = np.asarray(indices, np.float64)
                return True
        return False

    def indices(self, tasks: NDArray[np.intp], sellers: NDArray[np.intp]) -> Array:
        """A copy of the policy's last indices for these tasks and sellers."""
        return self._indices[np.ix_(tasks, sellers)]

    def rankings(self, tasks: NDArray[np.intp], sellers: NDArray[np.intp]) -> list[list[int]]:
        """For each of these tasks, positions in `sellers`, best first."""
        rankings: list[list[int]] = np.argsort(-self.indices(tasks, sellers), axis=1).tolist()
        return rankings
