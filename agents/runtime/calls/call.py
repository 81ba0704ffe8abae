"""One run of a user's code, and the interface of whatever runs it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from hushmatch.agents.runtime.payloads import Payload
lazy from hushmatch.agents.runtime.calls.workers import Workers

Again = Literal["never", "elsewhere", "anywhere"]


class Failed(NamedTuple):
    """`summary` is fit for a log, `reason` for the caller, and `trace` for the code's owner alone.

    `again` says where the task is worth another try. If it may have killed its process, it should run `alone` there.
    """

    summary: str
    reason: str
    trace: str = ""
    again: Again = "elsewhere"
    alone: bool = False

    @classmethod
    def saying(cls, text: str) -> Failed:
        """For a text that holds nothing private."""
        return cls(text, text)


CANCELLED = Failed.saying("it was cancelled")


class JobFacts(NamedTuple):
    """`params` is JSON, or empty. `deadline_at` is on the loop's clock, which all processes of a machine share."""

    id: bytes
    device: str
    attempt: int
    params: str
    deadline_at: float


class Conversions(NamedTuple):
    """Functions, by name, that are applied to a user's function's argument and to its result, wherever it runs."""

    argument: str = ""
    result: str = ""


def ignore(result: object) -> bytes:
    """What a sink returns is not used, so it need not be a plain value."""
    return b""


def _nothing() -> None:
    pass


@dataclass(slots=True, eq=False, repr=False)
class Call:
    """`on_end` is called once, cancelled or not. With an `on_part`, the result is handed over in parts."""

    argument: Payload
    on_end: Callable[[Payload | Failed], None]
    job: JobFacts | None = None
    on_part: Callable[[Payload], None] | None = None
    alone: bool = False
    cancelled: bool = False
    most_parts: float = math.inf
    most_bytes: float = math.inf
    parts: int = 0
    bytes_made: int = 0
    wake: Callable[[], object] = _nothing  # Whatever runs the call sets this, to hear of `cancel` and `allow`.

    @property
    def must_wait(self) -> bool:
        return not self.cancelled and (self.parts >= self.most_parts or self.bytes_made >= self.most_bytes)

    def cancel(self) -> None:
        if not self.cancelled:
            self.cancelled = True
            self.wake()

    def allow(self, parts: float, size: float) -> None:
        """Let a stream go on until it has made this many parts, or bytes, in all."""
        self.most_parts, self.most_bytes = parts, size
        self.wake()

    def count(self, part: Payload) -> None:
        self.parts += 1
        self.bytes_made += len(part.data)

    def end(self, outcome: Payload | Failed) -> None:
        self.wake = _nothing
        self.on_end(outcome)


class Routine:
    """A handler, collector, scorer, source or sink."""

    async def open(self, workers: Workers) -> None:
        """Get ready, or raise a `ConfigError`."""

    def warm_up(self, workers: Workers) -> None:
        """Once every routine is open, get ready for many calls at once."""

    def start(self, call: Call, workers: Workers) -> None:
        raise NotImplementedError
