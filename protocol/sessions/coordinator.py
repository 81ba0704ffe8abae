"""A coordinator's end of its members' sessions: who is there, and what each must be told of the others."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import islice

from hushmatch.protocol import limits
from hushmatch.protocol.attendance import Allowance
from hushmatch.protocol.envelope import Codec, Envelope, Peer
from hushmatch.protocol.errors import Outdated, Unopened, Violation
from hushmatch.protocol.messages import Goodbye, Heartbeat, Hello, Notice, Terms, View, Welcome
from hushmatch.protocol.output import Output
from hushmatch.protocol.records import Shelf, Urgency
from hushmatch.protocol.routes import ROUTES
from hushmatch.protocol.sessions.asking import Asking
from hushmatch.protocol.sessions.numbers import SessionNumbers
from hushmatch.protocol.sessions.seat import Seat
from hushmatch.protocol.sessions.tallies import Tallies
from hushmatch.protocol.succession.term import number_of
from hushmatch.protocol.topics import COORDINATOR, VOTERS
from hushmatch.protocol.values import Role

TELL_EVERY_S, TOLD_AT_ONCE = 0.1, 100  # Devices answer a new view with requests, which must not all come at once.
VIEWS_PER_TERM = 2**30
LOOK_S_PER_VOTER = 1e-4  # A large crowd is searched for absent voters less often.

CREDENTIALS = Shelf("credentials", bytes, bytes)
"""Each voter's credential by its signing key, so that the audit can check its acknowledgements."""


