"""The files beside a store, and what an operator does with them when the store is lost."""

import shlex
from pathlib import Path

from hushmatch.agents.errors import StorageError

HAS_A_STORE = b"This agent has a store.\n"

WAYS_BACK = """\
For a manager or platform, stop the site and run `hushmatch restore BACKUP SITE`, or start it with an empty store.
For a device or buyer, an empty store learns what it has spent from its coordinator, unless that has lost it too.
For a supplier or seller, an empty store loses its receipts; export the other party's with `hushmatch receipts`.
For an agent of your own, an empty store loses its state and refills its privacy budget; lower that in its config.
To start with an empty store, run: """


def marker(store: Path) -> Path:
    """The agent locks this while it runs. If it is not empty, the agent has had a store."""
    return store.with_name(store.name + ".lock")


def journal(store: Path) -> Path:
    """SQLite's write-ahead log, which holds the latest commits of an agent that is running or was killed."""
    return Path(f"{store.resolve()}-wal")


def forget_journal(store: Path) -> None:
    """SQLite would replay a journal into whichever file has the store's name."""
    journal(store).unlink(missing_ok=True)
    Path(f"{store.resolve()}-shm").unlink(missing_ok=True)


def changed_since_journal(store: Path) -> bool:
    """True of a store that was replaced by a copy, whatever times the copy kept, and seldom of any other."""
    try:
        written = journal(store).stat()
    except FileNotFoundError:
        return False
    return written.st_size > 0 and store.stat().st_ctime_ns >= written.st_mtime_ns


def gone(store: Path) -> StorageError:
    return StorageError(
        f"{store}: the store is gone. If it was moved, put it back.\n{WAYS_BACK}rm {_quoted(marker(store))}"
    )


def damaged(store: Path, cause: object) -> StorageError:
    command = _setting_aside(store, "damaged")
    return StorageError(f"{store}: the store is damaged ({cause}). Nothing was reset.\n{WAYS_BACK}{command}")


def of_another_key(store: Path) -> StorageError:
    return StorageError(
        f"{store}: its last round was not signed with this agent's key. "
        f"If the agent has been enrolled again, it needs an empty store, so run: {_setting_aside(store, 'old')}"
    )


def _setting_aside(store: Path, suffix: str) -> str:
    return f"mv {_quoted(store)} {_quoted(f'{store}.{suffix}')} && rm -f {_quoted(marker(store))}"


def _quoted(path: Path | str) -> str:
    return shlex.quote(str(path))
