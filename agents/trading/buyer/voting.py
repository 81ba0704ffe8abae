"""A buyer's part in rounds: its check of each matching, and the matches that a commit then makes."""

from functools import lru_cache

from hushmatch.agents.runtime.clock import Clock
from hushmatch.agents.trading.buyer.demand import Demanding
from hushmatch.agents.trading.buyer.matches import TICK_S, Matches, MatchTerms
from hushmatch.agents.trading.buyer.purchases import MatchId, Purchases
from hushmatch.agents.trading.buyer.ranking import Ranking
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.messages import Header
from hushmatch.protocol.output import Output
from hushmatch.protocol.rounds.history import History
from hushmatch.protocol.rounds.standing import Standing
from hushmatch.protocol.rounds.voter import Checked
from hushmatch.protocol.trading.messages import BuyerProposal, Demand, Listing, TradeBody
from hushmatch.protocol.trading.stability import Matching
from hushmatch.protocol.values import parse

MatchedSellers = list[tuple[Listing, str]]


@lru_cache(4)
def _matching(body: bytes, outcome: bytes) -> Matching:
    """Buyers in one process read each record once."""
    return Matching(parse(TradeBody, body), outcome)


class Voting:
    def __init__(
        self,
        name: str,
        demanding: Demanding,
        purchases: Purchases,
        matches: Matches,
        ranking: Ranking,
        standing: Standing[Demand],
        history: History,
        clock: Clock,
        out: Output,
    ) -> None:
        self._name, self._demanding, self._purchases, self._matches = name, demanding, purchases, matches
        self._ranking, self._standing, self._history, self._clock, self._out = ranking, standing, history, clock, out

    def check(self, proposal: BuyerProposal, now: float) -> Checked[MatchedSellers]:
        matching = _matching(proposal.body, proposal.header.outcome)
        if (place := matching.places.get(self._name)) is None:
            raise Violation("input", "the record does not list this buyer")
        body, first = matching.body, matching.firsts[place]
        demand, _, _, rankings = self._demanding.told(body.pages[place], body.rankings[place], now)
        wants, allowances = body.wants[place], self._standing.recent_allowances()
        if not any(demand.wants(free) == wants for free in allowances):
            raise Violation("input", "the record does not hold what this buyer's tasks want")
        matched = [matching.check_task(first + n, ranking, wants[n]) for n, ranking in enumerate(rankings)]
        duties = []
        for listing, sellers in zip(demand.tasks, matched, strict=True):
            if sellers and len(sellers) > self._purchases.by_id[listing.id].affordable(listing.price):
                raise Violation("outcome", "the matching would take a task past its max_spend")
            duties += [(listing, seller) for seller in sellers]
        return Checked(duties, demand.taken(map(len, matched)))

    def act(self, header: Header, matched: MatchedSellers, signed_commit: bytes, now: float) -> None:
        if not matched:
            return
        clock_s, round = self._clock.save(), self._history.unique_round(header)
        assert round is not None
        for listing, seller in matched:
            if self._purchases.by_id[listing.id].has_a_place(listing.price, clock_s):
                match = MatchId(round, listing.id, seller)
                self._matches.add(match, MatchTerms(listing.name, listing.price, listing.deliver_ms / 1000), now)
                self._purchases.charge(match, listing.price, clock_s, now)
        self._ranking.next_round()
        self._out.wake_at(now + TICK_S)
