"""What a supplier asks of the broker that runs beside it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from pydantic import Field, model_validator

from hushmatch.broker.link import Link
from hushmatch.broker.settings import Address, BrokerSettings, Settings
from hushmatch.protocol.topics import Topics


class EdgeTls(Settings):
    """The `[edge_tls]` table of a config: the site's authority, and what this agent shows on an edge."""

    ca: str = Field(repr=False)
    certificate: str = Field(repr=False)
    key: str = Field(repr=False)

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        try:
            BrokerSettings(urls=["mqtts://edge"], **vars(self)).tls_context()
        except (OSError, ValueError) as error:
            raise ValueError(f"its ca, certificate and key are not PEM, or not a pair: {error}") from None
        return self


@dataclass(frozen=True)
class EdgePlan:
    """Devices are given `address`. A router may forward its port to another, which is then `port`."""

    address: Address
    port: int
    topics: Topics
    tls: EdgeTls | None
    crl: str = field(repr=False)


class RunningEdge(NamedTuple):
    """`link` is the supplier's own, and `ended` waits for the broker to die, and says why it did."""

    link: Link
    ended: Callable[[], Awaitable[str]]