class Members:
    """`present_for` gives the names that a role's `View` lists, or None if its view holds only the revocations."""

    def __init__(
        self, codec: Codec, out: Output, tallies: Tallies, terms: Terms | None, wall_s: Callable[[], float]
    ) -> None:
        self.seats: dict[str, Seat] = {}
        self._voters: dict[str, Seat] = {}
        self._in_order = True
        self.on_departure: list[Callable[[str, str, float], None]] = []
        self.present_for: Callable[[Role], list[str] | None] = lambda role: None
        self._codec, self._out, self._terms, self._wall_s = codec, out, terms, wall_s
        self._tallies, self._numbers, self._signed_term = tallies, SessionNumbers(0), b""
        self.view = 0
        self._changed_in: dict[str | None, int] = {None: self.view}  # A role's view, or everyone's, last changed then.
        self._untold: dict[Seat, None] = {}
        self._tell_at = self._look_at = -math.inf
        self._asking = Asking(codec, out)

    @property
    def voters(self) -> dict[str, Seat]:
        """In order of name."""
        if not self._in_order:
            self._voters, self._in_order = dict(sorted(self._voters.items())), True
        return self._voters

    def present(self, now: float, among: Iterable[Seat] | None = None) -> list[Seat]:
        """The voters that may take part now, in order of name. Backing off all of a role would help nobody."""
        among = self.voters.values() if among is None else among
        up = [seat for seat in among if seat.standing and seat.is_up(now)]
        trusted = [seat for seat in up if seat.is_wanted(now)]
        if len(trusted) == len(up):
            return up
        roles = {seat.peer.role for seat in trusted}
        return [seat for seat in up if seat.is_wanted(now) or seat.peer.role not in roles]

    def is_only_one(self, seat: Seat, now: float) -> bool:
        return not any(other is not seat and other.peer.role == seat.peer.role for other in self.present(now))

    def left_out(self, present: Sequence[Seat]) -> list[str]:
        if len(present) == len(self.voters):
            return []
        names = {seat.peer.name for seat in present}
        return [name for name, seat in self.voters.items() if seat.standing and name not in names]

    def announce(self, now: float, role: str | None = None) -> None:
        """Tell the members in this role, or all of them, that their view has changed."""
        self._changed_in[role] = self.view = self.view + 1
        for seat in (self.voters if role in VOTERS else self.seats).values():
            if role in (None, seat.peer.role) and seat.is_up(now):
                if seat.peer.role in VOTERS:
                    self._send_view(seat)
                    self._asking.doubt(seat, now, limits.RESEND_S)  # Its heartbeat will say whether that came.
                else:
                    self._untold[seat] = None
        self._tell(now)

    def begin(self, term: bytes, first_session: int, now: float) -> None:
        self._numbers, self._signed_term = SessionNumbers(first_session), self._codec.signer.attach("term", term)
        self._changed_in[None] = self.view = max(self.view, number_of(term) * VIEWS_PER_TERM)
        self.call_voters(now)

    def dismiss(self, now: float) -> None:
        """The term has ended, and every session with it."""
        self._signed_term, self._untold = b"", {}
        for seat in self.seats.values():
            self._depart(seat, "left", now)
        self._asking.stop()

    def call_voters(self, now: float) -> None:
        self._asking.call_voters(now)

    def connected(self, now: float) -> None:
        """Wills may have been missed while the link was down."""
        if self._signed_term:
            self.call_voters(now)
        self._asking.doubts.clear()
        for seat in (*self.voters.values(), *self.seats.values()):
            if seat.is_up(now):
                self._asking.doubt(seat, now)

    def doubt(self, seat: Seat, now: float) -> None:
        self._asking.doubt(seat, now)

    def on_will(self, name: str, now: float) -> None:
        if (seat := self.seats.get(name)) and seat.is_up(now):
            seat.moving = False  # Whatever filled its link is gone.
            self._asking.doubt(seat, now)

    def tick(self, now: float) -> None:
        if now >= self._look_at:
            self._look_at = now + LOOK_S_PER_VOTER * len(self._voters)
            for seat in self._voters.values():
                if seat.standing and (not seat.is_up(now) or (seat.is_missing and seat.rests_until <= now)):
                    self._asking.doubt(seat, now)
        self._asking.tick(now)
        self._tell(now)

    def drop_revoked(self, now: float) -> None:
        for seat in self.seats.values():
            if self._codec.is_revoked(seat.peer):
                if seat.is_up(now):
                    self._out.send(seat.peer, Notice(code="revoked", session=0))
                self._depart(seat, "revoked", now)
        self.announce(now)

    def admit(self, envelope: Envelope) -> bool:
        peer, now = envelope.sender, envelope.received_at
        if ROUTES[type(envelope.messages[0])].signed or peer.role == self._codec.me.role:
            return True
        verdict = self._numbers.admit(peer.name, envelope.session, envelope.serial)
        if verdict == "rejoin" or verdict == "superseded":
            self._out.send(peer, Notice(code=verdict, session=envelope.session))
            return False
        if verdict == "replayed":
            raise Violation("replayed", f"an envelope from {peer.name} came twice or out of order")
        if verdict == "joined":
            self._join(peer, envelope.session, now)
        (seat := self.seats[peer.name]).heard_at = now
        self._asking.doubts.pop(seat, None)
        return True

    def from_revoked(self, envelope: Envelope) -> None:
        if envelope.sender.role != self._codec.me.role:
            self._out.send(envelope.sender, Notice(code="revoked", session=envelope.session))

    def unreadable(self, violation: Violation) -> None:
        """Answer a member that speaks an earlier version, or that may be sealing to this coordinator's earlier key."""
        if not isinstance(violation, Unopened | Outdated):
            return
        peer = self._codec.peer(violation.credential)
        if COORDINATOR.get(peer.role) != self._codec.me.role:
            return
        if isinstance(violation, Outdated):
            self._out.send(peer, Notice(code="version", session=violation.session))
        elif peer.name not in self.seats:
            self._out.send(peer, Notice(code="rejoin", session=0))

    def on_hello(self, envelope: Envelope, hello: Hello) -> None:
        if limits.VERSION not in hello.versions:
            name = envelope.sender.name
            self._out.warn(f"version {name}", "turned %s away: it speaks another protocol; upgrade hushmatch", name)
            self._out.send(envelope.sender, Notice(code="version", session=0))
            return
        session, time_ms = self._numbers.open(), max(0, round(1000 * self._wall_s()))
        view = None if envelope.sender.role in VOTERS else self._view_for(envelope.sender.role)
        welcome = Welcome(
            nonce=hello.nonce,
            version=limits.VERSION,
            session=session,
            term=self._signed_term,
            revocations=self._codec.revocations.version,
            tally=self._tallies.of(envelope.sender),
            time_ms=time_ms,
            terms=self._terms,
            view=view,
        )
        self._out.send(envelope.sender, welcome, 256 + 32 * len(welcome.tally))

    def on_heartbeat(self, envelope: Envelope, heartbeat: Heartbeat) -> None:
        seat = self.seats[envelope.sender.name]
        seat.moving, seat.trip_s = heartbeat.moving, min(heartbeat.trip_ms / 1000, limits.MAX_TRIP_S)
        if heartbeat.standing == (seat.standing.version if seat.standing else 0):
            seat.allowance.state(heartbeat.as_of, heartbeat.free)
        else:
            self._out.send(seat.peer, Notice(code="resend", session=seat.session))
        if heartbeat.view < max(self._changed_in[None], self._changed_in.get(seat.peer.role, 0)) and (
            self._codec.revocations.version or self.present_for(seat.peer.role) is not None
        ):
            self._send_view(seat)
            if seat.peer.role in VOTERS:
                self._asking.doubt(seat, envelope.received_at, limits.RESEND_S)

    def on_goodbye(self, envelope: Envelope, goodbye: Goodbye) -> None:
        self._depart(self.seats[envelope.sender.name], "left", envelope.received_at)

    def _tell(self, now: float) -> None:
        if self._untold and now >= self._tell_at - 1e-6:
            seats = list(islice(self._untold, TOLD_AT_ONCE))
            self._tell_at = now + TELL_EVERY_S * len(seats) / TOLD_AT_ONCE
            for seat in seats:
                self._send_view(seat)
        if self._untold:
            self._out.wake_at(self._tell_at)

    def _join(self, peer: Peer, session: int, now: float) -> None:
        known = self.seats.get(peer.name)
        seat = self.seats[peer.name] = known if known and known.peer.role == peer.role else Seat(peer)
        self._depart(seat, "restarted", now)
        seat.peer, seat.session = peer, session
        self._voters.pop(peer.name, None)
        if peer.role in VOTERS:
            self._voters[peer.name], self._in_order = seat, False
            self._out.writes.put(CREDENTIALS, peer.sign_key, peer.credential, Urgency.LAZY)
        self._out.note("was joined by the %s %s", peer.role, peer.name)

    def _depart(self, seat: Seat, reason: str, now: float) -> None:
        seat.standing, seat.allowance = None, Allowance()
        seat.leave()
        self._asking.doubts.pop(seat, None)
        for listener in self.on_departure:
            listener(seat.peer.name, reason, now)

    def _send_view(self, seat: Seat) -> None:
        self._untold.pop(seat, None)
        self._out.send(seat.peer, self._view_for(seat.peer.role))

    def _view_for(self, role: Role) -> View:
        return View(version=self.view, revocations=self._codec.signed_revocations, present=self.present_for(role) or [])
