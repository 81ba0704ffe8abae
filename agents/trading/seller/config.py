"""What a seller's config may say."""

import json
from collections.abc import Mapping
from typing import Annotated

from pydantic import BeforeValidator, Field

from hushmatch.agents.config.base import Importable, Price
from hushmatch.agents.config.code import Code
from hushmatch.agents.config.keeping import MemberConfig
from hushmatch.protocol import limits
from hushmatch.protocol.values import Kind, Text

MAX_WHERE = 64


def _table(where: object) -> object:
    if not isinstance(where, Mapping):
        raise ValueError('give each parameter its values, as in where = { district = ["north"] }')
    return dict(where)


def _texts(values: object) -> list[str]:
    """One value or several, each as a command line would spell it."""
    listed = list(values) if isinstance(values, list | tuple | set | frozenset | range) else [values]
    if not all(isinstance(value, str | int | float) for value in listed):
        raise ValueError('list text, numbers or booleans, as in district = ["north"]')
    listed = [int(value) if isinstance(value, float) and value.is_integer() else value for value in listed]
    return sorted({value if isinstance(value, str) else json.dumps(value) for value in listed})


Values = Annotated[list[Text], BeforeValidator(_texts), Field(max_length=limits.MAX_WHERE_VALUES)]
Where = Annotated[dict[Kind, Values], BeforeValidator(_table), Field(max_length=MAX_WHERE)]


class SellerConfig(MemberConfig):
    capacity: Annotated[int, Field(ge=0, le=limits.MAX_TASKS)] = 1
    min_price: Price = 0
    where: Where = Field(default_factory=dict)
    rank: Importable | None = None
    collectors: dict[Kind, Code] = Field(default_factory=dict)
