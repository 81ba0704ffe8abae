"""The manager's learning for one kind of task. It runs in a thread, so rebuilding a table never stalls a round."""

import asyncio
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hushmatch.agents.offloading.manager.planner import News, Planner
from hushmatch.agents.offloading.manager.tables import Tables
from hushmatch.agents.runtime.calls.workers import Workers
from hushmatch.agents.runtime.life import Life
from hushmatch.agents.runtime.policy_guard import policy_failed
from hushmatch.agents.runtime.store import Store
from hushmatch.agents.runtime.turns import Turns
from hushmatch.mechanisms.offload_policy import Arrivals, Evidence, Forecast, OffloadPolicy, OffloadSetting
from hushmatch.mechanisms.outcomes import FULLEST
from hushmatch.protocol import limits
from hushmatch.protocol.offloading.messages import NO_TABLE, Block, Request, Table
from hushmatch.protocol.output import Output
from hushmatch.protocol.records import Shelf, Urgency

SETTLE_S = 0.02  # Suppliers report at about the same time, and one update should take in all of them.
IN_USE_S = 120.0
MAX_TABLES = 64  # Tables are kept ready for this many pairs of ε and ψ.
MAX_UNREAD_BLOCKS = 8192


class PolicyId(NamedTuple):
    """Another policy or grid starts afresh."""

    kind: str
    policy: str
    shape: tuple[int, ...]


class Epochs(NamedTuple):
    requests: int
    epoch: int
    ends_at_requests: int


POLICY_STATES = Shelf("policies", PolicyId, object)
EPOCHS = Shelf("epochs", str, Epochs)
UNREAD_BLOCKS = Shelf("unread", str, list[tuple[str, Block]])


@dataclass
class Plan:
    """All that rounds read. Each update replaces it whole."""

    servers: dict[str, int] = field(default_factory=dict)
    forecasts: dict[int, Forecast] = field(default_factory=dict)
    tables: dict[tuple[int, int], Table] = field(default_factory=dict)
    scores: dict[tuple[int, bytes], list[list[list[int]]]] = field(default_factory=dict)
    maps: dict[int, dict[str, bytes]] = field(default_factory=dict)


