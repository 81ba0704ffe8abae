"""What a buyer's program is handed."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from hushmatch.agents.ledger import ROUNDS_PER_HISTORY
from hushmatch.agents.purchases import Key
from hushmatch.agents.task import Task
from hushmatch.mechanisms.noise import quantise

if TYPE_CHECKING:
    from hushmatch.agents.buyer import Buyer


@dataclass(slots=True, eq=False)
class Delivery:
    data: bytes = field(repr=False)
    seller: str
    task: Task
    round: int
    price: float
    _buyer: "Buyer" = field(repr=False)
    _key: Key = field(repr=False)
    _rated: bool = field(repr=False)

    @property
    def id(self) -> str:
        """Unique among its task's deliveries, and fit for a file name."""
        history = self._key[0] // ROUNDS_PER_HISTORY
        return f"{self.round:09}-{self.seller}" + (f".{history}" if history else "")

    async def rate(self, score: float) -> None:
        """Say how good the data was, from 0 to 1. A delivery is rated once; one that never is teaches nothing."""
        self._buyer.check_running()
        if self._rated:
            raise ValueError("this delivery has already been rated")
        self._rated = True
        self._buyer.take_score(self._key, quantise(score))
        await self._buyer.stored()
