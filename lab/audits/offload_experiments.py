"""The privacy audit's experiments on devices and suppliers. Each returns what was observed under one secret."""

import asyncio
import math
import random
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from hushmatch.agents import Declined, Device, HandlerError
from hushmatch.broker.memory import Fate
from hushmatch.lab.testbed import MemorySite
from hushmatch.mechanisms.offload_policy import Forecast, OffloadPolicy
from hushmatch.mechanisms.outcomes import FULL_ENOUGH
from hushmatch.protocol.offloading.messages import Report, Requests, Tasks

WEST, EAST = (0.01, 0.5), (0.99, 0.5)
BLOCK = FULL_ENOUGH
KINDS = 25
THRIFTY: dict[str, Any] = {"epsilon": 0.25, "outcome_epsilon": 0.25}  # So small a claim is soon shown to be wrong.
EDGES = {"east": "mqtt://127.0.0.1:2", "west": "mqtt://127.0.0.1:3"}
NEAR_S, FAR_S = 0.002, 0.15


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


async def _echo(task: bytes) -> bytes:
    if task == b"fail":
        raise ValueError
    return task


async def _slow_echo(task: bytes) -> bytes:
    await asyncio.sleep(0.1)
    return task


@dataclass(frozen=True)
class Market:
    policy: type[OffloadPolicy]
    kinds: Sequence[str] = ("work",)
    suppliers: int = 2
    slots: int = 1024
    handler: Callable[[bytes], Awaitable[bytes]] = _echo

    async def open(self, site: MemorySite) -> Self:
        await site.manager(policy=f"{__name__}:{self.policy.__name__}")
        await self.start_suppliers(site)
        return self

    async def start_suppliers(self, site: MemorySite) -> None:
        for name, edge in list(EDGES.items())[: self.suppliers]:
            if name in site.agents:
                await site.stop(name)
            servers = [{"name": "main", "slots": self.slots}]
            await site.supplier(dict.fromkeys(self.kinds, self.handler), name, servers=servers, edge=edge)
        await asyncio.sleep(1)


async def _offload(device: Device, context: tuple[float, float], count: int, at_once: int = 200) -> None:
    for start in range(0, count, at_once):
        batch = [device.offload("work", n.to_bytes(4), context) for n in range(start, min(start + at_once, count))]
        for outcome in await asyncio.gather(*batch, return_exceptions=True):
            if isinstance(outcome, Exception) and not isinstance(outcome, Declined):
                raise outcome


def _by_distance(west: bool) -> Fate:
    """Messages between devices and the supplier on the other side are slow."""
    far = "east" if west else "west"
    return lambda sender, receiver, *_: [
        FAR_S if far in (sender.name, receiver.name) and "device" in sender.name + receiver.name else NEAR_S
    ]


async def _lives(
    site: MemorySite,
    market: Market,
    samples: int,
    west: bool,
    tasks: int,
    at_once: int,
    sum_up: Callable[[], Any],
    **settings: Any,
) -> list[Any]:
    """Each sample is the whole life of a new device, which has one release.

    Suppliers restart for each, which keeps their blocks small, and so as telling as they can be.
    """
    observed = []
    for _ in range(samples):
        await market.start_suppliers(site)
        site.wiretap.heard.clear()
        device = await site.device(**THRIFTY | settings)
        await _offload(device, WEST if west else EAST, tasks, at_once)
        await site.stop(device.name)
        await asyncio.sleep(3)
        observed.append(sum_up())
    return observed


async def labels(site: MemorySite, west: bool, samples: int) -> list[int]:
    await Market(TwoSides).open(site)
    site.wiretap.record(lambda sender, recipient: (sender, recipient) == ("pi", "manager"))
    await _offload(await site.device("pi", daily_budget=math.inf), WEST if west else EAST, samples)
    requests = {request.id: request for sent in site.wiretap.messages(Requests) for request in sent.requests}
    return [request.label for request in requests.values() for _ in range(request.fresh)]


