"""A coordinator's log of committed rounds."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from hushmatch.agents.runtime.store import Store
from hushmatch.protocol import limits
from hushmatch.protocol.envelope import split
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.records import Urgency
from hushmatch.protocol.rounds.drafts import CommittedRound
from hushmatch.protocol.values import pack, unpack

RESTATE_EVERY = 1024  # Inputs in use are written again this often, so pruning need not trace references.
STEP_ROWS, STEP_BYTES = 256, 2**20  # One step of pruning drops about this much, at most.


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
                if split(logged.signed_commit).version == limits.VERSION:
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

    def end_of_step(self, through: int) -> int:
        """The last of the rounds up to `through` that one step drops, or 0 if there are none."""
        query = "SELECT round, length(body) + length(acks) FROM rounds WHERE round <= ? ORDER BY round LIMIT ?"
        return _one_step(self.store.query(query, through, STEP_ROWS))

    def drop_some(self, through: int) -> bool:
        """Have the next commit drop a few rounds up to `through`, or inputs that only those used. Says if it will."""
        if last := self.end_of_step(through):
            self.store.execute("DELETE FROM rounds WHERE round <= ?", (last,), Urgency.WRITTEN)
            return True
        # An input that is written again gets a new row at the end, so the stale ones come first.
        needed_from = (through + 1) // RESTATE_EVERY * RESTATE_EVERY
        oldest = "SELECT rowid AS id, round, length(data) AS size FROM inputs ORDER BY rowid LIMIT ?"
        stale = self.store.query(f"SELECT id, size FROM ({oldest}) WHERE round < ?", STEP_ROWS, needed_from)
        if last := needed_from and _one_step(stale):
            self.store.execute(
                "DELETE FROM inputs WHERE rowid <= ? AND round < ?", (last, needed_from), Urgency.WRITTEN
            )
        return bool(last)


def _one_step(rows: Iterator[tuple[int, int | None]]) -> int:
    """The key at which these rows, each with its size, fill a step."""
    last = total_bytes = 0
    for key, size in list(rows):
        if total_bytes < STEP_BYTES:
            last, total_bytes = key, total_bytes + (size or 0)
    return last
