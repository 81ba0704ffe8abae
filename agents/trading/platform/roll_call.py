"""Finds which of the sellers that a paced round would match are awake. The others are not disturbed."""

import math
from collections.abc import Collection, Sequence

from hushmatch.protocol import limits
from hushmatch.protocol.rounds.drafts import CallRequest
from hushmatch.protocol.sessions.coordinator import Members
from hushmatch.protocol.sessions.seat import Seat

LEAST_CALL_S, MOST_CALL_S = 0.1, 0.25
CALLS_PER_ROUND = 4
WARY_S = 10.0  # For this long after a seller has missed a call, reserves are called too.


class RollCall:
    """`awake` names those that have answered in this round. `is_fresh` says that the last call had no wait in it."""

    def __init__(self, members: Members, interval_s: float) -> None:
        self.awake: set[str] = set()
        self.calls_left = 0
        self.is_fresh = False
        self._members, self._within_s = members, min(MOST_CALL_S, max(LEAST_CALL_S, interval_s / 2))
        self._missed: dict[Seat, float] = {}
        self._late: set[Seat] = set()
        self._called_at = self._missed_at = -math.inf

    def begin(self) -> None:
        self.awake, self.calls_left, self.is_fresh = set(), CALLS_PER_ROUND, False

    def asleep(self) -> set[str]:
        """Those that have missed a call, and not been heard since."""
        for seat, called_at in list(self._missed.items()):
            if seat.heard_at >= called_at or not seat.standing:
                del self._missed[seat]
                if seat.standing and seat.heard_at - called_at < limits.ANSWER_S:
                    self._late.add(seat)
        return {seat.peer.name for seat in self._missed}

    def is_wary(self, now: float) -> bool:
        return now - self._missed_at < WARY_S

    def call(self, seats: Collection[Seat], now: float) -> CallRequest | None:
        """A seller on a slow link is not waited for if it has only just been heard."""
        awaited = [seat for seat in seats if not (self._is_slow(seat) and now - seat.heard_at < limits.ANSWER_S)]
        self.awake.update(seat.peer.name for seat in seats)
        self._called_at, self.calls_left = now, self.calls_left - 1
        return CallRequest(awaited, self._within_s + max(seat.trip_s for seat in awaited)) if awaited else None

    def close(self, silent: Sequence[Seat], now: float) -> None:
        self.is_fresh = not silent
        for seat in silent:
            self.awake.discard(seat.peer.name)
            self._missed[seat], self._missed_at = self._called_at, now
            self._members.doubt(seat, now)

    def end(self) -> None:
        """A record has been drafted."""
        self._late.clear()

    def _is_slow(self, seat: Seat) -> bool:
        return seat.moving or seat.trip_s > self._within_s / 2 or seat in self._late
