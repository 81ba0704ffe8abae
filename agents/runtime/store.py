"""An agent's SQLite store. Writes gather in memory, and the driver commits them together before it sends anything."""

import os
import sqlite3
import zlib
from collections.abc import Hashable, Iterator
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any, Self, cast

import msgpack
from pydantic import TypeAdapter

from hushmatch.agents.errors import StorageError
from hushmatch.broker import locks
from hushmatch.broker.descriptors import keep_from_forks, release
from hushmatch.protocol.errors import IdentityInUse
from hushmatch.protocol.records import DELETED, Record, Shelf, Urgency, Writes
from hushmatch.protocol.values import pack

FORMAT = 2
APPLICATION_ID = 0x48555348
CHECK_UP_TO_BYTES = 32 * 2**20  # Beyond this, checking every page would make restarts grow with history.
# On macOS, a plain sync leaves the data in the drive's cache. Elsewhere these change nothing.
FULL_SYNC = "PRAGMA fullfsync = ON; PRAGMA checkpoint_fullfsync = ON;"

# Records have only gained fields since format 1, so they need no change. A receipt's ids are bits above its lowest.
SINCE_FORMAT_1 = """
ALTER TABLE receipts ADD COLUMN clock_s INTEGER;
ALTER TABLE receipts ADD COLUMN routes INTEGER;
ALTER TABLE receipts ADD COLUMN lowest_id INTEGER;
ALTER TABLE receipts ADD COLUMN id_bits INTEGER;
CREATE INDEX receipts_by_id ON receipts (party, routes, lowest_id) WHERE lowest_id IS NOT NULL;
CREATE TABLE folded (
    day INTEGER, party TEXT, item TEXT, name TEXT, price INTEGER, count INTEGER, earliest REAL, latest REAL,
    PRIMARY KEY (day, party, item, name, price)
) WITHOUT ROWID;
"""

SCHEMA = f"""
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT};
CREATE TABLE state (shelf TEXT, key BLOB, checksum INTEGER, value BLOB, PRIMARY KEY (shelf, key));
CREATE TABLE rounds (round INTEGER PRIMARY KEY, signed_commit BLOB, body BLOB, acks BLOB);
CREATE TABLE inputs (hash BLOB PRIMARY KEY, round INTEGER, data BLOB);
CREATE TABLE releases (clock_s REAL, time REAL, what TEXT, count INTEGER, epsilon_milli INTEGER, detail BLOB);
CREATE TABLE receipts (time REAL, round INTEGER, party TEXT, item TEXT, name TEXT, count INTEGER, price INTEGER);
CREATE INDEX receipts_by_round ON receipts (round);
{SINCE_FORMAT_1}
"""

# All SQL must run on SQLite 3.34, which RHEL 9 has. There an upsert must name its conflict.
_PUT = (
    "INSERT INTO state VALUES (?, ?, ?, ?) "
    "ON CONFLICT (shelf, key) DO UPDATE SET checksum = excluded.checksum, value = excluded.value"
)
_GET = "SELECT checksum, value FROM state WHERE shelf = ? AND key = ?"


