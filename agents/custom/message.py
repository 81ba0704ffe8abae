"""Users' messages, and their encoding. They travel inside the protocol's own, so any class name will do."""

from collections import deque
from functools import cache
from typing import Any, Self

import msgpack
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import to_jsonable_python

from hushmatch.agents.errors import InvalidMessage
from hushmatch.agents.runtime import arguments

MAX_CONTAINERS = 4_000_000  # An empty list takes one byte to send, and many more to hold.


class Message(BaseModel):
    """A pydantic model that agents send each other. Its class name and fields travel, and its module does not.

    A reader ignores fields that it does not know, so senders and readers can be upgraded one at a time.
    """

    model_config = ConfigDict(hide_input_in_errors=True)

    def __new__(cls, /, *values: Any, **fields: Any) -> Self:
        """A misspelt field in a program's own call is an error. Reading a message passes no fields here."""
        if fields and (known := _keywords(cls)) is not None and not known.issuperset(fields):
            raise TypeError(f"{cls.__name__} has no field {min(fields.keys() - known)!r}")
        return super().__new__(cls)


@cache
def _keywords(model: type[Message]) -> frozenset[str] | None:
    """What the class may be called with, or None if it has its own ways to take other names."""
    aliases = [field.validation_alias or name for name, field in model.model_fields.items()]
    custom = model.__pydantic_custom_init__ or model.__pydantic_decorators__.model_validators
    if custom or "extra" in model.model_config or not all(isinstance(alias, str) for alias in aliases):
        return None
    return frozenset([*model.model_fields, *map(str, aliases)])


def message_class(value: object, what: str) -> type[Message]:
    if not (isinstance(value, type) and issubclass(value, Message)):
        given = f"the class {value.__name__}" if isinstance(value, type) else f"a {type(value).__name__} object"
        raise TypeError(f"{what} must be a subclass of hushmatch.agents.Message, not {given}")
    return value


def encode(message: object, what: str) -> tuple[str, bytes]:
    if not isinstance(message, Message):
        given = f"the class {message.__name__}; add ()" if isinstance(message, type) else type(message).__name__
        raise TypeError(f"{what} must be a hushmatch.agents.Message, not {given}")
    if len(name := type(message).__name__) > 100:
        raise InvalidMessage("the name of a message's class may have at most 100 characters")
    try:
        fields = message.__pydantic_serializer__.to_python(message, by_alias=True, round_trip=True, warnings=False)
        data = msgpack.packb(fields, default=_plain)
    except (TypeError, ValueError, OverflowError) as error:
        cause = "its text is not valid Unicode" if isinstance(error, UnicodeError) else error
        raise InvalidMessage(f"{name} cannot be encoded: {cause}") from None
    return name, arguments.payload(data, name)


def decode[M: "Message"](model: type[M], data: bytes) -> M:
    try:
        return model.model_validate(_unpack(data), strict=False)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        raise InvalidMessage(f"{'.'.join(map(str, [model.__name__, *first['loc']]))}: {first['msg']}") from None
    except InvalidMessage:
        raise
    except (Exception, SystemExit) as error:
        raise InvalidMessage(f"{model.__name__}: checking it raised {type(error).__name__}") from None


def _plain(value: object) -> object:
    """Other values that msgpack lacks, such as dates, travel as they would in JSON. That would mask a secret."""
    if isinstance(value, set | frozenset | deque):
        return list(value)
    return value.get_secret_value() if hasattr(value, "get_secret_value") else to_jsonable_python(value)


def _unpack(data: bytes) -> object:
    containers = 0

    def counted(container: object) -> object:
        nonlocal containers
        if (containers := containers + 1) > MAX_CONTAINERS:
            raise InvalidMessage(f"a message may hold at most {MAX_CONTAINERS:,} lists, dicts and models")
        return container

    hook = counted if len(data) > MAX_CONTAINERS else None
    try:
        return msgpack.unpackb(data, strict_map_key=False, max_ext_len=0, list_hook=hook, object_hook=hook)
    except TypeError:
        raise InvalidMessage("the keys of a dict in a message must not be tuples") from None
