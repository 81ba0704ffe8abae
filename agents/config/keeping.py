"""How long an agent keeps single receipts and releases."""

import math
from typing import Annotated

from pydantic import BeforeValidator, Field

from hushmatch.agents.config.base import AgentConfig

# A daily budget is checked against the releases of the last day.
KeptDays = Annotated[float, BeforeValidator(lambda value: math.inf if value == "inf" else value), Field(ge=1)]


class MemberConfig(AgentConfig):
    """A device's, a supplier's, a buyer's or a seller's."""

    keep_receipts_days: KeptDays = math.inf
