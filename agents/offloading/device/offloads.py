"""What a device keeps of each offload in flight."""

import asyncio
from dataclasses import dataclass, field

from hushmatch.agents.offloading.device.held_pass import HeldPass
from hushmatch.mechanisms.grid import Context
from hushmatch.protocol.errors import HushmatchError
from hushmatch.protocol.offloading.attempts import Attempt
from hushmatch.protocol.values import Secret


@dataclass(frozen=True, slots=True)
class Result:
    """`supplier` and `server` are None if the device declined and ran the task itself."""

    data: bytes = field(repr=False)
    supplier: str | None
    server: str | None
    price: float
    route: str = field(default="hub", compare=False)  # This is "hub", "direct" or "local".
    attempts: int = field(default=1, compare=False)  # This many servers may have started it.


@dataclass(slots=True, eq=False, repr=False)
class Offload:
    kind: str
    data: bytes
    cell: Secret[int] | None
    min_score: float
    most_attempts: int
    began_at: float
    deadline_at: float
    future: asyncio.Future[Result]
    context: Secret[Context] | None = None  # This is kept only for the local log.
    over: bool = False
    own: HeldPass | None = None  # This is the pass for its own label.
    learnable: bool = False  # It drew its own label, and has not been sent anywhere yet.
    queued: bool = False
    attempts: tuple["Attempt[Offload]", ...] = ()  # These may have started.
    obstacle: str = ""  # This is why it last could not be sent: "busy" or "none".
    failure: HushmatchError | None = None

    @property
    def starts(self) -> int:
        """An attempt that went on along its supplier's other route counts once."""
        return len({(attempt.to.lane.supplier.sign_key, attempt.id) for attempt in self.attempts})

    @property
    def awaited(self) -> "Attempt[Offload] | None":
        """The attempt that is still expected to answer."""
        return next((attempt for attempt in self.attempts if not attempt.ending), None)
