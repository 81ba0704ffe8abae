"""Works a logged trading round out afresh, from the lists that its commitments open."""

import contextlib
from collections.abc import Callable
from functools import lru_cache
from typing import Protocol, runtime_checkable

from hushmatch.agents.runtime.round_log import RoundLog
from hushmatch.agents.trading.platform.roster import SellerList, Sheet, TradeRoster
from hushmatch.lab.audits import version_1
from hushmatch.mechanisms.matching import match_market
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.messages import Header
from hushmatch.protocol.trading.catalog import Catalog, Page
from hushmatch.protocol.trading.interest import Interest
from hushmatch.protocol.trading.messages import Demand, Preferences, Published, TradeBody
from hushmatch.protocol.trading.rankings import Ranking, read_rankings
from hushmatch.protocol.trading.stability import Matching, rows_of
from hushmatch.protocol.values import Model, parse, unpack, validate

Voters = list[tuple[str, str]]


@runtime_checkable
class Committed(Protocol):
    def commitment(self) -> bytes: ...


class TradeAudit:
    """`roster` finds one by its hash. `has_waived` says whether a seller signed a commitment, given the signature."""

    def __init__(
        self, log: RoundLog, roster: Callable[[bytes], bytes], has_waived: Callable[[str, bytes, bytes], bool]
    ) -> None:
        self._log, self._roster, self._has_waived = log, roster, has_waived
        self._interest, self._catalog = Interest(), Catalog([])
        self._sheets: dict[bytes, Sheet] = {}
        self._commitments: dict[str, bytes] = {}
        self._term = b""
        self._page = lru_cache(4096)(self._read_page)
        self._sellers = lru_cache(64)(lambda hash: self._opened(SellerList, hash).names)
        self._rankings = lru_cache(1024)(self._read_rankings)
        self._old_demand = lru_cache(1024)(lambda hash: self._opened(version_1.Demand, hash))
        self._old_market = lru_cache(8)(self._read_old_market)

    def check(self, header: Header, encoded: bytes) -> Voters:
        """Returns the round's voters."""
        if isinstance(fields := unpack(encoded), dict) and "left_out" in fields:
            market = self._old_market(header.roster)
            validate(version_1.Trade, fields).check(header, market, self._old_demand)
            return market.voters
        body = Matching(validate(TradeBody, fields), header.outcome).body
        rankings, wants = self._list(body), [count for own in body.wants for count in own]
        present = self._seat(parse(TradeRoster, self._roster(header.roster)), header.term)
        matches = match_market(header.round, self._catalog.tasks, rankings, wants, self._interest, present)
        if rows_of(rankings, matches, wants) != (body.sellers, body.suitors, body.matches):
            raise Violation("outcome", "the matching is not the stable one that is best for the tasks")
        if body.commitments != [self._commitments[seller] for seller in body.sellers]:
            raise Violation("record", "a row holds other preferences than the roster does")
        if uncovered := (self._interest.unjudged.keys() & present).difference(body.sellers):
            raise Violation(
                "unacknowledged", f"{min(uncovered)} did not vote, and its waiver does not cover every task"
            )
        buyers = [buyer for buyer, commitment in zip(body.buyers, body.rankings, strict=True) if commitment]
        return [("buyer", name) for name in buyers] + [("seller", name) for name in body.sellers]

    def _list(self, body: TradeBody) -> list[Ranking | tuple[()]]:
        """Take in the round's tasks, and return their rankings."""
        if body.pages != list(self._catalog.pages):
            self._catalog = Catalog(list(map(self._page, body.pages)))
            self._interest.list(self._catalog.tasks)
        rankings: list[Ranking | tuple[()]] = []
        pages = self._catalog.pages.values()
        for buyer, page, commitment, wants in zip(body.buyers, pages, body.rankings, body.wants, strict=True):
            ids = [task.listing.id for task in page.tasks]
            ranked_ids, own = self._rankings(commitment) if commitment else (ids, [])
            if (buyer, ids, len(ids)) != (page.buyer, ranked_ids, len(wants)) or any(wants) != bool(own):
                raise Violation("record", f"the rankings of {buyer} do not fit its tasks")
            rankings += own or [()] * len(ids)
        return rankings

    def _seat(self, roster: TradeRoster, term: bytes) -> set[str]:
        """Take in the sellers that have changed since the round before, and return those that are present."""
        sheets = {hash: self._sheets.get(hash) or self._opened(Sheet, hash) for hash in roster.sheets}
        commitments = {name: own for sheet in sheets.values() for name, own in sheet.commitments.items()}
        if len(roster.away) != len(sheets) or len(commitments) != sum(len(s.commitments) for s in sheets.values()):
            raise Violation("record", "the roster does not list each seller once")
        for name in self._commitments.keys() - commitments.keys():
            self._interest.remove(name)
        checked = self._commitments if term == self._term else {}
        for name, commitment in sorted(commitments.items() - checked.items()):
            preferences = self._opened(Preferences, commitment)
            if (preferences.seller, preferences.term) != (name, term) or not self._has_waived(
                name, commitment, preferences.waiver
            ):
                raise Violation("unacknowledged", f"{name} did not sign the preferences that stand for its vote")
            self._interest.add(preferences)
        self._sheets, self._commitments, self._term = sheets, commitments, term
        seated = zip(sheets.values(), roster.away, strict=True)
        return {name for sheet, away in seated for bit, name in enumerate(sheet.commitments) if not away >> bit & 1}

    def _read_page(self, hash: bytes) -> Page:
        with contextlib.suppress(Violation):
            data = self._log.input(hash)
            if isinstance(data, bytes) and (page := Page.of(**vars(parse(Published, data)))).hash == hash:
                return page
        raise Violation("record", "a buyer's tasks are missing or altered")

    def _read_rankings(self, hash: bytes) -> tuple[list[str], list[Ranking]]:
        demand = self._opened(Demand, hash)
        return [task.id for task in demand.tasks], read_rankings(demand, self._sellers(demand.sellers))

    def _read_old_market(self, hash: bytes) -> version_1.Market:
        traders = parse(version_1.Traders, self._roster(hash))
        return version_1.Market(traders, lambda commitment: self._opened(version_1.Preferences, commitment))

    def _opened[M: Model](self, model: type[M], hash: bytes) -> M:
        opened = parse(model, data) if isinstance(data := self._log.input(hash), bytes) else None
        if not isinstance(opened, Committed) or opened.commitment() != hash:
            raise Violation("record", "an input does not open its commitment")
        return opened
