"""All that an agent takes from its machine. Simulations replace it to control time, chance and faults."""

import os
import socket
import sys
import time
from contextlib import AbstractAsyncContextManager
from pathlib import Path

lazy import psutil

from hushmatch.agents.runtime.calls.workers import Spawn, Workers
from hushmatch.agents.runtime.store import Store
from hushmatch.broker.edge import EdgePlan, RunningEdge
from hushmatch.broker.link import Link
from hushmatch.broker.mqtt import MqttLink
from hushmatch.broker.settings import BrokerSettings
from hushmatch.mechanisms.noise import Noise
from hushmatch.protocol.topics import Topics, keepalive_s
lazy from hushmatch.broker.edge_mosquitto import edge_mosquitto


class Host:
    has_sockets = hasattr(socket, "AF_UNIX")  # A device serves the machine's other programs through one.

    def link(self, settings: BrokerSettings, topics: Topics) -> Link:
        return MqttLink(settings, keepalive_s(topics.role), own_topic=topics.probe)

    def edge(self, plan: EdgePlan) -> AbstractAsyncContextManager[RunningEdge]:
        """Run a supplier's own broker."""

        return edge_mosquitto(plan)

    def store(self, path: Path) -> Store:
        return Store.open(path)

    def workers(self, spawn: Spawn) -> Workers:
        return Workers(spawn)

    def noise(self) -> Noise:
        return Noise()

    def token(self, size: int) -> bytes:
        return os.urandom(size)

    def number(self, bits: int) -> int:
        return int.from_bytes(self.token(16)) >> (128 - bits)

    def boot_id(self) -> str:
        """Differs from machine to machine, and from boot to boot."""
        if sys.platform == "linux":
            try:
                return Path("/proc/sys/kernel/random/boot_id").read_text()
            except OSError:  # A sandbox may hide it. Each run then counts as a boot of its own.
                return self.token(16).hex()

        return f"{socket.gethostname()} {psutil.boot_time()}"

    def uptime_s(self) -> float:
        return time.monotonic()

    def wall_s(self) -> float:
        return time.time()
