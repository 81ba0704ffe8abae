"""Attacks the real agents statistically. Each experiment runs them under two neighbouring secrets, and looks only at
what they send. Their randomness is the operating system's, unless a seed is given.

The coordinator and the policy are chosen to be as revealing as the protocol allows. Time is virtual.
"""

import asyncio
import logging
import math
import random
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hushmatch.agents import Declined, Device, HandlerError, Task
from hushmatch.lab.audits.epsilon_bound import CONFIDENCE, lower_bound, lower_bound_of_categories
from hushmatch.lab.simulation.figures import COLOURS, new_figure
from hushmatch.lab.testbed import MemorySite
from hushmatch.lab.testbed.virtual_time import run_virtual
from hushmatch.mechanisms.channel_design import Array
from hushmatch.mechanisms.offload_policy import Forecast, OffloadPolicy
from hushmatch.mechanisms.outcomes import FULL_ENOUGH
from hushmatch.mechanisms.trade_policy import TradePolicy
from hushmatch.protocol.offloading.messages import NO_TABLE, Decline, Report, Requests, Tasks
from hushmatch.protocol.trading.messages import Demand

WEST, EAST = (0.01, 0.5), (0.99, 0.5)
BLOCK = FULL_ENOUGH
KINDS = 25
TASKS_AT_ONCE = 500


class TwoSides(OffloadPolicy):
    """Makes the sharpest table that a device will accept: one label for the west, and one for the east."""

    def forecast(self, servers: Sequence[str], psi: float) -> Forecast:
        cells = math.prod(self.setting.shape)
        west = np.arange(cells) < cells / 2
        rewards = [np.where(west, 0.9, 0.0) if n % 2 else np.where(west, 0.0, 0.6) for n in range(len(servers))]
        return Forecast(np.array([rewards]), np.full(cells, 1 / cells))


class ShortEpochs(TwoSides):
    def epoch_requests(self, requests: int) -> int:
        return BLOCK


class Telltale(TradePolicy):
    """Puts into the ranking as much of a single noised score as a ranking of two can hold."""

    def block_size(self, task: int, seller: int) -> int:
        return 1

    def indices(self) -> Array:
        counts, totals = self.memory
        return np.where(counts > 0, totals, 1.0)


@dataclass(frozen=True)
class Experiment:
    name: str
    neighbours: str
    claimed: float
    samples: int  # This many are taken under each secret, at an effort of 1.
    observe: Callable[[MemorySite, bool, int], Awaitable[Sequence[Any]]]
    bound: Callable[[Sequence[Any], Sequence[Any]], float] = lower_bound

    def run(self, effort: float = 1, seed: int | None = None) -> "Finding":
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


async def _echo(task: bytes) -> bytes:
    if task == b"fail":
        raise ValueError
    return task


async def _offloading(
    site: MemorySite, policy: type[OffloadPolicy], kinds: Sequence[str] = ("work",), suppliers: int = 2
) -> None:
    await site.manager(policy=f"{__name__}:{policy.__name__}")
    for _ in range(suppliers):
        await site.supplier(dict.fromkeys(kinds, _echo), servers=[{"name": "main", "slots": 1024}])
    await asyncio.sleep(0.1)


async def _offload(device: Device, context: tuple[float, float], count: int) -> None:
    for start in range(0, count, 200):
        batch = [device.offload("work", b"", context) for _ in range(min(200, count - start))]
        for outcome in await asyncio.gather(*batch, return_exceptions=True):
            if isinstance(outcome, Exception) and not isinstance(outcome, Declined):
                raise outcome


async def labels(site: MemorySite, west: bool, samples: int) -> list[int]:
    await _offloading(site, TwoSides)
    site.wiretap.record(lambda sender, recipient: (sender, recipient) == ("pi", "manager"))
    await _offload(await site.device("pi", daily_budget=math.inf), WEST if west else EAST, samples)
    return [ask.label for sent in site.wiretap.messages(Requests) for ask in sent.asks if ask.fresh for _ in ask.ids]


async def exchanges(site: MemorySite, west: bool, samples: int) -> list[Hashable]:
    """All that a device says of each request, over a lossy link, when it declines the offers for one of the labels."""
    await _offloading(site, TwoSides)
    site.wiretap.record(lambda sender, recipient: sender == "pi")
    device = await site.device("pi", daily_budget=math.inf, min_score=0.7, deadline_s=600)
    rng = random.Random(site.machine("network").token(16))
    site.broker.fate = lambda sender, receiver, *_: [] if receiver.name == "pi" and rng.random() < 0.3 else [0]
    await _offload(device, WEST if west else EAST, samples)
    said: defaultdict[int, set[Hashable]] = defaultdict(set)
    for heard in site.wiretap.heard:
        for message in heard.envelope.messages:
            for part in message.asks if isinstance(message, Requests) else [message]:
                for id in getattr(part, "ids", ()):
                    said[id].add(
                        (type(part).__name__, heard.recipient)
                        if isinstance(part, Tasks | Decline)
                        else getattr(part, "label", None)
                    )
    stories = [frozenset(words) for words in said.values()]
    return rng.sample(stories, len(stories))


