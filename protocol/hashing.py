"""Domain-separated SHA-256, and the Merkle tree that lets a device check its own entry alone."""

from collections.abc import Sequence
from hashlib import sha256

from hushmatch.protocol.values import pack

NOTHING = bytes(32)


def domain(purpose: str) -> bytes:
    return b"hushmatch/1/" + purpose.encode() + b"\0"


def digest(purpose: str, data: bytes) -> bytes:
    return sha256(domain(purpose) + data).digest()


def digest_of(purpose: str, *items: object) -> bytes:
    """Hash integers, strings, bytes and arrays of them, whose shortest msgpack encoding is unique."""
    return digest(purpose, pack(items))


class MerkleTree:
    """Neighbours are hashed in byte order, so a proof needs no positions. An odd node moves up unchanged."""

    def __init__(self, leaves: Sequence[bytes]) -> None:
        self._levels = [list(leaves)]
        while len(level := self._levels[-1]) > 1:
            joined = [_join(a, b) for a, b in zip(level[::2], level[1::2], strict=False)]
            self._levels.append(joined + level[2 * len(joined) :])
        self.root = level[0] if level else NOTHING

    def proof(self, index: int) -> list[bytes]:
        siblings = ((level, (index >> height) ^ 1) for height, level in enumerate(self._levels))
        return [level[sibling] for level, sibling in siblings if sibling < len(level)]


def root_from(leaf: bytes, proof: Sequence[bytes]) -> bytes:
    for sibling in proof:
        leaf = _join(leaf, sibling)
    return leaf


def _join(a: bytes, b: bytes) -> bytes:
    return digest("node", a + b if a < b else b + a)
