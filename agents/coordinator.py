"""What the manager and the platform share: members' sessions, and driving each round to its commit."""

import json
import math
import statistics
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from hushmatch.agents.actor import Actor
from hushmatch.agents.config import CoordinatorConfig
from hushmatch.agents.errors import StorageError
from hushmatch.agents.round_log import RoundLog
from hushmatch.agents.store import Urgency
from hushmatch.protocol import limits
from hushmatch.protocol.attendance import Allowance, Attendance
from hushmatch.protocol.envelope import Envelope, Peer, read_commit
from hushmatch.protocol.errors import Unopened, Violation
from hushmatch.protocol.messages import (
    Ack,
    Call,
    Commit,
    Goodbye,
    Header,
    Heartbeat,
    Hello,
    Inquiry,
    Notice,
    Refusal,
    Status,
    Tender,
    Terms,
    View,
    Welcome,
)
from hushmatch.protocol.rounds import Chain
from hushmatch.protocol.sessions import Sessions
from hushmatch.protocol.topics import BROADCAST
from hushmatch.protocol.values import Model, pack

C = TypeVar("C", bound=CoordinatorConfig)
T = TypeVar("T")

GRACE_S = 3.0  # after trouble with its own link, a coordinator blames nobody for this long
HOUSEKEEPING_S = 0.5
LISTED_MEMBERS = 2000
NAMED_DROPOUTS = 20  # in the log, for one attempt


class Seat(Attendance):
    """One member, as its coordinator knows it."""

    def __init__(self, peer: Peer) -> None:
        super().__init__(limits.DEVICE_HEARTBEAT_S if peer.role == "device" else limits.HEARTBEAT_S)
        self.peer = peer
        self.session = self.call = 0
        self.standing: Any = None
        self.allowance = Allowance()


@dataclass
class Draft(Generic[T]):
    """A record to propose. `inputs` are stored with it, by hash, for the audit; `result` is the market's own."""

    roster: bytes
    body: Model
    outcome: bytes
    voters: Sequence[Seat]
    taken: Mapping[str, Mapping[str, int]]
    result: T
    inputs: Mapping[bytes, Model] = field(default_factory=dict)


@dataclass
class Attempt(Generic[T]):
    draft: Draft[T]
    header: Header
    body: bytes
    signed: bytes
    began_at: float
    deadline_at: float
    nudge_at: float
    probe: tuple[int, float] | None = None  # the first probe not yet echoed, and when it was sent
    extended: bool = False
    acked_at: float = math.inf  # the latest acknowledgement


