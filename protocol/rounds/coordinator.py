"""The coordinator's rows of the round's table: it drives each record to its commit, or abandons it."""

import math
from collections import deque
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field

from hushmatch.protocol.connection import Connection
from hushmatch.protocol.envelope import Codec, Envelope
from hushmatch.protocol.messages import Ack, Commit, Header, Refusal
from hushmatch.protocol.output import Output
from hushmatch.protocol.rounds.chain import Chain
from hushmatch.protocol.rounds.commits import Commits
from hushmatch.protocol.rounds.drafts import CallRequest, CommittedRound, CoordinatorMarket, Draft
from hushmatch.protocol.rounds.table import ROUND
from hushmatch.protocol.sessions.seat import Seat
from hushmatch.protocol.state_machine import StateMachine
from hushmatch.protocol.topics import BROADCAST
from hushmatch.protocol.transfers.path import Mark

GRACE_S = 3.0  # After trouble with its own link, a coordinator blames nobody for this long.
MOVING_PATIENCE_S = 10.0  # A round that cannot do without a voter waits this long while that voter moves data.
NAMED_DROPOUTS = 20  # The log names at most this many for one attempt.


@dataclass
class Attempt[T]:
    draft: Draft[T]
    header: Header
    began_at: float
    trip_s: float  # This is the longest of its voters' round trips.
    deadline_at: float
    probe_at: float
    probed_at: float = math.inf  # This is when the first probe that has not returned was sent.
    acked_at: float = math.inf
    extended: bool = False
    dropout: tuple[str, str] = ("", "")  # This names the voter that refused or left, and its reason.
    marks: dict[str, Mark] = field(default_factory=dict)


