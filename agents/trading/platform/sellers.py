"""The sellers that the platform knows: their preferences, and the list of them that buyers are to rank."""

import math
from collections.abc import Callable

from hushmatch.agents.trading.platform.roster import Roster, SellerList
from hushmatch.protocol import limits
from hushmatch.protocol.envelope import Envelope
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.identity import verify
from hushmatch.protocol.output import Output
from hushmatch.protocol.sessions.coordinator import Members
from hushmatch.protocol.sessions.seat import Seat
from hushmatch.protocol.trading.catalog import Catalog
from hushmatch.protocol.trading.interest import Interest
from hushmatch.protocol.trading.messages import Preferences

RANKED_WHILE_AWAY_S = 600.0  # Sellers sleep, and buyers should not rank afresh each time one wakes.
LOOK_EVERY_S = 10.0
TELL_S_PER_SELLER = 0.0005  # Every buyer gets the whole list, so a long one is sent less often.
RECENT_LISTS = 32


class Sellers:
    """`changes` counts what has happened so far, so that others can tell when there is more."""

    def __init__(self, members: Members, interest: Interest, term: Callable[[], bytes], out: Output) -> None:
        self.seats: dict[str, Seat] = {}
        self.roster = Roster()
        self.catalogs: dict[str, Catalog] = {}  # A seller holds the one that it last voted on in this session.
        self.lists: dict[bytes, SellerList] = {}
        self.changes = 0
        self._members, self._interest, self._term, self._out = members, interest, term, out
        self._up_at: dict[str, float] = {}
        self._told: list[str] = []
        self._untold = False
        self._tell_at = self._look_at = -math.inf

    def on_preferences(self, envelope: Envelope, preferences: Preferences) -> None:
        name, commitment = envelope.sender.name, preferences.commitment()
        if name not in self._up_at and len(self._up_at) >= limits.MAX_SELLERS:
            raise Violation("oversized", f"a zone has at most {limits.MAX_SELLERS} sellers")
        if preferences.seller != name:
            raise Violation("malformed", f"{name} sent preferences under another name")
        if preferences.term != self._term():
            raise Violation("stale", f"{name} sent preferences for another term")
        verify(envelope.sender.sign_key, "waiver", commitment, preferences.waiver)
        self._untold |= name not in self._up_at
        self._up_at[name] = envelope.received_at
        seat = self.seats[name] = self._members.seats[name]
        seat.standing, self.changes = preferences, self.changes + 1
        self.roster.put(preferences, commitment)
        self._interest.add(preferences)

    def departed(self, name: str, reason: str, now: float) -> None:
        if self.seats.pop(name, None):
            self.roster.remove(name)
            self.catalogs.pop(name, None)
            self._interest.remove(name)

    def present_for(self, role: str) -> list[str] | None:
        return self._told if role == "buyer" else None

    def tick(self, now: float) -> None:
        if now < self._look_at:
            return
        self._look_at = now + LOOK_EVERY_S
        self._up_at.update((name, now) for name, seat in self.seats.items() if seat.is_up(now))
        for name in [name for name, at in self._up_at.items() if now - at > RANKED_WHILE_AWAY_S]:
            if seat := self.seats.get(name):
                seat.standing = None  # It is asked to send this again when it is next heard.
            self.departed(name, "away", now)
            del self._up_at[name]
            self._untold = True

    def step(self, now: float) -> None:
        if self._untold and now < self._tell_at - 1e-6:
            self._out.wake_at(self._tell_at)
        elif self._untold:
            self._told, self._untold, self.changes = sorted(self._up_at), False, self.changes + 1
            self._tell_at = now + TELL_S_PER_SELLER * len(self._told)
            self.lists.pop(hash := (told := SellerList(names=self._told)).commitment(), None)
            self.lists = dict([*self.lists.items()][-RECENT_LISTS:]) | {hash: told}
            self._members.announce(now, "buyer")
