"""The durable account of what an agent has released, and of what it owes or is owed."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from hushmatch.agents.runtime.clock import Clock
from hushmatch.agents.runtime.host import Host
from hushmatch.agents.runtime.store import Store
from hushmatch.protocol.records import Record, Urgency
from hushmatch.protocol.values import pack

HUB, DIRECT, BOTH_ROUTES = 1, 2, 3  # These are the routes that a receipt's tasks took.
IDS_IN_A_ROW = 63  # SQLite's integers have this many bits.
SHOWN_RELEASES = 10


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


class FoldedRow(NamedTuple):
    """Receipts of one day in UTC that differ only in their rounds and times, from the `earliest` to the `latest`."""

    earliest: float
    latest: float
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

    def receipt(
        self,
        round: int,
        party: str,
        item: str,
        name: str,
        ids: Iterable[int],
        price: int,
        routes: int = HUB,
        time: float | None = None,
    ) -> None:
        """Note what is owed for these attempts or deliveries. It is not synced; `receipts/tabs.py` says why not."""
        time, clock_s = self._host.wall_s() if time is None else time, math.ceil(self.clock.now_s())
        for lowest, bits in _as_bits(ids):
            row = time, round, party, item, name, bits.bit_count(), price, clock_s, routes, lowest, bits
            self._store.execute("INSERT INTO receipts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row, Urgency.WRITTEN)

    def receipts(self, since: float = -math.inf, until: float = math.inf) -> Iterator[ReceiptRow]:
        """Those that are not folded, from the wall time `since`, and up to `until` but without it."""
        query = "SELECT time, round, party, item, name, count, price FROM receipts WHERE time >= ? AND time < ?"
        return map(ReceiptRow._make, self._store.query(query, since, until))

    def folded(self, since: float = -math.inf, until: float = math.inf) -> Iterator[FoldedRow]:
        """The totals that hold a receipt of that period. A store of format 1 is read as it is, and has none."""
        if not any(self._store.query("SELECT 1 FROM sqlite_master WHERE name = 'folded'")):
            return iter(())
        query = (
            "SELECT earliest, latest, party, item, name, count, price FROM folded WHERE latest >= ? AND earliest < ?"
        )
        return map(FoldedRow._make, self._store.query(query, since, until))

    def owed(self, since: float, until: float) -> dict[str, tuple[int, int]]:
        """By party, the count and the amount of both kinds. Amounts can pass SQLite's 64 bits, so Python sums."""
        query = "SELECT party, price, sum(count) FROM receipts WHERE time >= ? AND time < ? GROUP BY party, price"
        folded = ((row.party, row.price, row.number) for row in self.folded(since, until))
        totals: dict[str, tuple[int, int]] = {}
        for party, price, count in chain(folded, self._store.query(query, since, until)):
            counted, amount = totals.get(party, (0, 0))
            totals[party] = counted + count, amount + count * price
        return totals

    def has_receipt(self, round: int, item: str, party: str) -> bool:
        return self.receipt_time(round, item, party) is not None

    def receipt_time(self, round: int, item: str, party: str) -> float | None:
        query = "SELECT time FROM receipts WHERE round = ? AND item = ? AND party = ?"
        return next((float(time) for (time,) in self._store.query(query, round, item, party)), None)

    def item_names(self) -> dict[str, str]:
        return dict(self._store.query("SELECT item, name FROM receipts UNION SELECT item, name FROM folded"))

    def _save(self, totals: Totals) -> None:
        self.totals = totals
        self._store.save(TOTALS, totals)


def _as_bits(ids: Iterable[int]) -> Iterator[tuple[int, int]]:
    lowest = bits = 0
    for id in sorted(ids):
        if bits and id - lowest >= IDS_IN_A_ROW:
            yield lowest, bits
            bits = 0
        lowest = lowest if bits else id
        bits |= 1 << id - lowest
    if bits:
        yield lowest, bits
