"""A broker that lives inside one event loop, for tests and simulation."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

from paho.mqtt.client import topic_matches_sub

from hushmatch.broker.lines import Line, Way
from hushmatch.broker.link import Receiver
from hushmatch.protocol.topics import WILL

PACKET_HEAD_BYTES = 28  # This is about what MQTT and TLS add to a topic and a payload.

Fate = Callable[["MemoryLink", "MemoryLink", str, bytes], Sequence[float]]
"""Given a sender, a receiver, a topic and a payload: the delay of each copy that arrives."""

_matches = lru_cache(2**16)(topic_matches_sub)


class MemoryBroker:
    def __init__(self) -> None:
        self.fate: Fate = lambda sender, receiver, topic, payload: (0,)
        self.taps: list[Callable[[str, bytes], None]] = []  # Each sees every message, as a subscriber to `#` would.
        self.running = True
        self.lines: dict[str, Line] = {}  # An agent with no line here has an endless, instant one.
        self.max_payload_bytes = math.inf  # Larger messages vanish.
        self.edges: defaultdict[str, MemoryBroker] = defaultdict(_unstarted)  # These are suppliers' own, by URL.
        self._sent = 0
        self.subscribers: dict[MemoryLink, Sequence[str]] = {}
        self._routes: dict[str, list[MemoryLink]] = {}

    def link(self, name: str = "") -> MemoryLink:
        return MemoryLink(self, name)

    def stop(self) -> None:
        self.running = False
        for link in self.subscribers:
            link.broken.set()

    def start(self) -> None:
        self.running = True

    def subscribe(self, link: MemoryLink, subscriptions: Sequence[str]) -> None:
        self.subscribers.pop(link, None)
        if subscriptions:
            self.subscribers[link] = subscriptions
        self._routes.clear()

    def route(self, sender: MemoryLink, topic: str, payload: bytes) -> None:
        if len(payload) > self.max_payload_bytes:
            return
        for tap in self.taps:
            tap(topic, payload)
        if (links := self._routes.get(topic)) is None:
            links = [link for link, filters in self.subscribers.items() if any(_matches(f, topic) for f in filters)]
            self._routes[topic] = links
        for link in links:
            for delay_s in self.fate(sender, link, topic, payload):
                self.later(delay_s, link.deliver, topic, payload)

    def later(self, delay_s: float, callback: Callable[..., None], *arguments: object) -> None:
        if delay_s:
            self._sent += 1  # The loop's timers keep no order among equal times.
            asyncio.get_running_loop().call_later(delay_s + self._sent % 10**6 * 1e-12, callback, *arguments)
        else:
            asyncio.get_running_loop().call_soon(callback, *arguments)


def _unstarted() -> MemoryBroker:
    (broker := MemoryBroker()).stop()
    return broker


class MemoryLink:
    RETRY_S = 0.2

    def __init__(self, broker: MemoryBroker, name: str) -> None:
        self.name = name
        self.broken = asyncio.Event()
        self._broker = broker
        self._receiver: Receiver | None = None
        self._connections = 0

    def publish(self, topic: str, payload: bytes) -> None:
        if self._receiver and not self.broken.is_set():
            line = self._broker.lines.get(self.name)
            self._cross(line.up if line else None, partial(self._broker.route, self), topic, payload)

    def deliver(self, topic: str, payload: bytes) -> None:
        if self._receiver and not self.broken.is_set():
            line = self._broker.lines.get(self.name)
            self._cross(line.down if line else None, self._receiver.on_message, topic, payload)

    def _cross(self, way: Way | None, arrive: Callable[[str, bytes], None], topic: str, payload: bytes) -> None:
        """What is on a line when its connection ends is lost."""
        if not way:
            return arrive(topic, payload)

        def land(connection: int) -> None:
            if connection == self._connections:
                arrive(topic, payload)

        now = asyncio.get_running_loop().time()
        at = way.arrival(len(topic) + len(payload) + PACKET_HEAD_BYTES, now)
        self._broker.later(at - now, land, self._connections)

    async def run(self, subscriptions: Sequence[str], receiver: Receiver, will_topic: str = "") -> None:
        while True:
            if self._broker.running:
                self.broken.clear()
                self._broker.subscribe(self, subscriptions)
                self._receiver = receiver
                try:
                    receiver.on_link_up()
                    await self.broken.wait()
                finally:
                    self._receiver, self._connections = None, self._connections + 1
                    self._broker.subscribe(self, ())
                    if line := self._broker.lines.get(self.name):
                        line.empty()
                    if will_topic and self._broker.running:
                        self._broker.route(self, will_topic, WILL)
            receiver.on_link_down("the in-memory broker is stopped")
            await asyncio.sleep(self.RETRY_S)
