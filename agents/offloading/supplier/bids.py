"""Answers the manager's calls for bids, when it runs a bidding policy such as `epco`."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping

from hushmatch.agents.offloading.supplier.config import SupplierConfig
from hushmatch.agents.runtime.host import Host
from hushmatch.agents.runtime.store import Store
from hushmatch.protocol.envelope import Envelope
from hushmatch.protocol.messages import Terms
from hushmatch.protocol.offloading.messages import Offer, Order, Tenders
from hushmatch.protocol.offloading.slots import Slots
from hushmatch.protocol.output import Output
from hushmatch.protocol.rounds.standing import Standing
from hushmatch.protocol.sessions.member import Session
lazy from hushmatch.agents.offloading.supplier.bidder import Bidder

SAVE_EVERY_S = 2.0


class Bidding:
    """`bidder` is None until a manager asks for bids, so that other suppliers never load numpy."""

    def __init__(
        self,
        config: SupplierConfig,
        servers: Mapping[str, Slots],
        standing: Standing[Offer],
        session: Session,
        store: Store,
        host: Host,
        out: Output,
    ) -> None:
        self.bidder: Bidder | None = None
        self._config, self._servers, self._standing, self._session = config, servers, standing, session
        self._store, self._host, self._out = store, host, out
        self._asked, self._saved_at = False, -math.inf

    def joined(self, terms: Terms | None, now: float) -> None:
        self._asked = bool(terms and terms.bidding)
        if terms and terms.bidding and not self.bidder:
            self.bidder = Bidder(self._config, terms, self._store, self._host, self._out)

    def on_tenders(self, envelope: Envelope, call: Tenders) -> None:
        if self.bidder and self._asked and (offer := self._standing.current):
            servers_for = defaultdict(list)
            for server in offer.servers:
                for kind in server.kinds if self._servers[server.name].free > 0 else ():
                    servers_for[kind].append(server.name)
            self._session.tell(self.bidder.bids(call, servers_for))

    def check(self, supplier: str, orders: Iterable[Order]) -> None:
        if self.bidder and self._asked:
            self.bidder.check(supplier, orders)

    def tick(self, now: float) -> None:
        if now - self._saved_at >= SAVE_EVERY_S:
            self.save(now)

    def save(self, now: float) -> None:
        self._saved_at = now
        if self.bidder:
            self.bidder.save()
