"""What released blocks say of each seller at each task. No raw score comes here."""

import json
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass
from typing import Any, NamedTuple

from hushmatch.agents.runtime.ledger import Ledger
from hushmatch.agents.runtime.store import Store
from hushmatch.agents.trading.task import Task
from hushmatch.mechanisms.ratings import Estimate
from hushmatch.protocol.limits import QUANTUM
from hushmatch.protocol.records import Record, Shelf, Urgency
from hushmatch.protocol.values import unpack


@dataclass(frozen=True)
class Rating:
    """A seller's `quality` at a task, from 0 to 1, with its standard `error` and the number of `scores` behind it.

    It is `stopped` while it is below the task's `min_quality`. `params` is None for a task that has not been bought
    since the first release, which did not store them.
    """

    task: str
    params: dict[str, Any] | None
    seller: str
    quality: float
    error: float
    scores: int
    stopped: bool
    blocked: bool


class Pair(NamedTuple):
    task: str
    seller: str


class RatedTask(NamedTuple):
    """`params` is JSON."""

    name: str
    params: str | None = None
    min_quality: float = 0.0


ESTIMATES = Shelf("ratings", Pair, Estimate)
TASKS = Shelf("rated tasks", str, RatedTask)
POOLS = Shelf("pools", str, str)
HAS_RATINGS = Record("buyer", "has ratings", bool)


class Ratings:
    """Pooled tasks learn under one id, which is that of their name with no params. `tasks` and `estimates` use it."""

    def __init__(self, store: Store, ledger: Ledger) -> None:
        self._store, self._pools = store, dict(store.items(POOLS))
        self.tasks = dict(store.items(TASKS))
        self.estimates: defaultdict[str, dict[str, Estimate]] = defaultdict(dict)
        for (task, seller), estimate in store.items(ESTIMATES):
            self.estimates[task][seller] = estimate
        if not store.load(HAS_RATINGS):
            self._rebuild(ledger)

    def learns_as(self, task: str) -> str:
        return self._pools.get(task, task)

    def open(self, task: Task, pooled: bool) -> bool:
        """Note a task that is being bought, and say whether its `min_quality` has changed."""
        own, listing = task.listing.id, (Task(task.name) if pooled else task).listing
        if self.learns_as(own) != listing.id:
            self._pools[own] = listing.id
            self._store.put(POOLS, own, listing.id, Urgency.WRITTEN)
        before, now = self.tasks.get(listing.id), RatedTask(task.name, listing.params, task.min_quality)
        if before != now:
            self.tasks[listing.id] = now
            self._store.put(TASKS, listing.id, now, Urgency.WRITTEN)
        return (before.min_quality if before else 0) != task.min_quality

    def listed(self, stopped: Container[Pair], blocked: Container[str], task: Task | str | None) -> list[Rating]:
        """By task, the best seller first. A name stands for every task that has it."""
        ratings = []
        for id in [self.learns_as(task.listing.id)] if isinstance(task, Task) else self.estimates:
            name, text, _ = self.tasks.get(id) or RatedTask(id)
            if not isinstance(task, str) or name == task:
                params = None if text is None else json.loads(text)
                ratings += [
                    Rating(
                        name, params, seller, e.quality, e.error, e.scores, (id, seller) in stopped, seller in blocked
                    )
                    for seller, e in self.estimates[id].items()
                ]
        return sorted(ratings, key=lambda rating: (rating.task, str(rating.params), -rating.quality, rating.seller))

    def add(self, pair: Pair, count: int, noised_total: int, epsilon_milli: int, keep: float = 1.0) -> Estimate:
        past = self.estimates[pair.task].get(pair.seller, Estimate())
        estimate = past.after(count, noised_total / QUANTUM, epsilon_milli / 1000, keep)
        self.estimates[pair.task][pair.seller] = estimate
        self._store.put(ESTIMATES, pair, estimate)
        return estimate

    def _rebuild(self, ledger: Ledger) -> None:
        """The first release kept no ratings, but its ledger holds every block that it released."""
        for release in ledger.releases(latest_first=False):
            task, seller, count, noised_total = unpack(release.detail)
            self.add(Pair(task, seller), count, noised_total, release.epsilon_milli)
        for id, name in ledger.item_names().items():
            self.tasks[id] = RatedTask(name, "{}" if Task(name).listing.id == id else None)
            self._store.put(TASKS, id, self.tasks[id])
        self._store.save(HAS_RATINGS, True, Urgency.WRITTEN)
