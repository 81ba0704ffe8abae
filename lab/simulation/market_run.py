"""One simulated run of a trading policy. All tasks belong to one buyer, which sees only the scores of its matches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hushmatch.lab.simulation.seeded_noise import SeededNoise
from hushmatch.lab.worlds.world import Indexes, MarketWorld
from hushmatch.mechanisms.channel_design import Array
from hushmatch.mechanisms.ranker import Ranker
from hushmatch.mechanisms.trade_policy import TradePolicy, TradeSetting
from hushmatch.protocol.limits import QUANTUM
from hushmatch.protocol.values import Secret

MEAN_STAY_ROUNDS = 30  # A seller that comes and goes stays this long at a time.
SCORES = [Secret(score) for score in range(QUANTUM + 1)]


class Pessimal(TradePolicy):
    """An oracle that plays the stable matching that is worst for the tasks."""

    private = False
    matching: Indexes

    def indices(self) -> Array:
        indices = np.zeros(self.memory.shape[1:])
        matched = np.flatnonzero(self.matching >= 0)
        indices[matched, self.matching[matched]] = 1
        return indices


@dataclass(frozen=True)
class Spell:
    """Consecutive rounds with one matching and the same sellers away."""

    world: MarketWorld
    matching: Indexes
    away: list[int]
    rounds: int


@dataclass(frozen=True)
class MarketRun:
    spells: list[Spell]
    cost: float  # This is the most ε that any one score cost.


def run_market(
    worlds: Sequence[MarketWorld],
    policy_class: type[TradePolicy],
    *,
    epsilon: float,
    rounds: int,
    seed: int,
    away_share: float = 0.0,
    progress: Callable[[int], None] = lambda rounds: None,
) -> MarketRun:
    """Play `rounds` rounds of each world in turn. Worlds share the tasks and sellers that have the same names."""
    comings, rng = np.random.default_rng(seed).spawn(2)
    policy = policy_class(TradeSetting(epsilon, rng, SeededNoise(rng), rounds * len(worlds)))
    ranker = Ranker(policy)
    task_numbers: dict[str, int] = {}
    seller_numbers: dict[str, int] = {}
    spells: list[Spell] = []
    for world in worlds:
        tasks = np.array([task_numbers.setdefault(name, len(task_numbers)) for name in world.tasks])
        sellers = np.array([seller_numbers.setdefault(name, len(seller_numbers)) for name in world.sellers])
        ranker.fit(len(task_numbers), len(seller_numbers))
        if isinstance(policy, Pessimal):
            policy.matching = np.full(len(task_numbers), -1)
            policy.matching[tasks] = np.where(world.pessimal >= 0, sellers[world.pessimal], -1)
        absences = _absences(len(sellers), away_share, comings)
        spells += _play(world, ranker, tasks, sellers, absences, rounds, progress)
    return MarketRun(spells, policy.cost())


def _play(
    world: MarketWorld,
    ranker: Ranker,
    tasks: Indexes,
    sellers: Indexes,
    absences: Iterator[list[int]],
    rounds: int,
    progress: Callable[[int], None],
) -> Iterator[Spell]:
    policy = ranker.policy
    matching, away, length = np.full(len(tasks), -1), list[int](), 0
    for round in range(rounds):
        now_away = next(absences)
        if ranker.refresh() or now_away != away or not round:
            now_matching = world.match(_rankings(ranker.indices(tasks, sellers)), now_away)
            if length and (now_away != away or (now_matching != matching).any()):
                yield Spell(world, matching, away, length)
                length = 0
            matching, away = now_matching, now_away
            matched = np.flatnonzero(matching >= 0)
            partners = matching[matched]
            numbered = list(zip(tasks[matched].tolist(), sellers[partners].tolist(), strict=True))
        scores = np.rint(QUANTUM * world.scores(matched, partners, policy.setting.rng)).astype(np.intp).tolist()
        for (task, seller), score in zip(numbered, scores, strict=True):
            ranker.add(task, seller, SCORES[score])
        policy.round += 1
        length += 1
        progress(1)
    yield Spell(world, matching, away, length)


def _rankings(indices: Array) -> list[list[int]]:
    """Each task's sellers, best first, without those whose index is −inf."""
    orders, wanted = np.argsort(-indices, axis=1).tolist(), (indices > -np.inf).sum(axis=1).tolist()
    return [order[:count] for order, count in zip(orders, wanted, strict=True)]


def _absences(sellers: int, share: float, rng: np.random.Generator) -> Iterator[list[int]]:
    """Round by round, who is away, when each seller comes and goes on its own and is away `share` of the time."""
    while not share:
        yield []
    away = rng.random(sellers) < share
    while True:
        yield np.flatnonzero(away).tolist()
        away ^= rng.random(sellers) < np.where(away, (1 - share) / share, 1) / MEAN_STAY_ROUNDS
