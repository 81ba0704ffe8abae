"""Test vectors for signed terms, and for telling a fork from an overlap."""

from typing import Any

from hushmatch.protocol.hashing import NOTHING
from hushmatch.protocol.identity import Signer
from hushmatch.protocol.messages import Header

TERM = (255).to_bytes(8) + b"\xff" * 8
NEXT_TERM = (256).to_bytes(8) + bytes(8)


def terms(manager: Signer, other: Signer) -> list[dict[str, Any]]:
    invalid = {
        "another key signed it": other.attach("term", TERM),
        "it is signed for another purpose": manager.attach("ack", TERM),
        "it has no id": manager.attach("term", TERM[:8]),
    }
    return [
        {"valid": True, "why": "term 255", "signed": manager.attach("term", TERM), "term": TERM},
        *({"valid": False, "why": why, "signed": signed} for why, signed in invalid.items()),
    ]


def histories() -> list[dict[str, Any]]:
    hashes = dict.fromkeys(["previous", "roster", "body", "outcome"], NOTHING)
    first = Header(term=TERM, since=7, round=7, attempt=1, **hashes)

    def case(valid: bool, why: str, **changes: object) -> dict[str, Any]:
        headers = [first, first.model_copy(update=changes)]
        return {"valid": valid, "why": why, "headers": headers, "records": [header.hash() for header in headers]}

    return [
        case(True, "one commit twice"),
        case(True, "the next round", round=8, previous=first.hash()),
        case(True, "a round that is no neighbour", round=9),
        case(True, "a later term repeats the round", term=NEXT_TERM),
        case(True, "a later term follows another record", term=NEXT_TERM, since=8, round=8),
        case(True, "a term with the same number and another id repeats the round", term=TERM[:8] + bytes(8)),
        case(False, "two records for one round of one term", attempt=2),
        case(False, "the next round follows another record", round=8),
    ]
