"""A supplier's servers as they run, and the job that each task is while it is there."""

import asyncio
import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from hushmatch.agents.errors import ConfigError
from hushmatch.agents.offloading.supplier.config import SupplierConfig
from hushmatch.agents.offloading.supplier.reporter import PendingBlock
from hushmatch.agents.runtime import user_code
from hushmatch.agents.runtime.user_code import Function
from hushmatch.protocol import limits
from hushmatch.protocol.envelope import Peer
from hushmatch.protocol.offloading.messages import Entry

State = Literal["granted", "fetching", "running", "finished", "failed", "lost"]


@dataclass(slots=True, eq=False)
class LiveServer:
    name: str
    slots: int
    price: int
    handlers: dict[str, Function]
    reserved: int = 0
    occupied: int = 0
    async_kinds: set[str] = field(init=False)

    def __post_init__(self) -> None:
        self.async_kinds = {kind for kind, handler in self.handlers.items() if inspect.iscoroutinefunction(handler)}

    @property
    def free(self) -> int:
        return max(0, self.slots - self.reserved - self.occupied)


@dataclass(slots=True, eq=False, repr=False)
class Job:
    """A task that was lost in a restart has no `entry` or `server`, and `device` is known once the task arrives."""

    id: int
    state: State
    expires_at: float
    entry: Entry = None  # type: ignore[assignment]
    server: LiveServer = None  # type: ignore[assignment]
    rounds: tuple[int, ...] = ()
    granted_at: float = 0.0
    reserving: bool = False
    device: Peer = None  # type: ignore[assignment]
    epsilon_milli: int = 0  # Its outcome may cost the device this much, and is learned from by label unless it is 0.
    began_at: float = 0.0
    data: bytes = b""  # This is the task, and then the result.
    reason: str = ""
    block: PendingBlock | None = None
    runner: asyncio.Task[None] | None = None
    wanted: bool = True


def handlers_by_server(config: SupplierConfig, given: Mapping[str, Function] | None) -> dict[str, dict[str, Function]]:
    shared, found = user_code.gather(config, "handlers", config.handlers, given), {}
    for number, server in enumerate(config.servers, 1):
        key = f"servers[{number}]"
        own = shared | user_code.gather(config, f"{key}.handlers", server.handlers, None)
        if missing := [kind for kind in server.kinds or () if kind not in own]:
            raise ConfigError(f"{config.source}: {key}.kinds: {missing[0]!r} has no handler; add it to [handlers]")
        if not own or len(own) > limits.MAX_KINDS:
            raise ConfigError(
                f"{config.source}: handlers: a supplier needs 1 to {limits.MAX_KINDS}; "
                'add a line such as  gzip = ["gzip"]  under [handlers]'
            )
        found[server.name] = own if server.kinds is None else {kind: own[kind] for kind in server.kinds}
    return found
