"""How sellers and buyers check a matching.

A record has a row for each matched seller, with its *suitors*: the tasks that have it, or would rather have it than
what they got. Buyers confirm those against their rankings, and each seller that it prefers what it got to every other
suitor. An unmatched seller has no row and no vote. Its waiver, which signs its preferences, shows that it turns down
all its suitors. Every blocking pair has a seller in it, so acknowledgements and waivers together prove stability.
"""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from hushmatch.protocol.errors import Violation
from hushmatch.protocol.hashing import MerkleTree
from hushmatch.protocol.trading.catalog import Catalog, Listed
from hushmatch.protocol.trading.messages import SellerProposal, TradeBody
from hushmatch.protocol.trading.taste import Taste, turn


class Rows(NamedTuple):
    sellers: list[str]
    suitors: list[bytes]
    matches: list[list[int]]


def courted(ranking: Iterable[str], matched: Collection[str], wants: int, among: Container[str]) -> Iterator[str]:
    """The sellers that a task has, or would rather have: all that it ranks, unless it is full."""
    unmet = set(matched)
    for seller in filter(among.__contains__, ranking) if wants else ():
        yield seller
        unmet.discard(seller)
        if not unmet and len(matched) >= wants:
            return


def rows_of(rankings: Sequence[Iterable[str]], matches: Sequence[Collection[str]], wants: Sequence[int]) -> Rows:
    """Turn each task's sellers into each matched seller's row."""
    tasks_of = defaultdict(list)
    for task, matched in enumerate(matches):
        for seller in matched:
            tasks_of[seller].append(task)
    suitors = dict.fromkeys(sorted(tasks_of), 0)
    for task, matched in enumerate(matches):
        for seller in courted(rankings[task], matched, wants[task], suitors):
            suitors[seller] |= 1 << task
    width = (len(matches) + 7) // 8
    bits = [row.to_bytes(width, "little") for row in suitors.values()]
    return Rows(list(suitors), bits, [tasks_of[seller] for seller in suitors])


class Matching:
    """A body whose shape and outcome have been checked, as buyers read it."""

    def __init__(self, body: TradeBody, outcome: bytes) -> None:
        self.body = body
        self.firsts = list(accumulate(map(len, body.wants), initial=0))  # These number each buyer's first task.
        self.places = {buyer: place for place, buyer in enumerate(body.buyers)}
        self._suitors = {s: int.from_bytes(bits, "little") for s, bits in zip(body.sellers, body.suitors, strict=False)}
        fits = (
            len(self.places) == len(body.buyers) == len(body.pages) == len(body.rankings) == len(body.wants)
            and len(self._suitors)
            == len(body.sellers)
            == len(body.commitments)
            == len(body.suitors)
            == len(body.matches)
            and all(_are_tasks(tasks, self.firsts[-1]) for tasks in body.matches)
        )
        if not fits or MerkleTree(list(body.leaves())).root != outcome:
            raise Violation("record", "the matching does not fit its tasks or the header")
        self.sellers_of: list[list[str]] = [[] for _ in range(self.firsts[-1])]
        for seller, tasks in zip(body.sellers, body.matches, strict=True):
            for task in tasks:
                self.sellers_of[task].append(seller)

    def check_task(self, task: int, ranking: Iterable[str], wants: int) -> list[str]:
        """A task's sellers, if it ranked them all and is shown as a suitor in every row that it would rather have."""
        matched = self.sellers_of[task]
        suits = list(courted(ranking, matched, wants, self._suitors))
        if len(matched) > wants or not set(matched).issubset(suits):
            raise Violation("outcome", "a task got a seller that it did not rank, or too many")
        if not all(self._suitors[seller] >> task & 1 for seller in suits):
            raise Violation("outcome", "a seller is not told that a task would rather have it")
        return matched


def suitors_in(row: SellerProposal, catalog: Catalog) -> dict[int, Listed]:
    if len(row.suitors) != (len(catalog.tasks) + 7) // 8 or not _are_tasks(row.matches, len(catalog.tasks)):
        raise Violation("record", "the row does not fit the catalog")
    bits = int.from_bytes(row.suitors, "little")
    return {number: task for number, task in enumerate(catalog.tasks) if bits >> number & 1}


def check_row(row: SellerProposal, catalog: Catalog, taste: Taste, capacity: int) -> list[Listed]:
    """The tasks matched to a seller, if it accepts them and turned down no suitor that it likes better."""

    def rank(task: Listed) -> int | None:
        level = taste.level(task)
        return None if level is None else level + turn(row.header.round, task.buyer, task.listing.id)

    suitors, mine = suitors_in(row, catalog), [catalog.tasks[number] for number in row.matches]
    ranks = [own for own in map(rank, mine) if own is not None]
    if len(mine) > capacity or len(ranks) < len(mine):
        raise Violation("outcome", "this seller got a task that it does not accept, or too many")
    worst = max(ranks, default=-1) if len(mine) == capacity else None
    for number in suitors.keys() - row.matches:
        if (other := rank(suitors[number])) is not None and (worst is None or other < worst):
            raise Violation("outcome", "the matching is not stable")
    return mine


def _are_tasks(numbers: list[int], count: int) -> bool:
    return numbers == sorted(set(numbers)) and max(numbers, default=-1) < count