class Store(Writes):
    """Values live on named shelves. Logs, which only grow, have tables of their own."""

    def __init__(self, database: sqlite3.Connection, path: Path, lock: int | None = None) -> None:
        super().__init__()
        self.path = path
        self._database, self._lock = database, lock
        self._synced: bool | None = None
        if lock is not None:
            keep_from_forks(lock)

    @classmethod
    def open(cls, path: Path) -> Self:
        """Open for writing, as the only process that does. The lock file also records that a store has existed."""
        marker = _marker(path)
        try:
            lock = os.open(marker, os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise StorageError(f"{path}: cannot write beside it: {error.strerror}; set `store` in the config") from None
        try:
            if not locks.lock(lock):
                text = f"{path}: this agent is already running; stop it, or enroll another"
                raise IdentityInUse(text, holds_store=True)
            if not path.exists():
                if cls.has_existed(path):
                    raise StorageError(f"{path}: the store is gone; restore it, or delete {marker} to start afresh")
                _create(path)
            database = _connect(path, "rw", upgrade=True)
            if not os.fstat(lock).st_size:
                os.write(lock, b"This agent has a store.\n")
            return cls(database, path, lock)
        except BaseException as error:
            os.close(lock)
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
        """Closing again does nothing: by then the lock's descriptor may belong to another file."""
        self._database.close()
        lock, self._lock = self._lock, None
        if lock is not None:
            release(lock)
            os.close(lock)

    def load[V](self, record: Record[V]) -> V | None:
        return self._find(record.shelf, record.key, record.value_type)

    def get[K: Hashable, V](self, shelf: Shelf[K, V], key: K) -> V | None:
        return self._find(shelf.name, key, shelf.value_type)

    def items[K: Hashable, V](self, shelf: Shelf[K, V]) -> list[tuple[K, V]]:
        """All that a shelf has committed."""
        rows = self.query("SELECT key, checksum, value FROM state WHERE shelf = ?", shelf.name)
        return [
            (self._decode(key, shelf.key_type), self._checked(checksum, data, shelf.value_type))
            for key, checksum, data in rows
        ]

    def query(self, sql: str, *values: object) -> Iterator[Any]:
        try:
            yield from iter(self._database.execute(sql, values).fetchone, None)
        except sqlite3.Error as error:
            raise _damaged(self.path, error) from None

    def commit(self) -> None:
        """Write all that is pending, or nothing. After a failure it is all still pending."""
        if not (self.values or self.rows):
            return
        try:
            self._begin(self.urgency is Urgency.SYNCED)
            for (shelf, key), value in self.values.items():
                if value is DELETED:
                    self._database.execute("DELETE FROM state WHERE shelf = ? AND key = ?", (shelf, pack(key)))
                else:
                    data = pack(value)
                    self._database.execute(_PUT, (shelf, pack(key), zlib.crc32(data), data))
            for sql, values in self.rows:
                self._database.execute(sql, values)
            self._end()
        except sqlite3.Error as error:
            self._database.rollback()
            raise StorageError(f"{self.path}: cannot be written: {error}") from None
        self.values, self.rows, self.urgency = {}, [], Urgency.LAZY

    def _begin(self, synced: bool) -> None:
        if synced != self._synced:
            self._database.execute(f"PRAGMA synchronous = {'FULL' if synced else 'NORMAL'}")
            self._synced = synced
        self._database.execute("BEGIN IMMEDIATE")

    def _end(self) -> None:
        self._database.execute("COMMIT")

    def _find[V](self, shelf: str, key: Hashable, value_type: type[V]) -> V | None:
        if (shelf, key) in self.values:
            return None if (value := self.values[shelf, key]) is DELETED else cast(V, value)
        for checksum, data in self.query(_GET, shelf, pack(key)):
            return self._checked(checksum, data, value_type)
        return None

    def _checked[V](self, checksum: int, data: bytes, value_type: type[V]) -> V:
        if not isinstance(data, bytes) or zlib.crc32(data) != checksum:
            raise _damaged(self.path, "a value fails its checksum")
        return self._decode(data, value_type)

    def _decode[V](self, data: bytes, value_type: type[V]) -> V:
        try:
            value: V = _adapter(cast(Hashable, value_type)).validate_python(msgpack.unpackb(data, strict_map_key=False))
        except ValueError, TypeError:
            raise _damaged(self.path, "a value is not of its type") from None
        return value


@cache
def _adapter(value_type: Any) -> TypeAdapter[Any]:
    return TypeAdapter(value_type)


def _marker(path: Path) -> Path:
    return path.with_name(path.name + ".lock")


def _create(path: Path) -> None:
    """Build the store under another name, so that one which exists is always whole."""
    draft = path.with_name(path.name + ".new")
    draft.unlink(missing_ok=True)
    draft.touch(0o600)
    with closing(sqlite3.connect(draft)) as database:
        database.executescript(FULL_SYNC)
        database.executescript(f"PRAGMA journal_mode = MEMORY; BEGIN; {SCHEMA} COMMIT; PRAGMA journal_mode = WAL;")
    draft.rename(path)


def _connect(path: Path, mode: str, upgrade: bool = False) -> sqlite3.Connection:
    try:
        database = sqlite3.connect(f"{path.resolve().as_uri()}?mode={mode}", uri=True, isolation_level=None, timeout=2)
    except sqlite3.Error as error:
        raise StorageError(f"{path}: cannot be opened: {error}") from None
    try:
        database.executescript(FULL_SYNC)
        if database.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
            raise _damaged(path, "it is not a hushmatch store")
        if (format := database.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
            raise StorageError(f"{path}: store format {format} is newer than this release reads; upgrade hushmatch")
        if path.stat().st_size <= CHECK_UP_TO_BYTES and database.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
            raise _damaged(path, "it fails SQLite's check")
        if format < FORMAT and upgrade:
            database.executescript(f"BEGIN IMMEDIATE; {SINCE_FORMAT_1} PRAGMA user_version = {FORMAT}; COMMIT;")
        database.executescript("PRAGMA journal_size_limit = 16777216; PRAGMA secure_delete = FAST;")
    except (sqlite3.Error, StorageError) as error:
        database.close()
        raise (error if isinstance(error, StorageError) else _damaged(path, error)) from None
    return database


def _damaged(path: Path, cause: object) -> StorageError:
    return StorageError(f"{path}: the store is damaged ({cause}); restore it from a backup. Nothing was reset")
