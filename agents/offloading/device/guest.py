"""A program's end of the socket to the program that runs its device."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncGenerator, Callable
from typing import Any, Self

from hushmatch.agents.errors import StorageError
from hushmatch.agents.offloading.device import door
from hushmatch.agents.offloading.device.config import DeviceConfig
from hushmatch.agents.offloading.device.offloads import Order, Result, RunHere, error_named
from hushmatch.agents.offloading.device.outbox import Listed
from hushmatch.agents.runtime.channel import Channel
from hushmatch.agents.runtime.payloads import Payload
from hushmatch.protocol.errors import IdentityInUse

PING_S = 1.0
Reply = tuple[str, Any, bytes]


class PutOff(Exception):
    """The program that ran the device is leaving, or has gone. This many servers may have started the task."""

    def __init__(self, starts: int) -> None:
        self.starts = starts


class Guest:
    def __init__(self, connected: socket.socket) -> None:
        self.epsilon_spent, self.host_is_service = 0.0, False
        self.on_end_with_tickets: Callable[[], object] = lambda: None
        self._has_submitted = self._has_discarded = False
        self.channel = Channel(connected, self._on_message, self._on_end)
        self._hello: asyncio.Future[list[Any] | None] = asyncio.get_running_loop().create_future()
        self._replies: dict[int, asyncio.Queue[Reply]] = {}
        self._last_number, self._told_of_all = 0, False

    @classmethod
    async def connect(cls, config: DeviceConfig, patience_s: float) -> Self | None:
        """None if nobody answers there just now."""
        if not hasattr(socket, "AF_UNIX"):
            return None
        store = config.store
        connected = socket.socket(socket.AF_UNIX)
        connected.setblocking(False)
        try:
            with door.address_of(door.socket_of(store)) as address:
                connected.connect(address)
        except OSError:
            connected.close()
            return None
        with contextlib.ExitStack() as unless_welcome, contextlib.suppress(TimeoutError):
            unless_welcome.callback((guest := cls(connected)).channel.close)
            if not (hello := await asyncio.wait_for(guest._hello, patience_s)):
                return None
            if hello[0] != door.VERSION:
                raise IdentityInUse(
                    f"{store}: another release of hushmatch is running this device; restart that program"
                )
            (sign_key, settings), theirs = door.identity_of(config), door.Hello(*hello[1:])
            if theirs.sign_key != sign_key:
                raise StorageError(f"{store} belongs to another device; set another `store` in the config")
            if differing := [key for key in settings if settings[key] != theirs.settings[key]]:
                raise IdentityInUse(
                    f"another program is running this device with a different `{differing[0]}`; restart that program"
                )
            guest.epsilon_spent, guest.host_is_service = theirs.epsilon_spent, theirs.is_service
            unless_welcome.pop_all()
            return guest
        return None

    async def offload(self, order: Order, data: bytes) -> Result:
        await self._unless_stuck(order)
        outcome = door.outcome_of(*await self._ask("offload", door.order_fields(order), data))
        assert isinstance(outcome, Result)
        return outcome

    async def stream(self, order: Order, data: bytes) -> AsyncGenerator[Payload]:
        await self._unless_stuck(order)
        async with contextlib.aclosing(self._call("stream", door.order_fields(order), data)) as replies:
            async for what, packed, body in replies:
                if what == "part":
                    yield Payload(body, packed)

    async def submit(self, order: Order, data: bytes) -> None:
        self._has_submitted = True
        await self._ask("submit", door.order_fields(order), data)

    async def outcome(self, ticket: bytes) -> Result | Exception:
        return door.outcome_of(*await self._ask("outcome", ticket))

    async def listing(self, only: bytes | None) -> list[Listed]:
        return [Listed(*row) for row in (await self._ask("listing", only))[0]]

    def discard(self, ticket: bytes) -> None:
        self._has_discarded = True
        self.channel.send(["discard", ticket])

    async def close(self) -> None:
        self._has_submitted = False
        try:
            if self._has_discarded:
                with contextlib.suppress(PutOff):
                    await self._answers(2 * PING_S)
        finally:
            self.channel.close()
            self._on_end()

    async def _answers(self, within_s: float) -> bool:
        try:
            await asyncio.wait_for(self._ask("ping", None), within_s)
        except TimeoutError:
            return False
        except PutOff:
            raise PutOff(0) from None
        return True

    async def _unless_stuck(self, order: Order) -> None:
        """A program that has been suspended would never say that the task should run here."""
        if order.has_local and not await self._answers(min(PING_S, (order.deadline_at - order.began_at) / 2)):
            raise RunHere(order.earlier)

    async def _ask(self, what: str, given: object, body: bytes = b"") -> tuple[Any, bytes]:
        [(_, value, body)] = [reply async for reply in self._call(what, given, body)]
        return value, body

    async def _call(self, what: str, given: object, body: bytes) -> AsyncGenerator[Reply]:
        if self.channel.closed:
            raise PutOff(0)
        number = self._last_number = self._last_number + 1
        replies = self._replies[number] = asyncio.Queue()
        self.channel.send([what, number, given], body)
        try:
            while (reply := await replies.get())[0] == "part":
                yield reply
                self.channel.send(["more", number])
            if reply[0] != "end":
                raise PutOff(reply[1]) if reply[0] == "later" else error_named(*reply[1])
            yield reply
        finally:
            if self._replies.pop(number, None):
                self.channel.send(["cancel", number])

    def _on_message(self, fields: list[Any], body: bytes) -> None:
        match fields:
            case ["hello", *hello] if not self._hello.done():
                self._hello.set_result(hello)
            case ["goodbye"]:
                self._told_of_all = True
            case [what, number, value, epsilon] if number in self._replies:
                self.epsilon_spent = epsilon
                (self._replies[number] if what == "part" else self._replies.pop(number)).put_nowait((what, value, body))

    def _on_end(self) -> None:
        """A program that was killed may have sent any of these tasks to a server."""
        if not self._hello.done():
            self._hello.set_result(None)
        while self._replies:
            self._replies.popitem()[1].put_nowait(("later", int(not self._told_of_all), b""))
        if self._has_submitted:
            self.on_end_with_tickets()
