"""The durable account of what an agent has released, and of what it owes or is owed."""

import math
from dataclasses import astuple, dataclass

from hushmatch.agents.host import Host
from hushmatch.agents.store import Store, Urgency
from hushmatch.protocol.values import pack

ROUNDS_PER_HISTORY = 2**48  # a coordinator with a new key counts from 1 again, so a buyer stores which history it means


class Clock:
    """Seconds of the machine's uptime, summed over its boots. Setting the wall clock does not move it.

    Uptime since the last reading is at least the difference, or the whole new uptime if that is less than the old.
    Both hold whether or not the machine has rebooted, so this clock may run slow but never fast.
    """

    def __init__(self, store: Store, host: Host) -> None:
        self._store, self._host = store, host
        total_s, then_s = store.get("agent", "clock", (0.0, host.uptime_s()))
        self._offset_s: float = total_s - (then_s if host.uptime_s() >= then_s else 0)

    def now_s(self) -> float:
        return self._offset_s + self._host.uptime_s()

    def save(self, urgency: Urgency = Urgency.LAZY) -> float:
        """Store the clock along with whatever refers to its reading, which is returned."""
        uptime_s = self._host.uptime_s()
        self._store.put("agent", "clock", (self._offset_s + uptime_s, uptime_s), urgency)
        return self._offset_s + uptime_s


@dataclass
class Totals:
    releases: int = 0
    epsilon_milli: int = 0  # summed over releases
    each: float = 0.0  # the most that any one secret has cost
    unbounded: bool = False  # a policy has been used whose cost has no limit over a life


class Ledger:
    def __init__(self, store: Store, host: Host) -> None:
        self.clock = Clock(store, host)
        self.totals = Totals(*store.get("agent", "totals", ()))
        self._store, self._host = store, host

    def release(self, what: str, epsilon_milli: int, detail: object, count: int = 1) -> None:
        """Charge for `count` releases. The charge reaches the disk before they are sent."""
        row = (self.clock.save(), self._host.wall_s(), what, count, epsilon_milli, pack(detail))
        self._store.execute("INSERT INTO releases VALUES (?, ?, ?, ?, ?, ?)", row)
        totals = self.totals
        totals.releases += count
        totals.epsilon_milli += count * epsilon_milli
        totals.each = max(totals.each, epsilon_milli / 1000)
        self._store.put("agent", "totals", (totals.releases, totals.epsilon_milli, totals.each, totals.unbounded))

    def unbounded(self, each: float = math.inf) -> None:
        """Note a policy that reuses secrets, and the most that one of them has cost so far."""
        if not self.totals.unbounded or each > self.totals.each:
            self.totals.unbounded, self.totals.each = True, max(self.totals.each, each)
            self._store.put("agent", "totals", astuple(self.totals))

    def receipt(self, round: int, party: str, item: str, name: str, count: int, price: int) -> None:
        """Note `count` tasks run on the server `item`, or deliveries for the task `item`, at `price` each."""
        row = (self._host.wall_s(), round, party, item, name, count, price)
        self._store.execute("INSERT INTO receipts VALUES (?, ?, ?, ?, ?, ?, ?)", row, Urgency.WRITTEN)
