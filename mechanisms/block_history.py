"""The blocks that the `default` offloading policy keeps for one server, in bounded space."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hushmatch.mechanisms.channel_design import Array

Singles = NDArray[np.float32]

MAX_BLOCKS = 44  # When a server has more than this many, the most alike are merged.
MERGES = 8  # This many pairs are merged at a time, since finding them costs no more than finding one.
MEMORY_REQUESTS = 300_000  # A block's weight falls by e over this many requests.

# The columns of `History.facts`.
COUNT, PRICE, RELIABILITY, NOISE, WHEN, DOUBT, CONTEXT_FREE = range(7)


@dataclass
class History:
    """One server's blocks, oldest first."""

    likelihoods: Singles
    facts: Array
    unjudged: int = 0  # This many of the last blocks have yet to be compared with the belief before them.
    surprise: float = 0.0
    logits: Singles | None = None  # The last belief's means and variances, each by reward and cell.

    def ageing(self, requests: int) -> Array:
        """How many times each block's variance has grown."""
        return np.exp(np.clip((requests - self.facts[:, WHEN]) / MEMORY_REQUESTS, 0, 20))

    def merge(self, density: Array, requests: int) -> None:
        """Replace the pairs of blocks that differ least, for their noise, by their weighted means.

        Dropping the oldest instead would lose the early blocks, which explored most, and nearly all of a run of
        small ones.
        """
        facts, ageing = self.facts.copy(), self.ageing(requests)
        facts[:, COUNT] /= ageing
        facts[:, NOISE] = facts[:, NOISE] * ageing + facts[:, DOUBT]
        facts[:, WHEN], facts[:, DOUBT] = requests, 0
        noise = 0.2 / facts[:, COUNT] + facts[:, NOISE]
        shapes = self.likelihoods / np.maximum(self.likelihoods @ density, 1e-30)[:, None]
        overlap = shapes * density @ shapes.T
        loss = (overlap.diagonal()[:, None] + overlap.diagonal() - 2 * overlap) / (noise[:, None] + noise)
        unjudged = np.arange(len(facts)) >= len(facts) - self.unjudged
        kind = facts[:, CONTEXT_FREE] + 2 * unjudged
        loss[(kind[:, None] != kind) | np.tri(len(facts), dtype=bool)] = np.inf

        kept = np.ones(len(facts), bool)
        for _ in range(MERGES):
            older, newer = divmod(int(loss.argmin()), len(facts))
            pair = [older, newer]
            weights = noise[pair[::-1]] / noise[pair].sum()
            count, variance = 1 / (weights**2 @ (1 / facts[pair, COUNT])), weights**2 @ facts[pair, NOISE]
            shapes[newer] = weights @ shapes[pair]
            facts[newer, PRICE : RELIABILITY + 1] = weights @ facts[pair, PRICE : RELIABILITY + 1]
            facts[newer, COUNT], facts[newer, NOISE] = count, variance
            kept[older], loss[pair], loss[:, pair] = False, np.inf, np.inf
        self.likelihoods, self.facts = shapes[kept].astype(np.float32), facts[kept]
        self.unjudged = int(unjudged[kept].sum())
