"""The manager's learning for one kind of task. It runs in a thread, so rebuilding a table never stalls a round."""

import asyncio
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from hushmatch.agents.store import Store, Urgency
from hushmatch.mechanisms.channel_design import Array
from hushmatch.mechanisms.offload_policy import Arrivals, Evidence, Forecast, OffloadPolicy, likelihoods_of
from hushmatch.protocol import limits
from hushmatch.protocol.hashing import digest_of
from hushmatch.protocol.offloading import NO_TABLE, Ask, Block, Table
from hushmatch.protocol.values import validate

if TYPE_CHECKING:
    from hushmatch.agents.actor import Actor

SETTLE_S = 0.02  # suppliers report at about the same time, and one update should take in all of them
IN_USE_S = 120.0
MAX_TABLES = 64  # different (ε, ψ) kept ready
MAX_UNREAD_BLOCKS = 8192


class Tables:
    """Every table ever published, since a device may offload under an old label for as long as it likes."""

    def __init__(self, store: Store, cells: int) -> None:
        self._store, self._cells = store, cells
        self._cached = lru_cache(256)(self._load)

    def add(self, weights: list[list[int]]) -> bytes:
        id = digest_of("table", weights)[:12]
        self._store.put("tables", id, weights)
        return id

    def likelihoods(self, id: bytes) -> Array | None:
        try:
            return self._cached(id)
        except KeyError:
            return None

    def _load(self, id: bytes) -> Array:
        if (weights := self._store.get("tables", id)) is None or len(weights) != self._cells:
            raise KeyError(id)
        return likelihoods_of(np.array(weights))


@dataclass
class Plan:
    """All that rounds read, replaced whole by each update."""

    servers: dict[str, int] = field(default_factory=dict)
    forecasts: dict[int, Forecast] = field(default_factory=dict)
    tables: dict[tuple[int, int], Table] = field(default_factory=dict)
    scores: dict[tuple[int, bytes], list[list[list[int]]]] = field(default_factory=dict)  # by label, draw and server


