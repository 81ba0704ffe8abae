"""A term is a number and then a random id, so that later terms compare higher as bytes. Version 1 had none."""

from collections.abc import Callable

from hushmatch.protocol.errors import Violation
from hushmatch.protocol.identity import detach

NUMBER_BYTES = ID_BYTES = 8


def number_of(term: bytes) -> int:
    return int.from_bytes(term[:NUMBER_BYTES])


def term_after(term: bytes, takes_over: bool, random_bytes: Callable[[int], bytes]) -> bytes:
    """Its id keeps a coordinator that has forgotten a term from ever signing in it again.

    One that takes over wins a tie with the coordinator that it replaced, should that return from an old copy.
    """
    return (number_of(term) + 1).to_bytes(NUMBER_BYTES) + bytes([takes_over]) + random_bytes(ID_BYTES - 1)


def read_term(signed: bytes, sign_key: bytes) -> bytes:
    if len(term := detach(sign_key, "term", signed)) != NUMBER_BYTES + ID_BYTES:
        raise Violation("malformed", "a term has the wrong length")
    return term
