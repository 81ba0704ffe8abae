"""A buyer's part in rounds: the tasks and rankings that it publishes, and its check of each matching."""

import math

from hushmatch.agents.runtime.clock import Clock
from hushmatch.agents.trading.buyer.matches import TICK_S, Matches, MatchTerms, Shunned
from hushmatch.agents.trading.buyer.purchases import MatchId, Purchases
from hushmatch.agents.trading.buyer.ranking import Ranking
from hushmatch.agents.trading.records import body_of, market_of
from hushmatch.protocol.envelope import Codec, Envelope
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.messages import Call, Header, Proposal, View
from hushmatch.protocol.output import Output
from hushmatch.protocol.rounds.history import History
from hushmatch.protocol.rounds.standing import Standing
from hushmatch.protocol.rounds.voter import Checked
from hushmatch.protocol.sessions.member import Session
from hushmatch.protocol.trading.messages import Demand, Listing

MatchedSellers = list[tuple[Listing, str]]


class Demanding:
    def __init__(
        self,
        purchases: Purchases,
        matches: Matches,
        ranking: Ranking,
        standing: Standing[Demand],
        session: Session,
        history: History,
        clock: Clock,
        codec: Codec,
        out: Output,
    ) -> None:
        self._purchases, self._matches, self._ranking, self._standing = purchases, matches, ranking, standing
        self._session, self._history, self._clock, self._codec, self._out = session, history, clock, codec, out
        self._sellers: list[str] = []
        self._shunned = Shunned(set(), set())

    def viewed(self, view: View) -> None:
        if view.present != self._sellers:
            self._sellers, self._purchases.changed = list(dict.fromkeys(view.present)), True

    def free(self) -> dict[str, int]:
        clock_s, demand, purchases = self._clock.now_s(), self._standing.current, self._purchases.by_id
        return {task.id: purchases[task.id].allowed(clock_s) for task in demand.tasks} if demand else {}

    def publish(self, now: float) -> bool:
        """Replace the standing input if the tasks or the rankings have changed, and say whether they had."""
        forced, self._purchases.changed = self._purchases.changed, False
        tasks = [p.task.listing for p in self._purchases.by_id.values() if p.task and p.call]
        sellers, (suspended, behind) = self._sellers, self._shunned
        if (indices := self._ranking.rank([task.id for task in tasks], sellers, only_if_changed=not forced)) is None:
            return False
        rankings = [[n for n in (-row).argsort().tolist() if row[n] != -math.inf] for row in indices]
        if suspended or behind:
            rankings = [
                [n for n in ranking if sellers[n] not in suspended and (task.id, sellers[n]) not in behind]
                for task, ranking in zip(tasks, rankings, strict=True)
            ]
        if (old := self._standing.current) and (old.rankings, old.sellers, old.tasks) == (rankings, sellers, tasks):
            return False
        self._standing.replace(Demand(version=0, tasks=tasks, sellers=sellers, rankings=rankings), now)
        return True

    def on_call(self, envelope: Envelope, call: Call) -> None:
        self.publish(envelope.received_at)

    def tick(self, now: float) -> None:
        if (shunned := self._matches.shunned(now)) != self._shunned:
            self._shunned, self._purchases.changed = shunned, True
        self.publish(now)

    def step(self, now: float) -> None:
        if self._purchases.changed and self.publish(now):
            self._session.beat(now)
        elif not any(self._standing.allowance.free.values()) or not self._matches.awaited:
            self._standing.update_allowance(now)

    def check(self, proposal: Proposal, now: float) -> Checked[MatchedSellers] | None:
        market = market_of(proposal)
        places = [place for place, buyer in enumerate(market.roster.buyers) if buyer.buyer == self._codec.me.name]
        if not places:
            return None
        body, published = body_of(market, proposal), market.roster.buyers[places[0]]
        recent, commitment = self._standing.recent_inputs(now), body.rankings[places[0]]
        demand = next((d for d in recent if d.tasks == published.tasks and d.commitment() == commitment), None)
        if demand is None or len(places) > 1 or published.credential != self._codec.credential:
            raise Violation("input", "the record does not hold this buyer's tasks and rankings")
        first = sum(len(buyer.tasks) for buyer in market.roster.buyers[: places[0]])
        wants, allowances = body.wants[first : first + len(demand.tasks)], self._standing.recent_allowances()
        if not any([min(t.sellers, free.get(t.id, 0)) for t in demand.tasks] == wants for free in allowances):
            raise Violation("input", "the record does not hold what this buyer's tasks want")
        matched_sellers, taken = [], {}
        for number, (listing, choices) in enumerate(zip(demand.tasks, market.choices(demand), strict=True), first):
            market.check_task(body, number, choices)
            if matched := body.matches[number]:
                if len(matched) > self._purchases.by_id[listing.id].affordable(listing.price):
                    raise Violation("outcome", "the matching would take a task past its max_spend")
                matched_sellers += [(listing, market.roster.sellers[seller]) for seller in matched]
                taken[listing.id] = len(matched)
        return Checked(matched_sellers, taken)

    def act(self, header: Header, matched: MatchedSellers, signed_commit: bytes, now: float) -> None:
        if not matched:
            return
        clock_s, round = self._clock.save(), self._history.unique_round(header.round)
        for listing, seller in matched:
            if self._purchases.by_id[listing.id].affordable(listing.price):  # A very late commit may not be.
                terms = MatchTerms(listing.name, listing.price, listing.deliver_ms / 1000)
                self._matches.add(MatchId(round, listing.id, seller), terms, now)
                self._purchases.charge(listing.id, listing.price, clock_s, now)
        self._ranking.next_round()
        self._out.wake_at(now + TICK_S)
