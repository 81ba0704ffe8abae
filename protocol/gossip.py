"""Spreads the site's revocations among agents that have no coordinator to tell them, or are cut off from it."""

import math

from hushmatch.protocol import limits
from hushmatch.protocol.envelope import Codec, Envelope
from hushmatch.protocol.errors import Revoked
from hushmatch.protocol.identity import Revocations
from hushmatch.protocol.messages import RevocationList
from hushmatch.protocol.output import Output
from hushmatch.protocol.revocations import take_revocations
from hushmatch.protocol.routes import ROUTES


class Gossip:
    def __init__(self, codec: Codec, out: Output) -> None:
        self._codec, self._out = codec, out
        self._told_at: dict[tuple[str, bool], float] = {}

    def compare(self, envelope: Envelope, version: int) -> None:
        """The sender has revocations of this version. Newer ones are sent to it, and older ones are answered."""
        if version != self._codec.revocations.version:
            self.tell(envelope)

    def tell(self, envelope: Envelope) -> None:
        """Send the revocations to an envelope's sender. One that is itself revoked thereby learns it."""
        sender, now, signed = envelope.sender, envelope.received_at, self._codec.signed_revocations
        key = sender.name, envelope.direct
        if (self._codec.me.role, sender.role) in ROUTES[RevocationList].pairs and now - self._told_at.get(
            key, -math.inf
        ) >= limits.RESEND_S:
            self._told_at[key] = now
            self._out.send(sender, RevocationList(signed=signed), len(signed), envelope.direct)

    def on_revocation_list(self, envelope: Envelope, revocations: RevocationList) -> None:
        if revocations.signed and take_revocations(self._codec, self._out.writes, revocations.signed):
            self.check_own_key()
        else:
            self.compare(
                envelope,
                Revocations.read(revocations.signed, self._codec.site_key).version if revocations.signed else 0,
            )

    def check_own_key(self) -> None:
        if self._codec.is_revoked(self._codec.me):
            raise Revoked(f"{self._codec.me.name} has been revoked; enroll it again")
