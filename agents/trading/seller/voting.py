"""A seller's part in rounds: it checks its own row of each matching, against the catalog that it has been shown."""

from functools import lru_cache

from hushmatch.agents.trading.seller.deliveries import Deliveries
from hushmatch.agents.trading.seller.preferences import Preferring
from hushmatch.protocol.envelope import Codec, Peer
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.messages import Header
from hushmatch.protocol.rounds.voter import Checked
from hushmatch.protocol.trading.catalog import Catalog, Listed, Page
from hushmatch.protocol.trading.messages import Listing, Published, SellerProposal
from hushmatch.protocol.trading.stability import check_row, suitors_in
from hushmatch.protocol.values import parse

KEPT_CATALOGS = 4  # Proposals may come out of order.

MatchedTasks = list[tuple[Peer, Listing]]


@lru_cache(64)
def _page(encoded: bytes) -> Page:
    """Sellers in one process share what they have all been sent."""
    return Page.of(**vars(parse(Published, encoded)))


class Voting:
    def __init__(self, preferring: Preferring, deliveries: Deliveries, codec: Codec) -> None:
        self._preferring, self._deliveries, self._codec = preferring, deliveries, codec
        self._catalogs: dict[bytes, Catalog] = {}

    def check(self, row: SellerProposal, now: float) -> Checked[MatchedTasks]:
        if row.seller != self._codec.me.name:
            raise Violation("input", "the row is another seller's")
        catalog, (preferences, taste) = self._catalog(row), self._preferring.committed_to(row.commitment, now)
        matched = check_row(row, catalog, taste, preferences.capacity)
        suitors = suitors_in(row, catalog).values() if preferences.ranked is not None else ()
        if unjudged := list(filter(taste.has_yet_to_judge, suitors)):
            self._preferring.judge(unjudged, now)  # So a platform cannot keep a suitor from `rank` by not showing it.
        return Checked([(self._buyer(task), task.listing) for task in matched], {})

    def act(self, header: Header, matched: MatchedTasks, signed_commit: bytes, now: float) -> None:
        for buyer, listing in matched:
            self._deliveries.begin(buyer, listing, header.round, signed_commit)

    def _catalog(self, row: SellerProposal) -> Catalog:
        if not (catalog := self._catalogs.pop(row.catalog, None)):
            catalog = self._catalogs.get(row.base, Catalog([])).changed(list(map(_page, row.new)), row.runs)
            if catalog.hash != row.catalog:
                raise Violation("record", "the catalog is not the one that the row names")
        self._catalogs[catalog.hash] = catalog
        if len(self._catalogs) > KEPT_CATALOGS:
            del self._catalogs[next(iter(self._catalogs))]
        return catalog

    def _buyer(self, task: Listed) -> Peer:
        peer, name = self._codec.peer(task.credential), task.buyer
        if (peer.role, peer.name) != ("buyer", name):
            raise Violation("record", f"the credential shown for {name} is not that buyer's")
        return peer
