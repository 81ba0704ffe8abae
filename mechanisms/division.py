"""Divides sellers among one buyer's tasks, so that the tasks need not compete with each other."""

import math
from collections import Counter

import numpy as np
from numpy.typing import NDArray
lazy from scipy.optimize import linear_sum_assignment

from hushmatch.mechanisms.channel_design import Array

RECENT_ROUNDS = 100  # A task that has begun no block for this long may have ended, so it is given no seller.
MAX_TASKS = 256  # The work grows with the cube of this.
SPARE_SELLERS = 64  # Only the most promising sellers are considered: two for each task, and this many more.


class Division:
    """Follows when blocks begin and finish, which depends on no score, to tell which tasks compete."""

    def __init__(self) -> None:
        self.open: dict[tuple[int, int], tuple[int, int]] = {}  # A block has its first round, and its seller's count.
        self._begun = Counter[int]()  # This counts each seller's blocks.
        self._active_at: dict[int, int] = {}  # Each task has the round in which it last began a block.
        self._shared_at = -math.inf  # A seller was last seen to serve two tasks at once in this round.

    def prepare(self) -> None:
        """Call this once there are two tasks. It takes half a second, which must not fall within a round."""

        self._assign = linear_sum_assignment

    def begin(self, task: int, seller: int, round: int) -> None:
        self._begun[seller] += 1
        self.open[task, seller] = round, self._begun[seller]
        self._active_at[task] = round

    def finish(self, task: int, seller: int, count: int, round: int) -> None:
        if (block := self.open.pop((task, seller), None)) is None:
            return  # It began before a restart.
        began_at, begun = block
        others = self._begun[seller] - begun
        if others and count + others > round - began_at + 1:  # The seller gave more scores than there were rounds.
            self._shared_at = round

    def pairs(self, worth: Array, round: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The tasks and sellers of the pairs that are worth most in all, with no task or seller in two of them.

        There are none while sellers serve several tasks at once, since the tasks can then all have the best. Nor are
        there before the first blocks, so the tasks start at one seller, which shows whether it does.
        """
        latest = sorted(self._active_at, key=self._active_at.__getitem__)[-MAX_TASKS:]
        tasks = np.array(sorted(task for task in latest if round - self._active_at[task] < RECENT_ROUNDS), np.intp)
        if len(tasks) < 2 or round - self._shared_at < RECENT_ROUNDS:
            return tasks[:0], tasks[:0]
        worth = worth[tasks]
        sellers = np.argsort(-worth.max(axis=0), kind="stable")[: 2 * len(tasks) + SPARE_SELLERS]
        rows, columns = self._assign(worth[:, sellers], maximize=True)
        return tasks[rows], sellers[columns]
