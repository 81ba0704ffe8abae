"""What a device keeps of each offload in flight."""

import asyncio
from dataclasses import dataclass, field

from hushmatch.agents.labeller import Label
from hushmatch.mechanisms.grid import Context
from hushmatch.protocol.envelope import Peer
from hushmatch.protocol.values import Secret

REFUSALS = 3  # of one task by one supplier; an honest one refuses only if its slots ran out since the round


@dataclass(frozen=True, slots=True)
class Result:
    """`supplier` and `server` are None if the device declined and ran the task itself."""

    data: bytes = field(repr=False)
    supplier: str | None
    server: str | None
    price: float


@dataclass(slots=True, eq=False)
class Grant:
    """Requests that one committed round gave to one supplier, and whose tasks have been sent there."""

    supplier: Peer
    server: str
    round: int
    commit: bytes
    sent_at: float
    ids: set[int] = field(default_factory=set)
    polled_at: float = 0.0
    probe: int = 0  # sent with the last poll; its echo shows that the silence was not this device's own
    silent_polls: int = 0
    given_up: bool = False


@dataclass(slots=True, eq=False, repr=False)
class Offload:
    id: int
    kind: str
    data: bytes
    cell: Secret[int] | None
    min_score: float
    deadline_at: float
    future: asyncio.Future[Result]
    context: Secret[Context] | None = None  # kept only for the local log
    label: Label | None = None
    fresh: bool = False  # drew its own label, and has not been asked for yet
    learnable: bool = False  # drew its own label, and no supplier has been sent its task yet
    learning_at: Peer | None = None
    avoid: tuple[str, ...] = ()
    refused_by: tuple[str, ...] = ()  # one entry for each refusal
    grants: tuple[Grant, ...] = ()
    announced: tuple[Peer, str, int] | None = None  # a result being fetched: its supplier, server and price

    def unwanted(self) -> tuple[str, ...]:
        """The suppliers that may have run it, and those that keep refusing it."""
        if not self.refused_by:
            return self.avoid
        return (*self.avoid, *sorted({name for name in self.refused_by if self.refused_by.count(name) >= REFUSALS}))
