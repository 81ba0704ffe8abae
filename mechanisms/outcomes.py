"""How a supplier turns what happened at its servers into rewards, and rewards into noised blocks."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from hushmatch.mechanisms.noise import Noise
from hushmatch.protocol.limits import QUANTUM
from hushmatch.protocol.messages import KindTerms
from hushmatch.protocol.offloading.messages import Block
from hushmatch.protocol.values import Released, Secret

LATENCY_OCTAVES = math.log1p(1000)
FULL_ENOUGH = 24  # A smaller block is mostly noise, so it stays open.
FULLEST = 2500
MAX_EPOCHS_OPEN = 3  # No block stays open for longer than this.


def price_reward(price: int, terms: KindTerms) -> float:
    return 1 - price / terms.max_price


def reliability_reward(latency_s: float, terms: KindTerms) -> float:
    """From 1 for an instant result to 0 at the kind's limit, on a log scale: twice as slow always costs the same."""
    return 1 - math.log1p(1e6 * max(0.0, latency_s) / terms.max_latency_ms) / LATENCY_OCTAVES


def context_free_size(released: int) -> int:
    """The count at which a server's context-free block closes, given how many outcomes its earlier ones held."""
    return min(FULLEST, max(FULL_ENOUGH, released // 4))


class BlockKey(NamedTuple):
    kind: str
    server: str
    table: bytes
    label: int
    epsilon_milli: int


@dataclass(slots=True)
class OpenBlock:
    """Raw sums that have not been released. `count` is public: it counts tasks that the hub or a label shows."""

    epoch: int
    count: int = 0
    price: int = field(default=0, repr=False)
    reliability: int = field(default=0, repr=False)

    def add(self, price: Secret[int], reliability: Secret[int]) -> None:
        self.price += price.reveal()
        self.reliability += reliability.reveal()

    def closes_in(self, epoch: int) -> bool:
        return abs(epoch - self.epoch) >= (1 if self.count >= FULL_ENOUGH else MAX_EPOCHS_OPEN)

    def release(self, key: BlockKey, noise: Noise) -> Block:
        """One outcome moves each of the two sums by at most Q, so each gets noise of scale 2Q/ε."""
        return Block(
            kind=key.kind,
            server=key.server,
            table=key.table,
            label=Released(key.label),
            count=self.count,
            epsilon=key.epsilon_milli,
            price=noise.release(Secret(self.price), 2 * QUANTUM, key.epsilon_milli),
            reliability=noise.release(Secret(self.reliability), 2 * QUANTUM, key.epsilon_milli),
        )
