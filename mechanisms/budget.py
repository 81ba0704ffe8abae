"""When an agent may release. No budget looks at the secret."""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from hushmatch.mechanisms.noise import cap_to_milli

DAY_S = 86400.0
DEFAULT_LIFETIME_BUDGET = 12.0


def lifetime_cap(daily_budget: float, lifetime_budget: float | None, fixed: bool) -> float:
    """A device's cap. A moving one with no daily limit is in the paper's setting: each request is ε-private alone."""
    if lifetime_budget is not None:
        return lifetime_budget
    return math.inf if math.isinf(daily_budget) and not fixed else DEFAULT_LIFETIME_BUDGET


@dataclass(slots=True)
class Budget:
    """Spaces a device's releases, so that no 24 hours hold more than its daily budget.

    Times are seconds on a clock that runs only while the machine is up. Amounts are thousandths of ε.
    """

    cost_milli: int
    daily_milli: float
    lifetime_milli: float
    slowing: bool  # Each gap doubles, so that a few releases last long.
    spent_milli: int = 0
    releases: int = 0
    last_at_s: float = 0.0
    last_cost_milli: int = 0

    @classmethod
    def of(cls, cost_milli: int, daily_budget: float, lifetime_budget: float | None, fixed: bool) -> Budget:
        """A new device's, from the keys of its config. `fixed` says whether that holds its context."""
        cap_milli = cap_to_milli(lifetime_cap(daily_budget, lifetime_budget, fixed))
        return cls(cost_milli, cap_to_milli(daily_budget), cap_milli, slowing=fixed or lifetime_budget is None)

    @property
    def is_spaced(self) -> bool:
        return math.isfinite(self.daily_milli)

    @property
    def gap_s(self) -> float:
        """The wait after the last release. If ε has been lowered since, that release is still paid off in full."""
        if not self.is_spaced:
            return 0.0
        per_day = self.daily_milli // max(self.cost_milli, self.last_cost_milli)
        return DAY_S / max(1, per_day) * (2.0 ** min(self.releases - 1, 40) if self.slowing else 1)

    def wait_s(self, now_s: float) -> float:
        """How long until the next release; infinite if there will be none."""
        if self.cost_milli > self.daily_milli or self.spent_milli + self.cost_milli > self.lifetime_milli:
            return math.inf
        return max(0.0, self.last_at_s + self.gap_s - now_s) if self.releases else 0.0

    def spend(self, now_s: float) -> bool:
        """Charge for a release if one is due."""
        if self.wait_s(now_s):
            return False
        self.spent_milli += self.cost_milli
        self.releases += 1
        self.last_at_s, self.last_cost_milli = now_s, self.cost_milli
        return True


class RollingBudget:
    """For releases whose ε and timing a program chooses: no 24 hours hold more than the daily budget.

    `recent` gives the time and cost of each release of the last 24 hours, oldest first.
    """

    def __init__(
        self, daily_milli: float, lifetime_milli: float, spent_milli: int, recent: Iterable[tuple[float, int]]
    ) -> None:
        self.daily_milli, self.lifetime_milli, self.spent_milli = daily_milli, lifetime_milli, spent_milli
        self._recent = deque(recent)
        self._recent_milli = sum(cost_milli for _, cost_milli in self._recent)

    def wait_s(self, cost_milli: int, now_s: float) -> float:
        """How long until a release of this cost is allowed; infinite if it never will be."""
        if cost_milli > self.daily_milli or self.spent_milli + cost_milli > self.lifetime_milli:
            return math.inf
        while self._recent and self._recent[0][0] + DAY_S <= now_s:
            self._recent_milli -= self._recent.popleft()[1]
        over_milli, wait_s = self._recent_milli + cost_milli - self.daily_milli, 0.0
        for at_s, earlier_milli in self._recent:
            if over_milli <= 0:
                break
            over_milli, wait_s = over_milli - earlier_milli, at_s + DAY_S - now_s
        return wait_s

    def spend(self, cost_milli: int, now_s: float) -> None:
        self.spent_milli += cost_milli
        if math.isfinite(self.daily_milli):
            self._recent.append((now_s, cost_milli))
            self._recent_milli += cost_milli
