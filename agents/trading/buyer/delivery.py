"""What a buyer's program is handed."""

import re
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any

from hushmatch.agents.trading.buyer.purchases import MatchId
from hushmatch.agents.trading.task import Task
from hushmatch.protocol.rounds.history import ROUNDS_PER_NUMBERING, split_round

Rate = Callable[[MatchId, object], Coroutine[Any, Any, None]]

_ID = re.compile(r"(\d{9,13})-([\w-]{1,40})(?:\.([1-9]\d{0,3}))?\.([0-9a-f]{16})", re.ASCII)


@dataclass(slots=True, eq=False)
class Delivery:
    """`id` is unique among the buyer's deliveries, and fit for a file name. `received_at` is a time as `time.time`
    gives it. Under `Agreement`, `consensus` is what this reading and those compared with it agree on.
    """

    data: Any = field(repr=False)
    consensus: Any = field(repr=False)
    id: str
    seller: str
    task: Task
    round: int
    price: float
    received_at: float
    _match: MatchId = field(repr=False)
    _rate: Rate = field(repr=False)

    def rate(self, score: float) -> Coroutine[Any, Any, None]:
        """Say how good the data was, from 0 to 1. Only the first rating counts; without one, it teaches nothing."""
        return self._rate(self._match, score)


def short_id(match: MatchId) -> str:
    """The id of a delivery that the first release stored. It is unique only within its task."""
    numbering, round = split_round(match.unique_round)
    return f"{round:09}-{match.seller}" + (f".{numbering}" if numbering else "")


def id_of(match: MatchId) -> str:
    return f"{short_id(match)}.{match.task}"


def match_of(id: str) -> MatchId | None:
    """Undo `id_of`."""
    if not (parts := _ID.fullmatch(id)):
        return None
    round, seller, numbering, task = parts.groups()
    match = MatchId(int(numbering or 0) * ROUNDS_PER_NUMBERING + int(round), task, seller)
    return match if id_of(match) == id and match.unique_round < 2**63 else None
