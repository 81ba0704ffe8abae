"""What the `random` trading policy earns, found by playing many of its rounds at once."""

import numpy as np
from numpy.typing import NDArray

from hushmatch.mechanisms.channel_design import Array
from hushmatch.mechanisms.dps_cb import random_indices

BATCH_PAIRS = 500_000  # This bounds the memory that a batch of rounds takes.


def earned_at_random(
    quality: Array, ranks: Array, away: NDArray[np.bool_], known: tuple[int, int], rng: np.random.Generator
) -> float:
    """The mean over tasks, and over one round for each row of `away`. The policy ranks `known` tasks and sellers."""
    tasks, sellers = quality.shape
    size, total = max(1, BATCH_PAIRS // (known[0] * known[1])), 0.0
    for start in range(0, len(away), size):
        batch = away[start : start + size]
        indices = random_indices(len(batch), *known, rng)[:, :tasks, :sellers]
        held = match_rounds(np.argsort(-indices, axis=2), ranks, batch)
        total += quality[held, np.arange(sellers)][held >= 0].sum()
    return float(total / (len(away) * tasks))


def match_rounds(rankings: NDArray[np.intp], ranks: Array, away: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Deferred acceptance in many rounds side by side. By round and seller, the task that it takes, or −1.

    `rankings` is by round, task and place. `ranks` is by task and seller, and infinite where the seller refuses.
    """
    rounds, tasks, sellers = rankings.shape
    # Suitors are the tasks of all rounds, numbered straight through, and so are the sellers that they court.
    choices, asked = rankings.reshape(-1, sellers), np.zeros(rounds * tasks, np.intp)
    held, best = np.full(rounds * sellers, -1), np.where(away, -1.0, tasks).ravel()
    free = np.arange(rounds * tasks)
    while len(free := free[asked[free] < sellers]):
        choice = choices[free, asked[free]]
        asked[free] += 1
        courted, rank = free // tasks * sellers + choice, ranks[free % tasks, choice]
        np.minimum.at(best, courted, rank)
        taken = rank == best[courted]
        displaced = held[courted[taken]]
        held[courted[taken]] = free[taken]
        free = np.concatenate([free[~taken], displaced[displaced >= 0]])
    return np.asarray(np.where(held >= 0, held % tasks, -1), np.int64).reshape(rounds, sellers)
