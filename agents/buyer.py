"""The buyer: publishes tasks, checks each matching, stores deliveries, and hands each one over once."""

import math
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Mapping
from typing import Any

import numpy as np

from hushmatch.agents import user_code
from hushmatch.agents.config import BuyerConfig
from hushmatch.agents.config_file import ConfigSource
from hushmatch.agents.delivery import Delivery
from hushmatch.agents.host import Host
from hushmatch.agents.ledger import ROUNDS_PER_HISTORY
from hushmatch.agents.purchases import SLOW_S, UNMATCHED_S, WINDOW_ROUNDS, Bench, Key, Match, Purchase, Stream
from hushmatch.agents.ranking import Ranking
from hushmatch.agents.store import Urgency
from hushmatch.agents.task import Task
from hushmatch.agents.trade_records import body_of, market_of
from hushmatch.agents.user_code import Function
from hushmatch.agents.voter import Voter
from hushmatch.mechanisms.noise import quantise
from hushmatch.mechanisms.policies import TRADE_POLICIES
from hushmatch.mechanisms.trade_policy import TradePolicy, TradeSetting
from hushmatch.protocol import limits, transfer
from hushmatch.protocol.envelope import Envelope, Peer
from hushmatch.protocol.errors import HushmatchError, Violation
from hushmatch.protocol.messages import Call, Chunk, Header, Notice, Proposal, View
from hushmatch.protocol.trading import Deliver, Demand, Listing, Receipt
from hushmatch.protocol.values import Secret, pack

Share = list[tuple[Listing, str]]

TICK_S = 0.25
AFTER_OUTAGE_S = 10.0  # sellers get this long to resend before a delivery counts as missing


