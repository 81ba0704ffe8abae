"""A coordinator asks whether a member is there only when it has a reason to doubt it."""

import math
from dataclasses import dataclass

from hushmatch.protocol import limits
from hushmatch.protocol.envelope import Codec
from hushmatch.protocol.messages import Call
from hushmatch.protocol.output import Output
from hushmatch.protocol.sessions.seat import Seat
from hushmatch.protocol.topics import BROADCAST, VOTERS

FIRST_GAP_S, LAST_GAP_S = 0.5, 120.0
ASKED_PER_S = 1000  # A broker that restarts puts a whole fleet in doubt.
FIRST_CALL_GAP_S, LAST_CALL_GAP_S = 1.0, 32.0


@dataclass(slots=True)
class Doubt:
    ask_at: float
    down_at: float
    gap_s: float = FIRST_GAP_S


class Asking:
    """Any word from a member ends the doubt. A voter that is down is asked ever more rarely, until it is back."""

    def __init__(self, codec: Codec, out: Output) -> None:
        self.doubts: dict[Seat, Doubt] = {}
        self._codec, self._out = codec, out
        self._free_at = -math.inf
        self._call_at, self._call_gap_s = math.inf, FIRST_CALL_GAP_S

    def doubt(self, seat: Seat, now: float, after_s: float = 0.0) -> None:
        if seat not in self.doubts:
            self._free_at = max(now, self._free_at + 1 / ASKED_PER_S)
            self.doubts[seat] = Doubt(at := self._free_at + after_s, at + limits.ANSWER_S)
            self._out.wake_at(at)

    def call_voters(self, now: float) -> None:
        """A coordinator that has been away may not know of some voters, who would not notice for minutes if idle."""
        self._call_at, self._call_gap_s = now, FIRST_CALL_GAP_S
        self._out.wake_at(now)

    def stop(self) -> None:
        self.doubts.clear()
        self._call_at = math.inf

    def tick(self, now: float) -> None:
        if now >= self._call_at - 1e-6:
            self._out.send_whole(BROADCAST[self._codec.me.role], self._codec.sign(Call()))
            self._call_at = now + self._call_gap_s if self._call_gap_s <= LAST_CALL_GAP_S else math.inf
            self._call_gap_s *= 2
        wake_at = self._call_at
        for seat, doubt in list(self.doubts.items()):
            if now >= doubt.down_at - 1e-6:
                seat.leave()
                doubt.down_at = math.inf
                if seat.peer.role not in VOTERS:
                    del self.doubts[seat]
                    continue
            if now >= doubt.ask_at - 1e-6:
                self._out.nudge(self._out.path(seat.peer))
                doubt.ask_at, doubt.gap_s = now + doubt.gap_s, min(2 * doubt.gap_s, LAST_GAP_S)
            wake_at = min(wake_at, doubt.ask_at, doubt.down_at)
        self._out.wake_at(max(wake_at, now + 0.05))
