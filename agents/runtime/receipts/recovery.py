"""Asks the other party for the receipts that a member may have lost, and takes no more than its own tab allows."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from hushmatch.agents.runtime.ledger import DIRECT, HUB, Ledger
from hushmatch.agents.runtime.receipts.numbered import NumberedReceipts
from hushmatch.agents.runtime.receipts.tabs import Tab
from hushmatch.agents.runtime.store import Store
from hushmatch.agents.runtime.turns import Turns
from hushmatch.agents.runtime.wiring import Wiring
from hushmatch.mechanisms.budget import DAY_S
from hushmatch.protocol import limits
from hushmatch.protocol.envelope import Codec, Envelope, Peer
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.output import Output
from hushmatch.protocol.receipts import Recall, Statement
from hushmatch.protocol.records import Shelf, Urgency
from hushmatch.protocol.transfers.path import Mark
from hushmatch.protocol.values import MAX_INTEGER

KEEP_ASKING_S, KEEP_VISITING_S = 30 * DAY_S, DAY_S
WAIT_SHARE, LONGEST_WAIT_S = 0.1, 600.0  # A party is asked again after this share of the time that it has taken.
MOST_IGNORED = 10  # A party that is there, and lets this many recalls pass, does not know the message.
MAX_DOUBTS = 256  # This is for one party and route.


class DoubtId(NamedTuple):
    sign_key: bytes
    direct: bool
    last: int


class Doubt(NamedTuple):
    """What is left of a tab. From `unconfirmed` on, a receipt that the other party lacks is withdrawn."""

    tab: Tab
    last: int
    unconfirmed: int
    expires_s: float


DOUBTS = Shelf("doubts", DoubtId, Doubt)


@dataclass(slots=True, eq=False)
class Inquiry:
    """The doubts about one party on one route, which are taken in turn."""

    party: Peer
    direct: bool
    began_at: float
    doubts: dict[int, Doubt] = field(default_factory=dict)
    ask_at: float = -math.inf
    asked_at: float = -math.inf
    heard_at: float = -math.inf
    mark: Mark | None = None
    ignored: int = 0

    @property
    def doubt(self) -> Doubt:
        return next(iter(self.doubts.values()))


class Recovery:
    """A role that must connect before it can ask sets `reach`, which is given a party and its edge.

    For `settle_s` after a start no answer is final, since what the last run sent may still be on its way.
    """

    def __init__(
        self,
        store: Store,
        ledger: Ledger,
        codec: Codec,
        wall_s: Callable[[], float],
        turns: Turns,
        out: Output,
        settle_s: float = -math.inf,
    ) -> None:
        self._settled_at = turns.now + settle_s
        self.reach: Callable[[Peer, str, float], bool] = lambda party, edge, now: True
        self.wiring = Wiring(
            handlers=[(Statement, self._on_statement)],
            admit=[self._heard],
            connected=[self._connected],
            step=[self._step],
        )
        self._store, self._ledger, self._codec, self._wall_s = store, ledger, codec, wall_s
        self._turns, self._out, self._receipts = turns, out, NumberedReceipts(store)
        self._inquiries: dict[tuple[Peer, bool], Inquiry] = {}
        self._statements: deque[tuple[Inquiry, Statement]] = deque()
        self._ask_at = -math.inf
        for id, doubt in store.items(DOUBTS):
            self._inquiry(codec.peer(doubt.tab.credential), id.direct).doubts[doubt.last] = doubt

    def doubt(self, direct: bool, tab: Tab, last: int, unconfirmed: int = MAX_INTEGER) -> None:
        """Ask for the receipts under this tab, up to the id `last`."""
        inquiry = self._inquiry(self._codec.peer(tab.credential), direct)
        if len(inquiry.doubts) < MAX_DOUBTS and not (tab.most and last in inquiry.doubts):
            expires_s = self._ledger.clock.save() + (KEEP_ASKING_S if tab.most else KEEP_VISITING_S)
            self._put(inquiry, Doubt(tab, last, unconfirmed, expires_s))

    def visit(self, party: Peer, edge: str) -> None:
        """Come back to an edge once, since its supplier may have lost power, and cannot come to ask."""
        self.doubt(True, Tab(party.name, party.credential, edge, first=1, most=0, price=0, time=0.0), last=0)

    def is_in_doubt(self, party: Peer, direct: bool) -> bool:
        inquiry = self._inquiries.get((party, direct))
        return bool(inquiry and any(doubt.tab.most for doubt in inquiry.doubts.values()))

    # Asking

    def _inquiry(self, party: Peer, direct: bool) -> Inquiry:
        if (party, direct) not in self._inquiries:
            self._inquiries[party, direct], self._ask_at = Inquiry(party, direct, self._turns.now), -math.inf
        return self._inquiries[party, direct]

    def _heard(self, envelope: Envelope) -> bool:
        """A party that speaks after a silence is asked at once."""
        if self._inquiries and (inquiry := self._inquiries.get((envelope.sender, envelope.direct))):
            now = envelope.received_at
            if inquiry.heard_at < inquiry.asked_at <= now - limits.RESEND_S or inquiry.asked_at == -math.inf:
                inquiry.ask_at = self._ask_at = now
            inquiry.heard_at = now
        return True

    def _connected(self, now: float) -> None:
        for inquiry in self._inquiries.values():
            if not inquiry.direct:
                inquiry.began_at = inquiry.ask_at = self._ask_at = now

    def _step(self, now: float) -> None:
        if now >= self._ask_at - 1e-6:
            for inquiry in [inquiry for inquiry in self._inquiries.values() if now >= inquiry.ask_at - 1e-6]:
                self._ask(inquiry, now)
            self._ask_at = min((inquiry.ask_at for inquiry in self._inquiries.values()), default=math.inf)
        self._out.wake_at(self._ask_at)

    def _ask(self, inquiry: Inquiry, now: float) -> None:
        if inquiry.mark and inquiry.mark.has_passed:
            inquiry.mark, inquiry.ignored = None, inquiry.ignored + 1
        doubt = inquiry.doubt
        if inquiry.ignored >= MOST_IGNORED or self._codec.is_revoked(inquiry.party):
            return self._give_up(inquiry, list(inquiry.doubts.values()))
        if doubt.expires_s < self._ledger.clock.now_s():
            return self._give_up(inquiry, [doubt])
        inquiry.ask_at = now + min(LONGEST_WAIT_S, max(limits.RESEND_S, WAIT_SHARE * (now - inquiry.began_at)))
        if doubt.tab.edge and not self.reach(inquiry.party, doubt.tab.edge, now):
            inquiry.asked_at = -math.inf
            return
        inquiry.asked_at = now
        # The echo tells a party that ignores recalls from one that is away.
        self._out.nudge(self._out.path(inquiry.party, inquiry.direct))
        self._turns.once_stored(partial(self._send, inquiry, Recall(first=doubt.tab.first, last=doubt.last)))

    def _send(self, inquiry: Inquiry, recall: Recall) -> None:
        """It follows the turn's other messages, since a party that does not know it drops its whole envelope."""
        path = self._out.send(inquiry.party, recall, 32, inquiry.direct)
        inquiry.mark = inquiry.mark or path.mark()

    def _give_up(self, inquiry: Inquiry, doubts: list[Doubt]) -> None:
        if any(doubt.tab.most for doubt in doubts):
            text = "has stopped asking %s for receipts that it may have lost; their totals may differ"
            self._out.warn(f"recall {inquiry.party.name}", text, inquiry.party.name)
        for doubt in doubts:
            self._drop(inquiry, doubt)

    # Taking the answers

    def _on_statement(self, envelope: Envelope, statement: Statement) -> None:
        ids = [id for charge in statement.charges for id in charge.ids]
        in_range = {id for id in ids if statement.first <= id < statement.until}
        if not len(in_range) == len(ids) <= limits.MAX_WAITING:
            raise Violation("malformed", "a statement lists too many ids, one twice, or one outside its range")
        if inquiry := self._inquiries.get((envelope.sender, envelope.direct)):
            if not self._statements:
                self._turns.once_stored(self._take_next)
            self._statements.append((inquiry, statement))

    def _take_next(self) -> None:
        """One for each commit, so that each is compared with every receipt before it."""
        inquiry, statement = self._statements.popleft()
        if self._statements:
            self._turns.once_stored(self._take_next)
        if not inquiry.doubts or statement.first != (doubt := inquiry.doubt).tab.first:
            return
        until = max(statement.first, min(statement.until, doubt.last + 1))
        listed = {id for charge in statement.charges for id in charge.ids if id < until}
        tab = doubt.tab._replace(first=until, most=doubt.tab.most - self._amend(inquiry, statement, listed, until))
        inquiry.mark, inquiry.ignored = None, 0
        if tab.most and inquiry.asked_at < self._settled_at - 1e-6:
            inquiry.ask_at = self._settled_at
            return self._put(inquiry, doubt._replace(tab=tab._replace(first=statement.first)))
        is_over = until > doubt.last or not tab.most
        if is_over:
            self._drop(inquiry, doubt)
        elif until > statement.first:
            self._put(inquiry, doubt._replace(tab=tab))
        if is_over or len(listed) == limits.MAX_WAITING:
            inquiry.ask_at = self._ask_at = self._turns.now
            self._turns.soon()

    def _amend(self, inquiry: Inquiry, statement: Statement, listed: set[int], until: int) -> int:
        """Returns how many receipts were added."""
        (tab, _, unconfirmed, _), party = inquiry.doubt, inquiry.party.name
        own = {each.id: each for each in self._receipts.between(party, inquiry.direct, tab.first, until - 1)}
        lost = {*[id for id in sorted(listed - own.keys()) if not self._receipts.has(party, id)][: tab.most]}
        for charge in statement.charges:
            if ids := lost.intersection(charge.ids):
                time = max(tab.time, min(charge.time_s, self._wall_s()))  # A liar cannot date it far back, or ahead.
                terms = charge.item, charge.name, ids, min(charge.price, tab.price)
                self._ledger.receipt(charge.round, party, *terms, DIRECT if inquiry.direct else HUB, time)
        # After a day, the other party may have folded one that it does not list.
        recent = (each for each in own.values() if self._wall_s() - each.time < DAY_S)
        unpaid = [each for each in recent if each.id >= unconfirmed and each.id not in listed]
        for each in unpaid:
            self._receipts.withdraw(each)
        if lost:
            self._out.note("has recovered %d receipts from %s", len(lost), party)
        if unpaid:
            self._out.note("has withdrawn %d receipts for results that never reached %s", len(unpaid), party)
        return len(lost)

    def _put(self, inquiry: Inquiry, doubt: Doubt) -> None:
        inquiry.doubts[doubt.last] = doubt
        self._store.put(DOUBTS, DoubtId(inquiry.party.sign_key, inquiry.direct, doubt.last), doubt, Urgency.WRITTEN)

    def _drop(self, inquiry: Inquiry, doubt: Doubt) -> None:
        del inquiry.doubts[doubt.last]
        self._store.delete(DOUBTS, DoubtId(inquiry.party.sign_key, inquiry.direct, doubt.last), Urgency.WRITTEN)
        if not inquiry.doubts:
            del self._inquiries[inquiry.party, inquiry.direct]
