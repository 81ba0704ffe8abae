"""What an agent publishes to itself: to learn that its link works, and that no twin runs under its name."""

import hmac
from typing import Literal

ECHO, STARTING, TAKEN = b"e", b"s", b"t"


class Probes:
    """A probe is a kind, an instance and a number, with a MAC so that nobody else can claim the name."""

    def __init__(self, secret: bytes, instance: bytes) -> None:
        self._secret, self._instance = secret, instance
        self.sent = 0

    def make(self, starting: bool) -> bytes:
        self.sent += 1
        return self._sealed((STARTING if starting else ECHO) + self._instance + self.sent.to_bytes(8))

    def read(self, probe: bytes) -> tuple[Literal["echo", "twin", "taken", "noise"], int]:
        """An echo comes with its number. A twin that is starting should be sent `refusal(probe)`."""
        if not hmac.compare_digest(self._sealed(probe[:17]), probe):
            return "noise", 0
        kind, mine = probe[:1], probe[1:9] == self._instance
        if kind == TAKEN:
            return "taken" if mine else "noise", 0
        if mine:
            return "echo", int.from_bytes(probe[9:17])
        return "twin" if kind == STARTING else "noise", 0

    def refusal(self, probe: bytes) -> bytes:
        return self._sealed(TAKEN + probe[1:17])

    def _sealed(self, probe: bytes) -> bytes:
        return probe + hmac.digest(self._secret, b"probe" + probe, "sha256")[:16]
