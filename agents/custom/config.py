"""What the config of a user's own agent may say."""

import math

from pydantic import ConfigDict, Field

from hushmatch.agents.config.base import AgentConfig, EpsilonCap, Importable
from hushmatch.agents.config.keeping import KeptDays
from hushmatch.broker.settings import ConfigPath


class CustomConfig(AgentConfig):
    model_config = ConfigDict(populate_by_name=True)

    agent_class: Importable | None = Field(None, alias="class")
    daily_budget: EpsilonCap = 9
    lifetime_budget: EpsilonCap = math.inf
    keep_releases_days: KeptDays = math.inf
    revocations: ConfigPath | None = None
