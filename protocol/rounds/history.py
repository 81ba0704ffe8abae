"""The commits that a member has seen from its coordinator. A second history stops the member."""

from collections.abc import Mapping
from typing import NamedTuple

from hushmatch.protocol.envelope import Codec, Peer, read_commit
from hushmatch.protocol.errors import ForkDetected, Violation
from hushmatch.protocol.messages import Header
from hushmatch.protocol.records import Record, Shelf, Urgency, Writes
from hushmatch.protocol.rounds.witness import Witness

ROUNDS_PER_HISTORY = 2**48


class LastCommit(NamedTuple):
    """`signed_commit` is empty until this coordinator's first."""

    credential: bytes
    signed_commit: bytes


LAST_COMMIT = Record("agent", "last_commit", LastCommit)
EARLIER_KEYS = Record("agent", "history", int)
FORKS: Shelf[bytes, tuple[bytes, bytes]] = Shelf("forks", bytes, tuple[bytes, bytes])
"""For a coordinator's signing key, the two commits that it should not both have signed."""


def split_round(unique_round: int) -> tuple[int, int]:
    """Undo `History.unique_round`: the number of the coordinator's earlier keys, and the round."""
    return divmod(unique_round, ROUNDS_PER_HISTORY)


class History:
    """A coordinator with a new key starts a new history, whose rounds count from 1 again."""

    def __init__(
        self,
        codec: Codec,
        writes: Writes,
        earlier_keys: int,
        last: LastCommit | None,
        forks: Mapping[bytes, tuple[bytes, bytes]],
        proof_file: str,
    ) -> None:
        self.earlier_keys = earlier_keys
        self.witness = Witness()
        self._codec = codec
        self._writes, self._forks, self._proof_file = writes, forks, proof_file
        self._coordinator: Peer | None = None
        if last:
            self._coordinator = codec.peer(last.credential)
            if last.signed_commit:
                self.verified(last.signed_commit)

    @property
    def trusted(self) -> Peer | None:
        """The coordinator last followed, unless it has forked or is revoked. Its commits count while it is away."""
        coordinator = self._coordinator
        if coordinator and coordinator.sign_key not in self._forks and not self._codec.is_revoked(coordinator):
            return coordinator
        return None

    def unique_round(self, round: int) -> int:
        """A number for the round that no round of another history shares."""
        return self.earlier_keys * ROUNDS_PER_HISTORY + round

    def follow(self, coordinator: Peer) -> None:
        """Take this coordinator's commits from now on."""
        if proof := self._forks.get(coordinator.sign_key):
            raise self._fork(coordinator, "this coordinator has signed two histories", proof)
        if coordinator is not self._coordinator:
            if self._coordinator:
                self.earlier_keys += 1
                self._writes.save(EARLIER_KEYS, self.earlier_keys)
            self.witness, self._coordinator = Witness(), coordinator
            self._writes.save(LAST_COMMIT, LastCommit(coordinator.credential, b""), Urgency.LAZY)

    def verified(self, signed_commit: bytes, header: Header | None = None) -> tuple[Header, bytes]:
        """The header and hash in a commit. Pass `header` only if the commit's signature has just been checked."""
        if known := self.witness.headers.get(signed_commit):
            return known
        if not (coordinator := self._coordinator):
            raise Violation("early", "a commit came before any session")
        header = header or read_commit(signed_commit, coordinator.sign_key)
        try:
            record = self.witness.see(header, signed_commit)
        except ForkDetected as fork:
            self._writes.put(FORKS, coordinator.sign_key, fork.proof)
            raise self._fork(coordinator, str(fork), fork.proof) from None
        self._writes.save(LAST_COMMIT, LastCommit(coordinator.credential, self.witness.last_commit), Urgency.LAZY)
        return header, record

    def _fork(self, coordinator: Peer, message: str, proof: tuple[bytes, bytes]) -> ForkDetected:
        return ForkDetected(f"{coordinator.role}: {message}; the proof is in {self._proof_file}", proof)
