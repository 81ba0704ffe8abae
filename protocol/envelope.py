"""The envelope: `[version, credential, nonce, payload]`, signed when the nonce is empty and sealed otherwise."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgpack
from nacl import bindings
from nacl.exceptions import CryptoError

from hushmatch.protocol import limits
from hushmatch.protocol.errors import LocalProtocolError, Outdated, Unopened, Violation
from hushmatch.protocol.identity import Credential, Keys, Revocations, Signer, detach
from hushmatch.protocol.messages import Commit, Header, Hello, Message, Notice
from hushmatch.protocol.routes import MESSAGES, ROUTES
from hushmatch.protocol.values import MAX_INTEGER, Role, unpack, validate

FIRST_BYTE = b"\x94"  # This starts a msgpack array of four items.
NONCE_BYTES = 24
MAX_CREDENTIAL_BYTES = 512
MAX_PEERS = 200_000


@dataclass(slots=True, eq=False)
class Peer:
    """Another agent, whose credential has been verified."""

    name: str
    role: Role
    owner: str
    sign_key: bytes
    credential: bytes
    shared_key: bytes = field(repr=False)


@dataclass(slots=True)
class Envelope:
    """An authenticated envelope, opened."""

    sender: Peer
    session: int
    serial: int
    messages: list[Message]
    raw: bytes = field(repr=False)
    received_at: float = 0.0
    stamp: int = 0  # A signed envelope has neither this nor an echo.
    echo: int = 0
    direct: bool = False  # It came through an edge, and not through the hub.


class SplitEnvelope(NamedTuple):
    """An envelope taken apart, before anything in it has been proved."""

    version: int
    credential: bytes
    nonce: bytes
    payload: bytes


class Codec:
    """Writes and reads envelopes for one identity."""

    def __init__(
        self, keys: Keys, credential: bytes, site_key: bytes, nonces: Callable[[int], bytes] = os.urandom
    ) -> None:
        self.me = Credential.read(credential, site_key)
        self.signer = Signer(keys.sign_seed)
        self.credential = credential
        self.site_key = site_key
        self.revocations = Revocations(version=0, keys=[])
        self.signed_revocations = b""
        self._revoked: frozenset[bytes] = frozenset()
        self._box_secret, self._nonces = keys.box_secret, nonces
        self._peers: dict[bytes, Peer] = {}
        # A new buffer for each chunk would cost a quarter of a large payload's time, in page faults.
        self._pack: Callable[[object], bytes] = msgpack.Packer(default=vars, buf_size=1024).pack

    def revoke(self, signed: bytes) -> bool:
        """Take in the site's signed revocations, and say whether they were news.

        No key is ever reinstated. A site that was restored may sign a list that lacks some of an earlier one.
        """
        revocations = Revocations.read(signed, self.site_key)
        if is_later := revocations.version > self.revocations.version:
            self.revocations, self.signed_revocations = revocations, signed
        known, self._revoked = len(self._revoked), self._revoked.union(revocations.keys)
        return is_later or len(self._revoked) > known

    def is_revoked(self, peer: Peer | Credential) -> bool:
        return peer.sign_key in self._revoked

    def knows(self, credential: bytes) -> bool:
        return credential in self._peers

    def peer(self, credential: bytes) -> Peer:
        """The holder of a credential. Its signature is checked on first sight only."""
        if (peer := self._peers.get(credential)) is not None:
            return peer
        claims = Credential.read(credential, self.site_key)
        if claims.zone != self.me.zone:
            raise Violation("zone", f"{claims.name} belongs to zone {claims.zone}")
        try:
            shared_key = bindings.crypto_box_beforenm(claims.box_key, self._box_secret)
        except CryptoError:
            raise Violation("malformed", f"{claims.name} has an unusable key") from None
        if len(self._peers) >= MAX_PEERS:
            self._peers.clear()
        peer = Peer(claims.name, claims.role, claims.owner, claims.sign_key, credential, shared_key)
        self._peers[credential] = peer
        return peer

    def sign(self, message: Message) -> bytes:
        if not ROUTES[type(message)].signed:
            raise LocalProtocolError(f"{type(message).__name__} must be sealed")
        payload = self.signer.attach("message", self._pack(_body("", 0, 0, [message])))
        return self._pack([_version([message]), self.credential, b"", payload])

    def seal(
        self, to: Peer, messages: Sequence[Message], session: int = 0, serial: int = 0, stamp: int = 0, echo: int = 0
    ) -> bytes:
        nonce, version = self._nonces(NONCE_BYTES), _version(messages)
        body = _body(to.name, session, serial, messages, *((stamp, echo) if version == limits.VERSION else ()))
        sealed = bindings.crypto_box_easy_afternm(self._pack(body), nonce, to.shared_key)
        return self._pack([version, self.credential, nonce, sealed])

    def open(self, raw: bytes) -> Envelope:
        parts = split(raw)
        return self.authenticate(self.peer(parts.credential), parts, raw)

    def authenticate(self, sender: Peer, parts: SplitEnvelope, raw: bytes, now: float = 0.0) -> Envelope:
        """The costly half of `open`. Nothing is decoded until its author is proved."""
        version, _, nonce, payload = parts
        if nonce:
            try:
                body = bindings.crypto_box_open_easy_afternm(payload, nonce, sender.shared_key)
            except CryptoError:
                raise Unopened(sender.name, sender.credential) from None
        else:
            body = detach(sender.sign_key, "message", payload)
        fields = unpack(body)
        if not (nonce and version == limits.VERSION) and isinstance(fields, list):
            fields += 0, 0
        match fields:
            case [str(to), int(session), int(serial), list(items), int(stamp), int(echo)] if (
                items and 0 <= session | serial | stamp | echo <= MAX_INTEGER
            ):
                if to != (self.me.name if nonce else "") or (not nonce and len(items) > 1):
                    raise Violation("misdirected", f"{sender.name} addressed an envelope wrongly")
                if version != limits.VERSION and not all(map(_is_greeting, items)):
                    raise Outdated(sender.name, sender.credential, session)
                messages = [self._message(sender, not nonce, item) for item in items]
                return Envelope(sender, session, serial, messages, raw, now, stamp, echo)
        raise Violation("malformed", f"{sender.name} sent a body of the wrong shape")

    def _message(self, sender: Peer, signed: bool, item: object) -> Message:
        match item:
            case [str(name), dict(fields)] if name in MESSAGES:
                route = ROUTES[model := MESSAGES[name]]
                if route.signed != signed or (sender.role, self.me.role) not in route.pairs:
                    raise Violation("forbidden", f"{sender.role} {sender.name} may not send {name} this way")
                return validate(model, fields)
        raise Violation("malformed", f"{sender.name} sent an unknown message")


def split(raw: bytes) -> SplitEnvelope:
    """Take an envelope apart. This is cheap, and proves nothing."""
    if len(raw) > limits.MAX_MESSAGE_BYTES:
        raise Violation("oversized")
    if raw[:1] != FIRST_BYTE:
        raise Violation("malformed", "not an envelope")
    match unpack(raw, max_items=4):
        case [limits.VERSION | limits.GREETING_VERSION as version, bytes(credential), bytes(nonce), bytes(payload)]:
            if len(credential) <= MAX_CREDENTIAL_BYTES and len(nonce) in (0, NONCE_BYTES):
                return SplitEnvelope(version, credential, nonce, payload)
        case [int(version), *_] if version not in (limits.VERSION, limits.GREETING_VERSION):
            raise Violation("version", f"an envelope of version {version}")
    raise Violation("malformed", "not an envelope")


def read_commit(raw: bytes, sign_key: bytes) -> Header:
    """The header in a commit's envelope, for anyone who knows the coordinator's key. It may be of version 1."""
    match unpack(detach(sign_key, "message", split(raw).payload)):
        case ["", 0, 0, [["Commit", fields]]]:
            return validate(Commit, fields).header
    raise Violation("malformed", "what was passed on as a commit is not one")


def _version(messages: Sequence[Message]) -> int:
    for message in messages:
        if not (type(message) is Hello or (type(message) is Notice and vars(message).get("code") == "version")):
            return limits.VERSION
    return limits.GREETING_VERSION


def _is_greeting(item: object) -> bool:
    return isinstance(item, list) and item[:1] in (["Hello"], ["Notice"])


def _body(to: str, session: int, serial: int, messages: Sequence[Message], *stamps: int) -> list[object]:
    return [to, session, serial, [(type(message).__name__, message) for message in messages], *stamps]
