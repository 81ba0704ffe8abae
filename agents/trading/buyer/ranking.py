"""A buyer's privacy boundary. Raw scores come in, and only rankings made from charged, noised blocks go out."""

import math
from collections.abc import Container, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hushmatch.agents.runtime.ledger import Ledger
from hushmatch.agents.runtime.policy_guard import policy_guard
from hushmatch.agents.runtime.store import Store
from hushmatch.agents.trading.buyer.exclusions import Blocks, leave_out
from hushmatch.agents.trading.buyer.mixing import Mixing
from hushmatch.agents.trading.buyer.ratings import Pair, Ratings
from hushmatch.agents.trading.buyer.standards import Standards, retry_size
from hushmatch.agents.trading.task import Task
from hushmatch.mechanisms import consensus
from hushmatch.mechanisms.channel_design import Array
from hushmatch.mechanisms.ranker import Ranker
from hushmatch.mechanisms.ratings import Estimate
from hushmatch.mechanisms.trade_policy import TradePolicy
from hushmatch.protocol.output import Output
from hushmatch.protocol.records import Record, Shelf, Urgency
from hushmatch.protocol.values import MAX_INTEGER, Secret


class Learned(NamedTuple):
    """The policy's memory of a pair, and its open block as `Ranker` holds it. Format 1's blocks had no shares."""

    memory: list[float]
    block: list[int] | None


ROUNDS_TRADED = Record("buyer", "round", int)
MOST_SHARES = Record("buyer", "most shares", int)


class Ranking:
    """Keeps a policy's memory and the open blocks in the store, under the names of tasks and sellers."""

    def __init__(
        self,
        policy: TradePolicy,
        name: str,
        ratings: Ratings,
        standards: Standards,
        blocks: Blocks,
        mixing: Mixing,
        store: Store,
        ledger: Ledger,
        out: Output,
    ) -> None:
        self._guard = partial(policy_guard, out, "goes on with its last rankings", with_text=not policy.sees_scores)
        self._policy, self._ranker, self._store, self._ledger = policy, Ranker(policy, self._guard), store, ledger
        self._ratings, self._standards, self._stops, self._blocks = ratings, standards, standards.stops, blocks
        self._mixing = mixing
        self._shelf = Shelf(f"pairs {name}", Pair, Learned)  # Another policy starts afresh.
        self._tasks: dict[str, int] = {}
        self._sellers: dict[str, int] = {}
        policy.round = store.load(ROUNDS_TRADED) or 1
        self._earlier_cost = ledger.totals.each if ledger.totals.unbounded else 0.0
        self._most_shares = store.load(MOST_SHARES) or 1
        pairs = store.items(self._shelf)
        self._number([task for (task, _), _ in pairs], [seller for (_, seller), _ in pairs])
        for (task, seller), (memory, block) in pairs:
            pair = self._tasks[task], self._sellers[seller]
            policy.memory[:, pair[0], pair[1]] = memory
            if block:
                self._ranker.open[pair] = [*block, 1][:4]

    def open(self, tasks: Sequence[Task], compared: Container[str]) -> None:
        """These tasks are about to be bought, and those whose ids are in `compared` under `Agreement`."""
        for task in tasks:
            # One that is bought just once can fill no block, so it is pooled unless it has learned on its own before.
            by_default = task.buys_once and task.listing.id not in self._tasks
            self._standards.open(task, by_default if task.pooled is None else task.pooled)
        ids = [self._ratings.learns_as(task.listing.id) for task in tasks]
        self._number(ids, [])
        for id, task in zip(ids, tasks, strict=True):
            shares = task.sellers if task.listing.id in compared else 1
            self._ranker.share(self._tasks[id], shares)
            self._mixing.open(id, shares)

    def judge(self, task: Task, readings: Mapping[str, Any], tolerance: float | None) -> consensus.Verdict:
        """Compare readings, by seller. Weights rest on released values, so a reading moves no later round's scores."""
        self._mixing.compared(id := self._ratings.learns_as(task.listing.id))
        estimates = self._ratings.estimates[id]
        weights = [estimates.get(seller, Estimate()).weight for seller in readings]
        alone = [max(weight, task.min_quality) for weight in weights]  # Being alone is no reason to be stopped.
        return consensus.judge(list(readings.values()), weights, alone, tolerance)

    def score(self, task: str, seller: str, score: Secret[int], shares: int = 1) -> None:
        """Take in one score. The caller stores, in the same commit, that it has been used."""
        pair = Pair(self._ratings.learns_as(task), seller)
        if pair.task not in self._tasks or seller not in self._sellers:
            self._number([pair.task], [seller])
        row, column = self._tasks[pair.task], self._sellers[seller]
        if self._policy.sees_scores and shares > self._most_shares:
            self._most_shares = shares
            self._store.save(MOST_SHARES, shares)
        largest = self._retry_size(pair) if pair in self._stops.pairs else MAX_INTEGER
        if block := self._ranker.add(row, column, score, shares, largest):
            detail = [*pair, block.scores, block.noised_total]
            self._ledger.release("scores", block.epsilon_milli, detail, shares=block.shares)
            self._standards.released(pair, block)
        memory = self._policy.memory[:, row, column].tolist()
        self._store.put(self._shelf, pair, Learned(memory, self._ranker.open.get((row, column))))

    def tried(self, task: str, seller: str) -> None:
        """A match has ended, with a delivery or without."""
        if self._stops.pairs and (pair := Pair(self._ratings.learns_as(task), seller)) in self._stops.pairs:
            self._stops.tried(pair, self._retry_size(pair))

    def next_round(self) -> None:
        self._policy.round += 1
        self._store.save(ROUNDS_TRADED, self._policy.round, Urgency.LAZY)

    def rank(self, tasks: Sequence[str], sellers: Sequence[str], only_if_changed: bool) -> Array | None:
        """A new array, by task and seller: higher for better and −inf for never."""
        if not only_if_changed:
            self._number([self._ratings.learns_as(task) for task in tasks], sellers)
        changed = self._ranker.refresh() or self._blocks.changed or self._mixing.changed or self._stops.have_changed()
        if only_if_changed and not changed:
            return None
        if self._policy.sees_scores:
            cost = math.inf
            with self._guard():
                cost = float(self._policy.cost())
            # Noise that was drawn before a restart is drawn again, and so is paid for again.
            self._ledger.unbounded(self._earlier_cost + cost * self._most_shares)
        tasks = [self._ratings.learns_as(task) for task in tasks]
        rows = np.array([self._tasks[task] for task in tasks], np.intp)
        indices = self._ranker.indices(rows, np.array([self._sellers[seller] for seller in sellers], np.intp))
        self._blocks.changed = False
        leave_out(indices, tasks, sellers, self._blocks.sellers, self._stops.left_out())
        self._mixing.shuffle(indices, tasks)
        return indices

    def _retry_size(self, pair: Pair) -> int:
        return retry_size(self._ranker.epsilon(self._tasks.get(pair.task, -1)))

    def _number(self, tasks: Sequence[str], sellers: Sequence[str]) -> None:
        for numbers, names in ((self._tasks, tasks), (self._sellers, sellers)):
            for name in names:
                numbers.setdefault(name, len(numbers))
        self._ranker.fit(len(self._tasks), len(self._sellers))
