"""How a device on either route turns its beliefs, its loads and its servers' failures into a choice."""

import math
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

from hushmatch.mechanisms.averages import Averages
from hushmatch.mechanisms.roster import Roster, Standing, last_used
from hushmatch.mechanisms.tally import Estimate, finite

STATE_VERSION = 1
MARGIN = 0.01  # Rewards this close are as good as equal.
LEAST_SLOPE = 0.01  # Even a device that cares only for price has deadlines.
STEEPNESS = 2.0
TIE_BREAK = 1e-5
CONTACT_S = 0.25  # A wait shorter than this is not worth a first contact.
LONGEST_QUEUE = 16
NEWCOMER_TASKS = 16  # The reserve is ranked again after this many tasks.
FAILURE_COST = 0.25  # When only benched servers are left, each failure in a row counts this much against one.
IDLE_DRIFT, REPAIR_DRIFT = 0.02, 0.1  # A server's reward may have moved this far while it was unused, or failing.

Ranking = list[tuple[float, Standing]]


class Option(NamedTuple):
    """One server of a pass."""

    server: str
    score: float  # The reward that the manager expects.
    map: bytes = b""  # The same for each cell, from 0 to 255, if the manager sent it.
    position: tuple[float, ...] | None = None  # The features are scaled to the unit cube.


