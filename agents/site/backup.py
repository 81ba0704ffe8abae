"""Copies a site, which may be running, into one file."""

import contextlib
import os
import zipfile
import zlib
from datetime import UTC, datetime
from pathlib import Path

from hushmatch.agents.errors import ConfigError
from hushmatch.agents.runtime.store import Store
from hushmatch.agents.site import backup_file
from hushmatch.agents.site.revocations import restored_mark
from hushmatch.agents.site.site import Site
from hushmatch.agents.site.stores import coordinator_paths, store_of
from hushmatch.broker import locks
from hushmatch.broker.files import flush_folder, flush_to_disk, scratch_folder
from hushmatch.protocol.identity import Signer


def back_up(site: Site, file: Path) -> list[str]:
    """Returns the coordinators and standbys that have no store on this machine. It only reads the stores."""
    file = file.resolve()
    _require_replaceable(site, file)
    manifest, absent = backup_file.Manifest(made=datetime.now(UTC), folder=str(site.folder.resolve())), []
    with (site.folder / "backup.lock").open("ab") as one_at_a_time:
        locks.lock(one_at_a_time.fileno(), wait=True)
        with scratch_folder(file.with_name(f".{file.name}.partial")) as scratch:
            with backup_file.writing(scratch / "backup", manifest) as writer:
                for config in _add_files(site, writer):
                    if not Store.has_existed(path := store_of(config)):
                        absent.append(config.stem)
                        continue
                    _copy_store(path, copy := scratch / "store")
                    writer.add_large(f"stores/{config.stem}.db", copy)
                    copy.unlink()
            os.replace(scratch / "backup", file)
        flush_folder(file.parent)
    restored_mark(site.folder).unlink(missing_ok=True)
    return absent


def _copy_store(path: Path, copy: Path) -> None:
    with copy.open("xb") as file, contextlib.closing(Store.inspect(path, check=False)) as store:
        synced_bytes = 0

        def sync_if_due() -> None:
            nonlocal synced_bytes
            if (size := os.fstat(file.fileno()).st_size) - synced_bytes >= backup_file.SYNC_EVERY_BYTES:
                flush_to_disk(file.fileno())
                synced_bytes = size

        store.copy_to(copy, sync_if_due)


def _add_files(site: Site, writer: backup_file.Writer) -> list[Path]:
    """Returns the coordinators' configs."""
    with site.locked():
        configs = coordinator_paths(site.folder, site.register())
        for pattern in ("*", "authority/*", "broker/*", "rabbitmq/*/*", "agents/*", "operators/*"):
            for path in sorted(site.folder.glob(pattern)):
                if backup_file.SITE_FILES.fullmatch(name := path.relative_to(site.folder).as_posix()):
                    writer.add(name, path)
    return configs


def _require_replaceable(site: Site, file: Path) -> None:
    if not file.parent.is_dir():
        raise ConfigError(f"there is no folder {file.parent} to write the backup in")
    if file.exists() and not file.is_file():
        raise ConfigError(f"{file} is not a plain file; name the file to write, such as site.backup")
    if not file.exists() or not (file.stat().st_size or file.is_relative_to(site.folder.resolve())):
        return
    if not backup_file.is_backup(file):
        whose = (
            "one of the site's own files" if file.is_relative_to(site.folder.resolve()) else "there, and is no backup"
        )
        raise ConfigError(f"{file} is {whose}; name another, best on another disk")
    with contextlib.suppress(zipfile.BadZipFile, KeyError, zlib.error), zipfile.ZipFile(file) as earlier:
        if Signer(earlier.read("authority/site.key")).public != site.signer.public:
            raise ConfigError(f"{file} is a backup of another site; name another file, so that no key is lost")
