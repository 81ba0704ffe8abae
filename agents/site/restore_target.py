"""Makes sure that a folder may be restored into, and keeps its site from starting meanwhile."""

import base64
import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from hushmatch.agents.config.file import read_toml
from hushmatch.agents.errors import ConfigError
from hushmatch.agents.runtime import store_files
from hushmatch.broker import locks
from hushmatch.protocol.identity import Signer

SITE_FOLDERS = "agents", "authority", "broker", "operators", "rabbitmq", "replaced", "lost+found", ".restoring"


def require_same_site(folder: Path, site_key: bytes, backup: Path) -> None:
    """The folder may have lost any of its files, so one config is proof enough of whose it is."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise ConfigError(f"{folder} is a file; give a new folder, or the site's own")
    if keys := set(_site_keys(folder)):
        if site_key not in keys:
            raise ConfigError(f"{folder} holds another site; restore into a new folder, so that no key is lost")
    elif any(path.name not in SITE_FOLDERS and path.resolve() != backup.resolve() for path in folder.iterdir()):
        raise ConfigError(f"{folder} is not empty, and nothing shows that it is this site; restore into a new folder")


def hold_broker(stack: contextlib.ExitStack, folder: Path) -> None:
    if held := _hold(stack, folder / "broker.pid", f"the broker of {folder} is running; stop it first"):
        os.ftruncate(held, 0)  # Others would take the lock to mean that the id of a past broker is live.


def hold_store(stack: contextlib.ExitStack, store: Path, name: str) -> None:
    _hold(stack, store_files.marker(store), f"{name} is running, on {store}; stop the site's coordinators first")


def _hold(stack: contextlib.ExitStack, path: Path, refusal: str) -> int | None:
    try:
        stack.callback(os.close, descriptor := os.open(path, os.O_RDWR))
    except FileNotFoundError:
        return None
    if not locks.lock(descriptor):
        raise ConfigError(refusal)
    return descriptor


def _site_keys(folder: Path) -> Iterator[bytes]:
    """By its authority's key, or else by its first config that can be read."""
    with contextlib.suppress(FileNotFoundError):
        if len(seed := (folder / "authority" / "site.key").read_bytes()) == 32:
            yield Signer(seed).public
            return
    for config in (*folder.glob("operators/*.toml"), *folder.glob("agents/*.toml")):
        with contextlib.suppress(ValueError, KeyError, TypeError):
            yield base64.b64decode(read_toml(config)["identity"]["site_key"])
            return