class Learner:
    def __init__(
        self,
        agent: "Actor[Any]",
        kind: str,
        name: str,
        policy: OffloadPolicy,
        tables: Tables,
        on_plan: Callable[[], None],
    ) -> None:
        self._agent, self.kind, self._policy, self._tables, self._on_plan = agent, kind, policy, tables, on_plan
        self._cells = math.prod(policy.setting.shape)
        self._state_key = kind, name, tuple(policy.setting.shape)  # another policy or grid starts afresh
        store = agent.store
        if (state := store.get("policies", self._state_key)) is not None:
            policy.restore(state)
        self.requests, self.epoch, self._epoch_ends = store.get("epochs", kind, (0, 0, policy.epoch_requests(0)))
        self._unread = [(server, validate(Block, block)) for server, block in store.get("unread", kind, [])]
        self._drawn: defaultdict[bytes, Counter[int]] = defaultdict(Counter)
        self.edition = agent.host.number(40)
        self.plan = Plan()
        self._servers: Sequence[str] = ()
        self._psis: dict[int, float] = {}
        self._wanted: dict[tuple[int, int], float] = {}
        self._turn = 0
        self._working = self._again = False
        self._outdated = bool(self._unread)

    def serve_with(self, servers: Sequence[str]) -> None:
        self._servers = servers
        if self._psis and servers and not all(server in self.plan.servers for server in servers):
            self._outdated = True
            self._update_soon()

    def scores(self, ask: Ask) -> list[int] | None:
        """A score for each of the plan's servers, or None until there is a forecast for this ψ."""
        plan = self.plan
        self._psis[ask.psi] = self._agent.now
        if (by_label := plan.scores.get((ask.psi, ask.table))) is None:
            if (forecast := plan.forecasts.get(ask.psi)) is None:
                self._update_soon()
                return None
            if len(plan.scores) > 1024:
                plan.scores.clear()
            likelihoods, anywhere = self._tables.likelihoods(ask.table), np.ones((self._cells, 1))
            scores = forecast.scores(anywhere if likelihoods is None else np.hstack([likelihoods, anywhere]))
            scaled = np.nan_to_num(scores).clip(-1000, 1000) * limits.SCORE_SCALE
            by_label = plan.scores[ask.psi, ask.table] = scaled.astype(np.int64).transpose(2, 0, 1).tolist()
        draws = by_label[ask.label if 0 <= ask.label < len(by_label) else -1]
        self._turn += not ask.fresh
        return draws[0 if ask.fresh else self._turn % len(draws)]

    def table(self, epsilon_milli: int, psi: int) -> Table | None:
        """The current table, or None while it is being built."""
        self._wanted.pop((epsilon_milli, psi), None)
        self._wanted[epsilon_milli, psi] = self._psis[psi] = self._agent.now
        if len(self._wanted) > MAX_TABLES:
            del self._wanted[next(iter(self._wanted))]
        if (table := self.plan.tables.get((epsilon_milli, psi))) is None:
            self._update_soon()
        return table

    def count(self, ask: Ask) -> None:
        """Note requests that a round has committed."""
        self.requests += len(ask.ids)
        if ask.fresh and (ask.table in self._drawn or len(self._drawn) < 1024) and 0 <= ask.label < limits.MAX_LABELS:
            self._drawn[ask.table][ask.label] += len(ask.ids)
        if self.requests >= self._epoch_ends:
            self.epoch += 1
            self._epoch_ends = self.requests + self._policy.epoch_requests(self.requests)
        self._agent.store.put("epochs", self.kind, (self.requests, self.epoch, self._epoch_ends), Urgency.LAZY)

    def file(self, server: str, block: Block) -> None:
        if len(self._unread) < MAX_UNREAD_BLOCKS:
            self._unread.append((server, block))
            self._agent.store.put("unread", self.kind, self._unread)
            self._outdated = True
            self._update_soon(SETTLE_S)

    def _update_soon(self, delay_s: float = 0) -> None:
        self._again = True
        if not self._working:
            self._working = True
            self._agent.spawn(self._update(delay_s))

    async def _update(self, delay_s: float) -> None:
        await asyncio.sleep(delay_s)
        while self._again and self._servers:
            self._again = False
            await self._replan()
            self._on_plan()
        self._working = False

    async def _replan(self) -> None:
        agent, outdated, self._outdated = self._agent, self._outdated or not self.plan.servers, False
        self._psis = {psi: at for psi, at in self._psis.items() if agent.now - at < IN_USE_S}
        self._wanted = {key: at for key, at in self._wanted.items() if agent.now - at < IN_USE_S}
        old = Plan({server: n for n, server in enumerate(self._servers)}) if outdated else self.plan
        read = len(self._unread) if outdated else 0
        news = (self._evidence(self._unread[:read]), self._arrivals(), self.requests) if read else None
        forecasts, weights, state = await agent.workers.call(
            self._think, news, old, list(self._psis), list(self._wanted)
        )
        self.edition += outdated
        shape = list(self._policy.setting.shape)
        tables = {
            key: Table(id=self._tables.add(rows), kind=self.kind, edition=self.edition, shape=shape, weights=rows)
            for key, rows in weights.items()
        }
        self.plan = Plan(old.servers, forecasts, old.tables | tables, old.scores)
        if read:
            self._unread = self._unread[read:]
            agent.store.put("unread", self.kind, self._unread, Urgency.WRITTEN)
            agent.store.put("policies", self._state_key, state, Urgency.WRITTEN)
        agent.counters["plans"] += 1

    def _think(
        self,
        news: tuple[list[Evidence], list[Arrivals], int] | None,
        old: Plan,
        psis: list[int],
        wanted: list[tuple[int, int]],
    ) -> tuple[dict[int, Forecast], dict[tuple[int, int], list[list[int]]], object]:
        """The only code that runs off the loop. It alone changes the policy."""
        if news:
            self._policy.learn(*news)
        forecasts = dict(old.forecasts)
        for psi in psis:
            if psi not in forecasts:
                forecasts[psi] = self._policy.forecast(list(old.servers), psi / 100)
        weights = {key: forecasts[key[1]].table(key[0] / 1000).tolist() for key in wanted if key not in old.tables}
        return forecasts, weights, self._policy.state() if news else None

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
        best = [] if psi is None else self.plan.forecasts[psi].rewards.mean(axis=0).argmax(axis=0).tolist()
        return {
            "requests": self.requests,
            "epoch": self.epoch,
            "psi": psi,
            "servers": list(self.plan.servers),
            "best": best,
        }
