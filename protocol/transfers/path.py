"""One agent's way to another, through the hub or an edge.

Each sealed envelope has a stamp, and echoes the last that came from its recipient. Brokers keep a sender's order, so
whatever was sent up to an echoed stamp has arrived or is lost, and whatever was sent after it may be on its way.
"""

import math
from collections.abc import Hashable, Iterable, Iterator

from hushmatch.protocol import limits
from hushmatch.protocol.envelope import Peer
from hushmatch.protocol.messages import Message
from hushmatch.protocol.transfers.pace import Pace, Sent

REORDERED_STAMPS = 2**20  # A stamp further back than this is from another run of the peer.
COMPANY_BYTES = 2048  # Small messages may share an envelope with a whole piece.
ENVELOPE_HEAD_BYTES = 512
MOVING_S, LONGEST_GAP_S = 2.5, 20.0


class Mark:
    """A place in what has been sent."""

    __slots__ = ("path", "stamp")

    def __init__(self, path: Path) -> None:
        self.path, self.stamp = path, math.inf

    @property
    def has_passed(self) -> bool:
        return self.stamp <= self.path.echo

    def give_up(self) -> None:
        """Count it as passed, since no echo will come."""
        self.stamp = 0


class Path:
    __slots__ = (
        "_marks",
        "_most_piece_bytes",
        "_moved_at",
        "_moving_until",
        "_pieces",
        "_queued",
        "_remembered",
        "direct",
        "echo",
        "flight",
        "flight_bytes",
        "has_backlog",
        "heard",
        "pace",
        "peer",
        "reserved_bytes",
        "stamp",
        "unechoed_bytes",
    )

    def __init__(self, peer: Peer, direct: bool, first_stamp: int, most_bytes: int) -> None:
        self.peer, self.direct, self.pace = peer, direct, Pace()
        self.stamp = self.echo = first_stamp
        self.heard = self.unechoed_bytes = self.flight_bytes = 0
        self.reserved_bytes = 0  # This turn has added this much payload, which joins the flight when it is sealed.
        self.flight: list[Sent] = []
        self.has_backlog = False
        self._moved_at = self._moving_until = -math.inf
        self._remembered: dict[Hashable, Mark] = {}
        self._most_piece_bytes = most_bytes - COMPANY_BYTES - ENVELOPE_HEAD_BYTES
        self._queued: list[tuple[Message, int]] = []
        self._marks: list[tuple[int, Mark]] = []
        self._pieces: list[tuple[int, tuple[int, int, int]]] = []

    def piece_bytes(self, now: float) -> int:
        return min(self.pace.piece_bytes(now), self._most_piece_bytes)

    def room(self, now: float) -> float:
        """How many more bytes of payload may be sent now."""
        if not self.flight:
            self.pace.resume(now)
        return self.pace.window_bytes - self.flight_bytes - self.reserved_bytes

    def moved(self, now: float) -> None:
        """A piece has come, or been confirmed. On a crowded link the next may take as long as this one did."""
        gap_s = gap_s if (gap_s := now - self._moved_at) < LONGEST_GAP_S else 0.0
        self._moved_at, self._moving_until = now, max(self._moving_until, now + max(MOVING_S, 1.5 * gap_s))

    def is_moving(self, now: float) -> bool:
        return now < self._moving_until

    def resend_s(self, now: float) -> float:
        """How long to wait before asking after something. Pieces show life, and a slow link is needed for them."""
        return limits.MOVING_RESEND_S if self.is_moving(now) else limits.RESEND_S

    # Sending

    def add(self, message: Message, payload_bytes: int) -> None:
        self._queued.append((message, payload_bytes))

    def count_as_piece(self, id: int, start: int, end: int) -> None:
        """The message that was just added is one."""
        self.reserved_bytes += end - start
        self._pieces.append((len(self._queued), (id, start, end)))

    def mark(self) -> Mark:
        """The place just after the message that was added last."""
        self._marks.append((len(self._queued), mark := Mark(self)))
        return mark

    def remember(self, names: Iterable[Hashable]) -> None:
        """Give names to the message that was added last, until it has passed."""
        kept = {name: mark for name, mark in self._remembered.items() if not mark.has_passed}
        self._remembered = dict([*kept.items()][-limits.MAX_WAITING :]) | dict.fromkeys(names, self.mark())

    def is_on_its_way(self, name: Hashable) -> bool:
        return name in self._remembered and not self._remembered[name].has_passed

    def envelopes(self, now: float) -> Iterator[tuple[list[Message], int]]:
        """Take what has been added, as each envelope's messages and stamp."""
        queued, self._queued = self._queued, []
        start = total = most = 0
        for end, (_, size) in enumerate(queued):
            if end and total + size > limits.LEAST_CHUNK_BYTES:
                most = most or self.piece_bytes(now) + COMPANY_BYTES
                if total + size > most:
                    yield self._stamped(queued, start, end, total, now)
                    start, total = end, 0
            total += size
        yield self._stamped(queued, start, len(queued), total, now)
        self.reserved_bytes = self.unechoed_bytes = 0

    def _stamped(
        self, queued: list[tuple[Message, int]], start: int, end: int, size: int, now: float
    ) -> tuple[list[Message], int]:
        messages = [message for message, _ in queued[start:end]]
        self.stamp += 1
        while self._marks and self._marks[0][0] <= end:
            self._marks.pop(0)[1].stamp = self.stamp
        if self.reserved_bytes:
            ranges = [piece for place, piece in self._pieces if place <= end]
            del self._pieces[: len(ranges)]
            is_prompt = size >= limits.UNECHOED_BYTES or any(
                high - low > limits.PROMPT_BYTES for _, low, high in ranges
            )
            self.flight.append(Sent(self.stamp, now, size, self.flight_bytes, is_prompt, ranges))
            self.flight_bytes += size
        return messages, self.stamp

    def in_flight(self, id: int) -> Iterator[tuple[int, int]]:
        return ((start, end) for sent in self.flight for other, start, end in sent.ranges if other == id)

    def forget_flight(self) -> None:
        self.flight, self.flight_bytes = [], 0

    # Hearing

    def hear(self, stamp: int, size: int) -> bool:
        """Take in an envelope's stamp, and say whether others were skipped."""
        last, self.unechoed_bytes = self.heard, self.unechoed_bytes + size
        if 0 <= last - stamp < REORDERED_STAMPS:
            return False
        self.heard = stamp
        return stamp != last + 1

    def confirm(self, echo: int, now: float) -> bool:
        """Take in an envelope's echo, and say whether that made room."""
        if not self.echo < echo <= self.stamp:
            return False
        self.echo, flight = echo, self.flight
        if not flight or flight[0].stamp > echo:
            return False
        count = next((place for place, sent in enumerate(flight) if sent.stamp > echo), len(flight))
        first, last, size = flight[0], flight[count - 1], sum(sent.size for sent in flight[:count])
        del flight[:count]
        self.flight_bytes -= size
        if last.is_prompt and last.ranges:
            self.moved(now)
        self.pace.confirm(first, last, size, now, is_timely=last.stamp == echo or bool(self.pace.rate))
        return True
