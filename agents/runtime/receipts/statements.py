"""Tells a party that may have lost receipts which ones this member holds."""

from collections import defaultdict
from collections.abc import Callable, Collection
from functools import partial
from itertools import islice

from hushmatch.agents.runtime.clock import Clock
from hushmatch.agents.runtime.receipts.numbered import NumberedReceipts
from hushmatch.agents.runtime.store import Store
from hushmatch.agents.runtime.turns import Turns
from hushmatch.protocol import limits
from hushmatch.protocol.envelope import Envelope
from hushmatch.protocol.gate import Buckets
from hushmatch.protocol.output import Output
from hushmatch.protocol.receipts import Charge, Recall, Statement
from hushmatch.protocol.records import Urgency
from hushmatch.protocol.rounds.history import split_round
from hushmatch.protocol.transfers.path import Path
from hushmatch.protocol.values import MAX_INTEGER

ANSWERS_PER_S = 10  # This is for one party and route. Each answer costs a sync and a search.


class Statements:
    """`pending` gives the ids that may yet get a receipt. A party is not answered while `withheld` says so."""

    def __init__(
        self,
        store: Store,
        clock: Clock,
        turns: Turns,
        out: Output,
        pending: Callable[[Path], Collection[int]] = lambda path: (),
        withheld: Callable[[Path], bool] = lambda path: False,
    ) -> None:
        self._receipts, self._clock, self._turns, self._out = NumberedReceipts(store), clock, turns, out
        self._pending, self._withheld = pending, withheld
        self._answered = Buckets(ANSWERS_PER_S), Buckets(ANSWERS_PER_S)

    def on_recall(self, envelope: Envelope, recall: Recall) -> None:
        path, now = self._out.path(envelope.sender, envelope.direct), envelope.received_at
        answered = self._answered[path.direct]
        if answered.allows(path.peer.name, now) and not (path.is_on_its_way(Statement) or self._withheld(path)):
            answered.charge(path.peer.name, now)
            if recall.first <= recall.last:  # What the other party is told must outlast a power cut here too.
                self._clock.save(Urgency.SYNCED)
            self._turns.once_stored(partial(self._answer, path, recall))

    def _answer(self, path: Path, recall: Recall) -> None:
        """Its size follows from this route's receipts alone, and not from how they fall into rows."""
        until = min([recall.last + 1, MAX_INTEGER, *(id for id in self._pending(path) if id >= recall.first)])
        held = self._receipts.between(path.peer.name, path.direct, recall.first, until - 1)
        page = list({each.id: each for each in islice(held, limits.MAX_WAITING + 1)}.values())
        if len(page) > limits.MAX_WAITING:
            until = page.pop().id
        alike: defaultdict[tuple[int, int, str, str, int], list[int]] = defaultdict(list)
        for each in page:
            alike[max(0, int(each.time)), split_round(each.round)[1], each.item, each.name, each.price].append(each.id)
        charges = [
            Charge(ids=ids, time_s=time_s, round=round, item=item, name=name, price=price)
            for (time_s, round, item, name, price), ids in alike.items()
        ]
        size = 64 + 9 * len(page) + 256 * len(charges)
        self._out.send(path.peer, Statement(first=recall.first, until=until, charges=charges), size, path.direct)
        path.remember([Statement])
