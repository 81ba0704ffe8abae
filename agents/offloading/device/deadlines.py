"""Ends each offload at its deadline, with the error that names the cause."""

import math

from hushmatch.agents import errors
from hushmatch.agents.offloading.device.in_flight import InFlight
from hushmatch.agents.offloading.device.offloads import Offload
from hushmatch.agents.offloading.device.requests import Requester
from hushmatch.agents.offloading.device.results import ResultTaker
from hushmatch.agents.offloading.device.tasks import TaskSender
from hushmatch.agents.offloading.terms import AgreedTerms
from hushmatch.agents.runtime.turns import Turns
from hushmatch.protocol import limits
from hushmatch.protocol.connection import Connection
from hushmatch.protocol.errors import HushmatchError
from hushmatch.protocol.output import Output
from hushmatch.protocol.sessions.member import Session

TICK_S = 0.125


class Deadlines:
    def __init__(
        self,
        in_flight: InFlight,
        requester: Requester,
        sender: TaskSender,
        results: ResultTaker,
        terms: AgreedTerms,
        session: Session,
        connection: Connection,
        turns: Turns,
        out: Output,
    ) -> None:
        self._in_flight, self._requester, self._sender, self._results = in_flight, requester, sender, results
        self._terms, self._session, self._connection, self._turns, self._out = terms, session, connection, turns, out
        self._earliest_at = math.inf

    def watch(self, deadline_at: float, now: float) -> None:
        if deadline_at < self._earliest_at:
            self._earliest_at = deadline_at
            self._out.wake_at(min(deadline_at, now + TICK_S))

    def tick(self, now: float) -> None:
        offloads = self._in_flight.offloads
        if now >= self._earliest_at - 1e-3:
            for offload in [offload for offload in offloads.values() if offload.deadline_at <= now + 1e-3]:
                self._expire(offload, now)
            self._earliest_at = min((offload.deadline_at for offload in offloads.values()), default=math.inf)
        if offloads:
            self._out.wake_at(now + min(TICK_S, max(0.01, self._earliest_at - now)))
        else:
            self._earliest_at = math.inf

    def _expire(self, offload: Offload, now: float) -> None:
        if outage := self._turns.storage_problem or self._connection.outage():
            return self._in_flight.fail(offload, outage)
        if not (grant := next((grant for grant in offload.grants if not grant.given_up), None)):
            return self._in_flight.fail(offload, self._why_unserved(offload, now))
        if 1000 * (now - grant.sent_at) >= self._terms.of(offload.kind).max_latency_ms:
            self._sender.complain(grant)
        late = f"{offload.kind!r} was still with {grant.supplier.name}/{grant.server} at the deadline"
        self._results.fail(offload, grant, errors.DeadlineExceeded(late))

    def _why_unserved(self, offload: Offload, now: float) -> HushmatchError:
        kind, reason = offload.kind, self._requester.reasons.get(offload.kind)
        if offload.avoid:
            return errors.TaskLost(
                f"{offload.avoid[-1]} restarted or went silent with {kind!r}, and no other supplier took it"
            )
        if not self._session.joined or now - self._session.coordinator_heard_at > 2 * limits.RESEND_S:
            return errors.ManagerUnreachable("the manager did not answer; start it with `hushmatch run`")
        if reason == "unknown_kind":
            return errors.UnknownKind(f"no supplier offers tasks of the kind {kind!r}")
        if reason == "no_server":
            return errors.NoServer(f"no server for {kind!r} is up, or this device blocks those that are")
        if reason == "busy":
            return errors.Busy(f"every server for {kind!r} stayed busy until the deadline")
        return errors.DeadlineExceeded(f"{kind!r} was not given a server before the deadline")
