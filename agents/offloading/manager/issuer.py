"""The manager's part in rounds: it drafts passes for the waiting requests, and hands them out once committed."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import NamedTuple

from hushmatch.agents.offloading.manager.auction import Auction
from hushmatch.agents.offloading.manager.complaints import Complaints
from hushmatch.agents.offloading.manager.learning import Learning
from hushmatch.agents.offloading.manager.offers import Lineup, Offers, Panel
from hushmatch.agents.offloading.manager.queues import Queued, Queues
from hushmatch.protocol.envelope import Codec, Peer
from hushmatch.protocol.hashing import MerkleTree
from hushmatch.protocol.messages import Header, Terms
from hushmatch.protocol.offloading.messages import Contact, OffloadBody, Order, Pass, Passes, Request, SupplierProposal
from hushmatch.protocol.offloading.passes import in_order, tree_of
from hushmatch.protocol.output import Output
from hushmatch.protocol.rounds.drafts import Draft
from hushmatch.protocol.sessions.coordinator import Members
from hushmatch.protocol.sessions.seat import Seat
from hushmatch.protocol.values import pack

# Each voter is sent the whole record, so these bound what all of them are sent together.
MAX_PASSES_PER_ROUND = 512
MAX_PASSES_SENT = 20_000
MAX_SCORES_SENT = 200_000
RENEW_EVERY_S = 0.25  # A round of renewals alone waits this long after the last, so that it serves many.


class Batch(NamedTuple):
    panel: Panel
    view: int
    queued: list[Queued]
    passes: list[Pass]
    orders: dict[bytes, Order]
    tree: MerkleTree


class Issuer:
    """`auction` is None unless the policy is a bidding one."""

    def __init__(
        self,
        queues: Queues,
        offers: Offers,
        learning: Learning,
        auction: Auction | None,
        complaints: Complaints,
        members: Members,
        terms: Terms,
        codec: Codec,
        out: Output,
    ) -> None:
        self._queues, self._offers, self._learning, self._auction = queues, offers, learning, auction
        self._complaints, self._members, self._terms, self._codec, self._out = complaints, members, terms, codec, out
        self._renew_at = -math.inf

    def collect(self, now: float) -> Draft[Batch] | None:
        if not self._queues:
            return None
        kinds = [kind for kind, _ in self._queues.lines(urgent=True)]
        if now >= self._renew_at - 1e-6:
            kinds += [kind for kind, _ in self._queues.lines(urgent=False)]
        else:
            self._out.wake_at(self._renew_at)
        if self._auction and self._auction.is_open:
            return self._draft(*closed) if (closed := self._auction.close(self._offers.current(now), now)) else None
        lineup = self._offers.current(now) if kinds else self._offers.lineup
        for panel in dict.fromkeys(map(lineup.panel, kinds)):
            if panel and self._auction:
                self._auction.open(panel, list(self._waiting_for(lineup, panel)), now)
                break
            if panel and (draft := self._draft(panel, self._scored(lineup, self._waiting_for(lineup, panel)))):
                return draft
        return None

    def called(self, silent: Sequence[Seat], now: float) -> None:
        """A manager calls no roll."""

    def committed(self, batch: Batch, signed_commit: bytes, acks: Mapping[str, bytes], now: float) -> None:
        self._renew_at = now + RENEW_EVERY_S
        self._out.counters["passes"] += len(batch.passes)
        by_device: defaultdict[tuple[Peer, bool], list[int]] = defaultdict(list)
        for index, queued in enumerate(batch.queued):
            by_device[queued.device, queued.direct].append(index)
            self._queues.served(queued)
            self._complaints.used(queued.request.kind, queued.device.name, now)
            self._learning.count(queued.request)
        contacts = {direct: _contacts(batch.panel, acks, direct) for direct in {direct for _, direct in by_device}}
        with_edges = {s.peer.name for s, offer in zip(batch.panel.seats, batch.panel.offers, strict=True) if offer.edge}
        learners = self._learning.learners
        for (device, direct), indexes in by_device.items():
            own = [batch.passes[index] for index in indexes]
            learned = {granted.kind: granted.psi for granted in own if granted.kind in learners}
            passes = Passes(
                commit=signed_commit,
                passes=own,
                proofs=[batch.tree.proof(index) for index in indexes],
                orders=[batch.orders[hash] for hash in {granted.order: None for granted in own}],
                suppliers=contacts[direct],
                view=batch.view,
                editions={kind: learners[kind].edition for kind in learned},
                maps={kind: learners[kind].maps(psi, with_edges) for kind, psi in learned.items() if direct},
            )
            path = self._out.send(device, passes, 2**17)
            path.remember([granted.id for granted in own])

    def abandoned(self, now: float) -> None:
        """The requests are still in their queues."""

    def _waiting_for(self, lineup: Lineup, panel: Panel) -> Iterator[Queued]:
        lines = chain(self._queues.lines(urgent=True), self._queues.lines(urgent=False))
        waiting = (queued for kind, line in lines if lineup.panel(kind) is panel for queued in line.values())
        return islice(waiting, min(MAX_PASSES_PER_ROUND, MAX_PASSES_SENT // len(panel.seats) + 1))

    def _scored(self, lineup: Lineup, waiting: Iterable[Queued]) -> Iterator[tuple[Queued, Order]]:
        orders: dict[tuple[object, ...], Order | None] = {}
        for queued in waiting:
            request = queued.request
            if (key := (request.kind, request.psi, request.table, request.label, not request.fresh)) not in orders:
                orders[key] = self._order(lineup, request)
            if order := orders[key]:
                yield queued, order

    def _order(self, lineup: Lineup, request: Request) -> Order | None:
        if (scores := self._learning.learner(request.kind).scores(request, lineup.servers_for(request.kind))) is None:
            return None
        for (kind, server), factor in self._complaints.factors.items():
            if kind == request.kind and server in scores:
                scores[server] = min(scores[server], int(scores[server] * factor))
        return in_order(scores)

    def _draft(self, panel: Panel, scored: Iterable[tuple[Queued, Order]]) -> Draft[Batch] | None:
        served, passes, orders, room = [], [], dict[bytes, Order](), MAX_SCORES_SENT // len(panel.seats)
        revocations, once = self._codec.revocations.version, bool(self._auction)
        for queued, order in scored:
            if (hash := order.hash()) not in orders:
                if room <= 0:
                    break
                orders[hash], room = order, room - len(order.servers)
            request = queued.request
            terms = self._terms.of(request.kind)
            served.append(queued)
            passes.append(
                Pass(
                    **vars(request),
                    device=queued.device.name,
                    terms=terms,
                    revocations=revocations,
                    once=once,
                    order=hash,
                )
            )
        if not passes:
            return None
        epochs = self._learning.epochs(granted.kind for granted in passes)
        left_out = self._members.left_out(self._offers.lineup.seats)
        body = pack(OffloadBody(passes=passes, orders=list(orders.values()), epochs=epochs, left_out=left_out))
        batch = Batch(panel, self._members.view, served, passes, orders, tree_of(passes))

        def proposal(seat: Seat, header: Header, last_commit: bytes) -> SupplierProposal:
            return SupplierProposal(header=header, last_commit=last_commit, roster=panel.roster, body=body)

        return Draft(panel.roster, body, batch.tree.root, panel.seats, proposal, batch, broadcast=True)


def _contacts(panel: Panel, acks: Mapping[str, bytes], direct: bool) -> list[Contact]:
    return [
        Contact(
            credential=seat.peer.credential,
            ack=acks[seat.peer.name],
            slots={server.name: server.slots for server in offer.servers},
            edge=offer.edge if direct else b"",
        )
        for seat, offer in zip(panel.seats, panel.offers, strict=True)
    ]
