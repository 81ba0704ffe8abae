"""An agent's privacy boundary. A raw number comes in, and only a charged, noised one goes out."""

import math
from itertools import takewhile

from hushmatch.agents.custom.config import CustomConfig
from hushmatch.agents.errors import BudgetExhausted
from hushmatch.agents.runtime.ledger import Ledger
from hushmatch.agents.runtime.store import Store
from hushmatch.mechanisms.budget import DAY_S, RollingBudget
from hushmatch.mechanisms.noise import Noise, cap_to_milli, noised_in_range
from hushmatch.protocol.values import Secret


class Releases:
    def __init__(self, config: CustomConfig, ledger: Ledger, store: Store, noise: Noise) -> None:
        self._config, self._ledger, self._store, self._noise = config, ledger, store, noise
        daily_milli, lifetime_milli = cap_to_milli(config.daily_budget), cap_to_milli(config.lifetime_budget)
        since_s = ledger.clock.now_s() - DAY_S if math.isfinite(daily_milli) else math.inf
        recent = [
            (row.clock_s, row.epsilon_milli) for row in takewhile(lambda r: r.clock_s > since_s, ledger.releases())
        ]
        self._budget = RollingBudget(daily_milli, lifetime_milli, ledger.totals.epsilon_milli, reversed(recent))

    def release(self, value: Secret[float], low: float, high: float, epsilon_milli: int) -> float:
        """The program may send the result by any means, so its charge is synced before it is returned."""
        now_s = self._ledger.clock.now_s()
        if wait_s := self._budget.wait_s(epsilon_milli, now_s):
            raise BudgetExhausted(self._refusal(epsilon_milli, wait_s))
        noised = noised_in_range(value, low, high, epsilon_milli, self._noise)
        self._budget.spend(epsilon_milli, now_s)
        self._ledger.release("value", epsilon_milli, {"low": low, "high": high, "value": noised})
        self._store.commit()
        return noised

    def _refusal(self, epsilon_milli: int, wait_s: float) -> str:
        config, budget = self._config, self._budget
        release = f"a release at ε = {epsilon_milli / 1000:g} would pass"
        if budget.spent_milli + epsilon_milli > budget.lifetime_milli:
            spent = budget.spent_milli / 1000
            return f"{release} the lifetime_budget of {config.lifetime_budget:g} in {config.source}; {spent:g} is spent"
        when = "" if math.isinf(wait_s) else f"; it is allowed after {wait_s / 3600:.1f} h more of uptime"
        return f"{release} the daily_budget of {config.daily_budget:g} in {config.source}{when}"
