"""Hands each delivery to the program once, and has it scored once."""

import asyncio
import math
from collections import defaultdict
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Any

from hushmatch.agents.runtime.life import Life
from hushmatch.agents.runtime.payloads import Payload, encode
from hushmatch.agents.runtime.turns import Turns
from hushmatch.agents.trading.buyer.delivery import Delivery
from hushmatch.agents.trading.buyer.inbox import Inbox
from hushmatch.agents.trading.buyer.matches import Matches
from hushmatch.agents.trading.buyer.panels import Panel
from hushmatch.agents.trading.buyer.purchases import BuyCall, MatchId, Purchase, Purchases
from hushmatch.agents.trading.buyer.ranking import Ranking
from hushmatch.agents.trading.buyer.scorers import Scorer, Scoring
from hushmatch.agents.trading.task import Task
from hushmatch.mechanisms.noise import quantise
from hushmatch.protocol.errors import HushmatchError
from hushmatch.protocol.values import Secret

MOST_STALL_S = 0.05  # A program that works through a backlog without awaiting must not keep its buyer from voting.

Ready = tuple[Purchase, list[MatchId]]
"""The first of these deliveries is to be handed over, and all of them are to be scored with it."""


class Handover:
    def __init__(
        self,
        inbox: Inbox,
        purchases: Purchases,
        matches: Matches,
        ranking: Ranking,
        scoring: Scoring,
        life: Life,
        turns: Turns,
    ) -> None:
        self._inbox, self._purchases, self._matches, self._ranking = inbox, purchases, matches, ranking
        self._scoring, self._life, self._turns = scoring, life, turns
        for match, arrival in inbox.waiting.items():
            purchases.by_id[match.task].stored.append((arrival.number, match))
        self._interrupted = list(inbox.in_hand)
        self._holders: dict[MatchId, BuyCall] = {}

    def add(self, match: MatchId, datum: Payload, price: int) -> None:
        self._purchases.by_id[match.task].stored.append((self._inbox.add(match, datum, price), match))
        self._ranking.tried(match.task, match.seller)

    def take_score(self, match: MatchId, score: Secret[int]) -> None:
        """For a match that has ended with no delivery."""
        self._ranking.tried(match.task, match.seller)
        self._ranking.score(match.task, match.seller, score)

    def rate(self, match: MatchId, score: Secret[int]) -> None:
        """Use a delivery's first score, and store in the same commit that it has had one."""
        if self._inbox.take_rating(match):
            self._ranking.score(match.task, match.seller, score)

    async def deliveries(self, tasks: Sequence[Task], scorers: Mapping[str, Scorer]) -> AsyncGenerator[Delivery]:
        """`scorers` are by the id of the task, for those that have one."""
        self._life.check()
        call = BuyCall()
        purchases = self._purchases.open(call, tasks, self._turns.loop.time())
        panels = {t.listing.id: Panel(t) for t in tasks if (scorer := scorers.get(t.listing.id)) and scorer.compares}
        try:
            self._ranking.open(tasks, panels)
            self._let_go([match for match, holder in self._holders.items() if holder.ended])
            while purchases := [p for p in purchases if p.call is call and not p.is_over()]:
                self._life.check()
                if call.refused:
                    raise HushmatchError("the zone has no room for these tasks; list fewer, or use shorter params")
                ready, wait_s = self._ready(purchases, panels)
                if not ready:
                    await self._wait(call, wait_s)
                for purchase, group in ready:
                    scorer, panel = scorers.get(group[0].task), panels.get(group[0].task)
                    if purchase.call is call and (delivery := await self._hand_over(purchase, group, scorer, panel)):
                        self._holders[group[0]] = call
                        yield delivery
                        self._life.check()
                        self._let_go(group[:1])
        finally:
            self._purchases.close(call)
            if self._life.running:
                self._turns.soon()

    def interrupted(self) -> list[Delivery]:
        found, self._interrupted = self._interrupted, []
        self._holders |= {match: BuyCall(ended=True) for match in found}
        return [self._inbox.again(match) for match in found]

    def done_with_all(self) -> None:
        """The program has left the buyer's block with no error."""
        self._let_go(list(self._holders))

    def _ready(self, purchases: list[Purchase], panels: Mapping[str, Panel]) -> tuple[list[Ready], float]:
        """What each task can hand over now, in order of arrival, and how long it may be until time alone adds more."""
        waiting, ready, wait_s = self._inbox.waiting, [], math.inf
        due: defaultdict[str, set[int]] = defaultdict(set)
        for match in self._matches.awaited if panels else ():
            due[match.task].add(match.unique_round)
        for purchase in sorted((p for p in purchases if p.stored), key=lambda p: p.stored[0]):
            _, first = purchase.stored[0]
            if not ((panel := panels.get(first.task)) and purchase.task):
                group = [first]
            elif not (group := [match for _, match in purchase.stored if waiting[match].rated][:1]):
                arrived = {match: waiting[match].received_at for _, match in purchase.stored}
                can_refill = purchase.affordable(purchase.task.listing.price) > 0
                group = panel.ready(arrived, due[first.task], can_refill, self._inbox.wall_s(), self._turns.loop.time())
                wait_s = min(wait_s, panel.wait_s)
            if group:
                ready.append((purchase, group))
        return ready, wait_s

    async def _wait(self, call: BuyCall, most_s: float) -> None:
        call.changed.clear()
        timer = self._turns.loop.call_later(most_s, call.changed.set) if most_s < math.inf else None
        try:
            await call.changed.wait()
        finally:
            if timer:
                timer.cancel()

    async def _hand_over(
        self, purchase: Purchase, group: list[MatchId], scorer: Scorer | None, panel: Panel | None
    ) -> Delivery | None:
        """None if another call of `buy` has got there first."""
        inbox, first, task = self._inbox, group[0], purchase.task
        arrivals = [inbox.waiting.get(match) for match in group]
        if not (task and (arrival := arrivals[0]) and all(arrivals)):
            return None
        data, values = [inbox.datum(match) for match in group], []
        if scorer and not arrival.rated:
            run = self._scoring.reading if panel else self._scoring.score
            values = [await run(scorer, datum, task.name) for datum in data]
        if self._turns.loop.time() - self._turns.now > MOST_STALL_S:
            await asyncio.sleep(0)
        await self._turns.stored()
        if arrivals != [inbox.waiting.get(match) for match in group]:
            return None
        # Nothing may be awaited between here and the yield: a caller cancelled in between would never see it.
        if values and scorer and panel:
            self._compare(task, dict(zip(group, values, strict=True)), panel, scorer.tolerance)
        elif values:
            self._ranking.score(first.task, first.seller, quantise(values[0]))
            inbox.mark_rated(first, None)
        purchase.stored.remove((arrival.number, first))
        delivery = inbox.hand_over(first, task, data[0])
        self._turns.commit_or_fail()
        return delivery

    def _compare(self, task: Task, readings: dict[MatchId, Any], panel: Panel, tolerance: float | None) -> None:
        """The whole round is scored in one commit, so no crash can have a reading compared twice."""
        seated = panel.seat({match.seller: reading for match, reading in readings.items()})
        consensus, scores = self._ranking.judge(task, seated, tolerance)
        stored = None if consensus is None else encode(consensus, "a label")
        for match, score in zip(readings, scores, strict=False):
            self._ranking.score(match.task, match.seller, quantise(score), shares=max(task.sellers, len(seated)))
            self._inbox.mark_rated(match, stored)

    def _let_go(self, matches: list[MatchId]) -> None:
        for match in matches:
            self._holders.pop(match, None)
            self._inbox.let_go(match)
        self._turns.soon()
