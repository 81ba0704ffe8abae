"""A direct device's links to suppliers' own brokers. Each is opened when a task wants it, and closed when idle."""

import asyncio
import math
from collections.abc import Callable
from dataclasses import replace
from enum import Enum, auto

from hushmatch.agents.offloading.device.config import DeviceConfig
from hushmatch.agents.offloading.device.held_pass import Place
from hushmatch.agents.offloading.device.offloads import Offload
from hushmatch.agents.runtime.host import Host
from hushmatch.agents.runtime.life import Life
from hushmatch.agents.runtime.turns import Turns
from hushmatch.broker.link import Link
from hushmatch.protocol.envelope import Codec, Peer
from hushmatch.protocol.offloading.attempts import Attempts
from hushmatch.protocol.offloading.lanes import Lane
from hushmatch.protocol.output import Output
from hushmatch.protocol.topics import login_of
from hushmatch.protocol.values import Secret

MAX_OPEN = 8
IDLE_S = 900.0
TICK_S = 0.05
HEAD_START_S = 0.25  # The best edge gets this long to answer before the next best is tried too.
PATIENCE_S = 3.0  # A task waits this long for an edge, before it counts as out of reach.
GIVE_UP_S = 6.0
FIRST_RETRY_S, LAST_RETRY_S = 0.25, 8.0
RECENT_S = 60.0  # No task waits for an edge that failed this lately, and only briefly for one that failed before.
PATIENCE_AFTER_FAILURE_S = 0.5
TRIP_LIFE_S = 5.0
QUIET_S = 2.0


class Reach(Enum):
    READY = auto()
    STARTING = auto()
    SLOW = auto()
    OUT_OF_REACH = auto()


class EdgeLink:
    """One supplier's edge. It is ready once that supplier has answered over the present connection."""

    def __init__(self, url: str, lane: Lane, turns: Turns, from_edge: Callable[[str, bytes], None]) -> None:
        self.url, self.lane, self.on_message = url, lane, from_edge
        self.link: Link | None = None
        self.task: asyncio.Task[None] | None = None
        self.up_at = self.trying_since = math.inf
        self.used_at = self.served_at = self.failed_at = self.retry_at = -math.inf
        self.retry_s = FIRST_RETRY_S
        self.problem = ""
        self.is_visit = False  # No task has wanted the present connection.
        self.cell: Secret[int] | None = None  # This is where the device was when it last used the edge.
        self._turns = turns

    @property
    def is_ready(self) -> bool:
        asked_at = self.up_at if self.trying_since == math.inf else max(self.up_at, self.trying_since)
        return self.lane.heard_at >= asked_at and not self.lane.silent

    def on_link_up(self) -> None:
        self.up_at, self.lane.pinged_at = self._turns.loop.time(), -math.inf
        self._turns.soon()

    def on_link_down(self, cause: str) -> None:
        self.up_at, self.problem = math.inf, cause
        self._turns.soon()


