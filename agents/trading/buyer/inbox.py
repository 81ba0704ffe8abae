"""Keeps each delivery from its arrival until the program is done with it, and knows whether it has had its score."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from hushmatch.agents.errors import UnknownDelivery
from hushmatch.agents.runtime.ledger import Ledger
from hushmatch.agents.runtime.payloads import Payload
from hushmatch.agents.runtime.store import Store
from hushmatch.agents.trading.buyer.delivery import Delivery, Rate, id_of, match_of, short_id
from hushmatch.agents.trading.buyer.purchases import MatchId
from hushmatch.agents.trading.buyer.unrated import Unrated
from hushmatch.agents.trading.task import Task
from hushmatch.protocol import limits
from hushmatch.protocol.records import Shelf, Urgency
from hushmatch.protocol.rounds.history import split_round


class Arrival(NamedTuple):
    """Under `Agreement` it is `rated` with the rest of its round, which may be before it is handed over."""

    number: int
    price: int
    packed: bool = False
    received_at: float = 0.0
    rated: bool = False
    consensus: Payload | None = None


class InHand(NamedTuple):
    """`params` is JSON, which holds any that a task may have. Format 1 stored them as a map."""

    name: str
    params: str | dict[Any, Any]
    price: int
    rated: bool
    packed: bool = False
    received_at: float = 0.0
    consensus: Payload | None = None


DATA = Shelf("data", MatchId, bytes)
NOT_HANDED_OVER = Shelf("stored", MatchId, Arrival)
IN_HAND = Shelf("in hand", MatchId, InHand)
SHORT_IDS = Shelf("short ids", MatchId, str)
"""Deliveries that the first release stored, which have no `received_at` of their own, keep the ids that it gave."""


class Inbox:
    """`rate` is given to each delivery. It outlives this run of the buyer, as a delivery may."""

    def __init__(self, store: Store, ledger: Ledger, wall_s: Callable[[], float], rate: Rate) -> None:
        self._store, self._ledger, self.wall_s, self._rate = store, ledger, wall_s, rate
        self._unrated, self._short_ids = Unrated(store), dict(store.items(SHORT_IDS))
        self.waiting = {
            match: arrival._replace(received_at=arrival.received_at or self._adopt(match))
            for match, arrival in sorted(store.items(NOT_HANDED_OVER), key=lambda item: item[1].number)
        }
        self.in_hand = {
            match: held._replace(received_at=held.received_at or self._adopt(match))
            for match, held in store.items(IN_HAND)
        }
        self._arrivals = max((arrival.number for arrival in self.waiting.values()), default=0)

    def add(self, match: MatchId, datum: Payload, price: int) -> int:
        """Returns its number. The data is synced by its hand-over or by its receipt, whichever comes first."""
        self._arrivals += 1
        self.waiting[match] = arrival = Arrival(self._arrivals, price, datum.packed, self.wall_s())
        self._store.put(DATA, match, datum.data, Urgency.WRITTEN)
        self._store.put(NOT_HANDED_OVER, match, arrival, Urgency.WRITTEN)
        return self._arrivals

    def datum(self, match: MatchId) -> Payload:
        data = self._store.get(DATA, match)
        assert data is not None
        return Payload(data, (self.waiting.get(match) or self.in_hand[match]).packed)

    def mark_rated(self, match: MatchId, consensus: Payload | None) -> None:
        """For a delivery that has yet to be handed over."""
        self.waiting[match] = arrival = self.waiting[match]._replace(rated=True, consensus=consensus)
        self._store.put(NOT_HANDED_OVER, match, arrival)

    def hand_over(self, match: MatchId, task: Task, datum: Payload) -> Delivery:
        _, price, packed, received_at, rated, consensus = self.waiting.pop(match)
        self.in_hand[match] = held = InHand(
            task.name, task.listing.params, price, rated, packed, received_at, consensus
        )
        self._store.delete(NOT_HANDED_OVER, match)
        self._store.put(IN_HAND, match, held)
        return self._delivery(match, task, datum)

    def again(self, match: MatchId) -> Delivery:
        """One that an earlier run had in hand."""
        name, params, *_ = self.in_hand[match]
        task = Task(name, json.loads(params) if isinstance(params, str) else params)
        return self._delivery(match, task, self.datum(match))

    def let_go(self, match: MatchId) -> None:
        if (held := self.in_hand.pop(match, None)) and not held.rated:
            self._unrated.add(match)
        self._store.delete(IN_HAND, match, Urgency.WRITTEN)
        self._store.delete(DATA, match, Urgency.WRITTEN)

    def find(self, id: str) -> MatchId:
        """The delivery that was handed over under this id."""
        match = match_of(id)
        found = [match] if match else [match for match, short in self._short_ids.items() if short == id]
        if len(found) > 1:
            raise UnknownDelivery(f"the first release gave the id {id!r} to several tasks; use the delivery's own rate")
        if not found or found[0] in self.waiting or not self._is_known(found[0]):
            raise UnknownDelivery(
                f"this buyer has handed over no delivery with the id {id[:100]!r}, "
                "or it was rated and is older than keep_receipts_days"
            )
        return found[0]

    def take_rating(self, match: MatchId) -> bool:
        """Say whether the delivery was still to be rated, and store that it no longer is."""
        if held := self.in_hand.get(match):
            if not held.rated:
                self.in_hand[match] = held._replace(rated=True)
                self._store.put(IN_HAND, match, self.in_hand[match])
            return not held.rated
        if self._unrated.take(match):
            return True
        if self._unrated.may_be_forgotten(match):
            raise UnknownDelivery(f"the delivery {id_of(match)!r} is too old to rate: too many since it are unrated")
        return False

    def _is_known(self, match: MatchId) -> bool:
        """One that has yet to be rated outlasts its receipt."""
        return match in self.in_hand or match in self._unrated or self._ledger.has_receipt(*match)

    def _delivery(self, match: MatchId, task: Task, datum: Payload) -> Delivery:
        held = self.in_hand[match]
        return Delivery(
            data=datum.value(),
            consensus=held.consensus.value() if held.consensus else None,
            id=self._short_ids.get(match) or id_of(match),
            seller=match.seller,
            task=task,
            round=split_round(match.unique_round)[1],
            price=held.price / limits.PRICE_SCALE,
            received_at=held.received_at,
            _match=match,
            _rate=self._rate,
        )

    def _adopt(self, match: MatchId) -> float:
        """Keep the id of a delivery from the first release, and return the time of its receipt."""
        self._short_ids[match] = short_id(match)
        self._store.put(SHORT_IDS, match, short_id(match))
        return self._ledger.receipt_time(*match) or self.wall_s()
