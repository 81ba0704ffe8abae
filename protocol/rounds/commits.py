"""Gets each commit to its own voters, in a market whose other members are not to hear of it."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from hushmatch.protocol import limits
from hushmatch.protocol.envelope import Envelope
from hushmatch.protocol.messages import Heartbeat, Hello
from hushmatch.protocol.output import Output
from hushmatch.protocol.sessions.seat import Seat


class Unconfirmed(NamedTuple):
    round: int
    signed_commit: bytes
    lost_at: float  # A heartbeat that comes after this was sent after the commit should have arrived.


class Commits:
    """A voter whose next proposal leaves in the same turn gets the commit inside that."""

    def __init__(self, out: Output) -> None:
        self._out = out
        self._unconfirmed: dict[str, Unconfirmed] = {}
        self._unsent: dict[str, bytes] = {}
        self._recalled: Mapping[str, bytes] = {}

    def add(self, voters: Iterable[Seat], round: int, signed_commit: bytes, now: float) -> None:
        for seat in voters:
            lost_at = now + seat.trip_s + limits.HEARTBEAT_S / 2
            self._unconfirmed[seat.peer.name] = Unconfirmed(round, signed_commit, lost_at)
            self._unsent[seat.peer.name] = signed_commit

    def begin(self, recalled: Mapping[str, bytes]) -> None:
        """A new term. `recalled` has each voter's last commit from before it, which the voter may have missed."""
        self._unconfirmed, self._unsent, self._recalled = {}, {}, recalled

    def on_hello(self, envelope: Envelope, hello: Hello) -> None:
        """This goes ahead of the `Welcome`, after which the voter would no longer act on it."""
        if (signed_commit := self._recalled.get(name := envelope.sender.name, hello.last_commit)) != hello.last_commit:
            self._out.send_whole(name, signed_commit)

    def carry(self, seat: Seat) -> bytes:
        """The commit that a proposal to this voter must bring with it, if any."""
        self._unsent.pop(seat.peer.name, None)
        return unconfirmed.signed_commit if (unconfirmed := self._unconfirmed.get(seat.peer.name)) else b""

    def send(self) -> None:
        for name, signed_commit in self._unsent.items():
            self._out.send_whole(name, signed_commit)
        self._unsent.clear()

    def on_heartbeat(self, envelope: Envelope, heartbeat: Heartbeat) -> None:
        if not (unconfirmed := self._unconfirmed.get(name := envelope.sender.name)):
            return
        if heartbeat.as_of >= unconfirmed.round:
            del self._unconfirmed[name]
        elif envelope.received_at > unconfirmed.lost_at:
            self._unconfirmed[name] = unconfirmed._replace(lost_at=envelope.received_at + limits.RESEND_S)
            self._unsent[name] = unconfirmed.signed_commit
