"""A buyer's side of each delivery: storing it, confirming it, and giving up on one that does not come."""

import math
from collections import defaultdict
from functools import partial

from hushmatch.agents.runtime.ledger import Ledger
from hushmatch.agents.runtime.payloads import Payload
from hushmatch.agents.runtime.turns import Turns
from hushmatch.agents.trading.buyer.handover import Handover
from hushmatch.agents.trading.buyer.matches import TICK_S, Matches, MatchTerms
from hushmatch.agents.trading.buyer.paid import Paid
from hushmatch.agents.trading.buyer.purchases import MatchId, Purchases
from hushmatch.agents.trading.buyer.voting import MatchedSellers
from hushmatch.mechanisms.noise import quantise
from hushmatch.protocol import limits
from hushmatch.protocol.connection import Connection
from hushmatch.protocol.envelope import Envelope, Peer
from hushmatch.protocol.output import Output
from hushmatch.protocol.records import Urgency
from hushmatch.protocol.rounds.history import History, split_round
from hushmatch.protocol.rounds.voter import Voter
from hushmatch.protocol.trading.messages import Deliver, Receipt
from hushmatch.protocol.transfers.downloads import Downloads, is_whole

AFTER_OUTAGE_S = 10.0  # Sellers get this long to resend before a delivery counts as missing.


class Receiving:
    def __init__(
        self,
        purchases: Purchases,
        matches: Matches,
        paid: Paid,
        handover: Handover,
        voter: Voter[MatchedSellers],
        history: History,
        ledger: Ledger,
        connection: Connection,
        downloads: Downloads,
        turns: Turns,
        out: Output,
    ) -> None:
        self._purchases, self._matches, self._handover, self._voter = purchases, matches, handover, voter
        self._history, self._ledger, self._connection, self._turns, self._out = history, ledger, connection, turns, out
        self._paid, self._downloads = paid, downloads
        self._fetching: dict[tuple[Peer, int], MatchId] = {}
        self._receipts: defaultdict[Peer, Receipt] = defaultdict(lambda: Receipt(stored=[], refused=[]))
        self._just_stored: set[MatchId] = set()
        self._probing_since, self._silent_until = math.inf, -math.inf
        self._leaving = False

    def on_deliver(self, envelope: Envelope, deliver: Deliver) -> None:
        seller, now = envelope.sender, envelope.received_at
        round = self._history.unique_round(self._voter.take_commit(deliver.commit, now))
        match = MatchId(round or 0, deliver.task, seller.name)  # No match was made in round 0.
        if match not in self._matches.awaited:
            receipt = self._receipts[seller]
            stored = match in self._just_stored or self._ledger.has_receipt(*match)
            (receipt.stored if stored else receipt.refused).append(deliver.id)
        elif deliver.failed:
            self._miss(match, now)
            self._receipts[seller].refused.append(deliver.id)
        elif is_whole(deliver.size, deliver.data):
            self._store(seller, deliver.id, match, Payload(deliver.data, deliver.packed), now)
        elif match not in self._fetching.values() and (seller, deliver.id) not in self._fetching:
            self._fetching[seller, deliver.id] = match
            taker = partial(self._fetched, seller, deliver.id, deliver.packed)
            self._downloads.start(self._out.path(seller), deliver.id, deliver.size, taker, now)
        self._out.wake_at(now + TICK_S)

    def tick(self, now: float) -> None:
        self._send_receipts()
        if not self._matches.overdue(now):
            self._probing_since = math.inf
        elif self._is_steady(now):
            self._probing_since = min(self._probing_since, now)
            self._connection.probe(now)
        if self._matches.awaited:
            if not self._fetching:
                self._connection.watch(now)
            self._out.wake_at(now + TICK_S)

    def echoed(self, sent_at: float, now: float) -> None:
        """A delivery is missing only once a probe shows that the silence was not this buyer's own."""
        if sent_at < self._probing_since:
            return
        if sent_at - self._probing_since > limits.RESEND_S:  # The earlier probes were lost, so the link was down.
            self._silent_until = now
        self._probing_since = math.inf
        for match in self._matches.overdue(sent_at) if self._is_steady(now) else ():
            sending = [seller for (seller, _), fetched in self._fetching.items() if fetched == match]
            within_s = self._miss(match, now).within_s
            if sending and self._out.path(sending[0]).is_moving(now):
                text = "gave up on a delivery from %s, whose link is too slow for the task's deliver_within_s"
                self._out.warn(f"slow {match.seller}", text, match.seller)
            elif suspension_s := self._matches.suspend(match.seller, within_s, now):
                text, round = (
                    "leaves %s out for %.0f s: it did not deliver round %d",
                    split_round(match.unique_round)[1],
                )
                self._out.warn(f"missing {match.seller}", text, match.seller, suspension_s, round)
                self._out.wake_at(now)

    def leave(self, now: float) -> None:
        self._leaving = True

    def step(self, now: float) -> None:
        """Receipts wait for a tick, so that they share a synced write, unless there may be no more ticks."""
        if self._leaving:
            self._send_receipts()

    def _is_steady(self, now: float) -> bool:
        back_at = max(self._connection.steady_since, self._silent_until)
        return not self._connection.problem and now - back_at > AFTER_OUTAGE_S

    def _fetched(self, seller: Peer, id: int, packed: bool, data: bytes, now: float) -> None:
        self._store(seller, id, self._fetching[seller, id], Payload(data, packed), now)
        self._out.wake_at(now + TICK_S)

    def _store(self, seller: Peer, id: int, match: MatchId, datum: Payload, now: float) -> None:
        try:
            datum.value()
        except ValueError:
            self._miss(match, now)
            return self._receipts[seller].refused.append(id)
        terms = self._close(match, now)
        self._paid.note(match.task)
        self._handover.add(match, datum, terms.price)
        self._ledger.receipt(match.unique_round, seller.name, match.task, terms.name, [id], terms.price)
        self._receipts[seller].stored.append(id)
        self._just_stored.add(match)
        self._turns.once_stored(self._just_stored.clear)
        self._matches.forgive(seller.name)
        self._out.counters["deliveries"] += 1

    def _miss(self, match: MatchId, now: float) -> MatchTerms:
        terms = self._close(match, now)
        self._purchases.refund(match, terms.price)
        self._handover.take_score(match, quantise(0))
        self._out.counters["missing_deliveries"] += 1
        return terms

    def _close(self, match: MatchId, now: float) -> MatchTerms:
        for fetch in [fetch for fetch, fetched in self._fetching.items() if fetched == match]:
            del self._fetching[fetch]
            self._downloads.cancel(*fetch, now)
        return self._matches.close(match)

    def _send_receipts(self) -> None:
        while self._receipts:
            self._ledger.clock.save(Urgency.SYNCED)
            self._out.send(*self._receipts.popitem())
