"""A trading round as the kit proposes it."""

from hushmatch.agents.trading.platform.roster import TradeRoster
from hushmatch.conformance.leader import Record
from hushmatch.protocol.trading.record import TradeRecord


class Trade(Record):
    def __init__(self, whole: TradeRecord) -> None:
        super().__init__(TradeRoster(sheets=[], away=[]), whole.body, whole.outcome)
        self.whole = whole
