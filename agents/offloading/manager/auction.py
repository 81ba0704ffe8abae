"""Under a bidding policy, such as `epco`: asks a kind's suppliers to bid for each request, and orders their bids."""

import math

from hushmatch.agents.offloading.manager.offers import Lineup, Panel
from hushmatch.agents.offloading.manager.queues import Queued
from hushmatch.protocol.envelope import Envelope
from hushmatch.protocol.offloading.messages import LAPLACE_TABLE, Bids, Order, Tender, Tenders
from hushmatch.protocol.offloading.passes import in_order
from hushmatch.protocol.output import Output
from hushmatch.protocol.values import Released

RETENDER_S = 0.05


class Auction:
    def __init__(self, first_number: int, within_s: float, out: Output) -> None:
        self.is_open = False
        self._number, self._within_s, self._out = first_number, within_s, out
        self._tendered: list[Queued] = []
        self._awaited: set[str] = set()
        self._bids: dict[str, Bids] = {}
        self._until = -math.inf  # This is when an open auction ends, and otherwise when the next may start.

    def open(self, panel: Panel, waiting: list[Queued], now: float) -> None:
        if now >= self._until - 1e-6:
            self.is_open, self._number, self._until = True, self._number + 1, now + self._within_s
            self._tendered, self._bids, self._awaited = waiting, {}, {seat.peer.name for seat in panel.seats}
            tenders = [
                Tender(kind=r.kind, psi=r.psi, label=r.label if r.table == LAPLACE_TABLE else Released(0))
                for r in (queued.request for queued in waiting)
            ]
            for seat in panel.seats:
                self._out.send(seat.peer, Tenders(number=self._number, tenders=tenders))
        self._out.wake_at(self._until)

    def on_bids(self, envelope: Envelope, bids: Bids) -> None:
        if bids.number == self._number and len(bids.servers) == len(bids.scores) == len(self._tendered):
            self._bids[envelope.sender.name] = bids
            self._awaited.discard(envelope.sender.name)

    def close(self, lineup: Lineup, now: float) -> tuple[Panel, list[tuple[Queued, Order]]] | None:
        """The requests that were bid for, once every supplier has answered or time is up."""
        if self._awaited and now < self._until - 1e-6:
            self._out.wake_at(self._until)
            return None
        panel, scored = lineup.panel(self._tendered[0].request.kind), []
        for place, queued in enumerate(self._tendered):
            bids = {
                f"{supplier}/{b.servers[place]}": b.scores[place]
                for supplier, b in self._bids.items()
                if b.servers[place]
            }
            scores = {server: bids[server] for server in lineup.servers_for(queued.request.kind) if server in bids}
            if scores and lineup.panel(queued.request.kind) is panel:
                scored.append((queued, in_order(scores)))
        self.is_open, self._until = False, now + (0 if scored else RETENDER_S)
        if panel and scored:
            return panel, scored
        self._out.wake_at(self._until)
        return None
