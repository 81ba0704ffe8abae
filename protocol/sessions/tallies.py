"""A member leaves running totals of what it has spent with its coordinator, in case its own store is rolled back."""

import math
from collections.abc import Callable
from itertools import islice

from hushmatch.protocol import limits
from hushmatch.protocol.envelope import Envelope, Peer
from hushmatch.protocol.messages import Tally, Welcome
from hushmatch.protocol.output import Output
from hushmatch.protocol.records import Shelf, Urgency
from hushmatch.protocol.sessions.member import Session
from hushmatch.protocol.succession.messages import Handover
from hushmatch.protocol.values import MAX_INTEGER

Totals = dict[str, int]

LONGEST_RESEND_S = 8.0
SYNC_WITHIN_S = 0.25  # One sync then serves many members.

TALLIES = Shelf("tallies", bytes, Totals)
"""For a member's signing key, its totals, with the one that it stated last at the end."""


class OwnTally:
    """`catch_up` is given the coordinator's totals. It must count the larger figure, so that a lie gains nothing."""

    def __init__(self, session: Session, out: Output) -> None:
        self.catch_up: Callable[[Totals, float], None] = lambda totals, now: None
        self._session, self._out = session, out
        self._totals: Totals = {}
        self._unsynced: Totals = {}
        self._unconfirmed: Totals = {}
        self._tell_at, self._gap_s = math.inf, limits.RESEND_S

    def state(self, name: str, total: int) -> None:
        """For a total that is synced by the end of this turn."""
        if (total := min(total, MAX_INTEGER)) > self._totals.get(name, 0):
            self._totals.pop(name, None)
            self._totals[name] = self._unconfirmed[name] = total
            if len(self._totals) > limits.MAX_TOTALS:  # Stated again, an old one would push out a newer.
                del self._totals[oldest := next(iter(self._totals))]
                self._unconfirmed.pop(oldest, None)
            self._tell_at, self._gap_s = -math.inf, limits.RESEND_S

    def state_once_synced(self, name: str, total: int) -> None:
        """Stated sooner, a total that a power cut then undid would be counted again."""
        self._unsynced[name] = total

    def synced(self, now: float) -> None:
        """The totals leave with whatever that commit let go."""
        if self._unsynced:
            for name, total in self._unsynced.items():
                self.state(name, total)
            self._unsynced = {}
            self.step(now)

    def welcomed(self, welcome: Welcome, now: float) -> None:
        self.catch_up(welcome.tally, now)
        self._unconfirmed = {name: total for name, total in self._totals.items() if total > welcome.tally.get(name, 0)}
        self._tell_at, self._gap_s = -math.inf, limits.RESEND_S

    def on_tally(self, envelope: Envelope, tally: Tally) -> None:
        for name, total in tally.totals.items():
            if self._unconfirmed.get(name, math.inf) <= total:
                del self._unconfirmed[name]

    def step(self, now: float) -> None:
        if self._unconfirmed and self._session.number:
            if now >= self._tell_at - 1e-6:
                self._session.tell(_first(self._unconfirmed), 32 * len(self._unconfirmed))
                self._tell_at, self._gap_s = now + self._gap_s, min(2 * self._gap_s, LONGEST_RESEND_S)
            self._out.wake_at(self._tell_at)


class Tallies:
    """A coordinator's end. `stored` reads its shelf."""

    def __init__(self, stored: Callable[[bytes], Totals | None], out: Output) -> None:
        self._stored, self._out = stored, out
        self._unanswered: dict[Peer, Totals] = {}
        self._sync_at = math.inf

    def of(self, member: Peer) -> Totals:
        return self._stored(member.sign_key) or {}

    def on_tally(self, envelope: Envelope, tally: Tally) -> None:
        totals = dict(self.of(member := envelope.sender))
        for name, total in tally.totals.items():
            totals[name] = max(total, totals.pop(name, 0))
        self._out.writes.put(TALLIES, member.sign_key, dict([*totals.items()][-limits.MAX_TOTALS :]), Urgency.WRITTEN)
        if not self._unanswered:
            self._sync_at = envelope.received_at + SYNC_WITHIN_S
            self._out.wake_at(self._sync_at)
        self._unanswered[member] = self._unanswered.get(member, {}) | tally.totals

    def take_leaders(self, member: bytes, leaders: Totals) -> Totals:
        """Keep the larger of each total, and return those in which the leader is behind."""
        totals = _merged(leaders, own := self._stored(member) or {})
        self._keep(member, totals, own)
        return {name: total for name, total in totals.items() if total > leaders.get(name, -1)}

    def on_handover(self, envelope: Envelope, handover: Handover) -> None:
        for tally in handover.tallies:
            own = self._stored(tally.member) or {}
            self._keep(tally.member, _merged(own, tally.totals), own)

    def tick(self, now: float) -> None:
        if now >= self._sync_at - 1e-6:
            for member, totals in self._unanswered.items():
                self._out.writes.put(TALLIES, member.sign_key, self.of(member))
                self._out.send(member, _first(totals), 32 * len(totals))
            self.forget()
        self._out.wake_at(self._sync_at)

    def forget(self) -> None:
        self._unanswered, self._sync_at = {}, math.inf

    def _keep(self, member: bytes, totals: Totals, before: Totals) -> None:
        if totals != before:
            self._out.writes.put(TALLIES, member, totals)


def _merged(leaders: Totals, others: Totals) -> Totals:
    """What the leader has never heard of counts as oldest, so it pushes nothing out."""
    unheard = [(name, total) for name, total in others.items() if name not in leaders]
    larger = [(name, max(total, others.get(name, 0))) for name, total in leaders.items()]
    return dict([*unheard, *larger][-limits.MAX_TOTALS :])


def _first(totals: Totals) -> Tally:
    return Tally(totals=dict(islice(totals.items(), limits.MAX_TOTALS)))
