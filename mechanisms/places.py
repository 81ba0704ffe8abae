"""What a direct device believes of each server in each cell of its grid."""

import math
import struct
from array import array
from collections.abc import Sequence
from functools import partial
from typing import Any

from hushmatch.mechanisms.averages import UNTRIED_DOUBT
from hushmatch.mechanisms.choosing import Option
from hushmatch.mechanisms.surface import Spread, Surface, Visit
from hushmatch.mechanisms.tally import Drifts, Estimate, Scatter
from hushmatch.mechanisms.trend import FIRST_WEIGHTS, Clues, fit_weights
from hushmatch.mechanisms.waves import Vector, dot, waves_of

DEVIATIONS = 2.0
FIRST_BOLDNESS, BOLDNESS_GROWTH = 0.5, 0.3  # Hope is this many deviations, and more for each e-fold of results.
FIRST_SPREAD = Spread(level=0.02**2, smooth=0.06**2)
FIRST_SPREAD_WEIGHT = 2.0  # That guess is worth this many observations.
PLACED_SHARE = 0.3  # A stated position leaves this share of the smooth part's variance.
ELSEWHERE_WEIGHT = 0.01
REFIT_GROWTH = 1.3  # The trend is fitted again whenever the results have grown by this factor.
RESPREAD = 1.6
MAX_SERVERS = 48
MAX_VISITS = 1536
STORED_VISIT = struct.Struct("<Hff")  # The cell, count and mean.


class Places:
    """Surfaces are built when first needed, so a cold start that asks nothing of them pays nothing."""

    def __init__(self, shape: Sequence[int], state: Any = None) -> None:
        self._shape = list(shape)
        self._waves = waves_of(tuple(shape))
        stored: Any = state[1:] if state and list(state[0]) == self._shape else ((), FIRST_SPREAD, {}, {})
        noise, spread, visits, drifts = stored
        self._scatter, self._spread, self.drifts = Scatter(*noise), Spread(*spread), Drifts(drifts)
        # The server that was used last comes last.
        self._visits: dict[str, dict[int, Visit]] = {
            server: {cell: Visit(count, mean) for cell, count, mean in STORED_VISIT.iter_unpack(packed)}
            for server, packed in visits.items()
        }
        self._surfaces: dict[str, Surface] = {}
        self._clues: dict[str, Clues] = {}
        self._mean_score = 0.0
        self._weights: Vector = FIRST_WEIGHTS
        self._stays = array("d", [0.0]) * len(self._waves.centres)  # This counts results by cell.
        for cells in self._visits.values():
            for cell, visit in cells.items():
                self._stays[cell] += visit.count
        self._results = sum(self._stays)
        self._refit_at = 0.0
        self._trends: dict[str, partial[float]] = {}

    def expect(self, options: Sequence[Option]) -> None:
        clues = {o.server: Clues.of(o.score, o.map, o.position, self._waves.centres) for o in options}
        if clues == self._clues:
            return
        for server, surface in list(self._surfaces.items()):
            surface.trend_changed()
            if server not in clues or clues[server].position != self._clues[server].position:
                del self._surfaces[server]
        # Scores alone change with every label, which is too often to fit the trend again.
        if any(s not in self._clues or (c.map, c.position) != self._clues[s][1:] for s, c in clues.items()):
            self._refit_at = 0.0
        self._clues = clues
        self._mean_score = sum(each.mean for each in clues.values()) / max(1, len(clues))
        self._trends = {server: partial(self._trend, each) for server, each in clues.items()}

    def estimate(self, server: str, cell: int) -> Estimate:
        if self._results >= self._refit_at:
            self._refit()
        # Where a device has often been, it is likely to be again, so what it learns there is worth more.
        boldness = FIRST_BOLDNESS + BOLDNESS_GROWTH * math.log1p(self._stays[cell] + ELSEWHERE_WEIGHT * self._results)
        if server not in self._visits:
            deviation = math.sqrt(sum(self._spread_of(server)))
            return self._trends[server](cell), max(UNTRIED_DOUBT, DEVIATIONS * deviation), boldness * deviation
        surface = self._surfaces.get(server) or self._build(server)
        mean, variance = surface.predict(cell, self._trends[server], self._scatter.variance)
        deviation, drift = math.sqrt(variance), self.drifts.get(server, 0.0)
        return mean, DEVIATIONS * deviation + drift, boldness * deviation + drift

    def add(self, server: str, cell: int, reward: float, count: int) -> None:
        visits = self._visits[server] = self._visits.pop(server, {})
        if is_new := cell not in visits:
            visits[cell] = Visit()
        if jump := self._scatter.add(visits[cell], reward, count, self.drifts.pop(server, 0.0)):
            self.drifts.spread(jump, server, self._visits)
        self._results += count
        self._stays[cell] += count
        if surface := self._surfaces.get(server):
            surface.take_in(cell, self._scatter.variance)
        if is_new:
            self._stay_small()

    def forget(self, server: str) -> None:
        for table in (self._visits, self._surfaces, self.drifts):
            table.pop(server, None)

    def state(self) -> object:
        visits = {
            server: b"".join(STORED_VISIT.pack(cell, visit.count, visit.mean) for cell, visit in cells.items())
            for server, cells in self._visits.items()
        }
        noise = [self._scatter.variance, self._scatter.weight]
        return [self._shape, noise, list(self._spread), visits, dict(self.drifts)]

    def _stay_small(self) -> None:
        if len(self._visits) > MAX_SERVERS:
            self.forget(next(iter(self._visits)))
        if sum(map(len, self._visits.values())) > MAX_VISITS:
            server, visits = max(self._visits.items(), key=lambda item: len(item[1]))
            self._visits[server] = dict(sorted(visits.items(), key=lambda item: item[1].count)[len(visits) // 4 :])
            self._surfaces.pop(server, None)

    def _clues_at(self, clues: Clues, cell: int) -> Vector:
        return clues.at(cell, self._waves.centres[cell], self._mean_score)

    def _trend(self, clues: Clues, cell: int) -> float:
        return dot(self._weights, self._clues_at(clues, cell))

    def _spread_of(self, server: str) -> Spread:
        level, smooth = self._spread
        return Spread(level, smooth if self._clues[server].position is None else PLACED_SHARE * smooth)

    def _build(self, server: str) -> Surface:
        surface = Surface(self._waves, self._spread_of(server), self._visits[server], self._scatter.variance)
        self._surfaces[server] = surface
        return surface

    def _refit(self) -> None:
        """Learn what servers have in common: the trend's weights, then how much it leaves, by MacKay's update."""
        self._refit_at = REFIT_GROWTH * self._results + 1
        surfaces = {s: self._surfaces.get(s) or self._build(s) for s in self._visits if s in self._clues}
        if not surfaces:
            return
        self._weights = fit_weights(
            surface.products(partial(self._clues_at, self._clues[server])) for server, surface in surfaces.items()
        )
        for surface in surfaces.values():
            surface.trend_changed()
        evidence = [surface.evidence(self._trends[server]) for server, surface in surfaces.items()]
        learned = [
            (FIRST_SPREAD_WEIGHT * first + now * sum(each[part][0] for each in evidence))
            / (FIRST_SPREAD_WEIGHT + sum(each[part][1] for each in evidence))
            for part, (first, now) in enumerate(zip(FIRST_SPREAD, self._spread, strict=True))
        ]
        # Every surface must then be built again, so small changes wait.
        if any(not now / RESPREAD < new < RESPREAD * now for new, now in zip(learned, self._spread, strict=True)):
            self._spread = Spread(*learned)
            self._surfaces.clear()
