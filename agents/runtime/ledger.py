"""The durable account of what an agent has released, and of what it owes or is owed."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from hushmatch.agents.runtime.clock import Clock
from hushmatch.agents.runtime.host import Host
from hushmatch.agents.runtime.store import Store
from hushmatch.protocol.records import Record, Urgency
from hushmatch.protocol.values import pack


class Totals(NamedTuple):
    """`each` is the most that any one secret has cost. `unbounded` is set once a policy with no limit has run."""

    releases: int = 0
    epsilon_milli: int = 0
    each: float = 0.0
    unbounded: bool = False

    @property
    def epsilon(self) -> float:
        return math.inf if self.unbounded else self.epsilon_milli / 1000


class ReleaseRow(NamedTuple):
    clock_s: float
    time: float
    what: str
    number: int
    epsilon_milli: int
    detail: bytes


class ReceiptRow(NamedTuple):
    """`number` tasks were run on the server `item`, or deliveries made for the task `item`, at `price` each."""

    time: float
    round: int
    party: str
    item: str
    name: str
    number: int
    price: int


TOTALS = Record("agent", "totals", Totals)


class Ledger:
    def __init__(self, store: Store, host: Host) -> None:
        self.clock = Clock(store, host)
        self.totals = store.load(TOTALS) or Totals()
        self._store, self._host = store, host

    def release(self, what: str, epsilon_milli: int, detail: object, count: int = 1) -> None:
        """Charge for `count` releases. The charge reaches the disk before they are sent."""
        row = ReleaseRow(self.clock.save(), self._host.wall_s(), what, count, epsilon_milli, pack(detail))
        self._store.execute("INSERT INTO releases VALUES (?, ?, ?, ?, ?, ?)", row)
        releases, spent_milli, each, unbounded = self.totals
        each = max(each, epsilon_milli / 1000)
        self._save(Totals(releases + count, spent_milli + count * epsilon_milli, each, unbounded))

    def unbounded(self, each: float = math.inf) -> None:
        """Note a policy that reuses secrets, and the most that one of them has cost so far."""
        if not self.totals.unbounded or each > self.totals.each:
            self._save(self.totals._replace(unbounded=True, each=max(self.totals.each, each)))

    def releases(self) -> Iterator[ReleaseRow]:
        """Those that have been committed, the latest first."""
        return map(ReleaseRow._make, self._store.query("SELECT * FROM releases ORDER BY rowid DESC"))

    def spent_milli_since(self, clock_s: float) -> float:
        query = "SELECT total(count * epsilon_milli) FROM releases WHERE clock_s > ?"
        return float(next(self._store.query(query, clock_s))[0])

    def receipt(self, round: int, party: str, item: str, name: str, count: int, price: int) -> None:
        row = ReceiptRow(self._host.wall_s(), round, party, item, name, count, price)
        self._store.execute("INSERT INTO receipts VALUES (?, ?, ?, ?, ?, ?, ?)", row, Urgency.WRITTEN)

    def receipts(self) -> Iterator[ReceiptRow]:
        return map(ReceiptRow._make, self._store.query("SELECT * FROM receipts"))

    def has_receipt(self, round: int, item: str, party: str) -> bool:
        query = "SELECT 1 FROM receipts WHERE round = ? AND item = ? AND party = ?"
        return any(self._store.query(query, round, item, party))

    def _save(self, totals: Totals) -> None:
        self.totals = totals
        self._store.save(TOTALS, totals)
