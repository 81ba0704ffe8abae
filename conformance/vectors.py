"""Test vectors. Every key and nonce is fixed, so they are the same on every run. None of these keys is secret."""

from collections.abc import Iterator
from hashlib import sha256
from typing import Any

from nacl.bindings import crypto_box_easy_afternm

from hushmatch.conformance.asyncapi import schemas
from hushmatch.conformance.term_vectors import TERM, histories, terms
from hushmatch.conformance.trade_vectors import matchings
from hushmatch.mechanisms.labels import ratio_bound
from hushmatch.protocol import limits
from hushmatch.protocol.envelope import Codec
from hushmatch.protocol.fragments import HEAD_BYTES, fragments
from hushmatch.protocol.hashing import NOTHING, digest
from hushmatch.protocol.identity import Credential, Keys, Signer
from hushmatch.protocol.messages import Chunk, Header, KindTerms, Message
from hushmatch.protocol.offloading.messages import Offered, OffloadBody, OffloadRoster, Order, Pass, Server
from hushmatch.protocol.offloading.passes import in_order, tree_of
from hushmatch.protocol.routes import MESSAGES, ROUTES
from hushmatch.protocol.topics import HEARS
from hushmatch.protocol.values import Model, Released, Role, pack

NOTE = 'Bytes are written as {"hex": ...}. Each agent is named for its role, in the zone main. No key here is secret.'
SITE = Signer(sha256(b"site").digest())
PARTS = [(b"one", False), (b"", False), (b"\xa3two", True)]
STREAM = b"".join(bytes([packed]) + len(data).to_bytes(4) + data for data, packed in PARTS)
STAMP, ECHO = 2**47 + 5, 2**40 + 9
# These fields have rules that their schemas' smallest values would break.
FITTING: dict[str, dict[str, Any]] = {
    "Tasks": {"data": [b"\xa2hi"], "params": '{"size":256}'},
    "Results": {"data": [b"\xa2hi"]},
    "SellerProposal": {"runs": [[0, 3]]},
    "Deliver": {"failed": False, "data": b"\xa2hi"},
    "Parts": {"offset": 0, "data": STREAM},
    "Fetch": {"missing": [[0, 3], [5, 9]]},
    "Pull": {"received": len(STREAM), "ahead": [[30, 40]], "size": sum(len(data) for data, _ in PARTS)},
}
UNFITTING: dict[str, dict[str, dict[str, Any]]] = {
    "Tasks": {
        "params is not a JSON object": {"params": "[256]"},
        "params is not ASCII": {"params": '{"unit":"µg"}'},
        "a job id is short": {"jobs": [bytes(15)]},
    },
    "Results": {"packed is an integer": {"packed": 1}},
    "Failure": {"again is not one of its words": {"again": "later"}},
    "Parts": {"offset is negative": {"offset": -1}, "data is a str": {"data": "one"}},
    "Fetch": {"a range has no end": {"missing": [[0]]}, "too many ranges": {"missing": [[0, 0]] * 65}},
    "Pull": {"a range is not an array": {"ahead": [30, 40]}},
}


def keys_of(role: Role) -> Keys:
    return Keys(sha256(f"sign {role}".encode()).digest(), sha256(f"box {role}".encode()).digest())


def codec_of(role: Role, site: Signer = SITE) -> Codec:
    keys = keys_of(role)
    claims = Credential(zone="main", name=role, role=role, owner=role, sign_key=keys.sign_key, box_key=keys.box_key)
    return Codec(keys, claims.issue(site), site.public, nonces=lambda size: bytes(range(size)))


def all_vectors() -> Any:
    agents = {role: vars(keys_of(role)) | {"credential": codec_of(role).credential} for role in HEARS}
    vectors = {"format": 1, "note": NOTE, "site_key": SITE.public, "agents": agents, "messages": list(_messages())}
    return _plain(
        vectors
        | {
            "terms": terms(codec_of("manager").signer, codec_of("platform").signer),
            "histories": histories(),
            "tables": _tables(),
            "passes": _passes(),
            "matchings": matchings(codec_of("buyer"), codec_of("seller").signer),
            "values": _values(),
            "streams": _streams(),
            "fragments": _fragments(),
        }
    )


def _example(schema: dict[str, Any], known: dict[str, Any]) -> Any:
    """A small value that fits a schema."""
    if "$ref" in schema:
        return _example(known[schema["$ref"].rpartition("/")[2]], known)
    if "anyOf" in schema or "enum" in schema:
        return schema["enum"][0] if "enum" in schema else _example(schema["anyOf"][0], known)
    if schema["type"] == "object" and "properties" not in schema:
        [value] = (
            schema["patternProperties"].values() if "patternProperties" in schema else [schema["additionalProperties"]]
        )
        return {"example": _example(value, known)}
    if schema["type"] == "object":
        return {name: _example(field, known) for name, field in schema["properties"].items()}
    if schema["type"] == "array":
        return [_example(schema["items"], known)]
    if schema.get("format") == "binary":
        return bytes(range(schema.get("minLength", 3)))
    return {"string": "example", "integer": 3, "boolean": True}[schema["type"]]