async def lone_devices(site: MemorySite, far: bool, samples: int) -> list[float]:
    """For each life of a device with one release and many requests: the mean reliability its supplier publishes."""
    await _offloading(site, ShortEpochs, suppliers=1)
    site.wiretap.record(lambda sender, recipient: sender.startswith("supplier") and recipient == "manager")
    site.broker.fate = lambda sender, receiver, *_: [0.4 if far and sender.name.startswith("device") else 0]
    means = []
    for _ in range(samples):
        device = await site.device(epsilon=0.25, outcome_epsilon=0.25)
        site.wiretap.heard.clear()
        for _ in range(5):
            await _offload(device, EAST if far else WEST, 100)
            await asyncio.sleep(0.1)
        await site.stop(device.name)
        blocks = [block for report in site.wiretap.messages(Report) for block in report.blocks]
        means.append(sum(block.reliability for block in blocks) / sum(block.count for block in blocks))
    return means


async def outcomes(site: MemorySite, fails: bool, samples: int) -> list[int]:
    """The noised reliability of blocks of outcomes, of which one succeeds at once or fails."""
    kinds = [f"work{n}" for n in range(KINDS)]
    await _offloading(site, ShortEpochs, kinds, suppliers=1)
    site.wiretap.record(lambda sender, recipient: sender.startswith("supplier") and recipient == "manager")
    device = await site.device()
    for _ in range(samples // KINDS + 2):
        batch = [device.offload(kind, b"fail" if fails and not n else b"") for kind in kinds for n in range(BLOCK)]
        for outcome in await asyncio.gather(*batch, return_exceptions=True):
            if isinstance(outcome, Exception) and not isinstance(outcome, HandlerError):
                raise outcome
        await asyncio.sleep(0.1)
    reports = {report.id: report for report in site.wiretap.messages(Report)}.values()
    return [b.reliability for report in reports for b in report.blocks if (b.count, b.table) == (BLOCK, NO_TABLE)]


async def scores(
    scorers: Sequence[Callable[[bytes], float]], site: MemorySite, first: bool, samples: int
) -> list[bool]:
    """For each of many tasks with one scored delivery: whether its seller then heads the buyer's ranking."""
    await site.seller({"probe": lambda task: b""}, "scored", capacity=TASKS_AT_ONCE)
    await site.seller({"probe": lambda task: b""}, "idle", capacity=0)
    site.wiretap.record(lambda sender, recipient: sender.startswith("buyer") and recipient == "platform")
    heads = []
    for start in range(0, samples, TASKS_AT_ONCE):
        buyer = await site.buyer(policy=f"{__name__}:{Telltale.__name__}")
        tasks = [Task("probe", {"n": n}, every_s=3600) for n in range(min(TASKS_AT_ONCE, samples - start))]
        deliveries = buyer.buy(*tasks, score=scorers[not first])
        for _ in tasks:
            await anext(deliveries)
        await asyncio.sleep(1)
        *_, demand = site.wiretap.messages(Demand)
        heads += [demand.sellers[ranking[0]] == "scored" for ranking in demand.rankings]
        await site.stop(buyer.name)
    return heads


async def values(site: MemorySite, hot: bool, samples: int) -> list[float]:
    """What an agent of the user's own releases for a value far above its range, or far below it."""
    agent = await site.agent(daily_budget=math.inf)
    return [agent.release(1e6 if hot else -1e6, low=-20, high=50, epsilon=1) for _ in range(samples)]


def _broken_scorer(data: bytes) -> float:
    raise ValueError


EXPERIMENTS = [
    Experiment("label", "two contexts", 2.0, 30_000, labels),
    Experiment(
        "exchange", "two contexts, with declines and retries", 2.0, 10_000, exchanges, lower_bound_of_categories
    ),
    Experiment("lone device", "near or far, over 500 requests", 0.5, 60, lone_devices),
    Experiment("outcome", "a success or a failure; price, the other half of ε, is the same", 1.0, 4_000, outcomes),
    Experiment("score", "1 or 0", 1.0, 5_000, partial(scores, [lambda data: 1, lambda data: 0])),
    Experiment(
        "score out of range", "a million or NaN", 1.0, 2_000, partial(scores, [lambda data: 1e6, lambda data: math.nan])
    ),
    Experiment("failing scorer", "1 or an exception", 1.0, 2_000, partial(scores, [lambda data: 1, _broken_scorer])),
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
