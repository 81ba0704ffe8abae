"""All that a program can ask of a device, whether it runs that device itself or works through another program."""

from collections.abc import AsyncGenerator, Awaitable
from typing import Protocol

from hushmatch.agents.offloading.device.desk import Desk
from hushmatch.agents.offloading.device.offloads import Order, Result
from hushmatch.agents.offloading.device.outbox import Listed, Outbox
from hushmatch.agents.runtime.payloads import Payload


class Service(Protocol):
    def offload(self, order: Order, data: bytes) -> Awaitable[Result]: ...

    def stream(self, order: Order, data: bytes) -> AsyncGenerator[Payload]: ...

    async def submit(self, order: Order, data: bytes) -> None: ...

    async def outcome(self, ticket: bytes) -> Result | Exception: ...

    async def listing(self, only: bytes | None) -> list[Listed]: ...

    def discard(self, ticket: bytes) -> None: ...


class OwnService:
    def __init__(self, desk: Desk, outbox: Outbox) -> None:
        self._desk, self._outbox = desk, outbox

    def offload(self, order: Order, data: bytes) -> Awaitable[Result]:
        return self._desk.result(self._desk.begin(order, data))

    def stream(self, order: Order, data: bytes) -> AsyncGenerator[Payload]:
        return self._desk.parts(self._desk.begin(order, data, stream=True))

    async def submit(self, order: Order, data: bytes) -> None:
        self._outbox.submit(order, data)

    async def outcome(self, ticket: bytes) -> Result | Exception:
        return await self._outbox.outcome(ticket)

    async def listing(self, only: bytes | None) -> list[Listed]:
        return self._outbox.listing(only)

    def discard(self, ticket: bytes) -> None:
        self._outbox.discard(ticket)
