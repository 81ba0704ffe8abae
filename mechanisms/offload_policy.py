"""The public interface of offloading policies."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from hushmatch.mechanisms.channel_design import Array, best_floors, integer_table, split_slack
from hushmatch.mechanisms.noise import Noise
from hushmatch.protocol.limits import QUANTUM
from hushmatch.protocol.offloading.messages import Block

MIN_EPOCH_REQUESTS = 100
MAX_EPOCH_REQUESTS = 2500


@dataclass(frozen=True)
class OffloadSetting:
    """What a policy is told of its world."""

    shape: Sequence[int]  # The grid has this many cells along each feature.
    # Use this for exploring, and never for privacy.
    rng: np.random.Generator = field(default_factory=np.random.default_rng)
    noise: Noise = field(default_factory=Noise)  # Use this for privacy.
    epsilon: float = 1.0  # This is a bidding supplier's ε.
    horizon: int = 100_000  # This is the paper's T, which `default` ignores.
    servers: int = 6  # This is the paper's |S|, which `default` also ignores.


@dataclass(frozen=True)
class Evidence:
    """A released block: a server's noised mean rewards over requests that carried one label."""

    server: str
    likelihood: Array | None  # This is P(that label | cell), or None for a context-free block.
    count: int
    price: float
    reliability: float
    noise_variance: float  # The Laplace noise adds this variance to each mean.

    @classmethod
    def of(cls, server: str, block: Block, likelihood: Array | None) -> Evidence:
        total = QUANTUM * block.count
        variance = 2 * (2000 / block.epsilon / block.count) ** 2
        return cls(server, likelihood, block.count, block.price / total, block.reliability / total, variance)

    def is_plausible(self) -> bool:
        """False for means so far outside [0, 1] that honest noise would not put them there in a million blocks."""
        return max(abs(self.price - 0.5), abs(self.reliability - 0.5)) <= 0.5 + 10 * math.sqrt(self.noise_variance)


@dataclass(frozen=True)
class Arrivals:
    """How often each label of one table was drawn."""

    likelihoods: Array  # This is P(label | cell), by cell and label.
    counts: Array


@dataclass(frozen=True)
class Forecast:
    """A policy's plan for one epoch and one ψ. The manager reads it while the policy learns on, so it never changes."""

    # These are by draw, server and cell. Fresh labels use the first draw, and all else the mean of the draws.
    rewards: Array
    density: Array  # This says where contexts fall, by cell, and sums to 1.
    patterns: Array | None = None  # Labels are split along the signs of these surfaces, where that costs nothing.

    def table(self, epsilon: float) -> NDArray[np.int64]:
        """Weights by cell and label. Devices refuse a table that is not ε-private, whatever the policy."""
        floors, _ = best_floors(self.rewards[0], self.density, epsilon)
        weights = integer_table(self.rewards[0], floors, epsilon)
        return weights if self.patterns is None else split_slack(weights, epsilon, self.patterns, self.density)

    def scores(self, likelihoods: Array) -> Array:
        """Expected rewards by draw, server and label, given P(label | cell) by cell and label."""
        joint = likelihoods * self.density[:, None]
        scores: Array = self.rewards @ (joint / np.maximum(joint.sum(axis=0), 1e-300))
        return scores

    def maps(self) -> list[bytes]:
        """For each server, its expected reward in each cell, from 0 to 255. A direct device starts from these."""
        means = np.nan_to_num(np.mean(self.rewards, axis=0)).clip(0, 1)
        return [row.tobytes() for row in np.rint(255 * means).astype(np.uint8)]


class OffloadPolicy:
    """Learns which server suits which context, for one kind of task.

    Most policies run at the manager and override `learn` and `forecast`. They see released values only, so no
    mistake in them can cost privacy. A policy that sets `bidding` runs at each supplier instead, on raw outcomes,
    and overrides `bid` and `observe`; the ledgers then report an unbounded cost.
    """

    bidding: ClassVar[bool] = False
    # This is False for baselines that need the true context, which only the simulator has.
    private: ClassVar[bool] = True

    def __init__(self, setting: OffloadSetting) -> None:
        self.setting = setting

    def learn(self, evidence: Sequence[Evidence], arrivals: Sequence[Arrivals], requests: int) -> None:
        """Take in what was released since the last call. `requests` counts all requests so far."""

    def forecast(self, servers: Sequence[str], psi: float) -> Forecast:
        """Plan for the reward ψ·price + (1 − ψ)·reliability."""
        raise NotImplementedError(f"{type(self).__name__} must override forecast, or set bidding = True")

    def epoch_requests(self, requests: int) -> int:
        """How many requests the next epoch lasts."""
        return min(MAX_EPOCH_REQUESTS, max(MIN_EPOCH_REQUESTS, requests // 14))

    def bid(self, point: Sequence[float], servers: Sequence[str], psi: float) -> tuple[int, float]:
        """Choose one of a supplier's servers for a noised context. Return its index and its bid; the highest wins."""
        raise NotImplementedError(f"{type(self).__name__} sets bidding, so it must override bid")

    def observe(self, point: Sequence[float], server: str, price: float, reliability: float) -> None:
        """Take in one raw outcome."""

    def state(self) -> object:
        """What to keep across restarts, made of numbers, strings, bytes, lists and dicts with string keys."""
        return None

    def restore(self, state: object) -> None:
        """Undo `state`."""


def likelihoods_of(weights: NDArray[np.int64]) -> Array:
    return weights / float(weights[0].sum())
