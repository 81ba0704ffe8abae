"""Attacks the real agents statistically. Each experiment runs them under two neighbouring secrets, and looks only at
what they send. Their randomness is the operating system's, unless a seed is given.

The coordinator and the policy are chosen to be as revealing as the protocol allows. Time is virtual.
"""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hushmatch.agents import Agreement, Seller, Task
from hushmatch.lab.audits import offload_experiments as offloading
from hushmatch.lab.audits.epsilon_bound import CONFIDENCE, lower_bound, lower_bound_of_categories, lower_bound_of_counts
from hushmatch.lab.simulation.figures import COLOURS, new_figure
from hushmatch.lab.testbed import MemorySite
from hushmatch.lab.testbed.virtual_time import run_virtual
from hushmatch.mechanisms.channel_design import Array
from hushmatch.mechanisms.trade_policy import TradePolicy
from hushmatch.protocol.trading.messages import Demand
from hushmatch.protocol.trading.rankings import read_rankings

TASKS_AT_ONCE = 500


class Telltale(TradePolicy):
    """Puts into the ranking as much of a single noised score as a ranking of two can hold."""

    def block_size(self, task: int, seller: int) -> int:
        return 1

    def indices(self) -> Array:
        counts, totals = self.memory
        return np.asarray(np.where(counts > 0, totals, 1.0), np.float64)


@dataclass(frozen=True)
class Experiment:
    name: str
    neighbours: str
    claimed: float
    samples: int  # This many are taken under each secret, at an effort of 1.
    observe: Callable[[MemorySite, bool, int], Awaitable[Sequence[Any]]]
    bound: Callable[[Sequence[Any], Sequence[Any]], float] = lower_bound

    def run(self, effort: float = 1, seed: int | None = None) -> Finding:
        async def under(secret: bool) -> Sequence[Any]:
            async with MemorySite(None if seed is None else 2 * seed + secret) as site:
                return await self.observe(site, secret, max(20, round(effort * self.samples)))

        logging.disable(logging.WARNING)  # Handlers and scorers fail here on purpose.
        try:
            first, second = (run_virtual(under(secret)) for secret in (True, False))
        finally:
            logging.disable(logging.NOTSET)
        return Finding(
            self.name, self.neighbours, self.claimed, self.bound(first, second), min(len(first), len(second))
        )


@dataclass(frozen=True)
class Finding:
    experiment: str
    neighbours: str
    claimed: float
    lower_bound: float
    samples: int

    @property
    def holds(self) -> bool:
        return self.lower_bound <= self.claimed


def last_rankings(site: MemorySite) -> list[list[str]]:
    """For each task, the sellers that the platform was last told of, best first."""
    *_, demand = site.wiretap.messages(Demand)
    sellers = sorted(name for name, agent in site.agents.items() if isinstance(agent, Seller))
    return list(map(list, read_rankings(demand, sellers)))


async def rankings_after_a_round(
    site: MemorySite, score: Callable[[bytes], float] | Agreement, sellers: int, samples: int
) -> list[list[str]]:
    """For each of many tasks: how the buyer ranks those that delivered once, and `idle`, which never does."""
    await site.seller({"probe": lambda task: b""}, "idle", capacity=0)
    site.wiretap.record(lambda sender, recipient: sender.startswith("buyer") and recipient == "platform")
    rankings = []
    for start in range(0, samples, TASKS_AT_ONCE):
        buyer = await site.buyer(policy=f"{__name__}:{Telltale.__name__}")
        numbers = range(min(TASKS_AT_ONCE, samples - start))
        tasks = [Task("probe", {"n": n}, sellers=sellers, every_s=3600) for n in numbers]
        deliveries = buyer.buy(*tasks, score=score)
        for _ in range(sellers * len(tasks)):
            await anext(deliveries)
        await asyncio.sleep(1)
        rankings += last_rankings(site)
        await site.stop(buyer.name)
    return rankings