class Learner:
    def __init__(
        self,
        id: PolicyId,
        policy: Callable[[OffloadSetting], OffloadPolicy],
        setting: OffloadSetting,
        first_edition: int,
        tables: Tables,
        store: Store,
        workers: Workers,
        life: Life,
        turns: Turns,
        out: Output,
    ) -> None:
        self.kind, self.edition, self.plan = id.kind, first_edition, Plan()
        self._id, self._tables, self._store, self._cells = id, tables, store, math.prod(id.shape)
        self._workers, self._life, self._turns, self._out = workers, life, turns, out
        self._planner = Planner(policy, setting, store.get(POLICY_STATES, id))
        epochs = store.get(EPOCHS, id.kind) or Epochs(0, 0, self._planner.epoch_requests(0))
        self.requests, self.epoch, self._epoch_ends = epochs
        self._unread = store.get(UNREAD_BLOCKS, id.kind) or []
        self._drawn: defaultdict[bytes, Counter[int]] = defaultdict(Counter)
        self._servers: Sequence[str] = ()
        self._psis: dict[int, float] = {}
        self._wanted: dict[tuple[int, int], float] = {}
        self._working = self._again = self._retired = False
        self._outdated = bool(self._unread)

    def serve_with(self, servers: Sequence[str]) -> None:
        self._servers = servers
        if (self._psis or self.plan.servers) and servers and not all(server in self.plan.servers for server in servers):
            self._outdated = True
            self._update_soon()

    def retire(self) -> None:
        """From now on it changes nothing in the store."""
        self._servers, self._retired = (), True

    def scores(self, request: Request, servers: Sequence[str]) -> dict[str, int] | None:
        """None until there is a forecast for this ψ. A server that is newer than the plan counts as average."""
        plan = self.plan
        self._psis[request.psi] = self._turns.now
        if (by_label := plan.scores.get((request.psi, request.table))) is None:
            if (forecast := plan.forecasts.get(request.psi)) is None:
                self._update_soon()
                return None
            if len(plan.scores) > 1024:
                plan.scores.clear()
            likelihoods, anywhere = self._tables.likelihoods(request.table), np.ones((self._cells, 1))
            labels = anywhere if likelihoods is None else np.hstack([likelihoods, anywhere])
            by_label = plan.scores[request.psi, request.table] = self._planner.scores(forecast, labels)
            self._log_errors()
        draws = by_label[request.label if 0 <= request.label < len(by_label) else -1]
        scores = draws[0] if request.fresh else [sum(column) // len(draws) for column in zip(*draws, strict=True)]
        average = sum(scores) // len(scores)
        return {server: scores[plan.servers[server]] if server in plan.servers else average for server in servers}

    def maps(self, psi: int, suppliers: Container[str]) -> dict[str, bytes]:
        """Those of these suppliers' servers."""
        plan = self.plan
        if psi not in plan.maps and psi in plan.forecasts:
            plan.maps[psi] = dict(zip(plan.servers, self._planner.maps(plan.forecasts[psi]), strict=False))
        return {server: map for server, map in plan.maps.get(psi, {}).items() if server.partition("/")[0] in suppliers}

    def table(self, epsilon_milli: int, psi: int) -> Table | None:
        """The current table, or None while it is being built."""
        self._wanted.pop((epsilon_milli, psi), None)
        self._wanted[epsilon_milli, psi] = self._psis[psi] = self._turns.now
        if len(self._wanted) > MAX_TABLES:
            del self._wanted[next(iter(self._wanted))]
        if (table := self.plan.tables.get((epsilon_milli, psi))) is None:
            self._update_soon()
        return table

    def drawn(self, request: Request) -> None:
        """Note the fresh labels of a request that a round has granted."""
        if (request.table in self._drawn or len(self._drawn) < 1024) and 0 <= request.label < limits.MAX_LABELS:
            self._drawn[request.table][request.label] += request.fresh
        self._count(request.fresh)

    def file(self, server: str, block: Block) -> None:
        if block.table == NO_TABLE:  # Tasks that brought no fresh label needed no round, so they are counted only now.
            self._count(min(block.count, 2 * FULLEST))
        if len(self._unread) < MAX_UNREAD_BLOCKS:
            self._unread.append((server, block))
            self._store.put(UNREAD_BLOCKS, self.kind, self._unread)
        self._outdated = True
        self._update_soon(SETTLE_S)

    def _count(self, requests: int) -> None:
        self.requests += requests
        if self.requests >= self._epoch_ends:
            self.epoch += 1
            self._epoch_ends = self.requests + self._planner.epoch_requests(self.requests)
            self._log_errors()
        self._store.put(EPOCHS, self.kind, Epochs(self.requests, self.epoch, self._epoch_ends), Urgency.LAZY)

    def _update_soon(self, delay_s: float = 0) -> None:
        self._again = True
        if not self._working:
            self._working = True
            self._life.spawn(self._update(delay_s))

    async def _update(self, delay_s: float) -> None:
        await asyncio.sleep(delay_s)
        while self._again and self._servers:
            self._again = False
            await self._replan()
            self._turns.soon()
        self._working = False

    async def _replan(self) -> None:
        now, outdated, self._outdated = self._turns.now, self._outdated or not self.plan.servers, False
        latest = max(
            self._psis.values(), default=now
        )  # Devices with passes ask seldom, and there must still be a plan.
        self._psis = {psi: at for psi, at in self._psis.items() if latest - at < IN_USE_S}
        self._wanted = {key: at for key, at in self._wanted.items() if now - at < IN_USE_S}
        old = Plan({server: n for n, server in enumerate(self._servers)}) if outdated else self.plan
        read = len(self._unread) if outdated else 0
        news = News(self._evidence(self._unread[:read]), self._arrivals(), self.requests) if read else None
        learned, forecasts, weights = await self._workers.call(self._think, news, old, [*self._psis], [*self._wanted])
        if self._retired:
            return
        self.edition += outdated
        shape, kind = list(self._id.shape), self.kind
        tables = {
            key: Table(id=self._tables.add(rows, kind), kind=kind, edition=self.edition, shape=shape, weights=rows)
            for key, rows in weights.items()
        }
        self.plan = Plan(old.servers, forecasts, old.tables | tables, old.scores)
        if learned:
            self._unread = self._unread[read:]
            self._store.put(UNREAD_BLOCKS, self.kind, self._unread, Urgency.WRITTEN)
            self._store.put(POLICY_STATES, self._id, self._planner.state, Urgency.WRITTEN)
        self._out.counters["plans"] += 1
        self._log_errors()

    def _think(
        self, news: News | None, old: Plan, psis: list[int], wanted: list[tuple[int, int]]
    ) -> tuple[bool, dict[int, Forecast], dict[tuple[int, int], list[list[int]]]]:
        """The only code that runs off the loop. It alone changes the policy."""
        planner = self._planner
        learned = news is not None and planner.learn(news)
        forecasts = old.forecasts | {
            psi: planner.forecast([*old.servers], psi) for psi in psis if psi not in old.forecasts
        }
        return (
            learned,
            forecasts,
            {key: planner.table(forecasts[key[1]], key[0]) for key in wanted if key not in old.tables},
        )

    def _log_errors(self) -> None:
        """A manager's policy sees released values only, so the text of its errors is safe to log."""
        while self._planner.errors:
            policy_failed(self._out, "goes on serving from its last plan", self._planner.errors.pop(0), with_text=True)

    def _evidence(self, blocks: list[tuple[str, Block]]) -> list[Evidence]:
        evidence = []
        for server, block in blocks:
            likelihoods = self._tables.likelihoods(block.table)
            if block.table == NO_TABLE:
                evidence.append(Evidence.of(server, block, None))
            elif likelihoods is not None and 0 <= block.label < likelihoods.shape[1]:
                evidence.append(Evidence.of(server, block, likelihoods[:, block.label]))
        return [block for block in evidence if block.is_plausible()]

    def _arrivals(self) -> list[Arrivals]:
        drawn, self._drawn = self._drawn, defaultdict(Counter)
        return [
            Arrivals(likelihoods, np.array([counts[label] for label in range(likelihoods.shape[1])], np.float64))
            for table, counts in drawn.items()
            if (likelihoods := self._tables.likelihoods(table)) is not None
        ]

    def describe(self) -> dict[str, object]:
        """The server expected to do best in each cell, at the ψ used last."""
        used = [psi for psi in self._psis if psi in self.plan.forecasts]
        psi = max(used, key=self._psis.__getitem__, default=next(iter(self.plan.forecasts), None))
        best = [] if psi is None else np.mean(self.plan.forecasts[psi].rewards, axis=0).argmax(axis=0).tolist()
        return {
            "requests": self.requests,
            "epoch": self.epoch,
            "psi": psi,
            "servers": list(self.plan.servers),
            "best": best,
        }
