"""The only code that calls a manager's policy. Whatever the policy raises or returns, there is still a plan."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from hushmatch.mechanisms.channel_design import Array
from hushmatch.mechanisms.offload_policy import Arrivals, Evidence, Forecast, OffloadPolicy, OffloadSetting
from hushmatch.protocol import limits
from hushmatch.protocol.offloading.messages import Table
from hushmatch.protocol.values import MAX_INTEGER, storable


class News(NamedTuple):
    evidence: list[Evidence]
    arrivals: list[Arrivals]
    requests: int


class Planner:
    """`learn`, `forecast` and `table` run in a thread, one at a time. What the policy raised gathers in `errors`."""

    def __init__(self, make: Callable[[OffloadSetting], OffloadPolicy], setting: OffloadSetting, state: object) -> None:
        self.state = state
        self.errors: list[BaseException] = []
        self._make, self._setting, self._cells = make, setting, math.prod(setting.shape)
        self._policy: OffloadPolicy | None = None
        self._last: dict[int, tuple[Sequence[str], Forecast]] = {}
        with self._guard():
            self._restored()

    def epoch_requests(self, requests: int) -> int:
        with self._guard():
            if policy := self._policy:
                return min(MAX_INTEGER, int(policy.epoch_requests(requests)))
        return OffloadPolicy(self._setting).epoch_requests(requests)

    def learn(self, news: News) -> bool:
        """Say whether it worked. If not, the policy goes back to its stored state, and the news can be given again."""
        with self._guard():
            policy = self._restored()
            policy.learn(*news)
            self.state = storable(policy.state())
            return True
        if self.state is not None:
            self._policy = None
        return False

    def forecast(self, servers: Sequence[str], psi: int) -> Forecast:
        with self._guard():
            forecast = self._restored().forecast(list(servers), psi / 100)
            shapes = np.shape(forecast.rewards), np.shape(forecast.density)
            if shapes[0][1:] != (len(servers), self._cells) or not shapes[0][0] or shapes[1] != (self._cells,):
                wanted = f"(draws, {len(servers)}, {self._cells}) and ({self._cells},)"
                raise ValueError(f"a forecast's rewards and density must have the shapes {wanted}, not {shapes}")
            self._last[psi] = (
                servers,
                Forecast(*(np.array(a, np.float64) for a in (forecast.rewards, forecast.density))),
            )
            return forecast
        return self._last_forecast(servers, psi)

    def table(self, forecast: Forecast, epsilon_milli: int) -> list[list[int]]:
        with self._guard():
            weights = np.asarray(forecast.table(epsilon_milli / 1000)).tolist()
            return Table(id=b"", kind="any", edition=0, shape=[], weights=weights).weights
        return [[1]] * self._cells

    def scores(self, forecast: Forecast, likelihoods: Array) -> list[list[list[int]]]:
        """Scores as records hold them, by label, draw and server."""
        scores = np.zeros((1, np.shape(forecast.rewards)[1], likelihoods.shape[1]))
        with self._guard():
            given = np.asarray(forecast.scores(likelihoods), np.float64)
            if given.shape[1:] != scores.shape[1:] or not len(given):
                raise ValueError("a forecast's scores must be by draw, server and label")
            scores = given
        scaled = np.nan_to_num(scores).clip(-1000, 1000) * limits.SCORE_SCALE
        by_label: list[list[list[int]]] = scaled.astype(np.int64).transpose(2, 0, 1).tolist()
        return by_label

    def maps(self, forecast: Forecast) -> list[bytes]:
        with self._guard():
            return [bytes(map)[: self._cells] for map in forecast.maps()]
        return []

    def _restored(self) -> OffloadPolicy:
        if not (policy := self._policy):
            policy = self._make(self._setting)
            if self.state is not None:
                policy.restore(storable(self.state))
            self._policy = policy
        return policy

    def _last_forecast(self, servers: Sequence[str], psi: int) -> Forecast:
        """A server that the last one did not know counts as average. With no last one, all servers are alike."""
        alike = Forecast(np.full((1, 1, self._cells), 0.5), np.full(self._cells, 1 / self._cells))
        known, last = self._last.get(psi) or next(iter(self._last.values()), ((), alike))
        rows = dict(zip(known, last.rewards.swapaxes(0, 1), strict=False))
        return Forecast(np.stack([rows.get(s, last.rewards.mean(axis=1)) for s in servers], axis=1), last.density)

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            self.errors.append(error)
