"""Shows new listings to the sellers that rank listings themselves, and holds a round a moment for their answers."""

import math
from collections import defaultdict

from hushmatch.agents.trading.platform.sellers import Sellers
from hushmatch.protocol import limits
from hushmatch.protocol.output import Output
from hushmatch.protocol.sessions.coordinator import Members
from hushmatch.protocol.sessions.seat import Seat
from hushmatch.protocol.trading.interest import Interest
from hushmatch.protocol.trading.messages import Listing, Listings

PATIENCE_S = 0.25
LAST_GAP_S = 60.0
WITHDRAW_EVERY_S = 3.0


class Asked:
    def __init__(self, keys: set[bytes], seat: Seat, now: float) -> None:
        self.keys, self.preferences = set(keys), seat.standing
        self.again_at, self.gap_s = now + limits.RESEND_S, limits.RESEND_S


class Showing:
    """A seller has one question at a time. Listings that come meanwhile wait for its answer, or for the repeat."""

    def __init__(self, sellers: Sellers, interest: Interest, members: Members, out: Output) -> None:
        self._sellers, self._interest, self._members, self._out = sellers, interest, members, out
        self._asked: dict[str, Asked] = {}
        self._awaited: dict[str, float] = {}
        self._waits_until, self._withdraw_at = math.inf, -math.inf

    def departed(self, name: str, reason: str, now: float) -> None:
        self._asked.pop(name, None)

    def step(self, now: float) -> None:
        for name, keys in self._interest.unjudged.items():
            seat, asked = self._sellers.seats[name], self._asked.get(name)
            if not seat.is_up(now):
                if asked:
                    asked.again_at, asked.gap_s = now, limits.RESEND_S
                continue
            if not asked or (asked.preferences is not seat.standing and asked.keys.isdisjoint(keys)):
                asked = self._asked[name] = Asked(keys, seat, now)
                self._awaited[name] = now + PATIENCE_S + seat.trip_s
                self._show(seat, keys, repeated=False)
            elif now >= asked.again_at - 1e-6:
                asked.gap_s = min(2 * asked.gap_s, LAST_GAP_S)
                asked.again_at = now + asked.gap_s
                self._show(seat, keys, repeated=True)
                self._members.doubt(seat, now)
            self._out.wake_at(asked.again_at)
        if now >= self._withdraw_at:
            self._withdraw(now)

    def holds_up(self, now: float) -> bool:
        """Whether a round should wait. It waits once, however many listings keep coming."""
        self._awaited = {
            name: at for name, at in self._awaited.items() if name in self._interest.unjudged and at > now + 1e-6
        }
        if self._awaited:
            self._waits_until = min(self._waits_until, max(self._awaited.values()))
            if now < self._waits_until - 1e-6:
                self._out.wake_at(self._waits_until)
                return True
        self._waits_until = math.inf
        return False

    def _withdraw(self, now: float) -> None:
        """A person may be looking at the listings, so a seller hears of those that have gone though none is new."""
        self._withdraw_at, interest = now + WITHDRAW_EVERY_S, self._interest
        for name, taste in interest.tastes.items():
            is_stale = taste.judged and not taste.judged <= interest.tasks.keys()
            if is_stale and name not in interest.unjudged and (seat := self._sellers.seats[name]).is_up(now):
                self._show(seat, set(), repeated=True)
                self._members.doubt(seat, now)

    def _show(self, seat: Seat, keys: set[bytes], repeated: bool) -> None:
        tasks, new = self._interest.tasks, defaultdict[str, list[Listing]](list)
        for key in sorted(keys):
            new[tasks[key].buyer].append(tasks[key].listing)
        listings = Listings(new=dict(new), gone=sorted(self._interest.tastes[seat.peer.name].judged - tasks.keys()))
        size = sum(128 + len(tasks[key].listing.params) for key in keys)
        if repeated:
            self._out.send_unless_on_its_way(seat.peer, Listings, listings, size)
        else:
            self._out.send(seat.peer, listings, size).remember([Listings])
