"""The platform: each round, the stable matching of tasks to sellers that is best for the tasks."""

import math
from collections import defaultdict
from collections.abc import Sequence

from hushmatch.agents.config import PlatformConfig
from hushmatch.agents.coordinator import Coordinator, Draft, Seat
from hushmatch.agents.task import Task
from hushmatch.mechanisms.matching import match_market
from hushmatch.protocol import limits
from hushmatch.protocol.envelope import Envelope
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.messages import Header, Heartbeat, Notice
from hushmatch.protocol.stability import Market, courted
from hushmatch.protocol.trading import Demand, Preferences, Published, TradeBody, TradeRoster
from hushmatch.protocol.values import Model, pack

Matched = tuple[Market, list[list[int]]]

LEAST_CALL_S, MOST_CALL_S = 0.1, 0.25
CALLS_PER_ROUND = 4
RANKED_WHILE_AWAY_S = 600.0  # sellers sleep, and buyers should not rank afresh each time one wakes
SHOWN_MATCHES = 500


class Platform(Coordinator[PlatformConfig, Matched]):
    role = "platform"

    def restore(self) -> None:
        super().restore()
        self._round_at = self.now
        self._directory: dict[str, float] = {}  # the sellers to rank, and when each was last up
        self._directory_changed = False
        self._commitments: dict[str, bytes] = {}
        self._market: tuple[Market, bytes] | None = None
        self._choices: dict[str, tuple[Demand, list[list[int]]]] = {}
        self._called_at, self._calls_left = -math.inf, 0
        self._late: set[str] = set()
        self._barren: object = None  # the inputs from which no match could be made
        self._last: Matched | None = None

    def on_demand(self, envelope: Envelope, demand: Demand) -> None:
        seat, count = self.seats[envelope.sender.name], len(demand.sellers)
        if not (
            len(demand.rankings) == len(demand.tasks) == len({task.id for task in demand.tasks})
            and len(set(demand.sellers)) == count
            and all(
                len(set(ranking)) == len(ranking) and max(ranking, default=-1) < count for ranking in demand.rankings
            )
        ):
            raise Violation("malformed", "a demand's rankings do not fit its tasks and sellers")
        if not seat.standing or seat.standing.tasks != demand.tasks:
            for other in self.voters.values():
                if isinstance(other.standing, Demand) and not other.is_up(self.now):
                    other.standing = None  # it is asked to send this again when it is next heard
            others = [s.standing for s in self.voters.values() if isinstance(s.standing, Demand) and s is not seat]
            if sum(len(pack(d.tasks)) for d in (*others, demand)) > limits.MAX_LISTED_BYTES:
                self.send(seat.peer, Notice(code="full", session=seat.session))
                raise Violation("oversized", "the zone's tasks no longer fit in one record")
            for listing in demand.tasks:
                Task.listed(listing, seat.peer.name)
        self._barren = None
        seat.standing, self._commitments[seat.peer.name] = demand, demand.commitment()

    def on_preferences(self, envelope: Envelope, preferences: Preferences) -> None:
        name = envelope.sender.name
        if name not in self._directory:
            if len(self._directory) >= limits.MAX_SELLERS:
                raise Violation("oversized", f"a zone has at most {limits.MAX_SELLERS} sellers")
            self._directory_changed = True
        self._directory[name], self._barren = self.now, None
        self.seats[name].standing, self._commitments[name] = preferences, preferences.commitment()

    def sellers(self, seat: Seat) -> list[str]:
        return sorted(self._directory) if seat.peer.role == "buyer" else []

    def tick(self) -> None:
        super().tick()
        for name, seat in self.voters.items():
            if seat.peer.role == "seller" and seat.standing and seat.is_up(self.now):
                self._directory_changed |= name not in self._directory
                self._directory[name] = self.now
        for name in [name for name, at in self._directory.items() if self.now - at > RANKED_WHILE_AWAY_S]:
            del self._directory[name]
            self._directory_changed = True
        if self._round_at > self.now:
            self.tick_in(self._round_at - self.now)

    def step(self) -> None:
        if self._directory_changed:
            self._directory_changed = False
            self.announce("buyer")
        super().step()

    def collect(self) -> None:
        if self.now < self._round_at - 1e-6:
            return self.tick_in(self._round_at - self.now)
        seats = self.present()
        if not any(any(seat.allowance.free.values()) for seat in seats) or self._inputs(seats) == self._barren:
            return
        if not (interval_s := self.config.round_interval_s):
            return self._match(seats)
        # A heartbeat may be two seconds old, so a roll call finds who is awake now. A sleeper costs it its length
        # at most once: the next call does not wait for one that has not been heard since.
        self._round_at = max(self._round_at + interval_s, self.now + interval_s / 2)
        self._calls_left = CALLS_PER_ROUND
        self._call_roll([seat for seat in seats if seat.heard_at >= self._called_at])

    def _call_roll(self, awaited: Sequence[Seat]) -> None:
        self._called_at, self._calls_left = self.now, self._calls_left - 1
        self.call(awaited, min(MOST_CALL_S, max(LEAST_CALL_S, self.config.round_interval_s / 2)))

    def on_heartbeat(self, envelope: Envelope, heartbeat: Heartbeat) -> None:
        if heartbeat.call != self.seats[envelope.sender.name].call and not self.is_calling(heartbeat.call):
            self._late.add(envelope.sender.name)  # its link is slow, so the next round takes its word for it
        super().on_heartbeat(envelope, heartbeat)

    def called(self, everyone: bool) -> None:
        seats = self.present()
        if not everyone and self._calls_left:  # while the call waited, some who had answered may have fallen asleep
            return self._call_roll([seat for seat in seats if seat.call == self._call])
        late, self._late = self._late, set()
        self._match([seat for seat in seats if seat.call == self._call or seat.peer.name in late])

    def _inputs(self, seats: Sequence[Seat]) -> object:
        return [
            (self._commitments[s.peer.name], s.standing.version, list(map(bool, s.allowance.free.values())))
            for s in seats
        ]

    def _match(self, seats: Sequence[Seat]) -> None:
        buyers = [seat for seat in seats if seat.peer.role == "buyer" and seat.standing.tasks]
        sellers = [seat for seat in seats if seat.peer.role == "seller"]
        market, roster = self._market_of(buyers, sellers)
        choices = [ranking for seat in buyers for ranking in self._choices_of(market, seat)]
        wants = [min(t.sellers, seat.allowance.free.get(t.id, 0)) for seat in buyers for t in seat.standing.tasks]
        matches = match_market(market, choices, wants, [seat.standing for seat in sellers])
        if not any(matches):
            self._barren = self._inputs(seats)
            return
        taken: defaultdict[str, dict[str, int]] = defaultdict(dict)
        for (buyer, listing), matched in zip(market.tasks, matches, strict=True):
            if matched:
                taken[buyer.buyer][listing.id] = len(matched)
        body = TradeBody(
            rankings=[self._commitments[seat.peer.name] for seat in buyers],
            wants=wants,
            matches=matches,
            suitors=market.suitors(map(courted, choices, matches, wants)),
            left_out=self.left_out(seats),
        )
        inputs: dict[bytes, Model] = {self._commitments[seat.peer.name]: seat.standing for seat in (*buyers, *sellers)}
        self.propose(Draft(roster, body, body.outcome(), [*buyers, *sellers], taken, (market, matches), inputs))

    def _market_of(self, buyers: Sequence[Seat], sellers: Sequence[Seat]) -> tuple[Market, bytes]:
        roster = TradeRoster(
            buyers=[Published(buyer=s.peer.name, credential=s.peer.credential, tasks=s.standing.tasks) for s in buyers],
            sellers=[seat.peer.name for seat in sellers],
            commitments=[self._commitments[seat.peer.name] for seat in sellers],
        )
        encoded = pack(roster)
        if not self._market or self._market[1] != encoded:
            self._market, self._choices = (Market(roster), encoded), {}
        return self._market

    def _choices_of(self, market: Market, buyer: Seat) -> list[list[int]]:
        known = self._choices.get(buyer.peer.name)
        if not known or known[0] is not buyer.standing:
            known = self._choices[buyer.peer.name] = buyer.standing, market.choices(buyer.standing)
        return known[1]

    def abandoned(self) -> None:
        self._round_at = min(self._round_at, self.now)

    def committed(self, header: Header, result: Matched, signed_commit: bytes) -> None:
        self.counters["matches"] += sum(map(len, result[1]))
        self._last = result

    def describe(self) -> dict[str, object]:
        matching = []
        if self._last:
            market, matches = self._last
            for (buyer, listing), matched in list(zip(market.tasks, matches, strict=True))[:SHOWN_MATCHES]:
                sellers = [market.roster.sellers[number] for number in matched]
                matching.append(
                    {"buyer": buyer.buyer, "task": listing.name, "params": listing.params, "sellers": sellers}
                )
        return {"matching": matching}
