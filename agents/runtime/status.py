"""A coordinator's answer to `hushmatch status` and the dashboard. It holds released values only."""

import json
import statistics
from collections.abc import Callable
from typing import Any

from hushmatch.protocol import limits
from hushmatch.protocol.envelope import Envelope
from hushmatch.protocol.messages import Inquiry, Status
from hushmatch.protocol.output import Output
from hushmatch.protocol.rounds.coordinator import Rounds
from hushmatch.protocol.sessions.coordinator import Members
from hushmatch.protocol.succession.office import Office
from hushmatch.protocol.succession.term import number_of
from hushmatch.protocol.topics import VOTERS

LISTED_MEMBERS = 2000


class MarketStatus:
    def __init__(
        self,
        office: Office,
        members: Members,
        rounds: Rounds[Any],
        describe: Callable[[], dict[str, object]],
        wall_s: Callable[[], float],
        out: Output,
    ) -> None:
        self._office = office
        self._members, self._rounds, self._describe, self._wall_s, self._out = members, rounds, describe, wall_s, out

    def on_inquiry(self, envelope: Envelope, inquiry: Inquiry) -> None:
        self._out.send(envelope.sender, Status(json_text=json.dumps(self.at(envelope.received_at))))

    def at(self, now: float) -> dict[str, Any]:
        seats = sorted(self._members.seats.values(), key=lambda seat: (seat.peer.role not in VOTERS, seat.peer.name))
        latencies_s = self._rounds.latencies_s
        return {
            "round": self._rounds.chain.round,
            "term": number_of(self._rounds.chain.term),
            "leader": self._office.name,
            "standbys": {name: now - at < limits.TAKE_OVER_S for name, at in self._office.others.items()},
            "time": self._wall_s(),
            "latency_ms": {
                "median": 1000 * statistics.median(latencies_s) if latencies_s else None,
                "worst": 1000 * max(latencies_s) if latencies_s else None,
            },
            "up": sum(seat.is_up(now) for seat in seats),
            "known": len(seats),
            "members": [
                {
                    "name": seat.peer.name,
                    "role": seat.peer.role,
                    "up": seat.is_up(now),
                    "barred_s": max(0.0, seat.barred_until - now),
                }
                for seat in seats[:LISTED_MEMBERS]
            ],
            "dropouts": list(self._rounds.dropouts),
            "counters": dict(self._out.counters),
        } | self._describe()
