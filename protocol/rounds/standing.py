"""What a voter has told its coordinator: its standing input, and how much it can take on."""

from collections import deque
from collections.abc import Callable, Iterator

from hushmatch.protocol.attendance import Allowance
from hushmatch.protocol.envelope import Envelope
from hushmatch.protocol.messages import Heartbeat, Notice, StandingInput, Terms
from hushmatch.protocol.rounds.history import History
from hushmatch.protocol.sessions.member import Session

RECENT = 64  # A record may rest on an input or a heartbeat this far back, since both take time to arrive.
SUPERSEDED_S = 5.0  # It may not rest on an input that was replaced longer ago than this.


class Standing[S: StandingInput]:
    """A role that has matches to allow sets `free` to a function that counts them."""

    def __init__(self, session: Session, history: History) -> None:
        self.current: S | None = None
        self.free: Callable[[], dict[str, int]] = dict
        self.allowance = Allowance()
        self._session, self._history = session, history
        self._superseded: deque[tuple[S, float]] = deque(maxlen=RECENT)
        self._statements: deque[tuple[int, dict[str, int]]] = deque(maxlen=RECENT)
        self._term = history.term
        self._told = 0, 0  # This is the session and the version that it last sent.
        self._moving = False

    def replace(self, standing: S, now: float) -> None:
        if self.current:
            self._superseded.appendleft((self.current, now))
        standing.version = self.current.version + 1 if self.current else 1
        self.current = standing
        self._tell()
        self._session.stir(now)

    def recent_inputs(self, now: float) -> Iterator[S]:
        while self._superseded and now - self._superseded[-1][1] > SUPERSEDED_S:
            self._superseded.pop()
        if self.current:
            yield self.current
        yield from (standing for standing, _ in self._superseded)

    def recent_allowances(self) -> Iterator[dict[str, int]]:
        """What an honest coordinator may believe is free, the likeliest first."""
        return (self.allowance.left(as_of, free) for as_of, free in self._statements)

    def update_allowance(self, now: float) -> None:
        """Send a heartbeat now if the coordinator's figures have fallen well behind."""
        told = self.allowance.free
        if self._session.joined and any(count > 2 * told.get(name, 0) for name, count in self.free().items()):
            self._session.beat(now)

    def set_moving(self, moving: bool, now: float) -> None:
        if moving != self._moving:
            self._moving = moving
            self._session.beat(now)

    def tick(self, now: float) -> None:
        if self._session.joined and self.free() != self.allowance.free:
            self._session.stir(now)

    def heartbeat(self, view: int) -> Heartbeat:
        as_of, free = statement = self._history.witness.round, self.free()
        self.allowance.state(as_of, free)
        if not self._statements or self._statements[0] != statement:
            self._statements.appendleft(statement)
        version = self.current.version if self.current else 0
        return Heartbeat(
            standing=version,
            as_of=as_of,
            free=free,
            view=view,
            trip_ms=self._session.trip_ms,
            moving=self._moving,
        )

    def joined(self, terms: Terms | None, now: float) -> None:
        if self._term != self._history.term:  # Round numbers may repeat.
            self._term, self.allowance = self._history.term, Allowance()
            self._statements.clear()
        if self.current and self._told != (self._session.number, self.current.version):
            self._tell()

    def on_notice(self, envelope: Envelope, notice: Notice) -> None:
        if notice.code == "resend" and self.current:
            self._tell()
            self._session.beat(envelope.received_at)

    def _tell(self) -> None:
        if self.current and self._session.joined:
            self._told = self._session.number, self.current.version
            self._session.tell(self.current)
