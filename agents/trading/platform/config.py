"""What a platform's config may say."""

from typing import Annotated

from pydantic import Field

from hushmatch.agents.config.base import CoordinatorConfig
from hushmatch.protocol import limits


class PlatformConfig(CoordinatorConfig):
    round_interval_s: Annotated[float, Field(ge=0, le=limits.MAX_DEADLINE_S)] = 1
