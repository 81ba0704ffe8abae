"""What a device knows of its servers besides their rewards: their loads, their failures and which are in use."""

from collections.abc import Container, Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

BENCH_TASKS = (0, 8, 32, 128)  # By strikes.
SUCCESSES_TO_LOSE_A_STRIKE = 16
RETRY_GAP_TASKS = 16  # However many servers are failing, retries are at least this far apart.
HANDFUL = 8
CONTACT_GAP_TASKS = 32
MAX_ABSENT = 64

last_used = attrgetter("used_at")


@dataclass(slots=True, eq=False)
class Standing:
    """Times are counted in the device's tasks."""

    server: str
    used_at: int = 0
    strikes: int = 0
    benched_until: int = 0  # It stays above 0 until a retry succeeds.
    run: int = 0  # Successes in a row, or failures in a row if negative.
    load: int = 0
    on_trial: bool = False


class Roster:
    def __init__(self, state: Any = None) -> None:
        stored: tuple[int, int, int, dict[str, Any]] = state or (0, 0, -HANDFUL * CONTACT_GAP_TASKS, {})
        self.tasks, self._retry_at, self._contact_at, known = stored
        self.known = {server: Standing(server, *numbers) for server, numbers in known.items()}
        self.offered: list[Standing] = []
        self.benched: list[Standing] = []
        # The rest are split in two, since each first contact with a server costs bytes.
        self.in_use: list[Standing] = []
        self.reserve: list[Standing] = []

    def offer(self, servers: Iterable[str]) -> list[str]:
        """Return the absent servers that are now forgotten."""
        self.offered = [self.standing(server) for server in servers]
        self._sort()
        if len(self.known) <= len(self.offered) + MAX_ABSENT:
            return []
        present = set(self.offered)
        absent = sorted((s for s in self.known.values() if s not in present and not s.load), key=last_used)
        return [self.known.pop(s.server).server for s in absent[: max(0, len(absent) - MAX_ABSENT)]]

    def standing(self, server: str) -> Standing:
        return self.known.get(server) or self.known.setdefault(server, Standing(server))

    def may_contact(self) -> bool:
        """Whether a server in reserve may be tried for what it might be."""
        return self.tasks >= self._contact_at

    def bring_in(self, standing: Standing) -> bool:
        """Give a server from the reserve the place of the stalest in use, unless that has work."""
        stalest = min(self.in_use, key=last_used)
        if stalest.load or standing not in self.reserve:
            return False
        self.in_use[self.in_use.index(stalest)] = standing
        self.reserve[self.reserve.index(standing)] = stalest
        self._contact_at = min(self.tasks, max(self._contact_at, self.tasks - HANDFUL * CONTACT_GAP_TASKS))
        self._contact_at += CONTACT_GAP_TASKS
        return True

    def retry(self, barred: Container[str]) -> Standing | None:
        """A benched server that is due one task."""
        return min((s for s in self.benched if self.is_due(s) and s.server not in barred), key=last_used, default=None)

    def is_due(self, benched: Standing) -> bool:
        return self.tasks >= max(self._retry_at, benched.benched_until) and not benched.load

    def put_on_trial(self, standing: Standing) -> None:
        standing.on_trial = True
        self._retry_at = self.tasks + RETRY_GAP_TASKS

    def succeeded(self, standing: Standing, count: int) -> None:
        standing.run = max(standing.run, 0) + count
        if standing.on_trial:
            standing.on_trial, standing.benched_until, self._retry_at = False, 0, 0
            self._sort()
        elif standing.run >= SUCCESSES_TO_LOSE_A_STRIKE and not standing.benched_until:
            standing.strikes, standing.run = max(0, standing.strikes - 1), 0

    def failed(self, standing: Standing) -> None:
        standing.run, standing.on_trial = min(standing.run, 0) - 1, False
        if standing.benched_until <= self.tasks:  # Tasks that fail together are one strike.
            standing.strikes = min(standing.strikes + 1, len(BENCH_TASKS) - 1)
            standing.benched_until = self.tasks + BENCH_TASKS[standing.strikes]
            self._sort()

    def state(self) -> object:
        used = [s for s in self.known.values() if s.used_at or s.strikes]
        known = {s.server: [s.used_at, s.strikes, s.benched_until, s.run] for s in used}
        return [self.tasks, self._retry_at, self._contact_at, known]

    def _sort(self) -> None:
        self.benched = [s for s in self.offered if s.benched_until]
        sound = [s for s in self.offered if not s.benched_until]
        if len(sound) > HANDFUL:
            sound.sort(key=last_used, reverse=True)
        self.in_use, self.reserve = sound[:HANDFUL], sound[HANDFUL:]
