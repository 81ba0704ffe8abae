"""Keeps a running coordinator's round log within the age and the size that its config allows."""

import math

from hushmatch.agents.config.base import CoordinatorConfig
from hushmatch.agents.runtime.clock import Clock
from hushmatch.agents.runtime.pruning import Pruning
from hushmatch.agents.runtime.round_log import RoundLog
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.output import Output
from hushmatch.protocol.records import Record, Urgency

CHECK_EVERY_S = 0.5
STEP_EVERY_S = 0.02
MARKS_PER_PERIOD = 64  # A round outstays its time by at most two such parts of it.
LEAST_ROUNDS = 64  # The bound on size leaves this many, since a voter may still ask for their commits.

MARKS = Record("agent", "round marks", list[tuple[float, int]])
"""Readings of the agent's clock, each with the last round in the log by then. Headers have no time."""


class Retention:
    """Ages go by the agent's own clock, so no setting of the wall clock makes a round leave early."""

    def __init__(self, config: CoordinatorConfig, log: RoundLog, clock: Clock, out: Output) -> None:
        self._log, self._store, self._clock, self._out = log, log.store, clock, out
        self._pruning = Pruning(config, log)
        self._keep_s = 86400 * (config.keep_rounds_days or math.inf)
        self._keep_bytes = config.keep_rounds_bytes or math.inf
        self._marks = log.store.load(MARKS) or []
        self._check_at = 0.0

    def tick(self, now: float) -> None:
        if now >= self._check_at - 1e-6:
            try:
                is_behind = self._pruning.follow_order() or self._pruning.step_towards(self._unwanted_through())
            except (Violation, OSError) as error:
                self._out.warn("prune", "cannot prune its round log: %s; run `hushmatch audit rounds`", error)
                is_behind = False
            self._check_at = now + (STEP_EVERY_S if is_behind else CHECK_EVERY_S)
        self._out.wake_at(self._check_at)

    def _unwanted_through(self) -> int:
        """The last round always stays, since the next one follows from it."""
        last = self._log.span()[1]
        too_large = last - LEAST_ROUNDS if self._store.used_bytes() > self._keep_bytes else 0
        return max(too_large, min(self._expired_through(last), last - 1))

    def _expired_through(self, last: int) -> int:
        if math.isinf(self._keep_s):
            return 0
        now_s = self._clock.now_s()
        expired = [mark for mark in self._marks if now_s - mark[0] >= self._keep_s]
        marked_s, marked = self._marks[-1] if self._marks else (-math.inf, 0)
        if last > marked and now_s - marked_s >= self._keep_s / MARKS_PER_PERIOD:
            self._marks = [*expired[-1:], *self._marks[len(expired) :], (self._clock.save(), last)]
            self._store.save(MARKS, self._marks, Urgency.WRITTEN)
        return expired[-1][1] if expired else 0
