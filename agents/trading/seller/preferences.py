"""A seller's part in rounds: the list that it sends the platform, and its check of each matching."""

from collections.abc import Callable

from hushmatch.agents.trading.records import body_of, market_of
from hushmatch.agents.trading.seller.deliveries import Deliveries
from hushmatch.protocol.envelope import Codec
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.messages import Header, Proposal
from hushmatch.protocol.rounds.standing import Standing
from hushmatch.protocol.rounds.voter import Checked
from hushmatch.protocol.trading.messages import Listing, Preferences, Published, Wanted

MatchedTasks = list[tuple[Published, Listing]]


class Preferring:
    def __init__(
        self,
        standing: Standing[Preferences],
        deliveries: Deliveries,
        codec: Codec,
        random_bytes: Callable[[int], bytes],
    ) -> None:
        self._standing, self._deliveries, self._codec, self._random_bytes = standing, deliveries, codec, random_bytes

    @property
    def current(self) -> Preferences:
        assert self._standing.current
        return self._standing.current

    def prefer(self, tasks: list[Wanted], min_price: int, capacity: int, now: float) -> None:
        salt = self._random_bytes(32)
        preferences = Preferences(version=0, salt=salt, tasks=tasks, min_price=min_price, capacity=capacity)
        self._standing.replace(preferences, now)

    def check(self, proposal: Proposal, now: float) -> Checked[MatchedTasks] | None:
        market = market_of(proposal)
        if (number := market.seller_numbers.get(self._codec.me.name)) is None:
            return None
        committed_to = market.roster.commitments[number]
        preferences = next((p for p in self._standing.recent_inputs(now) if p.commitment() == committed_to), None)
        if preferences is None:
            raise Violation("input", "the record does not hold this seller's preferences")
        matched = [market.tasks[task] for task in market.check_seller(body_of(market, proposal), number, preferences)]
        for buyer, _ in matched:
            peer = self._codec.peer(buyer.credential)
            if (peer.role, peer.name) != ("buyer", buyer.buyer):
                raise Violation("record", f"the credential shown for {buyer.buyer} is not that buyer's")
        return Checked(matched, {})

    def act(self, header: Header, matched: MatchedTasks, signed_commit: bytes, now: float) -> None:
        for buyer, listing in matched:
            self._deliveries.begin(self._codec.peer(buyer.credential), listing, header.round, signed_commit)
