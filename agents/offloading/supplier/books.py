"""Keeps a supplier's receipts equal to its devices', across a power cut of either."""

from hushmatch.agents.runtime.receipts.recovery import Recovery
from hushmatch.agents.runtime.receipts.statements import Statements
from hushmatch.agents.runtime.receipts.tabs import Tabs
from hushmatch.agents.runtime.wiring import Services, Wiring
from hushmatch.protocol.offloading.jobs import Jobs
from hushmatch.protocol.offloading.numbers import SEEN, Span
from hushmatch.protocol.receipts import Recall


def books(tabs: Tabs, jobs: Jobs, services: Services) -> Wiring:
    """A result that the device had not yet confirmed may have died with the supplier, and is then not owed for."""
    store, ledger, codec, turns, out = services.store, services.ledger, services.codec, services.turns, services.out
    recovery = Recovery(store, ledger, codec, services.host.wall_s, turns, out)
    for direct, tab in tabs.left_open():
        seen = store.get(SEEN, codec.peer(tab.credential).sign_key) or Span()
        recovery.doubt(direct, tab, last=seen.highest, unconfirmed=seen.floor)
    statements = Statements(store, ledger.clock, turns, out, lambda path: jobs.unfinished(path.peer, path.direct))
    return recovery.wiring + Wiring(handlers=[(Recall, statements.on_recall)], tick=[tabs.tick], closing=[tabs.closing])
