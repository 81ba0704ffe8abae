"""Checks of what programs pass to the SDK. They run in the caller's frame, and return plain values, so that nothing
that a turn later compares, stores or sends can fail there and stop the agent."""

import math
from collections.abc import Callable
from decimal import Decimal
from numbers import Real
from typing import Any

from hushmatch.agents.errors import PayloadTooLarge
from hushmatch.protocol import limits


def number(value: object, what: str, low: float = -math.inf, high: float = math.inf) -> float:
    """The message never quotes the value, which may be private."""
    if not isinstance(value, float | int | Real | Decimal):
        raise TypeError(f"{what} must be a number, not {type(value).__name__}")
    try:
        plain = float(value)
    except OverflowError:
        plain = math.nan
    if not low <= plain <= high:
        limited = "" if (low, high) == (-math.inf, math.inf) else f" from {low:g} to {high:g}"
        raise ValueError(f"{what} must be a number{limited}" + ", not NaN" * (not limited))
    return plain


def whole_number(value: object, what: str, low: int, high: int) -> int:
    if not (plain := number(value, what, low, high)).is_integer():
        raise ValueError(f"{what} must be a whole number")
    return int(plain)


def duration_s(value: object, what: str) -> float:
    if not 0 < (plain := number(value, what)) <= limits.MAX_DEADLINE_S:
        raise ValueError(f"{what} must be above 0 and at most {limits.MAX_DEADLINE_S:g}")
    return plain


def task_name(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{what} must be text, not {type(value).__name__}")
    if not 0 < len(value) <= 100:
        raise ValueError(f"{what} must have 1 to 100 characters")
    try:
        return value.encode().decode()
    except UnicodeEncodeError:
        raise ValueError(f"{what} must be valid Unicode, and {value!a} holds a lone surrogate") from None


def function(value: object, what: str) -> Callable[..., Any]:
    if not callable(value):
        raise TypeError(f"{what} must be a function, not {type(value).__name__}")
    return value


def payload(value: object, what: str) -> bytes:
    if type(value) is not bytes:
        if not isinstance(value, bytes | bytearray | memoryview):
            raise TypeError(f"{what} must be bytes, not {type(value).__name__}")
        value = bytes(value)
    if len(value) > limits.MAX_PAYLOAD_BYTES:
        raise PayloadTooLarge(f"{what} has {len(value):,} bytes, and the limit is {limits.MAX_PAYLOAD_BYTES >> 20} MiB")
    return value
