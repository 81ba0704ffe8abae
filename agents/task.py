"""A sensing task, as a buyer states it and as a seller's collector is given it."""

import json
import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

from hushmatch.protocol import limits
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.hashing import digest_of
from hushmatch.protocol.trading import Listing


def to_millionths(price: float) -> int:
    return round(price * limits.PRICE_SCALE)


@dataclass(frozen=True)
class Task:
    """A name and parameters identify a task: what was learned and spent under them is kept across restarts."""

    name: str
    params: Mapping[str, Any] = field(default_factory=dict, hash=False)  # public to the platform and all sellers
    _: KW_ONLY
    sellers: int = 1  # how many deliver in a round
    every_s: float = 0  # the pace; 0 trades in every round
    price: float = 0  # owed for each delivery
    max_spend: float | None = None  # over the task's whole life
    deliver_within_s: float = 30
    buyer: str | None = field(default=None, compare=False)  # filled in for collectors

    def __post_init__(self) -> None:
        for problem, holds in (
            ("the name must have 1 to 100 characters", isinstance(self.name, str) and 1 <= len(self.name) <= 100),
            ("params must be a dict", isinstance(self.params, Mapping)),
            (f"sellers must be a whole number from 1 to {limits.MAX_SELLERS}", self.sellers in _SELLERS),
            ("every_s must be 0 or more", 0 <= self.every_s < math.inf),
            ("price must be 0, or from 0.000001 to 1e9", self.price == 0 or 1e-6 <= self.price <= 1e9),
            ("a task with a price must have a max_spend", not self.price or self.max_spend is not None),
            ("max_spend must be at least the price", self.max_spend is None or self.max_spend >= self.price),
            ("deliver_within_s must be above 0 and at most a day", 0 < self.deliver_within_s <= limits.MAX_DEADLINE_S),
        ):
            if not holds:
                raise ValueError(f"task {self.name!r}: {problem}")
        self.listing  # noqa: B018  (fixes the parameters as they are now, and checks them)

    @cached_property
    def listing(self) -> Listing:
        try:
            params = json.dumps(dict(self.params), sort_keys=True, separators=(",", ":"), allow_nan=False)
        except (TypeError, ValueError, RecursionError) as error:
            raise ValueError(f"task {self.name!r}: params must be plain JSON values: {error}") from None
        if len(params) > limits.MAX_PARAMS_BYTES:
            raise ValueError(f"task {self.name!r}: params take more than {limits.MAX_PARAMS_BYTES} bytes as JSON")
        return Listing(
            id=digest_of("task", self.name, params)[:8].hex(),
            name=self.name,
            params=params,
            price=to_millionths(self.price),
            sellers=int(self.sellers),
            deliver_ms=math.ceil(1000 * self.deliver_within_s),
        )

    @classmethod
    def listed(cls, listing: Listing, buyer: str) -> "Task":
        """The task as a seller sees it. A buyer's pace and cap are its own business."""
        try:
            return cls(
                listing.name,
                json.loads(listing.params),
                sellers=listing.sellers,
                price=listing.price / limits.PRICE_SCALE,
                max_spend=math.inf,
                deliver_within_s=listing.deliver_ms / 1000,
                buyer=buyer,
            )
        except (ValueError, RecursionError):
            raise Violation("malformed", f"{buyer} published a task that is not valid") from None


_SELLERS = range(1, limits.MAX_SELLERS + 1)
