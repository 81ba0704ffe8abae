"""Suppliers report their own outcomes, so the manager also counts devices' complaints against them."""

import math
from collections import defaultdict

from hushmatch.agents.offloading.manager.offers import Offers
from hushmatch.protocol.envelope import Envelope
from hushmatch.protocol.offloading.messages import Complaint
from hushmatch.protocol.output import Output

HALF_LIFE_S = 60.0
FORGET_S = 10 * HALF_LIFE_S
AGE_EVERY_S = 10.0


class Complaints:
    """A server's score is cut by the share of its kind's recent users that complain, so one device cannot smear it."""

    def __init__(self, offers: Offers, out: Output) -> None:
        self._offers, self._out, self._aged_at = offers, out, -math.inf
        self._users: defaultdict[str, dict[str, float]] = defaultdict(dict)
        self._complainers: defaultdict[tuple[str, str], dict[str, float]] = defaultdict(dict)
        self.factors: dict[tuple[str, str], float] = {}

    def used(self, kind: str, device: str, now: float) -> None:
        self._users[kind][device] = now

    def on_complaint(self, envelope: Envelope, complaint: Complaint) -> None:
        kind, server, device, now = complaint.kind, complaint.server, envelope.sender.name, envelope.received_at
        if server in self._offers.lineup.servers_for(kind):
            self._users[kind][device] = self._complainers[kind, server][device] = now
            self._weigh(kind, server, now)
            self._out.counters["complaints"] += 1
            self._out.warn(f"complaint {server}", "scores %s lower: %s got no result from it", server, device)

    def tick(self, now: float) -> None:
        if now - self._aged_at < AGE_EVERY_S:
            return
        self._aged_at, self.factors = now, {}
        for key, times in list(self._complainers.items()):
            self._complainers[key] = {device: at for device, at in times.items() if now - at < FORGET_S}
            if self._complainers[key]:
                self._weigh(*key, now)
            else:
                del self._complainers[key]

    def _weigh(self, kind: str, server: str, now: float) -> None:
        blame = sum(0.5 ** ((now - at) / HALF_LIFE_S) for at in self._complainers[kind, server].values())
        users = sum(now - at < 2 * FORGET_S for at in self._users[kind].values())
        self.factors[kind, server] = max(0.0, 1 - blame / (users + 0.25))
