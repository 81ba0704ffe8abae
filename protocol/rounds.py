"""Collect, propose, check, commit: the round as two state machines, each driven by a table."""

from dataclasses import dataclass, field
from typing import Generic, TypeVar

from hushmatch.protocol.errors import ForkDetected, LocalProtocolError, Violation
from hushmatch.protocol.hashing import NOTHING, digest
from hushmatch.protocol.identity import verify
from hushmatch.protocol.messages import Ack, Header, Proposal

T = TypeVar("T")
Transitions = dict[tuple[str, str], str]

COORDINATOR_STEPS: Transitions = {
    ("collecting", "call"): "calling",
    ("calling", "call answered or over"): "collecting",
    ("collecting", "propose"): "proposed",
    ("proposed", "last ack: store and commit"): "collecting",
    ("proposed", "refusal or departure"): "collecting",
    ("proposed", "deadline: probe own link"): "overdue",
    ("overdue", "last ack: store and commit"): "collecting",
    ("overdue", "refusal or departure"): "collecting",
    ("overdue", "link was down: wait again"): "proposed",
    ("overdue", "link works: leave the silent out"): "collecting",
}

VOTER_STEPS: Transitions = {
    ("unseen", "check passes: ack"): "checked",
    ("unseen", "check fails: refuse"): "unseen",
    ("unseen", "commit: note it only"): "unseen",
    ("checked", "proposal again: ack again"): "checked",
    ("checked", "commit: act"): "committed",
    ("committed", "commit again"): "committed",
}

REMEMBERED_ROUNDS = 1024
REMEMBERED_RECORDS = 64


def step(table: Transitions, state: str, event: str) -> str:
    try:
        return table[state, event]
    except KeyError:
        raise LocalProtocolError(f"{event!r} is not allowed while {state}") from None


class Chain:
    """The coordinator's side. It can commit only a record that every one of its voters has acknowledged."""

    def __init__(self, round: int = 0, head: bytes = NOTHING, last_commit: bytes = b"") -> None:
        self.round, self.head, self.last_commit = round, head, last_commit
        self.state = "collecting"
        self.record = NOTHING
        self.awaited: dict[str, bytes] = {}
        self.acks: dict[str, bytes] = {}
        self._attempt = 0

    def on(self, event: str) -> None:
        self.state = step(COORDINATOR_STEPS, self.state, event)

    def propose(self, roster: bytes, body: bytes, outcome: bytes, voters: dict[str, bytes]) -> Proposal:
        """Start an attempt. `voters` maps each name to its signing key."""
        self.on("propose")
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
        return Proposal(header=header, roster=roster, body=body, last_commit=self.last_commit)

    def awaits(self, voter: str) -> bool:
        return self.state in ("proposed", "overdue") and voter in self.awaited

    def acknowledge(self, voter: str, ack: Ack) -> bool:
        """Count an acknowledgement, and say whether it was the last one."""
        if ack.record != self.record or not self.awaits(voter):
            return False
        verify(self.awaited[voter], "ack", ack.record, ack.signature)
        del self.awaited[voter]
        self.acks[voter] = ack.signature
        return not self.awaited

    def commit(self, signed_commit: bytes) -> None:
        if self.awaited:
            raise LocalProtocolError("a record cannot be committed before every voter has acknowledged it")
        self.on("last ack: store and commit")
        self.round, self.head, self.last_commit, self._attempt = self.round + 1, self.record, signed_commit, 0


class Witness:
    """Remembers recent commits, and notices when two of them cannot belong to one history."""

    def __init__(self) -> None:
        self.round = 0
        self.last_commit = b""
        self.headers: dict[bytes, tuple[Header, bytes]] = {}  # a commit's envelope -> its header and hash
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
        if digest("roster", proposal.roster) != header.roster or digest("body", proposal.body) != header.body:
            raise Violation("record", "the proposal does not match its header")

    def _head(self) -> bytes:
        return self.headers[self.last_commit][1] if self.last_commit in self.headers else NOTHING


def _conflict(one: tuple[Header, bytes], other: tuple[Header, bytes]) -> bool:
    """Whether two commits, for the same round or for neighbours, disagree on the earlier round's record."""
    (early, early_record), (late, late_record) = (one, other) if one[0].round <= other[0].round else (other, one)
    return early_record != (late_record if early.round == late.round else late.previous)


@dataclass(slots=True)
class Ballot(Generic[T]):
    """A record that a voter has checked. `share` is what the record asks of it."""

    round: int
    share: T
    ack: Ack
    state: str = field(default_factory=lambda: step(VOTER_STEPS, "unseen", "check passes: ack"))


class Ballots(Generic[T]):
    """The voter's side. It yields a share once, and only for a record that was both checked and committed."""

    def __init__(self) -> None:
        self._ballots: dict[bytes, Ballot[T]] = {}

    def get(self, record: bytes) -> Ballot[T] | None:
        return self._ballots.get(record)

    def add(self, record: bytes, ballot: Ballot[T]) -> None:
        self._ballots[record] = ballot
        if len(self._ballots) > REMEMBERED_RECORDS:
            del self._ballots[next(iter(self._ballots))]

    def commit(self, record: bytes) -> T | None:
        ballot = self._ballots.get(record)
        if ballot is None or ballot.state == "committed":
            return None
        ballot.state = step(VOTER_STEPS, ballot.state, "commit: act")
        return ballot.share
