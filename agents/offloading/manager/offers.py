"""The suppliers that a manager makes rounds with, and the kinds of task that have ever been on offer."""

from collections.abc import Callable, Sequence

from hushmatch.agents.runtime.store import Store
from hushmatch.protocol import limits
from hushmatch.protocol.envelope import Envelope
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.offloading.messages import Offer, Offered, OffloadRoster, Waiting
from hushmatch.protocol.offloading.passes import Fleet
from hushmatch.protocol.records import Record
from hushmatch.protocol.sessions.coordinator import Members
from hushmatch.protocol.sessions.seat import Seat
from hushmatch.protocol.values import pack

KINDS = Record("manager", "kinds", list[str])


class Panel:
    """The suppliers that vote on a kind's passes. Kinds that have the same suppliers share one, and so share rounds."""

    def __init__(self, seats: Sequence[Seat]) -> None:
        self.seats, self.offers = seats, [seat.standing for seat in seats]
        self.roster = pack(_roster(seats))


class Lineup:
    """The suppliers that are present."""

    def __init__(self, seats: Sequence[Seat]) -> None:
        self.seats, self.offers = seats, [seat.standing for seat in seats]
        self.running = Fleet(_roster(seats)).running
        self._panels: dict[str, Panel] = {}

    def servers_for(self, kind: str) -> list[str]:
        return self.running.get(kind, [])

    def panel(self, kind: str) -> Panel | None:
        if kind in self.running and kind not in self._panels:
            names = {server.partition("/")[0] for server in self.running[kind]}
            seats = [seat for seat in self.seats if seat.peer.name in names]
            self._panels[kind] = next((p for p in self._panels.values() if p.seats == seats), None) or Panel(seats)
        return self._panels.get(kind)


def _roster(seats: Sequence[Seat]) -> OffloadRoster:
    return OffloadRoster(
        offers=[Offered(supplier=s.peer.name, owner=s.peer.owner, servers=s.standing.servers) for s in seats]
    )


class Offers:
    def __init__(self, members: Members, store: Store) -> None:
        self.lineup = Lineup([])
        self.on_change: list[Callable[[Lineup], None]] = []
        self._members, self._store = members, store
        self._kinds: list[str] = []
        self._up: list[str] = []
        self._changed = False

    def change_term(self, term: bytes, now: float) -> None:
        self._kinds = self._store.load(KINDS) or []

    def present_for(self, role: str) -> list[str] | None:
        return self._up if role == "device" else None

    def departed(self, name: str, reason: str, now: float) -> None:
        self._changed |= name in self._up

    def step(self, now: float) -> None:
        if self._changed:
            self.current(now)

    def on_offer(self, envelope: Envelope, offer: Offer) -> None:
        if len({server.name for server in offer.servers}) != len(offer.servers):
            raise Violation("malformed", "an offer names a server twice")
        self._members.seats[envelope.sender.name].standing, self._changed = offer, True
        if new := {kind for server in offer.servers for kind in server.kinds}.difference(self._kinds):
            self._kinds = [*self._kinds, *sorted(new)][-16 * limits.MAX_KINDS :]
            self._store.save(KINDS, self._kinds)

    def current(self, now: float) -> Lineup:
        """Devices are told when a supplier comes or goes. One that is only backed off stays in their passes."""
        seats, old, self._changed = self._members.present(now), self.lineup, False
        up = [name for name, seat in self._members.voters.items() if seat.standing and seat.is_up(now)]
        news = up != self._up
        if seats != old.seats or any(s.standing is not offer for s, offer in zip(seats, old.offers, strict=True)):
            news |= not set(map(id, old.offers)).issuperset(id(seat.standing) for seat in seats)
            self.lineup = Lineup(seats)
            for listener in self.on_change:
                listener(self.lineup)
        if news:
            self._up = up
            self._members.announce(now, "device")
        return self.lineup

    def why_waiting(self, kind: str) -> Waiting:
        return Waiting(kind=kind, reason="no_server" if kind in self._kinds else "unknown_kind")
