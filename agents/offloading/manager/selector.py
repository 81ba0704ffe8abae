"""The manager's part in rounds: it scores servers for the waiting requests, drafts the record, and tells devices."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from hushmatch.agents.offloading.manager.complaints import Complaints
from hushmatch.agents.offloading.manager.learning import Learning
from hushmatch.agents.offloading.manager.offers import Lineup, Offers
from hushmatch.agents.offloading.manager.queues import Queues
from hushmatch.protocol.envelope import Envelope
from hushmatch.protocol.hashing import MerkleTree
from hushmatch.protocol.messages import Tender
from hushmatch.protocol.offloading.messages import LAPLACE_TABLE, Ask, Assignment, Bids, Entry, OffloadBody, Scored
from hushmatch.protocol.offloading.selection import tree_of
from hushmatch.protocol.output import Output
from hushmatch.protocol.rounds.drafts import CallRequest, Draft
from hushmatch.protocol.rounds.roll_call import RollCall
from hushmatch.protocol.sessions.coordinator import Members
from hushmatch.protocol.values import Released

Scores = list[int | None]

# Together these keep a proposal well within one message.
MAX_SCORES_PER_ROUND = 200_000
MAX_ASKS_PER_ROUND = 512
RETENDER_S = 0.05


class Selection(NamedTuple):
    requests: list[Scored]
    entries: list[Entry]
    tree: MerkleTree


class Selector:
    def __init__(
        self,
        queues: Queues,
        offers: Offers,
        learning: Learning,
        complaints: Complaints,
        members: Members,
        roll: RollCall,
        bid_within_s: float,
        out: Output,
    ) -> None:
        self.served: Counter[str] = Counter()
        self._queues, self._offers, self._learning, self._complaints = queues, offers, learning, complaints
        self._members, self._roll, self._bid_within_s, self._out = members, roll, bid_within_s, out
        self._tendered: list[tuple[str, Ask]] = []
        self._bids: dict[str, Bids] = {}
        self._tender_at = -math.inf

    def collect(self, now: float) -> Draft[Selection] | CallRequest | None:
        if not self._queues or not any(free := (lineup := self._offers.current(now)).free()):
            return None
        waiting = ((device, ask) for device, ask in self._queues.asks() if any(free[n] for n in lineup.fleet.able(ask)))
        if not self._learning.bidding:
            return self.select(lineup, free, ((device, ask, self._scores(lineup, ask)) for device, ask in waiting))
        if now < self._tender_at:
            return None
        self._tendered, self._bids = list(islice(waiting, min(sum(free), MAX_ASKS_PER_ROUND))), {}
        tenders = [
            Tender(kind=ask.kind, psi=ask.psi, label=ask.label if ask.table == LAPLACE_TABLE else Released(0))
            for _, ask in self._tendered
        ]
        return CallRequest(lineup.seats, self._bid_within_s, tenders) if tenders else None

    def on_bids(self, envelope: Envelope, bids: Bids) -> None:
        if self._roll.is_current(bids.call) and len(bids.servers) == len(bids.scores) == len(self._tendered):
            self._bids[envelope.sender.name] = bids

    def called(self, everyone: bool, now: float) -> Draft[Selection] | None:
        lineup = self._offers.current(now)
        rows: list[Scores] = [[None] * len(lineup.names) for _ in self._tendered]
        for supplier, bids in self._bids.items():
            for row, server, score in zip(rows, bids.servers, bids.scores, strict=True):
                if (number := lineup.fleet.numbers.get((supplier, server or ""))) is not None:
                    row[number] = score
        scored = ((*tendered, row) for tendered, row in zip(self._tendered, rows, strict=True))
        if not (draft := self.select(lineup, lineup.free(), scored)):  # Nobody bid.
            self._tender_at = now + RETENDER_S
            self._out.wake_at(self._tender_at)
        return draft

    def select(
        self, lineup: Lineup, free: list[int], waiting: Iterable[tuple[str, Ask, Scores | None]]
    ) -> Draft[Selection] | None:
        """Serve asks in order, taking slots from `free`, and draft a record of those that got any."""
        before, most = list(free), min(MAX_ASKS_PER_ROUND, MAX_SCORES_PER_ROUND // max(1, len(free)))
        requests: list[Scored] = []
        entries: list[Entry] = []
        for device, ask, scores in waiting:
            if not scores:
                continue
            request = Scored(device=device, ask=ask, scores=scores)
            if served := list(lineup.fleet.serve(request, free)):
                if (count := sum(len(entry.ids) for entry in served)) < len(ask.ids):
                    request.ask = ask.model_copy(update={"ids": ask.ids[:count]})
                requests.append(request)
                entries += served
                if len(requests) == most or not any(free):
                    break
        if not requests:
            return None
        taken: defaultdict[str, dict[str, int]] = defaultdict(dict)
        for (supplier, server), was, left in zip(lineup.fleet.servers, before, free, strict=True):
            if was != left:
                taken[supplier][server] = was - left
        learners = self._learning.learners
        epochs = {request.ask.kind: learners[request.ask.kind].epoch for request in requests if learners}
        body = OffloadBody(free=before, requests=requests, epochs=epochs, left_out=self._members.left_out(lineup.seats))
        tree = tree_of(entries)
        return Draft(lineup.roster, body, tree.root, lineup.seats, taken, Selection(requests, entries, tree))

    def committed(self, selection: Selection, signed_commit: bytes, now: float) -> None:
        (requests, entries, tree), learners, seats = selection, self._learning.learners, self._members.seats
        for request in requests if learners else ():
            learners[request.ask.kind].count(request.ask)
        by_device: defaultdict[str, list[int]] = defaultdict(list)
        for index, entry in enumerate(entries):
            by_device[entry.device].append(index)
            self._complaints.used(server := f"{entry.supplier}/{entry.server}", entry.device, now)
            self.served[server] += len(entry.ids)
            self._out.counters["requests"] += len(entry.ids)
        for device, indexes in by_device.items():
            own = [entries[index] for index in indexes]
            assignment = Assignment(
                commit=signed_commit,
                entries=own,
                proofs=[tree.proof(index) for index in indexes],
                suppliers=[seats[name].peer.credential for name in {entry.supplier: None for entry in own}],
                editions={entry.kind: learners[entry.kind].edition for entry in own if learners},
            )
            self._out.send(seats[device].peer, assignment)
            self._queues.remove(device, {id for entry in own for id in entry.ids})

    def abandoned(self, now: float) -> None:
        """The requests are still in their queues."""

    def _scores(self, lineup: Lineup, ask: Ask) -> Scores | None:
        learner = self._learning.learner(ask.kind)
        if (planned := learner.scores(ask)) is None:
            return None
        places = learner.plan.servers
        scores: Scores = [planned[places[name]] if name in places else None for name in lineup.names]
        if factors := self._complaints.factors:
            return [s and min(s, int(s * factors.get(name, 1))) for s, name in zip(scores, lineup.names, strict=True)]
        return scores
