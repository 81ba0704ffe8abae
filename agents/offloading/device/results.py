"""Takes in what suppliers return, notes what is owed, and gives each caller its result."""

import math
from collections import defaultdict

from hushmatch.agents.errors import HandlerError
from hushmatch.agents.offloading.device.in_flight import InFlight
from hushmatch.agents.offloading.device.log import OffloadLog
from hushmatch.agents.offloading.device.offloads import Grant, Offload, Result
from hushmatch.agents.offloading.terms import AgreedTerms
from hushmatch.agents.runtime.failures import printable
from hushmatch.agents.runtime.ledger import Ledger
from hushmatch.mechanisms.outcomes import price_reward, reliability_reward
from hushmatch.protocol import limits, transfer
from hushmatch.protocol.envelope import Envelope
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.messages import Chunk
from hushmatch.protocol.offloading.messages import Failure, Results
from hushmatch.protocol.output import Output


class ResultTaker:
    def __init__(
        self, in_flight: InFlight, terms: AgreedTerms, ledger: Ledger, log: OffloadLog | None, out: Output
    ) -> None:
        self._in_flight, self._terms, self._ledger, self._log, self._out = in_flight, terms, ledger, log, out

    def on_results(self, envelope: Envelope, results: Results) -> None:
        supplier, now = envelope.sender, envelope.received_at
        if not len(results.ids) == len(results.sizes) == len(results.data):
            raise Violation("malformed", "results do not pair up with their ids")
        whole = []
        for id, size, data in zip(results.ids, results.sizes, results.data, strict=True):
            if not (placed := self._in_flight.heard_of(supplier, id)):
                continue
            if transfer.is_whole(size, data):
                whole.append((*placed, data))
            elif placed[0].announced is None or placed[0].announced[0] is not supplier:
                placed[0].announced = supplier, results.server, results.price
                self._in_flight.downloads.start(supplier, id, size, now)
        self._succeed(whole, results.server, results.price, now)

    def on_chunk(self, envelope: Envelope, chunk: Chunk) -> None:
        placed = self._in_flight.heard_of(envelope.sender, chunk.id)
        data = self._in_flight.downloads.receive(envelope.sender, chunk, envelope.received_at)
        if placed and data is not None and (announced := placed[0].announced):
            self._succeed([(*placed, data)], *announced[1:], envelope.received_at)

    def on_failure(self, envelope: Envelope, failure: Failure) -> None:
        if placed := self._in_flight.heard_of(envelope.sender, failure.id):
            offload, grant = placed
            where = f"{grant.supplier.name}/{grant.server}"
            self.fail(offload, grant, HandlerError(f"{offload.kind!r} failed at {where}: {printable(failure.reason)}"))

    def fail(self, offload: Offload, grant: Grant, error: BaseException) -> None:
        """End an offload through the fault of the server that had it."""
        self._write_log(offload, grant, 0, math.inf)
        self._in_flight.fail(offload, error)

    def _succeed(self, finished: list[tuple[Offload, Grant, bytes]], server: str, price: int, now: float) -> None:
        counts: defaultdict[tuple[Grant, str, int], int] = defaultdict(int)
        for offload, grant, data in finished:
            if offload.id not in self._in_flight.offloads:
                continue
            owed = min(price, self._terms.of(offload.kind).max_price)  # The device agreed to no more than the ceiling.
            counts[grant, offload.kind, owed] += 1
            if self._log:
                self._write_log(offload, grant, owed, now - grant.sent_at)
            self._in_flight.forget(offload)
            if not offload.future.done():  # Its caller resumes only after this turn's commit.
                offload.future.set_result(Result(data, grant.supplier.owner, server, owed / limits.PRICE_SCALE))
        for (grant, kind, owed), count in counts.items():
            self._ledger.receipt(grant.round, grant.supplier.name, server, kind, count, owed)
            self._out.counters["offloads"] += count

    def _write_log(self, offload: Offload, grant: Grant, price: int, latency_s: float) -> None:
        if self._log and offload.context:
            terms = self._terms.of(offload.kind)
            rewards = price_reward(price, terms) if latency_s < math.inf else 0.0, reliability_reward(latency_s, terms)
            try:
                self._log.write(offload.context.reveal(), grant.supplier.owner, grant.server, *rewards)
            except OSError as error:
                self._out.warn("log", "cannot write its offload log: %s", error)
