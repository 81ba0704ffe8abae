"""The manager: batches devices' requests into rounds, scores servers for each label, and learns from noised blocks."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal

import numpy as np

from hushmatch.agents.config import ManagerConfig
from hushmatch.agents.config_file import ConfigSource
from hushmatch.agents.coordinator import Coordinator, Draft, Seat
from hushmatch.agents.host import Host
from hushmatch.agents.learner import Learner, Tables
from hushmatch.agents.task import to_millionths
from hushmatch.agents.trust import Trust
from hushmatch.agents.user_code import policy_class
from hushmatch.mechanisms.offload_policy import OffloadPolicy, OffloadSetting
from hushmatch.mechanisms.policies import OFFLOAD_POLICIES
from hushmatch.protocol import limits, offloading
from hushmatch.protocol.envelope import Envelope, Peer
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.hashing import MerkleTree
from hushmatch.protocol.messages import Goodbye, Header, KindTerms, Tender, Terms
from hushmatch.protocol.offloading import (
    Ask,
    Bids,
    Entry,
    Offer,
    Offered,
    OffloadBody,
    OffloadRoster,
    Scored,
    TableRequest,
)
from hushmatch.protocol.selection import Fleet, tree_of
from hushmatch.protocol.values import Released, pack

Selected = tuple[list[Scored], list[Entry], MerkleTree]
Scores = list[int | None]

MAX_SCORES_PER_ROUND = 200_000  # with the next limit, this keeps a proposal well within one message
MAX_ASKS_PER_ROUND = 512
AGE_TRUST_EVERY_S = 10.0
RETENDER_S = 0.05


@dataclass(slots=True)
class Queue:
    """One device's requests that have no server yet."""

    asks: list[Ask] = field(default_factory=list)
    expires_at: float = 0.0


class Lineup:
    """The suppliers that rounds are being made with."""

    def __init__(self, seats: Sequence[Seat]) -> None:
        self.seats = seats
        self.offers = [seat.standing for seat in seats]
        offers = [Offered(supplier=s.peer.name, owner=s.peer.owner, servers=s.standing.servers) for s in seats]
        self.fleet = Fleet(OffloadRoster(offers=offers))
        self.roster = pack(self.fleet.roster)
        self.names = [f"{supplier}/{server}" for supplier, server in self.fleet.servers]

    def free(self) -> list[int]:
        return [seat.allowance.free.get(server.name, 0) for seat in self.seats for server in seat.standing.servers]


