"""The suppliers that a manager makes rounds with, and the kinds of task that have ever been on offer."""

from collections.abc import Callable, Sequence
from typing import Literal

from hushmatch.agents.runtime.store import Store
from hushmatch.protocol import limits
from hushmatch.protocol.envelope import Envelope
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.offloading.messages import Offer, Offered, OffloadRoster, Waiting
from hushmatch.protocol.offloading.selection import Fleet
from hushmatch.protocol.records import Record
from hushmatch.protocol.sessions.coordinator import Members, Seat
from hushmatch.protocol.values import pack

KINDS = Record("manager", "kinds", list[str])


class Lineup:
    """The suppliers that are present, with their servers numbered as records number them."""

    def __init__(self, seats: Sequence[Seat]) -> None:
        self.seats = seats
        self.offers = [seat.standing for seat in seats]
        offers = [Offered(supplier=s.peer.name, owner=s.peer.owner, servers=s.standing.servers) for s in seats]
        self.fleet = Fleet(OffloadRoster(offers=offers))
        self.roster = pack(self.fleet.roster)
        self.names = [f"{supplier}/{server}" for supplier, server in self.fleet.servers]

    def free(self) -> list[int]:
        return [seat.allowance.free.get(server.name, 0) for seat in self.seats for server in seat.standing.servers]

    def servers_for(self, kind: str) -> list[str]:
        return [self.names[number] for number in self.fleet.running.get(kind, ())]


class Offers:
    def __init__(self, members: Members, store: Store) -> None:
        self.lineup = Lineup([])
        self.on_change: list[Callable[[Lineup], None]] = []
        self._members, self._store = members, store
        self._kinds = store.load(KINDS) or []

    def on_offer(self, envelope: Envelope, offer: Offer) -> None:
        if len({server.name for server in offer.servers}) != len(offer.servers):
            raise Violation("malformed", "an offer names a server twice")
        self._members.seats[envelope.sender.name].standing = offer
        if new := {kind for server in offer.servers for kind in server.kinds}.difference(self._kinds):
            self._kinds = [*self._kinds, *sorted(new)][-16 * limits.MAX_KINDS :]
            self._store.save(KINDS, self._kinds)

    def current(self, now: float) -> Lineup:
        seats, lineup = self._members.present(now), self.lineup
        if seats != lineup.seats or any(s.standing is not offer for s, offer in zip(seats, lineup.offers, strict=True)):
            self.lineup = Lineup(seats)
            for listener in self.on_change:
                listener(self.lineup)
        return self.lineup

    def why_waiting(self, kind: str, able: bool) -> Waiting:
        reason: Literal["busy", "no_server", "unknown_kind"]
        reason = "busy" if able else "no_server" if kind in self._kinds else "unknown_kind"
        return Waiting(kind=kind, reason=reason)
