"""Notices when two commits cannot belong to one history."""

from hushmatch.protocol.errors import ForkDetected, Violation
from hushmatch.protocol.hashing import NOTHING
from hushmatch.protocol.messages import Header, Proposal

REMEMBERED_ROUNDS = 1024


class Witness:
    """Remembers recent commits. `headers` gives the header and the hash in each one's envelope."""

    def __init__(self) -> None:
        self.round = 0
        self.last_commit = b""
        self.headers: dict[bytes, tuple[Header, bytes]] = {}
        self._commits: dict[int, bytes] = {}

    def see(self, header: Header, signed_commit: bytes) -> bytes:
        """Note a commit whose signature has been verified, and return its record's hash."""
        record = header.hash()
        for round in (header.round, header.round - 1, header.round + 1):
            if (other := self._commits.get(round)) and _conflict((header, record), self.headers[other]):
                message = f"the coordinator signed two histories at round {header.round}"
                raise ForkDetected(message, (other, signed_commit))
        if header.round not in self._commits:
            self._commits[header.round] = signed_commit
            self.headers[signed_commit] = header, record
            if len(self._commits) > REMEMBERED_ROUNDS:
                del self.headers[self._commits.pop(next(iter(self._commits)))]
        if header.round > self.round:
            self.round, self.last_commit = header.round, signed_commit
        return record

    def check(self, proposal: Proposal) -> None:
        """Confirm that a proposal is whole and extends the history seen so far."""
        header = proposal.header
        if header.round <= self.round:
            raise Violation("stale", f"round {header.round} is already committed")
        if header.round == self.round + 1 and header.previous != self._head():
            raise Violation("record", "the proposal does not follow the last commit")
        if not proposal.fits_header():
            raise Violation("record", "the proposal does not match its header")

    def _head(self) -> bytes:
        return self.headers[self.last_commit][1] if self.last_commit in self.headers else NOTHING


def _conflict(one: tuple[Header, bytes], other: tuple[Header, bytes]) -> bool:
    """Whether two commits, for the same round or for neighbours, disagree on the earlier round's record."""
    (early, early_record), (late, late_record) = (one, other) if one[0].round <= other[0].round else (other, one)
    return early_record != (late_record if early.round == late.round else late.previous)
