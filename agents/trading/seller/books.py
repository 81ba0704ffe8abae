"""Keeps a seller's receipts equal to its buyers', across a power cut of either."""

from collections import defaultdict
from collections.abc import Callable

from hushmatch.agents.runtime.ledger import Ledger
from hushmatch.agents.runtime.receipts.numbered import NumberedReceipts
from hushmatch.agents.runtime.receipts.recovery import Recovery
from hushmatch.agents.runtime.receipts.tabs import IDS_IN_A_TAB, Tab, Tabs
from hushmatch.agents.runtime.store import Store
from hushmatch.agents.runtime.wiring import Wiring
from hushmatch.protocol.envelope import Peer
from hushmatch.protocol.output import Output

SETTLE_S = 10.0  # A delivery that left just before a power cut may reach its buyer this late.


class Books:
    def __init__(
        self, recovery: Recovery, store: Store, ledger: Ledger, wall_s: Callable[[], float], out: Output
    ) -> None:
        self._recovery, self._ledger, self._receipts, self._wall_s = recovery, ledger, NumberedReceipts(store), wall_s
        self._offered: defaultdict[bytes, set[int]] = defaultdict(set)  # These are this run's, by buyer.
        self._tabs = Tabs(lambda buyer, direct: self._offered[buyer.sign_key], store, wall_s, out)
        self.wiring = recovery.wiring + Wiring(tick=[self._tabs.tick], closing=[self._tabs.closing])
        for direct, tab in self._tabs.left_open():
            recovery.doubt(direct, tab, last=tab.first + IDS_IN_A_TAB)

    def offered(self, buyer: Peer, id: int, price: int, now: float) -> None:
        """The tab's price is rounded up, so that a buyer whose prices creep upwards costs no sync for each."""
        self._offered[buyer.sign_key].add(id)
        self._tabs.cover(buyer, False, 1, (1 << price.bit_length()) - 1, now)

    def sold(self, buyer: Peer, id: int, round: int, task: str, name: str, price: int) -> None:
        """The receipt for an earlier run's delivery may have been recovered already."""
        if id in self._offered[buyer.sign_key] or not self._receipts.has(buyer.name, id):
            self._ledger.receipt(round, buyer.name, task, name, [id], price)

    def unanswered(self, buyer: Peer, id: int, price: int, offered_for_s: float) -> None:
        """The buyer may have stored it, and lost power before it could say so."""
        tab = Tab(buyer.name, buyer.credential, "", id, 1, price, self._wall_s() - offered_for_s)
        self._recovery.doubt(False, tab, last=id)

    def forget(self, buyer: Peer, id: int) -> None:
        self._offered[buyer.sign_key].discard(id)
