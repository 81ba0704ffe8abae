"""Runs one policy once, and measures it against the world's yardsticks."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from hushmatch.lab.simulation.market_run import MarketRun, Pessimal, run_market
from hushmatch.lab.simulation.offload_run import OffloadRun, run_offloading
from hushmatch.lab.worlds.world import MarketWorld, OffloadWorld, World, WorldError
from hushmatch.mechanisms.channel_design import Array
from hushmatch.mechanisms.offload_policy import OffloadPolicy
from hushmatch.mechanisms.policies import OFFLOAD_POLICIES, TRADE_POLICIES, find_policy
from hushmatch.mechanisms.trade_policy import TradePolicy

CURVE_POINTS = 200
BLOCKING_TOLERANCE = 0.1
LAST_ROUNDS = 1000
SAMPLED_EPCO = "epco-sampled"  # The manager draws by the exponential mechanism, instead of taking the best bid.

LAB_OFFLOAD_POLICIES = OFFLOAD_POLICIES | {SAMPLED_EPCO: OFFLOAD_POLICIES["epco"]}
LAB_TRADE_POLICIES = TRADE_POLICIES | {"pessimal": f"{Pessimal.__module__}:{Pessimal.__name__}"}


@dataclass(frozen=True)
class Trial:
    worlds: Sequence[World]
    policy: str
    epsilon: float
    rounds: int  # Each world is played for this many.
    seed: int
    psi: float = 0.5
    supplier_epsilon: float = 1.0
    away_share: float = 0.0

    def __post_init__(self) -> None:
        if len({(type(w), w.places.shape[1] if isinstance(w, OffloadWorld) else 0) for w in self.worlds}) != 1:
            raise WorldError("worlds played in turn must be all markets, or all offloading with the same features")
        self.policy_class()

    @property
    def offloading(self) -> bool:
        return isinstance(self.worlds[0], OffloadWorld)

    def policy_class(self) -> type[OffloadPolicy] | type[TradePolicy]:
        if self.offloading:
            return find_policy(self.policy, LAB_OFFLOAD_POLICIES, OffloadPolicy)
        return find_policy(self.policy, LAB_TRADE_POLICIES, TradePolicy)

    def play(self, progress: Callable[[int], None] = lambda rounds: None) -> OffloadRun | MarketRun:
        policy = self.policy_class()
        if issubclass(policy, TradePolicy):
            markets = cast(Sequence[MarketWorld], self.worlds)
            return run_market(
                markets,
                policy,
                epsilon=self.epsilon,
                rounds=self.rounds,
                seed=self.seed,
                away_share=self.away_share,
                progress=progress,
            )
        return run_offloading(
            cast(Sequence[OffloadWorld], self.worlds),
            policy,
            epsilon=self.epsilon,
            rounds=self.rounds,
            seed=self.seed,
            psi=self.psi,
            supplier_epsilon=self.supplier_epsilon,
            sample_bids=self.policy.lower() == SAMPLED_EPCO,
            progress=progress,
        )


@dataclass(frozen=True)
class Measures:
    """Each curve is a running sum over rounds of an expected value, sampled after the rounds in `at`."""

    at: Array
    curves: dict[str, Array]
    privacy: dict[str, float]  # This gives the ε for each thing that is protected.
    extras: dict[str, float] = field(default_factory=dict)
    ranks: Array | None = None  # These are the shares of matches with a task's best seller, its second best, and so on.

    def mean(self, curve: str) -> float:
        return float(self.curves[curve][-1] / self.at[-1])


def measure(trial: Trial, run: OffloadRun | MarketRun | None = None) -> Measures:
    run = run or trial.play()
    return _offloading(trial, run) if isinstance(run, OffloadRun) else _trading(trial, run)


def share(measured: Sequence[Measures], start: int = 0, end: int | None = None) -> float:
    """The share of the attainable gain between two rounds, pooled before dividing."""

    def total(curve: str) -> float:
        return sum(
            float(np.diff(np.interp([start, end or m.at[-1]], [0, *m.at], [0, *m.curves[curve]]))[0]) for m in measured
        )

    attainable = total("limit") - total("random")
    return (total("reward") - total("random")) / attainable if abs(attainable) > 1e-9 * total("limit") else math.nan


def trace(trial: Trial, run: OffloadRun | MarketRun) -> Iterator[Sequence[object]]:
    """A header, then a row for each request or match."""
    if isinstance(run, OffloadRun):
        yield ["round", *(f"x{n + 1}" for n in range(run.contexts.shape[1])), "server"]
        for world, span in _spans(trial):
            contexts = run.contexts[span] if world.contexts is None else world.contexts[run.places[span]]
            names = [world.servers[server] for server in run.servers[span].tolist()]
            yield from zip(range(span.start + 1, span.stop + 1), *contexts.T.tolist(), names, strict=True)
        return
    yield ["round", "task", "seller"]
    done = 0
    for spell in run.spells:
        pairs = [
            (spell.world.tasks[t], spell.world.sellers[s]) for t, s in enumerate(spell.matching.tolist()) if s >= 0
        ]
        yield from ((round, *pair) for round in range(done + 1, done + spell.rounds + 1) for pair in pairs)
        done += spell.rounds


def _spans(trial: Trial) -> list[tuple[OffloadWorld, slice]]:
    worlds = cast(Sequence[OffloadWorld], trial.worlds)
    return [(world, slice(n * trial.rounds, (n + 1) * trial.rounds)) for n, world in enumerate(worlds)]


def _sampled(by_round: dict[str, Array]) -> tuple[Array, dict[str, Array]]:
    rounds = len(by_round["reward"])
    at = np.unique(np.ceil(np.arange(1, CURVE_POINTS + 1) * rounds / CURVE_POINTS).astype(np.intp))
    return at.astype(np.float64), {name: values.cumsum()[at - 1] for name, values in by_round.items()}


def _offloading(trial: Trial, run: OffloadRun) -> Measures:
    parts = []
    for world, span in _spans(trial):
        psi, places = trial.psi if world.psi is None else world.psi, run.places[span]
        got, (rewards, density) = world.means[places, run.servers[span]], world.by_cell(psi)
        # The paper's optimum has the best price, and among those the best reliability.
        optimal = np.lexsort((world.means[:, :, 1], world.means[:, :, 0]))[:, -1]
        regret = world.means[np.arange(len(optimal)), optimal][places] - got
        parts.append(
            {
                "reward": got @ np.array([psi, 1 - psi]),
                "random": np.full(len(got), world.random_reward(psi)),
                "limit": np.full(len(got), world.limit(trial.epsilon, psi)),
                "no privacy": np.full(len(got), density @ rewards.max(axis=1)),
                "price reward": got[:, 0],
                "reliability reward": got[:, 1],
                "price regret": regret[:, 0],
                "reliability regret": regret[:, 1],
            }
        )
    policy = cast(type[OffloadPolicy], trial.policy_class())
    privacy = {"request": trial.epsilon + trial.supplier_epsilon, "outcome": trial.supplier_epsilon}
    if policy.bidding:
        privacy = dict.fromkeys(privacy, 0.0 if trial.policy.lower() == "random" else math.inf)
    return Measures(*_sampled({name: np.concatenate([part[name] for part in parts]) for name in parts[0]}), privacy)


def _random_rewards(trial: Trial, run: MarketRun) -> Array:
    """By round, what the `random` policy earns in that round's world, with the same sellers away."""
    absences = [spell.away for spell in run.spells for _ in range(spell.rounds)]
    tasks, sellers, rewards = set[str](), set[str](), []
    for n, world in enumerate(cast(Sequence[MarketWorld], trial.worlds)):
        tasks.update(world.tasks)
        sellers.update(world.sellers)
        away = absences[n * trial.rounds : (n + 1) * trial.rounds]
        rewards.append(world.random_reward(away, (len(tasks), len(sellers)), trial.seed))
    return np.repeat(rewards, trial.rounds)