class Coordinator(Actor[C], Generic[C, T]):
    def restore(self) -> None:
        boot: int = self.store.get("agent", "boot", 0) + 1
        self.store.put("agent", "boot", boot)
        self.seats: dict[str, Seat] = {}
        self.voters: dict[str, Seat] = {}
        self.terms: Terms | None = None
        self._round_log = RoundLog(self.store)
        self.chain = self._resume()
        self._sessions = Sessions(boot)
        self._attempt: Attempt[T] | None = None
        self._call = self._view = boot << 30
        self._called: set[str] = set()
        self._call_ends_at = self._housekeeping_at = -math.inf
        self._revocations_stamp: object = None
        self._latencies_s: deque[float] = deque(maxlen=256)
        self._dropouts: deque[dict[str, object]] = deque(maxlen=20)
        self._read_revocations()

    def _resume(self) -> Chain:
        if not (last_commit := self._round_log.last_commit()):
            return Chain()
        try:
            header = read_commit(last_commit, self.codec.me.sign_key)
        except Violation:
            raise StorageError(f"{self.store.path}: its last round was not signed with this agent's key") from None
        return Chain(header.round, header.hash(), last_commit)

    # For markets to override

    def collect(self) -> None:
        """No round is under way: `call` or `propose` if there is work."""
        raise NotImplementedError

    def called(self, everyone: bool) -> None:
        """Every voter has answered the call, or its time is up."""

    def committed(self, header: Header, result: T, signed_commit: bytes) -> None:
        raise NotImplementedError

    def abandoned(self) -> None:
        """An attempt has failed, and the next may start."""

    def sellers(self, seat: Seat) -> list[str]:
        return []

    def describe(self) -> dict[str, object]:
        return {}

    # For markets to call

    def present(self) -> list[Seat]:
        """The voters that may take part now, in order of name. Backing off all of a role would help nobody."""
        up = [seat for seat in self.voters.values() if seat.standing and seat.is_up(self.now)]
        trusted = [seat for seat in up if seat.barred_until <= self.now]
        if len(trusted) == len(up):
            return up
        roles = {seat.peer.role for seat in trusted}
        return [seat for seat in up if seat.barred_until <= self.now or seat.peer.role not in roles]

    def left_out(self, present: Sequence[Seat]) -> list[str]:
        if len(present) == len(self.voters):
            return []
        names = {seat.peer.name for seat in present}
        return [name for name, seat in self.voters.items() if seat.standing and name not in names]

    def call(self, awaited: Sequence[Seat], within_s: float, tenders: Sequence[Tender] = ()) -> int:
        self.chain.on("call")
        self._call += 1
        self._called, self._call_ends_at = {seat.peer.name for seat in awaited}, self.now + within_s
        self.send_signed(BROADCAST[self.role], self.codec.sign(Call(number=self._call, tenders=list(tenders))))
        self.tick_in(within_s)
        return self._call

    def is_calling(self, number: int) -> bool:
        return self.chain.state == "calling" and number == self._call

    def propose(self, draft: Draft[T]) -> None:
        keys = {seat.peer.name: seat.peer.sign_key for seat in draft.voters}
        proposal = self.chain.propose(draft.roster, pack(draft.body), draft.outcome, keys)
        signed, deadline_s = self.codec.sign(proposal), self.config.deadline_s
        self._attempt = Attempt(
            draft, proposal.header, proposal.body, signed, self.now, self.now + deadline_s, self.now + deadline_s / 4
        )
        self.send_signed(BROADCAST[self.role], signed)
        self.tick_in(deadline_s / 4)

    def announce(self, role: str | None = None) -> None:
        """The view has changed. Tell the voters it concerns; everyone else hears at their next heartbeat."""
        self._view += 1
        for seat in self.voters.values():
            if role in (None, seat.peer.role) and seat.is_up(self.now):
                self._send_view(seat)

    # Sessions

    def admit(self, envelope: Envelope) -> bool:
        peer, first = envelope.sender, envelope.messages[0]
        if self.codec.is_revoked(peer):
            self.send(peer, Notice(code="revoked", session=envelope.session))
        if not super().admit(envelope) or first.signed:
            return True
        verdict = self._sessions.admit(peer.name, envelope.session, envelope.serial)
        if verdict == "rejoin" or verdict == "superseded":
            self.send(peer, Notice(code=verdict, session=envelope.session))
            return False
        if verdict == "replayed":
            raise Violation("replayed", f"an envelope from {peer.name} came twice or out of order")
        if verdict == "joined":
            self._join(peer, envelope.session)
        self.seats[peer.name].heard_at = self.now
        return True

    def refuse(self, sender: str, violation: Violation) -> None:
        super().refuse(sender, violation)
        if isinstance(violation, Unopened) and (peer := self.codec.peer(violation.credential)).name not in self.seats:
            self.send(peer, Notice(code="rejoin", session=0))  # it may be sealing to this coordinator's earlier key

    def _join(self, peer: Peer, session: int) -> None:
        known = self.seats.get(peer.name)
        seat = self.seats[peer.name] = known if known and known.peer.role == peer.role else Seat(peer)
        self._depart(seat, "restarted")
        seat.peer, seat.session = peer, session
        self.voters.pop(peer.name, None)
        if peer.role != "device":
            self.voters = dict(sorted((self.voters | {peer.name: seat}).items()))
            self.store.put("credentials", peer.sign_key, peer.credential, Urgency.LAZY)
        self.log.info("%s: %s %s joined", self.name, peer.role, peer.name)

    def _depart(self, seat: Seat, reason: str) -> None:
        seat.standing, seat.allowance = None, Allowance()
        seat.leave()
        if self.chain.awaits(seat.peer.name):
            self._abandon("refusal or departure", [seat.peer.name], reason)

    def on_hello(self, envelope: Envelope, hello: Hello) -> None:
        if limits.VERSION not in hello.versions:
            return self.send(envelope.sender, Notice(code="version", session=0))
        session, time_ms = self._sessions.open(), max(0, round(1000 * self.host.wall_s()))
        welcome = Welcome(nonce=hello.nonce, version=limits.VERSION, session=session, time_ms=time_ms, terms=self.terms)
        self.send(envelope.sender, welcome)

    def on_heartbeat(self, envelope: Envelope, heartbeat: Heartbeat) -> None:
        seat = self.seats[envelope.sender.name]
        if heartbeat.standing == (seat.standing.version if seat.standing else 0):
            seat.allowance.state(heartbeat.as_of, heartbeat.free)
        else:
            self.send(seat.peer, Notice(code="resend", session=seat.session))
        if heartbeat.view < self._view and (seat.peer.role == "buyer" or self.codec.revocations.version):
            self._send_view(seat)
        seat.call = heartbeat.call
        if heartbeat.call == self._call:
            self._called.discard(seat.peer.name)

    def on_goodbye(self, envelope: Envelope, goodbye: Goodbye) -> None:
        self._depart(self.seats[envelope.sender.name], "left")
        self._called.discard(envelope.sender.name)

    def _send_view(self, seat: Seat) -> None:
        revocations = self.store.get("agent", "revocations", b"") if self.codec.revocations.version else b""
        self.send(seat.peer, View(version=self._view, revocations=revocations, sellers=self.sellers(seat)))

    def _read_revocations(self) -> None:
        path = self.config.revocations
        try:
            if (
                path is None
                or (stamp := (status := path.stat()).st_mtime_ns + status.st_ino) == self._revocations_stamp
            ):
                return
            self._revocations_stamp = stamp
            news = self.take_revocations(path.read_bytes())
        except (OSError, Violation) as error:
            return self.warn("revocations", "cannot read the site's revocations from %s: %s", path, error)
        if news:
            for seat in self.seats.values():
                if self.codec.is_revoked(seat.peer):
                    self._depart(seat, "revoked")
            self.announce()

    # Rounds

    def step(self) -> None:
        if self.chain.state == "calling" and (not self._called or self.now >= self._call_ends_at - 1e-6):
            self.chain.on("call answered or over")
            self.called(everyone=not self._called)
        if self.chain.state == "collecting" and not self.leaving and not self.link_problem:
            self.collect()

    def busy(self) -> bool:
        return self.chain.state == "proposed"

    def on_ack(self, envelope: Envelope, ack: Ack) -> None:
        if not (attempt := self._attempt):
            return
        name, awaited = envelope.sender.name, len(self.chain.awaited)
        last = self.chain.acknowledge(name, ack)
        if last and self.now - attempt.acked_at > self.config.deadline_s / 2:
            self._back_off(attempt, name, "kept all the others waiting")
        if len(self.chain.awaited) < awaited:
            attempt.acked_at = self.now
        attempt.nudge_at = min(self.now + self.config.deadline_s / 4, attempt.deadline_at)
        if not last:
            return
        header, draft, self._attempt = attempt.header, attempt.draft, None
        signed_commit = self.codec.sign(Commit(header=header))
        self.chain.commit(signed_commit)
        self._round_log.append(header, signed_commit, draft.roster, attempt.body, self.chain.acks, draft.inputs)
        self.send_signed(BROADCAST[self.role], signed_commit)
        for voter, taken in draft.taken.items():
            self.seats[voter].allowance.take(header.round, taken)
        self.counters["rounds"] += 1
        self._latencies_s.append(self.now - attempt.began_at)
        self.committed(header, draft.result, signed_commit)

    def on_refusal(self, envelope: Envelope, refusal: Refusal) -> None:
        if refusal.record == self.chain.record and self.chain.awaits(envelope.sender.name):
            self._abandon("refusal or departure", [envelope.sender.name], f"refused: {refusal.reason!a}")

    def connected(self) -> None:
        if self._attempt:
            self._wait_again(self._attempt)
        self.tick_in(0)

    def tick(self) -> None:
        if self.now >= self._housekeeping_at:
            self._housekeeping_at = self.now + HOUSEKEEPING_S
            self._read_revocations()
        self.tick_in(HOUSEKEEPING_S)
        if self.chain.state == "calling":
            self.tick_in(self._call_ends_at - self.now)
        if not (attempt := self._attempt):
            return
        if self.now >= attempt.nudge_at - 1e-6:
            if self.chain.state == "proposed" and self.now >= attempt.deadline_at - 1e-6:
                self.chain.on("deadline: probe own link")
            # The echo queues behind every answer that the broker holds, so only then does silence mean anything.
            number = self.probe()
            attempt.probe = attempt.probe or (number, self.now)
            attempt.nudge_at = self.now + self.config.deadline_s / 4
            if self.chain.state == "proposed":
                attempt.nudge_at = min(attempt.nudge_at, attempt.deadline_at)
        self.tick_in(attempt.nudge_at - self.now)

    def echoed(self, number: int) -> None:
        if not (attempt := self._attempt) or not attempt.probe or number < attempt.probe[0]:
            return
        slow, attempt.probe = self.now - attempt.probe[1] > self.config.deadline_s / 2, None
        if slow and not attempt.extended:
            self.steady_since, attempt.extended = self.now, True
            self._wait_again(attempt)
        elif self.chain.state == "overdue":
            self._abandon("link works: leave the silent out", list(self.chain.awaited), "missed the deadline")
        else:
            self._resend(attempt)

    def _wait_again(self, attempt: Attempt[T]) -> None:
        if self.chain.state == "overdue":
            self.chain.on("link was down: wait again")
        attempt.deadline_at, attempt.probe = self.now + self.config.deadline_s, None
        self._resend(attempt)

    def _resend(self, attempt: Attempt[T]) -> None:
        for name in self.chain.awaited:
            self.send_signed(name, attempt.signed)

    def _abandon(self, event: str, names: Sequence[str], reason: str) -> None:
        assert self._attempt
        self.chain.on(event)
        attempt, self._attempt = self._attempt, None
        self.counters["abandoned_attempts"] += 1
        self.abandoned()
        for number, name in enumerate(names):
            self.seats[name].leave()
            self._back_off(attempt, name, reason, quietly=reason == "left" or number >= NAMED_DROPOUTS)

    def _back_off(self, attempt: Attempt[T], name: str, reason: str, quietly: bool = False) -> None:
        round, bar_s = attempt.header.round, 0.0
        if attempt.began_at - self.steady_since > GRACE_S:
            bar_s = self.seats[name].back_off(self.now, self.now - attempt.began_at, self.config.deadline_s)
            self.counters["back_offs"] += 1
        self._dropouts.append({"name": name, "round": round, "reason": reason, "bar_s": bar_s})
        if not quietly:
            self.warn(f"dropout {name}", "left %s out of round %d for %.1f s: %s", name, round, bar_s, reason)

    # Status

    def on_inquiry(self, envelope: Envelope, inquiry: Inquiry) -> None:
        self.send(envelope.sender, Status(json_text=json.dumps(self.status())))

    def status(self) -> dict[str, Any]:
        """How the market is doing, in released values only."""
        seats = sorted(self.seats.values(), key=lambda seat: (seat.peer.role == "device", seat.peer.name))
        latencies_s = sorted(self._latencies_s)
        return {
            "round": self.chain.round,
            "time": self.host.wall_s(),
            "latency_ms": {
                "median": 1000 * statistics.median(latencies_s) if latencies_s else None,
                "worst": 1000 * latencies_s[-1] if latencies_s else None,
            },
            "up": sum(seat.is_up(self.now) for seat in seats),
            "known": len(seats),
            "members": [
                {
                    "name": seat.peer.name,
                    "role": seat.peer.role,
                    "up": seat.is_up(self.now),
                    "barred_s": max(0.0, seat.barred_until - self.now),
                }
                for seat in seats[:LISTED_MEMBERS]
            ],
            "dropouts": list(self._dropouts),
            "counters": dict(self.counters),
        } | self.describe()
