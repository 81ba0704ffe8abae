"""Takes in new offloads. Those that draw a fresh label wait here for a pass of their own. The rest go straight on."""

import math
from collections import defaultdict, deque
from typing import NamedTuple

from hushmatch.agents.offloading.device.held_pass import HeldPass
from hushmatch.agents.offloading.device.labeller import Label, Labeller
from hushmatch.agents.offloading.device.offloads import Offload
from hushmatch.agents.offloading.device.passes import PassKeeper
from hushmatch.agents.offloading.device.router import Router
from hushmatch.agents.runtime.clock import Clock
from hushmatch.protocol import limits
from hushmatch.protocol.connection import Connection
from hushmatch.protocol.envelope import Envelope
from hushmatch.protocol.offloading.messages import Table
from hushmatch.protocol.output import Output
from hushmatch.protocol.sessions.member import Session

TICK_S = 0.125
WELCOME_S = 0.25  # A device that has just started waits this long, and a few round trips, for the latest revocations.
# A task waits this long, and a few round trips, for a table and for a round. It then uses the standing pass.
TABLE_S, ROUND_S = 0.5, 2.0


class Group(NamedTuple):
    """Offloads that wait for one pass."""

    label: Label
    offloads: list[Offload]


class Intake:
    def __init__(
        self,
        labeller: Labeller,
        passes: PassKeeper,
        router: Router,
        session: Session,
        connection: Connection,
        clock: Clock,
        out: Output,
    ) -> None:
        self.new: deque[Offload] = deque()
        self._labeller, self._passes, self._router, self._session = labeller, passes, router, session
        self._connection, self._clock, self._out = connection, clock, out
        self._unlabelled: deque[Offload] = deque()  # These wait for the manager, and have spent nothing.
        self._groups: dict[bytes, Group] = {}
        self._grouped = 0
        self._welcome_by = math.inf

    def connected(self, now: float) -> None:
        self._welcome_by = min(self._welcome_by, now + WELCOME_S + 3 * self._connection.round_trip_s)

    def on_table(self, envelope: Envelope, table: Table) -> None:
        self._passes.heard_manager()
        self._labeller.take(table, envelope.received_at)

    def ask_again(self, offload: Offload, now: float) -> None:
        """It has no pass that any server will take. It asks for one of its own, and draws no new label for that."""
        label = (offload.own.granted.table, offload.own.granted.label) if offload.own else self._labeller.last
        offload.own, offload.learnable = None, False
        self._ask(Group(label, [offload]), now + limits.RESEND_S / 4)

    def step(self, now: float) -> None:
        if not (self.new or self._unlabelled):
            return
        joined = self._session.joined and not self._connection.problem
        if joined or self._connection.problem:
            self._welcome_by = -math.inf
        if now < self._welcome_by - 1e-6:
            return self._out.wake_at(self._welcome_by)
        if not (self._labeller.bidding or self._labeller.is_due(self._clock.now_s()) or self._unlabelled):
            self._router.add(self.new)
            return self.new.clear()
        self._unlabelled += self.new
        self.new.clear()
        self._label(joined, now)
        if self._unlabelled or self._groups:
            self._out.wake_at(now + TICK_S)

    def tick(self, now: float) -> None:
        for id, group in list(self._groups.items()):
            waiting = [offload for offload in group.offloads if not offload.over]
            if not waiting or self._may_go_without(waiting[0], now):
                self._passes.withdraw(id)
                self._grouped -= len(self._groups.pop(id).offloads)
                self._router.add(waiting)
        if self._groups:
            self._out.wake_at(now + TICK_S)

    def _label(self, joined: bool, now: float) -> None:
        labeller, clock_s, spaced = self._labeller, self._clock.now_s(), self._labeller.budget.is_spaced
        groups: defaultdict[tuple[str, Label, object], list[Offload]] = defaultdict(list)
        plain, held_back, room = [], list[Offload](), limits.MAX_WAITING - self._grouped
        while self._unlabelled and len(held_back) < limits.MAX_WAITING and room > 0:
            if (offload := self._unlabelled.popleft()).over:
                continue
            kind, label = offload.kind, None
            due = offload.cell is not None and labeller.is_due(clock_s)
            if (due or labeller.bidding) and not (joined and (not due or labeller.is_ready(kind, now))):
                if joined:
                    self._passes.awaits_manager(now)
                # When releases are spaced, only one task can have the next, so the others need not wait for it.
                needs_manager = not self._passes.standing(kind)
                if needs_manager or (
                    joined and not (spaced and held_back) and not self._is_overdue(offload, TABLE_S, now)
                ):
                    held_back.append(offload)
                    continue
            elif due and offload.cell is not None:
                label = labeller.release(kind, offload.cell, clock_s)
            offload.learnable = label is not None
            if label or labeller.bidding:
                groups[kind, label or labeller.last, labeller.bidding and offload].append(offload)
                room -= 1
            else:
                plain.append(offload)
        self._unlabelled.extendleft(reversed(held_back))
        labeller.charge()
        for (_, label, _), offloads in groups.items():
            self._ask(Group(label, offloads), now)
        for kind in {kind: None for kind, _, _ in groups}:
            self._passes.use(kind, now, needed=False)
        self._router.add(plain)

    def _ask(self, group: Group, at: float) -> None:
        fresh = sum(offload.learnable for offload in group.offloads)
        self._groups[self._passes.ask(group.offloads[0].kind, group.label, fresh, self._granted, at)] = group
        self._grouped += len(group.offloads)
        self._out.wake_at(at + TICK_S)

    def _granted(self, held: HeldPass) -> None:
        group = self._groups.pop(held.granted.id)
        self._grouped -= len(group.offloads)
        for offload in group.offloads:
            offload.own = held
        self._router.add(group.offloads)

    def _may_go_without(self, offload: Offload, now: float) -> bool:
        away = self._connection.problem or not self._session.joined or self._is_overdue(offload, ROUND_S, now)
        return bool(away and self._passes.standing(offload.kind))

    def _is_overdue(self, offload: Offload, patience_s: float, now: float) -> bool:
        since = min(offload.began_at, self._passes.unanswered_since)
        patience_s = min(patience_s + 6 * self._connection.round_trip_s, (offload.deadline_at - offload.began_at) / 2)
        return now - since >= patience_s
