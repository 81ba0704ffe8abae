"""The keys that every config has, and the types of their values. The examples in configs/ explain every key."""

import base64
import math
import os
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainSerializer, PrivateAttr, model_validator

from hushmatch.agents.config.roles import a_role
from hushmatch.broker.settings import BrokerSettings, ConfigPath, Settings, Size
from hushmatch.protocol import limits
from hushmatch.protocol.envelope import Codec
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.identity import Keys
from hushmatch.protocol.topics import Topics
from hushmatch.protocol.values import Name, Role

FORMAT = 1
IMPORTABLE_PATTERN = r"^[\w.]+:[\w.]+$"

Base64 = Annotated[
    bytes,
    BeforeValidator(lambda text: base64.b64decode(text) if isinstance(text, str) else text),
    PlainSerializer(lambda data: base64.b64encode(data).decode()),
    Field(repr=False),
]
KeyBytes = Annotated[Base64, Field(min_length=32, max_length=32, repr=False)]
Epsilon = Annotated[float, Field(ge=0.001, le=limits.MAX_EPSILON_MILLI / 1000)]
EpsilonCap = Annotated[float, BeforeValidator(lambda value: math.inf if value == "inf" else value), Field(ge=0)]
Proportion = Annotated[float, Field(ge=0, le=1)]
Seconds = Annotated[float, Field(ge=0.001, le=limits.MAX_DEADLINE_S)]
Price = Annotated[float, Field(ge=0, le=1e9)]
Importable = Annotated[str, Field(pattern=IMPORTABLE_PATTERN)]
Finite = Annotated[float, Field(allow_inf_nan=False)]


class Identity(Settings):
    site_key: KeyBytes
    credential: Base64
    sign_seed: KeyBytes
    box_secret: KeyBytes

    def codec(self, nonces: Callable[[int], bytes] = os.urandom) -> Codec:
        return Codec(Keys(self.sign_seed, self.box_secret), self.credential, self.site_key, nonces)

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

    @property
    def name(self) -> str:
        return self.identity.codec().me.name

    def topics(self) -> Topics:
        me = self.identity.codec().me
        return Topics(self.broker.prefix, me.zone, me.role, me.name)

    @model_validator(mode="after")
    def _role_is_vouched_for(self) -> Self:
        if (role := self.identity.codec().me.role) != self.role:
            raise ValueError(
                f"role: the credential is for {a_role(role)}; enroll a new agent to get {a_role(self.role)}"
            )
        return self


class CoordinatorConfig(AgentConfig):
    standby: Name | None = None
    deadline_s: Seconds = 1
    revocations: ConfigPath | None = None
    keep_rounds_days: Annotated[Finite, Field(gt=0)] | None = None
    keep_rounds_bytes: Annotated[Size, Field(ge=10**6)] | None = None

    @property
    def name(self) -> str:
        """To all others, a standby has its coordinator's name and key."""
        return self.standby or self.role


def require_distinct(key: str, names: list[str]) -> None:
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"{key}: two are named {repeated[0]!r}; rename one")
