"""A buyer's account of each task: what it has spent, what sellers owe it, and what it has yet to hand over."""

import asyncio
import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hushmatch.agents.runtime.clock import Clock
from hushmatch.agents.runtime.store import Store
from hushmatch.agents.trading.task import Task
from hushmatch.protocol import limits
from hushmatch.protocol.envelope import Envelope
from hushmatch.protocol.messages import Notice
from hushmatch.protocol.output import Output
from hushmatch.protocol.records import Shelf, Urgency
from hushmatch.protocol.trading.messages import Unsold
from hushmatch.protocol.values import to_millionths

WINDOW_ROUNDS = 8  # Buying may run this far ahead of deliveries, and of the program that takes them.
UNMATCHED_S = 5.0  # The log names a task that has had no match for this long.
NO_CAP = 1e18  # A larger `max_spend` can never be reached.


class MatchId(NamedTuple):
    """`unique_round` is from `History.unique_round`, and `task` is the task's id."""

    unique_round: int
    task: str
    seller: str


class Spending(NamedTuple):
    spent: int
    due_s: float
    places: int = 0
    used: Sequence[str] = ()
    since_round: int = 0
    capped_at_s: float | None = None


SPENDING = Shelf("purchases", str, Spending)


@dataclass(slots=True, eq=False)
class BuyCall:
    """One call of `buy`. It is `refused` if the zone has no room for its tasks."""

    changed: asyncio.Event = field(default_factory=asyncio.Event)
    ended: bool = False
    refused: bool = False


@dataclass(slots=True, eq=False)
class Purchase:
    spent: int = 0  # This is in millionths, and counts what awaited deliveries will cost.
    due_s: float = 0.0  # The next match is due at this time on the ledger's clock.
    places: int = 0  # Until then, this many of the period's places are unfilled, or have failed.
    used: list[str] = field(default_factory=list)  # The period has matched these sellers.
    since_round: int = 0  # It began with this round.
    capped_at_s: float | None = None  # It was last bought under a `max_spend` at this time on the ledger's clock.
    unsold: bool = False
    task: Task | None = None
    call: BuyCall | None = None
    awaited: int = 0
    awaited_cost: int = 0
    unmatched_since: float = math.inf
    slow: Counter[str] = field(default_factory=Counter)  # This counts each seller's awaited deliveries that are slow.
    stored: deque[tuple[int, MatchId]] = field(default_factory=deque)  # These are numbered in order of arrival.

    @property
    def paid(self) -> int:
        return self.spent - self.awaited_cost

    def affordable(self, price: int) -> float:
        cap = self.task.max_spend if self.task else None
        if not price or cap is None or cap > NO_CAP:
            return math.inf
        return max(0, to_millionths(cap) - self.spent) // price

    def allowed(self, clock_s: float) -> int:
        """How many more matches the platform may make before it hears again."""
        if not (self.task and self.call):
            return 0
        sellers = self.task.listing.sellers
        room = WINDOW_ROUNDS * sellers - (self.awaited - self.slow.total()) - len(self.stored)
        room -= room % sellers  # A slow program would otherwise get rounds of one reading, with none to compare it to.
        if self.task.every_s:
            room = min(room, sellers, self.places if clock_s < self.due_s else sellers)
        return int(max(0, min(room, self.affordable(self.task.listing.price))))

    def has_a_place(self, price: int, clock_s: float) -> bool:
        """A commit that comes very late may find that other matches have taken it."""
        return bool(self.affordable(price)) and (self.places > 0 or clock_s >= self.due_s or not self.used)

    def passed_over(self, clock_s: float) -> frozenset[str]:
        """The sellers that may not fill the places that are left in this period."""
        return frozenset(self.used if self.places and clock_s < self.due_s else ())

    def is_over(self) -> bool:
        return not (self.task and self.affordable(self.task.listing.price)) and not self.awaited and not self.stored


def in_words(task: Task) -> str:
    return repr(task.name) + (f" with {dict(task.params)}" if task.params else "")


