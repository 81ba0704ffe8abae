"""What a manager's config may say."""

from typing import Annotated

from pydantic import Field

from hushmatch.agents.config.base import CoordinatorConfig, Price, Seconds
from hushmatch.agents.offloading.features import Featured
from hushmatch.broker.settings import Settings
from hushmatch.protocol.messages import KindTerms, Terms
from hushmatch.protocol.values import Kind, to_millionths


class KindConfig(Settings):
    max_price: Annotated[Price, Field(ge=1e-6)] | None = None
    max_latency_s: Seconds | None = None


class ManagerConfig(CoordinatorConfig, Featured):
    policy: str = "default"
    horizon: Annotated[int, Field(ge=1, le=10**12)] = 100_000
    max_price: Annotated[Price, Field(ge=1e-6)] = 10
    max_latency_s: Seconds = 10
    kinds: dict[Kind, KindConfig] = Field(default_factory=dict)

    def terms(self, bidding: bool) -> Terms:
        def of(kind: KindConfig) -> KindTerms:
            latency_ms = round(1000 * (kind.max_latency_s or self.max_latency_s))
            return KindTerms(max_price=to_millionths(kind.max_price or self.max_price), max_latency_ms=latency_ms)

        return Terms(
            bidding=self.policy if bidding else "",
            horizon=self.horizon,
            features=len(self.features),
            default=of(KindConfig()),
            kinds={name: of(kind) for name, kind in self.kinds.items()},
        )
