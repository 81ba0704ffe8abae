"""A term is a number and then a random id, so that later terms compare higher as bytes. Version 1 had none."""

from collections.abc import Callable

from hushmatch.protocol.errors import Violation
from hushmatch.protocol.identity import detach

NUMBER_BYTES = ID_BYTES = 8


def number_of(term: bytes) -> int:
    return int.from_bytes(term[:NUMBER_BYTES])


def term_after(term: bytes, random_bytes: Callable[[int], bytes]) -> bytes:
    """Its id keeps a coordinator that has forgotten a term from ever signing in it again."""
    return (number_of(term) + 1).to_bytes(NUMBER_BYTES) + random_bytes(ID_BYTES)


def read_term(signed: bytes, sign_key: bytes) -> bytes:
    if len(term := detach(sign_key, "term", signed)) != NUMBER_BYTES + ID_BYTES:
        raise Violation("malformed", "a term has the wrong length")
    return term
