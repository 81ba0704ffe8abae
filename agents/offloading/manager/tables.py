"""The label tables that a manager has published."""

from collections import OrderedDict, defaultdict
from functools import lru_cache

import numpy as np

from hushmatch.agents.runtime.store import Store
from hushmatch.mechanisms.channel_design import Array
from hushmatch.mechanisms.offload_policy import likelihoods_of
from hushmatch.protocol.hashing import digest_of
from hushmatch.protocol.records import Shelf, Urgency

MOST_USED = 16_384
MOST_UNUSED = 512  # For each kind of task.
USED = ""  # This stands in place of a kind, once a label has been drawn from the table.
DROPPED_AT_ONCE = 16

TABLES = Shelf("tables", bytes, list[list[int]])
TABLE_USES = Shelf("table uses", bytes, tuple[int, str])
"""A count that orders the tables by their last use, and the kind of each that has had none."""


class Tables:
    """A device may offload under an old label for as long as it likes, and most tables never reach any device.

    So if they are bounded, those in use are kept apart from the rest, and no flood of new ones pushes them out.
    """

    def __init__(self, store: Store, cells: int, bounded: bool) -> None:
        self._store, self._cells, self._bounded = store, cells, bounded
        self._cached = lru_cache(256)(self._load)
        self._queues: defaultdict[str, OrderedDict[bytes, None]] = defaultdict(OrderedDict)
        self._count = 0

    def change_term(self, term: bytes, now: float) -> None:
        """Between its own terms, the store takes in another manager's tables."""
        if term and self._bounded:
            uses = dict.fromkeys(self._store.keys(TABLES), (0, USED)) | dict(self._store.items(TABLE_USES))
            self._queues.clear()
            for id in sorted(uses, key=uses.__getitem__):
                self._count, kind = uses[id]
                self._queues[kind][id] = None

    def add(self, weights: list[list[int]], kind: str) -> bytes:
        id = digest_of("table", weights)[:12]
        self._store.put(TABLES, id, weights)
        self._note(id, USED if id in self._queues[USED] else kind)
        return id

    def likelihoods(self, id: bytes) -> Array | None:
        try:
            likelihoods = self._cached(id)
        except KeyError:
            return None
        self._note(id, USED)
        return likelihoods

    def _note(self, id: bytes, kind: str) -> None:
        if not self._bounded:
            return
        for queue in self._queues.values():
            queue.pop(id, None)
        queue, self._count = self._queues[kind], self._count + 1
        queue[id] = None
        self._store.put(TABLE_USES, id, (self._count, kind), Urgency.LAZY)
        for _ in range(min(DROPPED_AT_ONCE, len(queue) - (MOST_USED if kind == USED else MOST_UNUSED))):
            oldest, _ = queue.popitem(last=False)
            self._store.delete(TABLES, oldest, Urgency.LAZY)
            self._store.delete(TABLE_USES, oldest, Urgency.LAZY)

    def _load(self, id: bytes) -> Array:
        if (weights := self._store.get(TABLES, id)) is None or len(weights) != self._cells:
            raise KeyError(id)
        return likelihoods_of(np.array(weights))
