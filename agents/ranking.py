"""A buyer's privacy boundary. Raw scores come in, and only rankings made from charged, noised blocks go out."""

from collections.abc import Sequence

import numpy as np

from hushmatch.agents.ledger import Ledger
from hushmatch.agents.store import Store, Urgency
from hushmatch.mechanisms.noise import to_milli
from hushmatch.mechanisms.trade_policy import Ranker, TradePolicy
from hushmatch.protocol.values import Secret


class Ranking:
    """Keeps a policy's memory and the open blocks in the store, under the names of tasks and sellers."""

    def __init__(self, policy: TradePolicy, name: str, store: Store, ledger: Ledger) -> None:
        self._policy, self._ranker, self._store, self._ledger = policy, Ranker(policy), store, ledger
        self._shelf = f"pairs {name}"  # another policy starts afresh
        self._tasks: dict[str, int] = {}
        self._sellers: dict[str, int] = {}
        policy.round = store.get("buyer", "round", 1)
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
        self._store.put(self._shelf, (task, seller), (memory, self._ranker.open.get((row, column))))

    def next_round(self) -> None:
        self._policy.round += 1
        self._store.put("buyer", "round", self._policy.round, Urgency.LAZY)

    def rank(self, tasks: Sequence[str], sellers: Sequence[str], only_if_changed: bool) -> list[list[int]] | None:
        """For each task, positions in `sellers`, best first."""
        if not only_if_changed:
            self._number(tasks, sellers)
        if not self._ranker.refresh() and only_if_changed:
            return None
        if self._policy.sees_scores:  # noise drawn before a restart is drawn again, and so is paid for again
            self._ledger.unbounded(self._earlier_cost + self._policy.cost())
        rows = np.array([self._tasks[task] for task in tasks], np.intp)
        return self._ranker.rankings(rows, np.array([self._sellers[seller] for seller in sellers], np.intp))

    def _number(self, tasks: Sequence[str], sellers: Sequence[str]) -> None:
        for numbers, names in ((self._tasks, tasks), (self._sellers, sellers)):
            for name in names:
                numbers.setdefault(name, len(numbers))
        self._ranker.fit(len(self._tasks), len(self._sellers))
