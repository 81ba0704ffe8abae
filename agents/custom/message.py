"""Users' messages, and their encoding. They travel inside the protocol's own, so any class name will do."""

from typing import TypeVar

import msgpack
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import to_jsonable_python

from hushmatch.agents.errors import InvalidMessage
from hushmatch.agents.runtime import arguments

M = TypeVar("M", bound="Message")


class Message(BaseModel):
    """A pydantic model that agents send each other. Its class name and fields travel, and its module does not.

    A reader ignores fields that it does not know, so senders and readers can be upgraded one at a time.
    """

    model_config = ConfigDict(hide_input_in_errors=True)


def message_class(value: object, what: str) -> type[Message]:
    if not (isinstance(value, type) and issubclass(value, Message)):
        given = f"the class {value.__name__}" if isinstance(value, type) else f"a {type(value).__name__} object"
        raise TypeError(f"{what} must be a subclass of hushmatch.agents.Message, not {given}")
    return value


def encode(message: object, what: str) -> tuple[str, bytes]:
    """Values that msgpack lacks, such as dates and sets, travel as they would in JSON."""
    if not isinstance(message, Message):
        raise TypeError(f"{what} must be a hushmatch.agents.Message, not {type(message).__name__}")
    if len(name := type(message).__name__) > 100:
        raise InvalidMessage("the name of a message's class may have at most 100 characters")
    try:
        fields = message.__pydantic_serializer__.to_python(message, by_alias=True, round_trip=True, warnings=False)
        data = msgpack.packb(fields, default=to_jsonable_python)
    except (TypeError, ValueError, OverflowError) as error:
        cause = "its text is not valid Unicode" if isinstance(error, UnicodeError) else error
        raise InvalidMessage(f"{name} cannot be encoded: {cause}") from None
    return name, arguments.payload(data, name)


def decode(model: type[M], data: bytes) -> M:
    try:
        return model.model_validate(msgpack.unpackb(data, strict_map_key=False, max_ext_len=0), strict=False)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        raise InvalidMessage(f"{'.'.join(map(str, [model.__name__, *first['loc']]))}: {first['msg']}") from None
    except Exception as error:
        raise InvalidMessage(f"{model.__name__}: reading it raised {type(error).__name__}") from None
