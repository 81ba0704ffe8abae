"""What a large, slow fleet costs its manager."""

import asyncio
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil
from harness import ECHO, new_site, running

from hushmatch.agents import Device
from hushmatch.lab.sizing import Bench, one_offload

JOINING_MINUTES = 2
DEVICES_IN_A_PROCESS = 2500  # Each needs five file descriptors.


async def _live(path: Path, at: float, minutes: int, until: float) -> None:
    await asyncio.sleep(at - time.monotonic())
    async with Device(path) as device:
        for minute in range(minutes):
            await asyncio.sleep(at + 60 * minute - time.monotonic())
            await one_offload(device)()
        await asyncio.sleep(until - time.monotonic())


def _run(lives: list[tuple[Path, float, int, float]]) -> None:
    async def all_of_them() -> None:
        await asyncio.gather(*(_live(*life) for life in lives))

    asyncio.run(all_of_them())


def manager_load(count: int = 10_000, minutes: int = 13) -> None:
    """Real devices that each offload once a minute. They join over two minutes, and renew their passes ten later."""
    processes, shares = -(-count // DEVICES_IN_A_PROCESS), []
    with (
        new_site() as site,
        running(site.path("manager")) as started,
        running(*Bench(site).enroll("supplier", 3, **ECHO)),
        ProcessPoolExecutor(processes) as pool,
    ):
        paths, manager, began = Bench(site).enroll("device", count), psutil.Process(started.pid), time.monotonic()
        offloads, until = minutes - JOINING_MINUTES + 1, began + 60 * minutes + 1
        lives = [(path, began + 60 * JOINING_MINUTES * n / count, offloads, until) for n, path in enumerate(paths)]
        fleets = pool.map(_run, [lives[first::processes] for first in range(processes)])
        for minute in range(1, minutes + 1):
            before = sum(manager.cpu_times()[:2])
            time.sleep(began + 60 * minute - time.monotonic())
            shares.append((sum(manager.cpu_times()[:2]) - before) / 60)
            print(f"minute {minute}: {shares[-1]:.3f} of a core, {manager.memory_info().rss / 1e6:.0f} MB", flush=True)
        list(fleets)  # This raises if any offload failed.
    print(f"{count:,} devices, once they have joined: {statistics.fmean(shares[JOINING_MINUTES:]):.3f} of a core")
