"""An agent's SQLite store. Writes gather in memory, and the actor commits them together before it sends anything."""

import fcntl
import os
import sqlite3
import zlib
from collections.abc import Hashable, Iterator, Sequence
from contextlib import closing
from enum import IntEnum
from pathlib import Path
from typing import Any, Self

import msgpack

from hushmatch.agents.errors import IdentityInUse, StorageError
from hushmatch.protocol.values import pack

FORMAT = 1
APPLICATION_ID = 0x48555348
CHECK_UP_TO_BYTES = 32 * 2**20  # beyond this, checking every page would make restarts grow with history

SCHEMA = f"""
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT};
CREATE TABLE state (shelf TEXT, key BLOB, checksum INTEGER, value BLOB, PRIMARY KEY (shelf, key));
CREATE TABLE rounds (round INTEGER PRIMARY KEY, signed_commit BLOB, body BLOB, acks BLOB);
CREATE TABLE inputs (hash BLOB PRIMARY KEY, round INTEGER, data BLOB);
CREATE TABLE releases (clock_s REAL, time REAL, what TEXT, count INTEGER, epsilon_milli INTEGER, detail BLOB);
CREATE TABLE receipts (time REAL, round INTEGER, party TEXT, item TEXT, name TEXT, count INTEGER, price INTEGER);
CREATE TABLE started (expires_s REAL, device TEXT, ids BLOB);
CREATE INDEX started_by_expiry ON started (expires_s);
CREATE INDEX receipts_by_round ON receipts (round);
"""

_DELETED = object()


class Urgency(IntEnum):
    LAZY = 0  # rides on the next commit
    WRITTEN = 1  # committed before anything is sent, so it survives a kill
    SYNCED = 2  # and flushed to the disk, so it survives a power cut