def _trading(trial: Trial, run: MarketRun) -> Measures:
    rows, key, yardsticks = [], None, [0.0]
    ranks = np.zeros(max(len(spell.world.sellers) for spell in run.spells))
    for spell in run.spells:
        world, away = spell.world, spell.away
        if key != (id(world), away):
            key = id(world), away
            yardsticks = [world.earned(world.optimal(away)).mean(), world.earned(world.pessimal).mean()]
        earned, blocked = world.earned(spell.matching), world.blocked(spell.matching, BLOCKING_TOLERANCE, away)
        rows.append([earned.mean(), *yardsticks, blocked.mean(), not blocked.any()])
        better = (world.quality > earned[:, None]).sum(axis=1)[spell.matching >= 0]
        ranks += spell.rounds * np.bincount(better, minlength=len(ranks))
    reward, limit, pessimal, blocked_share, stable = np.repeat(rows, [s.rounds for s in run.spells], axis=0).T
    at, curves = _sampled(
        {
            "reward": reward,
            "random": _random_rewards(trial, run),
            "limit": limit,
            "pessimal regret": pessimal - reward,
            "optimal regret": limit - reward,
        }
    )
    extras = {
        "delta_stability": float(stable.mean()),
        "blocked_tasks_at_end": float(blocked_share[-LAST_ROUNDS:].mean()),
    }
    return Measures(at, curves, {"score": run.cost}, extras, ranks / max(1, ranks.sum()))
