"""A buyer's privacy boundary. Raw scores come in, and only rankings made from charged, noised blocks go out."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from hushmatch.agents.runtime.ledger import Ledger
from hushmatch.agents.runtime.policy_guard import policy_guard
from hushmatch.agents.runtime.store import Store
from hushmatch.mechanisms.channel_design import Array
from hushmatch.mechanisms.noise import to_milli
from hushmatch.mechanisms.ranker import Ranker
from hushmatch.mechanisms.trade_policy import TradePolicy
from hushmatch.protocol.output import Output
from hushmatch.protocol.records import Record, Shelf, Urgency
from hushmatch.protocol.values import Secret


class Pair(NamedTuple):
    task: str
    seller: str


class Learned(NamedTuple):
    """The policy's memory of a pair, and its open block's size, count and raw sum."""

    memory: list[float]
    block: list[int] | None


ROUNDS_TRADED = Record("buyer", "round", int)


class Ranking:
    """Keeps a policy's memory and the open blocks in the store, under the names of tasks and sellers."""

    def __init__(self, policy: TradePolicy, name: str, store: Store, ledger: Ledger, out: Output) -> None:
        self._guard = partial(policy_guard, out, "goes on with its last rankings", with_text=not policy.sees_scores)
        self._policy, self._ranker, self._store, self._ledger = policy, Ranker(policy, self._guard), store, ledger
        self._shelf = Shelf(f"pairs {name}", Pair, Learned)  # Another policy starts afresh.
        self._tasks: dict[str, int] = {}
        self._sellers: dict[str, int] = {}
        policy.round = store.load(ROUNDS_TRADED) or 1
        self._earlier_cost = ledger.totals.each if ledger.totals.unbounded else 0.0
        pairs = store.items(self._shelf)
        self._number([task for (task, _), _ in pairs], [seller for (_, seller), _ in pairs])
        for (task, seller), (memory, block) in pairs:
            pair = self._tasks[task], self._sellers[seller]
            policy.memory[:, pair[0], pair[1]] = memory
            if block:
                self._ranker.open[pair] = block

    def score(self, task: str, seller: str, score: Secret[int]) -> None:
        """Take in one score. The caller stores, in the same commit, that it has been used."""
        if task not in self._tasks or seller not in self._sellers:
            self._number([task], [seller])
        row, column = self._tasks[task], self._sellers[seller]
        if release := self._ranker.add(row, column, score):
            self._ledger.release("scores", to_milli(self._policy.setting.epsilon), [task, seller, *release])
        memory = self._policy.memory[:, row, column].tolist()
        self._store.put(self._shelf, Pair(task, seller), Learned(memory, self._ranker.open.get((row, column))))

    def next_round(self) -> None:
        self._policy.round += 1
        self._store.save(ROUNDS_TRADED, self._policy.round, Urgency.LAZY)

    def rank(self, tasks: Sequence[str], sellers: Sequence[str], only_if_changed: bool) -> Array | None:
        """By task and seller, higher for better and −inf for never."""
        if not only_if_changed:
            self._number(tasks, sellers)
        if not self._ranker.refresh() and only_if_changed:
            return None
        if self._policy.sees_scores:
            cost = math.inf
            with self._guard():
                cost = float(self._policy.cost())
            # Noise that was drawn before a restart is drawn again, and so is paid for again.
            self._ledger.unbounded(self._earlier_cost + cost)
        rows = np.array([self._tasks[task] for task in tasks], np.intp)
        return self._ranker.indices(rows, np.array([self._sellers[seller] for seller in sellers], np.intp))

    def _number(self, tasks: Sequence[str], sellers: Sequence[str]) -> None:
        for numbers, names in ((self._tasks, tasks), (self._sellers, sellers)):
            for name in names:
                numbers.setdefault(name, len(numbers))
        self._ranker.fit(len(self._tasks), len(self._sellers))
