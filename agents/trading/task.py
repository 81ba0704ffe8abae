"""A sensing task, as a buyer states it and as a seller's collector is given it."""

import json
import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

from hushmatch.agents.runtime import arguments
from hushmatch.protocol import limits
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.hashing import digest_of
from hushmatch.protocol.trading.messages import Listing
from hushmatch.protocol.trading.params import read_params
from hushmatch.protocol.values import to_millionths

MAX_EVERY_S = 1e12


@dataclass(frozen=True)
class Task:
    """A name and parameters identify a task: what was learned and spent under them is kept across restarts.

    They are public to the platform and all sellers. `sellers` deliver at a time, `every_s` apart or in every round.
    Each delivery costs `price`, up to `max_spend` over the task's whole life. `buyer` is filled in for collectors.

    Buying from a seller stops once released scores show that it is below `min_quality`. Tasks of one name that are
    `pooled` learn as one, whatever their parameters. By default those are the tasks that can be bought only once.
    """

    name: str
    params: Mapping[str, Any] = field(default_factory=dict, hash=False)
    _: KW_ONLY
    sellers: int = 1
    every_s: float = 0
    price: float = 0
    max_spend: float | None = None
    deliver_within_s: float = 30
    min_quality: float = 0
    pooled: bool | None = None
    buyer: str | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        try:
            for name, plain in self._checked().items():
                object.__setattr__(self, name, plain)
        except (TypeError, ValueError) as error:
            raise ValueError(f"task {self.name!r}: {error}") from None
        self.listing  # noqa: B018  (This fixes the parameters as they are now, and checks them.)

    def _checked(self) -> dict[str, object]:
        price = arguments.number(self.price, "price", 0, 1e9)
        max_spend = None if self.max_spend is None else arguments.number(self.max_spend, "max_spend")
        for problem, holds in (
            ("params must be a dict", isinstance(self.params, Mapping)),
            ("pooled must be True or False", self.pooled is None or isinstance(self.pooled, bool)),
            ("price must be 0, or at least 0.000001", price == 0 or price >= 1e-6),
            ("a task with a price must have a max_spend", not price or max_spend is not None),
            ("max_spend must be at least the price", max_spend is None or max_spend >= price),
        ):
            if not holds:
                raise ValueError(problem)
        return {
            "name": arguments.task_name(self.name, "the name"),
            "sellers": arguments.whole_number(self.sellers, "sellers", 1, limits.MAX_SELLERS),
            "every_s": arguments.number(self.every_s, "every_s", 0, MAX_EVERY_S),
            "price": price,
            "max_spend": max_spend,
            "deliver_within_s": arguments.duration_s(self.deliver_within_s, "deliver_within_s"),
            "min_quality": arguments.number(self.min_quality, "min_quality", 0, 1),
        }

    @property
    def buys_once(self) -> bool:
        """Its `max_spend` pays for no more than one delivery from each of its sellers."""
        return self.max_spend is not None and self.max_spend < self.price * (self.sellers + 0.999)

    @cached_property
    def listing(self) -> Listing:
        try:
            params = json.dumps(dict(self.params), sort_keys=True, separators=(",", ":"), allow_nan=False)
            read_params(params)
        except (TypeError, ValueError, RecursionError) as error:
            raise ValueError(f"task {self.name!r}: params must be plain JSON values: {error}") from None
        if len(params) > limits.MAX_PARAMS_BYTES:
            raise ValueError(f"task {self.name!r}: params take more than {limits.MAX_PARAMS_BYTES} bytes as JSON")
        return Listing(
            id=digest_of("task", self.name, params)[:8].hex(),
            name=self.name,
            params=params,
            price=to_millionths(self.price),
            sellers=self.sellers,
            deliver_ms=math.ceil(1000 * self.deliver_within_s),
        )

    @classmethod
    def listed(cls, listing: Listing, buyer: str) -> Task:
        """The task as a seller sees it. A buyer's pace and cap are its own business."""
        try:
            return cls(
                listing.name,
                read_params(listing.params),
                sellers=listing.sellers,
                price=listing.price / limits.PRICE_SCALE,
                max_spend=math.inf,
                deliver_within_s=listing.deliver_ms / 1000,
                buyer=buyer,
            )
        except ValueError:
            raise Violation("malformed", f"{buyer} published a task that is not valid") from None


def from_plain(plain: list[Any]) -> Task:
    """A listing's fields and its buyer's name, as they reach a collector in any process."""
    return Task.listed(Listing(**plain[0]), plain[1])
