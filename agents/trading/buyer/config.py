"""What a buyer's config may say."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from hushmatch.agents.config.base import Epsilon, Finite
from hushmatch.agents.config.code import Code
from hushmatch.agents.config.keeping import MemberConfig
from hushmatch.agents.trading.task import Task
from hushmatch.broker.settings import ConfigPath, Settings
from hushmatch.protocol.values import Kind, Name


class AgreementConfig(Settings):
    parse: Code | None = None
    tolerance: Annotated[Finite, Field(ge=0)] | None = None


class TaskConfig(Settings):
    name: Kind
    scorer: Code | None = None
    agreement: AgreementConfig | None = None
    params: dict[str, Any] = Field(default_factory=dict)
    sellers: int = 1
    every_s: float = 0
    price: float = 0
    max_spend: float | None = None
    deliver_within_s: float = 30
    min_quality: float = 0
    pooled: bool | None = None

    def task(self) -> Task:
        return Task(**self.model_dump(exclude={"scorer", "agreement"}))

    @model_validator(mode="after")
    def _is_a_task(self) -> Self:
        if (self.scorer is None) == (self.agreement is None):
            raise ValueError("give either a scorer, or an agreement such as { tolerance = 3 }")
        self.task()
        return self


class BuyerConfig(MemberConfig):
    epsilon: Epsilon = 1
    policy: str = "default"
    block: list[Name] = Field(default_factory=list)
    output: ConfigPath | None = None
    tasks: list[TaskConfig] = Field(default_factory=list)
