"""What an asker keeps of each question, and of each agent that it asks."""

import math
from collections import deque
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from hushmatch.protocol.asks.messages import Ending
from hushmatch.protocol.envelope import Peer
from hushmatch.protocol.transfers.path import Mark

Unanswered = Literal["unknown", "silent", "busy", "late"]
"""By the deadline: nobody answered to the name; the agent stopped answering; it had no room; or it had not finished."""


class Answer(NamedTuple):
    outcome: Ending | Unanswered
    type: str = ""
    data: bytes = b""


class Caller(Protocol):
    """An asyncio future will do."""

    def done(self) -> bool: ...

    def set_result(self, answer: Answer, /) -> None: ...


@dataclass(slots=True, eq=False, repr=False)
class Question:
    id: int
    to: Contact
    type: str
    data: bytes
    deadline_at: float
    caller: Caller
    state: str = "unsent"
    sent_at: float = math.inf
    mark: Mark | None = None
    announced: Answer | None = None
    source: Peer | None = None  # A large answer is being fetched from this peer.


@dataclass(slots=True, eq=False, repr=False)
class Contact:
    """An agent that has been asked. `open` is in order of id, so its first is the floor."""

    name: str
    peer: Peer | None = None
    run: int = 0
    nonce: bytes = b""
    open: dict[int, Question] = field(default_factory=dict)
    unsent: deque[Question] = field(default_factory=deque)
    to_send: list[Question] = field(default_factory=list)
    in_flight: int = 0
    in_flight_bytes: int = 0
    heard_at: float = -math.inf
    waiting_since: float = math.inf
    reminded_at: float = -math.inf
    lookup_at: float = -math.inf
    lookup_gap_s: float = 0.0
    busy: bool = False
