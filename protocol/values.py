"""The types that messages are made of, and the line between raw and released values."""

from typing import Annotated, Any, Literal, NewType

import msgpack
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from hushmatch.protocol import limits
from hushmatch.protocol.errors import Violation

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,39}$"
MAX_INTEGER = 2**53 - 1  # This is the largest that JavaScript holds exactly.

Role = Literal["device", "manager", "supplier", "buyer", "platform", "seller", "operator", "agent"]
Name = Annotated[str, Field(pattern=NAME_PATTERN)]
Kind = Annotated[str, Field(min_length=1, max_length=100)]
Text = Annotated[str, Field(max_length=500)]
Count = Annotated[int, Field(ge=0, le=MAX_INTEGER)]
Hash = Annotated[bytes, Field(min_length=32, max_length=32)]
Signature = Annotated[bytes, Field(min_length=64, max_length=64)]
Token = Annotated[bytes, Field(max_length=32)]
EpsilonMilli = Annotated[int, Field(ge=1, le=limits.MAX_EPSILON_MILLI)]
Percent = Annotated[int, Field(ge=0, le=100)]
Size = Annotated[int, Field(ge=0, le=limits.MAX_PAYLOAD_BYTES)]
Piece = Annotated[bytes, Field(max_length=limits.CHUNK_BYTES)]
RangeList = Annotated[
    list[Annotated[list[Count], Field(min_length=2, max_length=2)]], Field(max_length=limits.MAX_RANGES)
]

Released = NewType("Released", int)
"""An integer that has passed through a noise mechanism, and so may be sent."""
Noised = Annotated[Released, Field(ge=-MAX_INTEGER, le=MAX_INTEGER)]


class Secret[T]:
    """A raw context, outcome or score. It fits in no message and prints as nothing."""

    __slots__ = ("_value",)

    def __init__(self, value: T) -> None:
        self._value = value

    def reveal(self) -> T:
        """For noise mechanisms and the owner's own store only."""
        return self._value

    def __repr__(self) -> str:
        return "Secret(hidden)"


class Model(BaseModel):
    """A msgpack map with checked fields. Unknown keys are ignored, so that later releases can add some."""

    model_config = ConfigDict(strict=True, defer_build=True, hide_input_in_errors=True)


def to_millionths(price: float) -> int:
    return round(price * limits.PRICE_SCALE)


def pack(value: object) -> bytes:
    packed: bytes = msgpack.packb(value, default=vars)
    return packed


def storable(value: object) -> Any:
    """A copy of a user's value, as a store would give it back. One that cannot be stored raises now, not later."""
    return msgpack.unpackb(pack(value), strict_map_key=False)


def unpack(data: bytes, max_items: int = limits.MAX_ARRAY_ITEMS, max_pairs: int = limits.MAX_MAP_ITEMS) -> Any:
    """Decode a peer's bytes, within the limits."""
    try:
        return msgpack.unpackb(data, max_array_len=max_items, max_map_len=max_pairs, max_ext_len=0)
    except (ValueError, TypeError) as error:
        raise Violation("malformed", "not msgpack within the limits") from error


def validate[M: "Model"](model: type[M], fields: object) -> M:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = ".".join(map(str, first["loc"]))
        raise Violation("malformed", f"{model.__name__}.{place[:80]!a}: {first['msg']}") from None


def parse[M: "Model"](model: type[M], data: bytes) -> M:
    return validate(model, unpack(data))
