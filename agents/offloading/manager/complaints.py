"""Suppliers report their own outcomes, so the manager also counts devices' complaints against them."""

import math
from collections import defaultdict

from hushmatch.protocol.envelope import Envelope
from hushmatch.protocol.offloading.messages import Complaint
from hushmatch.protocol.output import Output

HALF_LIFE_S = 60.0
FORGET_S = 10 * HALF_LIFE_S
AGE_EVERY_S = 10.0


class Complaints:
    """A server's score is cut by the share of its recent users that complain, so one device cannot smear it."""

    def __init__(self, out: Output) -> None:
        self._out, self._aged_at = out, -math.inf
        self._users: defaultdict[str, dict[str, float]] = defaultdict(dict)
        self._complainers: defaultdict[str, dict[str, float]] = defaultdict(dict)
        self.factors: dict[str, float] = {}

    def used(self, server: str, device: str, now: float) -> None:
        self._users[server][device] = now

    def on_complaint(self, envelope: Envelope, complaint: Complaint) -> None:
        server, device = f"{complaint.supplier}/{complaint.server}", envelope.sender.name
        if device in self._users.get(server, ()):
            self._complainers[server][device] = envelope.received_at
            self._weigh(server, envelope.received_at)
            self._out.counters["complaints"] += 1
            self._out.warn(f"complaint {server}", "scores %s lower: %s got no result from it", server, device)

    def tick(self, now: float) -> None:
        if now - self._aged_at < AGE_EVERY_S:
            return
        self._aged_at = now
        for by_server in (self._users, self._complainers):
            for server, times in by_server.items():
                by_server[server] = {device: at for device, at in times.items() if now - at < FORGET_S}
        self.factors = {}
        for server, complaints in self._complainers.items():
            if complaints:
                self._weigh(server, now)

    def _weigh(self, server: str, now: float) -> None:
        blame = sum(0.5 ** ((now - at) / HALF_LIFE_S) for at in self._complainers[server].values())
        self.factors[server] = max(0.0, 1 - blame / (len(self._users[server]) + 0.25))