def _messages() -> Iterator[dict[str, Any]]:
    known = schemas()
    for name, model in MESSAGES.items():
        (sender, receiver), fields = ROUTES[model].pairs[0], _example(known[name], known) | FITTING.get(name, {})
        wrong_sender = next(role for role in HEARS if (role, receiver) not in ROUTES[model].pairs)
        valid = _envelope(codec_of(sender), receiver, model.model_construct(**fields))
        cases = {
            "one bit is flipped": valid[:-1] + bytes([valid[-1] ^ 1]),
            "another site signed the credential": _envelope(
                codec_of(sender, Signer(NOTHING)), receiver, model.model_construct(**fields)
            ),
            f"a {wrong_sender} may not send it here": _envelope(
                codec_of(wrong_sender), receiver, model.model_construct(**fields)
            ),
        }
        for first in list(fields)[:1]:
            rest = {key: value for key, value in fields.items() if key != first}
            cases[f"{first} is missing"] = _envelope(codec_of(sender), receiver, model.model_construct(**rest))
            cases[f"{first} is a float"] = _envelope(
                codec_of(sender), receiver, model.model_construct(None, **(rest | {first: 0.5}))
            )
        for why, changed in UNFITTING.get(name, {}).items():
            cases[why] = _envelope(codec_of(sender), receiver, model.model_construct(**fields | changed))
        if name == "Results":
            cases["the body has no stamp and no echo"] = _unstamped(sender, receiver, model.model_construct(**fields))
        stamps = {} if ROUTES[model].signed else {"stamp": STAMP, "echo": ECHO}
        yield {
            "type": name,
            "from": sender,
            "to": receiver,
            "valid": True,
            "fields": fields,
            "envelope": valid,
        } | stamps
        yield from (
            {"type": name, "to": receiver, "valid": False, "why": why, "envelope": raw} for why, raw in cases.items()
        )


def _envelope(codec: Codec, receiver: Role, message: Message) -> bytes:
    if ROUTES[type(message)].signed:
        return codec.sign(message)
    return codec.seal(codec_of(codec.me.role).peer(codec_of(receiver).credential), [message], 7, 1, STAMP, ECHO)


def _unstamped(sender: Role, receiver: Role, message: Message) -> bytes:
    codec, nonce, body = codec_of(sender), bytes(24), pack([receiver, 0, 0, [(type(message).__name__, message)]])
    sealed = crypto_box_easy_afternm(body, nonce, codec.peer(codec_of(receiver).credential).shared_key)
    return pack([limits.VERSION, codec.credential, nonce, sealed])


def _fragments() -> list[dict[str, Any]]:
    envelope = _envelope(codec_of("supplier"), "device", Chunk(id=3, offset=0, data=bytes(limits.LEAST_CHUNK_BYTES)))
    first, last = fragments(envelope, limits.LEAST_CHUNK_BYTES + HEAD_BYTES)
    invalid = {
        "a short one that is not the last": (100, 0, bytes(10)),
        "one that passes the envelope's end": (100, 95, bytes(10)),
        "an empty one": (100, 100, b""),
        "an envelope above MAX_MESSAGE_BYTES": (limits.MAX_MESSAGE_BYTES + 1, limits.MAX_MESSAGE_BYTES, bytes(1)),
    }
    return [
        {"valid": True, "why": "out of order, and one twice", "payloads": [last, last, first], "envelope": envelope},
        *(
            {"valid": False, "why": why, "payloads": [pack([limits.VERSION, bytes(8), *fields])]}
            for why, fields in invalid.items()
        ),
    ]


def _tables() -> list[dict[str, Any]]:
    bound, low = ratio_bound(1000), 10**6
    high = bound * low >> 32
    cases = [
        (True, "an ordinary table", [[5, 2], [2, 5]]),
        (True, "a label that is never drawn", [[1, 0], [1, 0]]),
        (True, "as sharp as ε allows", [[high, low], [low, high]]),
        (False, "one unit too sharp", [[high + 1, low], [low, high + 1]]),
        (False, "a label that only one cell can draw", [[9, 1], [10, 0]]),
        (False, "the rows have different totals", [[2, 2], [2, 3]]),
        (False, "a row is missing", [[1, 1]]),
        (False, "every weight is 0", [[0], [0]]),
    ]
    return [
        {"valid": valid, "why": why, "epsilon": 1000, "bound": bound, "shape": [2], "weights": rows}
        for valid, why, rows in cases
    ]


