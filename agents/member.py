"""What devices, suppliers, buyers and sellers share: a session with their coordinator, and watching its commits."""

import contextlib
import math
from typing import ClassVar

from hushmatch.agents.actor import Actor, C
from hushmatch.agents.errors import ConfigError, IdentityInUse, Revoked
from hushmatch.agents.ledger import ROUNDS_PER_HISTORY
from hushmatch.agents.store import Urgency
from hushmatch.protocol import limits
from hushmatch.protocol.envelope import Envelope, Peer, read_commit
from hushmatch.protocol.errors import ForkDetected, HushmatchError, Violation
from hushmatch.protocol.messages import Goodbye, Header, Heartbeat, Hello, Message, Notice, Terms, View, Welcome
from hushmatch.protocol.rounds import Witness
from hushmatch.protocol.topics import COORDINATOR
from hushmatch.protocol.values import pack

FIRST_HELLO_S = 0.02


class Member(Actor[C]):
    heartbeat_s: ClassVar[float] = limits.HEARTBEAT_S

    def restore(self) -> None:
        self.coordinator: Peer | None = None
        self.session = 0
        self.coordinator_heard_at = -math.inf
        self.witness = Witness()
        self._witnessed: Peer | None = None
        self.history: int = self.store.get("agent", "history", 0)  # how many coordinators' keys came before this one
        self._serial = self._view = 0
        self._hello_s: float = FIRST_HELLO_S
        self._speak_at = self.now
        self._start_over()
        if last := self.store.get("agent", "last_commit"):
            self._witnessed = self.codec.peer(last[0])
            self.verified(last[1])

    def tell(self, message: Message, payload_bytes: int = 256) -> None:
        """Send to the coordinator, if there is a session. Whatever matters is sent again on joining."""
        if self.session and self.coordinator:
            self.send(self.coordinator, message, payload_bytes)

    def lifelong(self, round: int) -> int:
        """A number for the round that no other coordinator's round shares."""
        return self.history * ROUNDS_PER_HISTORY + round

    def beat(self) -> None:
        if not self.leaving:
            self.tell(self.heartbeat())
            self._speak_at = self.now + self.heartbeat_s

    def heartbeat(self) -> Heartbeat:
        return Heartbeat(standing=0, as_of=0, free={}, view=self._view, call=0)

    def joined(self, terms: Terms | None) -> None:
        """A session has begun. Send the coordinator all that it should know."""

    def new_history(self) -> None:
        """Rounds count from 1 again."""

    def require_consent(self, terms: Terms, policy: str) -> None:
        """A bidding policy has no finite ε, so the manager's word is not enough to start one."""
        if terms.bidding and terms.bidding != policy:
            raise ConfigError(
                f"{self.config.source}: policy: the manager runs {terms.bidding!a}, whose privacy cost has no limit; "
                "set the same policy here to agree to that"
            )

    def verified(self, signed_commit: bytes, header: Header | None = None) -> tuple[Header, bytes]:
        """The header and hash in a commit by this member's coordinator. A second history stops the agent.

        Pass `header` only if the commit's signature has just been checked.
        """
        if known := self.witness.headers.get(signed_commit):
            return known
        if not self._witnessed:
            raise Violation("early", "a commit came before any session")
        header = header or read_commit(signed_commit, self._witnessed.sign_key)
        try:
            record = self.witness.see(header, signed_commit)
        except ForkDetected as fork:
            self.store.put("forks", self._witnessed.sign_key, fork.proof)
            with contextlib.suppress(HushmatchError):
                self.store.commit()
            raise self._fork(str(fork), fork.proof) from None
        self.store.put("agent", "last_commit", (self._witnessed.credential, self.witness.last_commit), Urgency.LAZY)
        return header, record

    def connected(self) -> None:
        self._speak_at = self.now
        self.tick_in(0)

    def tick(self) -> None:
        if self.now >= self._speak_at - 1e-6 and not self.leaving:
            if self.session:
                self.beat()
            else:
                hello = Hello(nonce=self._nonce, versions=[limits.VERSION])
                self.send_signed(COORDINATOR[self.role], self.codec.sign(hello))
                self._speak_at, self._hello_s = self.now + self._hello_s, min(2 * self._hello_s, limits.RESEND_S)
        self.tick_in(self.heartbeat_s if self.leaving else self._speak_at - self.now)

    def leave(self) -> None:
        self.tell(Goodbye())

    def admit(self, envelope: Envelope) -> bool:
        super().admit(envelope)
        if envelope.sender.role != COORDINATOR[self.role]:
            return True
        if envelope.sender is self.coordinator:
            self.coordinator_heard_at = self.now
            return True
        return isinstance(envelope.messages[0], Welcome | Notice)

    def stamp(self, peer: Peer) -> tuple[int, int]:
        if peer is not self.coordinator:
            return 0, 0
        self._serial += 1
        return self.session, self._serial

    def on_welcome(self, envelope: Envelope, welcome: Welcome) -> None:
        if self.session or welcome.nonce != self._nonce:
            return
        if proof := self.store.get("forks", envelope.sender.sign_key):
            raise self._fork("this coordinator has signed two histories", (proof[0], proof[1]))
        if envelope.sender is not self._witnessed:  # a coordinator with a new key starts a new history
            if self._witnessed:
                self.history += 1
                self.store.put("agent", "history", self.history)
            self.witness, self._witnessed = Witness(), envelope.sender
            self.new_history()
        self.coordinator, self.session, self._view = envelope.sender, welcome.session, 0
        self.coordinator_heard_at = self.now
        self.joined(welcome.terms)
        self.beat()

    def on_notice(self, envelope: Envelope, notice: Notice) -> None:
        if notice.code == "revoked":
            raise Revoked(f"{self.name} has been revoked; enroll it again")
        if notice.code == "rejoin" and not notice.session:
            return self.rejoin() if self.session and envelope.sender is not self.coordinator else None
        if notice.session != self.session:
            return
        if notice.code == "version":
            raise HushmatchError(
                f"the {envelope.sender.role} does not speak protocol {limits.VERSION}; upgrade hushmatch"
            )
        if notice.code == "superseded":
            raise IdentityInUse(f"{self.name} has been started again elsewhere; enroll one agent for each process")
        if notice.code == "rejoin":
            self.rejoin()

    def on_view(self, envelope: Envelope, view: View) -> None:
        if view.revocations:
            self.take_revocations(view.revocations)
        if view.version > self._view:
            self._view = view.version
            self.viewed(view)

    def viewed(self, view: View) -> None:
        """The coordinator has news of the others."""

    def rejoin(self) -> None:
        self._start_over()
        self.connected()

    def _start_over(self) -> None:
        self.session, self._nonce, self._hello_s = 0, self.host.token(16), FIRST_HELLO_S

    def _fork(self, message: str, proof: tuple[bytes, bytes]) -> ForkDetected:
        path = self.store.path.with_suffix(".fork")
        with contextlib.suppress(OSError):
            path.write_bytes(pack(proof))
        return ForkDetected(f"{COORDINATOR[self.role]}: {message}; the proof is in {path}", proof)
