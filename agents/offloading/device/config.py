"""What a device's config may say."""

from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from hushmatch.agents.config.base import (
    Epsilon,
    EpsilonCap,
    Proportion,
    Seconds,
)
from hushmatch.agents.config.code import Code
from hushmatch.agents.config.keeping import MemberConfig
from hushmatch.agents.offloading.features import Featured
from hushmatch.agents.runtime.payloads import params_json
from hushmatch.broker.edge import EdgeTls
from hushmatch.broker.settings import Address, BrokerSettings, ConfigPath, Settings
from hushmatch.mechanisms.budget import lifetime_cap
from hushmatch.protocol import limits
from hushmatch.protocol.envelope import Peer
from hushmatch.protocol.values import Kind, Name

MAX_ATTEMPTS = 16


class RepeatedOffload(Settings):
    """Something that `hushmatch run` has a device offload again and again."""

    kind: Kind
    source: Code | None = None
    text: str = Field("", repr=False)
    sink: Code | None = None
    every_s: Annotated[float, Field(ge=0, le=limits.MAX_DEADLINE_S)] = 60
    in_flight: Annotated[int, Field(ge=1, le=limits.MAX_WAITING)] = 1
    params: dict[str, Any] = Field(default_factory=dict, repr=False)
    stored: bool = False

    @field_validator("params")
    @classmethod
    def _params_are_plain(cls, params: dict[str, Any]) -> dict[str, Any]:
        try:
            params_json(params)
        except TypeError as error:
            raise ValueError(str(error)) from None
        return params


class DeviceConfig(MemberConfig, Featured):
    epsilon: Epsilon = 2
    outcome_epsilon: Epsilon = 1
    daily_budget: EpsilonCap = 9
    lifetime_budget: EpsilonCap | None = None
    psi: Proportion = 0.5
    min_score: Proportion = 0
    deadline_s: Seconds = 30
    attempts: Annotated[int, Field(ge=1, le=MAX_ATTEMPTS)] = 2
    direct: bool | Annotated[list[Name], Field(max_length=1024)] = False
    edge_tls: EdgeTls | None = None
    block: Annotated[list[Name], Field(max_length=128)] = Field(default_factory=list)
    context: list[float] | dict[str, float] | None = Field(None, repr=False)
    max_stored_bytes: Annotated[int, Field(ge=0)] = 2**30
    log: ConfigPath | None = None
    jobs: list[RepeatedOffload] = Field(default_factory=list)
    policy: str = "default"

    @property
    def lifetime_cap(self) -> float:
        return lifetime_cap(self.daily_budget, self.lifetime_budget, self.context is not None)

    def stored_jobs(self) -> dict[str, int]:
        """The name that marks each stored job's tasks, and its place. Adding jobs of other kinds changes no name."""
        names: dict[str, int] = {}
        for place, job in enumerate(self.jobs):
            if job.stored:
                names[f"{sum(name.partition(' ')[2] == job.kind for name in names)} {job.kind}"] = place
        return names

    def shared_settings(self) -> dict[str, str]:
        """Those that the program which runs the device applies to every program's tasks."""
        keys = "epsilon outcome_epsilon daily_budget lifetime_budget psi direct block features policy log"
        return {key: repr(getattr(self, key)) for key in keys.split()} | {"context": repr(self.context is None)}

    def blocks(self, supplier: Peer) -> bool:
        return not {supplier.name, supplier.owner}.isdisjoint(self.block)

    def trusts(self, supplier: Peer) -> bool:
        """Whether this device may show itself to the supplier's edge."""
        listed = (
            self.direct
            if isinstance(self.direct, bool)
            else not {supplier.name, supplier.owner}.isdisjoint(self.direct)
        )
        return listed and not self.blocks(supplier)

    def edge_settings(self, url: str) -> BrokerSettings | None:
        """How to reach an edge, or None if that is not safe. The hub's own login is never shown to one."""
        try:
            address = Address.parse(url)
        except ValueError:
            return None
        tls = self.edge_tls or self.broker
        if not self.broker.allows_edge(address) or (address.tls and not tls.certificate):
            return None
        return BrokerSettings(
            urls=[url], insecure=self.broker.insecure, ca=tls.ca, certificate=tls.certificate, key=tls.key
        )

    @field_validator("direct", mode="before")
    @classmethod
    def _direct_is_plain(cls, direct: object) -> object:
        if not isinstance(direct, bool | list):
            raise ValueError('write true, false, or the suppliers that it trusts, as in ["acme"]')
        return direct

    @model_validator(mode="after")
    def _context_fits(self) -> Self:
        if self.context is not None:
            self.grid().cell(self.context)
        return self
