"""Keys, and the credentials and revocations that a site signs."""

import os
from dataclasses import dataclass, field

from nacl import bindings
from nacl.exceptions import CryptoError

from hushmatch.protocol.errors import Violation
from hushmatch.protocol.hashing import domain
from hushmatch.protocol.values import Count, Hash, Model, Name, Role, pack, parse

SIGNATURE_BYTES = 64


class Signer:
    """An Ed25519 key. Each signature names its purpose, so that none can stand in for another."""

    def __init__(self, seed: bytes) -> None:
        self.public, self._secret = bindings.crypto_sign_seed_keypair(seed)

    def sign(self, purpose: str, data: bytes) -> bytes:
        return bindings.crypto_sign(domain(purpose) + data, self._secret)[:SIGNATURE_BYTES]

    def attach(self, purpose: str, data: bytes) -> bytes:
        return self.sign(purpose, data) + data


def verify(key: bytes, purpose: str, data: bytes, signature: bytes) -> None:
    try:
        bindings.crypto_sign_open(signature + domain(purpose) + data, key)
    except CryptoError:
        raise Violation("forged", f"bad signature on {purpose}") from None


def detach(key: bytes, purpose: str, signed: bytes) -> bytes:
    """Undo `Signer.attach`, or refuse."""
    data = signed[SIGNATURE_BYTES:]
    verify(key, purpose, data, signed[:SIGNATURE_BYTES])
    return data


class Credential(Model):
    """What a site vouches for. `owner` differs from `name` when a supplier spans several machines."""

    zone: Name
    name: Name
    role: Role
    owner: Name
    sign_key: Hash
    box_key: Hash

    def issue(self, site: Signer) -> bytes:
        return site.attach("credential", pack(self))

    @classmethod
    def read(cls, signed: bytes, site_key: bytes) -> Credential:
        return parse(cls, detach(site_key, "credential", signed))


class Revocations(Model):
    """The signing keys that a site no longer vouches for. A higher version replaces a lower one."""

    version: Count
    keys: list[Hash]
    crl: str = ""  # These are their TLS certificates, as a PEM revocation list for edges. A site may have none.

    def issue(self, site: Signer) -> bytes:
        return site.attach("revocations", pack(self))

    @classmethod
    def read(cls, signed: bytes, site_key: bytes) -> Revocations:
        return parse(cls, detach(site_key, "revocations", signed))


@dataclass(frozen=True)
class Keys:
    """An agent's two secrets."""

    sign_seed: bytes = field(default_factory=lambda: os.urandom(32), repr=False)
    box_secret: bytes = field(default_factory=lambda: os.urandom(32), repr=False)

    @property
    def sign_key(self) -> bytes:
        return Signer(self.sign_seed).public

    @property
    def box_key(self) -> bytes:
        return bindings.crypto_scalarmult_base(self.box_secret)
