"""Cuts audited round logs back to a checkpoint that the site signs."""

import contextlib
import time

from hushmatch.agents.config.base import CoordinatorConfig
from hushmatch.agents.errors import StorageError
from hushmatch.agents.runtime.checkpoints import Checkpoint
from hushmatch.agents.runtime.pruning import Pruning, order_file
from hushmatch.agents.runtime.round_log import RoundLog
from hushmatch.agents.runtime.store import Store
from hushmatch.agents.site import Site
from hushmatch.broker.files import write_private
from hushmatch.lab.audits.rounds import Verdict, audit_log, coordinators
from hushmatch.protocol.envelope import read_commit
from hushmatch.protocol.errors import IdentityInUse

PATIENCE_S = 10.0


def prune_site(site: Site, keep: int) -> list[tuple[Verdict, int]]:
    """Drop all but the last `keep` rounds of each log that passes its audit. Returns the audits, and how many went."""
    audits = ((config, audit_log(site, config)) for config in coordinators(site))
    return [(verdict, _prune(site, config, verdict, keep)) for config, verdict in audits]


def _prune(site: Site, config: CoordinatorConfig, verdict: Verdict, keep: int) -> int:
    if verdict.problem or not verdict.last_round:
        return 0
    key = config.identity.codec().me.sign_key
    with contextlib.closing(Store.inspect(config.store)) as store:
        audited = "FROM rounds WHERE round BETWEEN ? AND ?"  # Rounds are counted, as their numbers may have gaps.
        query = f"SELECT round, signed_commit {audited} ORDER BY round DESC LIMIT 1 OFFSET ?"
        if not (found := list(store.query(query, verdict.first_round, verdict.last_round, keep))):
            return 0
        [(through, signed_commit)] = found
        [(count,)] = store.query(f"SELECT count(*) {audited}", verdict.first_round, through)
    checkpoint = Checkpoint(coordinator=key, round=through, record=read_commit(signed_commit, key).hash())
    write_private(order_file(config.store), checkpoint.issue(site.signer))
    _see_it_done(config)
    return int(count)


def _see_it_done(config: CoordinatorConfig) -> None:
    """A running coordinator carries the order out itself. Otherwise this does, in its place."""
    order, used_bytes, until = order_file(config.store), 0, time.monotonic() + PATIENCE_S
    while order.exists():
        with contextlib.suppress(IdentityInUse), contextlib.closing(Store.open(config.store)) as store:
            pruner = Pruning(config, RoundLog(store))
            while pruner.follow_order():
                store.commit()
            return
        with contextlib.closing(Store.inspect(config.store, check=False)) as store:
            if used_bytes != (used_bytes := store.used_bytes()):
                until = time.monotonic() + PATIENCE_S
        if time.monotonic() > until:
            raise StorageError(f"{config.store}: its {config.role} is running but stuck; it will prune when it goes on")
        time.sleep(0.1)
