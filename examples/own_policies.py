"""A policy of your own for each market. From this folder:

hushmatch simulate WORLD --policy default,own_policies:BestOverall
hushmatch reproduce dps-cb --out figures --policy own_policies:Greedy

To run one live, put the same name after `policy =` in the manager's or the buyer's config.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hushmatch.mechanisms.offload_policy import Arrivals, Evidence, Forecast, OffloadPolicy, OffloadSetting
from hushmatch.mechanisms.trade_policy import TradePolicy


class BestOverall(OffloadPolicy):
    """Ignores the context, and sends everyone to the server with the best optimistic average."""

    def __init__(self, setting: OffloadSetting) -> None:
        super().__init__(setting)
        self.sums: dict[str, list[float]] = {}  # Each server has its requests, price rewards and reliability rewards.

    def learn(self, evidence: Sequence[Evidence], arrivals: Sequence[Arrivals], requests: int) -> None:
        for block in evidence:
            count, price, reliability = self.sums.get(block.server, [0, 0, 0])
            self.sums[block.server] = [
                count + block.count,
                price + block.count * block.price,
                reliability + block.count * block.reliability,
            ]

    def forecast(self, servers: Sequence[str], psi: float) -> Forecast:
        count, price, reliability = np.array([self.sums.get(server, [0, 0, 0]) for server in servers]).T
        hopes = (psi * price + (1 - psi) * reliability + 1) / (count + 1) + 1 / np.sqrt(count + 1)
        cells = math.prod(self.setting.shape)
        return Forecast(rewards=np.tile(hopes[None, :, None], cells), density=np.full(cells, 1 / cells))

    def state(self) -> object:
        return dict(self.sums)

    def restore(self, state: Any) -> None:
        self.sums = state


class Greedy(TradePolicy):
    """Ranks sellers by their noised mean, starting from a few imagined perfect scores."""

    def indices(self) -> NDArray[np.float64]:
        counts, totals = self.memory
        return (totals + 4) / (counts + 4)
