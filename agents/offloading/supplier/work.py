"""Joins the offload's table to the supplier around it: its passes, handlers, outcomes and receipts."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial

from hushmatch.agents.offloading.supplier.handlers import HandlerRunner
from hushmatch.agents.offloading.supplier.hub_trip import HubTrip
from hushmatch.agents.offloading.supplier.outcomes import Outcomes
from hushmatch.agents.offloading.supplier.permits import Permits
from hushmatch.agents.offloading.supplier.servers import Handlers
from hushmatch.agents.runtime.calls.workers import Workers
from hushmatch.agents.runtime.ledger import DIRECT, HUB, Ledger
from hushmatch.agents.runtime.payloads import Payload
from hushmatch.agents.runtime.receipts.tabs import Tabs
from hushmatch.agents.runtime.store import Store
from hushmatch.agents.runtime.tracebacks import Tracebacks
from hushmatch.agents.runtime.turns import Turns
from hushmatch.protocol.connection import Connection
from hushmatch.protocol.envelope import Envelope
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.offloading.jobs import Job, Jobs, Permit
from hushmatch.protocol.offloading.memory import Memory
from hushmatch.protocol.offloading.messages import Tasks
from hushmatch.protocol.offloading.numbers import SEEN
from hushmatch.protocol.offloading.slots import Slots
from hushmatch.protocol.output import Output
from hushmatch.protocol.transfers.core import Transfers

IDLE_TAB_S = 300.0  # Devices come and go, and a direct one cannot be asked once it has left the edge.


class Work:
    def __init__(
        self,
        servers: Mapping[str, Slots],
        memory: Memory,
        handlers: Handlers,
        permits: Permits,
        outcomes: Outcomes,
        hub_trip: HubTrip,
        store: Store,
        ledger: Ledger,
        wall_s: Callable[[], float],
        workers: Workers,
        tracebacks: Tracebacks,
        connection: Connection,
        transfers: Transfers,
        turns: Turns,
        out: Output,
    ) -> None:
        self._servers, self._handlers, self._permits, self._outcomes = servers, handlers, permits, outcomes
        self._hub_trip, self._ledger, self._turns, self._out = hub_trip, ledger, turns, out
        self.runner = HandlerRunner(handlers, workers, tracebacks, out, self._yielded, self._ended)
        self.jobs = Jobs(servers, memory, self, partial(store.get, SEEN), connection, transfers, out)
        self.tabs = Tabs(self.jobs.undelivered, store, wall_s, out, IDLE_TAB_S)

    def permit(self, envelope: Envelope, tasks: Tasks) -> Permit | None:
        if permit := self._permits.permit(envelope, tasks):
            if permit.granted.kind not in self._handlers.get(tasks.server, ()):
                raise Violation("pass", "it is for a kind of task that the server does not run")
            if self._servers[tasks.server].price > permit.granted.terms.max_price:
                raise Violation("pass", "the server's price is now above its ceiling")
        return permit

    def run(self, jobs: list[Job]) -> None:
        first = jobs[0]
        if first.permit.granted.once:
            self._permits.use_up(first.account.device.sign_key, first.permit)
        # The trip from the device depends on where it is, so it counts only in outcomes that the device paid for.
        trip_us = (first.lesson.trip_us or 0) if first.direct and first.lesson else 0
        trip_s = min(trip_us / 1e6, first.permit.granted.terms.max_latency_ms / 1000)
        began_at = self._turns.now - (trip_s if first.direct else self._hub_trip.use())
        for job in jobs:
            job.began_at = began_at
        self._out.counters["tasks"] += len(jobs)
        self._outcomes.started(jobs, self._turns.now)
        device, lowest = first.account.device, min([job.id for job in jobs])
        self.tabs.cover(device, first.came_direct, len(jobs), first.server.price, self._turns.now, lowest=lowest)
        self._turns.once_stored(partial(self.runner.run, jobs))

    def cancel(self, job: Job) -> None:
        self.runner.cancel(job)

    def resume(self, job: Job) -> None:
        self.runner.resume(job)

    def step(self, now: float) -> None:
        """Note what is owed."""
        if finished := self.jobs.finished:
            owed: defaultdict[tuple[int, str, Slots, str, bool], list[int]] = defaultdict(list)
            for j in finished:
                owed[j.permit.round, j.account.device.name, j.server, j.permit.granted.kind, j.came_direct].append(j.id)
            finished.clear()
            for (round, device, server, kind, direct), ids in owed.items():
                self._ledger.receipt(round, device, server.name, kind, ids, server.price, DIRECT if direct else HUB)

    def _yielded(self, job: Job, part: Payload) -> None:
        self._time(job)
        self.jobs.yielded(job, *part)
        self._turns.soon()

    def _ended(self, job: Job) -> None:
        self._time(job)
        self.jobs.ended(job)
        self._turns.soon()

    def _time(self, job: Job) -> None:
        """A stream is timed to its first part. The rest goes at the pace of the device, and of the device's link."""
        if not (job.outflow and job.outflow.parts):
            job.time_s = self._turns.loop.time() - job.began_at
            self._outcomes.ended(job)
