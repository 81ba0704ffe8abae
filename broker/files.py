"""Writes the files that hold a site's secrets."""

import os
import tempfile
from pathlib import Path


def write_private(path: Path, content: str | bytes, sync: bool = True) -> None:
    """Replace a file all at once, with one that only its folder's owner can read."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as file:
        file.write(content.encode() if isinstance(content, str) else content)
        file.flush()
        if os.geteuid() == 0:
            folder = path.parent.stat()
            os.fchown(file.fileno(), folder.st_uid, folder.st_gid)
        if sync:
            os.fsync(file.fileno())
    os.replace(file.name, path)
