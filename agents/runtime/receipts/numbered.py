"""Receipts by the ids of their attempts or deliveries, which both parties know."""

import heapq
from collections.abc import Iterator
from operator import itemgetter
from typing import NamedTuple

from hushmatch.agents.runtime.ledger import BOTH_ROUTES, DIRECT, HUB, IDS_IN_A_ROW
from hushmatch.agents.runtime.store import Store
from hushmatch.protocol.records import Urgency

_ROWS = (
    "SELECT lowest_id, id_bits, rowid, time, round, item, name, price FROM receipts "
    "WHERE party = ? AND routes = ? AND lowest_id BETWEEN ? AND ? ORDER BY lowest_id"
)


class Numbered(NamedTuple):
    """One task's or delivery's part of a row, in which it is this `bit`."""

    id: int
    bit: int
    row: int
    time: float
    round: int
    item: str
    name: str
    price: int


class NumberedReceipts:
    """These see only what has been committed, and not yet folded."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def between(self, party: str, direct: bool, first: int, last: int) -> Iterator[Numbered]:
        """Those that took one route, in order of id. No row of the other is read, so not even timing shows those."""
        return self._in_order(party, (DIRECT if direct else HUB, BOTH_ROUTES), first, last)

    def has(self, party: str, id: int) -> bool:
        return any(self._in_order(party, (HUB, DIRECT, BOTH_ROUTES), id, id))

    def withdraw(self, receipt: Numbered) -> None:
        change = "UPDATE receipts SET count = count - 1, id_bits = id_bits - ? WHERE rowid = ?"
        self._store.execute(change, (receipt.bit, receipt.row), Urgency.WRITTEN)
        self._store.execute("DELETE FROM receipts WHERE rowid = ? AND count = 0", (receipt.row,), Urgency.WRITTEN)

    def _in_order(self, party: str, routes: tuple[int, ...], first: int, last: int) -> Iterator[Numbered]:
        """The ids of two rows may interleave, so each waits until no later row can hold a lower one."""
        waiting: list[Numbered] = []
        queries = [self._store.query(_ROWS, party, route, first - IDS_IN_A_ROW + 1, last) for route in routes]
        for lowest, bits, *row in heapq.merge(*queries, key=itemgetter(0)):
            while waiting and waiting[0].id < lowest:
                yield heapq.heappop(waiting)
            for place in range(bits.bit_length()):
                if bits >> place & 1 and first <= lowest + place <= last:
                    heapq.heappush(waiting, Numbered(lowest + place, 1 << place, *row))
        yield from sorted(waiting)
