"""Writes a policy's indices as a `Demand` carries them: one order of sellers, and each task's exceptions to it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hushmatch.mechanisms.channel_design import Array

SAMPLED_TASKS = 9  # The shared order follows the middle index of this many tasks.


class Orders(NamedTuple):
    order: list[int]
    rankings: list[list[int]]
    barred: list[list[int]]


def orders(indices: Array, among_equals: NDArray[np.intp]) -> Orders:
    """`indices` is by task and seller, with −inf for never. `among_equals` lists the sellers, and breaks ties."""
    if not len(indices):
        return Orders([], [], [])
    costs = np.negative(indices)
    costs[np.isnan(costs)] = np.finfo(np.float64).max
    sample = costs[:: -(-len(costs) // SAMPLED_TASKS)]
    shared = np.sort(sample, axis=0)[(len(sample) - 1) // 2]
    order = _best_first(shared, among_equals)
    rankings, barred, shared_in_order = list[list[int]](), list[list[int]](), shared[order]
    for own in costs:
        apart = np.flatnonzero(own != shared)
        if 2 * len(apart) > len(own):
            rankings.append(_best_first(own, among_equals).tolist())
            barred.append([])
        else:
            named = _best_first(own, apart)
            rankings.append(_steps(named.tolist(), shared_in_order.searchsorted(own[named]).tolist(), len(order)))
            barred.append(apart[own[apart] == np.inf].tolist())
    return Orders(order.tolist(), rankings, barred)


def _best_first(costs: Array, sellers: NDArray[np.intp]) -> NDArray[np.intp]:
    wanted: NDArray[np.intp] = sellers[costs[sellers] != np.inf]
    return wanted[costs[wanted].argsort(kind="stable")]


def _steps(named: list[int], places: list[int], count: int) -> list[int]:
    """Each named seller stands before its place in the shared order, which has `count` places."""
    steps, passed = [], 0
    for seller, place in zip(named, places, strict=True):
        steps += [passed - place, seller] if place > passed else [seller]
        passed = place
    return [*steps, passed - count] if count > passed else steps
