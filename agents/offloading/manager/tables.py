"""The label tables that a manager has published."""

from functools import lru_cache

import numpy as np

from hushmatch.agents.runtime.store import Store
from hushmatch.mechanisms.channel_design import Array
from hushmatch.mechanisms.offload_policy import likelihoods_of
from hushmatch.protocol.hashing import digest_of
from hushmatch.protocol.records import Shelf

TABLES = Shelf("tables", bytes, list[list[int]])


class Tables:
    """Every table ever published, since a device may offload under an old label for as long as it likes."""

    def __init__(self, store: Store, cells: int) -> None:
        self._store, self._cells = store, cells
        self._cached = lru_cache(256)(self._load)

    def add(self, weights: list[list[int]]) -> bytes:
        id = digest_of("table", weights)[:12]
        self._store.put(TABLES, id, weights)
        return id

    def likelihoods(self, id: bytes) -> Array | None:
        try:
            return self._cached(id)
        except KeyError:
            return None

    def _load(self, id: bytes) -> Array:
        if (weights := self._store.get(TABLES, id)) is None or len(weights) != self._cells:
            raise KeyError(id)
        return likelihoods_of(np.array(weights))
