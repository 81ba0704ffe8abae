"""A backup is a zip file. Its first member says what it is, and its comment is the SHA-256 of all that precedes it."""

import contextlib
import hashlib
import json
import os
import re
import zipfile
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import IO, BinaryIO, Literal

from pydantic import BaseModel, ValidationError

from hushmatch.agents.errors import StorageError
from hushmatch.broker.files import flush_to_disk

FORMAT = 1
MANIFEST = "hushmatch-backup.json"
FIRST_NAME_AT = 30  # This is where a zip file has its first member's name.
DIGEST_CHARS = 64
CHUNK_BYTES = 2**20
SYNC_EVERY_BYTES = 16 * CHUNK_BYTES  # One long sync at the end would hold up those of agents on the same disk.

SITE_FILES = re.compile(
    r"\.gitignore|site\.toml|register\.json|revocations|authority/(site\.key|ca\.key|ca\.crt)"
    r"|broker/(acl|mosquitto\.conf|ca\.crt|broker\.crt|broker\.key|revoked\.crl)"
    r"|rabbitmq/node\d+/(rabbitmq\.conf|rabbitmq-env\.conf|enabled_plugins|definitions\.json|(ca|broker)\.(crt|key))"
    r"|(agents|operators)/\w[\w.-]*\.(toml|key|crt)"
)
STORES = re.compile(r"stores/\w[\w-]*\.db")  # Each is named for its coordinator's config.


class Manifest(BaseModel):
    format: Literal[1] = 1
    made: datetime
    folder: str


def is_backup(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(FIRST_NAME_AT + len(MANIFEST))[FIRST_NAME_AT:] == MANIFEST.encode()


class Writer:
    def __init__(self, archive: zipfile.ZipFile, file: BinaryIO) -> None:
        self._archive, self._file = archive, file

    def add(self, name: str, path: Path) -> None:
        self._archive.writestr(name, path.read_bytes(), zipfile.ZIP_DEFLATED)

    def add_large(self, name: str, path: Path) -> None:
        with path.open("rb") as source, self._archive.open(name, "w", force_zip64=True) as member:
            _copy(source, member, self._file)


@contextlib.contextmanager
def writing(path: Path, manifest: Manifest) -> Iterator[Writer]:
    with open(path, "x+b", opener=_private) as file:
        with zipfile.ZipFile(file, "w") as archive:
            archive.comment = bytes(DIGEST_CHARS)
            archive.writestr(MANIFEST, manifest.model_dump_json())
            yield Writer(archive, file)
        digest = _digest(file)
        file.seek(-DIGEST_CHARS, os.SEEK_END)
        file.write(digest)
        file.flush()
        flush_to_disk(file.fileno())


class Reader:
    """Making one checks the whole file."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        if not is_backup(path):
            raise StorageError(f"{path} is not a hushmatch backup; give a file that `hushmatch backup` wrote")
        self._damaged = StorageError(f"{path} is damaged or cut short: it fails its checksum; use another backup")
        if _digest(file) != file.read():
            raise self._damaged
        try:
            self._archive = zipfile.ZipFile(file)
            fields = json.loads(self._archive.read(MANIFEST))
            if (format := fields["format"]) > FORMAT:
                raise StorageError(f"{path}: format {format} is newer than this release reads; upgrade hushmatch")
            self.manifest = Manifest.model_validate(fields)
        except zipfile.BadZipFile, ValidationError, KeyError, TypeError, ValueError:
            raise self._damaged from None
        self.names = [name for name in dict.fromkeys(self._archive.namelist()) if name != MANIFEST]
        if strays := [name for name in self.names if not (SITE_FILES.fullmatch(name) or STORES.fullmatch(name))]:
            raise StorageError(f"{path} holds {strays[0]!r}, which is no part of a site; use another backup")
        if lacking := {"site.toml", "register.json", "authority/site.key"}.difference(self.names):
            raise StorageError(f"{path} lacks {min(lacking)}; use another backup")

    def read(self, name: str) -> bytes:
        try:
            return self._archive.read(name)
        except zipfile.BadZipFile:
            raise self._damaged from None

    def unpack(self, folder: Path) -> None:
        for name in self.names:
            for parent in reversed(Path(name).parents):
                (folder / parent).mkdir(0o700, exist_ok=True)
            try:
                with self._archive.open(name) as member, open(folder / name, "xb", opener=_private) as file:
                    _copy(member, file, file)
                    if not name.startswith("agents/"):  # There may be thousands of these, as when enrolling.
                        file.flush()
                        flush_to_disk(file.fileno())
            except zipfile.BadZipFile:
                raise self._damaged from None


def _copy(source: IO[bytes], target: IO[bytes], on_disk: IO[bytes]) -> None:
    for number, chunk in enumerate(iter(lambda: source.read(CHUNK_BYTES), b""), 1):
        target.write(chunk)
        if number * CHUNK_BYTES % SYNC_EVERY_BYTES == 0:
            flush_to_disk(on_disk.fileno())


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _digest(file: BinaryIO) -> bytes:
    """Of all but the place that it is kept in, where the file is left."""
    digest, left = hashlib.sha256(), file.seek(0, os.SEEK_END) - DIGEST_CHARS
    file.seek(0)
    while left > 0 and (chunk := file.read(min(left, CHUNK_BYTES))):
        digest.update(chunk)
        left -= len(chunk)
    return digest.hexdigest().encode()
