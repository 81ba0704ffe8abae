"""Attempts' ids, which a device gives out and a supplier remembers. They are why a task runs once at a supplier."""

from collections.abc import Callable
from typing import NamedTuple

from hushmatch.protocol.records import Shelf, Urgency, Writes

FIRST_ID = 2**40  # Every id then has one length on the wire, so the hub cannot count the tasks that went direct.
LAST_START = 2**52
RESERVED_IDS = 2**20
MAX_SKIPPED = 16_384


class Span(NamedTuple):
    """A device's ids below `floor` are over, and none above `highest` has been seen."""

    floor: int = 0
    highest: int = -1


RESERVED = Shelf("attempt ids", bytes, int)
"""For a supplier's signing key, an id above all that this device has used there."""
SEEN = Shelf("attempts", bytes, Span)
"""For a device's signing key, the ids that this supplier has seen."""


class Numbers:
    """A device's ids at one supplier, on both routes. They are stored a million at a time, before any is sent.

    Each run skips a random few, so that a store that was lost or restored does not repeat an id that is still open.
    The ids of an earlier run stay open for as long as their owner leaves them in `kept`.
    """

    def __init__(
        self, key: bytes, reserved: int | None, random_bits: Callable[[int], int], kept: set[int], writes: Writes
    ) -> None:
        self._key, self._kept, self._writes = key, kept, writes
        self.first = self._next = self._floor = (reserved or FIRST_ID + random_bits(40)) + random_bits(20)
        self._reserved = 0
        self._open: set[int] = set()

    @property
    def floor(self) -> int:
        """The lowest id that is still open."""
        if self._floor not in self._open:
            self._floor = min(self._open, default=self._next)
        return min(self._floor, *self._kept) if self._kept else self._floor

    def open(self) -> int:
        if (id := self._next) >= self._reserved:
            self._reserved = id + RESERVED_IDS
            self._writes.put(RESERVED, self._key, self._reserved)
        self._next += 1
        self._open.add(id)
        return id

    def close(self, id: int) -> None:
        self._open.discard(id)

    def skip_to(self, id: int) -> bool:
        """Go above what the supplier has seen of an earlier store. Say whether that leaves enough ids."""
        if id <= LAST_START:
            self._next = max(self._next, id)
        return id <= LAST_START


class Seen:
    """A supplier's memory of one device's ids. After a restart, every id in its stored span may have run."""

    def __init__(self, key: bytes, stored: Span | None, writes: Writes) -> None:
        self.floor, self.highest = stored or Span()
        self._key, self._writes = key, writes
        self._skipped: set[int] = set()  # These are below the highest, and may yet arrive.

    def is_new(self, id: int) -> bool:
        return id >= self.floor and (id > self.highest or id in self._skipped)

    def raise_floor(self, floor: int) -> None:
        self.floor = floor
        if self._skipped:
            self._skipped = {id for id in self._skipped if id >= floor}

    def add(self, id: int) -> None:
        if id > self.highest + 1:
            first = max(self.highest + 1, self.floor, id - MAX_SKIPPED + len(self._skipped))
            self._skipped.update(range(first, id))
        if id > self.highest:
            self.highest = id
        else:
            self._skipped.discard(id)

    def save(self) -> None:
        """It is synced before any of these tasks runs, or is turned away."""
        self._writes.put(SEEN, self._key, Span(self.floor, self.highest), Urgency.SYNCED)
