"""Measures what a site's broker and this machine can carry: what `hushmatch bench` runs."""

import asyncio
import contextlib
import math
import os
import random
import statistics
import time
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from typing import Any

from hushmatch.agents import Buyer, Device, Manager, Platform, Seller, Supplier, Task
from hushmatch.agents.runtime.facade import runner_of
from hushmatch.agents.site import MAIN_ZONE, Site

TASK = bytes(256)


async def echo(task: bytes) -> bytes:
    return task


async def reading(task: Task) -> bytes:
    return TASK


async def judge(data: bytes) -> float:
    return random.random()


class Bench:
    """Enrolls and runs agents in one zone, with privacy, signatures and durable storage all on."""

    def __init__(self, site: Site, zone: str = MAIN_ZONE) -> None:
        self.site, self.zone = site, zone
        self.paths: list[Path] = []

    def enroll(self, role: str, count: int, **settings: object) -> list[Path]:
        names = [f"{self.zone}-{role}-{len(self.paths) + n}" for n in range(count)]
        self.paths += (paths := self.site.enroll(role, names, settings, zone=self.zone))
        return paths

    @contextlib.asynccontextmanager
    async def offloading(self, devices: int = 1, **settings: object) -> AsyncIterator[list[Device]]:
        agents = [Supplier(path, {"echo": echo}) for path in self.enroll("supplier", 3)]
        fleet = [Device(path) for path in self.enroll("device", devices, **settings)]
        async with together([Manager(self.site.path("manager", self.zone)), *agents, *fleet]):
            await asyncio.gather(*(one_offload(device)() for device in fleet))
            yield fleet

    async def trading(self, tasks: int, sellers: int, seconds: float) -> dict[str, float]:
        buyer, platform = Buyer(self.enroll("buyer", 1)[0]), Platform(self.site.path("platform", self.zone))
        async with together(
            [platform, buyer, *(Seller(path, {"reading": reading}) for path in self.enroll("seller", sellers))]
        ):
            return await trade(buyer, tasks, seconds)


@contextlib.asynccontextmanager
async def together(agents: Sequence[Any]) -> AsyncIterator[None]:
    async with contextlib.AsyncExitStack() as stack:
        for agent in agents:
            await stack.enter_async_context(agent)
        yield


async def trade(buyer: Buyer, tasks: int, seconds: float) -> dict[str, float]:
    began, first_round, deliveries = math.inf, 0, 0
    async for delivery in buyer.buy(*(Task("reading", {"n": n}) for n in range(tasks)), score=judge):
        if not first_round or delivery.round <= 3:  # The first rounds are spent joining.
            began, first_round, deliveries = time.perf_counter(), delivery.round, 0
        deliveries += 1
        if (elapsed_s := time.perf_counter() - began) > seconds:
            return {
                "rounds_per_s": (delivery.round - first_round) / elapsed_s,
                "deliveries_per_s": deliveries / elapsed_s,
            }
    raise AssertionError("tasks with no price never end")


async def throughput(offload: Sequence[Callable[[], Any]], seconds: float) -> float:
    """Offloads a second, with one in flight for each function."""
    done, began = 0, time.perf_counter()

    async def keep_calling(call: Callable[[], Any]) -> None:
        nonlocal done
        while time.perf_counter() - began < seconds:
            await call()
            done += 1

    await asyncio.gather(*map(keep_calling, offload))
    return done / (time.perf_counter() - began)


async def median_ms(offload: Callable[[], Any], seconds: float) -> float:
    times, until = [], time.perf_counter() + seconds
    while (began := time.perf_counter()) < until:
        await offload()
        times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times)


def one_offload(device: Device) -> Callable[[], Any]:
    axes = runner_of(device).running().parts.labeller.grid.axes
    return lambda: device.offload("echo", TASK, [random.uniform(axis.low, axis.high) for axis in axes])


async def size_up(
    site: Site, devices: int, market: int, seconds: float, say: Callable[[str], None]
) -> dict[str, float]:
    """Work in a zone made for the purpose, so that the site's own rounds, budgets and learning are untouched."""
    bench = Bench(site, f"bench-{os.urandom(3).hex()}")
    site.add_zone(bench.zone, round_interval_s=0)
    try:
        async with bench.offloading(devices) as fleet:
            say("one offload at a time")
            figures = {"lone_offload_ms": await median_ms(one_offload(fleet[0]), seconds)}
            say("100 in flight on one device")
            figures["offloads_per_s_one_device"] = await throughput([one_offload(fleet[0])] * 100, seconds)
            say(f"one in flight on each of {devices} devices")
            figures["offloads_per_s_many_devices"] = await throughput(list(map(one_offload, fleet)), seconds)
            say("a 16 MiB task and its result")
            began = time.perf_counter()
            await fleet[0].offload("echo", bytes(16 * 2**20), deadline_s=600)
            figures["large_task_mib_per_s"] = 32 / (time.perf_counter() - began)
        say(f"trading, {market} tasks by {market} sellers")
        return figures | {
            f"trading_{name}": value for name, value in (await bench.trading(market, market, seconds)).items()
        }
    finally:
        site.remove_zone(bench.zone)
