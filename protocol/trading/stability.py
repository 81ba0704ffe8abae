"""How sellers and buyers check a matching.

A record lists each seller's *suitors*: the tasks that have it, or would rather have it than what they got. Buyers
confirm that list against their rankings, and each seller confirms that it prefers what it got to every other suitor.
Every blocking pair has a seller in it, so all acknowledgements together prove stability with no list opened.
"""

from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property

from hushmatch.protocol.errors import Violation
from hushmatch.protocol.trading.messages import Demand, Preferences, TradeBody, TradeRoster, entry_for


class Market:
    """A roster's tasks and sellers, numbered as records number them."""

    def __init__(self, roster: TradeRoster) -> None:
        if len(roster.commitments) != len(roster.sellers):
            raise Violation("record", "the commitments do not fit the sellers")
        self.roster = roster
        self.tasks = [(buyer, listing) for buyer in roster.buyers for listing in buyer.tasks]
        self.row_bytes = (len(self.tasks) + 7) // 8
        self._ranks: dict[Hashable, dict[int, int]] = {}

    @cached_property
    def seller_numbers(self) -> dict[str, int]:
        numbers = {name: number for number, name in enumerate(self.roster.sellers)}
        if len(numbers) != len(self.roster.sellers):
            raise Violation("record", "a seller is listed twice")
        return numbers

    def ranks(self, preferences: Preferences) -> dict[int, int]:
        """Each acceptable task's rank with a seller: by its list, then the higher price, then the lower number."""
        places = preferences.places()
        key = preferences.min_price, tuple(places.items())
        if key not in self._ranks:
            if len(self._ranks) > 2 * len(self.roster.sellers):
                self._ranks.clear()
            acceptable = [
                (index, -listing.price, number)
                for number, (buyer, listing) in enumerate(self.tasks)
                if listing.price >= preferences.min_price
                and (index := entry_for(places, buyer.buyer, listing.name)) is not None
            ]
            self._ranks[key] = {number: rank for rank, (_, _, number) in enumerate(sorted(acceptable))}
        return self._ranks[key]

    def choices(self, demand: Demand) -> list[list[int]]:
        """A buyer's rankings in this roster's numbers, without the sellers who are absent."""
        numbers = [self.seller_numbers.get(name) for name in demand.sellers]
        return [[n for index in ranking if (n := numbers[index]) is not None] for ranking in demand.rankings]

    def suitors(self, courted: Iterable[Iterable[int]]) -> bytes:
        """Encode, for each task in turn, the sellers that it courts."""
        rows = bytearray(self.row_bytes * len(self.roster.sellers))
        for task, sellers in enumerate(courted):
            byte, bit = task >> 3, 1 << (task & 7)
            for seller in sellers:
                rows[seller * self.row_bytes + byte] |= bit
        return bytes(rows)

    def check_shape(self, outcome: bytes, body: TradeBody) -> None:
        fits = (
            len(body.wants) == len(body.matches) == len(self.tasks)
            and len(body.rankings) == len(self.roster.buyers)
            and len(body.suitors) == self.row_bytes * len(self.roster.sellers)
        )
        if not fits or body.outcome() != outcome:
            raise Violation("record", "the matching does not fit the roster or the header")

    def check_seller(self, body: TradeBody, seller: int, preferences: Preferences) -> list[int]:
        """The tasks matched to a seller, if it accepts them and turned down no task that it likes better."""
        ranks = self.ranks(preferences)
        mine = [task for task, sellers in enumerate(body.matches) if seller in sellers]
        if len(mine) > preferences.capacity or any(task not in ranks for task in mine):
            raise Violation("outcome", "this seller got a task that it does not accept, or too many")
        worst = max((ranks[task] for task in mine), default=0) if len(mine) == preferences.capacity else len(ranks)
        row = int.from_bytes(body.suitors[seller * self.row_bytes : (seller + 1) * self.row_bytes], "little")
        for task, rank in ranks.items():
            if rank >= worst:
                break
            if row >> task & 1 and task not in mine:
                raise Violation("outcome", "the matching is not stable")
        return mine

    def check_task(self, body: TradeBody, task: int, choices: Sequence[int]) -> None:
        """Confirm that a task got only sellers it ranked, and is shown as a suitor of all it would rather have."""
        matched = body.matches[task]
        if len(set(matched)) != len(matched) or len(matched) > body.wants[task] or not set(matched) <= set(choices):
            raise Violation("outcome", "a task got a seller that it did not rank, or too many")
        column, bit = body.suitors[task >> 3 :: self.row_bytes], 1 << (task & 7)
        if not all(column[seller] & bit for seller in courted(choices, matched, body.wants[task])):
            raise Violation("outcome", "a seller is not told that a task would rather have it")


def courted(choices: Sequence[int], matched: Sequence[int], wants: int) -> Sequence[int]:
    """The sellers that a task has, or would rather have: all that it ranks, unless it is full."""
    if len(matched) < wants:
        return choices
    return choices[: max(map(choices.index, matched), default=-1) + 1]
