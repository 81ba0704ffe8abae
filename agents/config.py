"""What each role's config may say. The commented examples in configs/ explain every key."""

import base64
import math
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainSerializer, PrivateAttr, model_validator

from hushmatch.agents.task import Task
from hushmatch.broker.settings import BrokerSettings, ConfigPath, Settings
from hushmatch.mechanisms.grid import DEFAULT_SIDES, Axis, Grid
from hushmatch.protocol import limits
from hushmatch.protocol.envelope import Codec
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.identity import Keys
from hushmatch.protocol.topics import Topics
from hushmatch.protocol.values import Kind, Name, Role

FORMAT = 1
FIXED_CONTEXT_LIFETIME_BUDGET = 12.0

Base64 = Annotated[
    bytes,
    BeforeValidator(lambda text: base64.b64decode(text) if isinstance(text, str) else text),
    PlainSerializer(lambda data: base64.b64encode(data).decode()),
    Field(repr=False),
]
Key = Annotated[Base64, Field(min_length=32, max_length=32, repr=False)]
Epsilon = Annotated[float, Field(ge=0.001, le=limits.MAX_EPSILON_MILLI / 1000)]
Allowed = Annotated[float, BeforeValidator(lambda value: math.inf if value == "inf" else value), Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Seconds = Annotated[float, Field(ge=0.001, le=limits.MAX_DEADLINE_S)]
Price = Annotated[float, Field(ge=0, le=1e9)]
Finite = Annotated[float, Field(allow_inf_nan=False)]


class Identity(Settings):
    site_key: Key
    credential: Base64
    sign_seed: Key
    box_secret: Key

    def codec(self) -> Codec:
        return Codec(Keys(self.sign_seed, self.box_secret), self.credential, self.site_key)

    @model_validator(mode="after")
    def _belongs_together(self) -> Self:
        keys = Keys(self.sign_seed, self.box_secret)
        try:
            me = self.codec().me
        except Violation:
            raise ValueError("the credential is not signed by this site's key; enroll the agent again") from None
        if (me.sign_key, me.box_key) != (keys.sign_key, keys.box_key):
            raise ValueError("the keys do not match the credential; enroll the agent again")
        return self


class Code(Settings):
    """A handler, collector or scorer: a Python function, or a command with its limits."""

    function: Annotated[str, Field(pattern=r"^[\w.]+:[\w.]+$")] | None = None
    command: Annotated[list[str], Field(min_length=1)] | None = None
    timeout_s: Seconds = 60
    max_output_bytes: Annotated[int, Field(ge=1, le=limits.MAX_PAYLOAD_BYTES)] = limits.MAX_PAYLOAD_BYTES

    @model_validator(mode="before")
    @classmethod
    def _short_forms(cls, value: object) -> object:
        if isinstance(value, str) and (":" not in value or " " in value):
            raise ValueError('write a function as "module:function", or a command as a list such as ["gzip", "-9"]')
        return (
            {"function": value} if isinstance(value, str) else {"command": value} if isinstance(value, list) else value
        )

    @model_validator(mode="after")
    def _one_of_the_two(self) -> Self:
        if (self.function is None) == (self.command is None):
            raise ValueError("give either function or command")
        if self.function and self.model_fields_set & {"timeout_s", "max_output_bytes"}:
            raise ValueError("timeout_s and max_output_bytes apply to commands only")
        return self


class Feature(Settings):
    name: Kind
    low: Finite = 0
    high: Finite = 1
    cells: Annotated[int, Field(ge=1)] | None = None

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.low >= self.high:
            raise ValueError("low must be less than high")
        return self


class Featured(Settings):
    features: Annotated[list[Feature], Field(min_length=1, max_length=limits.MAX_FEATURES)] = Field(
        default_factory=lambda: [Feature(name="x1"), Feature(name="x2")]
    )

    def grid(self) -> Grid:
        side = DEFAULT_SIDES[len(self.features)]
        return Grid(Axis(f.name, f.low, f.high, f.cells or side) for f in self.features)

    @model_validator(mode="after")
    def _small_enough(self) -> Self:
        if (cells := math.prod(self.grid().shape)) > limits.MAX_CELLS:
            raise ValueError(
                f"features: the grid has {cells} cells, and the limit is {limits.MAX_CELLS}; lower `cells`"
            )
        _distinct("features", [feature.name for feature in self.features])
        return self


class AgentConfig(Settings):
    format: Literal[1] = 1
    role: Role
    store: ConfigPath
    broker: BrokerSettings
    identity: Identity
    _source: Any = PrivateAttr(None)

    @property
    def source(self) -> Any:
        """The file that this was read from."""
        return self._source

    def topics(self) -> Topics:
        me = self.identity.codec().me
        return Topics(self.broker.prefix, me.zone, me.role, me.name)

    @model_validator(mode="after")
    def _role_is_vouched_for(self) -> Self:
        if (role := self.identity.codec().me.role) != self.role:
            raise ValueError(f"role: the credential is for a {role}; enroll a new agent to get a {self.role}")
        return self


class JobConfig(Settings):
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
    daily_budget: Allowed = 9
    lifetime_budget: Allowed | None = None
    psi: Share = 0.5
    min_score: Share = 0
    deadline_s: Seconds = 30
    block: Annotated[list[Name], Field(max_length=128)] = Field(default_factory=list)
    context: list[float] | dict[str, float] | None = Field(None, repr=False)
    log: ConfigPath | None = None
    jobs: list[JobConfig] = Field(default_factory=list)
    policy: str = "default"

    @property
    def lifetime_cap(self) -> float:
        if self.lifetime_budget is not None:
            return self.lifetime_budget
        return math.inf if self.context is None else FIXED_CONTEXT_LIFETIME_BUDGET

    @model_validator(mode="after")
    def _context_fits(self) -> Self:
        if self.context is not None:
            self.grid().cell(self.context)
        return self


class ServerConfig(Settings):
    name: Name
    slots: Annotated[int, Field(ge=1, le=limits.MAX_SLOTS)] = 128
    price: Price = 1
    kinds: list[Kind] | None = None
    handlers: dict[Kind, Code] = Field(default_factory=dict)


class SupplierConfig(AgentConfig):
    epsilon: Epsilon = 1
    policy: str = "default"
    handlers: dict[Kind, Code] = Field(default_factory=dict)
    servers: Annotated[list[ServerConfig], Field(min_length=1, max_length=limits.MAX_SERVERS)] = Field(
        default_factory=lambda: [ServerConfig(name="main")]
    )

    @model_validator(mode="after")
    def _servers_differ(self) -> Self:
        _distinct("servers", [server.name for server in self.servers])
        return self


class CoordinatorConfig(AgentConfig):
    deadline_s: Seconds = 1
    revocations: ConfigPath | None = None


class KindConfig(Settings):
    max_price: Annotated[Price, Field(ge=1e-6)] | None = None
    max_latency_s: Seconds | None = None


class ManagerConfig(CoordinatorConfig, Featured):
    policy: str = "default"
    horizon: Annotated[int, Field(ge=1, le=10**12)] = 100_000
    max_price: Annotated[Price, Field(ge=1e-6)] = 10
    max_latency_s: Seconds = 10
    kinds: dict[Kind, KindConfig] = Field(default_factory=dict)


class PlatformConfig(CoordinatorConfig):
    round_interval_s: Annotated[float, Field(ge=0, le=limits.MAX_DEADLINE_S)] = 1


class SellerConfig(AgentConfig):
    capacity: Annotated[int, Field(ge=0, le=limits.MAX_TASKS)] = 1
    min_price: Price = 0
    collectors: dict[Kind, Code] = Field(default_factory=dict)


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


CONFIGS: dict[str, type[AgentConfig]] = {
    "device": DeviceConfig,
    "supplier": SupplierConfig,
    "manager": ManagerConfig,
    "buyer": BuyerConfig,
    "seller": SellerConfig,
    "platform": PlatformConfig,
    "operator": AgentConfig,
}


def _distinct(key: str, names: list[str]) -> None:
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"{key}: two are named {repeated[0]!r}; rename one")
