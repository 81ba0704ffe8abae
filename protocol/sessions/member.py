"""A member's end of its session: what devices, suppliers, buyers and sellers share."""

import math
from collections.abc import Callable, Hashable
from typing import NamedTuple

from hushmatch.protocol import limits
from hushmatch.protocol.connection import Connection
from hushmatch.protocol.envelope import Codec, Envelope, Peer
from hushmatch.protocol.errors import HushmatchError, IdentityInUse, Revoked
from hushmatch.protocol.identity import Revocations
from hushmatch.protocol.messages import (
    Call,
    Echo,
    Goodbye,
    Heartbeat,
    Hello,
    Message,
    Notice,
    RevocationList,
    Terms,
    View,
    Welcome,
)
from hushmatch.protocol.output import Output
from hushmatch.protocol.records import Record
from hushmatch.protocol.revocations import take_revocations
from hushmatch.protocol.rounds.history import History
from hushmatch.protocol.sessions.table import SESSION
from hushmatch.protocol.state_machine import StateMachine
from hushmatch.protocol.topics import COORDINATOR, heartbeat_s

FIRST_HELLO_S, LAST_HELLO_S = 0.02, 60.0
HELLO_SHARE = 0.1  # A member that has waited long says `Hello` again after this share of that time.
HEARTBEAT_GROWTH = 4


class Viewed(NamedTuple):
    """The newest revocations that came from a coordinator. Passing on any from an edge would show who met there."""

    version: int = 0
    signed: bytes = b""


VIEWED = Record("agent", "viewed revocations", Viewed)


def _idle_heartbeat(view: int) -> Heartbeat:
    return Heartbeat(standing=0, as_of=0, free={}, view=view, trip_ms=0, moving=False)


