"""An agent's SQLite store. Writes gather in memory, and the driver commits them together before it sends anything."""

import logging
import os
import sqlite3
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any, Self, cast

import msgpack
from pydantic import TypeAdapter

from hushmatch.agents.errors import StorageError
from hushmatch.agents.runtime import store_files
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
_DELETE = "DELETE FROM state WHERE shelf = ? AND key = ?"
_GET = "SELECT checksum, value FROM state WHERE shelf = ? AND key = ?"


class Store(Writes):
    """Values live on named shelves. Logs, which only grow, have tables of their own."""

    def __init__(self, database: sqlite3.Connection, path: Path, lock: int | None = None) -> None:
        super().__init__()
        self.path = path
        self.on_commit: list[Callable[[Iterable[tuple[str, Hashable]], Urgency], None]] = []
        self._database, self._lock = database, lock
        self._synced: bool | None = None
        if lock is not None:
            keep_from_forks(lock)

    @classmethod
    def open(cls, path: Path) -> Self:
        """Open for writing, as the only process that does. The lock file also records that a store has existed."""
        try:
            lock = os.open(store_files.marker(path), os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise StorageError(f"{path}: cannot write beside it: {error.strerror}; set `store` in the config") from None
        try:
            if not locks.lock(lock):
                text = f"{path}: this agent is already running; stop it, or enroll another"
                raise IdentityInUse(text, holds_store=True)
            if not path.exists():
                if cls.has_existed(path):
                    raise store_files.gone(path)
                _create(path)
            elif store_files.changed_since_journal(path):
                _drop_foreign_journal(path)
            database = _connect(path, "rw", upgrade=True)
            if not os.fstat(lock).st_size:
                os.write(lock, store_files.HAS_A_STORE)
            return cls(database, path, lock)
        except BaseException as error:
            os.close(lock)
            if isinstance(error, OSError | sqlite3.Error):
                raise StorageError(f"{path}: cannot be opened or created: {error}") from None
            raise

    @staticmethod
    def has_existed(path: Path) -> bool:
        marker = store_files.marker(path)
        return path.exists() or (marker.exists() and marker.stat().st_size > 0)

    @classmethod
    def inspect(cls, path: Path, check: bool = True) -> Self:
        """Open for reading beside the agent, which may be running."""
        if not path.exists() and cls.has_existed(path):
            raise store_files.gone(path)
        return cls(_connect(path, "ro", check=check), path)

    def copy_to(self, path: Path, meanwhile: Callable[[], None]) -> None:
        """Write what an inspected store holds at one moment to a new file, and check every page and value of that."""
        try:
            self._database.execute("PRAGMA synchronous = OFF")
            self._database.set_progress_handler(meanwhile, 256)
            self._database.execute("VACUUM INTO ?", (str(path),))  # This is one read, which no writer waits for.
            with closing(sqlite3.connect(path)) as copy:
                copy.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL;")
                values = copy.execute("SELECT checksum, CAST(value AS BLOB) FROM state")
                if not all(zlib.crc32(data or b"") == checksum for checksum, data in values) or not _passes(copy):
                    raise store_files.damaged(self.path, "it fails its checks")
        except sqlite3.OperationalError as error:
            raise StorageError(f"{self.path}: cannot be copied to {path.parent}: {error}") from None
        except sqlite3.Error as error:
            raise store_files.damaged(self.path, error) from None

    def used_bytes(self) -> int:
        """The file is larger by the pages that deletions have freed, which are used again before it grows."""
        pages, free, size = (next(self.query(f"PRAGMA {x}"))[0] for x in ("page_count", "freelist_count", "page_size"))
        return int((pages - free) * size)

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
        rows = self.packed_items(shelf.name)
        return [(self._decode(key, shelf.key_type), self._decode(data, shelf.value_type)) for key, data in rows]

    def packed_items(self, shelf: str) -> list[tuple[bytes, bytes]]:
        """A shelf's committed keys and values as they are stored, to be given to another store's `put_packed`."""
        rows = self.query("SELECT key, checksum, value FROM state WHERE shelf = ?", shelf)
        return [(key, self._whole(checksum, data)) for key, checksum, data in rows]

    def packed(self, shelf: str, key: bytes) -> bytes | None:
        return next((self._whole(*row) for row in self.query(_GET, shelf, key)), None)

    def put_packed(self, shelf: str, key: bytes, data: bytes | None) -> None:
        if data is None:
            self.execute(_DELETE, (shelf, key))
        else:
            self.execute(_PUT, (shelf, key, zlib.crc32(data), data))

    def keys[K: Hashable, V](self, shelf: Shelf[K, V]) -> list[K]:
        rows = self.query("SELECT key FROM state WHERE shelf = ?", shelf.name)
        return [self._decode(key, shelf.key_type) for (key,) in rows]

    def query(self, sql: str, *values: object) -> Iterator[Any]:
        try:
            yield from iter(self._database.execute(sql, values).fetchone, None)
        except sqlite3.Error as error:
            raise store_files.damaged(self.path, error) from None

    def commit(self) -> None:
        """Write all that is pending, or nothing. After a failure it is all still pending."""
        if not (self.values or self.rows):
            return
        try:
            self._begin(self.urgency is Urgency.SYNCED)
            for (shelf, key), value in self.values.items():
                if value is DELETED:
                    self._database.execute(_DELETE, (shelf, pack(key)))
                else:
                    data = pack(value)
                    self._database.execute(_PUT, (shelf, pack(key), zlib.crc32(data), data))
            for sql, values in self.rows:
                self._database.execute(sql, values)
            self._end()
        except sqlite3.Error as error:
            self._database.rollback()
            raise StorageError(f"{self.path}: cannot be written: {error}") from None
        keys, urgency = self.values, self.urgency
        self.values, self.rows, self.urgency = {}, [], Urgency.LAZY
        for listener in self.on_commit:
            listener(keys, urgency)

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
        return None if (data := self.packed(shelf, pack(key))) is None else self._decode(data, value_type)

    def _whole(self, checksum: int, data: object) -> bytes:
        if not isinstance(data, bytes) or zlib.crc32(data) != checksum:
            raise store_files.damaged(self.path, "a value fails its checksum")
        return data

    def _decode[V](self, data: bytes, value_type: type[V]) -> V:
        try:
            value: V = _adapter(cast(Hashable, value_type)).validate_python(msgpack.unpackb(data, strict_map_key=False))
        except ValueError, TypeError:
            raise store_files.damaged(self.path, "a value is not of its type") from None
        return value


@cache
def _adapter(value_type: Any) -> TypeAdapter[Any]:
    return TypeAdapter(value_type)


def _create(path: Path) -> None:
    """Build the store under another name, so that one which exists is always whole."""
    draft = path.with_name(path.name + ".new")
    draft.unlink(missing_ok=True)
    draft.touch(0o600)
    with closing(sqlite3.connect(draft)) as database:
        database.executescript(FULL_SYNC)
        database.executescript(f"PRAGMA journal_mode = MEMORY; BEGIN; {SCHEMA} COMMIT; PRAGMA journal_mode = WAL;")
    store_files.forget_journal(path)
    draft.rename(path)


def _drop_foreign_journal(path: Path) -> None:
    """A journal that spoils a store which is sound without it was left by the file that this one has replaced."""
    if not _is_sound(path, "mode=ro") and _is_sound(path, "immutable=1"):
        aside = store_files.journal(path).replace(f"{store_files.journal(path)}.stale")
        store_files.forget_journal(path)
        logging.getLogger("hushmatch").warning("%s was replaced; its old journal is now %s", path, aside.name)


def _is_sound(path: Path, options: str) -> bool:
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?{options}", uri=True)) as database:
            return _passes(database, "integrity_check")
    except sqlite3.OperationalError:  # A lock or a failed read says nothing about what the files hold.
        raise
    except sqlite3.DatabaseError:
        return False


def _passes(database: sqlite3.Connection, check: str = "quick_check") -> bool:
    return bool(database.execute(f"PRAGMA {check}(1)").fetchone()[0] == "ok")


def _connect(path: Path, mode: str, upgrade: bool = False, check: bool = True) -> sqlite3.Connection:
    try:
        database = sqlite3.connect(f"{path.resolve().as_uri()}?mode={mode}", uri=True, isolation_level=None, timeout=2)
    except sqlite3.Error as error:
        raise StorageError(f"{path}: cannot be opened: {error}") from None
    try:
        database.executescript(FULL_SYNC)
        if database.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
            raise store_files.damaged(path, "it is not a hushmatch store")
        if (format := database.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
            raise StorageError(f"{path}: store format {format} is newer than this release reads; upgrade hushmatch")
        if check and path.stat().st_size <= CHECK_UP_TO_BYTES and not _passes(database):
            raise store_files.damaged(path, "it fails SQLite's check")
        if format < FORMAT and upgrade:
            database.executescript(f"BEGIN IMMEDIATE; {SINCE_FORMAT_1} PRAGMA user_version = {FORMAT}; COMMIT;")
        database.executescript("PRAGMA journal_size_limit = 16777216; PRAGMA secure_delete = FAST;")
    except (sqlite3.Error, StorageError) as error:
        database.close()
        raise (error if isinstance(error, StorageError) else store_files.damaged(path, error)) from None
    return database