def _record(roster: Model, body: Model, outcome: bytes) -> dict[str, Any]:
    header = Header(
        term=TERM,
        since=1,
        round=1,
        attempt=1,
        previous=NOTHING,
        roster=digest("roster", pack(roster)),
        body=digest("body", pack(body)),
        outcome=outcome,
    )
    return {
        "header": header,
        "record": header.hash(),
        "roster": pack(roster),
        "body": pack(body),
        "decoded": {"roster": roster, "body": body},
    }


def _passes() -> list[dict[str, Any]]:
    servers = [Server(name="main", kinds=["echo"], slots=2)]
    roster = OffloadRoster(offers=[Offered(supplier=name, owner=name, servers=servers) for name in ("a", "b", "c")])

    def case(why: str, order: Order, valid: bool = False, committed: int = 3) -> dict[str, Any]:
        passes = [
            Pass(
                id=bytes([n]) * 16,
                kind="echo",
                psi=50,
                table=b"table",
                label=Released(1),
                fresh=n,
                device=f"d{n}",
                terms=KindTerms(max_price=2**40, max_latency_ms=10_000),
                revocations=0,
                once=False,
                order=order.hash(),
            )
            for n in range(3)
        ]
        body, tree = (
            OffloadBody(passes=passes, orders=[order], epochs={"echo": 0}, left_out=[]),
            tree_of(passes[:committed]),
        )
        proved = (
            {"leaves": [p.leaf() for p in passes], "proofs": [tree.proof(n) for n in range(committed)]} if valid else {}
        )
        return {"valid": valid, "why": why, **_record(roster, body, tree.root), **proved}

    right = in_order({"a/main": 500, "b/main": 900, "c/main": 500})
    return [
        case("three passes, with a tie in their order", right, valid=True),
        case("a pass is dropped", right, committed=2),
        case("the tie is broken the wrong way", Order(servers=["b/main", "c/main", "a/main"], scores=right.scores)),
        case("a server is left out", in_order({"a/main": 500, "b/main": 900})),
    ]


def _values() -> list[dict[str, Any]]:
    valid = [
        ("text", "a3c2b567", "µg"),
        ("a float", "cb3fe0000000000000", 0.5),
        ("false", "c2", False),
        ("nil, bytes and a map inside an array", "93c0c402010281a161ff", [None, b"\x01\x02", {"a": -1}]),
        ("an integer as a key", "8101a161", {"1": "a"}),
    ]
    invalid = {
        "nothing": "",
        "nil alone": "c0",
        "two values": "0102",
        "an array cut short": "9201",
        "text that is not UTF-8": "a1ff",
        "bytes as a key": "81c4016101",
        "an array as a key": "819001",
        "an extension type": "d40100",
        "an empty extension type": "c70001",
        "a timestamp": "d6ff00000000",
        "arrays nested 1,025 deep": "91" * 1025 + "01",
    }
    return [
        *({"valid": True, "why": why, "packed": bytes.fromhex(raw), "value": value} for why, raw, value in valid),
        *({"valid": False, "why": why, "packed": bytes.fromhex(raw)} for why, raw in invalid.items()),
    ]


def _streams() -> list[dict[str, Any]]:
    def case(why: str, *steps: tuple[int, int, int, list[list[int]]], parts: int = len(PARTS)) -> dict[str, Any]:
        return {
            "valid": parts == len(PARTS),
            "why": why,
            "steps": [
                {"offset": start, "data": STREAM[start:stop], "received": received, "ahead": ahead}
                for start, stop, received, ahead in steps
            ],
            "parts": [{"data": data, "packed": packed} for data, packed in PARTS[:parts]],
        }

    end = len(STREAM)
    return [
        case("three parts in one message", (0, end, end, [])),
        case("cuts inside a head and inside a part", (0, 2, 2, []), (2, 7, 7, []), (7, end, end, [])),
        case("bytes come twice", (0, 9, 9, []), (0, 4, 9, []), (4, end, end, [])),
        case("the middle is lost", (0, 4, 4, []), (9, 12, 4, [[9, 12]]), (12, end, 4, [[9, end]]), (4, 9, end, [])),
        case("it ends inside a part", (0, end - 1, end - 1, []), parts=2),
    ]


def _plain(value: object) -> Any:
    if isinstance(value, bytes):
        return {"hex": value.hex()}
    if isinstance(value, Model | dict):
        return {key: _plain(item) for key, item in dict(value).items()}
    return [_plain(item) for item in value] if isinstance(value, list) else value