async def scores(
    scorers: Sequence[Callable[[bytes], float]], site: MemorySite, first: bool, samples: int
) -> list[bool]:
    """Whether a seller with one scored delivery then heads the buyer's ranking."""
    await site.seller({"probe": lambda task: b""}, "scored", capacity=TASKS_AT_ONCE)
    return [ranking[0] == "scored" for ranking in await rankings_after_a_round(site, scorers[not first], 1, samples)]


async def readings(site: MemorySite, agrees: bool, samples: int) -> list[int]:
    """How many of two sellers are ranked above the idle one. One reading makes both their scores 1, or both 0."""
    await site.seller({"probe": lambda task: 50}, "steady", capacity=TASKS_AT_ONCE)
    await site.seller({"probe": lambda task: 50 if agrees else 90}, "secret", capacity=TASKS_AT_ONCE)
    rankings = await rankings_after_a_round(site, Agreement(float, tolerance=3), 2, samples)
    return [ranking.index("idle") for ranking in rankings]


async def values(site: MemorySite, hot: bool, samples: int) -> list[float]:
    """What an agent of the user's own releases for a value far above its range, or far below it."""
    agent = await site.agent(daily_budget=math.inf)
    return [agent.release(1e6 if hot else -1e6, low=-20, high=50, epsilon=1) for _ in range(samples)]


def _broken_scorer(data: bytes) -> float:
    raise ValueError


EXPERIMENTS = [
    Experiment("label", "two contexts", 2.0, 30_000, offloading.labels),
    Experiment(
        "exchange",
        "two contexts, with declines and retries",
        2.0,
        10_000,
        offloading.exchanges,
        lower_bound_of_categories,
    ),
    Experiment("lone device", "near or far, over 500 requests", 0.5, 100, offloading.lone_devices),
    Experiment(
        "hub choices",
        "west or east, with a hub that slows the far server",
        0.25,
        400,
        offloading.hub_choices,
        lower_bound_of_counts,
    ),
    Experiment(
        "direct device", "west or east, over 2,000 tasks", 0.5, 100, offloading.direct_devices, lower_bound_of_counts
    ),
    Experiment(
        "crowded edges",
        "west or east, with two tasks at a time on one-slot servers",
        0.5,
        60,
        offloading.crowded_edges,
        lower_bound_of_counts,
    ),
    Experiment("outcome", "a success or a failure", 1.0, 4_000, offloading.outcomes),
    Experiment("score", "1 or 0", 1.0, 5_000, partial(scores, [lambda data: 1, lambda data: 0])),
    Experiment(
        "score out of range", "a million or NaN", 1.0, 2_000, partial(scores, [lambda data: 1e6, lambda data: math.nan])
    ),
    Experiment("failing scorer", "1 or an exception", 1.0, 2_000, partial(scores, [lambda data: 1, _broken_scorer])),
    Experiment("agreement", "a reading that agrees with the other, or does not", 1.0, 5_000, readings),
    Experiment("value", "far above or far below the range given to release", 1.0, 10_000, values),
]


def run_experiment(name: str, effort: float = 1, seed: int | None = None) -> Finding:
    return next(experiment for experiment in EXPERIMENTS if experiment.name == name).run(effort, seed)


def plot(findings: Sequence[Finding], path: Path) -> None:
    figure = new_figure(8, 1.6 + 0.5 * len(findings))
    axes = figure.add_subplot(xlabel="ε", title=f"Privacy audit: lower bounds at {CONFIDENCE:.2%} confidence")
    names = [finding.experiment for finding in findings]
    axes.barh(names, [finding.claimed for finding in findings], 0.7, color="#dddddd", label="claimed")
    colours = [COLOURS[0 if finding.holds else 1] for finding in findings]
    bars = axes.barh(
        names, [finding.lower_bound for finding in findings], 0.4, color=colours, label="measured lower bound"
    )
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.invert_yaxis()
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=110)
