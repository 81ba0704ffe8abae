"""Keeps a device's receipts equal to its suppliers', across a power cut of either."""

from collections.abc import Callable

from hushmatch.agents.offloading.device.edges import Edges
from hushmatch.agents.offloading.device.offloads import Offload, twins_of
from hushmatch.agents.runtime.ledger import BOTH_ROUTES, DIRECT, HUB, Ledger
from hushmatch.agents.runtime.receipts.numbered import NumberedReceipts
from hushmatch.agents.runtime.receipts.recovery import Recovery
from hushmatch.agents.runtime.receipts.statements import Statements
from hushmatch.agents.runtime.receipts.tabs import Tabs
from hushmatch.agents.runtime.store import Store
from hushmatch.agents.runtime.turns import Turns
from hushmatch.agents.runtime.wiring import Wiring
from hushmatch.protocol.envelope import Codec
from hushmatch.protocol.offloading.attempts import Address, Attempt, Attempts
from hushmatch.protocol.offloading.numbers import RESERVED
from hushmatch.protocol.output import Output
from hushmatch.protocol.receipts import Recall


class Books:
    """If both lost power, the device recovers first. The supplier would otherwise withdraw what the device lacks."""

    def __init__(
        self,
        attempts: Attempts[Offload],
        edges: Edges,
        store: Store,
        ledger: Ledger,
        codec: Codec,
        wall_s: Callable[[], float],
        turns: Turns,
        out: Output,
    ) -> None:
        self._edges, self._ledger, self._receipts = edges, ledger, NumberedReceipts(store)
        self._tabs = Tabs(attempts.awaited, store, wall_s, out)
        recovery = Recovery(store, ledger, codec, wall_s, turns, out)
        for direct, tab in self._tabs.left_open():
            recovery.doubt(direct, tab, last=(store.get(RESERVED, codec.peer(tab.credential).sign_key) or 1) - 1)
        statements = Statements(
            store,
            ledger.clock,
            turns,
            out,
            pending=lambda path: attempts.awaited(path.peer, path.direct),
            withheld=lambda path: recovery.is_in_doubt(path.peer, path.direct),
        )
        attempts.on_send, recovery.reach, edges.on_parting = self._sending, edges.visit, recovery.visit
        self.wiring = recovery.wiring + Wiring(
            handlers=[(Recall, statements.on_recall)],
            tick=[self._tabs.tick],
            closing=[self._tabs.closing, edges.closing],
        )

    def owe(self, to: Address, attempts: list[Attempt[Offload]], price: int) -> None:
        """These came in one message."""
        supplier, route = to.lane.supplier.name, DIRECT if to.lane.direct else HUB
        terms = to.round, supplier, attempts[0].server, to.ticket.granted.kind
        plain = []
        for attempt in attempts:
            if not attempt.continued and len(attempt.work.attempts) == 1:
                plain.append(attempt.id)
            elif not self._receipts.has(supplier, attempt.id):  # A stored task's receipt may have been recovered.
                lanes = {other.to.lane for other in twins_of(attempt)}
                self._ledger.receipt(*terms, [attempt.id], price, BOTH_ROUTES if len(lanes) > 1 else route)
        self._ledger.receipt(*terms, plain, price, route)

    def _sending(self, to: Address, count: int, now: float) -> None:
        supplier, direct = to.lane.supplier, to.lane.direct
        edge = self._edges.url_of(supplier) if direct else ""
        self._tabs.cover(supplier, direct, count, to.ticket.granted.terms.max_price, now, edge)
