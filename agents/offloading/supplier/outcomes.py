"""What a supplier learns from: it times each task into a block, and reports the blocks to the manager."""

import math
from collections import defaultdict
from collections.abc import Mapping

from hushmatch.agents.offloading.supplier.bids import Bidding
from hushmatch.agents.offloading.supplier.reporter import Reporter
from hushmatch.agents.offloading.supplier.servers import Job, LiveServer
from hushmatch.agents.offloading.terms import AgreedTerms
from hushmatch.mechanisms.outcomes import BlockKey, price_reward, reliability_reward
from hushmatch.protocol import limits
from hushmatch.protocol.envelope import Envelope
from hushmatch.protocol.messages import Terms
from hushmatch.protocol.offloading.messages import NO_TABLE, Filed
from hushmatch.protocol.output import Output
from hushmatch.protocol.sessions.member import Session


class Outcomes:
    def __init__(
        self,
        reporter: Reporter,
        bidding: Bidding,
        epsilon_milli: int,
        terms: AgreedTerms,
        session: Session,
        out: Output,
    ) -> None:
        self._reporter, self._bidding, self._epsilon_milli = reporter, bidding, epsilon_milli
        self._terms, self._session, self._out = terms, session, out
        self._reported_at = -math.inf

    def started(self, jobs: list[Job]) -> None:
        if self._terms.bidding:
            return
        alike: defaultdict[tuple[int, int, LiveServer], list[Job]] = defaultdict(list)
        for job in jobs:
            alike[id(job.entry), job.epsilon_milli, job.server].append(job)
        for (_, device_milli, server), same in alike.items():
            entry = same[0].entry
            if device_milli and entry.table != NO_TABLE:
                epsilon_milli = min(device_milli, self._epsilon_milli)
                key = BlockKey(entry.kind, server.name, entry.table, entry.label, epsilon_milli)
            else:
                key = BlockKey(entry.kind, server.name, NO_TABLE, 0, self._epsilon_milli)
            began: dict[object, float] = {job: job.began_at for job in same}
            block = self._reporter.enter(key, self._terms.of(entry.kind), server.price, began)
            for job in same:
                job.block = block

    def finished(self, job: Job, now: float) -> None:
        failed = job.state == "failed"
        if failed and not job.wanted:  # The device gave up, which says nothing against the server.
            return
        if job.block:
            self._reporter.finish(job.block, job, now, failed)
        elif bidder := self._bidding.bidder:
            entry, terms = job.entry, self._terms.of(job.entry.kind)
            reliability = 0.0 if failed else reliability_reward(now - job.granted_at, terms)
            bidder.observe(entry.kind, entry.label, job.server.name, price_reward(job.server.price, terms), reliability)

    def note_epochs(self, epochs: Mapping[str, int], now: float) -> None:
        for kind, epoch in epochs.items():
            if self._reporter.note_epoch(kind, epoch, now, self._terms.of(kind)):
                self._out.wake_at(self._reporter.next_release_at())

    def joined(self, terms: Terms | None, now: float) -> None:
        self._reported_at = -math.inf

    def on_filed(self, envelope: Envelope, filed: Filed) -> None:
        if self._reporter.filed(filed.id):
            self._reported_at = -math.inf

    def tick(self, now: float) -> None:
        self._reporter.release(now)
        self._out.wake_at(self._reporter.next_release_at())

    def step(self, now: float) -> None:
        if self._reporter.unfiled and self._session.joined and now - self._reported_at >= limits.RESEND_S:
            self._reported_at = now
            self._session.tell(self._reporter.unfiled[0][1])
