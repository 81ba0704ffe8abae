"""What passes between a coordinator's rounds and its market."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from hushmatch.protocol.messages import Header, Proposal
from hushmatch.protocol.sessions.seat import Seat
from hushmatch.protocol.values import Model


class CallRequest(NamedTuple):
    """A market's wish to hear from these voters before it drafts a record."""

    awaited: Sequence[Seat]
    within_s: float


@dataclass
class Draft[T]:
    """A record to propose. `inputs` are stored with it, by hash, for the audit. `result` is the market's own.

    `proposal` makes a voter's message from the header and a `last_commit`.
    """

    roster: bytes
    body: bytes
    outcome: bytes
    voters: Sequence[Seat]
    proposal: Callable[[Seat, Header, bytes], Proposal]
    result: T
    taken: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    inputs: Mapping[bytes, Model] = field(default_factory=dict)
    broadcast: bool = False  # The commit goes to the whole market, and not only to its voters.


class CommittedRound(NamedTuple):
    header: Header
    signed_commit: bytes
    roster: bytes
    body: bytes
    acks: Mapping[str, bytes]
    inputs: Mapping[bytes, Model]


class CoordinatorMarket[T](Protocol):
    def collect(self, now: float) -> Draft[T] | CallRequest | None:
        """No round is under way. Say what should start, if there is work."""

    def called(self, silent: Sequence[Seat], now: float) -> Draft[T] | CallRequest | None:
        """Everyone has answered the call, or its time is up."""

    def committed(self, result: T, signed_commit: bytes, acks: Mapping[str, bytes], now: float) -> None:
        """A draft has become a round."""

    def abandoned(self, now: float) -> None:
        """An attempt has failed, and the next may start."""
