"""The buyers that the platform knows: their demands, and word to each of the tasks that no seller accepts."""

import math
from dataclasses import dataclass, field

from hushmatch.agents.trading.platform.roster import SellerList
from hushmatch.agents.trading.platform.sellers import Sellers
from hushmatch.agents.trading.task import Task
from hushmatch.protocol import limits
from hushmatch.protocol.envelope import Envelope
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.messages import Notice
from hushmatch.protocol.output import Output
from hushmatch.protocol.sessions.coordinator import Members
from hushmatch.protocol.sessions.seat import Seat
from hushmatch.protocol.trading.catalog import Page
from hushmatch.protocol.trading.interest import Interest
from hushmatch.protocol.trading.messages import Demand, Unsold
from hushmatch.protocol.trading.rankings import Ranking, read_rankings

LOOK_EVERY_S = 1.0  # A task is unsold at the second look, so that sellers have had time to judge it.
REMIND_S = 300.0
PAGE_HEADS_BYTES = 2**18  # Pages hold names and credentials too.


@dataclass(slots=True)
class Customer:
    """A buyer with tasks. `sellers` is None until its rankings have been read."""

    seat: Seat
    page: Page
    commitment: bytes = b""
    sellers: SellerList | None = None
    rankings: list[Ranking] = field(default_factory=list)
    untaken: list[str] = field(default_factory=list)
    told: list[str] = field(default_factory=list)
    told_at: float = -math.inf

    def wants(self) -> list[int]:
        demand: Demand = self.seat.standing
        return demand.wants(self.seat.allowance.free if self.sellers else {})


class Buyers:
    """`changes` counts what has happened so far, so that others can tell when there is more."""

    def __init__(self, members: Members, sellers: Sellers, interest: Interest, out: Output) -> None:
        self.changes = 0
        self._members, self._sellers, self._interest, self._out = members, sellers, interest, out
        self._customers: dict[str, Customer] = {}
        self._relist = False
        self._look_at = -math.inf

    def present(self, now: float) -> list[Customer]:
        """In order of name."""
        seats = self._members.present(now, (customer.seat for customer in self._customers.values()))
        return [self._customers[seat.peer.name] for seat in seats]

    def on_demand(self, envelope: Envelope, demand: Demand) -> None:
        seat = self._members.seats[name := envelope.sender.name]
        if len({task.id for task in demand.tasks}) != len(demand.tasks):
            raise Violation("malformed", "a demand lists a task twice")
        sellers = self._sellers.lists.get(demand.sellers)
        rankings = read_rankings(demand, sellers.names) if sellers else []
        if not demand.tasks:
            self.departed(name, "idle", envelope.received_at)
        else:
            if not (customer := self._customers.get(name)) or seat.standing.tasks != demand.tasks:
                customer = self._publish(seat, demand, envelope.received_at)
            customer.commitment, customer.sellers, customer.rankings = demand.commitment(), sellers, rankings
        seat.standing, self.changes = demand, self.changes + 1

    def departed(self, name: str, reason: str, now: float) -> None:
        self._relist |= bool(self._customers.pop(name, None))

    def step(self, now: float) -> None:
        if self._relist:
            self._relist, self._customers = False, dict(sorted(self._customers.items()))
            self._interest.list(task for customer in self._customers.values() for task in customer.page.tasks)

    def tick(self, now: float) -> None:
        if now < self._look_at - 1e-6:
            return self._out.wake_at(self._look_at)
        self.step(now)
        self._look_at = now + LOOK_EVERY_S
        self._out.wake_at(self._look_at)
        for customer in self.present(now):
            self._tell_of_the_unsold(customer, now)
            if not customer.sellers and customer.seat.standing.sellers in self._sellers.lists:
                # Its list is from before a restart, and has become right again.
                self._out.send(customer.seat.peer, Notice(code="resend", session=customer.seat.session))

    def _tell_of_the_unsold(self, customer: Customer, now: float) -> None:
        before = set(customer.untaken)
        customer.untaken = [task.listing.id for task in customer.page.tasks if not self._interest.takers[task.key]]
        unsold = [id for id in customer.untaken if id in before]
        if unsold != customer.told or (unsold and now - customer.told_at > REMIND_S):
            customer.told, customer.told_at = unsold, now
            self._out.send(customer.seat.peer, Unsold(tasks=unsold), 20 * len(unsold))

    def _publish(self, seat: Seat, demand: Demand, now: float) -> Customer:
        peer, old = seat.peer, self._customers.get(seat.peer.name)
        for listing in demand.tasks:
            Task.listed(listing, peer.name)
        page = Page.of(peer.name, peer.credential, demand.tasks)
        for name, other in list(self._customers.items()):
            if not other.seat.is_up(now):
                other.seat.standing = None  # It is asked to send this again when it is next heard.
                self.departed(name, "away", now)
        others = (other.page for other in self._customers.values() if other is not old)
        if sum(len(each.encoded) for each in (page, *others)) > limits.MAX_LISTED_BYTES + PAGE_HEADS_BYTES:
            self._out.send(peer, Notice(code="full", session=seat.session))
            raise Violation("oversized", "the zone's tasks no longer fit in one record")
        customer = self._customers[peer.name] = old or Customer(seat, page)
        customer.page, customer.told_at, self._relist = page, -math.inf, True
        return customer
