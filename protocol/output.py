"""What comes out of a turn: what to store, send and log, and when to wake. The driver carries it out."""

import logging
import math
from collections import Counter
from itertools import islice
from typing import NamedTuple

from hushmatch.protocol import limits, transfer
from hushmatch.protocol.envelope import Peer
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.messages import Chunk, Fetch, Message
from hushmatch.protocol.records import Writes

MAX_CHUNKS_PER_TURN = 8 * transfer.WINDOW_CHUNKS


class LogLine(NamedTuple):
    """`text` follows the agent's name. Lines with the same `subject` are not repeated for a while."""

    level: int
    subject: str | None
    text: str
    values: tuple[object, ...]


class Output:
    """Nothing here leaves the agent until `writes` has been committed."""

    def __init__(self, writes: Writes) -> None:
        self.writes = writes
        self.signed: list[tuple[str, bytes]] = []
        self.sealed: dict[Peer, list[tuple[Message, int]]] = {}
        self.direct: dict[Peer, list[tuple[Message, int]]] = {}
        self.probes: list[bytes] = []
        self.tick_at = math.inf
        self.log_lines: list[LogLine] = []
        self.counters: Counter[str] = Counter()

    def send(self, peer: Peer, message: Message, payload_bytes: int = 256, direct: bool = False) -> None:
        """Queue a message to be sealed, for the hub or for an edge. Those for one peer share an envelope."""
        (self.direct if direct else self.sealed).setdefault(peer, []).append((message, payload_bytes))

    def send_chunks(self, peer: Peer, fetch: Fetch, data: bytes, direct: bool = False) -> None:
        """A peer gets a bounded number in one turn, however often it asks."""
        queued = sum(type(message) is Chunk for message, _ in (self.direct if direct else self.sealed).get(peer, ()))
        for chunk in islice(transfer.chunks(fetch, data), max(0, MAX_CHUNKS_PER_TURN - queued)):
            self.send(peer, chunk, limits.ENVELOPE_BYTES, direct)

    def send_signed(self, recipient: str, envelope: bytes) -> None:
        self.signed.append((recipient, envelope))

    def wake_at(self, at: float) -> None:
        """Ask for a tick by this time. A tick cancels all later requests, so each part asks again in its own."""
        if at < self.tick_at:
            self.tick_at = at

    def note(self, text: str, *values: object) -> None:
        self.log_lines.append(LogLine(logging.INFO, None, text, values))

    def warn(self, subject: str, text: str, *values: object) -> None:
        self.log_lines.append(LogLine(logging.WARNING, subject, text, values))

    def dropped(self, sender: str, violation: Violation) -> None:
        self.counters[f"dropped_{violation.code}"] += 1
        self.warn(f"{violation.code} {sender[:40]}", "dropped a message from %a: %s", sender[:40], violation)
