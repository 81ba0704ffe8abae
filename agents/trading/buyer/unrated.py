"""Which deliveries the program is done with, but may yet rate."""

from hushmatch.agents.runtime.store import Store
from hushmatch.agents.trading.buyer.purchases import MatchId
from hushmatch.protocol.records import Record, Shelf, Urgency
from hushmatch.protocol.values import unpack

PAGE_ROUNDS = 64
MAX_PAGES = 100_000

UNRATED = Shelf("unrated", MatchId, int)
"""A page's key is the match of its first round, and it has a bit for each round."""
FORGOTTEN_BEFORE = Record("buyer", "unrated forgotten before", int)


class Unrated:
    """When there are a hundredth more than `MAX_PAGES` pages, the oldest are forgotten."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._pages: int = next(store.query("SELECT count(*) FROM state WHERE shelf = ?", UNRATED.name))[0]

    def __contains__(self, match: MatchId) -> bool:
        page, bit = _place(match)
        return bool((self._store.get(UNRATED, page) or 0) & bit)

    def add(self, match: MatchId) -> None:
        page, bit = _place(match)
        bits = self._store.get(UNRATED, page) or 0
        self._store.put(UNRATED, page, bits | bit, Urgency.WRITTEN)
        self._pages += not bits
        if self._pages > MAX_PAGES + MAX_PAGES // 100:
            self._forget(self._pages - MAX_PAGES)

    def take(self, match: MatchId) -> bool:
        """Say whether it was unrated. From now on it is not."""
        page, bit = _place(match)
        if not (bits := self._store.get(UNRATED, page) or 0) & bit:
            return False
        if bits == bit:
            self._drop(page)
        else:
            self._store.put(UNRATED, page, bits ^ bit, Urgency.WRITTEN)
        return True

    def may_be_forgotten(self, match: MatchId) -> bool:
        return match.unique_round < (self._store.load(FORGOTTEN_BEFORE) or 0)

    def _forget(self, pages: int) -> None:
        """Keys begin with the round, and msgpack's integers sort as their bytes do."""
        query, before = "SELECT key FROM state WHERE shelf = ? ORDER BY key LIMIT ?", self._store.load(FORGOTTEN_BEFORE)
        for (key,) in list(self._store.query(query, UNRATED.name, pages)):
            if self._store.get(UNRATED, page := MatchId(*unpack(key))):
                self._drop(page)
                before = max(before or 0, page.unique_round + PAGE_ROUNDS)
        self._store.save(FORGOTTEN_BEFORE, before or 0, Urgency.WRITTEN)

    def _drop(self, page: MatchId) -> None:
        self._store.delete(UNRATED, page, Urgency.WRITTEN)
        self._pages -= 1


def _place(match: MatchId) -> tuple[MatchId, int]:
    offset = match.unique_round % PAGE_ROUNDS
    return MatchId(match.unique_round - offset, match.task, match.seller), 1 << offset