class Buyer(Voter[BuyerConfig, Demand, Share]):
    role = "buyer"
    _interrupted: list[tuple[Key, Any]]

    def __init__(self, config: ConfigSource, *, host: Host | None = None) -> None:
        super().__init__(config, host=host)
        self._policy = user_code.policy_class(self.config, self.config.policy, TRADE_POLICIES, TradePolicy)

    async def buy(self, *tasks: Task | str, score: Function | None = None) -> AsyncIterator[Delivery]:
        """Trade for as long as this is iterated, or until every task has reached its `max_spend`.

        `score` rates each delivery's bytes, from 0 to 1. Without it, call `Delivery.rate` at any time.
        """
        self.check_running()
        stream = Stream()
        purchases = self._open(stream, [Task(task) if isinstance(task, str) else task for task in tasks])
        try:
            while purchases := [p for p in purchases if p.stream is stream and not p.is_over()]:
                self.check_running()
                if stream.refused:
                    raise HushmatchError("the zone has no room for these tasks; list fewer, or use shorter params")
                if not (ready := sorted((p for p in purchases if p.stored), key=lambda p: p.stored[0])):
                    stream.changed.clear()
                    await stream.changed.wait()
                for purchase in ready:
                    if purchase.stream is stream and (handed := await self._hand_over(purchase, score)):
                        self._in_hand[handed._key] = stream
                        yield handed
                        self.check_running()
                        self._let_go([handed._key])
        finally:
            stream.ended = True
            for purchase in self._purchases.values():
                if purchase.stream is stream:
                    purchase.stream, self._tasks_changed = None, True
            self.wake()

    def spent(self, task: Task | str) -> float:
        """What a task has cost over its life, counting deliveries that are still awaited."""
        purchase = self._purchases.get((Task(task) if isinstance(task, str) else task).listing.id)
        return purchase.spent / limits.PRICE_SCALE if purchase else 0.0

    def interrupted(self) -> list[Delivery]:
        """Deliveries that the program had in hand when it last failed. Deal with them before the next `buy`."""
        self.check_running()
        found, self._interrupted = self._interrupted, []
        deliveries = [
            self._delivery(key, Task(name, params), price, rated) for key, (name, params, price, rated) in found
        ]
        self._in_hand |= {key: Stream(ended=True) for key, _ in found}
        return deliveries

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None and self.running:
            self._let_go(list(self._in_hand))
        await super().__aexit__(kind, error, traceback)

    def take_score(self, key: Key, score: Secret[int]) -> None:
        """Use a delivery's score, and store in the same commit that it has had one."""
        self.ranking.score(key[1], key[2], score)
        if key in self._in_hand:
            self.store.put("in hand", key, (*self.store.get("in hand", key)[:-1], True))

    async def score_with(self, scorer: Function, data: bytes) -> float:
        """Run a scorer. If it fails the score is 0, and nothing else about the buyer changes."""
        try:
            return float(await self.workers.call(scorer, data))
        except Exception as error:
            self.warn("scorer", "has a scorer that failed, which counts as 0: %s", user_code.describe(error))
            return 0.0

    def restore(self) -> None:
        super().restore()
        store = self.store
        setting = TradeSetting(self.config.epsilon, np.random.default_rng(self.host.number(64)), self.noise)
        self.ranking = Ranking(self._policy(setting), self.config.policy, store, self.ledger)
        self._purchases = defaultdict(Purchase, {id: Purchase(*fields) for id, fields in store.items("purchases")})
        self._matches: dict[Key, Match] = {
            key: Match(name, price, within_s, self.now) for key, (name, price, within_s) in store.items("matches")
        }
        for _, task, _ in self._matches:
            self._purchases[task].awaited += 1
        self._arrivals = 0
        for key, (self._arrivals, _) in sorted(store.items("stored"), key=lambda item: item[1]):
            self._purchases[key[1]].stored.append((self._arrivals, key))
        self._interrupted = store.items("in hand")
        self._in_hand: dict[Key, Stream] = {}  # kept until the program shows that it is done with them
        self._newest = Stream()
        self._downloads = transfer.Downloads[Peer](self.send)
        self._fetching: dict[tuple[Peer, int], Key] = {}
        self._receipts: defaultdict[Peer, Receipt] = defaultdict(lambda: Receipt(stored=[], refused=[]))
        self._just_stored: set[Key] = set()
        self._bench = Bench()
        self._sellers: list[str] = []
        self._shunned: tuple[set[str], set[tuple[str, str]]] = (set(), set())
        self._tasks_changed = True

    # The program's side

    def _open(self, stream: Stream, tasks: list[Task]) -> list[Purchase]:
        ids = {task.listing.id for task in tasks}
        if not tasks or len(ids) != len(tasks):
            raise ValueError("buy needs at least one task, and no two with the same name and params")
        if len(ids | {id for id, p in self._purchases.items() if p.stream}) > limits.MAX_TASKS:
            raise ValueError(f"a buyer has at most {limits.MAX_TASKS} tasks at a time")
        if sum(len(pack(task.listing)) for task in tasks) > limits.MAX_LISTED_BYTES:
            raise ValueError(f"tasks and their params may fill {limits.MAX_LISTED_BYTES:,} bytes in all")
        self._let_go([key for key, holder in self._in_hand.items() if holder.ended])
        self._newest = stream
        purchases = [self._purchases[task.listing.id] for task in tasks]
        for purchase, task in zip(purchases, tasks, strict=True):
            if purchase.stream:  # the later call takes the task over
                purchase.stream.changed.set()
            purchase.task, purchase.stream, purchase.unmatched_since = task, stream, self.loop.time()
            if purchase.is_over():
                self.warn(f"spent {task.name}", "has spent the max_spend of %r, which covers its whole life", task.name)
            purchase.due_s = min(purchase.due_s, self.ledger.clock.now_s() + task.every_s)
        self._tasks_changed = True
        self.wake()
        return purchases

    async def _hand_over(self, purchase: Purchase, score: Function | None) -> Delivery | None:
        if not (purchase.stored and (task := purchase.task)):
            return None
        first = purchase.stored[0]
        key = first[1]
        delivery = self._delivery(key, task, self.store.get("stored", key)[1], rated=score is not None)
        value = await self.score_with(score, delivery.data) if score else None
        await self.stored()
        if not purchase.stored or purchase.stored[0] != first:
            return None
        # Nothing may be awaited between here and the yield: a caller cancelled in between would never see it.
        purchase.stored.popleft()
        if score:
            self.take_score(key, quantise(value))
        self.store.delete("stored", key)
        self.store.put("in hand", key, (task.name, dict(task.params), task.listing.price, score is not None))
        self.commit_or_fail()
        return delivery

    def _delivery(self, key: Key, task: Task, price: int, rated: bool) -> Delivery:
        data, round = self.store.get("data", key), key[0] % ROUNDS_PER_HISTORY
        return Delivery(data, key[2], task, round, price / limits.PRICE_SCALE, self, key, rated)

    def _let_go(self, keys: list[Key]) -> None:
        for key in keys:
            self._in_hand.pop(key, None)
            self.store.delete("in hand", key, Urgency.WRITTEN)
            self.store.delete("data", key, Urgency.WRITTEN)
        self.wake()

    # The platform's side

    def on_notice(self, envelope: Envelope, notice: Notice) -> None:
        super().on_notice(envelope, notice)
        if notice.code == "full":
            self._newest.refused = True
            self._newest.changed.set()

    def viewed(self, view: View) -> None:
        if view.sellers != self._sellers:
            self._sellers, self._tasks_changed = list(dict.fromkeys(view.sellers)), True

    def free(self) -> dict[str, int]:
        clock_s = self.ledger.clock.now_s()
        return (
            {task.id: self._purchases[task.id].allowed(clock_s) for task in self.standing.tasks}
            if self.standing
            else {}
        )

    def before_ack(self) -> None:
        self._rank()

    def on_call(self, envelope: Envelope, call: Call) -> None:
        self._rank()
        super().on_call(envelope, call)

    def _rank(self) -> bool:
        """Publish the tasks and rankings if they have changed."""
        forced, self._tasks_changed = self._tasks_changed, False
        tasks = [p.task.listing for p in self._purchases.values() if p.task and p.stream]
        rankings = self.ranking.rank([task.id for task in tasks], self._sellers, only_if_changed=not forced)
        if rankings is None:
            return False
        benched, behind = self._shunned
        if benched or behind:
            rankings = [
                [n for n in ranking if self._sellers[n] not in benched and (task.id, self._sellers[n]) not in behind]
                for task, ranking in zip(tasks, rankings, strict=True)
            ]
        old = self.standing
        if old and (old.rankings, old.sellers, old.tasks) == (rankings, self._sellers, tasks):
            return False
        self.stand(Demand(version=0, tasks=tasks, sellers=self._sellers, rankings=rankings))
        return True

    def check(self, proposal: Proposal) -> tuple[Share, Mapping[str, int]] | None:
        market = market_of(proposal)
        places = [place for place, buyer in enumerate(market.roster.buyers) if buyer.buyer == self.name]
        if not places:
            return None
        body, published = body_of(market, proposal), market.roster.buyers[places[0]]
        demand = next(
            (
                d
                for d in self.recent_inputs()
                if d.tasks == published.tasks and d.commitment() == body.rankings[places[0]]
            ),
            None,
        )
        if demand is None or len(places) > 1 or published.credential != self.codec.credential:
            raise Violation("input", "the record does not hold this buyer's tasks and rankings")
        first = sum(len(buyer.tasks) for buyer in market.roster.buyers[: places[0]])
        wants = body.wants[first : first + len(demand.tasks)]
        if not any(
            [min(t.sellers, free.get(t.id, 0)) for t in demand.tasks] == wants for free in self.recent_allowances()
        ):
            raise Violation("input", "the record does not hold what this buyer's tasks want")
        share, taken = [], {}
        for number, (listing, choices) in enumerate(zip(demand.tasks, market.choices(demand), strict=True), first):
            market.check_task(body, number, choices)
            if matched := body.matches[number]:
                if len(matched) > self._purchases[listing.id].affordable(listing.price):
                    raise Violation("outcome", "the matching would take a task past its max_spend")
                share += [(listing, market.roster.sellers[seller]) for seller in matched]
                taken[listing.id] = len(matched)
        return share, taken

    def act(self, header: Header, share: Share, signed_commit: bytes) -> None:
        clock_s = self.ledger.clock.save() if share else 0.0
        for listing, seller in share:
            purchase = self._purchases[listing.id]
            if not purchase.affordable(listing.price):  # a commit that came very late
                continue
            key = self.lifelong(header.round), listing.id, seller
            fields = listing.name, listing.price, listing.deliver_ms / 1000
            self._matches[key] = Match(*fields, self.now)
            self.store.put("matches", key, fields, Urgency.WRITTEN)
            purchase.awaited, purchase.unmatched_since = purchase.awaited + 1, math.inf
            purchase.spent += listing.price
            if purchase.task and (every_s := purchase.task.every_s) and purchase.due_s <= clock_s:
                purchase.due_s = every_s + (purchase.due_s if 0 < clock_s - purchase.due_s < every_s / 2 else clock_s)
                self.tick_in(purchase.due_s - clock_s)
            if listing.price or purchase.due_s:
                self.store.put("purchases", listing.id, (purchase.spent, purchase.due_s), Urgency.WRITTEN)
        if share:
            self.ranking.next_round()
            self.tick_in(TICK_S)

    # The sellers' side

    def on_deliver(self, envelope: Envelope, deliver: Deliver) -> None:
        seller = envelope.sender
        key = self.lifelong(self.settle(deliver.commit).round), deliver.task, seller.name
        if key not in self._matches:
            query = "SELECT 1 FROM receipts WHERE round = ? AND item = ? AND party = ?"
            receipt = self._receipts[seller]
            stored = key in self._just_stored or any(self.store.query(query, *key))
            (receipt.stored if stored else receipt.refused).append(deliver.id)
        elif deliver.failed:
            self._miss(key)
            self._receipts[seller].refused.append(deliver.id)
        elif transfer.is_whole(deliver.size, deliver.data):
            self._store(seller, deliver.id, key, deliver.data)
        elif key not in self._fetching.values() and (seller, deliver.id) not in self._fetching:
            self._fetching[seller, deliver.id] = key
            self._downloads.start(seller, deliver.id, deliver.size, self.now)
        self.tick_in(TICK_S)

    def on_chunk(self, envelope: Envelope, chunk: Chunk) -> None:
        if (data := self._downloads.receive(envelope.sender, chunk, self.now)) is not None:
            self._store(envelope.sender, chunk.id, self._fetching[envelope.sender, chunk.id], data)

    def _store(self, seller: Peer, id: int, key: Key, data: bytes) -> None:
        match, purchase = self._close_match(key)
        self._arrivals += 1
        self.store.put("data", key, data, Urgency.WRITTEN)  # synced by its hand-over or its receipt, whichever is first
        self.store.put("stored", key, (self._arrivals, match.price), Urgency.WRITTEN)
        self.ledger.receipt(key[0], seller.name, key[1], match.name, 1, match.price)
        purchase.stored.append((self._arrivals, key))
        self._receipts[seller].stored.append(id)
        self._just_stored.add(key)
        self.once_stored(self._just_stored.clear)
        self._bench.forgive(seller.name)
        self.counters["deliveries"] += 1

    def _miss(self, key: Key) -> None:
        match, purchase = self._close_match(key)
        purchase.spent -= match.price
        self.store.put("purchases", key[1], (purchase.spent, purchase.due_s))
        self.take_score(key, quantise(0))
        self.counters["missing_deliveries"] += 1

    def _close_match(self, key: Key) -> tuple[Match, Purchase]:
        match, purchase = self._matches.pop(key), self._purchases[key[1]]
        self.store.delete("matches", key, Urgency.WRITTEN)
        purchase.awaited -= 1
        if match.slow:
            purchase.slow -= Counter([key[2]])
        if purchase.stream:
            purchase.stream.changed.set()
        for fetch in [fetch for fetch, fetched in self._fetching.items() if fetched == key]:
            del self._fetching[fetch]
            self._downloads.cancel(*fetch, self.now)
        return match, purchase

    # Time

    def tick(self) -> None:
        self._downloads.retry(self.now)
        self._send_receipts()
        self._expire()
        behind = {(id, s) for id, p in self._purchases.items() for s, count in p.slow.items() if count >= WINDOW_ROUNDS}
        if (shunned := (self._bench.sitting(self.now), behind)) != self._shunned:
            self._shunned, self._tasks_changed = shunned, True
        self._rank()
        super().tick()
        clock_s = self.ledger.clock.now_s()
        for p in self._purchases.values():
            if self.now - p.unmatched_since > UNMATCHED_S and p.task and p.allowed(clock_s):
                p.unmatched_since = math.inf
                self.warn(f"unmatched {p.task.name}", "is still waiting for a seller of %r at its price", p.task.name)
        due_s = min((p.due_s for p in self._purchases.values() if p.stream and p.due_s > clock_s), default=math.inf)
        self.tick_in(min(TICK_S if self._matches else math.inf, due_s - clock_s + 1e-4))

    def _expire(self) -> None:
        steady = not self.link_problem and self.now - self.steady_since > AFTER_OUTAGE_S
        for key, match in list(self._matches.items()):
            age_s, seller = self.now - match.matched_at, key[2]
            if age_s > match.within_s and steady:
                self._miss(key)
                if bench_s := self._bench.add(seller, self.now, match.within_s):
                    self.warn(
                        f"missing {seller}",
                        "leaves %s out for %.0f s: it did not deliver round %d",
                        seller,
                        bench_s,
                        key[0] % ROUNDS_PER_HISTORY,
                    )
            elif age_s > SLOW_S and not match.slow:
                match.slow = True
                self._purchases[key[1]].slow[seller] += 1

    def _send_receipts(self) -> None:
        while self._receipts:
            self.ledger.clock.save(Urgency.SYNCED)
            self.send(*self._receipts.popitem())

    def step(self) -> None:
        if self._tasks_changed and self._rank():
            self.beat()
        elif not any(self._allowance.free.values()) or not self._matches:
            self.update_allowance()
        if self.leaving:
            self._send_receipts()

    def busy(self) -> bool:
        return any(self.loop.time() - match.matched_at < TICK_S for match in self._matches.values())

    def abort(self, error: BaseException) -> bool:
        streams = [purchase.stream for purchase in self._purchases.values() if purchase.stream]
        for stream in streams:
            stream.changed.set()
        return bool(streams)
