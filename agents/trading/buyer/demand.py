"""What a buyer tells the platform: its tasks, its rankings, and how many matches it allows."""

from typing import NamedTuple

import numpy as np

from hushmatch.agents.runtime.clock import Clock
from hushmatch.agents.trading.buyer.exclusions import leave_out
from hushmatch.agents.trading.buyer.matches import Matches, Shunned
from hushmatch.agents.trading.buyer.purchases import Purchases
from hushmatch.agents.trading.buyer.ranking import Ranking
from hushmatch.agents.trading.buyer.shared_order import orders
from hushmatch.mechanisms.channel_design import Array
from hushmatch.protocol.envelope import Codec
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.hashing import digest_of
from hushmatch.protocol.messages import View
from hushmatch.protocol.rounds.standing import Standing
from hushmatch.protocol.sessions.member import Session
from hushmatch.protocol.trading import rankings
from hushmatch.protocol.trading.catalog import Page
from hushmatch.protocol.trading.messages import Demand, Listing


class Told(NamedTuple):
    """A demand that has been sent, with the hash of its page of the catalog."""

    demand: Demand
    commitment: bytes
    page: bytes
    rankings: list[rankings.Ranking]


class Demanding:
    def __init__(
        self,
        purchases: Purchases,
        matches: Matches,
        ranking: Ranking,
        standing: Standing[Demand],
        session: Session,
        clock: Clock,
        codec: Codec,
    ) -> None:
        self._purchases, self._matches, self._ranking, self._standing = purchases, matches, ranking, standing
        self._session, self._clock, self._codec = session, clock, codec
        self._told: dict[int, Told] = {}
        self._shunned = Shunned(set(), set())
        self._passed_over: dict[str, frozenset[str]] = {}
        self._lots: dict[str, bytes] = {}
        self._see([])

    def viewed(self, view: View) -> None:
        if view.present != self._sellers:
            self._see(list(dict.fromkeys(view.present)))

    def told(self, page: bytes, commitment: bytes, now: float) -> Told:
        """The demand that a record may rest on."""
        for demand in self._standing.recent_inputs(now):
            if (told := self._told[demand.version]).commitment == commitment and told.page == page:
                return told
        raise Violation("input", "the record does not hold this buyer's tasks and rankings")

    def free(self) -> dict[str, int]:
        """A task is allowed nothing until its ranking leaves out just those that its period has used."""
        clock_s, demand, purchases = self._clock.now_s(), self._standing.current, self._purchases.by_id
        free = {task.id: purchases[task.id].allowed(clock_s) for task in demand.tasks} if demand else {}
        for id in demand.paced if demand else ():
            if free[id] and purchases[id].passed_over(clock_s) != self._passed_over.get(id, frozenset()):
                free[id], self._purchases.changed = 0, True
        return free

    def publish(self, now: float) -> bool:
        """Replace the standing input if the tasks or the rankings have changed, and say whether they had."""
        forced, self._purchases.changed = self._purchases.changed, False
        bought = [purchase.task for purchase in self._purchases.bought.values() if purchase.task]
        tasks = [task.listing for task in bought]
        if (indices := self._ranking.rank(ids := [t.id for t in tasks], self._sellers, not forced)) is None:
            return False
        self._shun(indices, ids)
        order, steps, barred = orders(indices, self._among_equals)
        old, paced = self._standing.current, [task.listing.id for task in bought if task.every_s]
        demand = Demand.model_construct(
            version=old.version if old else 0,
            tasks=tasks,
            paced=paced,
            sellers=self._sellers_hash,
            order=order,
            rankings=steps,
            barred=barred,
        )
        if old and vars(old) == vars(demand):
            return False
        page = (
            self._told[old.version].page
            if old and old.tasks == tasks
            else self._relist(old.tasks if old else [], tasks)
        )
        self._standing.replace(demand, now)
        self._told[demand.version] = Told(
            demand, demand.commitment(), page, rankings.read_rankings(demand, self._sellers)
        )
        self._told = {recent.version: self._told[recent.version] for recent in self._standing.recent_inputs(now)}
        return True

    def tick(self, now: float) -> None:
        if (shunned := self._matches.shunned(now)) != self._shunned:
            self._shunned, self._purchases.changed = shunned, True
        self.publish(now)

    def step(self, now: float) -> None:
        if not self._purchases.changed and not (any(self._standing.allowance.free.values()) and self._matches.awaited):
            self._standing.update_allowance(now)
        if self._purchases.changed:
            if self.publish(now):
                self._session.beat(now)
            else:
                self._standing.update_allowance(now)

    def _see(self, sellers: list[str]) -> None:
        """Each buyer has its own order among equals, so that newcomers are tried whatever their names."""
        me, lots = self._codec.me.name, self._lots
        self._sellers, self._sellers_hash, self._purchases.changed = sellers, rankings.sellers_hash(sellers), True
        self._lots = {name: lots.get(name) or digest_of("lot", me, name) for name in sellers}
        self._among_equals = np.array(sorted(range(len(sellers)), key=lambda n: self._lots[sellers[n]]), np.intp)

    def _shun(self, indices: Array, ids: list[str]) -> None:
        clock_s, purchases = self._clock.now_s(), self._purchases.by_id
        self._passed_over = {id: sellers for id in ids if (sellers := purchases[id].passed_over(clock_s))}
        suspended, behind = self._shunned
        pairs = [*behind, *((id, seller) for id, sellers in self._passed_over.items() for seller in sellers)]
        leave_out(indices, ids, self._sellers, suspended, pairs)

    def _relist(self, old: list[Listing], tasks: list[Listing]) -> bytes:
        """Returns the hash of the new page. What the platform said of a listing that is gone no longer holds."""
        kept = {task.id: task for task in tasks}
        for task in old:
            self._purchases.by_id[task.id].unsold &= kept.get(task.id) == task
        return Page.of(self._codec.me.name, self._codec.credential, tasks).hash if tasks else b""
