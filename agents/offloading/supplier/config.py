"""What a supplier's config may say."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from hushmatch.agents.config.base import Epsilon, Price, require_distinct
from hushmatch.agents.config.code import Code
from hushmatch.agents.config.keeping import MemberConfig
from hushmatch.agents.offloading.features import Featured
from hushmatch.broker.edge import EdgePlan, EdgeTls
from hushmatch.broker.settings import Address, Settings
from hushmatch.protocol import limits
from hushmatch.protocol.errors import ContextError
from hushmatch.protocol.offloading.memory import LOWEST_BOUND_BYTES
from hushmatch.protocol.values import Kind, Name


class ServerConfig(Settings):
    name: Name
    slots: Annotated[int, Field(ge=1, le=limits.MAX_SLOTS)] = 128
    price: Price = 1
    position: list[float] | dict[str, float] | None = None
    kinds: list[Kind] | None = None
    handlers: dict[Kind, Code] = Field(default_factory=dict)


class SupplierConfig(MemberConfig, Featured):
    epsilon: Epsilon = 1
    policy: str = "default"
    max_held_bytes: Annotated[int, Field(ge=LOWEST_BOUND_BYTES)] = 512 * 2**20
    edge: str | None = None
    edge_port: Annotated[int, Field(ge=1, le=65535)] | None = None
    edge_tls: EdgeTls | None = None
    handlers: dict[Kind, Code] = Field(default_factory=dict)
    servers: Annotated[list[ServerConfig], Field(min_length=1, max_length=limits.MAX_SERVERS)] = Field(
        default_factory=lambda: [ServerConfig(name="main")]
    )

    def edge_plan(self, crl: str = "") -> EdgePlan | None:
        if self.edge is None:
            return None
        address = Address.parse(self.edge)
        return EdgePlan(address, self.edge_port or address.port, self.topics(), self.edge_tls, crl)

    @model_validator(mode="after")
    def _edge_is_safe(self) -> Self:
        if self.edge is None:
            return self
        try:
            address = Address.parse(self.edge)
        except ValueError as error:
            raise ValueError(f"edge: {error}") from None
        if address.host in ("0.0.0.0", "::"):
            raise ValueError(f"edge: devices cannot connect to {address.host}; give this machine's name or address")
        if not self.broker.allows_edge(address):
            raise ValueError(f"edge: {address} is not encrypted, so devices would not use it; write mqtts://")
        if address.tls and not self.edge_tls:
            raise ValueError(
                "edge: it has no certificate; put this config in SITE/agents, and run `hushmatch renew SITE NAME`"
            )
        return self

    @model_validator(mode="after")
    def _positions_fit(self) -> Self:
        for number, server in enumerate(self.servers, 1):
            try:
                if server.position is not None:
                    self.grid().cell(server.position)
            except ContextError as error:
                raise ValueError(
                    f"servers[{number}].position: it is given as a context is, in the site's `features`, and {error}"
                ) from None
        return self

    @model_validator(mode="after")
    def _servers_differ(self) -> Self:
        require_distinct("servers", [server.name for server in self.servers])
        return self
