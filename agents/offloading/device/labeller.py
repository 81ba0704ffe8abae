"""A device's privacy boundary. A context's cell comes in, and only a charged, noised label goes out."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from hushmatch.agents.offloading.device.config import DeviceConfig
from hushmatch.agents.runtime.ledger import Ledger
from hushmatch.agents.runtime.store import Store
from hushmatch.mechanisms.budget import Budget
from hushmatch.mechanisms.labels import Channel, release_point
from hushmatch.mechanisms.noise import Noise, to_milli
from hushmatch.protocol import limits
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.offloading.messages import LAPLACE_TABLE, NO_TABLE, Table, TableRequest
from hushmatch.protocol.output import Output
from hushmatch.protocol.records import Record
from hushmatch.protocol.sessions.tallies import OwnTally, Totals
from hushmatch.protocol.values import Released, Secret

Label = tuple[bytes, Released]
NO_LABEL: Label = NO_TABLE, Released(0)

TABLE_LIFE_S = 60.0
USES_BEFORE_REFRESH = 16  # Otherwise a large fleet would download a table for nearly every request.
AFTER_REFUSAL_S = 2.0


class Spent(NamedTuple):
    spent_milli: int = 0
    releases: int = 0
    last_at_s: float = 0.0
    last_cost_milli: int = 0


SPENT = Record("device", "budget", Spent)
LAST_LABEL = Record("device", "label", tuple[bytes, Released])


@dataclass(slots=True)
class HeldTable:
    """`channel` is None if the table was refused."""

    id: bytes
    edition: int
    channel: Channel | None
    good_until: float
    uses: int = 0


def budget_of(config: DeviceConfig, store: Store | None) -> Budget:
    cost = to_milli(config.epsilon) + to_milli(config.outcome_epsilon)
    spent = (store.load(SPENT) if store else None) or Spent()
    return replace(
        Budget.of(cost, config.daily_budget, config.lifetime_budget, config.context is not None), **spent._asdict()
    )


class Labeller:
    def __init__(
        self,
        config: DeviceConfig,
        store: Store,
        ledger: Ledger,
        noise: Noise,
        tally: OwnTally,
        out: Output,
        ask: Callable[[TableRequest], None],
    ) -> None:
        self.grid = config.grid()
        self.budget = budget_of(config, store)
        self.bidding = False
        self.psi = round(100 * config.psi)
        self._epsilon_milli = to_milli(config.epsilon)
        self._store, self._ledger, self._noise, self._ask = store, ledger, noise, ask
        self.last = store.load(LAST_LABEL) or NO_LABEL
        self._tables: dict[str, HeldTable] = {}
        self._asked_at: dict[str, float] = {}
        self._released: Counter[Label] = Counter()
        self._tally, self._out = tally, out
        self._state_the_tally()

    def is_due(self, clock_s: float) -> bool:
        return not self.budget.wait_s(clock_s)

    def is_ready(self, kind: str, now: float) -> bool:
        """Whether `release` can answer now. If not, the table is asked for."""
        if self.bidding or ((table := self._tables.get(kind)) and now <= table.good_until):
            return True
        self._request(kind, now)
        return False

    def release(self, kind: str, cell: Secret[int], clock_s: float) -> Label | None:
        """A fresh label, or None if none is due or the table was refused."""
        if self.bidding:
            if not self.budget.spend(clock_s):
                return None
            label = LAPLACE_TABLE, release_point(self.grid.centre(cell), self._epsilon_milli, self._noise)
        else:
            table = self._tables[kind]
            if table.channel is None or not self.budget.spend(clock_s):
                return None
            table.uses += 1
            label = table.id, table.channel.release(cell, self._noise)
        self._released[label] += 1
        self.last = label
        return label

    def charge(self) -> None:
        """Store this turn's releases. The driver sends nothing until that has been committed."""
        if released := self._released:
            budget = self.budget
            detail = [[*label, count] for label, count in released.items()]
            self._ledger.release("label", budget.cost_milli, detail, released.total())
            self._save()
            self._store.save(LAST_LABEL, self.last)
            self._released = Counter()

    def catch_up(self, totals: Totals, now: float) -> None:
        """Count releases that the manager knows of and the store does not, as if they had just been made."""
        budget, spent_milli, releases = self.budget, totals.get("epsilon", 0), totals.get("releases", 0)
        if (missing_milli := spent_milli - budget.spent_milli) > 0:
            count = max(1, releases - budget.releases)
            self._ledger.release("forgotten", math.ceil(missing_milli / count), None, count)
            budget.spent_milli, budget.releases = spent_milli, budget.releases + count
            budget.last_at_s = self._ledger.clock.now_s()
            self._save()
            text = "has a store that is out of date; it counts the ε = %g that its manager says it has also spent"
            self._out.warn("tally", text, missing_milli / 1000)

    def take(self, table: Table, now: float) -> None:
        if self._asked_at.pop(table.kind, None) is None:
            return
        self._tables[table.kind] = HeldTable(NO_TABLE, table.edition, None, now + AFTER_REFUSAL_S)
        if table.shape != self.grid.shape or table.id in (NO_TABLE, LAPLACE_TABLE):
            raise Violation("table", "the table is for another grid than the one in this device's config")
        channel = Channel(table.weights, self.grid.shape, self._epsilon_milli)
        self._tables[table.kind] = HeldTable(table.id, table.edition, channel, now + TABLE_LIFE_S)

    def note_edition(self, kind: str, edition: int, now: float) -> None:
        table = self._tables.get(kind)
        if table and table.edition != edition and table.uses >= USES_BEFORE_REFRESH:
            self._request(kind, now)

    def start_session(self, bidding: bool) -> None:
        self.bidding = bidding
        self._asked_at.clear()

    def _save(self) -> None:
        budget = self.budget
        self._store.save(SPENT, Spent(budget.spent_milli, budget.releases, budget.last_at_s, budget.cost_milli))
        self._state_the_tally()

    def _state_the_tally(self) -> None:
        if self.budget.is_spaced or math.isfinite(self.budget.lifetime_milli):
            self._tally.state("epsilon", self.budget.spent_milli)
            self._tally.state("releases", self.budget.releases)

    def _request(self, kind: str, now: float) -> None:
        if now - self._asked_at.get(kind, -math.inf) >= limits.RESEND_S / 4:
            if len(self._asked_at) > limits.MAX_KINDS:
                self._asked_at.clear()
            self._asked_at[kind] = now
            self._ask(TableRequest(kind=kind, epsilon=self._epsilon_milli, psi=self.psi))
