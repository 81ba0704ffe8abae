"""Reads a buyer's rankings. They travel as one order of sellers and each task's exceptions, since most pairs in a
crowd have never traded, and so rank alike for all of a buyer's tasks."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, filterfalse

from hushmatch.protocol.errors import Violation
from hushmatch.protocol.hashing import digest_of
from hushmatch.protocol.trading.messages import Demand


def sellers_hash(sellers: Sequence[str]) -> bytes:
    return digest_of("sellers", sellers)


class Ranking:
    """One task's sellers, best first. Only as many are worked out as are read."""

    def __init__(self, sellers: Sequence[str], order: list[str], steps: list[int], barred: list[int]) -> None:
        self._sellers, self._order, self._steps = sellers, order, steps
        named = [sellers[step] for step in steps if step >= 0]
        self._apart = {*named, *map(sellers.__getitem__, barred)}
        if len(self._apart) != len(named) + len(barred):
            raise Violation("malformed", "a ranking names a seller twice")
        if -sum(step for step in steps if step < 0) > len(order):
            raise Violation("malformed", "a ranking goes past the end of the order")

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(self._runs())

    def _runs(self) -> Iterator[Iterable[str]]:
        start = 0
        for step in self._steps:
            if step >= 0:
                yield (self._sellers[step],)
            else:
                run, start = self._order[start : start - step], start - step
                yield filterfalse(self._apart.__contains__, run) if self._apart else run


def read_rankings(demand: Demand, sellers: Sequence[str]) -> list[Ranking]:
    if len(set(demand.order)) != len(demand.order) or not len(demand.tasks) == len(demand.rankings) == len(
        demand.barred
    ):
        raise Violation("malformed", "a demand's rankings do not fit its tasks")
    try:
        order = list(map(sellers.__getitem__, demand.order))
        return [Ranking(sellers, order, *own) for own in zip(demand.rankings, demand.barred, strict=True)]
    except IndexError:
        raise Violation("malformed", "a demand ranks a seller that is not in its view") from None
