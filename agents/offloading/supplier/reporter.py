"""A supplier's privacy boundary. Raw outcomes come in, and only charged, noised blocks go out."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from hushmatch.agents.runtime.host import Host
from hushmatch.agents.runtime.ledger import Ledger
from hushmatch.agents.runtime.store import Store
from hushmatch.mechanisms.noise import Noise, quantise
from hushmatch.mechanisms.outcomes import BlockKey, OpenBlock, context_free_size, price_reward, reliability_reward
from hushmatch.protocol.messages import KindTerms
from hushmatch.protocol.offloading.messages import NO_TABLE, Report
from hushmatch.protocol.records import Record, Shelf, Urgency
from hushmatch.protocol.values import Secret

LEAST_GRACE_S = 0.02
BLOCKS_PER_REPORT = 4096
FULL_GRACE_S = 2.0  # A block that closes because it is full gives its last tasks this long to finish.


class StoredBlock(NamedTuple):
    """`sums` holds an `OpenBlock`'s epoch, count, price and reliability."""

    key: BlockKey
    sums: tuple[int, int, int, int]


BLOCKS = Shelf("blocks", int, StoredBlock)
UNFILED_REPORTS = Shelf("reports", int, Report)
LAST_NUMBER = Record("supplier", "last_number", int)


@dataclass(slots=True, eq=False)
class PendingBlock:
    """A block that has not been released. `unfinished` holds its running tasks, and when each one's latency began."""

    number: int
    key: BlockKey
    block: OpenBlock
    terms: KindTerms | None = None
    price: Secret[int] = field(
        default_factory=lambda: Secret(0)
    )  # This is the price reward of each task that succeeds.
    unfinished: dict[object, float] = field(default_factory=dict, repr=False)
    release_at: float = math.inf


class Reporter:
    """A task joins a block when it arrives. Blocks close and are released by counts and epochs, never by outcomes."""

    def __init__(self, store: Store, ledger: Ledger, noise: Noise, host: Host, epsilon_milli: int) -> None:
        self._store, self._ledger, self._noise, self._host = store, ledger, noise, host
        self._epochs: dict[str, tuple[int, float]] = {}
        self._open: dict[BlockKey, PendingBlock] = {}
        self._released: Counter[BlockKey] = Counter()
        self._closed: list[PendingBlock] = []
        self._last_number = store.load(LAST_NUMBER) or 0
        for number, (key, sums) in sorted(store.items(BLOCKS)):  # A task cut short by a crash counts as failed.
            key = key._replace(epsilon_milli=min(key.epsilon_milli, epsilon_milli))  # The config's ε may be lower now.
            pending = PendingBlock(number, key, OpenBlock(*sums))
            if earlier := self._open.get(pending.key):
                earlier.release_at = -math.inf
                self._closed.append(earlier)
            self._open[pending.key] = pending
        self.unfiled = sorted(store.items(UNFILED_REPORTS))

    def enter(
        self, key: BlockKey, terms: KindTerms, price: int, tasks: dict[object, float], now: float
    ) -> PendingBlock:
        """Put tasks in their block, given when each one's latency began. This is stored before they run."""
        if (pending := self._open.get(key)) is None:
            epoch = self._epochs.get(key.kind, (0, 0))[0]
            pending = self._open[key] = PendingBlock(self._next_number(), key, OpenBlock(epoch))
        pending.terms, pending.price = terms, quantise(price_reward(price, terms))
        pending.unfinished |= tasks
        pending.block.count += len(tasks)
        self._save(pending, Urgency.SYNCED)
        if key.table == NO_TABLE and pending.block.count >= context_free_size(self._released[key]):
            self._close(pending, now + min(terms.max_latency_ms / 1000, FULL_GRACE_S))
        return pending

    def finish(self, pending: PendingBlock, task: object, latency_s: float, failed: bool) -> None:
        """A task that failed earns nothing, however cheap it would have been."""
        if pending.unfinished.pop(task, None) is not None and not failed and pending.terms:
            pending.block.add(pending.price, quantise(reliability_reward(latency_s, pending.terms)))
            self._save(pending, Urgency.WRITTEN)

    def note_epoch(self, kind: str, epoch: int, now: float, terms: KindTerms) -> bool:
        """Close the kind's blocks if its epoch has changed, and say whether it has."""
        known, began_at = self._epochs.get(kind, (None, now))
        if known == epoch:
            return False
        self._epochs[kind] = epoch, now
        grace_s = min(terms.max_latency_ms / 1000, max(LEAST_GRACE_S, (now - began_at) / 4))
        for key, pending in list(self._open.items()):
            if key.kind == kind and pending.block.closes_in(epoch):
                self._close(pending, now + grace_s)
        return True

    def next_release_at(self) -> float:
        return min((pending.release_at for pending in self._closed), default=math.inf)

    def release(self, now: float) -> None:
        """Noise the blocks that are due. Their removal, their report and its charge are one commit."""
        due = [pending for pending in self._closed if pending.release_at <= now + 1e-6][:BLOCKS_PER_REPORT]
        if not due:
            return
        released = set(due)
        self._closed = [pending for pending in self._closed if pending not in released]
        blocks = []
        for pending in due:
            # A task that is still running earns its price, and half of the reliability that it could yet earn.
            for began_at in pending.unfinished.values():
                assert pending.terms
                pending.block.add(pending.price, quantise(reliability_reward(now - began_at, pending.terms) / 2))
            pending.unfinished.clear()
            blocks.append(block := pending.block.release(pending.key, self._noise))
            self._store.delete(BLOCKS, pending.number)
            self._ledger.release("outcomes", block.epsilon, block)
        self.unfiled.append((self._next_number(), Report(id=self._host.token(16), blocks=blocks)))
        self._store.put(UNFILED_REPORTS, *self.unfiled[-1])

    def filed(self, id: bytes) -> bool:
        if not self.unfiled or self.unfiled[0][1].id != id:
            return False
        self._store.delete(UNFILED_REPORTS, self.unfiled.pop(0)[0])
        return True

    def _close(self, pending: PendingBlock, release_at: float) -> None:
        pending.release_at = release_at
        self._closed.append(self._open.pop(pending.key))
        if pending.key.table == NO_TABLE:
            self._released[pending.key] += pending.block.count

    def _next_number(self) -> int:
        self._last_number += 1
        self._store.save(LAST_NUMBER, self._last_number)
        return self._last_number

    def _save(self, pending: PendingBlock, urgency: Urgency) -> None:
        block = pending.block
        sums = block.epoch, block.count, block.price, block.reliability
        self._store.put(BLOCKS, pending.number, StoredBlock(pending.key, sums), urgency)
