"""The referee of the fault simulator. It judges by the wire, by what users' code sees, and by the stores at the end."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence, Set
from pathlib import Path

from hushmatch.agents import Delivery, Seller, Supplier, Task
from hushmatch.agents.custom.state import STATE
from hushmatch.agents.runtime.ledger import TOTALS, Totals
from hushmatch.agents.runtime.store import Store
from hushmatch.agents.trading.buyer.delivery import match_of
from hushmatch.broker.memory import MemoryBroker
from hushmatch.lab.audits.round_referee import RoundReferee
from hushmatch.lab.testbed import MemorySite
from hushmatch.protocol import limits
from hushmatch.protocol.offloading.messages import Report, Request, Requests, Tasks
from hushmatch.protocol.topics import BROADCAST
from hushmatch.protocol.trading.messages import Receipt
from hushmatch.protocol.values import unpack

ATTEMPTS = 2


class Broken(AssertionError):
    """A guarantee did not hold."""


def _key(delivery: Delivery) -> tuple[int, str, str]:
    match = match_of(delivery.id)
    assert match
    return match


class Referee:
    def __init__(self, site: MemorySite, edges: Sequence[MemoryBroker]) -> None:
        self.site, self.loop = site, asyncio.get_running_loop()
        self.results: Counter[str] = Counter()
        self.seen: set[tuple[int, str, str]] = set()
        self.calling = self.crashes = 0
        self.replies: dict[int, int] = {}
        self.stored: dict[str, bytes] = {}  # These tasks have been submitted, and not yet collected.
        self.failed: set[int] = set()
        self._released_milli = 0
        self.began_at: dict[bytes, float] = {}
        self._recovered: set[tuple[int, str, str]] = set()
        self._runs: defaultdict[bytes, list[tuple[str, int, float]]] = defaultdict(list)
        self._crashed_at: dict[str, float] = {}
        self.rounds = RoundReferee(site, self._require)
        self._requests: defaultdict[str, dict[bytes, Request]] = defaultdict(dict)
        self._lessons: defaultdict[str, set[tuple[str, int]]] = defaultdict(set)
        self._failures: set[tuple[str, bytes]] = set()
        self._reports: defaultdict[str, dict[bytes, Report]] = defaultdict(dict)
        self._receipted: set[tuple[str, int]] = set()
        self._broken: list[str] = []
        for broker in (site.broker, *edges):
            broker.taps.append(self._overhear)

    def _require(self, holds: object, guarantee: str) -> None:
        """Kept for the end, since an agent would swallow an error raised inside a handler."""
        if not holds:
            self._broken.append(guarantee)

    def _overhear(self, topic: str, payload: bytes) -> None:
        *_, recipient, role, sender = topic.split("/")
        relevant = recipient in (*BROADCAST, *BROADCAST.values()) or role in ("platform", "buyer", "device")
        heard = self.site.wiretap.open(topic, payload) if relevant and recipient != sender else None
        if not heard:
            return
        for message in heard.envelope.messages:
            self.rounds.overhear(sender, message)
            if isinstance(message, Report):
                known = self._reports[sender].setdefault(message.id, message)
                self._require(known == message, "a report was sent again with other noise")
            elif isinstance(message, Receipt):
                self._receipted.update((recipient, id) for id in message.stored)
            elif isinstance(message, Requests):
                for request in message.requests:
                    same = self._requests[sender].setdefault(request.id, request) == request
                    self._require(same, "a request was sent again under another label")
            elif isinstance(message, Tasks) and message.lesson:
                self._lessons[heard.sender].update((heard.recipient, id) for id in message.ids)

    def crashed(self, name: str) -> None:
        self.crashes += 1
        self._crashed_at[name] = self.loop.time()

    def ran(self, supplier: str, task: bytes, attempt: int) -> None:
        runs, now = self._runs[task], self.loop.time()
        for other, number, at in runs:
            was_lost = self._crashed_at.get(other, -1) >= at and number != attempt
            self._require(other != supplier or was_lost, "a supplier ran one task twice")
            excused = (
                now - self.began_at[task] >= limits.SILENT_POLLS * limits.RESEND_S
                or self._crashed_at.get(other, -1) >= at
                or (other, task) in self._failures
            )
            self._require(excused, "a task moved to a second supplier with no silence, crash or failure")
        runs.append((supplier, attempt, now))
        self._require(len(runs) <= ATTEMPTS, "more servers started a task than it had attempts")

    def handler_failed(self, supplier: str, task: bytes) -> None:
        self._failures.add((supplier, task))

    def offloaded(self, device: str, right: bool) -> None:
        self.results[device] += 1
        self._require(right, "an offload returned the wrong result")

    def saw(self, delivery: Delivery) -> None:
        key = _key(delivery)
        self._require(key not in self.seen, "a buyer saw one delivery twice")
        self._require(delivery.data.rstrip() == delivery.seller.encode(), "a delivery held the wrong data")
        self.seen.add(key)

    def recovered(self, delivery: Delivery) -> None:
        self._recovered.add(_key(delivery))

    def released(self, epsilon_milli: int) -> None:
        self._released_milli += epsilon_milli

    def replied(self, reading: int, count: int, right: bool) -> None:
        self.replies[reading] = count
        self._require(right, "an ask returned the wrong reply")

    def overlapped(self) -> None:
        self._require(False, "two of an agent's handlers ran at once")

    async def recovers(self, names: Set[str], within_s: float) -> None:
        results, seen, replies = Counter(self.results), len(self.seen), len(self.replies)
        devices = [name for name in self.site.machines if name.startswith("pi-")]
        await self._until(
            lambda: (
                all(self.results[name] > results[name] for name in devices)
                and len(self.seen) > seen
                and len(self.replies) > replies
                and self.site.agents.keys() == names
            ),
            within_s,
            "work did not resume after the faults ended",
        )

    async def settles(self, within_s: float) -> None:
        await self._until(
            lambda: not self.calling and set(self._owed()) <= self.seen | self._recovered,
            within_s,
            "a stored delivery was never handed over",
        )
        suppliers = [name for name, agent in self.site.agents.items() if isinstance(agent, Supplier)]
        await self._until(
            lambda: all(self.site.driver(name).parts.work.jobs.is_idle for name in suppliers),
            within_s,
            "a slot was never freed",
        )
        await self._until(lambda: not self.stored, within_s, "a stored task never ended")
        bought = set(self._receipt_ids("city"))
        await self._until(lambda: self._sellers_agree(bought), within_s, "a seller's receipts differ from its buyer's")
        await asyncio.sleep(limits.TAKE_OVER_S + 2 * limits.BEACON_S)  # Passes work with no manager at all.
        await self.rounds.each_keeps_one_leader(limits.TAKE_OVER_S)
        await self._until(self.rounds.standbys_are_up_to_date, within_s, "a standby lacks what its leader has learned")

    async def _until(self, holds: Callable[[], bool], within_s: float, guarantee: str) -> None:
        until = self.loop.time() + within_s
        while not holds():
            if self._broken or self.loop.time() > until:
                raise Broken(self._broken[0] if self._broken else guarantee)
            await asyncio.sleep(0.25)

    def _fresh(self, device: str) -> int:
        return sum(request.fresh for request in self._requests[device].values())

    def _store(self, name: str) -> Store:
        return Store(self.site.machines[name].database, Path(name))

    def _owed(self) -> list[tuple[int, str, str]]:
        return list(self._store("city").query("SELECT round, item, party FROM receipts"))

    def _receipt_ids(self, name: str) -> list[tuple[str, int]]:
        rows = self._store(name).query("SELECT party, lowest_id, id_bits FROM receipts")
        return [(party, low + n) for party, low, bits in rows for n in range(bits.bit_length()) if bits >> n & 1]

    def _sellers_agree(self, bought: set[tuple[str, int]]) -> bool:
        sellers = [name for name, agent in self.site.agents.items() if isinstance(agent, Seller)]
        sold = {(name, id) for name in sellers for _, id in self._receipt_ids(name)}
        return bought <= sold <= set(self._receipt_ids("city"))

    def _judge_the_tally(self, budget: float) -> None:
        state = {key: unpack(value) for key, value in self._store("tally").items(STATE)}
        changes = {int(key): counts for key, counts in state.items() if key != "readings"}
        self._require(all(len(counts) == 1 for counts in changes.values()), "a message changed the state twice")
        self._require(self.failed.isdisjoint(changes), "a handler that raised changed the state")
        kept = all(changes.get(reading) == [count] for reading, count in self.replies.items())
        self._require(kept and state.get("readings", 0) == len(changes), "a reply was sent, and its change was lost")
        charged_milli = (self._store("meter").load(TOTALS) or Totals()).epsilon_milli
        self._require(self._released_milli <= charged_milli, "a value was released, and its charge was lost")
        self._require(self._released_milli <= 1000 * budget, "an agent released past its budget")

    def judge(self, priced: Task, meter_budget: float) -> None:
        self._judge_the_tally(meter_budget)
        self.rounds.judge()
        for name in self.site.machines:
            ids = self._receipt_ids(name)
            self._require(len(set(ids)) == len(ids), "a task or a delivery has two receipts")
            charged = (self._store(name).load(TOTALS) or Totals()).releases
            self._require(
                len(self._lessons[name]) <= charged, "an outcome was learned from by label, and never paid for"
            )
            released = self._fresh(name) + sum(len(report.blocks) for report in self._reports[name].values())
            self._require(released <= charged, "a release was sent, and its charge was lost")
        owed = self._owed()
        self._require(len(set(owed)) == len(owed), "a delivery is owed for twice")
        self._require(len(self._receipted) <= len(owed), "a delivery was confirmed, then lost")
        self.judge_budgets(priced)

    def judge_budgets(self, priced: Task) -> None:
        self._require(max(map(self._fresh, ("pi-2", "pi-3"))) <= 1, "a device released ahead of its budget")
        spent = priced.price * sum(task == priced.listing.id for _, task, _ in self.seen | self._recovered)
        self._require(spent <= (priced.max_spend or 0), "a task passed its max_spend")
        if self._broken:
            raise Broken(self._broken[0])
