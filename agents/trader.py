"""What buyers and sellers share: reading a trading record."""

from hushmatch.agents.actor import C
from hushmatch.agents.voter import S, T, Voter
from hushmatch.protocol.messages import Proposal
from hushmatch.protocol.stability import Market
from hushmatch.protocol.trading import TradeBody, TradeRoster
from hushmatch.protocol.values import parse


class Trader(Voter[C, S, T]):
    _market: tuple[bytes, Market] | None = None

    def market(self, proposal: Proposal) -> Market:
        """The roster, which is parsed only when it changes."""
        if not self._market or self._market[0] != proposal.header.roster:
            self._market = proposal.header.roster, Market(parse(TradeRoster, proposal.roster))
        return self._market[1]

    def body(self, market: Market, proposal: Proposal) -> TradeBody:
        body = parse(TradeBody, proposal.body)
        market.check_shape(proposal.header, body)
        return body
