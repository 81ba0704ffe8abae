"""The clock that budgets and stored deadlines run on. It may run slow, but never fast."""

from typing import NamedTuple

from hushmatch.agents.runtime.host import Host
from hushmatch.agents.runtime.store import Store
from hushmatch.protocol.records import Record, Urgency


class Reading(NamedTuple):
    """Format 1 stored no boot, so no time is credited since one of its readings."""

    total_s: float
    uptime_s: float
    boot_id: str | None = None
    wall_s: float = 0.0


CLOCK = Record("agent", "clock", Reading)


class Clock:
    """Counts the machine's uptime. Setting the wall clock forward does not move it.

    The time between two runs counts only if they share a boot, since uptimes of different boots say nothing about
    each other. Clones of one virtual machine share its boot too, so the wall clock must also have moved that far.
    """

    def __init__(self, store: Store, host: Host) -> None:
        self._store, self._host, self._boot_id = store, host, host.boot_id()
        uptime_s = host.uptime_s()
        last = store.load(CLOCK) or Reading(0.0, uptime_s)
        between_s = min(uptime_s - last.uptime_s, host.wall_s() - last.wall_s) if last.boot_id == self._boot_id else 0
        self._offset_s = last.total_s + max(0.0, between_s) - uptime_s

    def now_s(self) -> float:
        return self._offset_s + self._host.uptime_s()

    def save(self, urgency: Urgency = Urgency.LAZY) -> float:
        """Store the clock along with whatever refers to its reading, which is returned."""
        uptime_s = self._host.uptime_s()
        reading = Reading(self._offset_s + uptime_s, uptime_s, self._boot_id, self._host.wall_s())
        self._store.save(CLOCK, reading, urgency)
        return reading.total_s
