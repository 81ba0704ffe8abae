"""A supplier's round trip to the hub. It is part of the time that each task on the hub takes."""

import math

from hushmatch.protocol.connection import Connection
from hushmatch.protocol.output import Output

FIRST_PROBES, FIRST_GAP_S = 3, 0.25  # The probe that a link starts with may have waited for the agent's own start.
GAP_S = 2.0


class HubTrip:
    """It is measured when the link comes up, and again while it is in use."""

    def __init__(self, connection: Connection, out: Output) -> None:
        self._connection, self._out = connection, out
        self._owed, self._probe_at = 0, -math.inf

    def use(self) -> float:
        if not self._owed:
            self._owed = 1
            self._out.wake_at(self._probe_at)
        return self._connection.round_trip_s

    def connected(self, now: float) -> None:
        self._owed, self._probe_at = FIRST_PROBES, now + FIRST_GAP_S

    def tick(self, now: float) -> None:
        if self._owed and now >= self._probe_at - 1e-6:
            self._owed -= 1
            self._probe_at = now + (FIRST_GAP_S if self._owed else GAP_S)
            self._connection.probe(now)
        if self._owed:
            self._out.wake_at(self._probe_at)
