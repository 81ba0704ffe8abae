"""Gets a device's tasks to their suppliers: sending, polling, and moving on from one that is silent."""

import math
from collections import defaultdict

from hushmatch.agents.offloading.device.in_flight import InFlight
from hushmatch.agents.offloading.device.offloads import REFUSALS, Grant, Offload
from hushmatch.protocol import limits
from hushmatch.protocol.batching import batches
from hushmatch.protocol.connection import Connection
from hushmatch.protocol.envelope import Envelope
from hushmatch.protocol.messages import Fetch
from hushmatch.protocol.offloading.messages import Complaint, Poll, Progress, Tasks
from hushmatch.protocol.output import Output
from hushmatch.protocol.sessions.member import Session


class TaskSender:
    def __init__(
        self, in_flight: InFlight, outcome_epsilon_milli: int, session: Session, connection: Connection, out: Output
    ) -> None:
        self._in_flight, self._epsilon_milli = in_flight, outcome_epsilon_milli
        self._session, self._connection, self._out = session, connection, out

    def send(self, grant: Grant, offloads: list[Offload], now: float) -> None:
        grant.polled_at = now
        deadline_ms = max(0, math.ceil(1000 * (max(offload.deadline_at for offload in offloads) - now)))
        learn = {offload.id for offload in offloads if offload.learning_at is grant.supplier}
        for ids, sizes, data, size in batches({offload.id: offload.data for offload in offloads}):
            tasks = Tasks(
                commit=grant.commit,
                ids=ids,
                sizes=sizes,
                data=data,
                deadline_ms=deadline_ms,
                learn=[id for id in ids if id in learn],
                epsilon=self._epsilon_milli,
            )
            self._out.send(grant.supplier, tasks, size)
        self._in_flight.confirm(grant.supplier)

    def complain(self, grant: Grant) -> None:
        self._session.tell(Complaint(supplier=grant.supplier.name, server=grant.server))

    def on_fetch(self, envelope: Envelope, fetch: Fetch) -> None:
        if placed := self._in_flight.heard_of(envelope.sender, fetch.id):
            self._out.send_chunks(envelope.sender, fetch, placed[0].data)

    def on_progress(self, envelope: Envelope, progress: Progress) -> None:
        in_flight = self._in_flight
        missing: defaultdict[Grant, list[Offload]] = defaultdict(list)
        for id in progress.ids:
            if not (placed := in_flight.heard_of(envelope.sender, id)) or placed[1].round != progress.round:
                continue
            offload, grant = placed
            if progress.state == "missing":
                missing[grant].append(offload)
            elif progress.state != "running":
                in_flight.withdraw(offload, grant)
                offload.learning_at = None
                if progress.state == "refused":
                    self._refused(offload, grant)
                if not grant.given_up:
                    in_flight.ask_again(offload, avoid=grant.supplier.name if progress.state == "lost" else None)
        for grant, offloads in missing.items():
            self.send(grant, offloads, envelope.received_at)

    def tick(self, now: float) -> None:
        due = [grant for grant in self._in_flight.grants.values() if now - grant.polled_at >= limits.RESEND_S]
        for grant in due:
            grant.polled_at = grant.probed_at = now
            self._out.send(grant.supplier, Poll(commit=grant.commit, ids=list(grant.ids)))
        if due:
            self._connection.probe(now)

    def echoed(self, sent_at: float, now: float) -> None:
        for grant in [grant for grant in self._in_flight.grants.values() if grant.probed_at == sent_at]:
            grant.probed_at, grant.silent_polls = None, grant.silent_polls + 1
            if grant.silent_polls > limits.SILENT_POLLS and not grant.given_up:
                grant.given_up = True  # It is still polled, since its result is as good as any if it comes first.
                name = grant.supplier.name
                self._out.warn(f"silent {name}", "is moving tasks away from %s/%s, which is silent", name, grant.server)
                self.complain(grant)
                for id in grant.ids:
                    self._in_flight.ask_again(self._in_flight.offloads[id], avoid=name)

    def connected(self, now: float) -> None:
        for grant in self._in_flight.grants.values():
            grant.silent_polls, grant.probed_at = 0, None

    def _refused(self, offload: Offload, grant: Grant) -> None:
        name = grant.supplier.name
        if grant.given_up:  # The task never ran there, so the supplier may have it after all.
            offload.avoid = tuple(other for other in offload.avoid if other != name)
        offload.refused_by = (*offload.refused_by[-63:], name)
        if offload.refused_by.count(name) == REFUSALS:
            self.complain(grant)
