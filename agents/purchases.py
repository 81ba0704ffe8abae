"""A buyer's account of each task: what it has spent, what sellers owe it, and what it has yet to hand over."""

import asyncio
import math
from collections import Counter, deque
from dataclasses import dataclass, field

from hushmatch.agents.task import Task, to_millionths

Key = tuple[int, str, str]
"""A match: its round, its task's id and its seller. The round is counted as `Member.lifelong` counts it."""

WINDOW_ROUNDS = 8  # how far buying may run ahead of deliveries and of the program that takes them
SLOW_S = 2.0  # a match older than this no longer holds its task up
UNMATCHED_S = 5.0  # then the log says so
MAX_BENCH_S = 3600.0


@dataclass(slots=True)
class Match:
    """A delivery that is awaited."""

    name: str
    price: int
    within_s: float
    matched_at: float
    slow: bool = False


@dataclass(slots=True, eq=False)
class Stream:
    """One call of `buy`."""

    changed: asyncio.Event = field(default_factory=asyncio.Event)
    ended: bool = False
    refused: bool = False  # the zone has no room for its tasks


@dataclass(slots=True, eq=False)
class Purchase:
    spent: int = 0  # in millionths, with what awaited deliveries will cost
    due_s: float = 0.0  # on the ledger's clock
    task: Task | None = None
    stream: Stream | None = None
    awaited: int = 0
    unmatched_since: float = math.inf  # from the call of `buy` until the first match
    slow: Counter[str] = field(default_factory=Counter)  # by seller, how many of those are slow
    stored: deque[tuple[int, Key]] = field(default_factory=deque)  # in order of arrival

    def affordable(self, price: int) -> float:
        cap = self.task.max_spend if self.task else None
        if not price or cap is None or math.isinf(cap):
            return math.inf
        return max(0, to_millionths(cap) - self.spent) // price

    def allowed(self, clock_s: float) -> int:
        """How many more matches the platform may make before it hears again."""
        if not (self.task and self.stream) or clock_s < self.due_s:
            return 0
        sellers = self.task.listing.sellers
        room = WINDOW_ROUNDS * sellers - (self.awaited - self.slow.total()) - len(self.stored)
        return int(max(0, min(room, self.affordable(self.task.listing.price), sellers if self.task.every_s else room)))

    def is_over(self) -> bool:
        return not (self.task and self.affordable(self.task.listing.price)) and not self.awaited and not self.stored


class Bench:
    """Sellers that let a deadline pass in silence sit out, twice as long each time. Their absence is no secret."""

    def __init__(self) -> None:
        self._sellers: dict[str, tuple[float, float]] = {}

    def add(self, seller: str, now: float, at_least_s: float) -> float | None:
        until, last_s = self._sellers.get(seller, (-math.inf, 0.0))
        if now < until:
            return None
        bench_s = min(MAX_BENCH_S, max(at_least_s, 2 * last_s))
        self._sellers[seller] = now + bench_s, bench_s
        return bench_s

    def forgive(self, seller: str) -> None:
        self._sellers.pop(seller, None)

    def sitting(self, now: float) -> set[str]:
        return {seller for seller, (until, _) in self._sellers.items() if now < until}
