"""A fresh site on a Mosquitto of its own, on loopback."""

import contextlib
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any

from hushmatch.agents.runtime.facade import Facade, runner_of
from hushmatch.agents.site import Site
from hushmatch.broker.embedded import free_port
from hushmatch.lab.sizing import median_ms, throughput

HUSHMATCH = [str(Path(sys.executable).with_name("hushmatch"))]
TURNS, SECONDS = 5, 2.0
ECHO = {"handlers": {"echo": "hushmatch.lab.sizing:echo"}}


@contextlib.contextmanager
def process(*command: object, cwd: Path | None = None) -> Iterator[subprocess.Popen[bytes]]:
    started = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, cwd=cwd)
    try:
        yield started
    finally:
        started.kill()
        started.wait()


def running(*configs: Path) -> contextlib.AbstractContextManager[subprocess.Popen[bytes]]:
    return process(*HUSHMATCH, "run", *configs)


@contextlib.contextmanager
def new_site(scheme: str = "mqtt") -> Iterator[Site]:
    with tempfile.TemporaryDirectory(prefix="hushmatch-") as folder:
        site = Site.create(Path(folder, "site"), {"urls": [f"{scheme}://127.0.0.1:{free_port()}"]}, round_interval_s=0)
        with process(*HUSHMATCH, "broker", site.folder):
            time.sleep(1)
            yield site


def set_pace(site: Site, interval_s: float) -> None:
    """For a platform that has yet to start."""
    path = site.path("platform")
    path.write_text(re.sub(r"(?m)^(round_interval_s =).*", rf"\1 {interval_s}", path.read_text()))


@contextlib.contextmanager
def relay(target_port: int, round_trip_ms: float) -> Iterator[int]:
    """Yields a port on loopback that is this far from the target."""
    port = free_port()
    with process(
        sys.executable, "-m", "hushmatch.lab.testbed.relay", f"127.0.0.1:{port}", target_port, round_trip_ms / 1000
    ):
        time.sleep(1.5)
        yield port


def counters(agent: Facade[Any]) -> Counter[str]:
    return runner_of(agent).started().services.out.counters


async def race_mango(ours: Callable[[], Awaitable[object]], mango: Callable[[], Awaitable[object]]) -> float:
    """Print both sides' median rate and time, and return our rate. They take turns, to meet the same disturbances."""
    rates: tuple[list[float], list[float]] = [], []
    times: tuple[list[float], list[float]] = [], []
    for _ in range(TURNS):
        for side, call in enumerate((ours, mango)):
            rates[side].append(await throughput([call] * 100, SECONDS))
            times[side].append(await median_ms(call, SECONDS / 2))
    (rate, their_rate), (ms, their_ms) = map(statistics.median, rates), map(statistics.median, times)
    print(f"100 in flight: {rate:,.0f} a second against {their_rate:,.0f}: {rate / their_rate:.1f}x mango")
    print(f"one at a time: {ms:.2f} ms against {their_ms:.2f} ms: {ms / their_ms:.2f}x mango's time")
    return rate


def best_s(work: Callable[[], object], repeats: int = 5) -> float:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


def command_s(*arguments: object, repeats: int = 3, stdin: bytes = b"") -> float:
    command = [*HUSHMATCH, *map(str, arguments)]
    return best_s(lambda: subprocess.run(command, input=stdin, capture_output=True, check=True), repeats)
