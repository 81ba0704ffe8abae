"""Devices' requests that have no server yet. Devices take turns, so that a busy one cannot crowd out the rest."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from hushmatch.agents.offloading.manager.offers import Offers
from hushmatch.protocol import limits
from hushmatch.protocol.envelope import Codec, Envelope, Peer
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.messages import Goodbye
from hushmatch.protocol.offloading.messages import Ask, Requests
from hushmatch.protocol.output import Output


@dataclass(slots=True)
class Queue:
    device: Peer
    asks: list[Ask] = field(default_factory=list)
    expires_at: float = 0.0


class Queues:
    def __init__(self, offers: Offers, codec: Codec, out: Output) -> None:
        self._offers, self._codec, self._out = offers, codec, out
        self._queues: dict[str, Queue] = {}

    def __bool__(self) -> bool:
        return bool(self._queues)

    def asks(self) -> Iterator[tuple[str, Ask]]:
        return ((device, ask) for device, queue in self._queues.items() for ask in queue.asks)

    def on_requests(self, envelope: Envelope, requests: Requests) -> None:
        device, now = envelope.sender, envelope.received_at
        queue = self._queues.setdefault(device.name, Queue(device))
        asks = [ask for ask in requests.asks if ask.ids]
        asks = asks if requests.replace else queue.asks + asks
        if sum(len(ask.ids) for ask in asks) > 2 * limits.MAX_WAITING:
            raise Violation("flood", f"{device.name} has too many requests waiting")
        queue.device, queue.asks, queue.expires_at = device, asks, now + limits.WAITING_S
        fleet = self._offers.current(now).fleet
        for kind, able in {ask.kind: bool(fleet.able(ask)) for ask in requests.asks}.items():
            if requests.replace or not able:
                self._out.send(device, self._offers.why_waiting(kind, able))

    def on_goodbye(self, envelope: Envelope, goodbye: Goodbye) -> None:
        self._queues.pop(envelope.sender.name, None)

    def remove(self, device: str, served: set[int]) -> None:
        """Drop what was served, and send the device to the back of the line with whatever is left."""
        if queue := self._queues.pop(device, None):
            queue.asks = [
                ask.model_copy(update={"ids": [id for id in ask.ids if id not in served]})
                for ask in queue.asks
                if not served.issuperset(ask.ids)
            ]
            if queue.asks:
                self._queues[device] = queue

    def tick(self, now: float) -> None:
        self._queues = {
            name: queue
            for name, queue in self._queues.items()
            if queue.expires_at > now and not self._codec.is_revoked(queue.device)
        }
