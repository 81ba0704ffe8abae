"""Drops a round log's oldest rounds in short steps, and leaves a checkpoint for the audit to begin from."""

from pathlib import Path

from hushmatch.agents.config.base import CoordinatorConfig
from hushmatch.agents.runtime.checkpoints import Checkpoint
from hushmatch.agents.runtime.round_log import RoundLog
from hushmatch.protocol.envelope import read_commit
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.identity import Signer
from hushmatch.protocol.records import Record, Urgency


def order_file(store: Path) -> Path:
    """Where `hushmatch prune` leaves the site's checkpoint. Whoever holds the store carries that out, and deletes it.

    So a store only ever has one writer. With two, SQLite before 3.51.3 can lose a commit that resets the journal while
    the other connection begins to copy it back.
    """
    return store.with_name(store.name + ".prune")


CHECKPOINT = Record("agent", "checkpoint", bytes)


class Pruning:
    """Each step adds to the store's next commit, and says whether it did."""

    def __init__(self, config: CoordinatorConfig, log: RoundLog) -> None:
        self._log, self._store, self._order = log, log.store, order_file(log.store.path)
        self._site_key, self._signer = config.identity.site_key, Signer(config.identity.sign_seed)
        self._has_leftovers = True  # The last run may have ended between a checkpoint and what it drops.

    def follow_order(self) -> bool:
        if not self._order.exists():
            return False
        try:
            ordered = self._round_of(signed := self._order.read_bytes())
        except Violation:
            self._order.unlink()
            raise
        if self._round_of(self._store.load(CHECKPOINT)) < ordered < self._log.span()[1]:
            self._store.save(CHECKPOINT, signed)
        elif not self._drop_leftovers():
            self._order.unlink()
            return False
        return True

    def step_towards(self, through: int) -> bool:
        if self._has_leftovers and self._drop_leftovers():
            return True
        if not (last := self._log.end_of_step(through)):
            return False
        header = read_commit(next(self._log.rounds(last, last)).signed_commit, self._signer.public)
        checkpoint = Checkpoint(coordinator=self._signer.public, round=last, record=header.hash())
        self._store.save(CHECKPOINT, checkpoint.issue(self._signer), Urgency.WRITTEN)
        return self._drop_leftovers()

    def _drop_leftovers(self) -> bool:
        self._has_leftovers = self._log.drop_some(self._round_of(self._store.load(CHECKPOINT)))
        return self._has_leftovers

    def _round_of(self, signed: bytes | None) -> int:
        return 0 if signed is None else Checkpoint.read(signed, self._site_key, self._signer.public)[0].round
