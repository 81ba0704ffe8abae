"""What buyers and sellers share: reading a trading record. Agents in one process parse each record once."""

from functools import lru_cache

from hushmatch.protocol.messages import Proposal
from hushmatch.protocol.trading.messages import TradeBody, TradeRoster
from hushmatch.protocol.trading.stability import Market
from hushmatch.protocol.values import parse


def market_of(proposal: Proposal) -> Market:
    return _market(proposal.roster)


def body_of(market: Market, proposal: Proposal) -> TradeBody:
    return _body(market, proposal.body, proposal.header.outcome)


@lru_cache(4)
def _market(roster: bytes) -> Market:
    return Market(parse(TradeRoster, roster))


@lru_cache(4)
def _body(market: Market, encoded: bytes, outcome: bytes) -> TradeBody:
    body = parse(TradeBody, encoded)
    market.check_shape(outcome, body)
    return body
