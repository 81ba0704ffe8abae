"""Tells a silent connection from a slow one. There is no I/O here, and no clock.

Any byte that arrives is life. A broker answers pings in order, so pings that are spread through a long upload come back
as it reads, and each answer confirms all that went before. Time is counted in ticks, so a stalled loop counts none.
"""

from collections import deque
from dataclasses import dataclass
from typing import Literal, NamedTuple

TICK_S = 0.25
QUIET_TICKS = 2  # A publication that nothing follows for this long gets a ping.
PATIENCE_TICKS, MOST_PATIENCE_TICKS = 16, 1200
STRIDE_BYTES = 8 * 2**10  # The least between pings. On a faster link, it is what the link delivers in a tick.
SUSPECT_BYTES = 16 * 2**10  # No broker is thought to refuse a message for being this large.


@dataclass
class History:
    """What a link's connections have learned."""

    largest_bytes: int = SUSPECT_BYTES  # A message this large has got through.
    ticks_per_byte: float = 0  # An upload is given this long, once one has been cut short.


class _Stretch(NamedTuple):
    """What was published between two pings."""

    total_bytes: int
    largest_bytes: int


class Liveness:
    def __init__(self, history: History) -> None:
        self.answers = 0
        self.heard = False  # The connection sets this whenever it reads.
        self._history = history
        self._unconfirmed: deque[_Stretch] = deque()
        self._total_bytes = self._largest_bytes = 0  # These count from the last ping.
        self._recent_bytes = 0.0  # About a second's worth of what was confirmed.
        self._stride_bytes = STRIDE_BYTES
        self._published = self._unanswered = False
        self._silent_ticks = self._oldest_ticks = 0

    @property
    def suspect_bytes(self) -> int:
        """The size of an unconfirmed message that is larger than any that has got through, or 0."""
        largest = max((stretch.largest_bytes for stretch in self._unconfirmed), default=0)
        return largest if largest > self._history.largest_bytes else 0

    @property
    def asked(self) -> int:
        return self.answers + len(self._unconfirmed)

    def publishing(self, size: int) -> tuple[bool, bool]:
        """Whether a ping must go before this message, and whether one must go behind it."""
        self._note_hearing()
        if before := size >= self._stride_bytes and 2 * self._total_bytes >= self._stride_bytes:
            self.asking()
        if not (self._unanswered or self._unconfirmed):
            self._silent_ticks = 0
        self._published = self._unanswered = True
        self._total_bytes += size
        if size > self._largest_bytes:
            self._largest_bytes = size
        if behind := self._total_bytes >= self._stride_bytes or size > self._history.largest_bytes:
            self.asking()
        return before, behind

    def asking(self) -> None:
        """A ping is being sent, or something else that the broker must answer."""
        if not self._unconfirmed:
            self._silent_ticks = self._oldest_ticks = 0
        self._unconfirmed.append(_Stretch(self._total_bytes, self._largest_bytes))
        self._total_bytes = self._largest_bytes = 0

    def answered(self) -> None:
        if not self._unconfirmed:
            return
        self.answers += 1
        stretch, history = self._unconfirmed.popleft(), self._history
        history.largest_bytes = max(history.largest_bytes, stretch.largest_bytes)
        if stretch.total_bytes >= STRIDE_BYTES:
            history.ticks_per_byte = min(history.ticks_per_byte, 2 * self._oldest_ticks / stretch.total_bytes)
        self._oldest_ticks = 0
        self._set_recent(self._recent_bytes + stretch.total_bytes)

    def tick(self) -> Literal["wait", "ping", "cut", "rest"]:
        """What to do now. After "rest", no tick is needed until something is sent."""
        self._note_hearing()
        self._set_recent(0.75 * self._recent_bytes)
        busy, self._published = self._published, False
        self._silent_ticks += 1
        self._oldest_ticks += 1
        if self._unconfirmed:
            return "cut" if self._out_of_patience(self._unconfirmed[0].total_bytes) else "wait"
        if self._unanswered:
            return "ping" if self._silent_ticks >= QUIET_TICKS else "wait"
        if busy:
            return "wait"
        self._set_recent(0)
        return "rest"

    def _out_of_patience(self, awaited_bytes: int) -> bool:
        patience = min(max(PATIENCE_TICKS, awaited_bytes * self._history.ticks_per_byte), MOST_PATIENCE_TICKS)
        if self._silent_ticks < patience:
            return False
        if awaited_bytes >= STRIDE_BYTES:  # The link may only be too slow for it, so the next try gets twice as long.
            self._history.ticks_per_byte = 2 * patience / awaited_bytes
        return True

    def _note_hearing(self) -> None:
        if self.heard:
            self.heard, self._unanswered, self._silent_ticks = False, False, 0

    def _set_recent(self, recent_bytes: float) -> None:
        self._recent_bytes, self._stride_bytes = recent_bytes, max(STRIDE_BYTES, int(recent_bytes / 4))
