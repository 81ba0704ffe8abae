"""A seller's order of tasks: what its preferences say of each, and whose turn it is among equals."""

import json
import re
from collections.abc import Mapping
from functools import lru_cache

from hushmatch.protocol import limits
from hushmatch.protocol.hashing import digest_of
from hushmatch.protocol.trading.catalog import Listed
from hushmatch.protocol.trading.messages import Preferences
from hushmatch.protocol.values import MAX_INTEGER

TURN_BITS = 128
NUMBER_OR_BOOLEAN = re.compile(r"true|false|-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")


def entry_for[V](entries: Mapping[tuple[str | None, str], V], buyer: str | None, task: str) -> V | None:
    """What a seller lists for this buyer's task, or else for that task of any buyer."""
    return entries.get((buyer, task), entries.get((None, task)))


class Taste:
    """Sellers whose tastes have the same `identity` order all tasks alike."""

    def __init__(self, preferences: Preferences) -> None:
        listed = reversed(list(enumerate(preferences.tasks)))
        self._places = {(wanted.buyer, wanted.task): place for place, wanted in listed}
        self._min_price, self._ranks_listings = preferences.min_price, preferences.ranked is not None
        self._where = frozenset((_folded(name), _accepted(texts)) for name, texts in preferences.where.items())
        self._groups = {
            key: group for group, keys in reversed(list(enumerate(preferences.ranked or ()))) for key in keys
        }
        self.judged = frozenset([*self._groups, *preferences.refused])
        terms = frozenset(self._places.items()), self._where, self._min_price
        self.identity = terms, self._ranks_listings, frozenset(self._groups.items()), self.judged

    def suits(self, task: Listed) -> bool:
        """Whether its name, price and parameters are acceptable."""
        return self._place(task) is not None

    def has_yet_to_judge(self, task: Listed) -> bool:
        return self._ranks_listings and task.key not in self.judged and self.suits(task)

    def level(self, task: Listed) -> int | None:
        """Lower for better, or None if the task is not acceptable. Adding a `turn` makes it the task's rank."""
        group = self._groups.get(task.key) if self._ranks_listings else 0
        if group is None or (place := self._place(task)) is None:
            return None
        return ((group * limits.MAX_WANTED + place) * (MAX_INTEGER + 1) + MAX_INTEGER - task.listing.price) << TURN_BITS

    def _place(self, task: Listed) -> int | None:
        if task.listing.price < self._min_price:
            return None
        for own, accepted in self._where:
            if any(_folded(name) == own and _comparable(value) not in accepted for name, value in task.params.items()):
                return None
        return entry_for(self._places, task.buyer, task.listing.name)


@lru_cache(8192)
def turn(round: int, buyer: str, task_id: str) -> int:
    """Among equals, the lower goes first. Each odd round draws an order of buyers and of their tasks, and the next
    reverses it. So two rivals get half each whoever else is listed, and no buyer's pace can fall in step with it."""
    pair, is_even = divmod(round + 1, 2)
    drawn = int.from_bytes(digest_of("turn", pair, buyer)[:8] + digest_of("turn", pair, buyer, task_id)[:8])
    return 2**TURN_BITS - 1 - drawn if is_even else drawn


def _folded(name: str) -> bytes:
    """A parameter that `where` does not name is accepted, so a capital letter must not make it another."""
    return name.encode(errors="surrogatepass").lower()


def _accepted(texts: list[str]) -> frozenset[object]:
    """A text also stands for the number or boolean that it spells, since a command line cannot tell them apart."""
    spelt = (json.loads(text) for text in texts if NUMBER_OR_BOOLEAN.fullmatch(text))
    return frozenset([*texts, *map(_comparable, spelt)])


def _comparable(value: object) -> object:
    if isinstance(value, bool):
        return (value,)  # Python takes True for 1.
    return value if isinstance(value, str | int | float) else None
