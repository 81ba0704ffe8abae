"""A fresh site on a Mosquitto of its own, on loopback."""

import contextlib
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from hushmatch.agents.runtime.facade import Facade, runner_of
from hushmatch.agents.site import Site
from hushmatch.broker.embedded import free_port

HUSHMATCH = [str(Path(sys.executable).with_name("hushmatch"))]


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


def counters(agent: Facade[Any]) -> Counter[str]:
    return runner_of(agent).started().services.out.counters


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
