"""The tasks of a round, numbered as its record numbers them."""

import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from hushmatch.protocol.errors import Violation
from hushmatch.protocol.hashing import digest, digest_of
from hushmatch.protocol.trading.messages import KEY_BYTES, Listing, Published, catalog_hash
from hushmatch.protocol.values import parse


class Listed:
    """A buyer's listing. Its `key` changes with any of its fields."""

    def __init__(self, buyer: str, listing: Listing) -> None:
        self.buyer, self.listing = buyer, listing
        fields = listing.id, listing.name, listing.params, listing.price, listing.sellers, listing.deliver_ms
        self.key = digest_of("listing", buyer, *fields)[:KEY_BYTES]

    @cached_property
    def params(self) -> dict[str, Any]:
        try:
            params = json.loads(self.listing.params)
        except (ValueError, RecursionError):
            params = None
        if not isinstance(params, dict):
            raise Violation("malformed", f"{self.buyer} published a task that is not valid")
        return params


class Page:
    """One buyer's tasks, from an encoded `Published`."""

    def __init__(self, encoded: bytes) -> None:
        self.encoded, self.hash = encoded, digest("page", encoded)
        self.published = published = parse(Published, encoded)
        self.tasks = [Listed(published.buyer, listing) for listing in published.tasks]


class Catalog:
    def __init__(self, pages: Sequence[Page]) -> None:
        self.pages = {page.hash: page for page in pages}
        self.tasks = [task for page in pages for task in page.tasks]
        self.credentials = {page.published.buyer: page.published.credential for page in pages}
        self.hash = catalog_hash(self.pages, (len(page.tasks) for page in pages))
        if len(self.credentials) != len(pages):
            raise Violation("record", "a buyer is listed twice")