class Store:
    """Values live on named shelves. Logs, which only grow, have tables of their own."""

    def __init__(self, database: sqlite3.Connection, path: Path, lock: int | None = None) -> None:
        self.path = path
        self.urgency = Urgency.LAZY
        self._database, self._lock = database, lock
        self._values: dict[tuple[str, Hashable], object] = {}
        self._rows: list[tuple[str, Sequence[object]]] = []
        self._synced: bool | None = None

    @classmethod
    def open(cls, path: Path) -> Self:
        """Open for writing, as the only process that does. The lock file also records that a store has existed."""
        marker = _marker(path)
        try:
            lock = os.open(marker, os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise StorageError(f"{path}: cannot write beside it: {error.strerror}; set `store` in the config") from None
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not path.exists():
                if cls.has_existed(path):
                    raise StorageError(f"{path}: the store is gone; restore it, or delete {marker} to start afresh")
                _create(path)
            database = _connect(path, "rw")
            if not os.fstat(lock).st_size:
                os.write(lock, b"This agent has a store.\n")
            return cls(database, path, lock)
        except BaseException as error:
            os.close(lock)
            if isinstance(error, BlockingIOError):
                raise IdentityInUse(f"{path}: this agent is already running; stop it, or enroll another") from None
            if isinstance(error, OSError | sqlite3.Error):
                raise StorageError(f"{path}: cannot be created: {error}") from None
            raise

    @staticmethod
    def has_existed(path: Path) -> bool:
        marker = _marker(path)
        return path.exists() or (marker.exists() and marker.stat().st_size > 0)

    @classmethod
    def inspect(cls, path: Path, mode: str = "ro") -> Self:
        """Open beside the agent, which may be running."""
        return cls(_connect(path, mode), path)

    def close(self) -> None:
        self._database.close()
        if self._lock is not None:
            os.close(self._lock)

    def put(self, shelf: str, key: Hashable, value: object, urgency: Urgency = Urgency.SYNCED) -> None:
        self._values[shelf, key] = value
        if urgency > self.urgency:
            self.urgency = urgency

    def delete(self, shelf: str, key: Hashable, urgency: Urgency = Urgency.SYNCED) -> None:
        self.put(shelf, key, _DELETED, urgency)

    def execute(self, sql: str, values: Sequence[object], urgency: Urgency = Urgency.SYNCED) -> None:
        self._rows.append((sql, values))
        self.urgency = max(self.urgency, urgency)

    def get(self, shelf: str, key: Hashable, default: Any = None) -> Any:
        if (shelf, key) in self._values:
            return default if (value := self._values[shelf, key]) is _DELETED else value
        for row in self.query("SELECT key, checksum, value FROM state WHERE shelf = ? AND key = ?", shelf, pack(key)):
            return self._decode(*row)[1]
        return default

    def items(self, shelf: str) -> list[tuple[Any, Any]]:
        """All that a shelf has committed."""
        return [
            self._decode(*row) for row in self.query("SELECT key, checksum, value FROM state WHERE shelf = ?", shelf)
        ]

    def query(self, sql: str, *values: object) -> Iterator[Any]:
        try:
            yield from iter(self._database.execute(sql, values).fetchone, None)
        except sqlite3.Error as error:
            raise _damaged(self.path, error) from None

    def commit(self) -> None:
        """Write all that is pending, or nothing. After a failure it is all still pending."""
        if not (self._values or self._rows):
            return
        try:
            self._begin(self.urgency is Urgency.SYNCED)
            for (shelf, key), value in self._values.items():
                if value is _DELETED:
                    self._database.execute("DELETE FROM state WHERE shelf = ? AND key = ?", (shelf, pack(key)))
                else:
                    data = pack(value)
                    self._database.execute(_PUT, (shelf, pack(key), zlib.crc32(data), data))
            for sql, values in self._rows:
                self._database.execute(sql, values)
            self._end()
        except sqlite3.Error as error:
            self._database.rollback()
            raise StorageError(f"{self.path}: cannot be written: {error}") from None
        self._values, self._rows, self.urgency = {}, [], Urgency.LAZY

    def _begin(self, synced: bool) -> None:
        if synced != self._synced:
            self._database.execute(f"PRAGMA synchronous = {'FULL' if synced else 'NORMAL'}")
            self._synced = synced
        self._database.execute("BEGIN IMMEDIATE")

    def _end(self) -> None:
        self._database.execute("COMMIT")

    def _decode(self, key: bytes, checksum: int, value: bytes) -> tuple[Any, Any]:
        if not isinstance(value, bytes) or zlib.crc32(value) != checksum:
            raise _damaged(self.path, "a value fails its checksum")
        return msgpack.unpackb(key, use_list=False), msgpack.unpackb(value)


_PUT = (
    "INSERT INTO state VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET checksum = excluded.checksum, value = "
    "excluded.value"
)


def _marker(path: Path) -> Path:
    return path.with_name(path.name + ".lock")


def _create(path: Path) -> None:
    """Build the store under another name, so that one which exists is always whole."""
    draft = path.with_name(path.name + ".new")
    draft.unlink(missing_ok=True)
    draft.touch(0o600)
    with closing(sqlite3.connect(draft)) as database:
        database.executescript(f"PRAGMA journal_mode = MEMORY; BEGIN; {SCHEMA} COMMIT; PRAGMA journal_mode = WAL;")
    draft.rename(path)


def _connect(path: Path, mode: str) -> sqlite3.Connection:
    try:
        database = sqlite3.connect(f"{path.resolve().as_uri()}?mode={mode}", uri=True, isolation_level=None, timeout=2)
    except sqlite3.Error as error:
        raise StorageError(f"{path}: cannot be opened: {error}") from None
    try:
        if database.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
            raise _damaged(path, "it is not a hushmatch store")
        if (format := database.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
            raise StorageError(f"{path}: store format {format} is newer than this release reads; upgrade hushmatch")
        if path.stat().st_size <= CHECK_UP_TO_BYTES and database.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
            raise _damaged(path, "it fails SQLite's check")
        database.executescript("PRAGMA journal_size_limit = 16777216; PRAGMA secure_delete = FAST;")
    except (sqlite3.Error, StorageError) as error:
        database.close()
        raise (error if isinstance(error, StorageError) else _damaged(path, error)) from None
    return database


def _damaged(path: Path, cause: object) -> StorageError:
    return StorageError(f"{path}: the store is damaged ({cause}); restore it from a backup. Nothing was reset")
