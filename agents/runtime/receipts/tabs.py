"""What a member syncs ahead of its receipts: with whom it deals, and the most that it can then lose.

Receipts are written without a sync. A power cut loses a store's writes from some point on, and never from the middle,
so a tab that is still there at the next start covers every receipt that may be gone.
"""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from hushmatch.agents.runtime.store import Store
from hushmatch.protocol.envelope import Peer
from hushmatch.protocol.output import Output
from hushmatch.protocol.records import Shelf

LEAST_AHEAD, MOST_AHEAD = 64, 16_384
BRISK_S = 10.0  # A tab that is used up this soon is followed by one twice as large, and any other by one half as large.
LIFE_S = 6 * 3600.0  # Receipts under a tab cannot be folded, so none stays open for long.
IDS_IN_A_TAB = 2**32  # This bounds a range whose end is not known. Runs that start at random ids lie further apart.


class Way(NamedTuple):
    """The two routes to a party have a tab each, since nothing that the hub sees may depend on direct tasks."""

    sign_key: bytes
    direct: bool


class Tab(NamedTuple):
    """Since the wall time `time`, at `most` this many receipts, with ids from `first`, at up to `price` each."""

    party: str
    credential: bytes
    edge: str
    first: int
    most: int
    price: int
    time: float


TABS = Shelf("tabs", Way, Tab)


@dataclass(slots=True)
class OpenTab:
    first: int
    ahead: int
    left: int
    price: int
    opened_at: float
    used_at: float


class Tabs:
    """`unsettled` gives the ids of this run that may yet get a receipt, for a party and a route.

    A tab that has not been used for `idle_s` is closed, with a sync, within that time again.
    """

    def __init__(
        self,
        unsettled: Callable[[Peer, bool], Collection[int]],
        store: Store,
        wall_s: Callable[[], float],
        out: Output,
        idle_s: float = LIFE_S,
    ) -> None:
        self._unsettled, self._store, self._wall_s, self._out = unsettled, store, wall_s, out
        self._open: dict[tuple[Peer, bool], OpenTab] = {}
        self._idle_s, self._sweep_at = idle_s, 0.0

    def left_open(self) -> Iterator[tuple[bool, Tab]]:
        """Take those of a run that did not end cleanly, each with whether it is direct."""
        for way, tab in self._store.items(TABS):
            self._store.delete(TABS, way)
            yield way.direct, tab

    def cover(
        self, party: Peer, direct: bool, count: int, price: int, now: float, edge: str = "", lowest: float = math.inf
    ) -> None:
        """Call this in the turn that sends or starts `count` of the unsettled ids. Only one call in many syncs.

        Where ids can come out of order, pass the `lowest` of them.
        """
        ahead = LEAST_AHEAD
        if tab := self._open.get((party, direct)):
            tab.left, tab.used_at = tab.left - count, now
            if tab.left >= 0 and price <= tab.price and lowest >= tab.first and now - tab.opened_at < LIFE_S:
                return
            price, is_brisk = max(price, tab.price), now - tab.opened_at < BRISK_S
            ahead = min(MOST_AHEAD, 2 * tab.ahead) if is_brisk else max(LEAST_AHEAD, tab.ahead // 2)
        if ids := self._unsettled(party, direct):
            self._open[party, direct] = OpenTab(min(ids), ahead, ahead, price, now, now)
            stored = Tab(party.name, party.credential, edge, min(ids), len(ids) + ahead, price, self._wall_s())
            self._store.put(TABS, Way(party.sign_key, direct), stored)

    def tick(self, now: float) -> None:
        """The times are fixed, so that one route's tabs do not move those of the other."""
        if now >= self._sweep_at - 1e-6:
            self._sweep_at = (round(now) // self._idle_s + 1) * self._idle_s
            for way in [way for way, tab in self._open.items() if now - tab.used_at >= self._idle_s]:
                if not self._unsettled(*way):
                    self._close(*way)
        if self._open:
            self._out.wake_at(self._sweep_at)

    def closing(self, now: float) -> None:
        for way in list(self._open):
            self._close(*way)

    def _close(self, party: Peer, direct: bool) -> None:
        del self._open[party, direct]
        self._store.delete(TABS, Way(party.sign_key, direct))
