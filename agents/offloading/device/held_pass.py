"""A pass as its device holds it: checked, and cut down to the servers that the device may use."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from hushmatch.agents.offloading.device.config import DeviceConfig
from hushmatch.protocol import limits
from hushmatch.protocol.envelope import Codec, Peer
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.hashing import root_from
from hushmatch.protocol.offloading.attempts import Address
from hushmatch.protocol.offloading.messages import Contact, Edge, Order, Pass, Passes, Ticket
from hushmatch.protocol.output import Output
from hushmatch.protocol.rounds.history import History


@dataclass(slots=True, eq=False)
class Place:
    """A server in a pass. `edge` is the URL of its supplier's broker, if this device may go there."""

    name: str
    supplier: Peer
    server: str
    score: float
    slots: int
    ack: bytes
    edge: str
    position: tuple[float, ...] | None


@dataclass(slots=True, eq=False)
class HeldPass:
    """`places` are in the pass's order. `clock_s` is when it came, on the ledger's clock."""

    granted: Pass
    order: Order
    proof: list[bytes]
    round: int
    message: Passes
    clock_s: float
    places: dict[str, Place]
    edgeless: frozenset[str]
    addresses: dict[object, Address] = field(default_factory=dict)

    @property
    def has_edges(self) -> bool:
        return len(self.edgeless) < len(self.places)

    def ticket(self, place: Place) -> Ticket:
        return Ticket(granted=self.granted, proof=self.proof, commit=self.message.commit, ack=place.ack)

    def alone(self) -> Passes:
        """Its message, without the other passes."""
        kind, maps = self.granted.kind, self.message.maps
        own = {"passes": [self.granted], "proofs": [self.proof], "orders": [self.order]}
        return self.message.model_copy(update=own | {"maps": {kind: maps[kind]} if kind in maps else {}})


class PassReader:
    def __init__(self, config: DeviceConfig, codec: Codec, history: History, out: Output) -> None:
        self._config, self._codec, self._history, self._out = config, codec, history, out
        self._edge = lru_cache(1024)(self._read_edge)

    def read(self, message: Passes, clock_s: float) -> list[HeldPass]:
        header, _ = self._history.verified(message.commit)
        orders = {order.hash(): order for order in message.orders if len(order.servers) == len(order.scores)}
        if len(message.proofs) != len(message.passes):
            raise Violation("record", "the passes and proofs do not pair up")
        contacts = {supplier.name: (supplier, contact) for supplier, contact in self._usable(message.suppliers)}
        held = []
        for granted, proof in zip(message.passes, message.proofs, strict=True):
            if (
                granted.device != self._codec.me.name
                or granted.order not in orders
                or root_from(granted.leaf(), proof) != header.outcome
            ):
                raise Violation("record", "a pass is not part of the committed round")
            order, places = orders[granted.order], {}
            for name, score in zip(order.servers, order.scores, strict=True):
                owner, _, server = name.partition("/")
                if owner in contacts and server in contacts[owner][1].slots:
                    places[name] = self._place(name, server, score, *contacts[owner])
            edgeless = frozenset(name for name, place in places.items() if not place.edge)
            held.append(HeldPass(granted, order, proof, header.round, message, clock_s, places, edgeless))
        return held

    def _usable(self, contacts: list[Contact]) -> Iterator[tuple[Peer, Contact]]:
        for contact in contacts:
            supplier = self._codec.peer(contact.credential)
            if supplier.role == "supplier" and not self._config.blocks(supplier):
                yield supplier, contact

    def _place(self, name: str, server: str, score: int, supplier: Peer, contact: Contact) -> Place:
        edge = self._edge(supplier, contact.edge) if contact.edge else None
        steps = edge.positions.get(server, ()) if edge else ()
        position = (
            tuple(step / limits.POINT_STEPS for step in steps) if len(steps) == len(self._config.features) else None
        )
        url = edge.url if edge else ""
        return Place(
            name, supplier, server, score / limits.SCORE_SCALE, contact.slots[server], contact.ack, url, position
        )

    def _read_edge(self, supplier: Peer, signed: bytes) -> Edge | None:
        if not self._config.trusts(supplier):
            self._out.note("will not use the edge of %s, which its `direct` does not list", supplier.name)
            return None
        with contextlib.suppress(Violation):
            if self._config.edge_settings((edge := Edge.read(signed, supplier.sign_key)).url):
                return edge
        self._out.warn(
            f"edge {supplier.name}", "will not use the edge of %s; `hushmatch doctor` says why", supplier.name
        )
        return None
