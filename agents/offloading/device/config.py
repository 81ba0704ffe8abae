"""What a device's config may say."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from hushmatch.agents.config.base import (
    AgentConfig,
    Epsilon,
    EpsilonCap,
    Proportion,
    Seconds,
)
from hushmatch.agents.config.code import Code
from hushmatch.agents.offloading.features import Featured
from hushmatch.broker.settings import ConfigPath, Settings
from hushmatch.mechanisms.budget import lifetime_cap
from hushmatch.protocol import limits
from hushmatch.protocol.values import Kind, Name


class RepeatedOffload(Settings):
    """Something that `hushmatch run` has a device offload again and again."""

    kind: Kind
    source: Code | None = None
    text: str = Field("", repr=False)
    sink: Code | None = None
    every_s: Annotated[float, Field(ge=0, le=limits.MAX_DEADLINE_S)] = 60
    in_flight: Annotated[int, Field(ge=1, le=limits.MAX_WAITING)] = 1


class DeviceConfig(AgentConfig, Featured):
    epsilon: Epsilon = 2
    outcome_epsilon: Epsilon = 1
    daily_budget: EpsilonCap = 9
    lifetime_budget: EpsilonCap | None = None
    psi: Proportion = 0.5
    min_score: Proportion = 0
    deadline_s: Seconds = 30
    block: Annotated[list[Name], Field(max_length=128)] = Field(default_factory=list)
    context: list[float] | dict[str, float] | None = Field(None, repr=False)
    log: ConfigPath | None = None
    jobs: list[RepeatedOffload] = Field(default_factory=list)
    policy: str = "default"

    @property
    def lifetime_cap(self) -> float:
        return lifetime_cap(self.daily_budget, self.lifetime_budget, self.context is not None)

    @model_validator(mode="after")
    def _context_fits(self) -> Self:
        if self.context is not None:
            self.grid().cell(self.context)
        return self
