"""What a device knows of one supplier on one route. The two routes share nothing but the supplier's ids."""

import math
from collections import Counter, deque
from dataclasses import dataclass

from hushmatch.protocol import limits
from hushmatch.protocol.offloading.numbers import Numbers
from hushmatch.protocol.transfers.path import Mark, Path

SHOW_AGAIN_S = 300.0  # By then the supplier may have forgotten the device's tickets.
RATION_S = 3 * limits.HOLD_S  # A ration ends if the server has not turned the device away again by then.
REMEMBERED_TICKETS = 8
CONFIRM_ABOVE_BYTES = 16 * 2**10  # A smaller result is confirmed only along with the next task.


@dataclass(slots=True)
class Ration:
    """How many tasks a device lets itself have at a server that has turned it away."""

    most: int
    paused_until: float
    ends_at: float


class Lane:
    """`silent` is set when polls go unanswered, and any word from the supplier clears it."""

    def __init__(self, path: Path, numbers: Numbers) -> None:
        self.path, self.supplier, self.direct, self.numbers = path, path.peer, path.direct, numbers
        self.last_poll: Mark | None = None
        self.silent = False
        self.heard_at = self.pinged_at = self.asked_since = self.timed_at = -math.inf
        self.trip_s = 0.0
        self.loads: Counter[str] = Counter()
        self.unconfirmed: list[int] = []  # These are over, and the supplier has not been told.
        self.refused: deque[bytes] = deque(maxlen=REMEMBERED_TICKETS)  # These are the ids of passes.
        self._rations: dict[str, Ration] = {}
        self._shown: dict[bytes, None] = {}

    def hear(self, now: float) -> None:
        if now - self.heard_at > SHOW_AGAIN_S:
            self._shown.clear()
        self.silent, self.heard_at = False, now

    def knows(self, pass_id: bytes, now: float) -> bool:
        return pass_id in self._shown and now - self.heard_at < SHOW_AGAIN_S

    def has_seen(self, pass_id: bytes) -> None:
        if pass_id not in self._shown:
            self._shown[pass_id] = None
            if len(self._shown) > REMEMBERED_TICKETS:
                del self._shown[next(iter(self._shown))]

    def may_have_forgotten(self) -> None:
        self._shown.clear()

    def has_room(self, server: str, slots: int, now: float) -> bool:
        if (ration := self._rations.get(server)) and now < ration.ends_at:
            return now >= ration.paused_until and self.loads[server] < min(slots, ration.most)
        return self.loads[server] < slots

    def turned_away(self, server: str, now: float) -> None:
        """Wait for a `Room`. If none comes, try again with one task more than are there."""
        self._rations[server] = Ration(self.loads[server] + 1, now + limits.HOLD_S, now + RATION_S)

    def given_room(self, server: str, slots: int, now: float) -> None:
        """One task more than there is room for keeps the device's place in the line."""
        if server in self._rations:
            self._rations[server] = Ration(self.loads[server] + slots + 1, -math.inf, now + RATION_S)

    def served(self, server: str, count: int, now: float) -> None:
        if (ration := self._rations.get(server)) and now >= ration.paused_until:
            ration.most += count
