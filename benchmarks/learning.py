"""How much the default policies learn, on worlds from seeds that were not used for tuning."""

import asyncio
import itertools
import logging
import math
import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import joblib
import numpy as np

from hushmatch.agents import Device, HandlerError
from hushmatch.lab.simulation.measure import Measures, Trial, share
from hushmatch.lab.simulation.sweep import sweep
from hushmatch.lab.testbed import MemorySite
from hushmatch.lab.testbed.virtual_time import run_virtual
from hushmatch.lab.worlds.generate import market_world, offload_world
from hushmatch.lab.worlds.load import load_world
from hushmatch.lab.worlds.world import World

SHARED = Path(__file__).resolve().parents[2] / "shared/worlds"
MARKETS = [(4, 53), (8, 40), (20, 30), (30, 30), (50, 50)]
seeds = itertools.count(900)


def _runs(
    worlds: Sequence[World | list[World]], epsilons: Sequence[float], rounds: int, **options: float
) -> list[Measures]:
    stages = [world if isinstance(world, list) else [world] for world in worlds]
    return sweep([Trial(stage, "default", e, rounds, next(seeds), **options) for stage in stages for e in epsilons])


def _say(case: str, value: float) -> None:
    print(f"{case}: {value:.3f}", flush=True)


def _rounds_to_lose(seed: int) -> int:
    """How long a seller keeps a task after its quality falls from 0.9 to 0.1."""
    before = replace(market_world(seed, 1, 10), quality=np.linspace(0.9, 0.2, 10)[None])
    after = replace(before, quality=np.r_[0.1, before.quality[0, 1:]][None])
    spells = Trial([before, after], "default", 1, 5000, seed).play().spells
    return sum(spell.rounds for spell in spells if spell.world is after and spell.matching[0] == 0)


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
    pooled = []
    for correlated in (False, True):
        worlds = [market_world(next(seeds), *shape, correlated) for shape in MARKETS for _ in range(3)]
        pooled += (runs := _runs(worlds, (0.8, 1.2, 2), 10_000))
        print(
            f"trading, {'correlated' if correlated else 'independent'}: {share(runs):.3f}, first 1,000 "
            f"{share(runs, 0, 1000):.3f}"
        )
    print(f"trading, pooled: {share(pooled):.3f}, first 1,000 {share(pooled, 0, 1000):.3f}")
    _say(
        "trading, tasks that would gain over 0.1 at the end",
        float(np.mean([r.extras["blocked_tasks_at_end"] for r in pooled])),
    )
    short = [market_world(next(seeds), 8, 40, correlated=True) for _ in range(200)]
    _say("trading, 8 x 40 correlated, first 100 rounds", share(_runs(short, [1], 100)))
    _say("the same with 30% of sellers away", share(_runs(short, [1], 100, away_share=0.3)))
    print(f"rounds that a fallen seller still gets, worst of 20: {max(map(_rounds_to_lose, range(20)))}")
    if SHARED.is_dir():
        for names, epsilons, rounds in (
            (["offload-bumps.json", "offload-bumps-moved.json", "offload-crowded.json"], (1, 2, 4), 100_000),
            (["seattle.csv.gz"], [2] * 5, 100_000),
            (["market-independent.json", "market-correlated.json"], (0.8, 1.2, 2), 10_000),
            (["weather.csv"], [2] * 5, 10_000),
        ):
            runs = _runs([load_world(SHARED / name) for name in names] * 4, epsilons, rounds)
            print(f"{', '.join(names)}: {share(runs):.3f}, first tenth {share(runs, 0, rounds // 10):.3f}")


def _fleet_gain(
    seed: int, devices: int, moving: bool, daily_budget: float, days: int = 3
) -> tuple[float, float, float]:
    """Real agents in virtual time, with each device offloading hourly. The gain over the last day, and its
    yardsticks.
    """
    world, rng = offload_world(seed, 4), random.Random(seed)
    success = world.means[:, :, 1]

    def handler(server: int) -> object:
        async def run(task: bytes) -> bytes:
            chance = success[task[0], server]
            gaps.append((chance - success[task[0]].mean(), success[task[0]].max() - success[task[0]].mean(), task[0]))
            if rng.random() > chance:
                raise ValueError
            return task

        return run

    async def offload(device: Device, place: int) -> None:
        try:
            await device.offload("work", bytes([place]), tuple((world.places[place] + 1 / 32).tolist()))
        except HandlerError:
            return

    async def main() -> None:
        async with MemorySite(seed) as site:
            for server in range(4):
                await site.supplier({"work": handler(server)})
            site.site.enroll("device", names := [f"pi-{n}" for n in range(devices)])
            fleet = [await site.device(name, daily_budget=daily_budget, psi=0.0) for name in names]
            places = [rng.randrange(256) for _ in fleet]
            for _ in range(24 * days):
                for start in range(0, devices, 25):
                    await asyncio.gather(*map(offload, fleet[start : start + 25], places[start : start + 25]))
                    await asyncio.sleep(0.1)
                places = [rng.randrange(256) for _ in fleet] if moving else places
                for machine in site.machines.values():
                    machine.skip(3600)

    gaps: list[tuple[float, float, int]] = []
    logging.disable(logging.WARNING)
    run_virtual(main())
    got, best, places = np.array(gaps[-24 * devices :]).T
    by_place = success[places.astype(int)]
    return float(got.mean()), float(by_place.mean(axis=0).max() - by_place.mean()), float(best.mean())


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
    print("200 real devices that offload hourly, on their third day")
    for moving, budget in ((False, 9.0), (True, 9.0), (True, math.inf), (True, 0.0)):
        runs = joblib.Parallel(n_jobs=-1)(
            joblib.delayed(_fleet_gain)(seed, 200, moving, budget) for seed in range(900, 906)
        )
        got, fixed, best = np.sum(runs, axis=0)
        print(
            f"{'moving' if moving else 'staying put'}, daily budget {budget:g}: {got / best:.2f}; the "
            f"best fixed server {fixed / best:.2f}",
            flush=True,
        )