async def exchanges(site: MemorySite, west: bool, samples: int) -> list[Hashable]:
    """Where each task goes, over a lossy link, when its device declines the passes for one of the labels."""
    await Market(TwoSides).open(site)
    site.wiretap.record(lambda sender, recipient: sender == "pi")
    device = await site.device("pi", daily_budget=math.inf, min_score=0.7, deadline_s=600)
    rng = random.Random(site.machine("network").token(16))
    site.broker.fate = lambda sender, receiver, *_: [] if receiver.name == "pi" and rng.random() < 0.1 else [0]
    await _offload(device, WEST if west else EAST, samples, at_once=10)
    stories: list[set[Hashable]] = [set() for _ in range(samples)]
    for heard in site.wiretap.heard:
        for tasks in (message for message in heard.envelope.messages if isinstance(message, Tasks)):
            for data in tasks.data:
                stories[int.from_bytes(data)].add((heard.recipient, tasks.lesson is None))
    return list(map(frozenset, stories))


async def lone_devices(site: MemorySite, far: bool, samples: int) -> list[float]:
    """The mean reliability that a supplier publishes over the life of its only device, which is near the hub or far."""

    def reliability() -> float:
        blocks = [block for report in site.wiretap.messages(Report) for block in report.blocks]
        return sum(block.reliability for block in blocks) / max(1, sum(block.count for block in blocks))

    market = await Market(ShortEpochs, suppliers=1).open(site)
    site.wiretap.record(lambda sender, recipient: recipient == "manager")
    site.broker.fate = lambda sender, receiver, *_: [FAR_S if far and sender.name.startswith("device") else 0]
    return await _lives(site, market, samples, far, 500, 100, reliability)


async def hub_choices(site: MemorySite, west: bool, samples: int) -> list[Counter[Hashable]]:
    """How many tasks a device sends to each supplier through a hub that, to find it out, slows those to the far one."""

    def choices() -> Counter[Hashable]:
        return Counter(h.recipient for h in site.wiretap.heard for m in h.envelope.messages if isinstance(m, Tasks))

    market = await Market(TwoSides).open(site)
    site.wiretap.record(lambda sender, recipient: sender.startswith("device"))
    site.broker.fate = _by_distance(west)
    return await _lives(site, market, samples, west, 30, 1, choices)


def _seen_at_the_hub(site: MemorySite) -> Counter[Hashable]:
    """All that the manager and the hub see of a direct device: messages, their sizes, labels and published outcomes."""
    figures: Counter[Hashable] = Counter()
    for heard in site.wiretap.heard:
        way = tuple(name.partition("-")[0] for name in (heard.sender, heard.recipient))
        if "device" in way:  # Suppliers' heartbeats only measure time.
            figures[way, "bytes"] += len(heard.envelope.raw)
            figures[way, len(heard.envelope.raw)] += 1
            figures.update((way, type(message).__name__) for message in heard.envelope.messages)
        for message in heard.envelope.messages:
            for request in message.requests if isinstance(message, Requests) else ():
                figures["label", request.label] += request.fresh
            for block in message.blocks if isinstance(message, Report) else ():
                figures[way, "count", bool(block.table)] += block.count
                figures[way, "reliability", bool(block.table)] += block.reliability
    return figures


async def _direct(market: Market, tasks: int, at_once: int, site: MemorySite, west: bool, samples: int) -> list[Any]:
    await market.open(site)
    site.wiretap.record()
    site.broker.fate = lambda *_: [2 * NEAR_S]
    for url in EDGES.values():
        site.broker.edges[url].fate = _by_distance(west)
    return await _lives(site, market, samples, west, tasks, at_once, partial(_seen_at_the_hub, site), direct=True)


direct_devices = partial(_direct, Market(ShortEpochs), 2000, 100)
crowded_edges = partial(_direct, Market(ShortEpochs, slots=1, handler=_slow_echo), 200, 2)


async def outcomes(site: MemorySite, fails: bool, samples: int) -> list[int]:
    """The two noised sums, together, of blocks of outcomes of which one succeeds at once or fails."""
    kinds = [f"work{n}" for n in range(KINDS)]
    await Market(ShortEpochs, kinds, suppliers=1).open(site)
    site.wiretap.record(lambda sender, recipient: recipient == "manager")
    device = await site.device(daily_budget=math.inf)
    for _ in range(samples // KINDS + 3):
        batch = [
            device.offload(kind, b"fail" if fails and not n else b"", WEST) for kind in kinds for n in range(BLOCK)
        ]
        for outcome in await asyncio.gather(*batch, return_exceptions=True):
            if isinstance(outcome, Exception) and not isinstance(outcome, HandlerError):
                raise outcome
        await asyncio.sleep(0.1)
    reports = {report.id: report for report in site.wiretap.messages(Report)}.values()
    return [block.price + block.reliability for report in reports for block in report.blocks if block.count == BLOCK]