class Purchases:
    """`bought` has those that a call is buying. `changed` is set when they are not as they were last published."""

    def __init__(self, store: Store, clock: Clock, out: Output) -> None:
        self.by_id = defaultdict[str, Purchase](Purchase)
        for id, (spent, due_s, places, used, since_round, capped_at_s) in store.items(SPENDING):
            self.by_id[id] = Purchase(spent, due_s, places, list(used), since_round, capped_at_s)
        self.bought: dict[str, Purchase] = {}
        self.changed = True
        self.on_open: Callable[[str], None] = lambda id: None
        self._store, self._clock, self._out = store, clock, out
        self._newest = BuyCall()

    def open(self, call: BuyCall, tasks: Sequence[Task], now: float) -> list[Purchase]:
        if len(self.bought.keys() | {task.listing.id for task in tasks}) > limits.MAX_TASKS:
            raise ValueError(f"a buyer has at most {limits.MAX_TASKS} tasks at a time")
        purchases = [self.by_id[task.listing.id] for task in tasks]
        for purchase, task in zip(purchases, tasks, strict=True):
            if purchase.call:  # The later call takes the task over.
                purchase.call.changed.set()
            self.bought[task.listing.id] = purchase
            purchase.task, purchase.call, purchase.unmatched_since = task, call, now
            purchase.capped_at_s = None if task.max_spend is None else self._clock.now_s()
            if purchase.paid and task.max_spend is not None:
                self.on_open(task.listing.id)
                self._save(task.listing.id, Urgency.SYNCED)
            if purchase.is_over():
                text = "has spent the max_spend of %s, which covers its whole life"
                self._out.warn(f"spent {task.name}", text, in_words(task))
            purchase.due_s = min(purchase.due_s, self._clock.now_s() + task.every_s)
        self._newest, self.changed = call, True
        return purchases

    def close(self, call: BuyCall) -> None:
        call.ended = True
        for id, purchase in list(self.bought.items()):
            if purchase.call is call:
                del self.bought[id]
                purchase.call, self.changed = None, True

    def charge(self, match: MatchId, price: int, clock_s: float, now: float) -> None:
        """Count a new match against the task's cap and its pace."""
        purchase = self.by_id[match.task]
        purchase.spent, purchase.unmatched_since, purchase.unsold = purchase.spent + price, math.inf, False
        if purchase.task and (every_s := purchase.task.every_s):
            if purchase.due_s <= clock_s:
                purchase.due_s = every_s + (purchase.due_s if 0 < clock_s - purchase.due_s < every_s / 2 else clock_s)
                purchase.places, purchase.used, purchase.since_round = purchase.task.sellers, [], match.unique_round
                self._out.wake_at(now + purchase.due_s - clock_s)
            purchase.places = max(0, purchase.places - 1)
            purchase.used.append(match.seller)
            purchase.unmatched_since = now if purchase.places else math.inf
        if purchase.task and not (purchase.task.buys_once or purchase.affordable(price)):
            self._out.note("has made the last match that the max_spend of %s pays for", in_words(purchase.task))
        if price or purchase.due_s:
            self._save(match.task, Urgency.WRITTEN)

    def refund(self, match: MatchId, price: int) -> None:
        """A failed match costs nothing, and gives its place back if its period lasts."""
        purchase = self.by_id[match.task]
        purchase.spent -= price
        if match.unique_round >= purchase.since_round and match.seller in purchase.used:
            purchase.places += 1
        self._save(match.task, Urgency.SYNCED)

    def add_forgotten(self, id: str, amount: int) -> None:
        (purchase := self.by_id[id]).spent += amount
        purchase.capped_at_s = self._clock.now_s()
        self._save(id, Urgency.SYNCED)
        if purchase.call:
            purchase.call.changed.set()

    def on_unsold(self, envelope: Envelope, unsold: Unsold) -> None:
        ids = set(unsold.tasks)
        for id, purchase in self.bought.items():
            was_unsold, purchase.unsold = purchase.unsold, id in ids
            if purchase.unsold and not was_unsold and (task := purchase.task):
                purchase.unmatched_since = math.inf
                text = "is told that no seller accepts %s at the price %g; it waits for one that does"
                self._out.warn(f"unsold {id}", text, in_words(task), task.price)

    def on_notice(self, envelope: Envelope, notice: Notice) -> None:
        if notice.code == "full":
            self._newest.refused = True
            self._newest.changed.set()

    def tick(self, now: float) -> None:
        clock_s = self._clock.now_s()
        for purchase in self.bought.values():
            if now - purchase.unmatched_since > UNMATCHED_S and (task := purchase.task) and purchase.allowed(clock_s):
                purchase.unmatched_since = math.inf
                text = "is still waiting for a seller of %s that is free, and that it has not left out or just used"
                self._out.warn(f"unmatched {task.name}", text, in_words(task))
            if purchase.call and purchase.due_s > clock_s:
                self._out.wake_at(now + purchase.due_s - clock_s + 1e-4)

    def abort(self, cause: BaseException) -> bool:
        calls = [purchase.call for purchase in self.bought.values() if purchase.call]
        for call in calls:
            call.changed.set()
        return bool(calls)

    def _save(self, id: str, urgency: Urgency) -> None:
        p = self.by_id[id]
        spending = Spending(p.spent, p.due_s, p.places, p.used, p.since_round, p.capped_at_s)
        self._store.put(SPENDING, id, spending, urgency)
