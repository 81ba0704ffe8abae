"""Whether an agent's link works. It publishes probes to itself, which also show a twin that runs under its name."""

import hmac
import math
from collections import deque

from hushmatch.protocol.errors import BrokerUnreachable, IdentityInUse
from hushmatch.protocol.output import Output

ECHO, STARTING, TAKEN = b"e", b"s", b"t"
DEAF = "it took the connection but delivers nothing; check its access rules and the topic prefix"
RETRY_S = 0.25
REMEMBERED_PROBES = 256
JAM_S, DOUBT_S = 0.25, 1.0
QUIET_S = 1.0
PERIOD_S, PERIODS = 10.0, 4


class Connection:
    """A probe is a kind, an instance and a number, with a MAC so that nobody else can claim the name."""

    def __init__(self, name: str, secret: bytes, instance: bytes, out: Output) -> None:
        self.problem: str | None = "no answer yet from the broker, or from the lookup of its name"
        self.has_worked = self.has_failed = False
        self.steady_since = -math.inf  # This is when the link last came back, if it has ever been away.
        self.heard_at = -math.inf  # This is when anything last came from the broker.
        self.round_trip_s = 0.0  # This is the least of the last few periods, since a probe may queue behind payloads.
        self._name, self._secret, self._instance, self._out = name, secret, instance, out
        self._connected = False
        self._last_number = 0
        self._sent_at: dict[int, float] = {}
        self._round_trips_s: deque[float] = deque(maxlen=PERIODS)
        self._period_ends_at = -math.inf
        self._unanswered_since, self._probed_at = math.inf, -math.inf

    def outage(self) -> BrokerUnreachable | None:
        """The error for a caller, if the link does not work."""
        return BrokerUnreachable(f"{self._name} cannot reach its broker: {self.problem}") if self.problem else None

    def in_doubt(self, now: float) -> bool:
        """Whether a probe is overdue. A link can die silently, and is then known to be down only much later."""
        return now - max(self._unanswered_since, self.heard_at) > DOUBT_S + 2 * self.round_trip_s

    def jam(self, now: float) -> str:
        """Words for a link that seems to be up, if a probe is late."""
        if (waited_s := now - self._unanswered_since) <= JAM_S + 2 * self.round_trip_s:
            return ""
        return f"{self._name}'s link to its broker is jammed or dead: a probe has been out for {waited_s:.1f} s"

    def link_up(self, now: float) -> None:
        self._connected = True
        self.problem = DEAF
        self.tick(now)

    def link_down(self, cause: str, waits_for_ever: bool) -> None:
        if self.problem is None:
            self._out.warn("link lost", "lost its broker, and is reconnecting: %s", cause)
        elif waits_for_ever:
            yet = "" if self.has_worked else " yet"
            self._out.warn("link", "cannot reach its broker%s, and keeps trying: %s", yet, cause)
        self._connected, self.problem, self.has_failed = False, cause, True

    def tick(self, now: float) -> None:
        if self.problem and self._connected:
            self.probe(now)
            self._out.wake_at(now + RETRY_S)

    def probe(self, now: float) -> None:
        """Send a probe after all else that this turn sends, so that its echo shows that the rest has left."""
        if self._probed_at == now:  # A second echo would count one poll's silence twice.
            return
        self._last_number, self._probed_at = self._last_number + 1, now
        self._unanswered_since = min(self._unanswered_since, now)
        self._sent_at[self._last_number] = now
        self._sent_at.pop(self._last_number - REMEMBERED_PROBES, None)
        kind = ECHO if self.has_worked else STARTING
        self._out.probes.append(self._with_mac(kind + self._instance + self._last_number.to_bytes(8)))

    def probe_now_and_then(self, now: float) -> None:
        if now - self._probed_at >= QUIET_S - 1e-6 and not self.problem:
            self.probe(now)

    def watch(self, now: float) -> None:
        """Something is awaited. A link is found to be dead only by sending on it, so a quiet one is probed."""
        if now - self.heard_at >= QUIET_S - 1e-6:
            self.probe_now_and_then(now)

    def take(self, probe: bytes, now: float) -> float | None:
        """Take in what came on the probe topic. For an echo, return when it was sent."""
        if not hmac.compare_digest(self._with_mac(probe[:17]), probe):
            return None
        kind, mine = probe[:1], probe[1:9] == self._instance
        if mine and kind == TAKEN:
            raise IdentityInUse(f"{self._name} is already running elsewhere; stop it, or enroll another agent")
        if not mine and kind == STARTING and self.has_worked:
            self._out.probes.append(self._with_mac(TAKEN + probe[1:17]))
        if not (mine and self._connected) or (sent_at := self._sent_at.pop(int.from_bytes(probe[9:17]), None)) is None:
            return None
        if self.problem and self.has_worked:
            self.steady_since = now
            self._out.counters["reconnections"] += 1
        if self.problem or now >= self._period_ends_at:
            self._period_ends_at = now + PERIOD_S
            self._round_trips_s.append(math.inf)
        self._round_trips_s[-1] = min(self._round_trips_s[-1], now - sent_at)
        self.problem, self.has_worked, self.round_trip_s = None, True, min(self._round_trips_s)
        self._unanswered_since = math.inf
        return sent_at

    def _with_mac(self, probe: bytes) -> bytes:
        return probe + hmac.digest(self._secret, b"probe" + probe, "sha256")[:16]
