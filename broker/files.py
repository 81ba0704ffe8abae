"""Writes files so that they outlast a power cut, and keeps those with a site's secrets private."""

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path


def flush_to_disk(descriptor: int) -> None:
    """On macOS, `fsync` leaves the data in the drive's cache. Not every file system there can do better."""
    if sys.platform == "darwin":
        import fcntl

        with contextlib.suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def write_private(path: Path, content: str | bytes, sync: bool = True, like: os.stat_result | None = None) -> None:
    """Replace a file all at once, with one that only its folder's owner can read, or with the rights of `like`."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as file:
        file.write(content.encode() if isinstance(content, str) else content)
        file.flush()
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            owner = like or path.parent.stat()
            os.fchown(file.fileno(), owner.st_uid, owner.st_gid)
        if like:
            os.chmod(file.name, like.st_mode)
        if sync:
            flush_to_disk(file.fileno())
    os.replace(file.name, path)


def flush_folder(folder: Path) -> None:
    """Make the folder's renames outlast a power cut. Windows cannot open a folder, nor some file systems sync one."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            flush_to_disk(descriptor)
        finally:
            os.close(descriptor)


def give_to_owner(path: Path) -> None:
    """What root makes in another user's folder must be that user's."""
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        folder = path.parent.stat()
        os.chown(path, folder.st_uid, folder.st_gid, follow_symlinks=False)


def make_private_folder(folder: Path) -> None:
    if not folder.exists():
        make_private_folder(folder.parent)
        folder.mkdir(0o700)
        give_to_owner(folder)


def move_in(source: Path, target: Path) -> None:
    """Replace a file all at once with another, which may be on another disk."""
    make_private_folder(target.parent)
    give_to_owner(draft := Path(shutil.move(source, target.with_name(f".{target.name}.new"))))
    os.replace(draft, target)


@contextlib.contextmanager
def scratch_folder(folder: Path) -> Iterator[Path]:
    """A private folder with a fixed name, so that the next run clears away what a killed one has left."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(0o700)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
