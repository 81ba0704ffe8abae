"""The matches whose deliveries a buyer awaits, and the sellers that it leaves out for being slow or silent."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from hushmatch.agents.runtime.store import Store
from hushmatch.agents.trading.buyer.purchases import WINDOW_ROUNDS, MatchId, Purchases
from hushmatch.protocol.records import Shelf, Urgency

TICK_S = 0.25
SLOW_S = 2.0  # A match older than this no longer holds its task up.
MAX_SUSPENSION_S = 3600.0


class MatchTerms(NamedTuple):
    name: str
    price: int
    within_s: float


MATCHES = Shelf("matches", MatchId, MatchTerms)


@dataclass(slots=True)
class Match:
    terms: MatchTerms
    matched_at: float
    slow: bool = False
    is_from_the_store: bool = False


class Shunned(NamedTuple):
    """Sellers that no task ranks for now, and pairs of a task and a seller that owes it too much."""

    suspended: set[str]
    behind: set[tuple[str, str]]


class Matches:
    def __init__(self, purchases: Purchases, store: Store, now: float) -> None:
        self.awaited = {id: Match(terms, now, is_from_the_store=True) for id, terms in store.items(MATCHES)}
        self._purchases, self._store = purchases, store
        self._suspensions: dict[str, tuple[float, float]] = {}
        for id, match in self.awaited.items():
            self._count(id, match.terms, 1)

    def add(self, id: MatchId, terms: MatchTerms, now: float) -> None:
        self.awaited[id] = Match(terms, now)
        self._store.put(MATCHES, id, terms, Urgency.WRITTEN)
        self._count(id, terms, 1)

    def close(self, id: MatchId) -> MatchTerms:
        match, purchase = self.awaited.pop(id), self._purchases.by_id[id.task]
        self._store.delete(MATCHES, id, Urgency.WRITTEN)
        self._count(id, match.terms, -1)
        if match.slow:
            purchase.slow -= Counter([id.seller])
        if purchase.call:
            purchase.call.changed.set()
        return match.terms

    def overdue(self, now: float) -> list[MatchId]:
        """The matches past their deadline. Those that have only become slow are marked."""
        for id, match in self.awaited.items():
            if now - match.matched_at > SLOW_S and not match.slow:
                match.slow = True
                self._purchases.by_id[id.task].slow[id.seller] += 1
        return [id for id, match in self.awaited.items() if now - match.matched_at > match.terms.within_s]

    def suspend(self, seller: str, at_least_s: float, now: float) -> float | None:
        """Leave out a seller that let a deadline pass in silence, twice as long each time. Its absence is no secret."""
        until, last_s = self._suspensions.get(seller, (-math.inf, 0.0))
        if now < until:
            return None
        suspension_s = min(MAX_SUSPENSION_S, max(at_least_s, 2 * last_s))
        self._suspensions[seller] = now + suspension_s, suspension_s
        return suspension_s

    def forgive(self, seller: str) -> None:
        self._suspensions.pop(seller, None)

    def shunned(self, now: float) -> Shunned:
        slow = ((id, seller, count) for id, p in self._purchases.bought.items() for seller, count in p.slow.items())
        return Shunned(
            {seller for seller, (until, _) in self._suspensions.items() if now < until},
            {(id, seller) for id, seller, count in slow if count >= WINDOW_ROUNDS},
        )

    def busy(self, now: float) -> bool:
        return any(now - match.matched_at < TICK_S for match in self.awaited.values())

    def _count(self, id: MatchId, terms: MatchTerms, step: int) -> None:
        purchase = self._purchases.by_id[id.task]
        purchase.awaited += step
        purchase.awaited_cost += step * terms.price
