"""What a supplier's config may say."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from hushmatch.agents.config.base import AgentConfig, Epsilon, Price, require_distinct
from hushmatch.agents.config.code import Code
from hushmatch.broker.settings import Settings
from hushmatch.protocol import limits
from hushmatch.protocol.values import Kind, Name


class ServerConfig(Settings):
    name: Name
    slots: Annotated[int, Field(ge=1, le=limits.MAX_SLOTS)] = 128
    price: Price = 1
    kinds: list[Kind] | None = None
    handlers: dict[Kind, Code] = Field(default_factory=dict)


class SupplierConfig(AgentConfig):
    epsilon: Epsilon = 1
    policy: str = "default"
    handlers: dict[Kind, Code] = Field(default_factory=dict)
    servers: Annotated[list[ServerConfig], Field(min_length=1, max_length=limits.MAX_SERVERS)] = Field(
        default_factory=lambda: [ServerConfig(name="main")]
    )

    @model_validator(mode="after")
    def _servers_differ(self) -> Self:
        require_distinct("servers", [server.name for server in self.servers])
        return self
