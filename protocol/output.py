"""What comes out of a turn: what to store, send and log, and when to wake. The driver carries it out."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from hushmatch.protocol.envelope import Peer
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.messages import Echo, Message
from hushmatch.protocol.records import Writes
from hushmatch.protocol.transfers.path import Path


class LogLine(NamedTuple):
    """`text` follows the agent's name. Lines with the same `subject` are not repeated for a while."""

    level: int
    subject: str | None
    text: str
    values: tuple[object, ...]


class Output:
    """Nothing here leaves the agent until `writes` has been committed. The broker takes payloads of `most_bytes`."""

    def __init__(self, writes: Writes, most_bytes: int, random_bytes: Callable[[int], bytes]) -> None:
        self.writes, self.most_bytes = writes, most_bytes
        self.whole: list[tuple[str, bytes]] = []
        self.sealed: dict[Path, None] = {}
        self.probes: list[bytes] = []
        self.tick_at = math.inf
        self.log_lines: list[LogLine] = []
        self.counters: Counter[str] = Counter()
        self._paths: tuple[dict[Peer, Path], dict[Peer, Path]] = {}, {}
        self._random_bytes = random_bytes

    def path(self, peer: Peer, direct: bool = False) -> Path:
        if (path := self._paths[direct].get(peer)) is None:
            first_stamp = int.from_bytes(self._random_bytes(6))
            path = self._paths[direct][peer] = Path(peer, direct, first_stamp, self.most_bytes)
        return path

    def paths_to(self, peer: Peer) -> Iterator[Path]:
        return (paths[peer] for paths in self._paths if peer in paths)

    def send(self, peer: Peer, message: Message, payload_bytes: int = 256, direct: bool = False) -> Path:
        """Queue a message to be sealed, for the hub or for an edge. Those for one peer share an envelope."""
        self.sealed[path := self.path(peer, direct)] = None
        path.add(message, payload_bytes)
        return path

    def nudge(self, path: Path) -> None:
        """Ask for an echo. It shows that the peer is there, and that nothing sent before is still on its way."""
        self.send(path.peer, Echo(wanted=True, trip_us=0), 32, path.direct)

    def send_unless_on_its_way(self, peer: Peer, sort: Hashable, message: Message, payload_bytes: int) -> None:
        """For what is asked for or sent again by a timer. If the last of its sort may yet arrive, only nudge."""
        if (path := self.path(peer)).is_on_its_way(sort):
            self.nudge(path)
        else:
            self.send(peer, message, payload_bytes).remember([sort])

    def send_whole(self, recipient: str, envelope: bytes) -> None:
        """Queue an envelope that is already signed or sealed, and belongs to no path."""
        self.whole.append((recipient, envelope))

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
