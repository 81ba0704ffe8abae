"""The public interface of trading policies."""

import math
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from hushmatch.mechanisms.channel_design import Array
from hushmatch.mechanisms.noise import Noise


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
        self.shared_epsilons: dict[int, float] = {}
        self.memory: Array = np.zeros((self.width, 0, 0))
        """By number, task and seller; it starts at 0. What `learn` writes for its pair is kept across restarts."""

    def grow(self, tasks: int, sellers: int) -> None:
        """Make room for new tasks and sellers. Those that have left keep their numbers."""
        _, old_tasks, old_sellers = self.memory.shape
        self.memory = np.pad(self.memory, ((0, 0), (0, tasks - old_tasks), (0, sellers - old_sellers)))

    def epsilon(self, task: int) -> float:
        """The ε of this task's blocks. It is below the buyer's if one reading moves several scores."""
        return self.shared_epsilons.get(task, self.setting.epsilon)

    def block_size(self, task: int, seller: int) -> int:
        """How many scores the pair's next block holds."""
        return 1 if self.sees_scores else 4

    def learn(self, task: int, seller: int, count: int, total: float) -> None:
        """Take in the sum of `count` scores, plus Laplace noise of scale 1/`epsilon(task)`, and keep both."""
        self.memory[:2, task, seller] += count, total

    def indices(self) -> Array | None:
        """By task and seller, higher for better and −inf for never; or None if nothing has changed."""
        raise NotImplementedError(f"{type(self).__name__} must override indices")

    def cost(self) -> float:
        """The most ε that any one score has cost so far."""
        return math.inf if self.sees_scores else self.setting.epsilon
