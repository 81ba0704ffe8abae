"""A coordinator's log of committed rounds."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from hushmatch.agents.runtime.store import Store
from hushmatch.protocol import limits
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.records import Record
from hushmatch.protocol.rounds.drafts import CommittedRound
from hushmatch.protocol.values import pack, unpack

RESTATE_EVERY = 1024  # Inputs in use are written again this often, so pruning need not trace references.
PRUNE_BATCH = 2000

CHECKPOINT = Record("agent", "checkpoint", bytes)


@dataclass(frozen=True)
class LoggedRound:
    round: int
    signed_commit: bytes
    body: bytes
    acks: bytes

    def signatures(self) -> dict[str, bytes]:
        """By voter."""
        acks = unpack(self.acks, max_pairs=limits.MAX_ARRAY_ITEMS)
        return acks if isinstance(acks, dict) else {}


class RoundLog:
    """Standing inputs are stored once, by hash, however many rounds use them."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._in_use: set[bytes] = set()

    def append(self, committed: CommittedRound) -> None:
        header, signed_commit, roster, body, acks, inputs = committed
        self.store.execute("INSERT INTO rounds VALUES (?, ?, ?, ?)", (header.round, signed_commit, body, pack(acks)))
        in_use, restates = {header.roster, *inputs}, header.round == header.since or not header.round % RESTATE_EVERY
        for hash in in_use if restates else in_use - self._in_use:
            data = roster if hash == header.roster else pack(inputs[hash])
            self.store.execute("INSERT OR REPLACE INTO inputs VALUES (?, ?, ?)", (hash, header.round, data))
        self._in_use = in_use

    def last_commit(self) -> bytes | None:
        return next(
            (row[0] for row in self.store.query("SELECT signed_commit FROM rounds ORDER BY round DESC LIMIT 1")), None
        )

    def last_commits(self, first: int, last: int) -> dict[str, bytes]:
        """For each voter in these rounds, the commit of the last that it voted in."""
        commits: dict[str, bytes] = {}
        for logged in self.rounds(first, last):
            with contextlib.suppress(Violation):  # Damage is for the audit to report.
                commits.update(dict.fromkeys(logged.signatures(), logged.signed_commit))
        return commits

    def span(self) -> tuple[int, int]:
        """The first and last rounds held; (1, 0) if there are none."""
        first, last = (next(self.store.query(f"SELECT {end}(round) FROM rounds"))[0] for end in ("min", "max"))
        return first or 1, last or 0

    def rounds(self, first: int, last: int) -> Iterator[LoggedRound]:
        """Read in short batches, since a long read would keep a running coordinator from trimming its journal."""
        query = "SELECT * FROM rounds WHERE round BETWEEN ? AND ? ORDER BY round LIMIT 256"
        while batch := [LoggedRound(*row) for row in self.store.query(query, first, last)]:
            yield from batch
            first = batch[-1].round + 1

    def input(self, hash: bytes) -> bytes | None:
        return next((row[0] for row in self.store.query("SELECT data FROM inputs WHERE hash = ?", hash)), None)

    def prune(self, through: int, checkpoint: bytes) -> None:
        """Delete rounds up to `through`, in short transactions so that a running coordinator is not held up."""
        self.store.save(CHECKPOINT, checkpoint)
        self.store.commit()
        for start in range(self.span()[0], through + 1, PRUNE_BATCH):
            self.store.execute("DELETE FROM rounds WHERE round <= ?", (min(through, start + PRUNE_BATCH),))
            self.store.commit()
        needed_from = (through + 1) // RESTATE_EVERY * RESTATE_EVERY
        stale = [row[0] for row in self.store.query("SELECT hash FROM inputs WHERE round < ?", needed_from)]
        for number, hash in enumerate(stale, 1):
            self.store.execute("DELETE FROM inputs WHERE hash = ? AND round < ?", (hash, needed_from))
            if number % 256 == 0 or number == len(stale):
                self.store.commit()
