"""A device's side of the manager's market: asking for servers under a label, and asking again."""

import math
from collections import defaultdict
from collections.abc import Iterable

from hushmatch.agents.offloading.device.in_flight import InFlight
from hushmatch.agents.offloading.device.labeller import Label, Labeller
from hushmatch.agents.offloading.device.offloads import Offload
from hushmatch.agents.runtime.clock import Clock
from hushmatch.protocol import limits
from hushmatch.protocol.connection import Connection
from hushmatch.protocol.envelope import Envelope
from hushmatch.protocol.messages import Terms
from hushmatch.protocol.offloading.messages import Ask, Assignment, Requests, Table, Waiting
from hushmatch.protocol.sessions.member import Session

MANAGER_SILENT_S = 4 * limits.RESEND_S


class Requester:
    """`reasons` holds, for each kind, why the manager last said that it could not be served."""

    def __init__(
        self,
        in_flight: InFlight,
        labeller: Labeller,
        blocked: list[str],
        session: Session,
        connection: Connection,
        clock: Clock,
    ) -> None:
        self.reasons: dict[str, str] = {}
        self._in_flight, self._labeller, self._blocked = in_flight, labeller, blocked
        self._session, self._connection, self._clock = session, connection, clock
        self._repeat_at = self._unanswered_since = math.inf

    def joined(self, terms: Terms | None, now: float) -> None:
        self._labeller.start_session(bool(terms and terms.bidding))
        self._unanswered_since = math.inf
        if self._in_flight.waiting:
            self.ask(self._in_flight.waiting.values(), now, replace=True)

    def connected(self, now: float) -> None:
        self._repeat_at, self._unanswered_since = now, math.inf

    def step(self, now: float) -> None:
        unsent, waiting = self._in_flight.unsent, self._in_flight.waiting
        if not (unsent and self._session.joined) or self._connection.problem:
            return
        ready: list[Offload] = []
        clock_s = self._clock.now_s()
        room = limits.MAX_WAITING - len(waiting)
        for offload in unsent.values():
            if len(ready) >= room:
                break
            if offload.label is None:
                if not (labelled := self._labeller.label(offload.kind, offload.cell, now, clock_s)):
                    self._unanswered_since = min(self._unanswered_since, now)
                    continue
                offload.label, offload.fresh = labelled
                offload.learnable = offload.fresh
            ready.append(offload)
        self._labeller.charge()
        if ready:
            if not waiting:
                self._repeat_at = now + limits.RESEND_S
            for offload in ready:
                waiting[offload.id] = unsent.pop(offload.id)
            self.ask(ready, now, replace=False)

    def tick(self, now: float) -> None:
        if self._session.joined and now - self._unanswered_since > MANAGER_SILENT_S and not self._connection.problem:
            self._unanswered_since = math.inf
            self._session.rejoin(now)  # The manager may have come back under a new key.
        if self._in_flight.waiting and now >= self._repeat_at:
            self.ask(self._in_flight.waiting.values(), now, replace=True)

    def ask(self, offloads: Iterable[Offload], now: float, replace: bool) -> None:
        alike: defaultdict[tuple[str, Label | None, bool, tuple[str, ...], int], list[int]] = defaultdict(list)
        bidding = self._labeller.bidding  # Every request is then bid for on its own.
        for offload in offloads:
            key = offload.kind, offload.label, offload.fresh, offload.unwanted(), bidding and offload.id
            alike[key].append(offload.id)
            offload.fresh = False
        psi, blocked = self._labeller.psi, self._blocked
        asks = [
            Ask(kind=kind, psi=psi, table=label[0], label=label[1], fresh=fresh, avoid=[*blocked, *avoid], ids=ids)
            for (kind, label, fresh, avoid, _), ids in alike.items()
            if label
        ]
        self._session.tell(Requests(asks=asks, replace=replace))
        self._unanswered_since = min(self._unanswered_since, now)
        if replace:
            self._repeat_at = now + limits.RESEND_S

    def on_table(self, envelope: Envelope, table: Table) -> None:
        self._unanswered_since = math.inf
        self._labeller.take(table, envelope.received_at)

    def on_waiting(self, envelope: Envelope, waiting: Waiting) -> None:
        self._unanswered_since = math.inf
        if len(self.reasons) > limits.MAX_KINDS:
            self.reasons.clear()
        self.reasons[waiting.kind] = waiting.reason
        if waiting.reason == "no_server":  # A supplier that refuses is better than none.
            for offload in self._in_flight.waiting.values():
                offload.refused_by = ()

    def on_assignment(self, envelope: Envelope, assignment: Assignment) -> None:
        self._unanswered_since = math.inf
        for kind, edition in assignment.editions.items():
            self.reasons.pop(kind, None)
            self._labeller.note_edition(kind, edition, envelope.received_at)
