"""Between the link and the turns: a bounded mailbox for what arrives, and envelopes for what leaves."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter

from hushmatch.broker.link import Link
from hushmatch.protocol.envelope import Codec, Peer
from hushmatch.protocol.fragments import fragments
from hushmatch.protocol.output import Output
from hushmatch.protocol.topics import Topics

MAILBOX_MESSAGES, MAILBOX_BYTES = 65536, 128 * 2**20  # A whole crowd answers a coordinator that has just started.
MESSAGES_PER_TURN = 256
PAYLOAD_BYTES = attrgetter("reserved_bytes")


class Mailbox:
    def __init__(self) -> None:
        self._messages: deque[tuple[str, bytes, bool]] = deque()
        self._bytes = 0

    def __bool__(self) -> bool:
        return bool(self._messages)

    def add(self, topic: str, payload: bytes, direct: bool) -> bool:
        """Say whether there was room."""
        if len(self._messages) >= MAILBOX_MESSAGES or self._bytes > MAILBOX_BYTES:
            return False
        self._messages.append((topic, payload, direct))
        self._bytes += len(payload)
        return True

    def one_turns_worth(self) -> Iterator[tuple[str, bytes, bool]]:
        for _ in range(min(len(self._messages), MESSAGES_PER_TURN)):
            message = self._messages.popleft()
            self._bytes -= len(message[1])
            yield message


class Sender:
    """`number` gives the session and serial number of the next envelope to a peer. `carry` publishes on an edge."""

    def __init__(self, link: Link, topics: Topics, codec: Codec, out: Output) -> None:
        self.number: Callable[[Peer], tuple[int, int]] = lambda peer: (0, 0)
        self.carry: Callable[[Peer, bytes], None] = lambda peer, raw: None
        self._link, self._topics, self._codec, self._out = link, topics, codec, out

    def send_all(self, now: float) -> None:
        out = self._out
        if whole := out.whole:
            out.whole = []
            for recipient, raw in whole:
                self.publish(recipient, raw)
        if sealed := out.sealed:
            out.sealed = {}
            for path in sorted(sealed, key=PAYLOAD_BYTES):  # Small messages go ahead of payloads.
                for messages, stamp in path.envelopes(now):
                    session, serial = (0, 0) if path.direct else self.number(path.peer)
                    raw = self._codec.seal(path.peer, messages, session, serial, stamp, path.heard)
                    if not path.direct:
                        self.publish(path.peer.name, raw)
                        continue
                    for payload in self._payloads(raw):
                        self.carry(path.peer, payload)
        if probes := out.probes:
            out.probes = []
            for probe in probes:
                self._link.publish(self._topics.probe, probe)

    def publish(self, recipient: str, raw: bytes) -> None:
        for payload in self._payloads(raw):
            self._link.publish(self._topics.to(recipient), payload)

    def _payloads(self, raw: bytes) -> Sequence[bytes]:
        self._out.counters["envelopes_out"] += 1
        self._out.counters["bytes_out"] += len(raw)
        return (raw,) if len(raw) <= self._out.most_bytes else fragments(raw, self._out.most_bytes)