class Session:
    """A role fills in `on_join`, `on_news` and `heartbeat` when it puts its parts together."""

    def __init__(
        self,
        codec: Codec,
        history: History,
        viewed: Viewed,
        connection: Connection,
        out: Output,
        random_bytes: Callable[[int], bytes],
    ) -> None:
        self.state = "greeting"
        self.number = 0
        self.coordinator: Peer | None = None
        self.coordinator_heard_at = -math.inf
        self.on_join: list[Callable[[Terms | None, float], None]] = []
        self.on_welcomed: list[Callable[[Welcome, float], None]] = []
        self.on_news: list[Callable[[View], None]] = []
        self.heartbeat: Callable[[int], Heartbeat] = _idle_heartbeat
        self._codec, self._history, self._out, self._random_bytes = codec, history, out, random_bytes
        self._coordinator_role, self._heartbeat_s = COORDINATOR[codec.me.role], heartbeat_s(codec.me.role)
        self.tick_s = self._heartbeat_s  # The role's own timers run at least this often.
        self._terms: Terms | None = None
        self._viewed = viewed
        self._nonce = random_bytes(16)
        self._serial = self._view = self._its_revocations = 0
        self._connection, self._hello_s = connection, FIRST_HELLO_S
        self._speak_at = self._spoke_at = self._stirred_at = self._pass_on_at = -math.inf
        actions = {
            "send Hello": self._send_hello,
            "tell the market": self._tell_the_market,
            "send Heartbeat": self._send_heartbeat,
            "start over": self._start_over,
            "send Goodbye": lambda now: self.tell(Goodbye()),
        }
        self._machine = StateMachine(SESSION, "member", actions)

    @property
    def joined(self) -> bool:
        return self.state == "joined"

    @property
    def trip_ms(self) -> int:
        return round(1000 * self._connection.round_trip_s)

    def tell(self, message: Message, payload_bytes: int = 256) -> None:
        """Send to the coordinator, if there is a session. Whatever matters is sent again on joining."""
        if self.number and self.coordinator:
            self._out.send(self.coordinator, message, payload_bytes)

    def tell_unless_on_its_way(self, sort: Hashable, message: Message, payload_bytes: int) -> None:
        if self.number and self.coordinator:
            self._out.send_unless_on_its_way(self.coordinator, (self.number, sort), message, payload_bytes)

    def beat(self, now: float) -> None:
        """Send a heartbeat now, for there is news."""
        if self.joined:
            self._stirred_at = now
            self._send_heartbeat(now)

    def stir(self, now: float) -> None:
        """There is news or work, so speak soon, and often for a while."""
        self._stirred_at = now
        if (at := self._spoke_at + (self._heartbeat_s if self.joined else limits.RESEND_S)) < self._speak_at:
            self._speak_at = at
            self._out.wake_at(at)

    def rejoin(self, now: float) -> None:
        if self.joined:
            self._machine.fire(self, "rejoin notice, or silence", now)

    def admit(self, envelope: Envelope) -> bool:
        """A coordinator that has not welcomed this member may only do that, or send a notice."""
        if envelope.sender.role != self._coordinator_role:
            return True
        if envelope.direct:
            return False
        if envelope.sender is self.coordinator:
            self.coordinator_heard_at = envelope.received_at
            return True
        if isinstance(envelope.messages[0], Call):
            self._speak_soon(envelope.received_at)
        return isinstance(envelope.messages[0], Welcome | Notice)

    def next_number(self, peer: Peer) -> tuple[int, int]:
        """The session and serial number of the next envelope to a peer."""
        if peer is not self.coordinator:
            return 0, 0
        self._serial += 1
        return self.number, self._serial

    def on_welcome(self, envelope: Envelope, welcome: Welcome) -> None:
        if (
            self.state == "greeting"
            and welcome.nonce == self._nonce
            and self._history.follow(envelope.sender, welcome.term)
        ):
            self.coordinator, self.coordinator_heard_at = envelope.sender, envelope.received_at
            self.number, self._terms, self._view = welcome.session, welcome.terms, 0
            self._its_revocations, self._pass_on_at = welcome.revocations, -math.inf
            for listener in self.on_welcomed:
                listener(welcome, envelope.received_at)
            if welcome.view:
                self.on_view(envelope, welcome.view)
            self._stirred_at = envelope.received_at
            self._machine.fire(self, "Welcome with its nonce", envelope.received_at)

    def on_notice(self, envelope: Envelope, notice: Notice) -> None:
        name, sender = self._codec.me.name, envelope.sender
        if notice.code == "revoked":
            raise Revoked(f"{name} has been revoked; enroll it again")
        if notice.code == "rejoin" and not notice.session:  # The coordinator has a new key.
            return self.rejoin(envelope.received_at) if sender is not self.coordinator else None
        if notice.session != self.number:
            return
        if notice.code == "version":
            raise HushmatchError(
                f"the {sender.role} does not speak protocol {limits.VERSION}; upgrade hushmatch on both machines"
            )
        if notice.code == "superseded":
            raise IdentityInUse(f"{name} has been started again elsewhere; enroll one agent for each process")
        if notice.code == "rejoin":
            self.rejoin(envelope.received_at)

    def on_view(self, envelope: Envelope, view: View) -> None:
        if view.revocations:
            take_revocations(self._codec, self._out.writes, view.revocations)
            self._its_revocations = Revocations.read(view.revocations, self._codec.site_key).version
            if self._its_revocations > self._viewed.version:
                self._viewed = Viewed(self._its_revocations, view.revocations)
                self._out.writes.save(VIEWED, self._viewed)
        if view.version > self._view:
            self._view = view.version
            for listener in self.on_news:
                listener(view)

    def on_call(self, envelope: Envelope, call: Call) -> None:
        self._speak_soon(envelope.received_at)

    def on_echo(self, envelope: Envelope, echo: Echo) -> None:
        if echo.wanted and envelope.sender is self.coordinator and self.joined:
            self._send_heartbeat(envelope.received_at)

    def connected(self, now: float) -> None:
        self._stirred_at = now
        self._speak_soon(now)

    def tick(self, now: float) -> None:
        if self.state == "left":
            return self._out.wake_at(now + self._heartbeat_s)
        if now >= self._speak_at - 1e-6:
            self._machine.fire(self, "time to speak", now)
        self._out.wake_at(min(self._speak_at, now + self.tick_s))

    def leave(self, now: float) -> None:
        if self.state != "left":
            self._machine.fire(self, "leaving", now)

    def _send_hello(self, now: float) -> None:
        term, last_commit = self._history.signed_term, self._history.witness.last_commit
        hello = Hello(nonce=self._nonce, versions=[limits.VERSION], term=term, last_commit=last_commit)
        self._out.send_whole(self._coordinator_role, self._codec.sign(hello))
        waited_s = min(LAST_HELLO_S, HELLO_SHARE * (now - self._stirred_at)) if self._connection.has_worked else 0
        self._spoke_at, self._speak_at = now, now + max(self._hello_s + self._connection.round_trip_s, waited_s)
        self._hello_s = min(2 * self._hello_s, limits.RESEND_S)

    def _send_heartbeat(self, now: float) -> None:
        if self._its_revocations < self._viewed.version and now >= self._pass_on_at:
            self._pass_on_at = now + limits.RESEND_S
            self.tell(RevocationList(signed=self._viewed.signed), len(self._viewed.signed))
        self.tell(self.heartbeat(self._view))
        gap_s = self._heartbeat_s + (HEARTBEAT_GROWTH - 1) * (now - self._stirred_at)
        self._spoke_at, self._speak_at = now, now + min(gap_s, limits.IDLE_HEARTBEAT_S)

    def _speak_soon(self, now: float) -> None:
        self._speak_at = now
        self._out.wake_at(now)

    def _tell_the_market(self, now: float) -> None:
        for listener in self.on_join:
            listener(self._terms, now)

    def _start_over(self, now: float) -> None:
        """A whole crowd may be doing the same, and quick repeats would swamp the coordinator."""
        self.number, self._nonce, self._hello_s = 0, self._random_bytes(16), limits.RESEND_S
        self.connected(now)
