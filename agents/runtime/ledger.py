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

    def release(self, what: str, epsilon_milli: int, detail: object, count: int = 1, shares: int = 1) -> None:
        """Charge for `count` releases. The charge reaches the disk before they are sent.

        If one secret can move several releases, each has one of that many `shares` of what the secret costs.
        """
        row = ReleaseRow(self.clock.save(), self._host.wall_s(), what, count, epsilon_milli, pack(detail))
        self._store.execute("INSERT INTO releases VALUES (?, ?, ?, ?, ?, ?)", row)
        releases, spent_milli, each, unbounded = self.totals
        each = max(each, shares * epsilon_milli / 1000)
        self._save(Totals(releases + count, spent_milli + count * epsilon_milli, each, unbounded))

    def unbounded(self, each: float = math.inf) -> None:
        """Note a policy that reuses secrets, and the most that one of them has cost so far."""
        if not self.totals.unbounded or each > self.totals.each:
            self._save(self.totals._replace(unbounded=True, each=max(self.totals.each, each)))

    def releases(self, latest_first: bool = True) -> Iterator[ReleaseRow]:
        """Those that have been committed."""
        order = "DESC" if latest_first else "ASC"
        return map(ReleaseRow._make, self._store.query(f"SELECT * FROM releases ORDER BY rowid {order}"))

    def spent_milli_since(self, clock_s: float) -> float:
        query = "SELECT total(count * epsilon_milli) FROM releases WHERE clock_s > ?"
        return float(next(self._store.query(query, clock_s))[0])

    def receipt(self, round: int, party: str, item: str, name: str, count: int, price: int) -> None:
        row = ReceiptRow(self._host.wall_s(), round, party, item, name, count, price)
        self._store.execute("INSERT INTO receipts VALUES (?, ?, ?, ?, ?, ?, ?)", row, Urgency.WRITTEN)

    def receipts(self, since: float = -math.inf, until: float = math.inf) -> Iterator[ReceiptRow]:
        """From the wall time `since`, and up to `until` but without it."""
        query = "SELECT * FROM receipts WHERE time >= ? AND time < ?"
        return map(ReceiptRow._make, self._store.query(query, since, until))

    def owed(self, since: float, until: float) -> dict[str, tuple[int, int]]:
        """By party, the count and the amount of those receipts. Amounts can pass SQLite's 64 bits, so Python sums."""
        query = "SELECT party, price, sum(count) FROM receipts WHERE time >= ? AND time < ? GROUP BY party, price"
        totals: dict[str, tuple[int, int]] = {}
        for party, price, count in self._store.query(query, since, until):
            counted, amount = totals.get(party, (0, 0))
            totals[party] = counted + count, amount + count * price
        return totals

    def has_receipt(self, round: int, item: str, party: str) -> bool:
        return self.receipt_time(round, item, party) is not None

    def receipt_time(self, round: int, item: str, party: str) -> float | None:
        query = "SELECT time FROM receipts WHERE round = ? AND item = ? AND party = ?"
        return next((float(time) for (time,) in self._store.query(query, round, item, party)), None)

    def item_names(self) -> dict[str, str]:
        return dict(self._store.query("SELECT DISTINCT item, name FROM receipts"))

    def _save(self, totals: Totals) -> None:
        self.totals = totals
        self._store.save(TOTALS, totals)
