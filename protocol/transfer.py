"""Large payloads. The receiver asks for chunks a window at a time, so no queue on the way can overflow."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from hushmatch.protocol import limits
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.messages import Chunk, Fetch

P = TypeVar("P")

WINDOW_CHUNKS = 8
MAX_ACTIVE_BYTES = 2 * limits.MAX_PAYLOAD_BYTES
MAX_ACTIVE_PER_PEER = 2
MOST_PATIENCE_S = 4.0


def inline(data: bytes) -> bytes:
    """What travels with a payload's announcement."""
    return data if len(data) <= limits.CHUNK_BYTES else b""


def is_whole(size: int, data: bytes) -> bool:
    """Whether an announced payload came inline."""
    if len(data) != (size if size <= limits.CHUNK_BYTES else 0):
        raise Violation("malformed", "a payload does not have its stated size")
    return size <= limits.CHUNK_BYTES


def chunks(fetch: Fetch, data: bytes) -> Iterator[Chunk]:
    for offset in fetch.offsets:
        yield Chunk(id=fetch.id, offset=offset, data=data[offset : offset + limits.CHUNK_BYTES])


@dataclass(slots=True)
class _Download:
    size: int
    buffer: io.BytesIO = field(default_factory=io.BytesIO)
    next_offset: int = 0
    asked: set[int] = field(default_factory=set)
    heard_at: float = 0.0
    patience_s: float = limits.RESEND_S


class Downloads(Generic[P]):
    """The payloads that an agent is fetching. Those beyond its memory limit wait their turn."""

    def __init__(self, send: Callable[[P, Fetch], None]) -> None:
        self._send = send
        self._active: dict[tuple[P, int], _Download] = {}
        self._queued: dict[tuple[P, int], _Download] = {}

    def __contains__(self, key: tuple[P, int]) -> bool:
        return key in self._active or key in self._queued

    def start(self, peer: P, id: int, size: int, now: float) -> None:
        if (peer, id) not in self:
            self._queued[peer, id] = _Download(size)
            self._admit(now)

    def cancel(self, peer: P, id: int, now: float) -> None:
        self._queued.pop((peer, id), None)
        if self._active.pop((peer, id), None):
            self._admit(now)

    def receive(self, peer: P, chunk: Chunk, now: float) -> bytes | None:
        """Take in a chunk, and return the payload if that completes it."""
        download = self._active.get((peer, chunk.id))
        if download is None or chunk.offset not in download.asked:
            return None
        if len(chunk.data) != min(limits.CHUNK_BYTES, download.size - chunk.offset):
            raise Violation("malformed", "a chunk has the wrong length")
        download.asked.remove(chunk.offset)
        download.heard_at, download.patience_s = now, limits.RESEND_S
        download.buffer.seek(chunk.offset)
        download.buffer.write(chunk.data)
        if len(download.asked) <= WINDOW_CHUNKS // 2:
            self._ask(peer, chunk.id, download)
        if download.asked:
            return None
        self.cancel(peer, chunk.id, now)
        return download.buffer.getvalue()

    def retry(self, now: float) -> None:
        """Ask again for what is overdue, ever more slowly so as not to choke a slow link with copies."""
        for (peer, id), download in list(self._active.items()):
            if now - download.heard_at < download.patience_s:
                continue
            if download.patience_s == MOST_PATIENCE_S and any(self._has_turn(other) for other, _ in self._queued):
                self.cancel(peer, id, now)  # Its sender has gone quiet, and others are waiting for the memory.
                self.start(peer, id, download.size, now)
            else:
                download.heard_at, download.patience_s = now, min(2 * download.patience_s, MOST_PATIENCE_S)
                self._send(peer, Fetch(id=id, offsets=sorted(download.asked)))

    def _has_turn(self, peer: P) -> bool:
        sizes = [download.size for (other, _), download in self._active.items() if other == peer]
        return len(sizes) < MAX_ACTIVE_PER_PEER and sum(sizes) < limits.MAX_PAYLOAD_BYTES // 2

    def _admit(self, now: float) -> None:
        for (peer, id), download in list(self._queued.items()):
            fits = sum(active.size for active in self._active.values()) + download.size <= MAX_ACTIVE_BYTES
            if fits and self._has_turn(peer):
                self._active[peer, id] = self._queued.pop((peer, id))
                download.heard_at = now
                self._ask(peer, id, download)

    def _ask(self, peer: P, id: int, download: _Download) -> None:
        offsets = range(download.next_offset, download.size, limits.CHUNK_BYTES)[: WINDOW_CHUNKS - len(download.asked)]
        if offsets:
            download.asked.update(offsets)
            download.next_offset = offsets[-1] + limits.CHUNK_BYTES
            self._send(peer, Fetch(id=id, offsets=list(offsets)))
