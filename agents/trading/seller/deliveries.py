"""A seller's side of each delivery: collecting the data, and offering it until the buyer answers."""

import asyncio
import math
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from hushmatch.agents.runtime.calls.call import Failed
from hushmatch.agents.runtime.calls.workers import Workers
from hushmatch.agents.runtime.ledger import Ledger
from hushmatch.agents.runtime.life import Life
from hushmatch.agents.runtime.payloads import Payload, encode
from hushmatch.agents.runtime.store import Store
from hushmatch.agents.runtime.tracebacks import Tracebacks
from hushmatch.agents.runtime.turns import Turns
from hushmatch.agents.trading.seller.books import Books
from hushmatch.agents.trading.seller.collectors import Collectors
from hushmatch.protocol import limits
from hushmatch.protocol.connection import Connection
from hushmatch.protocol.envelope import Codec, Envelope, Peer
from hushmatch.protocol.messages import Fetch
from hushmatch.protocol.output import Output
from hushmatch.protocol.records import Shelf, Urgency
from hushmatch.protocol.trading.messages import Deliver, Listing, Receipt
from hushmatch.protocol.transfers.uploads import Uploads

MAX_UNANSWERED = 4096  # One buyer may leave this many deliveries unanswered.
KEEP_OFFERING_S = 3600.0  # A delivery is offered this long past its task's deadline, in case the buyer was down.
SLOWEST_RESEND_S = 8.0


class Collected(NamedTuple):
    """`data` is None if the collector failed."""

    credential: bytes
    commit: bytes
    round: int
    task: str
    name: str
    price: int
    data: bytes | None
    expires_s: float
    packed: bool = False


UNANSWERED = Shelf("outgoing", int, Collected)


@dataclass(slots=True, repr=False)
class Outgoing:
    collected: Collected
    offered_at: float = -math.inf
    wait_s: float = limits.RESEND_S


