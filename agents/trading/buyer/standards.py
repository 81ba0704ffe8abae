"""Holds sellers to each task's `min_quality`, by released values alone."""

import math

from hushmatch.agents.trading.buyer.exclusions import Stops
from hushmatch.agents.trading.buyer.ratings import Pair, RatedTask, Ratings
from hushmatch.agents.trading.task import Task
from hushmatch.mechanisms.ranker import ScoreRelease
from hushmatch.mechanisms.ratings import Estimate
from hushmatch.protocol.output import Output

KEEP_WHILE_STOPPED = 0.7  # Old blocks fade sooner for a stopped seller, so that a few good retries bring it back.


def retry_size(epsilon: float) -> int:
    """The matches in a retry, and the scores in a stopped pair's block. With more noise it takes more to show much."""
    return min(24, max(4, math.ceil(8 / epsilon)))


class Standards:
    """A seller is stopped once it is surely below the minimum, and comes back once it is likelier above than below."""

    def __init__(self, ratings: Ratings, stops: Stops, out: Output) -> None:
        self._ratings, self.stops, self._out = ratings, stops, out

    def open(self, task: Task, pooled: bool) -> None:
        has_changed = self._ratings.open(task, pooled)
        self.stops.set_pace(id := self._ratings.learns_as(task.listing.id), task.every_s)
        for seller, estimate in self._ratings.estimates[id].items() if has_changed else ():
            self._settle(Pair(id, seller), estimate, estimate.is_below(task.min_quality))

    def released(self, pair: Pair, block: ScoreRelease) -> None:
        keep = KEEP_WHILE_STOPPED if (stopped := pair in self.stops.pairs) else 1.0
        estimate = self._ratings.add(pair, block.scores, block.noised_total, block.epsilon_milli, keep)
        if least := self._task(pair).min_quality:
            self._settle(pair, estimate, estimate.mean < least if stopped else estimate.is_below(least))

    def _settle(self, pair: Pair, estimate: Estimate, is_below: bool) -> None:
        name, _, least = self._task(pair)
        if is_below and pair not in self.stops.pairs:
            self.stops.add(pair)
            text = "stops buying %r from %s, but for a rare retry: its rating of %.2f is below the min_quality of %g"
            self._out.warn(f"stopped {name} {pair.seller}", text, name, pair.seller, estimate.quality, least)
        elif not is_below and pair in self.stops.pairs:
            self.stops.remove(pair)
            self._out.note("may buy %r from %s again", name, pair.seller)

    def _task(self, pair: Pair) -> RatedTask:
        return self._ratings.tasks.get(pair.task) or RatedTask(pair.task)
