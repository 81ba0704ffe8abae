"""Who has answered a coordinator's latest `Call`."""

import math
from collections.abc import Iterable

from hushmatch.protocol.envelope import Envelope
from hushmatch.protocol.messages import Goodbye, Heartbeat
from hushmatch.protocol.sessions.numbers import BOOT_SHIFT


class RollCall:
    def __init__(self, boot: int) -> None:
        self.number = boot << BOOT_SHIFT
        self.is_open = False
        self.ends_at = -math.inf
        self.awaited: set[str] = set()
        self.late: set[str] = set()  # These members answered a call after it had closed.
        self._last_answers: dict[str, int] = {}

    def open(self, awaited: Iterable[str], ends_at: float) -> None:
        self.number += 1
        self.is_open, self.awaited, self.ends_at = True, set(awaited), ends_at

    def is_current(self, number: int) -> bool:
        return self.is_open and number == self.number

    def has_answered(self, name: str) -> bool:
        return self._last_answers.get(name) == self.number

    def on_heartbeat(self, envelope: Envelope, heartbeat: Heartbeat) -> None:
        name = envelope.sender.name
        if heartbeat.call != self._last_answers.get(name, 0):
            self._last_answers[name] = heartbeat.call
            if not self.is_current(heartbeat.call):
                self.late.add(name)
        if heartbeat.call == self.number:
            self.awaited.discard(name)

    def on_goodbye(self, envelope: Envelope, goodbye: Goodbye) -> None:
        self.awaited.discard(envelope.sender.name)
