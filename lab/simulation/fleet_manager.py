"""The manager and the suppliers of a simulated fleet: open blocks, epochs, tables and passes."""

from collections import Counter

import numpy as np

from hushmatch.lab.worlds.world import OffloadWorld
from hushmatch.mechanisms.channel_design import Array
from hushmatch.mechanisms.chooser import Option
from hushmatch.mechanisms.labels import Channel
from hushmatch.mechanisms.noise import to_milli
from hushmatch.mechanisms.offload_policy import Arrivals, Evidence, Forecast, OffloadPolicy, likelihoods_of
from hushmatch.mechanisms.outcomes import BlockKey, OpenBlock, context_free_size
from hushmatch.protocol.limits import QUANTUM
from hushmatch.protocol.values import Secret


class Published:
    """One table, with the server that each of its labels goes to."""

    def __init__(self, forecast: Forecast, policy: OffloadPolicy, epsilon: float) -> None:
        weights = forecast.table(epsilon)
        self.channel = Channel(weights.tolist(), policy.setting.shape, to_milli(epsilon))
        self.likelihoods: Array = likelihoods_of(weights)
        self.best: list[int] = forecast.scores(self.likelihoods)[0].argmax(axis=0).tolist()
        self.drawn = np.zeros(len(self.best))  # These are the labels that the policy has yet to hear of.


Source = tuple[int, Published | None, int]  # A block's server, table and label.


class FleetManager:
    """The policy sees only released blocks and labels, as it does live."""

    standing_pass: list[Option]
    _forecast: Forecast
    _table: Published | None

    def __init__(
        self, world: OffloadWorld, policy: OffloadPolicy, psi: float, epsilon: float, outcome_epsilon: float
    ) -> None:
        self._world, self._policy, self._psi = world, policy, psi
        self._epsilon, self._outcome_epsilon = epsilon, outcome_epsilon
        self._open: dict[Source, OpenBlock] = {}
        self._released: Counter[int] = Counter()  # This counts each server's context-free outcomes.
        self._requests = self._epoch = 0
        self._epoch_ends = policy.epoch_requests(0)
        self._plan()

    def table(self) -> Published:
        """A table is slow to build, and at default budgets most plans are never asked for one."""
        if self._table is None:
            self._table = Published(self._forecast, self._policy, self._epsilon)
        return self._table

    def report_labelled(self, table: Published, label: int, price: float, reliability: float) -> None:
        table.drawn[label] += 1
        self._requests += 1
        self._add((table.best[label], table, label), price, reliability)
        self._settle([])

    def report_context_free(self, server: int, price: float, reliability: float) -> None:
        source = server, None, 0
        if self._add(source, price, reliability).count >= context_free_size(self._released[server]):
            self._settle([self._release(source)])

    def _add(self, source: Source, price: float, reliability: float) -> OpenBlock:
        block = self._open.get(source) or self._open.setdefault(source, OpenBlock(self._epoch))
        block.count += 1
        block.add(Secret(round(QUANTUM * price)), Secret(round(QUANTUM * reliability)))
        return block

    def _release(self, source: Source) -> Evidence:
        (server, table, label), block, setting = source, self._open.pop(source), self._policy.setting
        if table is None:
            self._released[server] += block.count
            self._requests += block.count
        epsilon = self._outcome_epsilon if table else setting.epsilon
        released = block.release(BlockKey("task", "server", b"table", label, to_milli(epsilon)), setting.noise)
        return Evidence.of(self._world.servers[server], released, table.likelihoods[:, label] if table else None)

    def _settle(self, evidence: list[Evidence]) -> None:
        """Close the blocks whose epoch has ended, which may end the next one too, and learn from all that closed."""
        while self._requests >= self._epoch_ends:
            self._epoch += 1
            self._epoch_ends = self._requests + max(1, self._policy.epoch_requests(self._requests))
            evidence += [self._release(s) for s, block in list(self._open.items()) if block.closes_in(self._epoch)]
        if evidence:
            table = self._table
            arrivals = [Arrivals(table.likelihoods, table.drawn)] if table else []
            self._policy.learn([block for block in evidence if block.is_plausible()], arrivals, self._requests)
            self._plan()

    def _plan(self) -> None:
        world = self._world
        self._table = None
        self._forecast = self._policy.forecast(world.servers, self._psi)
        scores = self._forecast.scores(np.ones((len(self._forecast.density), 1))).mean(axis=0)[:, 0].tolist()
        options = map(
            Option, world.servers, scores, self._forecast.maps(), map(world.positions.get, world.servers), strict=False
        )
        self.standing_pass = sorted(options, key=lambda option: -option.score)
