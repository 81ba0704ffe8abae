"""What a site's own config may say."""

from typing import Literal

from pydantic import Field

from hushmatch.agents.offloading.features import Featured
from hushmatch.agents.site.register import Line
from hushmatch.broker.settings import BrokerSettings


class SiteConfig(Featured):
    """`SITE/site.toml`: what goes into the configs that `enroll` writes."""

    format: Literal[1] = 1
    offload_policy: str = "default"
    trade_policy: str = "default"
    own_broker: bool = False  # The site makes no certificates for a broker of the operator's own.
    hosts: list[Line] = Field(default_factory=list)  # The broker's certificate also gets these names and addresses.
    broker: BrokerSettings
