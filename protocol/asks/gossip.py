"""Spreads the site's revocations among users' agents, which have no coordinator to tell them."""

import math

from hushmatch.protocol import limits
from hushmatch.protocol.asks.messages import AgentMessage, RevocationList
from hushmatch.protocol.envelope import Codec, Envelope
from hushmatch.protocol.errors import Revoked
from hushmatch.protocol.output import Output
from hushmatch.protocol.revocations import take_revocations


class Gossip:
    def __init__(self, codec: Codec, out: Output) -> None:
        self._codec, self._out = codec, out
        self._told_at: dict[str, float] = {}

    def on_message(self, envelope: Envelope, message: AgentMessage) -> None:
        if message.revocations < self._codec.revocations.version:
            self.tell(envelope)

    def tell(self, envelope: Envelope) -> None:
        """Send the revocations to an envelope's sender. One that is itself revoked thereby learns it."""
        name, now = envelope.sender.name, envelope.received_at
        if envelope.sender.role == "agent" and now - self._told_at.get(name, -math.inf) >= limits.RESEND_S:
            self._told_at[name] = now
            signed = self._codec.signed_revocations
            self._out.send(envelope.sender, RevocationList(signed=signed), len(signed))

    def on_revocation_list(self, envelope: Envelope, revocations: RevocationList) -> None:
        if take_revocations(self._codec, self._out.writes, revocations.signed):
            self.check_own_key()

    def check_own_key(self) -> None:
        if self._codec.is_revoked(self._codec.me):
            raise Revoked(f"{self._codec.me.name} has been revoked; enroll it again")
