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

SIZE, COUNT, TOTAL, SHARES = range(4)
"""What an open block holds. `TOTAL` is the raw sum, and the block gets one of `SHARES` equal shares of ε."""


class ScoreRelease(NamedTuple):
    scores: int
    noised_total: int
    epsilon_milli: int
    shares: int


class Ranker:
    """Fills disjoint blocks of raw scores, hands each to the policy once, noised, and ranks by its indices.

    Each call of the policy is made inside `guard()`. If that swallows an error, ranking goes on as it was.
    """

    def __init__(self, policy: TradePolicy, guard: Callable[[], AbstractContextManager[object]] = nullcontext) -> None:
        self.policy, self._guard = policy, guard
        self.open: dict[tuple[int, int], list[int]] = {}
        self._epsilon_milli = to_milli(policy.setting.epsilon)
        self._shares: dict[int, int] = {}  # The policy is told these, but noise never rests on what a policy holds.
        self._indices = np.zeros((0, 0))

    def share(self, task: int, shares: int) -> None:
        """From now on, one reading for this task may move this many scores."""
        self._shares[task] = shares
        self._tell(task, shares)

    def epsilon(self, task: int) -> float:
        return self._share_milli(self._shares.get(task, 1)) / 1000

    def add(
        self, task: int, seller: int, score: Secret[int], shares: int = 1, largest: int = MAX_INTEGER
    ) -> ScoreRelease | None:
        """`shares` is for a score that needs more of them than its task has. The block closes at `largest` scores.

        A block gets the least ε that any of its scores needs, whatever has become of its task since.
        """
        policy = self.policy
        if policy.sees_scores:
            with self._guard():
                policy.learn(task, seller, 1, score.reveal() / QUANTUM)
            return None
        if (block := self.open.get((task, seller))) is None:
            block = self.open[task, seller] = [TradePolicy.block_size(policy, task, seller), 0, 0, 1]
            with self._guard():
                block[SIZE] = min(MAX_INTEGER, math.ceil(policy.block_size(task, seller)))
        usual = self._shares.get(task, 1)
        block[COUNT] += 1
        block[TOTAL] += score.reveal()
        block[SHARES] = max(block[SHARES], shares, usual)
        if block[COUNT] < block[SIZE] and block[COUNT] < largest:
            return None
        _, count, total, shares = self.open.pop((task, seller))
        noised = policy.setting.noise.release(Secret(total), QUANTUM, self._share_milli(shares))
        self._tell(task, shares)
        with self._guard():
            policy.learn(task, seller, count, noised / QUANTUM)
        self._tell(task, usual)
        return ScoreRelease(count, noised, self._share_milli(shares), shares)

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

    def _share_milli(self, shares: int) -> int:
        return max(1, self._epsilon_milli // shares)

    def _tell(self, task: int, shares: int) -> None:
        with self._guard():
            if shares > 1:
                self.policy.shared_epsilons[task] = self._share_milli(shares) / 1000
            else:
                self.policy.shared_epsilons.pop(task, None)
