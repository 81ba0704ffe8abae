"""A supplier's privacy boundary. Raw outcomes come in, and only charged, noised blocks go out."""

import math
from dataclasses import dataclass, field

from hushmatch.agents.host import Host
from hushmatch.agents.ledger import Ledger
from hushmatch.agents.store import Store, Urgency
from hushmatch.mechanisms.noise import Noise, quantise
from hushmatch.mechanisms.outcomes import BlockKey, OpenBlock, price_reward, reliability_reward
from hushmatch.protocol.messages import KindTerms
from hushmatch.protocol.offloading import Report
from hushmatch.protocol.values import Secret, validate

FULL_ENOUGH = 24  # a smaller block is mostly noise, so it stays open
MAX_EPOCHS_OPEN = 3  # but not for longer than this
LEAST_GRACE_S = 0.02
BLOCKS_PER_REPORT = 4096
NOTHING = Secret(0)


@dataclass(slots=True, eq=False)
class Filling:
    """An open block, with the tasks in it that have not finished."""

    number: int
    key: BlockKey
    block: OpenBlock
    terms: KindTerms | None = None
    unfinished: dict[object, float] = field(default_factory=dict, repr=False)  # when each one's latency began
    release_at: float = math.inf


class Reporter:
    """A task joins a block when it arrives. Blocks close and are released by the rounds' epochs, never by outcomes."""

    def __init__(self, store: Store, ledger: Ledger, noise: Noise, host: Host, epsilon_milli: int) -> None:
        self._store, self._ledger, self._noise, self._host = store, ledger, noise, host
        self._epochs: dict[str, tuple[int, float]] = {}
        self._open: dict[BlockKey, Filling] = {}
        self._closed: list[Filling] = []
        self._last_number: int = store.get("supplier", "last_number", 0)
        for number, (key, sums) in sorted(store.items("blocks")):  # a task cut short by a crash counts as failed
            *where, then_milli = key  # the config's ε may have been lowered since
            filling = Filling(number, BlockKey._make([*where, min(then_milli, epsilon_milli)]), OpenBlock(*sums))
            if earlier := self._open.get(filling.key):
                earlier.release_at = -math.inf
                self._closed.append(earlier)
            self._open[filling.key] = filling
        self.unfiled = [(number, validate(Report, report)) for number, report in sorted(store.items("reports"))]

    def enter(self, key: BlockKey, terms: KindTerms, price: int, tasks: dict[object, float]) -> Filling:
        """Put tasks in their block, given when each one's latency began. This is stored before they run."""
        if (filling := self._open.get(key)) is None:
            epoch = self._epochs.get(key.kind, (0, 0))[0]
            filling = self._open[key] = Filling(self._next_number(), key, OpenBlock(epoch))
        filling.terms = terms
        filling.unfinished |= tasks
        filling.block.count += len(tasks)
        filling.block.add(Secret(len(tasks) * quantise(price_reward(price, terms)).reveal()), NOTHING)
        self._save(filling, Urgency.SYNCED)
        return filling

    def finish(self, filling: Filling, task: object, now: float, failed: bool) -> None:
        if (began_at := filling.unfinished.pop(task, None)) is not None and not failed and filling.terms:
            filling.block.add(NOTHING, quantise(reliability_reward(now - began_at, filling.terms)))
            self._save(filling, Urgency.WRITTEN)

    def note_epoch(self, kind: str, epoch: int, now: float, terms: KindTerms) -> bool:
        """Close the kind's blocks if its epoch has changed, and say whether it has."""
        known, began_at = self._epochs.get(kind, (None, now))
        if known == epoch:
            return False
        self._epochs[kind] = epoch, now
        grace_s = min(terms.max_latency_ms / 1000, max(LEAST_GRACE_S, (now - began_at) / 4))
        for key, filling in list(self._open.items()):
            age = abs(epoch - filling.block.epoch)
            if key.kind == kind and age >= (1 if filling.block.count >= FULL_ENOUGH else MAX_EPOCHS_OPEN):
                filling.release_at = now + grace_s
                self._closed.append(self._open.pop(key))
        return True

    def next_release_at(self) -> float:
        return min((filling.release_at for filling in self._closed), default=math.inf)

    def release(self, now: float) -> None:
        """Noise the blocks that are due. Their removal, their report and its charge are one commit."""
        due = [filling for filling in self._closed if filling.release_at <= now + 1e-6][:BLOCKS_PER_REPORT]
        if not due:
            return
        released = set(due)
        self._closed = [filling for filling in self._closed if filling not in released]
        blocks = []
        for filling in due:
            # A task that is still running counts as half of what it could yet earn.
            for began_at in filling.unfinished.values():
                assert filling.terms
                filling.block.add(NOTHING, quantise(reliability_reward(now - began_at, filling.terms) / 2))
            filling.unfinished.clear()
            blocks.append(block := filling.block.release(filling.key, self._noise))
            self._store.delete("blocks", filling.number)
            self._ledger.release("outcomes", block.epsilon, block)
        self.unfiled.append((self._next_number(), Report(id=self._host.token(16), blocks=blocks)))
        self._store.put("reports", *self.unfiled[-1])

    def filed(self, id: bytes) -> bool:
        if not self.unfiled or self.unfiled[0][1].id != id:
            return False
        self._store.delete("reports", self.unfiled.pop(0)[0])
        return True

    def _next_number(self) -> int:
        self._last_number += 1
        self._store.put("supplier", "last_number", self._last_number)
        return self._last_number

    def _save(self, filling: Filling, urgency: Urgency) -> None:
        block = filling.block
        sums = block.epoch, block.count, block.price, block.reliability
        self._store.put("blocks", filling.number, (filling.key, sums), urgency)