class Edges:
    def __init__(
        self,
        config: DeviceConfig,
        attempts: Attempts[Offload],
        host: Host,
        codec: Codec,
        from_edge: Callable[[str, bytes], None],
        life: Life,
        turns: Turns,
        out: Output,
    ) -> None:
        self._config, self._attempts, self._host, self._codec = config, attempts, host, codec
        self._from_edge, self._life, self._turns, self._out = from_edge, life, turns, out
        self._topics = replace(config.topics(), name=login_of(codec.me.name, codec.me.sign_key))
        self.on_parting: Callable[[Peer, str], None]  # This is told of an edge that is left soon after a task.
        self._edges: dict[bytes, EdgeLink] = {}
        self._open: dict[EdgeLink, None] = {}

    def reach(self, place: Place, offload: Offload, now: float) -> Reach:
        """Start connecting, if need be."""
        edge = self._edges.get(place.supplier.sign_key)
        if edge is None or edge.url != place.edge:
            if edge:
                self._close(edge)
            edge = self._add(place.supplier, place.edge)
        if edge.is_visit and edge.trying_since < math.inf:
            edge.trying_since = now
        edge.used_at, edge.is_visit = now, False
        if edge.is_ready and not self._must_ask(edge, offload, now):
            edge.cell, edge.served_at = offload.cell, now
            return Reach.READY
        if edge.trying_since == math.inf:
            if now < edge.retry_at or not (edge.task or self._connect(edge)):
                return Reach.OUT_OF_REACH
            edge.trying_since = now
        waited_s, failed_s = now - edge.trying_since, edge.trying_since - edge.failed_at
        if waited_s >= (0 if failed_s < RECENT_S else PATIENCE_AFTER_FAILURE_S if failed_s < math.inf else PATIENCE_S):
            return Reach.OUT_OF_REACH
        return Reach.STARTING if waited_s < HEAD_START_S else Reach.SLOW

    def visit(self, supplier: Peer, url: str, now: float) -> bool:
        """Say whether an edge is ready, and connect if it is not. That must cost tasks no link, and no patience."""
        if not (self._config.trusts(supplier) and self._config.edge_settings(url)):
            return False
        edge = self._edges.get(supplier.sign_key) or self._add(supplier, url)
        if not edge.task and len(self._open) < MAX_OPEN // 2:
            self._connect(edge)
            edge.used_at, edge.is_visit = now, True
        if edge.task and not edge.is_ready:
            edge.trying_since = min(edge.trying_since, now)
        return edge.is_ready

    def url_of(self, supplier: Peer) -> str:
        return self._edges[supplier.sign_key].url

    def carry(self, supplier: Peer, raw: bytes) -> None:
        if (edge := self._edges.get(supplier.sign_key)) and edge.link and edge.task:
            edge.link.publish(self._topics.to(supplier.name), raw)

    def notice(self, now: float) -> None:
        """Take in what has become of each link, before tasks are routed."""
        for edge in list(self._open):
            if edge.problem or now - edge.trying_since > GIVE_UP_S:
                self._fail(edge, now)
            elif edge.is_ready:
                edge.trying_since, edge.failed_at, edge.retry_s = math.inf, -math.inf, FIRST_RETRY_S

    def step(self, now: float) -> None:
        for edge in self._open:
            if edge.trying_since < math.inf:
                self._out.wake_at(now + TICK_S)
                if edge.up_at < math.inf:
                    self._attempts.ping(edge.lane, now)

    def tick(self, now: float) -> None:
        for edge in list(self._open):
            if in_use := self._attempts.in_use(edge.lane):
                edge.served_at = now
            idle = now - max(edge.used_at, edge.served_at) > IDLE_S and not in_use
            if idle or self._codec.is_revoked(edge.lane.supplier):
                self._close(edge)

    def closing(self, now: float) -> None:
        for edge in self._open:
            self._part(edge)

    def _add(self, supplier: Peer, url: str) -> EdgeLink:
        edge = EdgeLink(url, self._attempts.lane(supplier, True), self._turns, self._from_edge)
        self._edges[supplier.sign_key] = edge
        return edge

    def _part(self, edge: EdgeLink) -> None:
        """By `IDLE_S` after a task, its supplier has synced the receipt."""
        if self._turns.now - edge.served_at < IDLE_S:
            self.on_parting(edge.lane.supplier, edge.url)

    def _must_ask(self, edge: EdgeLink, offload: Offload, now: float) -> bool:
        """A link dies silently when its device moves on. Asking first costs a trip; a dead link, an attempt."""
        if offload.learnable and now - edge.lane.timed_at > TRIP_LIFE_S:  # Its outcome needs the trip's length.
            return True
        if now - edge.lane.heard_at < QUIET_S:
            return False
        moved = edge.cell and offload.cell and edge.cell.reveal() != offload.cell.reveal()
        return bool(moved or offload.attempts) or any(other.lane.silent for other in self._open)

    def _connect(self, edge: EdgeLink) -> bool:
        if len(self._open) >= MAX_OPEN:
            idle = [
                other
                for other in self._open
                if other.trying_since == math.inf and not self._attempts.in_use(other.lane)
            ]
            if not idle:
                return False
            self._close(min(idle, key=lambda other: other.used_at))
        settings = self._config.edge_settings(edge.url)
        assert settings
        edge.link = self._host.link(settings, self._topics)
        edge.task, self._open[edge] = self._life.spawn(edge.link.run([self._topics.inbox("supplier")], edge)), None
        self._out.counters["edge_connections"] += 1
        return True

    def _fail(self, edge: EdgeLink, now: float) -> None:
        """While tasks are there, the link goes on trying by itself, since their results may yet come."""
        if edge.is_visit:
            edge.problem = ""
            return self._close(edge)
        name, problem, edge.problem = edge.lane.supplier.name, edge.problem or "it does not answer", ""
        if edge.failed_at == -math.inf:
            self._out.warn(f"edge {name}", "cannot reach the edge of %s: %s", name, problem)
        edge.trying_since, edge.failed_at, edge.retry_at = math.inf, now, now + edge.retry_s
        edge.retry_s = min(2 * edge.retry_s, LAST_RETRY_S)
        if self._attempts.in_use(edge.lane):
            self._part(edge)
        else:
            self._close(edge)

    def _close(self, edge: EdgeLink) -> None:
        if edge.task:
            self._part(edge)
            edge.task.cancel()
        edge.task, edge.link, edge.up_at, edge.trying_since = None, None, math.inf, math.inf
        self._open.pop(edge, None)
