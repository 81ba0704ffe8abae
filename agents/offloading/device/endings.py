"""What follows an attempt's end: the caller's result or another try, the receipt, and what the chooser learns."""

import math
from collections import defaultdict

from hushmatch.agents.errors import HandlerError, TaskLost
from hushmatch.agents.offloading.device.books import Books
from hushmatch.agents.offloading.device.choosers import Choosers
from hushmatch.agents.offloading.device.in_flight import InFlight
from hushmatch.agents.offloading.device.log import OffloadLog
from hushmatch.agents.offloading.device.offloads import Offload, Result, twins_of
from hushmatch.agents.offloading.device.passes import PassKeeper
from hushmatch.agents.offloading.device.router import Router
from hushmatch.agents.runtime.failures import printable
from hushmatch.agents.runtime.payloads import Payload
from hushmatch.mechanisms.outcomes import price_reward, reliability_reward
from hushmatch.protocol import limits
from hushmatch.protocol.connection import Connection
from hushmatch.protocol.offloading.attempts import Address, Attempt, Attempts
from hushmatch.protocol.offloading.messages import Complaint
from hushmatch.protocol.output import Output
from hushmatch.protocol.sessions.member import Session

LEAST_OVERDUE_S = 0.05


class Endings:
    def __init__(
        self,
        in_flight: InFlight,
        attempts: Attempts[Offload],
        router: Router,
        choosers: Choosers,
        passes: PassKeeper,
        session: Session,
        connection: Connection,
        books: Books,
        log: OffloadLog | None,
        out: Output,
    ) -> None:
        self._in_flight, self._attempts, self._router, self._choosers = in_flight, attempts, router, choosers
        self._passes, self._session, self._connection = passes, session, connection
        self._books, self._log, self._out = books, log, out
        self._usual_s: dict[tuple[str, bool], float] = {}

    def succeeded(self, attempts: list[Attempt[Offload]], now: float) -> None:
        """They came in one message, so they have one route, server and price."""
        alike: defaultdict[Address, list[Attempt[Offload]]] = defaultdict(list)
        for attempt in attempts:
            alike[attempt.to].append(attempt)
        for to, same in alike.items():
            granted, supplier, server = to.ticket.granted, to.lane.supplier, same[0].server
            owed = min(same[0].price, granted.terms.max_price)  # The device agreed to no more than the ceiling.
            self._learn(to, same, owed, now)
            self._books.owe(to, same, owed)
            self._out.counters["offloads"] += len(same)
            if to.lane.direct:
                self._out.counters["direct_offloads"] += len(same)
            price, route = owed / limits.PRICE_SCALE, "direct" if to.lane.direct else "hub"
            for attempt in same:
                offload = attempt.work
                starts = offload.earlier + (1 if len(offload.attempts) == 1 else offload.starts)
                if self._log:
                    self._write_log(attempt, owed, min(now, attempt.flowed_at) - attempt.sent_at)
                self._in_flight.forget(offload, now)
                if not offload.future.done():  # Its caller resumes only after this turn's commit.
                    data = Payload(attempt.answer, True) if attempt.packed else attempt.answer
                    result = Result(data, supplier.owner, server, price, route, starts, now - offload.began_at)
                    offload.future.set_result(result)

    def flowed(self, attempt: Attempt[Offload], now: float) -> None:
        offload = attempt.work
        if attempt.flowed_at == math.inf:
            attempt.flowed_at, offload.most_attempts = now, 0
            for other in offload.attempts:
                if other not in twins_of(attempt):
                    self._attempts.close(other, now)
        if offload.on_flow:
            offload.on_flow()

    def setback(self, attempt: Attempt[Offload], now: float) -> None:
        offload, to, ending, failure = attempt.work, attempt.to, attempt.ending, attempt.failure
        if failure and failure.again == "never":
            error = HandlerError(
                f"{offload.kind!r} was rejected by {to.name}: {printable(failure.reason)}", rejected=True
            )
            return self._in_flight.fail(offload, error, now)
        if ending in ("busy", "refused", "stale") and not offload.is_flowing:
            twins = twins_of(attempt)
            for twin in twins:
                self._attempts.close(twin, now)
            offload.attempts = tuple(other for other in offload.attempts if other not in twins)
            if ending == "refused":
                self._blame(attempt)
                if not to.lane.direct:
                    self._passes.outdate(offload.kind, now)
        else:
            self._blame(attempt)
            self._out.counters["failovers"] += offload.starts < offload.most_attempts
        if failure:
            self._write_log(attempt, 0, math.inf)
            offload.failure = HandlerError(f"{offload.kind!r} failed at {to.name}: {printable(failure.reason)}")
            offload.form = offload.form._replace(alone=offload.form.alone or failure.alone)
        elif ending == "silent":
            self._out.warn(f"silent {to.name}", "is moving tasks away from %s, which is silent", to.name)
            if attempt.proven > limits.SILENT_POLLS:
                self._complain(attempt)
        if offload.starts < offload.most_attempts:
            self._router.again(offload)
        elif offload.is_flowing:
            if ending != "silent" or to.lane.direct or attempt.proven > limits.SILENT_POLLS:
                lost = TaskLost(f"{to.name} stopped, restarted or went silent in the middle of {offload.kind!r}")
                self._in_flight.fail(offload, offload.failure if failure and offload.failure else lost, now)
        elif offload.failure and not offload.awaited:
            self._in_flight.fail(offload, offload.failure, now)
        elif all(other.ending == "lost" for other in offload.attempts):
            self._in_flight.fail(offload, offload.lost(), now)

    def abandoned(self, offload: Offload, now: float) -> None:
        """Its caller waits no longer. A server that has had it for much longer than usual counts as failing."""
        attempt = offload.awaited
        if not attempt or offload.is_flowing or (self._connection.problem and not attempt.to.lane.direct):
            return
        lane, waited_s = attempt.to.lane, now - attempt.sent_at
        trip_s = lane.trip_s if lane.direct else self._connection.round_trip_s
        if waited_s > max(LEAST_OVERDUE_S, 4 * trip_s, 2 * self._usual_s.get((offload.kind, lane.direct), 0)):
            self._blame(attempt)
            self._write_log(attempt, 0, math.inf)
        if not lane.direct and 1000 * waited_s >= attempt.to.ticket.granted.terms.max_latency_ms:
            self._complain(attempt)

    def _learn(self, to: Address, attempts: list[Attempt[Offload]], price: int, now: float) -> None:
        """On the hub only the supplier's own time counts, since the device's link depends on where the device is."""
        granted, direct, psi = to.ticket.granted, to.lane.direct, self._choosers.psi
        by_cell: defaultdict[int | None, list[tuple[float, int]]] = defaultdict(list)
        for attempt in attempts:
            if direct:
                by_cell[attempt.work.cell.reveal() if attempt.work.cell else None].append(
                    (min(now, attempt.flowed_at) - attempt.sent_at, attempt.crowd)
                )
            elif not attempt.continued:
                by_cell[None].append((attempt.time_s, attempt.crowd))
        for cell, times in by_cell.items():
            count = len(times)
            time_s, alone_s = sum([t for t, _ in times]) / count, sum([t / crowd for t, crowd in times]) / count
            reward = psi * price_reward(price, granted.terms) + (1 - psi) * max(
                0.0, reliability_reward(alone_s, granted.terms)
            )
            if direct:
                self._choosers.direct(granted.kind).succeeded(to.name, cell, reward, time_s, count)
            else:
                self._choosers.hub(granted.kind).succeeded(to.name, reward, time_s, count)
            key = granted.kind, direct
            self._usual_s[key] = 0.75 * self._usual_s.get(key, time_s) + 0.25 * time_s
        self._choosers.changed(granted.kind, direct)

    def _blame(self, attempt: Attempt[Offload]) -> None:
        kind, direct = attempt.work.kind, attempt.to.lane.direct
        if direct or (not attempt.continued and (attempt.ending != "silent" or attempt.proven > limits.SILENT_POLLS)):
            self._choosers.of(kind, direct).failed(attempt.to.name)
            self._choosers.changed(kind, direct)

    def _complain(self, attempt: Attempt[Offload]) -> None:
        self._session.tell(Complaint(kind=attempt.work.kind, server=attempt.to.name))

    def _write_log(self, attempt: Attempt[Offload], price: int, latency_s: float) -> None:
        if self._log and (context := attempt.work.context):
            terms = attempt.to.ticket.granted.terms
            rewards = price_reward(price, terms) if latency_s < math.inf else 0.0, reliability_reward(latency_s, terms)
            try:
                self._log.write(context.reveal(), attempt.to.lane.supplier.owner, attempt.to.server, *rewards)
            except OSError as error:
                self._out.warn("log", "cannot write its offload log: %s", error)
