"""What a device keeps of each offload in flight."""

import asyncio
from dataclasses import dataclass, field

from hushmatch.agents.offloading.device.labeller import Label
from hushmatch.mechanisms.grid import Context
from hushmatch.protocol.envelope import Peer
from hushmatch.protocol.values import Secret

REFUSALS = 3  # An honest supplier refuses a task only if its slots ran out since the round, so this many are rare.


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
    probed_at: float | None = None  # The echo of this probe shows that the silence was not the device's own.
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
    context: Secret[Context] | None = None  # This is kept only for the local log.
    label: Label | None = None
    fresh: bool = False  # It drew its own label, and has not been asked for yet.
    learnable: bool = False  # It drew its own label, and no supplier has been sent its task yet.
    learning_at: Peer | None = None
    avoid: tuple[str, ...] = ()
    refused_by: tuple[str, ...] = ()  # There is one entry for each refusal.
    grants: tuple[Grant, ...] = ()
    announced: tuple[Peer, str, int] | None = None  # These are the supplier, server and price of a large result.

    def unwanted(self) -> tuple[str, ...]:
        """The suppliers that may have run it, and those that keep refusing it."""
        if not self.refused_by:
            return self.avoid
        return (*self.avoid, *sorted({name for name in self.refused_by if self.refused_by.count(name) >= REFUSALS}))
