"""The tasks of a round, numbered as its record numbers them, and what a seller is sent when they change."""

from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple, Self

from hushmatch.protocol.errors import Violation
from hushmatch.protocol.hashing import digest_of
from hushmatch.protocol.trading.messages import KEY_BYTES, Listing, Published, catalog_hash
from hushmatch.protocol.trading.params import read_params
from hushmatch.protocol.values import pack


class Listed:
    """A buyer's listing. Its `key` changes with any of the listing's fields."""

    def __init__(self, buyer: str, listing: Listing, credential: bytes = b"") -> None:
        self.buyer, self.listing, self.credential = buyer, listing, credential
        fields = listing.id, listing.name, listing.params, listing.price, listing.sellers, listing.deliver_ms
        self.key = digest_of("listing", buyer, *fields)[:KEY_BYTES]

    @cached_property
    def params(self) -> dict[str, Any]:
        try:
            return read_params(self.listing.params)
        except ValueError:
            raise Violation("malformed", f"{self.buyer} published a task that is not valid") from None


class Page:
    """One buyer's tasks. There is at least one."""

    def __init__(self, tasks: list[Listed]) -> None:
        if not tasks:
            raise Violation("record", "a page has no tasks")
        self.tasks, self.buyer, self.credential = tasks, tasks[0].buyer, tasks[0].credential
        self.hash = digest_of("page", self.buyer, self.credential, [task.key for task in tasks])

    @classmethod
    def of(cls, buyer: str, credential: bytes, tasks: list[Listing]) -> Self:
        return cls([Listed(buyer, listing, credential) for listing in tasks])

    @cached_property
    def published(self) -> Published:
        return Published(buyer=self.buyer, credential=self.credential, tasks=[task.listing for task in self.tasks])

    @cached_property
    def encoded(self) -> bytes:
        return pack(self.published)


class Change(NamedTuple):
    """How to make one catalog from another, as a `SellerProposal` says it."""

    base: bytes
    new: list[bytes]
    runs: list[list[int]]


class Catalog:
    def __init__(self, pages: Sequence[Page]) -> None:
        self.pages = {page.hash: page for page in pages}
        self.tasks = [task for page in pages for task in page.tasks]
        self.buyers = [page.buyer for page in pages]
        self.hash = catalog_hash(self.pages, (len(page.tasks) for page in pages))
        if len(set(self.buyers)) != len(pages):
            raise Violation("record", "a buyer is listed twice")

    def change_from(self, held: Catalog | None) -> Change:
        if held and held.hash == self.hash:
            return Change(b"", [], [])
        old = held.tasks if held else []
        numbers = {(task.key, task.credential): number for number, task in enumerate(old)}
        new, runs = [], list[list[int]]()
        for page in self.pages.values():
            if lacking := [task for task in page.tasks if (task.key, task.credential) not in numbers]:
                new.append((page if lacking == page.tasks else Page(lacking)).encoded)
            for task in page.tasks:
                number = numbers.setdefault((task.key, task.credential), len(numbers))
                if runs and sum(runs[-1]) == number:
                    runs[-1][1] += 1
                else:
                    runs.append([number, 1])
        return Change(held.hash if held else b"", new, runs)

    def changed(self, new: Sequence[Page], runs: list[list[int]]) -> Catalog:
        known = [*self.tasks, *(task for page in new for task in page.tasks)]
        if sum(count for _, count in runs) > len(known):
            raise Violation("record", "the catalog has more tasks than were sent")
        tasks = (task for start, count in runs for task in known[start : start + count])
        return Catalog([Page(list(own)) for _, own in groupby(tasks, attrgetter("buyer", "credential"))])
