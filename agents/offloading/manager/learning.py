"""A manager's learners, one for each kind of task: suppliers' reports go in, and label tables come out."""

from collections import Counter
from collections.abc import Callable, Iterable

from hushmatch.agents.offloading.manager.learner import Learner
from hushmatch.agents.offloading.manager.offers import Lineup, Offers
from hushmatch.agents.runtime.store import Store
from hushmatch.protocol.envelope import Envelope, Peer
from hushmatch.protocol.offloading.messages import NO_TABLE, Filed, Report, Request, TableRequest
from hushmatch.protocol.output import Output
from hushmatch.protocol.records import Shelf
from hushmatch.protocol.sessions.coordinator import Members

LAST_REPORTS = Shelf("reports", str, bytes)
"""The id of each supplier's latest report, so that a repeated one is not learned from twice."""


class Learning:
    """Under a bidding policy the suppliers learn instead, and there are no learners."""

    def __init__(
        self,
        new_learner: Callable[[str], Learner],
        bidding: bool,
        offers: Offers,
        members: Members,
        store: Store,
        out: Output,
    ) -> None:
        self.learners: dict[str, Learner] = {}
        self.bidding = bidding
        self.served: Counter[str] = Counter()
        self._new_learner, self._offers, self._members, self._store, self._out = (
            new_learner,
            offers,
            members,
            store,
            out,
        )
        self._table_requests: dict[tuple[Peer, str], TableRequest] = {}

    def learner(self, kind: str) -> Learner:
        if kind not in self.learners:
            self.learners[kind] = self._new_learner(kind)
            self.learners[kind].serve_with(self._offers.lineup.servers_for(kind))
        return self.learners[kind]

    def epochs(self, kinds: Iterable[str]) -> dict[str, int]:
        return {kind: self.learners[kind].epoch for kind in kinds if kind in self.learners}

    def count(self, request: Request) -> None:
        """Note a request that a round has granted."""
        self._out.counters["requests"] += request.fresh or self.bidding
        if request.fresh and not self.bidding:
            self.learners[request.kind].drawn(request)

    def change_term(self, term: bytes, now: float) -> None:
        """Between its own terms, the store takes in what another manager learns."""
        for learner in self.learners.values():
            learner.retire()
        self.learners, self._table_requests = {}, {}

    def lineup_changed(self, lineup: Lineup) -> None:
        for kind, learner in self.learners.items():
            learner.serve_with(lineup.servers_for(kind))

    def on_report(self, envelope: Envelope, report: Report) -> None:
        supplier = envelope.sender.name
        if (offer := self._members.seats[supplier].standing) is None:
            return
        if self._store.get(LAST_REPORTS, supplier) != report.id:
            self._store.put(LAST_REPORTS, supplier, report.id)
            kinds = {server.name: server.kinds for server in offer.servers}
            for block in report.blocks:
                if block.kind in kinds.get(block.server, ()) and not self.bidding:
                    self.learner(block.kind).file(server := f"{supplier}/{block.server}", block)
                    self.served[server] += block.count
                    self._out.counters["requests"] += block.count if block.table == NO_TABLE else 0
            self._out.counters["blocks"] += len(report.blocks)
        self._out.send(envelope.sender, Filed(id=report.id, epochs=self.epochs(block.kind for block in report.blocks)))

    def on_table_request(self, envelope: Envelope, request: TableRequest) -> None:
        if request.kind in self._offers.current(envelope.received_at).running and not self.bidding:
            self._table_requests[envelope.sender, request.kind] = request
        else:
            self._out.send(envelope.sender, self._offers.why_waiting(request.kind))

    def step(self, now: float) -> None:
        for (device, kind), request in list(self._table_requests.items()):
            if table := self.learner(kind).table(request.epsilon, request.psi):
                self._out.send_unless_on_its_way(device, table.id, table, 2**17)
            if table or kind not in self._offers.lineup.running:
                del self._table_requests[device, kind]