class Manager(Coordinator[ManagerConfig, Selected]):
    role = "manager"

    def __init__(self, config: ConfigSource, *, host: Host | None = None) -> None:
        super().__init__(config, host=host)
        self._policy = policy_class(self.config, self.config.policy, OFFLOAD_POLICIES, OffloadPolicy)

    def restore(self) -> None:
        super().restore()
        config, self._shape = self.config, self.config.grid().shape

        def kind_terms(max_price: float | None = None, max_latency_s: float | None = None) -> KindTerms:
            latency_ms = round(1000 * (max_latency_s or config.max_latency_s))
            return KindTerms(max_price=to_millionths(max_price or config.max_price), max_latency_ms=latency_ms)

        self.terms = Terms(
            bidding=config.policy if self._policy.bidding else "",
            horizon=config.horizon,
            features=len(self._shape),
            default=kind_terms(),
            kinds={kind: kind_terms(own.max_price, own.max_latency_s) for kind, own in config.kinds.items()},
        )
        self._kinds: list[str] = self.store.get("manager", "kinds", [])
        self._learners: dict[str, Learner] = {}
        self._tables = Tables(self.store, math.prod(self._shape))
        self._trust, self._trust_aged_at = Trust(), self.now
        self._queues: dict[str, Queue] = {}
        self._table_requests: dict[tuple[Peer, str], TableRequest] = {}
        self._lineup = Lineup([])
        self._tendered: list[tuple[str, Ask]] = []
        self._bids: dict[str, Bids] = {}
        self._tender_at = self.now
        self._served: Counter[str] = Counter()

    # Suppliers

    def on_offer(self, envelope: Envelope, offer: Offer) -> None:
        if len({server.name for server in offer.servers}) != len(offer.servers):
            raise Violation("malformed", "an offer names a server twice")
        self.seats[envelope.sender.name].standing = offer
        new = {kind for server in offer.servers for kind in server.kinds}.difference(self._kinds)
        if new:
            self._kinds = [*self._kinds, *sorted(new)][-16 * limits.MAX_KINDS :]
            self.store.put("manager", "kinds", self._kinds)

    def on_report(self, envelope: Envelope, report: offloading.Report) -> None:
        supplier, offer = envelope.sender.name, self.seats[envelope.sender.name].standing
        if offer is None:
            return
        if self.store.get("reports", supplier) != report.id:
            self.store.put("reports", supplier, report.id)
            kinds = {server.name: server.kinds for server in offer.servers}
            for block in report.blocks:
                if block.kind in kinds.get(block.server, ()) and not self._policy.bidding:
                    self._learner(block.kind).file(f"{supplier}/{block.server}", block)
            self.counters["blocks"] += len(report.blocks)
        self.send(envelope.sender, offloading.Filed(id=report.id))

    def on_bids(self, envelope: Envelope, bids: Bids) -> None:
        if self.is_calling(bids.call) and len(bids.servers) == len(bids.scores) == len(self._tendered):
            self._bids[envelope.sender.name] = bids

    def _current_lineup(self) -> Lineup:
        seats, lineup = self.present(), self._lineup
        if seats != lineup.seats or any(s.standing is not offer for s, offer in zip(seats, lineup.offers, strict=True)):
            lineup = self._lineup = Lineup(seats)
            for learner in self._learners.values():
                learner.serve_with(self._servers_for(learner.kind))
        return lineup

    def _servers_for(self, kind: str) -> list[str]:
        return [self._lineup.names[number] for number in self._lineup.fleet.running.get(kind, ())]

    def _learner(self, kind: str) -> Learner:
        if kind not in self._learners:
            setting = OffloadSetting(self._shape, np.random.default_rng(self.host.number(64)), self.noise)
            learner = Learner(self, kind, self.config.policy, self._policy(setting), self._tables, self.wake)
            learner.serve_with(self._servers_for(kind))
            self._learners[kind] = learner
        return self._learners[kind]

    # Devices

    def on_tablerequest(self, envelope: Envelope, request: TableRequest) -> None:
        if request.kind in self._current_lineup().fleet.running and not self._policy.bidding:
            self._table_requests[envelope.sender, request.kind] = request
        else:
            self._explain(envelope.sender, request.kind, able=False)

    def on_requests(self, envelope: Envelope, requests: offloading.Requests) -> None:
        device = envelope.sender
        queue = self._queues.setdefault(device.name, Queue())
        asks = [ask for ask in requests.asks if ask.ids]
        asks = asks if requests.replace else queue.asks + asks
        if sum(len(ask.ids) for ask in asks) > 2 * limits.MAX_WAITING:
            raise Violation("flood", f"{device.name} has too many requests waiting")
        queue.asks, queue.expires_at = asks, self.now + limits.WAITING_S
        fleet = self._current_lineup().fleet
        for kind, able in {ask.kind: bool(fleet.able(ask)) for ask in requests.asks}.items():
            if requests.replace or not able:
                self._explain(device, kind, able)

    def on_complaint(self, envelope: Envelope, complaint: offloading.Complaint) -> None:
        server, device = f"{complaint.supplier}/{complaint.server}", envelope.sender.name
        if self._trust.complain(server, device, self.now):
            self.counters["complaints"] += 1
            self.warn(f"complaint {server}", "scores %s lower: %s got no result from it", server, device)

    def on_goodbye(self, envelope: Envelope, goodbye: Goodbye) -> None:
        super().on_goodbye(envelope, goodbye)
        self._queues.pop(envelope.sender.name, None)

    def _explain(self, device: Peer, kind: str, able: bool) -> None:
        reason: Literal["busy", "no_server", "unknown_kind"]
        reason = "busy" if able else "no_server" if kind in self._kinds else "unknown_kind"
        self.send(device, offloading.Waiting(kind=kind, reason=reason))

    # Rounds

    def tick(self) -> None:
        super().tick()
        if self._queues:
            self._queues = {
                name: queue
                for name, queue in self._queues.items()
                if queue.expires_at > self.now and not self.codec.is_revoked(self.seats[name].peer)
            }
        if self.now - self._trust_aged_at >= AGE_TRUST_EVERY_S:
            self._trust_aged_at = self.now
            self._trust.age(self.now)

    def step(self) -> None:
        for (device, kind), request in list(self._table_requests.items()):
            if table := self._learner(kind).table(request.epsilon, request.psi):
                self.send(device, table, 2**17)
            if table or kind not in self._lineup.fleet.running:
                del self._table_requests[device, kind]
        super().step()

    def collect(self) -> None:
        if not self._queues or not any(free := (lineup := self._current_lineup()).free()):
            return
        waiting = (
            (device, ask)
            for device, queue in self._queues.items()
            for ask in queue.asks
            if any(free[number] for number in lineup.fleet.able(ask))
        )
        if not self._policy.bidding:
            return self._select(lineup, free, ((device, ask, self._scores(lineup, ask)) for device, ask in waiting))
        if self.now >= self._tender_at:
            self._tendered, self._bids = list(islice(waiting, min(sum(free), MAX_ASKS_PER_ROUND))), {}
            labels = [ask.label if ask.table == offloading.LAPLACE_TABLE else Released(0) for _, ask in self._tendered]
            if labels:
                tenders = [
                    Tender(kind=a.kind, psi=a.psi, label=label)
                    for (_, a), label in zip(self._tendered, labels, strict=True)
                ]
                self.call(lineup.seats, self.config.deadline_s / 4, tenders)

    def called(self, everyone: bool) -> None:
        lineup = self._current_lineup()
        rows: list[Scores] = [[None] * len(lineup.names) for _ in self._tendered]
        for supplier, bids in self._bids.items():
            for row, server, score in zip(rows, bids.servers, bids.scores, strict=True):
                if (number := lineup.fleet.numbers.get((supplier, server or ""))) is not None:
                    row[number] = score
        self._select(
            lineup, lineup.free(), ((*tendered, row) for tendered, row in zip(self._tendered, rows, strict=True))
        )
        if self.chain.state == "collecting":  # nobody bid
            self._tender_at = self.now + RETENDER_S
            self.tick_in(RETENDER_S)

    def _scores(self, lineup: Lineup, ask: Ask) -> Scores | None:
        learner = self._learner(ask.kind)
        if (planned := learner.scores(ask)) is None:
            return None
        places = learner.plan.servers
        scores: Scores = [planned[places[name]] if name in places else None for name in lineup.names]
        if factors := self._trust.factors:
            return [s and min(s, int(s * factors.get(name, 1))) for s, name in zip(scores, lineup.names, strict=True)]
        return scores

    def _select(self, lineup: Lineup, free: list[int], waiting: Iterable[tuple[str, Ask, Scores | None]]) -> None:
        """Serve asks in order, taking slots from `free`, and propose those that got any."""
        before, most = list(free), min(MAX_ASKS_PER_ROUND, MAX_SCORES_PER_ROUND // max(1, len(free)))
        requests: list[Scored] = []
        entries: list[Entry] = []
        for device, ask, scores in waiting:
            if scores and (
                served := list(lineup.fleet.serve(request := Scored(device=device, ask=ask, scores=scores), free))
            ):
                if (count := sum(len(entry.ids) for entry in served)) < len(ask.ids):
                    request.ask = ask.model_copy(update={"ids": ask.ids[:count]})
                requests.append(request)
                entries += served
                if len(requests) == most or not any(free):
                    break
        if not requests:
            return
        taken: defaultdict[str, dict[str, int]] = defaultdict(dict)
        for (supplier, server), was, left in zip(lineup.fleet.servers, before, free, strict=True):
            if was != left:
                taken[supplier][server] = was - left
        kinds = () if self._policy.bidding else {request.ask.kind: None for request in requests}
        epochs = {kind: self._learners[kind].epoch for kind in kinds}
        body = OffloadBody(free=before, requests=requests, epochs=epochs, left_out=self.left_out(lineup.seats))
        tree = tree_of(entries)
        self.propose(Draft(lineup.roster, body, tree.root, lineup.seats, taken, (requests, entries, tree)))

    def committed(self, header: Header, result: Selected, signed_commit: bytes) -> None:
        requests, entries, tree = result
        if not self._policy.bidding:
            for request in requests:
                self._learners[request.ask.kind].count(request.ask)
        by_device: defaultdict[str, list[int]] = defaultdict(list)
        for index, entry in enumerate(entries):
            by_device[entry.device].append(index)
            self._trust.used(server := f"{entry.supplier}/{entry.server}", entry.device, self.now)
            self._served[server] += len(entry.ids)
            self.counters["requests"] += len(entry.ids)
        for device, indexes in by_device.items():
            own = [entries[index] for index in indexes]
            assignment = offloading.Assignment(
                commit=signed_commit,
                entries=own,
                proofs=[tree.proof(index) for index in indexes],
                suppliers=[self.seats[name].peer.credential for name in {entry.supplier: None for entry in own}],
                editions={e.kind: learner.edition for e in own if (learner := self._learners.get(e.kind))},
            )
            self.send(self.seats[device].peer, assignment)
            self._dequeue(device, {id for entry in own for id in entry.ids})

    def _dequeue(self, device: str, served: set[int]) -> None:
        """Drop what was served, and send the device to the back of the line with whatever is left."""
        if queue := self._queues.pop(device, None):
            queue.asks = [
                ask.model_copy(update={"ids": [id for id in ask.ids if id not in served]})
                for ask in queue.asks
                if not served.issuperset(ask.ids)
            ]
            if queue.asks:
                self._queues[device] = queue

    def describe(self) -> dict[str, object]:
        return {
            "features": [feature.name for feature in self.config.features],
            "shape": self._shape,
            "waiting": sum(len(ask.ids) for queue in self._queues.values() for ask in queue.asks),
            "served": dict(self._served),
            "kinds": {kind: learner.describe() for kind, learner in self._learners.items()},
        }
