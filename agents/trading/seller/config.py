"""What a seller's config may say."""

from typing import Annotated

from pydantic import Field

from hushmatch.agents.config.base import AgentConfig, Price
from hushmatch.agents.config.code import Code
from hushmatch.protocol import limits
from hushmatch.protocol.values import Kind


class SellerConfig(AgentConfig):
    capacity: Annotated[int, Field(ge=0, le=limits.MAX_TASKS)] = 1
    min_price: Price = 0
    collectors: dict[Kind, Code] = Field(default_factory=dict)
