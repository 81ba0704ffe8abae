"""Counts the first rounds of each task under `Agreement`, in which its leading sellers are shuffled."""

from collections.abc import Sequence

import numpy as np

from hushmatch.agents.runtime.store import Store
from hushmatch.mechanisms.channel_design import Array
from hushmatch.mechanisms.mixing import MIXED_ROUNDS, shuffle_leaders
from hushmatch.protocol.records import Shelf

ROUNDS_MIXED = Shelf("rounds mixed", str, int)


class Mixing:
    """With no generator it does nothing: any policy but the default has its rankings left as they are."""

    def __init__(self, store: Store, rng: np.random.Generator | None) -> None:
        self.changed = False
        self._store, self._rng, self._rounds = store, rng, dict(store.items(ROUNDS_MIXED))
        self._places: dict[str, int] = {}

    def open(self, task: str, places: int) -> None:
        """`places` is 1 for a task whose readings are not compared."""
        if self._rng and places > 1 and self._rounds.get(task, 0) < MIXED_ROUNDS:
            self._places[task] = places
        else:
            self._places.pop(task, None)

    def compared(self, task: str) -> None:
        if task in self._places:
            self._rounds[task], self.changed = self._rounds.get(task, 0) + 1, True
            self._store.put(ROUNDS_MIXED, task, self._rounds[task])
            self.open(task, self._places[task])

    def shuffle(self, indices: Array, tasks: Sequence[str]) -> None:
        self.changed = False
        for row, task in enumerate(tasks):
            if self._rng and task in self._places:
                shuffle_leaders(indices[row], self._places[task], self._rng)
