"""Make-believe machines for real agents: an in-memory link and disk, and power that can be cut at any step."""

import asyncio
import contextlib
import random
import sqlite3
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path

from hushmatch.agents.errors import StorageError
from hushmatch.agents.runtime.calls.workers import Spawn, Workers
from hushmatch.agents.runtime.host import Host
from hushmatch.agents.runtime.store import SCHEMA, Store
from hushmatch.broker.edge import EdgePlan, RunningEdge
from hushmatch.broker.link import Link, Receiver
from hushmatch.broker.memory import MemoryBroker
from hushmatch.broker.settings import BrokerSettings
from hushmatch.lab.testbed.virtual_time import VirtualLoop
from hushmatch.mechanisms.noise import Noise
from hushmatch.protocol.errors import HushmatchError
from hushmatch.protocol.records import Urgency
from hushmatch.protocol.topics import Topics

HUB_URL = "mqtt://127.0.0.1:1"


class Crash(HushmatchError):
    """The machine under an agent has died."""


class Machine(Host):
    """All its randomness follows from its seed. With none, it comes from the operating system, as it does live."""

    has_sockets = False

    def __init__(self, broker: MemoryBroker, seed: str | None = None, name: str = "") -> None:
        self.broker, self.name = broker, name
        self.disk_full = False
        self.wall_offset_s = 1.8e9
        self.steps = 0  # There is one before and one after each commit, and one before each publication.
        self.crash_at_step: int | None = None
        self.power_cuts = False  # If so, a crash reboots it, and loses what was written but not synced.
        self.on_crash: Callable[[Crash], None] = lambda crash: None
        self.dead = False
        self._generator = random.Random(seed) if seed else None
        self._boots, self._booted_at = 1, -100.0
        self.replace_disk(None)

    def replace_disk(self, copy: bytes | None) -> None:
        """With an empty one, or with what `database.serialize()` once gave. Its agent must not be running."""
        self.database = sqlite3.connect(":memory:", isolation_level=None)
        if copy:
            self.database.deserialize(copy)
        else:
            self.database.executescript(SCHEMA)

    def crash(self) -> None:
        if not self.dead:
            self.dead, self.crash_at_step = True, None
            if self.power_cuts:
                self.database.rollback()
                self.reboot()
            self.on_crash(Crash("the machine crashed"))

    def skip(self, seconds: float) -> None:
        """Let time pass on this machine, without running the loop through it."""
        self._booted_at -= seconds
        self.wall_offset_s += seconds

    def reboot(self, uptime_s: float = 0) -> None:
        """Put the disk in another boot of this machine, or in another machine, which has been up for this long."""
        self._boots, self._booted_at = self._boots + 1, asyncio.get_running_loop().time() - uptime_s

    def step(self) -> None:
        self.steps += 1
        if self.steps == self.crash_at_step:
            self.crash()
        if self.dead:
            raise Crash("the machine crashed")

    def link(self, settings: BrokerSettings, topics: Topics) -> Link:
        broker = self.broker if settings.urls == [HUB_URL] else self.broker.edges[settings.urls[0]]
        return _Link(self, broker.link(self.name or topics.name))

    @contextlib.asynccontextmanager
    async def edge(self, plan: EdgePlan) -> AsyncIterator[RunningEdge]:
        broker = self.broker.edges[str(plan.address)]
        broker.start()
        try:
            yield RunningEdge(_Link(self, broker.link(plan.topics.name)), lambda: asyncio.Future[str]())
        finally:
            broker.stop()

    def store(self, path: Path) -> Store:
        return _Disk(self, path)

    def workers(self, spawn: Spawn) -> Workers:
        return _NoThreads(spawn) if isinstance(asyncio.get_running_loop(), VirtualLoop) else Workers(spawn)

    def noise(self) -> Noise:
        return Noise(self._generator)

    def token(self, size: int) -> bytes:
        return self._generator.randbytes(size) if self._generator else super().token(size)

    def boot_id(self) -> str:
        return f"boot {self._boots}"

    def uptime_s(self) -> float:
        return asyncio.get_running_loop().time() - self._booted_at

    def wall_s(self) -> float:
        return asyncio.get_running_loop().time() + self.wall_offset_s


class _Link:
    def __init__(self, machine: Machine, link: Link) -> None:
        self._machine, self._link = machine, link

    async def run(self, subscriptions: Sequence[str], receiver: Receiver, will_topic: str = "") -> None:
        await self._link.run(subscriptions, receiver, will_topic)

    def publish(self, topic: str, payload: bytes) -> None:
        self._machine.step()
        self._link.publish(topic, payload)


class _Disk(Store):
    """A commit that is not synced stays in an open transaction, which a power cut rolls back."""

    def __init__(self, machine: Machine, path: Path) -> None:
        super().__init__(machine.database, path)
        self._machine = machine

    def commit(self) -> None:
        if self._machine.disk_full and self.urgency:
            raise StorageError(f"{self.path.name}: cannot be written: the disk is full")
        self._machine.step()
        super().commit()
        self._machine.step()

    def _begin(self, synced: bool) -> None:
        if not self._database.in_transaction:
            self._database.execute("BEGIN")

    def _end(self) -> None:
        if self.urgency is Urgency.SYNCED:
            super()._end()

    def close(self) -> None:
        pass


class _NoThreads(Workers):
    has_threads = False

    def submit(self, work: Callable[[], None]) -> None:
        self.loop.call_soon(work)