class Rounds[T]:
    """`keep` adds a committed round to what the turn stores. `is_needed` says if no other voter could stand in."""

    def __init__(
        self,
        market: CoordinatorMarket[T],
        chain: Chain,
        keep: Callable[[CommittedRound], None],
        is_needed: Callable[[Seat, float], bool],
        deadline_s: float,
        codec: Codec,
        connection: Connection,
        out: Output,
    ) -> None:
        self.state = "collecting"
        self.chain = chain
        self.latencies_s: deque[float] = deque(maxlen=256)
        self.dropouts: deque[dict[str, object]] = deque(maxlen=20)
        self.commits = Commits(out)
        self._market, self._keep, self._deadline_s = market, keep, deadline_s
        self._codec, self._connection, self._out, self._is_needed = codec, connection, out, is_needed
        self._everyone = BROADCAST[codec.me.role]
        self._attempt: Attempt[T] | None = None
        self._called: list[Seat] = []
        self._called_at = self._call_ends_at = self._slow_at = -math.inf
        self._leaving = False
        actions: dict[str, Callable[..., None]] = {
            "nudge those that it names": self._call,
            "close the call": self._close_the_call,
            "send Proposal": self._propose,
            "store and send Commit": self._commit,
            "tell the market": self._tell_the_market,
            "abandon it and back that voter off": self._back_the_dropout_off,
            "abandon it and back the silent off": self._back_the_silent_off,
            "abandon it": lambda attempt, now: self._abandon(attempt, [], "", now),
            "probe its link": self._probe,
            "repeat Proposal": self._repeat,
            "restart the deadline": self._restart_the_deadline,
        }
        self._machine = StateMachine(ROUND, "coordinator", actions)

    # Events

    def step(self, now: float) -> None:
        while self._called and self._called[-1].heard_at >= self._called_at:
            self._called.pop()
        if self.state == "calling" and (not self._called or now >= self._call_ends_at - 1e-6):
            self._machine.fire(self, "all answered, or time is up", now)
        if self.state == "collecting" and self.chain.term and not self._leaving and not self._connection.problem:
            self._start(self._market.collect(now), now)
        self.commits.send()

    def on_ack(self, envelope: Envelope, ack: Ack) -> None:
        name, now = envelope.sender.name, envelope.received_at
        if not (attempt := self._attempt) or not self.chain.acknowledge(name, ack):
            return
        if self.chain.awaited:
            attempt.acked_at = now
            attempt.probe_at = min(max(now + self._deadline_s / 4, attempt.probe_at), attempt.deadline_at)
            return
        [seat] = self._seats(attempt, [name])
        if now - attempt.acked_at > self._deadline_s / 2 + seat.trip_s:
            if seat.moving:
                seat.rest(now, self._deadline_s)
            else:
                self._back_off(attempt, [name], "kept all the others waiting", now)
        self._machine.fire(self, "the last Ack", attempt, now)

    def on_refusal(self, envelope: Envelope, refusal: Refusal) -> None:
        if refusal.record == self.chain.record:
            self.departed(envelope.sender.name, f"refused: {refusal.reason!a}", envelope.received_at)

    def departed(self, name: str, reason: str, now: float) -> None:
        if (attempt := self._attempt) and name in self.chain.awaited:
            attempt.dropout = name, reason
            self._machine.fire(self, "a Refusal or a departure", attempt, now)

    def term_ended(self, now: float) -> None:
        if self.state != "collecting":
            self._machine.fire(self, "its term ends", self._attempt, now)

    def connected(self, now: float) -> None:
        if self._attempt:
            self._machine.fire(self, "its link was down or slow", self._attempt, now)
        self._out.wake_at(now)

    def echoed(self, sent_at: float, now: float) -> None:
        if not (attempt := self._attempt) or sent_at < attempt.probed_at:
            return
        slow, attempt.probed_at = now - attempt.probed_at > self._deadline_s / 2, math.inf
        if slow and not attempt.extended:
            self._slow_at, attempt.extended = now, True
            self._machine.fire(self, "its link was down or slow", attempt, now)
        elif self.state == "overdue" and self._is_worth_waiting(attempt, now):
            self._machine.fire(self, "a needed voter is moving data", attempt, now)
        else:
            self._machine.fire(self, "the probe returns", attempt, now)

    def tick(self, now: float) -> None:
        if self.state == "calling":
            self._out.wake_at(self._call_ends_at)
        if attempt := self._attempt:
            if now >= attempt.probe_at - 1e-6:
                missed = self.state == "proposed" and now >= attempt.deadline_at - 1e-6
                self._machine.fire(self, "the deadline" if missed else "a while with no Ack", attempt, now)
            self._out.wake_at(attempt.probe_at)

    def leave(self, now: float) -> None:
        """Start no more rounds."""
        self._leaving = True

    def busy(self, now: float) -> bool:
        return self.state == "proposed"

    def _start(self, wish: Draft[T] | CallRequest | None, now: float) -> None:
        if wish is not None:
            event = "the market has a record" if isinstance(wish, Draft) else "the market wants a roll call"
            self._machine.fire(self, event, wish, now)

    def _seats(self, attempt: Attempt[T], names: Container[str]) -> list[Seat]:
        return [seat for seat in attempt.draft.voters if seat.peer.name in names]

    def _is_worth_waiting(self, attempt: Attempt[T], now: float) -> bool:
        awaited = self._seats(attempt, self.chain.awaited)
        return now - attempt.began_at < MOVING_PATIENCE_S and all(s.moving and self._is_needed(s, now) for s in awaited)

    # Actions

    def _call(self, request: CallRequest, now: float) -> None:
        self._called, self._called_at, self._call_ends_at = list(request.awaited), now, now + request.within_s
        for seat in self._called:
            self._out.nudge(self._out.path(seat.peer))
        self._out.wake_at(self._call_ends_at)

    def _close_the_call(self, now: float) -> None:
        silent, self._called = [seat for seat in self._called if seat.heard_at < self._called_at], []
        self._start(self._market.called(silent, now), now)

    def _propose(self, draft: Draft[T], now: float) -> None:
        keys = {seat.peer.name: seat.peer.sign_key for seat in draft.voters}
        header = self.chain.propose(draft.roster, draft.body, draft.outcome, keys)
        trip_s = max((seat.trip_s for seat in draft.voters), default=0.0)
        deadline_at, probe_at = now + trip_s + self._deadline_s, now + trip_s + self._deadline_s / 4
        self._attempt = Attempt(draft, header, now, trip_s, deadline_at, probe_at)
        self._send_to(draft.voters, self._attempt)
        self._out.wake_at(self._attempt.probe_at)

    def _commit(self, attempt: Attempt[T], now: float) -> None:
        header, draft, self._attempt = attempt.header, attempt.draft, None
        signed_commit = self._codec.sign(Commit(header=header))
        self.chain.commit(signed_commit)
        self._keep(CommittedRound(header, signed_commit, draft.roster, draft.body, self.chain.acks, draft.inputs))
        if draft.broadcast:
            self._out.send_whole(self._everyone, signed_commit)
        else:
            self.commits.add(draft.voters, header.round, signed_commit, now)
        for seat in draft.voters:
            if taken := draft.taken.get(seat.peer.name):
                seat.allowance.take(header.round, taken)
        self._out.counters["rounds"] += 1
        self.latencies_s.append(now - attempt.began_at)

    def _tell_the_market(self, attempt: Attempt[T], now: float) -> None:
        self._market.committed(attempt.draft.result, self.chain.last_commit, self.chain.acks, now)

    def _probe(self, attempt: Attempt[T], now: float) -> None:
        """The echo queues behind every answer that the broker holds, so only then does silence mean anything."""
        self._connection.probe(now)
        attempt.probed_at, attempt.probe_at = min(attempt.probed_at, now), now + attempt.trip_s + self._deadline_s / 4
        if self.state == "proposed":
            attempt.probe_at = min(attempt.probe_at, attempt.deadline_at)

    def _repeat(self, attempt: Attempt[T], now: float) -> None:
        """A proposal is sent again only when it, or its answer, is known to be lost."""
        lost = []
        for seat in self._seats(attempt, self.chain.awaited):
            mark, path = attempt.marks.get(seat.peer.name), self._out.path(seat.peer)
            if mark and mark.has_passed:
                lost.append(seat)
                attempt.marks.pop(seat.peer.name, None)
            else:
                self._out.nudge(path)
                attempt.marks[seat.peer.name] = mark or path.mark()
        self._send_to(lost, attempt)

    def _send_to(self, seats: Sequence[Seat], attempt: Attempt[T]) -> None:
        for seat in seats:
            last_commit = self.chain.last_commit if attempt.draft.broadcast else self.commits.carry(seat)
            proposal = attempt.draft.proposal(seat, attempt.header, last_commit)
            self._out.send(seat.peer, proposal, proposal.size())

    def _restart_the_deadline(self, attempt: Attempt[T], now: float) -> None:
        attempt.deadline_at, attempt.probed_at = now + attempt.trip_s + self._deadline_s, math.inf

    def _back_the_dropout_off(self, attempt: Attempt[T], now: float) -> None:
        name, reason = attempt.dropout
        self._abandon(attempt, [name], reason, now)

    def _back_the_silent_off(self, attempt: Attempt[T], now: float) -> None:
        moving = [seat for seat in self._seats(attempt, self.chain.awaited) if seat.moving]
        for seat in moving:
            seat.rest(now, self._deadline_s)
            seat.missed_at = now
            self._out.warn(f"rest {seat.peer.name}", "goes on without %s, whose link is full of data", seat.peer.name)
        silent = self.chain.awaited.keys() - {seat.peer.name for seat in moving}
        self._abandon(attempt, sorted(silent), "missed the deadline", now)

    def _abandon(self, attempt: Attempt[T], names: Sequence[str], reason: str, now: float) -> None:
        self.chain.abandon()
        self._attempt = None
        self._out.counters["abandoned_attempts"] += 1
        self._market.abandoned(now)
        for seat in self._seats(attempt, set(names)):
            seat.leave()
        self._back_off(attempt, names, reason, now)

    def _back_off(self, attempt: Attempt[T], names: Sequence[str], reason: str, now: float) -> None:
        seats, round = {seat.peer.name: seat for seat in attempt.draft.voters}, attempt.header.round
        to_blame = attempt.began_at - max(self._slow_at, self._connection.steady_since) > GRACE_S
        for number, name in enumerate(names):
            bar_s = seats[name].back_off(now, now - attempt.began_at, self._deadline_s) if to_blame else 0.0
            self._out.counters["back_offs"] += to_blame
            self.dropouts.append({"name": name, "round": round, "reason": reason, "bar_s": bar_s})
            if reason != "left" and number < NAMED_DROPOUTS:
                self._out.warn(f"dropout {name}", "left %s out of round %d for %.1f s: %s", name, round, bar_s, reason)
