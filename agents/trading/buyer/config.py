"""What a buyer's config may say."""

from typing import Any, Self

from pydantic import Field, model_validator

from hushmatch.agents.config.base import AgentConfig, Epsilon
from hushmatch.agents.config.code import Code
from hushmatch.agents.trading.task import Task
from hushmatch.broker.settings import ConfigPath, Settings
from hushmatch.protocol.values import Kind


class TaskConfig(Settings):
    name: Kind
    scorer: Code
    params: dict[str, Any] = Field(default_factory=dict)
    sellers: int = 1
    every_s: float = 0
    price: float = 0
    max_spend: float | None = None
    deliver_within_s: float = 30

    def task(self) -> Task:
        return Task(**self.model_dump(exclude={"scorer"}))

    @model_validator(mode="after")
    def _is_a_task(self) -> Self:
        self.task()
        return self


class BuyerConfig(AgentConfig):
    epsilon: Epsilon = 1
    policy: str = "default"
    output: ConfigPath | None = None
    tasks: list[TaskConfig] = Field(default_factory=list)
