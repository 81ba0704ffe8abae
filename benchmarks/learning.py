"""How much the default policies learn, on worlds from seeds that were not used for tuning."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hushmatch.lab.simulation.fleet_run import Fleet
from hushmatch.lab.simulation.measure import Measures, Trial, share
from hushmatch.lab.simulation.sweep import sweep
from hushmatch.lab.worlds.fleets import commuters, edge_world, roamers
from hushmatch.lab.worlds.generate import market_world, offload_world
from hushmatch.lab.worlds.load import load_world
from hushmatch.lab.worlds.tracks import read_tracks
from hushmatch.lab.worlds.world import OffloadWorld, World

SHARED = Path(__file__).resolve().parents[2] / "shared/worlds"
MARKETS = [(4, 53), (8, 40), (20, 30), (30, 30), (50, 50)]
NO_NOISE = 1e6  # At this ε the noise is a millionth of a score, and the first blocks hold one score each.
seeds = itertools.count(900)


def _trials(
    worlds: Sequence[World | list[World]], epsilons: Sequence[float], rounds: int, **options: float
) -> list[Trial]:
    stages = [world if isinstance(world, list) else [world] for world in worlds]
    return [Trial(stage, "default", e, rounds, next(seeds), **options) for stage in stages for e in epsilons]


def _runs(
    worlds: Sequence[World | list[World]], epsilons: Sequence[float], rounds: int, **options: float
) -> list[Measures]:
    return sweep(_trials(worlds, epsilons, rounds, **options))


def _say(case: str, value: float) -> None:
    print(f"{case}: {value:.3f}", flush=True)


def _rounds_to_lose(seed: int) -> int:
    """How long a seller keeps a task after its quality falls from 0.9 to 0.1."""
    before = replace(market_world(seed, 1, 10), quality=np.linspace(0.9, 0.2, 10)[None])
    after = replace(before, quality=np.r_[0.1, before.quality[0, 1:]][None])
    spells = Trial([before, after], "default", 1, 5000, seed).play().spells
    return sum(spell.rounds for spell in spells if spell.world is after and spell.matching[0] == 0)


def _trading() -> None:
    """Each case is played again with no noise, which shows how much of what is missed is the cost of privacy."""
    independent, correlated = (
        _trials([market_world(next(seeds), *shape, c) for shape in MARKETS for _ in range(3)], (0.8, 1.2, 2), 10_000)
        for c in (False, True)
    )
    markets = [market_world(next(seeds), 8, 40, correlated=True) for _ in range(200)]
    cases = [independent, correlated, _trials(markets, [1], 100), _trials(markets, [1], 100, away_share=0.3)]
    noiseless = [[replace(trial, epsilon=NO_NOISE) for trial in trials] for trials in cases]
    for title, played in (("trading", cases), ("trading with no noise", noiseless)):
        first, second, short, away = map(sweep, played)
        for case, runs in (("independent", first), ("correlated", second), ("pooled", first + second)):
            print(f"{title}, {case}: {share(runs):.3f}, first 1,000 {share(runs, 0, 1000):.3f}")
        blocked = np.mean([run.extras["blocked_tasks_at_end"] for run in first + second])
        _say(f"{title}, tasks that would gain over 0.1 at the end", float(blocked))
        _say(f"{title}, 8 x 40 correlated, first 100 rounds", share(short))
        _say("the same with 30% of sellers away", share(away))
    print(f"rounds that a fallen seller still gets, worst of 20: {max(map(_rounds_to_lose, range(20)))}")


def shares() -> None:
    pooled = []
    for surface, crowded in itertools.product(("smooth", "sharp"), (False, True)):
        worlds = [
            offload_world(next(seeds), servers, surface, crowded) for servers in (2, 4, 6, 10, 20) for _ in range(3)
        ]
        pooled += (runs := _runs(worlds, (1, 2, 4), 100_000))
        _say(f"offloading, {surface}, {'crowded' if crowded else 'even'}", share(runs))
    _say("offloading, all four pooled", share(pooled))
    changing = [
        [offload_world(next(seeds), servers, surface) for _ in range(2)]
        for servers in (2, 4, 6, 10, 20)
        for surface in ("smooth", "sharp")
    ]
    _say(
        "offloading, from 20,000 requests after every server changes",
        share(_runs(changing, (1, 2, 4), 100_000), 120_000),
    )
    _trading()
    if SHARED.is_dir():
        for names, epsilons, rounds in (
            (["offload-bumps.json", "offload-bumps-moved.json", "offload-crowded.json"], (1, 2, 4), 100_000),
            (["seattle.csv.gz"], [2] * 5, 100_000),
            (["market-independent.json", "market-correlated.json"], (0.8, 1.2, 2), 10_000),
            (["weather.csv"], [2] * 5, 10_000),
        ):
            runs = _runs([load_world(SHARED / name) for name in names] * 4, epsilons, rounds)
            print(f"{', '.join(names)}: {share(runs):.3f}, first tenth {share(runs, 0, rounds // 10):.3f}")


def _fleets(case: str, fleets: Sequence[Fleet]) -> None:
    """Both routes. The shares are pooled over worlds before dividing."""
    pooled = {}
    for direct in (True, False):
        runs = [replace(fleet, direct=direct, seed=next(seeds)).play().summary() for fleet in fleets]
        reward, random, fixed, perfect = (
            sum(run[key] for run in runs) for key in ("reward", "random", "best_fixed_server", "perfect")
        )
        pooled[direct] = (reward - random) / (perfect - random)
    behind = max(run["share_of_best_fixed_server"] - run["share_of_perfect"] for run in runs)
    print(
        f"{case}: direct {pooled[True]:.3f}, hub {pooled[False]:.3f}, best fixed server "
        f"{(fixed - random) / (perfect - random):.3f}; the hub is at most {behind:.3f} behind it, and spends at most "
        f"{max(run['epsilon_spent'] for run in runs):g}",
        flush=True,
    )


def tracks() -> None:
    print("the share of what perfect knowledge would gain over random, at default settings, learning included")

    def worlds(count: int, **shape: Any) -> list[OffloadWorld]:
        return [edge_world(next(seeds), **shape) for _ in range(count)]

    placed = worlds(6, positions=True)
    cases = {
        "6 servers": [replace(world, positions={}) for world in placed],
        "6 servers with positions": placed,
        "3 servers, noise 0.02": worlds(2, servers=3, noise=0.02),
        "20 servers": worlds(2, servers=20),
        "10 servers, dead zones, noise 0.1": worlds(2, servers=10, noise=0.1, dead_zones=True),
        "6 servers, rewards of 0 or 1": worlds(2, noise=None),
    }
    for (case, each), moving in itertools.product(cases.items(), (commuters, roamers)):
        _fleets(f"{moving.__name__}, {case}", [Fleet(world, moving(next(seeds))) for world in each])
    if SHARED.is_dir():
        harbour = read_tracks(SHARED / "harbour.csv.gz")
        _fleets("the harbour, 6 servers", [Fleet(world, harbour) for world in cases["6 servers"][:3]])
        _fleets("the harbour, 6 servers with positions", [Fleet(world, harbour) for world in placed[:3]])


def cost_of_privacy() -> None:
    print("the share of what perfect knowledge would gain over random, learning included")
    fleets = [
        offload_world(next(seeds), servers, crowded=c)
        for servers in (3, 6, 10)
        for c in (False, False, True)
        for _ in range(2)
    ]
    markets = [market_world(next(seeds), *shape, c) for shape in MARKETS[:3] for c in (False, True) for _ in range(3)]

    def of_perfect(runs: list[Measures]) -> float:
        return sum(r.mean("reward") - r.mean("random") for r in runs) / sum(
            r.mean("no privacy") - r.mean("random") for r in runs
        )

    for epsilon in (0.25, 0.5, 1, 2, 4, 8):
        label, outcome = _runs(fleets, [epsilon], 100_000), _runs(fleets, [2], 100_000, supplier_epsilon=epsilon)
        scores = _runs(markets, [epsilon], 10_000)
        print(
            f"ε = {epsilon}: label {of_perfect(label):.2f}, outcome {of_perfect(outcome):.2f}, score "
            f"{share(scores):.2f} ({share(scores, 0, 1000):.2f} early)",
            flush=True,
        )
