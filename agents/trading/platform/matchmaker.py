"""The platform's part in rounds: it keeps their pace, and matches the tasks with the sellers that are awake."""

import math
from collections.abc import Callable, Mapping, Sequence

from hushmatch.agents.trading.platform.buyers import Buyers, Customer
from hushmatch.agents.trading.platform.drafting import Plan, draft
from hushmatch.agents.trading.platform.roll_call import RollCall
from hushmatch.agents.trading.platform.sellers import Sellers
from hushmatch.agents.trading.platform.showing import Showing
from hushmatch.mechanisms.matching import match_market
from hushmatch.protocol.output import Output
from hushmatch.protocol.rounds.drafts import CallRequest, Draft
from hushmatch.protocol.sessions.coordinator import Members
from hushmatch.protocol.sessions.seat import Seat
from hushmatch.protocol.trading.catalog import Catalog
from hushmatch.protocol.trading.interest import Interest

RESERVES = 2  # This many more sellers are called for each place, while sellers are being found asleep.
LOOK_S_PER_SELLER = 2e-5  # While nothing can be matched, a large crowd is looked over less often.
SHOWN_MATCHES = 500


class Matchmaker:
    """`next_round` gives the number of the round that is being made."""

    def __init__(
        self,
        buyers: Buyers,
        sellers: Sellers,
        showing: Showing,
        interest: Interest,
        members: Members,
        next_round: Callable[[], int],
        interval_s: float,
        out: Output,
    ) -> None:
        self._buyers, self._sellers, self._showing, self._interest = buyers, sellers, showing, interest
        self._members, self._next_round, self._interval_s, self._out = members, next_round, interval_s, out
        self._roll = RollCall(members, interval_s)
        self._round_at = self._look_at = -math.inf
        self._catalog = Catalog([])
        self._gave_no_match: object = None  # The platform does not try again until the situation differs from this.
        self._sessions: dict[str, int] = {}  # The sellers of the latest draft were in these.
        self._last: Plan | None = None

    def collect(self, now: float) -> Draft[Plan] | CallRequest | None:
        if now < (at := max(self._round_at, self._look_at)) - 1e-6:
            self._out.wake_at(at)
            return None
        customers = self._buyers.present(now)
        wanting = [(c.page.hash, list(map(bool, wants))) for c in customers if any(wants := c.wants())]
        if not wanting or self._showing.holds_up(now):
            return None
        present = self._present(now)
        situation = self._buyers.changes, self._sellers.changes, wanting, present
        self._roll.begin()
        if situation == self._gave_no_match or not (wish := self._go_on(customers, present, now)):
            self._gave_no_match, self._look_at = situation, now + LOOK_S_PER_SELLER * len(present)
            return None
        self._gave_no_match = None
        self._round_at = max(self._round_at + self._interval_s, now + self._interval_s / 2)
        return wish

    def called(self, silent: Sequence[Seat], now: float) -> Draft[Plan] | CallRequest | None:
        self._roll.close(silent, now)
        if not (wish := self._go_on(self._buyers.present(now), self._present(now), now)):
            self._round_at = min(self._round_at, now)
        return wish

    def committed(self, plan: Plan, signed_commit: bytes, acks: Mapping[str, bytes], now: float) -> None:
        self._out.counters["matches"] += sum(map(len, plan.matches))
        self._last = plan
        for name, session in self._sessions.items():
            if (seat := self._sellers.seats.get(name)) and seat.session == session:
                self._sellers.catalogs[name] = plan.catalog

    def abandoned(self, now: float) -> None:
        self._round_at = min(self._round_at, now)
        for name in self._sessions:
            self._sellers.catalogs.pop(name, None)

    def describe(self) -> dict[str, object]:
        matched = list(zip(self._last.catalog.tasks, self._last.matches, strict=True)) if self._last else []
        return {
            "matching": [
                {"buyer": task.buyer, "task": task.listing.name, "params": task.listing.params, "sellers": sellers}
                for task, sellers in matched[:SHOWN_MATCHES]
            ]
        }

    def _present(self, now: float) -> set[str]:
        seats = self._members.present(now, self._sellers.seats.values())
        return {seat.peer.name for seat in seats} - self._roll.asleep()

    def _go_on(self, customers: list[Customer], present: set[str], now: float) -> Draft[Plan] | CallRequest | None:
        """A heartbeat may be minutes old, so a paced round calls its sellers first, and again if that took a wait."""
        roll = self._roll
        present = present if roll.calls_left else present & roll.awake
        plan = self._plan(customers, present)
        if not (sellers := plan.sellers):
            return None
        if self._interval_s and roll.calls_left and not (roll.is_fresh and roll.awake.issuperset(sellers)):
            called = [*sellers, *(self._reserves(plan, present) if roll.is_wary(now) else ())]
            if request := roll.call([self._sellers.seats[name] for name in called], now):
                return request
        roll.end()
        self._sessions = {name: self._sellers.seats[name].session for name in sellers}
        # A waiver does not cover a listing that its seller has yet to judge.
        return draft(plan, self._sellers, present - (self._interest.unjudged.keys() - sellers))

    def _plan(self, customers: list[Customer], present: set[str]) -> Plan:
        if [customer.page.hash for customer in customers] != list(self._catalog.pages):
            self._catalog = Catalog([customer.page for customer in customers])
        plan = Plan(customers, self._catalog, [customer.wants() for customer in customers], [], [])
        for customer in customers:
            plan.rankings += customer.rankings or [()] * len(customer.page.tasks)
        plan.matches = self._match(plan, plan.all_wants, present)
        return plan

    def _reserves(self, plan: Plan, present: set[str]) -> list[str]:
        wants = [RESERVES * sum(name not in self._roll.awake for name in matched) for matched in plan.matches]
        return sorted({name for matched in self._match(plan, wants, present - {*plan.sellers}) for name in matched})

    def _match(self, plan: Plan, wants: list[int], present: set[str]) -> list[list[str]]:
        return match_market(self._next_round(), plan.catalog.tasks, plan.rankings, wants, self._interest, present)
