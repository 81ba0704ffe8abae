"""Suppliers report their own outcomes, so the manager also counts devices' complaints against them."""

from collections import defaultdict

HALF_LIFE_S = 60.0
FORGET_S = 10 * HALF_LIFE_S


class Trust:
    """A server's score is cut by the share of its recent users that complain, so one device cannot smear it."""

    def __init__(self) -> None:
        self._users: defaultdict[str, dict[str, float]] = defaultdict(dict)
        self._complaints: defaultdict[str, dict[str, float]] = defaultdict(dict)
        self.factors: dict[str, float] = {}

    def used(self, server: str, device: str, now: float) -> None:
        self._users[server][device] = now

    def complain(self, server: str, device: str, now: float) -> bool:
        if device not in self._users.get(server, ()):
            return False
        self._complaints[server][device] = now
        self._weigh(server, now)
        return True

    def age(self, now: float) -> None:
        for by_server in (self._users, self._complaints):
            for server, times in by_server.items():
                by_server[server] = {device: at for device, at in times.items() if now - at < FORGET_S}
        self.factors = {}
        for server, complaints in self._complaints.items():
            if complaints:
                self._weigh(server, now)

    def _weigh(self, server: str, now: float) -> None:
        blame = sum(0.5 ** ((now - at) / HALF_LIFE_S) for at in self._complaints[server].values())
        self.factors[server] = max(0.0, 1 - blame / (len(self._users[server]) + 0.25))
