"""A coordinator's chain of records."""

from hushmatch.protocol.errors import LocalProtocolError
from hushmatch.protocol.hashing import NOTHING, digest
from hushmatch.protocol.identity import verify
from hushmatch.protocol.messages import Ack, Header


class Chain:
    """It can commit only a record that every one of its voters has acknowledged."""

    def __init__(self, round: int = 0, head: bytes = NOTHING, last_commit: bytes = b"") -> None:
        self.round, self.head, self.last_commit = round, head, last_commit
        self.record: bytes | None = None
        self.awaited: dict[str, bytes] = {}
        self.acks: dict[str, bytes] = {}
        self._attempt = 0

    def propose(self, roster: bytes, body: bytes, outcome: bytes, voters: dict[str, bytes]) -> Header:
        """Start an attempt. `voters` maps each name to its signing key."""
        if self.record:
            raise LocalProtocolError("one record at a time may be proposed")
        self._attempt += 1
        header = Header(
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
        self.record, self._attempt = None, 0
