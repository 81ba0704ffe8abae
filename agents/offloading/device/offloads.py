"""What a device keeps of each offload in flight."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hushmatch.agents import errors
from hushmatch.agents.offloading.device.held_pass import HeldPass
from hushmatch.agents.runtime.payloads import Payload
from hushmatch.mechanisms.grid import Context
from hushmatch.protocol.errors import BrokerUnreachable, ContextError, HushmatchError
from hushmatch.protocol.offloading.attempts import Attempt, Form
from hushmatch.protocol.offloading.streams import Inflow
from hushmatch.protocol.values import Secret


@dataclass(frozen=True, slots=True)
class Result:
    """`supplier` and `server` are None if the device ran the task itself."""

    data: Any = field(repr=False)
    supplier: str | None
    server: str | None
    price: float
    route: str = field(default="hub", compare=False)  # This is "hub", "direct" or "local".
    attempts: int = field(default=1, compare=False)  # This many servers may have started it.
    elapsed_s: float = field(default=0.0, compare=False)


class RunHere(errors.OffloadError):
    """No server can be had in time, and the caller has a local function. Its text is the attempts so far."""


@dataclass(slots=True, repr=False)
class Order:
    """A caller's arguments, checked. `earlier` counts attempts that were made by another program."""

    id: bytes
    kind: str
    packed: bool
    params: str
    context: Context | None
    min_score: float
    attempts: int
    began_at: float
    deadline_at: float
    has_local: bool = False
    earlier: int = 0


class Held(NamedTuple):
    """An attempt that a server had when the device last stopped."""

    supplier_key: bytes
    server: str
    id: int
    direct: bool


def payload_of(result: Result) -> Payload:
    """For a result that is stored, or passed to another program, before any caller has read it."""
    return result.data if isinstance(result.data, Payload) else Payload(result.data)


def error_fields(error: BaseException) -> tuple[str, str]:
    """For an error that is stored, or passed to another program."""
    return "Reject" if isinstance(error, errors.HandlerError) and error.rejected else type(error).__name__, str(error)


def error_named(name: str, text: str) -> Exception:
    if name == "Reject":
        return errors.HandlerError(text, rejected=True)
    known = vars(errors) | {error.__name__: error for error in (RunHere, BrokerUnreachable, ContextError)}
    error: Exception = known.get(name, HushmatchError)(text)
    return error


@dataclass(slots=True, eq=False, repr=False)
class Offload:
    id: bytes
    kind: str
    data: bytes
    form: Form
    cell: Secret[int] | None
    min_score: float
    most_attempts: int
    began_at: float
    deadline_at: float
    future: asyncio.Future[Result]  # A result that is a plain value is still a `Payload` here.
    context: Secret[Context] | None = None  # This is kept only for the local log.
    earlier: int = 0
    inflow: Inflow | None = None
    on_flow: Callable[[], object] | None = None
    is_stored: bool = False  # Its server keeps it when the device stops.
    held: Held | None = None  # It is first asked after there.
    over: bool = False
    own: HeldPass | None = None  # This is the pass for its own label.
    learnable: bool = False  # It drew its own label, and has not been sent anywhere yet.
    queued: bool = False
    attempts: tuple[Attempt[Offload], ...] = ()  # These may have started.
    obstacle: str = ""  # This is why it last could not be sent: "busy", "none", or "soon" if a server may yet answer.
    failure: HushmatchError | None = None

    @property
    def starts(self) -> int:
        """An attempt that went on along its supplier's other route counts once."""
        return len({(attempt.to.lane.supplier.sign_key, attempt.id) for attempt in self.attempts})

    @property
    def awaited(self) -> Attempt[Offload] | None:
        """The attempt that is still expected to answer."""
        return next((attempt for attempt in self.attempts if not attempt.ending and attempt.state != "over"), None)

    @property
    def is_flowing(self) -> bool:
        """Whether its stream has begun, so that it can no longer move."""
        return self.inflow is not None and self.inflow.received > 0

    def ignore_outcome(self) -> None:
        """asyncio would otherwise log an error that nobody has read."""
        if not (self.future.cancel() or self.future.cancelled()):
            self.future.exception()

    def lost(self) -> errors.TaskLost:
        supplier = self.attempts[-1].to.lane.supplier.name
        return errors.TaskLost(
            f"{supplier} stopped, restarted or went silent with {self.kind!r}, and no other attempt finished it"
        )


def twins_of(attempt: Attempt[Offload]) -> list[Attempt[Offload]]:
    """The attempt itself, and the same one on its supplier's other route."""
    numbers = attempt.to.lane.numbers
    return [other for other in attempt.work.attempts if other.id == attempt.id and other.to.lane.numbers is numbers]
