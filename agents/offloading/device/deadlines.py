"""Ends each offload at its deadline, with the error that names the cause."""

import math

from hushmatch.agents import errors
from hushmatch.agents.offloading.device.endings import Endings
from hushmatch.agents.offloading.device.in_flight import InFlight
from hushmatch.agents.offloading.device.offloads import Offload
from hushmatch.agents.offloading.device.passes import PassKeeper
from hushmatch.agents.runtime.turns import Turns
from hushmatch.protocol import limits
from hushmatch.protocol.connection import Connection
from hushmatch.protocol.errors import HushmatchError
from hushmatch.protocol.output import Output
from hushmatch.protocol.sessions.member import Session

LEAST_GAP_S = 0.01


class Deadlines:
    def __init__(
        self,
        in_flight: InFlight,
        endings: Endings,
        passes: PassKeeper,
        session: Session,
        connection: Connection,
        turns: Turns,
        out: Output,
    ) -> None:
        self._in_flight, self._endings, self._passes, self._session = in_flight, endings, passes, session
        self._connection, self._turns, self._out = connection, turns, out
        self._earliest_at = math.inf

    def watch(self, deadline_at: float) -> None:
        if deadline_at < self._earliest_at:
            self._earliest_at = deadline_at
            self._out.wake_at(deadline_at)

    def tick(self, now: float) -> None:
        offloads = self._in_flight.offloads
        if now >= self._earliest_at - 1e-3 or not offloads:
            for offload in [offload for offload in offloads if offload.deadline_at <= now + 1e-3]:
                error = self._turns.storage_problem or self._why(offload, now)
                self._endings.abandoned(offload, now)
                self._in_flight.fail(offload, error, now)
            self._earliest_at = min((offload.deadline_at for offload in offloads), default=math.inf)
        self._out.wake_at(max(self._earliest_at, now + LEAST_GAP_S))

    def _why(self, offload: Offload, now: float) -> HushmatchError:
        kind, awaited, outage = offload.kind, offload.awaited, self._connection.outage()
        if awaited and (awaited.to.lane.direct or not outage):
            return errors.DeadlineExceeded(f"{kind!r} was still with {awaited.to.name} at the deadline")
        if offload.failure:
            return offload.failure
        if outage and offload.obstacle != "busy":
            return outage
        if offload.attempts:
            supplier = offload.attempts[-1].to.lane.supplier.name
            return errors.TaskLost(
                f"{supplier} restarted or went silent with {kind!r}, and no other supplier finished it"
            )
        if offload.obstacle == "busy":
            return errors.Busy(f"every server for {kind!r} stayed busy until the deadline")
        reason = self._passes.reasons.get(kind)
        away = not self._session.joined or now - self._session.coordinator_heard_at > 2 * limits.RESEND_S
        if away and not offload.obstacle:
            return errors.ManagerUnreachable("the manager did not answer; start it with `hushmatch run`")
        if reason == "unknown_kind":
            return errors.UnknownKind(f"no supplier offers tasks of the kind {kind!r}")
        if reason == "no_server" or offload.obstacle:
            return errors.NoServer(f"no server for {kind!r} is up, or this device blocks those that are")
        return errors.DeadlineExceeded(f"{kind!r} was not given a server before the deadline")
