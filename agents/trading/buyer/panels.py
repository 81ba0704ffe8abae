"""Under `Agreement`, which of a task's readings are compared with each other, and when."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from hushmatch.agents.trading.buyer.purchases import MatchId
from hushmatch.agents.trading.task import Task

REFILL_S = 10.0  # A period's readings wait this long for an empty place to be matched.
SAME_PERIOD = 0.9  # Readings that arrive within this share of `every_s` may be of one period.


class Panel:
    """A round's readings are compared once none of them is awaited. Each `buy` has a panel for each of its tasks.

    Under `every_s`, later rounds fill a period's empty places, so their readings join those of its first round.
    A task that is bought once has one endless period. A panel never passes `sellers` that way, so that is still the
    most scores that one reading can move.
    """

    def __init__(self, task: Task) -> None:
        self.wait_s = math.inf  # After this long, `ready` may have another answer even if nothing has happened.
        self._places, self._period_s = task.sellers, math.inf if task.buys_once else SAME_PERIOD * task.every_s
        self._scored: dict[str, Any] = {}  # The latest period's readings, by seller, and when the first arrived.
        self._began_at = -math.inf
        self._short: tuple[list[MatchId], float] = [], 0.0

    def ready(
        self, arrived: Mapping[MatchId, float], due: Collection[int], can_refill: bool, wall_s: float, now: float
    ) -> list[MatchId]:
        """The readings to score now, if any. `arrived` has their wall times, and `due` the rounds still awaited."""
        self.wait_s = math.inf
        rounds: dict[int, list[MatchId]] = {round: [] for round in due}
        for match in arrived:
            rounds.setdefault(match.unique_round, []).append(match)
        if (first := min((round for round in rounds if round not in due), default=None)) is None:
            return []
        group = rounds[first]
        if not self._period_s:
            return group
        if not self._fits(group, self._scored, self._began_at, arrived):
            self._scored, self._began_at = {}, arrived[group[0]]
        left_s = self._began_at + self._period_s - wall_s
        for round in sorted(round for round in rounds if round != first):
            if len(present := [*self._scored, *(match.seller for match in group)]) >= self._places:
                return group
            if round in due:
                return self._after(left_s, group)
            if not self._fits(rounds[round], present, self._began_at, arrived):
                return group
            group = group + rounds[round]
        if len(self._scored) + len(group) >= self._places or not can_refill:
            return group
        if self._short[0] != group:
            self._short = group, now
        return self._after(min(left_s, self._short[1] + REFILL_S - now), group)

    def seat(self, readings: Mapping[str, Any]) -> dict[str, Any]:
        """These readings by seller, then any of the same period that have had their scores already."""
        seated = {**readings, **self._scored}
        if self._period_s:
            self._scored = seated
        return seated

    def _fits(
        self, matches: Sequence[MatchId], present: Collection[str], began_at: float, arrived: Mapping[MatchId, float]
    ) -> bool:
        return (
            0 < len(present) <= self._places - len(matches)
            and abs(arrived[matches[0]] - began_at) < self._period_s
            and not any(match.seller in present for match in matches)
        )

    def _after(self, wait_s: float, group: list[MatchId]) -> list[MatchId]:
        if wait_s < 0.001:
            return group
        self.wait_s = wait_s
        return []