class Choosing:
    """The part that both choosers share.

    Every server that may be the best has the same value, less a cost for its load, so a burst is split evenly among
    them. Ties go to the highest hope, which is therefore what a lone task follows.
    """

    _probe_tasks: int  # One task in this many goes to the stalest server.

    def __init__(self, psi: float, state: Any) -> None:
        self._psi = psi
        # Waiting behind n tasks takes n + 1 times as long, and `reliability_reward` is logarithmic in time.
        self._slope = max(LEAST_SLOPE, (1 - psi) / math.log(1001))
        stored = state if isinstance(state, dict) and state.get("version") == STATE_VERSION else {}
        self._roster = Roster(stored.get("roster"))
        self._time_s: float = stored.get("time_s", 0.0)
        # Rewards under another ψ are other rewards, but failures and times still stand.
        self._stored_rewards: dict[str, Any] = stored.get("rewards", {}) if stored.get("psi") == psi else {}
        self._averages = Averages(self._stored_rewards.get("averages"))
        self._ranking: Ranking | None = None  # This is kept only for a choice with no cell and nothing barred.
        self._newcomers: dict[int | None, Standing | None] = {}

    def offer(self, options: Sequence[Option]) -> None:
        """Take a new pass, best first. Loads stay, and so does what was learned of the latest absent servers."""
        scores = {option.server: finite(option.score) for option in options}
        self._averages.expect(scores)
        for server in self._roster.offer(scores):
            self._forget(server)
        self._changed()

    def take(self, server: str) -> int:
        """Note that a task goes to a server. Return its load, with that task."""
        roster = self._roster
        standing = roster.known.get(server) or roster.standing(server)
        roster.tasks += 1
        if standing.benched_until:
            roster.put_on_trial(standing)
            self._doubt(server, REPAIR_DRIFT)
        elif roster.reserve and (
            (standing not in roster.in_use and roster.bring_in(standing)) or not roster.tasks % NEWCOMER_TASKS
        ):
            self._changed()
        if not roster.tasks % self._probe_tasks and self._is_stale(standing):
            self._doubt(server, IDLE_DRIFT)
        standing.used_at = roster.tasks
        standing.load += 1
        return standing.load

    def release(self, server: str) -> int:
        """Note that a task has left a server, for any reason. Return its load before that."""
        standing = self._roster.known.get(server)
        if standing is None or not standing.load:
            return 1
        standing.load -= 1
        return standing.load + 1

    def failed(self, server: str) -> None:
        self._roster.failed(self._roster.standing(server))
        self._changed()

    def state(self) -> object:
        """What to store: plain statistics, from which beliefs are rebuilt."""
        return {
            "version": STATE_VERSION,
            "psi": self._psi,
            "time_s": self._time_s,
            "roster": self._roster.state(),
            "rewards": self._rewards_state(),
        }

    def _rewards_state(self) -> dict[str, object]:
        return {"averages": self._averages.state()}

    def _estimate(self, server: str, cell: int | None) -> Estimate:
        return self._averages.estimate(server)

    def _doubt(self, server: str, drift: float) -> None:
        self._averages.drifts.widen(server, drift)

    def _forget(self, server: str) -> None:
        self._averages.forget(server)

    def _changed(self) -> None:
        self._ranking = None
        self._newcomers.clear()

    def _succeeded(self, server: str, time_s: float, count: int) -> None:
        standing = self._roster.standing(server)
        if standing.strikes:
            self._roster.succeeded(standing, count)
            self._changed()
        self._time_s += (time_s - self._time_s) * (min(1.0, count / 8) if self._time_s else 1)
        self._ranking = None

    def _choose(self, cell: int | None, barred: Container[str]) -> str | None:
        roster = self._roster
        if roster.benched and (retried := roster.retry(barred)):
            return retried.server
        if not (roster.tasks + 1) % self._probe_tasks and (probed := self._stalest(barred)):
            return probed.server
        if cell is None and not barred:
            if self._ranking is None:
                self._ranking = self._rank(self._shortlist(None, ()), None, ())
            best = self._best(self._ranking)
        else:
            best = self._best(self._rank(self._shortlist(cell, barred), cell, barred))
        if roster.reserve and (best is None or self._is_crowded(best)):
            best = self._best(self._rank(roster.in_use + roster.reserve, cell, barred))
        if best is None:
            failing = self._rank(roster.benched, cell, barred)
            best = self._best([(value + FAILURE_COST * min(s.run, 0), s) for value, s in failing])
        return best.server if best else None

    def _is_crowded(self, standing: Standing) -> bool:
        """Until a task has been timed, any wait may be a long one."""
        return standing.load >= LONGEST_QUEUE or standing.load * (self._time_s or CONTACT_S) >= CONTACT_S

    def _stalest(self, barred: Container[str]) -> Standing | None:
        idle = [s for s in self._roster.offered if not (s.load or s.benched_until or s.server in barred)]
        stalest = min(idle, key=last_used, default=None)
        return stalest if stalest and self._is_stale(stalest) else None

    def _is_stale(self, standing: Standing) -> bool:
        return standing.used_at + self._probe_tasks // 2 < self._roster.tasks

    def _shortlist(self, cell: int | None, barred: Container[str]) -> list[Standing]:
        """The servers in use, and perhaps one from the reserve."""
        roster = self._roster
        if not roster.reserve:
            return roster.in_use
        newcomer = self._newcomers.get(cell)
        if cell not in self._newcomers or (newcomer and newcomer.server in barred):
            newcomer = self._newcomers[cell] = self._newcomer(cell, barred)
        return [*roster.in_use, newcomer] if newcomer else roster.in_use

    def _newcomer(self, cell: int | None, barred: Container[str]) -> Standing | None:
        """The best of the reserve. Hope speaks for it only as often as first contacts are allowed."""
        roster = self._roster
        hopeful = roster.may_contact()
        newcomer, highest = None, -math.inf
        for standing in roster.reserve:
            if standing.server not in barred:
                mean, _, hope = self._estimate(standing.server, cell)
                if mean + hopeful * hope > highest:
                    newcomer, highest = standing, mean + hopeful * hope
        if hopeful:
            return newcomer
        rivals = (self._estimate(s.server, cell) for s in roster.in_use if s.server not in barred)
        return newcomer if all(highest > mean + hope + MARGIN for mean, _, hope in rivals) else None

    def _rank(self, standings: list[Standing], cell: int | None, barred: Container[str]) -> Ranking:
        """Each server's value when it has no load: 0 if it may be the best, and its true shortfall if far from it."""
        estimates = [(self._estimate(s.server, cell), s) for s in standings if s.server not in barred]
        floor = top = -math.inf
        for (mean, doubt, _), _ in estimates:
            if mean - doubt > floor:
                floor, top = mean - doubt, mean
        floor -= 2 * MARGIN
        ranking = []
        for (mean, doubt, hope), standing in estimates:
            value = TIE_BREAK * (mean + hope)
            if mean + doubt < floor:
                value -= min(top - mean, STEEPNESS * (floor - mean - doubt))
            ranking.append((value, standing))
        return ranking

    def _best(self, ranking: Ranking) -> Standing | None:
        best, highest = None, -math.inf
        for value, standing in ranking:
            if value > highest:
                loaded = value - self._slope * math.log1p(standing.load) if standing.load else value
                if loaded > highest:
                    best, highest = standing, loaded
        return best
