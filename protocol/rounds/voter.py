"""The voter's rows of the round's table: it checks each proposal, and acts once, on a commit of what it checked."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from hushmatch.protocol.envelope import Envelope
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.identity import Signer
from hushmatch.protocol.messages import Ack, Commit, Header, Proposal, Refusal, Terms
from hushmatch.protocol.output import Output
from hushmatch.protocol.rounds.history import History
from hushmatch.protocol.rounds.standing import Standing
from hushmatch.protocol.rounds.table import ROUND
from hushmatch.protocol.sessions.member import Session
from hushmatch.protocol.state_machine import StateMachine

REMEMBERED_RECORDS = 64


class Checked[T](NamedTuple):
    """What a right record asks of one voter, and what that takes from its allowance."""

    duties: T
    taken: Mapping[str, int]


class VoterMarket[T](Protocol):
    def check(self, proposal: Any, now: float) -> Checked[T]:
        """Given its role's kind of `Proposal`. Raise a `Violation` if the record is wrong."""

    def act(self, header: Header, duties: T, signed_commit: bytes, now: float) -> None:
        """A record that this voter checked has been committed."""


@dataclass(slots=True)
class Ballot[T]:
    """A voter's state for one record."""

    record: bytes
    header: Header
    state: str = "unseen"
    checked: Checked[T] | None = None
    violation: Violation | None = None
    ack: Ack | None = None
    signed_commit: bytes = b""


class Voter[T]:
    """`before_ack` is a role's last chance to change its standing input before the next round."""

    def __init__(
        self,
        market: VoterMarket[T],
        standing: Standing[Any],
        session: Session,
        history: History,
        signer: Signer,
        out: Output,
    ) -> None:
        self.before_ack: list[Callable[[float], object]] = []
        self._market, self._standing, self._session, self._history = market, standing, session, history
        self._signer, self._out = signer, out
        self._ballots: dict[bytes, Ballot[T]] = {}
        self._term = history.term
        actions = {
            "remember it": self._remember,
            "send Ack": self._send_ack,
            "send Refusal": self._send_refusal,
            "act on it": self._act,
        }
        self._machine = StateMachine(ROUND, "voter", actions)

    def joined(self, terms: Terms | None, now: float) -> None:
        if self._term != self._history.term:  # It never acts for a term that it has left.
            self._term, self._ballots = self._history.term, {}

    def on_proposal(self, envelope: Envelope, proposal: Proposal) -> None:
        record, now = proposal.header.hash(), envelope.received_at
        if ballot := self._ballots.get(record):
            return self._machine.fire(ballot, "Proposal again", ballot, now)
        ballot = Ballot(record, proposal.header)
        try:
            if proposal.last_commit:
                self.take_commit(proposal.last_commit, now)
            self._history.check(proposal)
            ballot.checked = self._market.check(proposal, now)
            event = "Proposal passes its check"
        except Violation as violation:
            ballot.violation, event = violation, "Proposal fails its check"
        self._machine.fire(ballot, event, ballot, now)

    def on_commit(self, envelope: Envelope, commit: Commit) -> None:
        self.take_commit(envelope.raw, envelope.received_at, commit.header)

    def take_commit(self, signed_commit: bytes, now: float, header: Header | None = None) -> Header:
        """Take in a commit, from the coordinator or passed on by another member."""
        header, record = self._history.verified(signed_commit, header)
        ballot = self._ballots.get(record) or Ballot(record, header)
        ballot.signed_commit = signed_commit
        self._machine.fire(ballot, "Commit", ballot, now)
        return header

    def _remember(self, ballot: Ballot[T], now: float) -> None:
        self._ballots[ballot.record] = ballot
        if len(self._ballots) > REMEMBERED_RECORDS:
            del self._ballots[next(iter(self._ballots))]

    def _send_ack(self, ballot: Ballot[T], now: float) -> None:
        ballot.ack = ballot.ack or Ack(record=ballot.record, signature=self._signer.sign("ack", ballot.record))
        for prepare in self.before_ack:
            prepare(now)
        self._session.beat(now)
        self._session.tell(ballot.ack)

    def _send_refusal(self, ballot: Ballot[T], now: float) -> None:
        assert ballot.violation and self._session.coordinator
        self._session.tell(Refusal(record=ballot.record, reason=str(ballot.violation)[:500]))
        if ballot.violation.code != "stale":  # An old proposal that arrives late is nobody's fault.
            self._out.counters["refused_proposals"] += 1
            coordinator, round = self._session.coordinator.name, ballot.header.round
            self._out.warn("refusal", "refused round %d from %s: %s", round, coordinator, ballot.violation)

    def _act(self, ballot: Ballot[T], now: float) -> None:
        assert ballot.checked
        if ballot.checked.taken:
            self._standing.allowance.take(ballot.header.round, ballot.checked.taken)
        self._out.counters["rounds"] += 1
        self._market.act(ballot.header, ballot.checked.duties, ballot.signed_commit, now)
