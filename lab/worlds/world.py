"""The worlds that policies are simulated in, and the yardsticks that each one sets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
lazy from scipy.spatial import KDTree

from hushmatch.lab.worlds.random_matching import earned_at_random
from hushmatch.mechanisms.channel_design import Array, best_floors
from hushmatch.mechanisms.grid import DEFAULT_SIDES
from hushmatch.mechanisms.matching import defer
from hushmatch.protocol.errors import HushmatchError

Indexes = NDArray[np.intp]

# Where no formula gives a market's random reward, it is the mean of this many random rounds.
DRAWS_PER_ROUND, MIN_DRAWS, MAX_DRAWN_PAIRS = 4, 16, 8_000_000


class WorldError(HushmatchError, ValueError):
    """A world or a log cannot be used. The message names the file, the place and the fix."""


def scaled_to_fit(contexts: Array) -> Array:
    """Stretch each column that leaves [0, 1] to fill it. If such a column is constant, it becomes 0."""
    low, high = contexts.min(axis=0), contexts.max(axis=0)
    return np.where((low < 0) | (high > 1), (contexts - low) / np.maximum(high - low, 1e-300), contexts)


def cells_of(contexts: Array, shape: Sequence[int]) -> Indexes:
    sides = np.array(shape)
    along = np.minimum(contexts * sides, sides - 1).astype(np.intp)
    return np.asarray(np.ravel_multi_index(tuple(along.T), tuple(shape)))


@dataclass(frozen=True)
class LoggedRows:
    """A log's outcomes, grouped so that one of any pair's rows can be drawn at once."""

    values: Array  # There is a row for each outcome, and each pair's rows are together.
    starts: Indexes  # This is indexed by the pair's two numbers.
    counts: Indexes

    def draw(self, first: Indexes, second: Indexes, rng: np.random.Generator) -> Array:
        offsets = (rng.random(len(first)) * self.counts[first, second]).astype(np.intp)
        drawn: Array = self.values[self.starts[first, second] + offsets]
        return drawn


@dataclass(frozen=True)
class OffloadWorld:
    """Contexts fall on `places`: the cells of a grid of side `spread`, or the exact points of a log."""

    name: str
    servers: list[str]
    suppliers: list[str]
    places: Array  # These are by place and feature, and lie in [0, 1].
    density: Array  # This is by place, and sums to 1.
    means: Array  # These are by place, server, and price or reliability.
    spread: float = 0.0
    rows: LoggedRows | None = None
    psi: float | None = None  # This is set when a log has only one of the two rewards.
    contexts: Array | None = None  # These are a log's places before any scaling to [0, 1].
    noise: float | None = None  # With this deviation, a reward is its mean plus Gaussian noise, and not 0 or 1.
    positions: Mapping[str, tuple[float, ...]] = field(default_factory=dict)  # These are by server, where stated.
    _limits: dict[tuple[float, float], float] = field(default_factory=dict, repr=False, compare=False)

    def describe(self) -> str:
        fleet = f"{len(self.servers):,} servers of {len(set(self.suppliers)):,} suppliers"
        return f"{self.name}: {fleet}, {len(self.places):,} contexts"

    def requests(self, count: int, rng: np.random.Generator) -> tuple[Indexes, Array]:
        places = rng.permutation(np.repeat(np.arange(len(self.density)), rng.multinomial(count, self.density)))
        return places, self.places[places] + self.spread * rng.random((count, self.places.shape[1]))

    def outcomes(self, places: Indexes, servers: Indexes, rng: np.random.Generator) -> Array:
        if self.rows:
            return self.rows.draw(places, servers, rng)
        return self.around(self.means[places, servers], rng)

    def around(self, means: Array, rng: np.random.Generator) -> Array:
        """One reward for each mean."""
        if self.noise is None:
            return np.asarray(rng.random(means.shape) < means, np.float64)
        return np.clip(means + self.noise * rng.standard_normal(means.shape), 0, 1)

    def places_of(self, contexts: Array) -> Indexes:
        """The cell that holds each context, or a log's nearest point."""
        if self.spread:
            return cells_of(contexts, [round(1 / self.spread)] * self.places.shape[1])

        return np.asarray(KDTree(self.places).query(contexts)[1], np.intp)

    def rewards(self, psi: float) -> Array:
        """By place and server."""
        return np.asarray(self.means @ np.array([psi, 1 - psi]))

    def random_reward(self, psi: float) -> float:
        return float(self.density @ self.rewards(psi).mean(axis=1))

    def by_cell(self, psi: float) -> tuple[Array, Array]:
        """Rewards by cell and server, and each cell's density. A log's points are pooled into the cells of a device's
        grid, since single rows would make luck look like something to learn.
        """
        if not self.rows:
            return self.rewards(psi), self.density
        side = DEFAULT_SIDES[self.places.shape[1]]
        _, cell = np.unique(np.minimum(self.places * side, side - 1).astype(np.intp), axis=0, return_inverse=True)
        density = np.bincount(cell.ravel(), self.density).astype(np.float64)
        sums = np.array([np.bincount(cell.ravel(), self.density * column) for column in self.rewards(psi).T])
        return np.asarray((sums / density).T), density

    def limit(self, epsilon: float, psi: float) -> float:
        """The most that any ε-private map from context to server can earn."""
        if (epsilon, psi) not in self._limits:
            rewards, density = self.by_cell(psi)
            steps = min(600, max(60, 20_000_000 // rewards.size))
            self._limits[epsilon, psi] = best_floors(np.ascontiguousarray(rewards.T), density, epsilon, steps)[1]
        return self._limits[epsilon, psi]


@dataclass(frozen=True)
class MarketWorld:
    """Each task trades with one seller in a round, and each seller with one task."""

    name: str
    tasks: list[str]
    sellers: list[str]
    quality: Array  # This is by task and seller.
    preferences: list[list[int]]  # Each seller lists the tasks that it accepts, best first.
    rows: LoggedRows | None = None

    def describe(self) -> str:
        return f"{self.name}: {len(self.tasks):,} tasks, {len(self.sellers):,} sellers"

    def scores(self, tasks: Indexes, sellers: Indexes, rng: np.random.Generator) -> Array:
        if self.rows:
            return self.rows.draw(tasks, sellers, rng)[:, 0]
        return (rng.random(len(tasks)) < self.quality[tasks, sellers]).astype(np.float64)

    @cached_property
    def _ranks(self) -> list[dict[int, int]]:
        return [{task: rank for rank, task in enumerate(tasks)} for tasks in self.preferences]

    @cached_property
    def rank_matrix(self) -> Array:
        """By task and seller, the task's rank with that seller; infinite where it is not acceptable."""
        return np.array([[ranks.get(task, np.inf) for ranks in self._ranks] for task in range(len(self.tasks))])

    def match(self, rankings: Sequence[Sequence[int]], away: Sequence[int] = ()) -> Indexes:
        """Each task's seller, or −1, when tasks propose in the order of their rankings."""
        rank_of = {seller: ranks.get for seller, ranks in enumerate(self._ranks)}
        matches = defer(dict(enumerate(rankings)), rank_of, {}, dict.fromkeys(away, 0))
        return np.array([sellers[0] if sellers else -1 for sellers in matches.values()])

    def optimal(self, away: Sequence[int] = ()) -> Indexes:
        return self.match(self._true_rankings, away)

    @cached_property
    def pessimal(self) -> Indexes:
        """The stable matching that is worst for every task, which sellers get by proposing."""
        rank_of = {t: {s: rank for rank, s in enumerate(ranking)}.get for t, ranking in enumerate(self._true_rankings)}
        matching = np.full(len(self.tasks), -1)
        for seller, tasks in defer(dict(enumerate(self.preferences)), rank_of, {}, {}).items():
            matching[tasks] = seller
        return matching

    @cached_property
    def _true_rankings(self) -> list[list[int]]:
        rankings: list[list[int]] = np.argsort(-self.quality, axis=1, kind="stable").tolist()
        return rankings

    def earned(self, matching: Indexes) -> Array:
        """Each task's expected score; 0 if it is unmatched."""
        return np.where(matching >= 0, self.quality[np.arange(len(self.tasks)), matching], 0.0)

    def random_reward(
        self, absences: Sequence[Sequence[int]] = ((),) * 1000, known: tuple[int, int] | None = None, seed: int = 0
    ) -> float:
        """What the `random` policy earns a task, on average over rounds from which these sellers are away.

        `known` counts the tasks and sellers that the policy has met, if earlier worlds had others.
        """
        tasks, sellers = known = known or (len(self.tasks), len(self.sellers))
        if tasks <= sellers == len(self.sellers) and np.isfinite(self.rank_matrix).all() and not any(absences):
            return float(self.quality.mean())  # Every task gets its first choice, so no preference matters.
        draws = min(DRAWS_PER_ROUND * len(absences), max(MIN_DRAWS, MAX_DRAWN_PAIRS // (tasks * sellers)))
        away = np.zeros((draws, len(self.sellers)), np.bool_)
        for draw, row in enumerate(away):
            if absent := absences[draw * len(absences) // draws]:
                row[list(absent)] = True
        return earned_at_random(self.quality, self.rank_matrix, away, known, np.random.default_rng(seed))

    def blocked(self, matching: Indexes, tolerance: float, away: Sequence[int] = ()) -> NDArray[np.bool_]:
        """Which tasks would gain more than `tolerance` from a seller that would rather have them."""
        held = np.full(len(self.sellers), np.inf)
        matched = np.flatnonzero(matching >= 0)
        held[matching[matched]] = self.rank_matrix[matched, matching[matched]]
        held[list(away)] = -1
        gains = self.quality > self.earned(matching)[:, None] + tolerance
        return np.asarray((gains & (self.rank_matrix < held)).any(axis=1))


World = OffloadWorld | MarketWorld