class Deliveries:
    def __init__(
        self,
        collectors: Collectors,
        first_id: int,
        books: Books,
        store: Store,
        ledger: Ledger,
        workers: Workers,
        tracebacks: Tracebacks,
        codec: Codec,
        connection: Connection,
        uploads: Uploads,
        life: Life,
        turns: Turns,
        out: Output,
    ) -> None:
        self._collectors, self._last_id, self._store, self._ledger = collectors, first_id, store, ledger
        self._workers, self._tracebacks, self._codec, self._connection = workers, tracebacks, codec, connection
        self._life, self._turns, self._out, self._uploads = life, turns, out, uploads
        self._outgoing = {id: Outgoing(collected) for id, collected in store.items(UNANSWERED)}
        self._owed = Counter(outgoing.collected.credential for outgoing in self._outgoing.values())
        self._books, self._collecting = books, 0

    def begin(self, buyer: Peer, listing: Listing, round: int, signed_commit: bytes) -> None:
        if self._owed[buyer.credential] >= MAX_UNANSWERED:
            self._out.warn(f"owed {buyer.name}", "sends %s nothing more until it answers what it has", buyer.name)
        elif not self._codec.is_revoked(buyer):
            self._owed[buyer.credential] += 1
            self._collecting += 1
            self._life.spawn(self._deliver(buyer, listing, round, signed_commit))

    def on_fetch(self, envelope: Envelope, fetch: Fetch) -> None:
        if collected := self._owed_to(envelope.sender, fetch.id):
            self._uploads.answer(envelope, fetch, collected.data or b"")

    def on_receipt(self, envelope: Envelope, receipt: Receipt) -> None:
        stored = set(receipt.stored)
        for id in (*receipt.stored, *receipt.refused):
            if sold := self._owed_to(envelope.sender, id):
                if id in stored:
                    self._out.counters["deliveries"] += 1
                    self._books.sold(envelope.sender, id, sold.round, sold.task, sold.name, sold.price)
                self._drop(id)

    def tick(self, now: float) -> None:
        clock_s = self._ledger.clock.now_s()
        for id, outgoing in list(self._outgoing.items()):
            collected = outgoing.collected
            if self._codec.is_revoked(buyer := self._codec.peer(collected.credential)):
                self._drop(id)
            elif collected.expires_s < clock_s:
                self._drop(id)
                if collected.data is not None:
                    offered_for_s = clock_s - collected.expires_s + KEEP_OFFERING_S + limits.MAX_DEADLINE_S
                    self._books.unanswered(buyer, id, collected.price, offered_for_s)
            elif now >= outgoing.offered_at + outgoing.wait_s and not self._connection.problem:
                path = self._out.path(buyer)
                if now >= outgoing.offered_at + path.resend_s(now):
                    outgoing.wait_s = min(1.5 * outgoing.wait_s, SLOWEST_RESEND_S)
                    self._offer(id, now, repeated=True)
        if self._outgoing:
            self._out.wake_at(now + limits.HEARTBEAT_S)

    def working(self, now: float) -> bool:
        return bool(self._collecting) or any(path.is_moving(now) for path in self._uploads.backlogs)

    def busy(self, now: float) -> bool:
        """Wait for receipts that should be on their way."""
        return any(o.wait_s == limits.RESEND_S for o in self._outgoing.values())

    async def _deliver(self, buyer: Peer, listing: Listing, round: int, signed_commit: bytes) -> None:
        datum = await self._collect(buyer, listing)
        data, packed = datum or (None, False)
        self._collecting -= 1
        self._last_id += 1
        expires_s = self._ledger.clock.save() + listing.deliver_ms / 1000 + KEEP_OFFERING_S
        collected = Collected(
            buyer.credential, signed_commit, round, listing.id, listing.name, listing.price, data, expires_s, packed
        )
        self._store.put(UNANSWERED, self._last_id, collected, Urgency.WRITTEN)
        self._outgoing[self._last_id] = Outgoing(collected)
        self._offer(self._last_id, now := self._turns.loop.time(), repeated=False)
        self._books.offered(buyer, self._last_id, listing.price, now)
        self._out.wake_at(now + limits.RESEND_S)
        self._turns.soon()

    async def _collect(self, buyer: Peer, listing: Listing) -> Payload | None:
        collector = self._collectors.find(buyer.name, listing.name)
        assert collector is not None
        try:
            async with asyncio.timeout(listing.deliver_ms / 1000):
                outcome = await self._workers.run(collector, encode([vars(listing), buyer.name], "a task"))
        except TimeoutError:
            outcome = Failed("it had not finished within the task's deliver_within_s", "")
        if isinstance(outcome, Payload):
            return outcome
        self._out.counters["collector_errors"] += 1
        self._tracebacks.report(f"a collector for {listing.name!r}", outcome)
        return None

    def _offer(self, id: int, now: float, repeated: bool) -> None:
        self._outgoing[id].offered_at, collected = now, self._outgoing[id].collected
        path, payloads = self._out.path(self._codec.peer(collected.credential)), {id: collected.data or b""}
        [(_, [size], [inline], _)] = self._uploads.batches(path, payloads, now, payloads if repeated else ())
        deliver = Deliver(
            id=id,
            commit=collected.commit,
            task=collected.task,
            failed=collected.data is None,
            packed=collected.packed,
            size=size,
            data=inline,
        )
        self._out.send(path.peer, deliver, len(inline) + len(collected.commit) + 128)

    def _owed_to(self, buyer: Peer, id: int) -> Collected | None:
        outgoing = self._outgoing.get(id)
        return outgoing.collected if outgoing and outgoing.collected.credential == buyer.credential else None

    def _drop(self, id: int) -> None:
        self._owed[credential := self._outgoing.pop(id).collected.credential] -= 1
        self._uploads.stop(buyer := self._codec.peer(credential), id)
        self._books.forget(buyer, id)
        self._store.delete(UNANSWERED, id, Urgency.WRITTEN)
