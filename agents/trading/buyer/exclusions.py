"""The sellers that a buyer will not buy from: those that it blocks, and those shown to be below a `min_quality`."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from hushmatch.agents.runtime.clock import Clock
from hushmatch.agents.runtime.store import Store
from hushmatch.agents.trading.buyer.ratings import Pair
from hushmatch.mechanisms.channel_design import Array
from hushmatch.protocol.records import Shelf, Urgency

FIRST_WAIT_S, FIRST_WAIT_PERIODS = 600.0, 50  # The first retry comes after the longer of these.
MAX_DOUBLINGS = 6


class Stop(NamedTuple):
    """The wait for the next retry began at `since_s` on the ledger's clock. `tried` counts that retry's matches."""

    since_s: float
    retries: int = 0
    tried: int = 0


BLOCKED = Shelf("blocked", str, bool)
STOPS = Shelf("stops", Pair, Stop)


def leave_out(
    indices: Array,
    tasks: Sequence[str],
    sellers: Sequence[str],
    from_all: Collection[str],
    pairs: Collection[tuple[str, str]],
) -> None:
    """Set to −inf the indices of some sellers for every task, and of some pairs of a task and a seller."""
    if not (from_all or pairs):
        return
    columns, of_task = {seller: column for column, seller in enumerate(sellers)}, defaultdict(list)
    indices[:, [columns[seller] for seller in from_all if seller in columns]] = -math.inf
    for task, seller in pairs:
        if seller in columns:
            of_task[task].append(columns[seller])
    for row, task in enumerate(tasks):
        if task in of_task:
            indices[row, of_task[task]] = -math.inf


class Blocks:
    """A program's blocks are stored. Those of the config last for as long as it lists them."""

    def __init__(self, configured: Iterable[str], store: Store) -> None:
        self._configured, self._store = set(configured), store
        self.sellers = self._configured | {seller for seller, _ in store.items(BLOCKED)}
        self.changed = False  # Whoever ranks clears this.

    def add(self, sellers: list[str]) -> None:
        self.sellers, self.changed = self.sellers.union(sellers), True
        for seller in sellers:
            self._store.put(BLOCKED, seller, True)

    def remove(self, sellers: list[str]) -> None:
        if listed := sorted(self._configured.intersection(sellers)):
            raise ValueError(f"{listed[0]} is in the config's `block`; take it out there, and start the buyer again")
        self.sellers, self.changed = self.sellers.difference(sellers), True
        for seller in sellers:
            self._store.delete(BLOCKED, seller)


class Stops:
    """A stopped pair is left out, but for retries of a few matches each. The wait between those doubles."""

    def __init__(self, store: Store, clock: Clock) -> None:
        self.pairs = dict(store.items(STOPS))
        self._store, self._clock = store, clock
        self._first_waits_s: dict[str, float] = {}
        self._look_at_s = math.inf

    def set_pace(self, task: str, every_s: float) -> None:
        self._first_waits_s[task] = max(FIRST_WAIT_S, FIRST_WAIT_PERIODS * every_s)

    def add(self, pair: Pair) -> None:
        self._wait(pair, 0)

    def remove(self, pair: Pair) -> None:
        del self.pairs[pair]
        self._store.delete(STOPS, pair, Urgency.WRITTEN)
        self._look_at_s = -math.inf

    def tried(self, pair: Pair, most: int) -> None:
        """A match has ended. Retries count these and not scores, which a nightly job may give much later."""
        if (stop := self.pairs.get(pair)) and self._retry_at_s(pair) <= self._clock.now_s():
            if stop.tried + 1 >= most:
                return self._wait(pair, stop.retries + 1)
            self.pairs[pair] = stop._replace(tried=stop.tried + 1)
            self._store.put(STOPS, pair, self.pairs[pair], Urgency.WRITTEN)

    def have_changed(self) -> bool:
        """Since `left_out` was last read."""
        return self._look_at_s < math.inf and self._look_at_s <= self._clock.now_s()

    def left_out(self) -> list[Pair]:
        clock_s = self._clock.now_s()
        waiting = {pair: at_s for pair in self.pairs if (at_s := self._retry_at_s(pair)) > clock_s}
        self._look_at_s = min(waiting.values(), default=math.inf)
        return list(waiting)

    def _retry_at_s(self, pair: Pair) -> float:
        since_s, retries, _ = self.pairs[pair]
        return since_s + self._first_waits_s.get(pair.task, FIRST_WAIT_S) * (1 << min(retries, MAX_DOUBLINGS))

    def _wait(self, pair: Pair, retries: int) -> None:
        self.pairs[pair] = Stop(self._clock.save(), retries)
        self._store.put(STOPS, pair, self.pairs[pair], Urgency.WRITTEN)
        self._look_at_s = -math.inf
