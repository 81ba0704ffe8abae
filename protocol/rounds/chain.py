"""A coordinator's chain of records."""

from hushmatch.protocol.errors import LocalProtocolError
from hushmatch.protocol.hashing import NOTHING, digest
from hushmatch.protocol.identity import verify
from hushmatch.protocol.messages import Ack, Header


class Chain:
    """It can commit only a record that every one of its voters has acknowledged. `term` is empty unless it leads."""

    def __init__(self, round: int = 0, head: bytes = NOTHING, last_commit: bytes = b"") -> None:
        self.round, self.head, self.last_commit = round, head, last_commit
        self.record: bytes | None = None
        self.awaited: dict[str, bytes] = {}
        self.acks: dict[str, bytes] = {}
        self.term = b""
        self._attempt = self._since = 0

    @property
    def may_skip(self) -> bool:
        """Within a term, rounds follow each other with no gap."""
        return not (self._since or self.record)

    def begin(self, term: bytes) -> None:
        self.term, self._attempt, self._since = term, 0, 0

    def skip_to(self, header: Header, signed_commit: bytes) -> bool:
        """Go on from a commit of another term, and say whether it was a later one."""
        if later := self.may_skip and header.round > self.round:
            self.round, self.head, self.last_commit = header.round, header.hash(), signed_commit
        return later

    def propose(self, roster: bytes, body: bytes, outcome: bytes, voters: dict[str, bytes]) -> Header:
        """Start an attempt. `voters` maps each name to its signing key."""
        if self.record:
            raise LocalProtocolError("one record at a time may be proposed")
        self._attempt += 1
        header = Header(
            term=self.term,
            since=self._since or self.round + 1,
            round=self.round + 1,
            attempt=self._attempt,
            previous=self.head,
            roster=digest("roster", roster),
            body=digest("body", body),
            outcome=outcome,
        )
        self.record, self.awaited, self.acks = header.hash(), dict(voters), {}
        return header

    def acknowledge(self, voter: str, ack: Ack) -> bool:
        """Count an acknowledgement, and say whether it was an awaited one."""
        if ack.record != self.record or voter not in self.awaited:
            return False
        verify(self.awaited[voter], "ack", ack.record, ack.signature)
        del self.awaited[voter]
        self.acks[voter] = ack.signature
        return True

    def abandon(self) -> None:
        self.record, self.awaited = None, {}

    def commit(self, signed_commit: bytes) -> None:
        if self.awaited or not self.record:
            raise LocalProtocolError("a record cannot be committed before every voter has acknowledged it")
        self.round, self.head, self.last_commit = self.round + 1, self.record, signed_commit
        self.record, self._attempt, self._since = None, 0, self._since or self.round
