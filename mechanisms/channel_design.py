"""The ε-private map from cells to servers that earns most.

It is the linear program: maximise Σ density·P(server | cell)·reward subject to floor ≤ P ≤ e^ε·floor for each server.
Once the floors are fixed, each cell just fills its best servers up to their ceilings. So only the floors are searched
for, by gradient ascent, which takes a millisecond where a general solver takes hundreds. Tests compare it with HiGHS.
"""

import math

import numpy as np
from numpy.typing import NDArray

from hushmatch.protocol.limits import MAX_LABELS

Array = NDArray[np.float64]

ROW_TOTAL = 2**30
MAX_RATIO = 1e5  # A sharper table earns nothing more, and would need longer integers.
WORTH_SPLITTING = 0.07  # Unless a label's halves differ this much, their smaller blocks cost more than they tell.
RARE = 0.02  # A label this much rarer than the commonest gives blocks too small to learn from.


def best_floors(rewards: Array, density: Array, epsilon: float, steps: int = 36) -> tuple[Array, float]:
    """Each server's floor, and what the map earns. `rewards` is indexed by server, then cell."""
    servers, cells = rewards.shape
    spare = min(math.exp(epsilon), MAX_RATIO) - 1
    order = np.argsort(-rewards, axis=0)
    ranked = np.take_along_axis(rewards, order, axis=0).ravel()
    before = np.tri(servers - 1, servers)
    columns, means = np.arange(cells), rewards @ density

    best, best_value = np.eye(servers)[means.argmax()], float(means.max())
    floors = np.bincount(order[0], density, servers) ** 0.3 + 0.05
    floors /= floors.sum() * (1 + spare / servers)
    momentum, power = np.zeros(servers), np.zeros(servers)
    ones = np.ones(servers)
    for step in range(steps):
        total = float(floors @ ones)
        feasible = min(1.0, max(total, 1 / (1 + spare)))  # The floors must fit in 1, and the ceilings must reach it.
        floors *= feasible / total
        filled = before @ floors.take(order) < (1 - feasible) / spare
        marginal = ranked.take(filled.sum(axis=0, dtype=np.intp) * cells + columns)
        level = float(marginal @ density)
        slope = means + (np.maximum(rewards, marginal) @ density - level) * spare - level
        if (value := level + float(slope @ floors)) > best_value:
            best, best_value = floors.copy(), value
        momentum = 0.5 * (momentum + slope)
        power = 0.7 * power + (0.3 if step else 1) * (slope * slope + 1e-30)
        floors *= np.exp(0.9 * (0.3 / steps) ** (step / steps) * momentum / np.sqrt(power))
    return best, best_value


def split_slack(weights: NDArray[np.int64], epsilon: float, patterns: Array, density: Array) -> NDArray[np.int64]:
    """Split each label that is less sharp than ε allows in two, along its pattern's sign.

    Both halves go to the same server, so this earns as much as before. But they show how that server, and the
    crowd, differ between the two sides, which a table that sends everyone to one server would otherwise never do.
    """
    ratio = _ratio(epsilon)
    columns: list[NDArray[np.int64]] = []
    for label, column in enumerate(weights.T):
        least, most = int(column.min()), int(column.max())
        low = int(math.sqrt(least * most / ratio) / 2) + 1
        high = int(low * ratio)
        half = column // 2
        give = np.minimum(half - low, high - (column - half))
        room = len(columns) + weights.shape[1] - label < MAX_LABELS
        if room and give @ density > WORTH_SPLITTING * (half @ density):
            first = half + np.maximum(give, 0) * np.where(patterns[label % len(patterns)] > 0, 1, -1)
            pair = np.stack([first, column - first])
            if (pair.max(axis=1) <= pair.min(axis=1) * math.exp(epsilon) * (1 - 1e-10)).all():
                columns += list(pair)
                continue
        columns.append(column)
    return np.stack(columns, axis=1)


def _ratio(epsilon: float) -> float:
    return max(1.0, min(math.exp(epsilon), MAX_RATIO) * (1 - 1e-4))


def integer_table(rewards: Array, floors: Array, epsilon: float) -> NDArray[np.int64]:
    """Weights by cell and label, whose rows have one exact total. Each server that is worth using gets a label."""
    ratio = _ratio(epsilon)
    used = np.argsort(-floors)[: min(MAX_LABELS, int((floors >= RARE * floors.max()).sum()))]
    used.sort()
    low = np.maximum(1, (floors[used] * ROW_TOTAL).astype(np.int64))
    room = (low * ratio).astype(np.int64) - low
    left = min(max(0, ROW_TOTAL - int(low.sum())), int(room.sum()))
    order = np.argsort(-rewards[used].T, axis=1)
    extra = np.empty_like(order)
    np.put_along_axis(extra, order, np.clip(left - (room[order].cumsum(axis=1) - room[order]), 0, room[order]), axis=1)
    return low + extra
