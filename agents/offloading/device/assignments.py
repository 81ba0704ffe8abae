"""Checks a device's entries in a committed round, and accepts or declines each."""

from collections import defaultdict

from hushmatch.agents.errors import Declined
from hushmatch.agents.offloading.device.in_flight import InFlight
from hushmatch.agents.offloading.device.offloads import Grant, Offload
from hushmatch.agents.offloading.device.tasks import TaskSender
from hushmatch.protocol import limits
from hushmatch.protocol.envelope import Codec, Envelope, Peer
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.hashing import root_from
from hushmatch.protocol.offloading.messages import Assignment, Decline, Entry
from hushmatch.protocol.output import Output
from hushmatch.protocol.rounds.history import History


class Assignments:
    def __init__(
        self, in_flight: InFlight, sender: TaskSender, blocked: list[str], history: History, codec: Codec, out: Output
    ) -> None:
        self._in_flight, self._sender, self._blocked = in_flight, sender, blocked
        self._history, self._codec, self._out = history, codec, out

    def on_assignment(self, envelope: Envelope, assignment: Assignment) -> None:
        header, _ = self._history.verified(assignment.commit)
        peers = map(self._codec.peer, assignment.suppliers)
        suppliers = {peer.name: peer for peer in peers if peer.role == "supplier"}
        if len(assignment.proofs) != len(assignment.entries):
            raise Violation("record", "the entries and proofs do not pair up")
        for entry, proof in zip(assignment.entries, assignment.proofs, strict=True):
            if (
                entry.device != self._codec.me.name
                or entry.supplier not in suppliers
                or root_from(entry.leaf(), proof) != header.outcome
            ):
                raise Violation("record", "an entry is not part of the committed round")
        grants, now = self._in_flight.grants, envelope.received_at
        accepted: defaultdict[Grant, list[Offload]] = defaultdict(list)
        for entry in assignment.entries:
            supplier = suppliers[entry.supplier]
            if offloads := self.accept(entry, supplier):
                if (key := (supplier, header.round, entry.server)) not in grants:
                    grants[key] = Grant(supplier, entry.server, header.round, assignment.commit, now)
                accepted[grants[key]] += offloads
        for grant, offloads in accepted.items():
            for offload in offloads:
                offload.grants += (grant,)
                grant.ids.add(offload.id)
                if offload.learnable:  # One label pays for one outcome, at one supplier.
                    offload.learnable, offload.learning_at = False, grant.supplier
            self._sender.send(grant, offloads, now)

    def accept(self, entry: Entry, supplier: Peer) -> list[Offload]:
        """The entry's requests that are to run there. The choice rests on the released label's score alone."""
        in_flight, accepted, declined = self._in_flight, [], []
        label, score = (entry.table, entry.label), entry.score / limits.SCORE_SCALE
        barred = self._codec.is_revoked(supplier) or not {supplier.name, supplier.owner}.isdisjoint(self._blocked)
        for id in entry.ids:
            if (offload := in_flight.waiting.get(id)) is None:
                known = in_flight.offloads.get(id)
                if known is None or all(grant.supplier is not supplier for grant in known.grants):
                    declined.append(id)
            elif barred or offload.label != label or offload.kind != entry.kind or supplier.name in offload.avoid:
                self._out.dropped("manager", Violation("record", "an entry does not answer the request that was made"))
                declined.append(id)
            elif offload.min_score and score < offload.min_score:
                declined.append(id)
                self._out.counters["declined"] += 1
                in_flight.fail(offload, Declined(f"the best offer scored {score:.3f}, below {offload.min_score:g}"))
            else:
                accepted.append(in_flight.waiting.pop(id))
        if declined:
            self._out.send(supplier, Decline(ids=declined))
        return accepted
