"""Folds old receipts into a total for each day, and drops old rows from the list of releases.

Age is counted on the ledger's clock, which never runs fast. So no wall clock, however wrong, has a row folded early.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from itertools import takewhile

from hushmatch.agents.runtime.clock import Clock
from hushmatch.agents.runtime.ledger import SHOWN_RELEASES
from hushmatch.agents.runtime.receipts.recovery import DOUBTS
from hushmatch.agents.runtime.receipts.tabs import IDS_IN_A_TAB, TABS
from hushmatch.agents.runtime.store import Store
from hushmatch.agents.runtime.wiring import Services, Wiring
from hushmatch.mechanisms.budget import DAY_S
from hushmatch.protocol.output import Output
from hushmatch.protocol.records import Record, Urgency

ROWS_IN_A_STEP, STEP_S = 500, 0.05
LOOK_EVERY_S = 3600.0

type OpenRanges = Mapping[str, list[range]]

UNCLOCKED_AT = Record("agent", "unclocked receipts", float)
"""The first release's receipts hold no reading of the clock. This is one from after they were all written."""

_ADD = (
    "INSERT INTO folded VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (day, party, item, name, price) DO UPDATE SET "
    "count = count + excluded.count, earliest = min(earliest, excluded.earliest), latest = max(latest, excluded.latest)"
)


def open_ranges(store: Store) -> OpenRanges:
    """By party, the ids that may yet be recalled. A receipt that was folded and then recovered would count twice."""
    ranges: defaultdict[str, list[range]] = defaultdict(list)
    tabs = [(tab, tab.first + IDS_IN_A_TAB) for _, tab in store.items(TABS)]
    for tab, last in tabs + [(doubt.tab, doubt.last) for _, doubt in store.items(DOUBTS)]:
        ranges[tab.party].append(range(tab.first, last + 1))
    return ranges


def fold_some_receipts(store: Store, spared: OpenRanges, keep_s: float, clock_s: float, wall_s: float) -> bool:
    """Take one step, whose writes the caller commits. Say whether there may be more to fold."""
    columns = "rowid, clock_s, lowest_id, id_bits, time, party, item, name, price, count"
    query = f"SELECT {columns} FROM receipts ORDER BY rowid LIMIT ?"
    totals: dict[tuple[object, ...], tuple[int, float, float]] = {}
    rows = []
    for row, written_s, lowest, bits, time, party, *terms, count in store.query(query, ROWS_IN_A_STEP):
        if written_s is None:
            written_s = -math.inf if time <= wall_s - keep_s else _unclocked_at(store, clock_s)
        if written_s > clock_s - keep_s:
            break
        if bits and any(lowest < ids.stop and lowest + bits.bit_length() > ids.start for ids in spared.get(party, ())):
            break
        counted, earliest, latest = totals.get(key := (int(time // DAY_S), party, *terms), (0, time, time))
        totals[key] = counted + count, min(earliest, time), max(latest, time)
        rows.append(row)
    for key, total in totals.items():
        store.execute(_ADD, (*key, *total), Urgency.WRITTEN)
    if rows:
        store.execute("DELETE FROM receipts WHERE rowid <= ?", rows[-1:], Urgency.WRITTEN)
    return len(rows) == ROWS_IN_A_STEP


def drop_some_releases(store: Store, keep_s: float, clock_s: float) -> bool:
    """The same for releases. Budgets need only the last day's, and totals and ratings are stored apart."""
    query = "SELECT rowid, clock_s FROM releases WHERE rowid <= (SELECT max(rowid) FROM releases) - ? LIMIT ?"
    oldest = store.query(query, SHOWN_RELEASES, ROWS_IN_A_STEP)
    if rows := [row for row, _ in takewhile(lambda row: row[1] <= clock_s - keep_s, oldest)]:
        store.execute("DELETE FROM releases WHERE rowid <= ?", rows[-1:], Urgency.WRITTEN)
    return len(rows) == ROWS_IN_A_STEP


def _unclocked_at(store: Store, clock_s: float) -> float:
    if (at_s := store.load(UNCLOCKED_AT)) is None:
        store.save(UNCLOCKED_AT, at_s := clock_s, Urgency.WRITTEN)
    return at_s


class Folding:
    """It asks for no tick of its own until there is a backlog, so an idle agent wakes no more often."""

    def __init__(self, keep_days: float, store: Store, clock: Clock, wall_s: Callable[[], float], out: Output) -> None:
        self._keep_s, self._store, self._clock, self._wall_s, self._out = keep_days * DAY_S, store, clock, wall_s, out
        self._look_at, self._is_behind = -math.inf, False
        self._spared: OpenRanges = {}

    def tick(self, now: float) -> None:
        if now >= self._look_at - 1e-6:
            clock_s = self._clock.now_s()
            self._spared = self._spared if self._is_behind else open_ranges(self._store)
            more_receipts = fold_some_receipts(self._store, self._spared, self._keep_s, clock_s, self._wall_s())
            self._is_behind = drop_some_releases(self._store, self._keep_s, clock_s) or more_receipts
            self._look_at = now + (STEP_S if self._is_behind else LOOK_EVERY_S)
        if self._is_behind:
            self._out.wake_at(self._look_at)


def folding(keep_days: float, services: Services) -> Wiring:
    if math.isinf(keep_days):
        return Wiring()
    folder = Folding(keep_days, services.store, services.ledger.clock, services.host.wall_s, services.out)
    return Wiring(tick=[folder.tick])
