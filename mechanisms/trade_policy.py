"""The public interface of trading policies, and the boundary at which a buyer's scores are noised."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hushmatch.mechanisms.channel_design import Array
from hushmatch.mechanisms.noise import Noise, to_milli
from hushmatch.protocol.limits import QUANTUM
from hushmatch.protocol.values import MAX_INTEGER, Secret


@dataclass(frozen=True)
class TradeSetting:
    """What a policy is told of its world."""

    epsilon: float
    # Use this for exploring, and never for privacy.
    rng: np.random.Generator = field(default_factory=np.random.default_rng)
    noise: Noise = field(default_factory=Noise)  # Use this for privacy.
    horizon: int = 10_000  # This is the paper's N, which only `dps-first` uses.


class TradePolicy:
    """Ranks sellers for each of one buyer's tasks. Tasks and sellers are numbered in the order first met.

    `learn` is given noised blocks only, so no mistake in a policy can cost privacy. A policy that sets
    `sees_scores` is given each raw score instead, and must account for itself in `cost`.
    """

    sees_scores: ClassVar[bool] = False
    private: ClassVar[bool] = True  # This is False for baselines that only the simulator may run.
    width: ClassVar[int] = 2  # `memory` holds this many numbers for each pair.

    def __init__(self, setting: TradeSetting) -> None:
        self.setting = setting
        self.round = 1  # This counts the rounds in which this buyer has traded, from 1.
        self.memory: Array = np.zeros((self.width, 0, 0))
        """By number, task and seller; it starts at 0. What `learn` writes for its pair is kept across restarts."""

    def grow(self, tasks: int, sellers: int) -> None:
        """Make room for new tasks and sellers. Those that have left keep their numbers."""
        _, old_tasks, old_sellers = self.memory.shape
        self.memory = np.pad(self.memory, ((0, 0), (0, tasks - old_tasks), (0, sellers - old_sellers)))

    def block_size(self, task: int, seller: int) -> int:
        """How many scores the pair's next block holds."""
        return 1 if self.sees_scores else 4

    def learn(self, task: int, seller: int, count: int, total: float) -> None:
        """Take in the sum of `count` scores, plus Laplace noise of scale 1/ε. By default, add both to `memory`."""
        self.memory[:2, task, seller] += count, total

    def indices(self) -> Array | None:
        """By task and seller, higher for better; or None if nothing has changed since the last call."""
        raise NotImplementedError(f"{type(self).__name__} must override indices")

    def cost(self) -> float:
        """The most ε that any one score has cost so far."""
        return math.inf if self.sees_scores else self.setting.epsilon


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

    def rankings(self, tasks: NDArray[np.intp], sellers: NDArray[np.intp]) -> list[list[int]]:
        """For each of these tasks, positions in `sellers`, best first."""
        rankings: list[list[int]] = np.argsort(-self._indices[tasks][:, sellers], axis=1).tolist()
        return rankings
