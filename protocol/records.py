"""Typed names for what an agent stores, and the writes that wait for its next commit.

The one module that declares a shelf or a record is the only one that writes it. A `NamedTuple` is stored as an array,
so a later release may add fields at its end if they have defaults.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from enum import IntEnum

DELETED = object()


class Urgency(IntEnum):
    """A lazy write waits for another's commit. A written one survives a kill, and a synced one a power cut too."""

    LAZY = 0
    WRITTEN = 1
    SYNCED = 2


@dataclass(frozen=True)
class Shelf[K: Hashable, V]:
    """Any number of values of one type, each under its own key."""

    name: str
    key_type: type[K]
    value_type: type[V]


@dataclass(frozen=True)
class Record[V]:
    """A single value."""

    shelf: str
    key: str
    value_type: type[V]


class Writes:
    """What is to be stored before anything more is sent. Values are encoded when they are committed."""

    def __init__(self) -> None:
        self.urgency = Urgency.LAZY
        self.values: dict[tuple[str, Hashable], object] = {}
        self.rows: list[tuple[str, Sequence[object]]] = []

    def save[V](self, record: Record[V], value: V, urgency: Urgency = Urgency.SYNCED) -> None:
        self._set(record.shelf, record.key, value, urgency)

    def put[K: Hashable, V](self, shelf: Shelf[K, V], key: K, value: V, urgency: Urgency = Urgency.SYNCED) -> None:
        self._set(shelf.name, key, value, urgency)

    def delete[K: Hashable, V](self, shelf: Shelf[K, V], key: K, urgency: Urgency = Urgency.SYNCED) -> None:
        self._set(shelf.name, key, DELETED, urgency)

    def execute(self, sql: str, values: Sequence[object], urgency: Urgency = Urgency.SYNCED) -> None:
        """Change one of the logs, which have tables of their own."""
        self.rows.append((sql, values))
        self.urgency = max(self.urgency, urgency)

    def _set(self, shelf: str, key: Hashable, value: object, urgency: Urgency) -> None:
        self.values[shelf, key] = value
        if urgency > self.urgency:
            self.urgency = urgency
