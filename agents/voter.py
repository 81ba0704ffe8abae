"""What suppliers, buyers and sellers share: a standing input, checking each proposal, and acting only on a commit."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import Generic, TypeVar

from hushmatch.agents.actor import C
from hushmatch.agents.member import Member
from hushmatch.protocol.attendance import Allowance
from hushmatch.protocol.envelope import Envelope
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.messages import Ack, Call, Commit, Header, Heartbeat, Notice, Proposal, Refusal, Terms
from hushmatch.protocol.offloading import Offer
from hushmatch.protocol.rounds import Ballot, Ballots
from hushmatch.protocol.trading import Demand, Preferences

S = TypeVar("S", Offer, Demand, Preferences)
T = TypeVar("T")

RECENT = 64  # a record may rest on an input or a heartbeat this far back, since both take time to arrive
SUPERSEDED_S = 5.0  # but not on an input replaced longer ago than this


class Voter(Member[C], Generic[C, S, T]):
    """`S` is the standing input, and `T` is this voter's share of a record."""

    def restore(self) -> None:
        super().restore()
        self.standing: S | None = None
        self._superseded: deque[tuple[S, float]] = deque(maxlen=RECENT)
        self._call = 0
        self.new_history()

    def new_history(self) -> None:
        self._ballots: Ballots[tuple[T, Mapping[str, int]]] = Ballots()
        self._allowance = Allowance()
        self._statements: deque[tuple[int, dict[str, int]]] = deque(maxlen=RECENT)

    # For roles to override

    def free(self) -> dict[str, int]:
        return {}

    def check(self, proposal: Proposal) -> tuple[T, Mapping[str, int]] | None:
        """This voter's share and what it takes from `free`; None if the record leaves it out. Raises if it is wrong."""
        raise NotImplementedError

    def act(self, header: Header, share: T, signed_commit: bytes) -> None:
        raise NotImplementedError

    # For roles to call

    def stand(self, standing: S) -> None:
        """Replace the standing input."""
        if self.standing:
            self._superseded.appendleft((self.standing, self.now))
        standing.version = self.standing.version + 1 if self.standing else 1
        self.standing = standing
        if not self.leaving:
            self.tell(standing)

    def recent_inputs(self) -> Iterator[S]:
        while self._superseded and self.now - self._superseded[-1][1] > SUPERSEDED_S:
            self._superseded.pop()
        if self.standing:
            yield self.standing
        yield from (standing for standing, _ in self._superseded)

    def recent_allowances(self) -> Iterator[dict[str, int]]:
        """What an honest coordinator may believe is free, the likeliest first."""
        return (self._allowance.left(as_of, free) for as_of, free in self._statements)

    def update_allowance(self) -> None:
        """Send a heartbeat now if the coordinator's figures have fallen well behind."""
        told = self._allowance.free
        if self.session and any(count > 2 * told.get(name, 0) for name, count in self.free().items()):
            self.beat()

    def settle(self, signed_commit: bytes, header: Header | None = None) -> Header:
        """Take in a commit, from the coordinator or passed on, and act on it if its record was checked here."""
        header, record = self.verified(signed_commit, header)
        if (checked := self._ballots.commit(record)) is not None:
            share, taken = checked
            if taken:
                self._allowance.take(header.round, taken)
            self.counters["rounds"] += 1
            self.act(header, share, signed_commit)
        return header

    # The session and the round

    def heartbeat(self) -> Heartbeat:
        statement = self.witness.round, self.free()
        self._allowance.state(*statement)
        if not self._statements or self._statements[0] != statement:
            self._statements.appendleft(statement)
        version = self.standing.version if self.standing else 0
        return Heartbeat(standing=version, as_of=statement[0], free=statement[1], view=self._view, call=self._call)

    def joined(self, terms: Terms | None) -> None:
        self._call = 0
        if self.standing:
            self.tell(self.standing)

    def on_notice(self, envelope: Envelope, notice: Notice) -> None:
        super().on_notice(envelope, notice)
        if notice.code == "resend" and self.standing and not self.leaving:
            self.tell(self.standing)
            self.beat()

    def on_call(self, envelope: Envelope, call: Call) -> None:
        self._call = call.number
        self.beat()

    def on_proposal(self, envelope: Envelope, proposal: Proposal) -> None:
        record = proposal.header.hash()
        if (ballot := self._ballots.get(record)) is None:
            try:
                if proposal.last_commit:
                    self.settle(proposal.last_commit)
                self.witness.check(proposal)
                share = self.check(proposal)
            except Violation as violation:
                return self._refuse(envelope, proposal.header, violation)
            if share is None:
                return
            ack = Ack(record=record, signature=self.codec.signer.sign("ack", record))
            self._ballots.add(record, ballot := Ballot(proposal.header.round, share, ack))
        if ballot.state == "checked":
            self.before_ack()
            self.beat()
            self.tell(ballot.ack)

    def before_ack(self) -> None:
        """A last chance to change the standing input before the next round."""

    def on_commit(self, envelope: Envelope, commit: Commit) -> None:
        self.settle(envelope.raw, commit.header)

    def _refuse(self, envelope: Envelope, header: Header, violation: Violation) -> None:
        self.tell(Refusal(record=header.hash(), reason=str(violation)[:500]))
        if violation.code != "stale":  # an old proposal that arrives late is nobody's fault
            self.counters["refused_proposals"] += 1
            self.warn("refusal", "refused round %d from %s: %s", header.round, envelope.sender.name, violation)
