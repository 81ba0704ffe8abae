"""When a device may release a fresh label. The schedule never looks at the context."""

import math
from dataclasses import dataclass

DAY_S = 86400.0


@dataclass(slots=True)
class Budget:
    """Spaces releases evenly, so that no 24 hours hold more than the daily budget and nothing carries over.

    Times are seconds on a clock that runs only while the machine is up. Amounts are thousandths of ε.
    """

    cost_milli: int
    daily_milli: float
    lifetime_milli: float
    slowing: bool  # a context that never changes gains nothing from regular releases, so each gap doubles
    spent_milli: int = 0
    releases: int = 0
    last_at_s: float = 0.0
    last_cost_milli: int = 0

    @property
    def gap_s(self) -> float:
        """The wait after the last release. If ε has been lowered since, that release is still paid off in full."""
        if math.isinf(self.daily_milli):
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
