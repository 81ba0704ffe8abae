"""Folds the old receipts of a member that is not running."""

import contextlib
import math

from hushmatch.agents.config.base import AgentConfig
from hushmatch.agents.config.keeping import MemberConfig
from hushmatch.agents.runtime.clock import Clock
from hushmatch.agents.runtime.host import Host
from hushmatch.agents.runtime.receipts.folding import fold_some_receipts, open_ranges
from hushmatch.agents.runtime.store import Store
from hushmatch.mechanisms.budget import DAY_S
from hushmatch.protocol.errors import IdentityInUse


def fold_receipts(config: AgentConfig, keep_days: float | None = None) -> int | None:
    """Fold those older than `keep_days`, or than its config says. Returns how many rows that was.

    It returns None if the member is running, which then holds its store, and folds by its own config.
    """
    if not isinstance(config, MemberConfig) or not config.store.exists():
        return 0
    keep_days = config.keep_receipts_days if keep_days is None else keep_days
    if not keep_days >= 1:
        raise ValueError("receipts are kept for at least a day")
    if math.isinf(keep_days):
        return 0
    try:
        store = Store.open(config.store)
    except IdentityInUse:
        return None
    with contextlib.closing(store):
        host, before, more = Host(), _rows(store), True
        clock_s, spared = Clock(store, host).save(), open_ranges(store)
        while more:
            more = fold_some_receipts(store, spared, keep_days * DAY_S, clock_s, host.wall_s())
            store.commit()
        return before - _rows(store)


def _rows(store: Store) -> int:
    return int(next(store.query("SELECT count(*) FROM receipts"))[0])
