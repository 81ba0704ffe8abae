"""Notices when two commits cannot belong to one term."""

from hushmatch.protocol.errors import ForkDetected, Violation
from hushmatch.protocol.messages import Header, Proposal

REMEMBERED_ROUNDS = 1024


class Witness:
    """Remembers recent commits. `headers` gives the header and the hash in each one's envelope.

    `term` is the one that is followed. `last_commit` is the latest of that term or an earlier one.
    """

    def __init__(self, term: bytes = b"") -> None:
        self.term, self.last_commit = term, b""
        self.headers: dict[bytes, tuple[Header, bytes]] = {}
        self._commits: dict[tuple[bytes, int], bytes] = {}
        self._last, self._head = (b"", 0), b""

    @property
    def round(self) -> int:
        """The highest that is known to be committed in the term, or 0."""
        term, round = self._last
        return round if term == self.term else 0

    def see(self, header: Header, signed_commit: bytes) -> bytes:
        """Note a commit whose signature has been verified, and return its record's hash."""
        record, place = header.hash(), (header.term, header.round)
        for round in (header.round, header.round - 1, header.round + 1):
            if (other := self._commits.get((header.term, round))) and _conflict((header, record), self.headers[other]):
                message = f"the coordinator signed two histories at round {header.round}"
                raise ForkDetected(message, (other, signed_commit))
        if place not in self._commits:
            self._commits[place] = signed_commit
            self.headers[signed_commit] = header, record
            if len(self._commits) > REMEMBERED_ROUNDS:
                del self.headers[self._commits.pop(next(iter(self._commits)))]
        if place > self._last and header.term <= self.term:
            self._last, self._head, self.last_commit = place, record, signed_commit
        return record

    def check(self, proposal: Proposal) -> None:
        """Confirm that a proposal is whole and extends the term so far."""
        header, round = proposal.header, self.round
        if header.term != self.term:
            raise Violation("stale", "the proposal is of another term than the session")
        if header.round <= round:
            raise Violation("stale", f"round {header.round} is already committed")
        if round and header.round == round + 1 and header.previous != self._head:
            raise Violation("record", "the proposal does not follow the last commit")
        if not 0 < header.since <= (round or header.round):
            raise Violation("record", "the proposal misstates when its term began")
        if not proposal.fits_header():
            raise Violation("record", "the proposal does not match its header")


def _conflict(one: tuple[Header, bytes], other: tuple[Header, bytes]) -> bool:
    """Whether two commits, for the same round or for neighbours, disagree on the earlier round's record."""
    (early, early_record), (late, late_record) = (one, other) if one[0].round <= other[0].round else (other, one)
    return early_record != (late_record if early.round == late.round else late.previous)
