"""Keeps the site's newest revocations across restarts."""

from hushmatch.protocol.envelope import Codec
from hushmatch.protocol.records import Record, Writes

REVOCATIONS = Record("agent", "revocations", bytes)


def take_revocations(codec: Codec, writes: Writes, signed: bytes) -> bool:
    """Apply and store the site's signed revocations, and say whether they were news."""
    if news := codec.revoke(signed):
        writes.save(REVOCATIONS, codec.signed_revocations)
    return news
