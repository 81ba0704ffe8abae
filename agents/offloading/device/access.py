"""How a program reaches its device. The first on a machine runs it, and the others work through that one. When it
leaves, the next to make a call takes over."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable

from hushmatch.agents.errors import DeadlineExceeded, Stopped, TaskLost
from hushmatch.agents.offloading.device.config import DeviceConfig
from hushmatch.agents.offloading.device.guest import Guest, PutOff
from hushmatch.agents.offloading.device.offloads import Order
from hushmatch.agents.offloading.device.parts import DeviceParts
from hushmatch.agents.offloading.device.service import Service
from hushmatch.agents.runtime.facade import Runner
from hushmatch.agents.runtime.payloads import Payload
from hushmatch.protocol.errors import IdentityInUse

RETRY_S = 0.02
HELLO_S, TURN_S = 2.0, 30.0  # A program waits no longer than the second for one that holds the device and is silent.
GRACE_S = 0.5  # A program that runs the device gets this long past a deadline to say why it was missed.


class Access:
    """`guest` is set while another program runs the device, or did when this one last looked."""

    def __init__(self, config: DeviceConfig, runner: Runner[DeviceParts]) -> None:
        self.guest: Guest | None = None
        self.last_guest: Guest | None = None
        self.not_a_guest = asyncio.Event()
        self._runner, self._lock = runner, asyncio.Lock()
        self._config = config
        self._taking_over: asyncio.Task[Service] | None = None

    async def open(self) -> None:
        if self.guest:
            raise IdentityInUse(f"{self._runner.topics.name} is already running")
        self.not_a_guest, self._lock = asyncio.Event(), asyncio.Lock()
        await self._join(wait=True)

    async def close(self, error: BaseException | None) -> None:
        if self._taking_over:
            self._taking_over.cancel()
        async with self._lock:
            if guest := self.guest:
                self.guest = None
                self.not_a_guest.set()
                return await guest.close()
        try:
            if (driver := self._runner.driver) and not driver.life.draining and isinstance(error, Exception | None):
                await driver.parts.guests.see_off()
        finally:
            await self._runner.exit(error)

    async def service(self) -> Service:
        if self.guest and self.guest.channel.closed:
            async with self._lock:
                if self.guest and self.guest.channel.closed:
                    await self._join(wait=False)
        return self.guest or self._runner.running().parts.service

    async def call[T](self, method: Callable[[Service], Awaitable[T]], order: Order | None = None) -> T:
        """An `order` is one that a server may start, so its deadline and its attempts hold across programs."""
        async with self._by(order):
            while True:
                try:
                    return await method(await self.service())
                except PutOff as put_off:
                    await self._go_on(order, put_off.starts)

    async def stream(self, order: Order, data: bytes) -> AsyncGenerator[Payload]:
        while True:
            has_begun = False
            try:
                async with self._by(order):
                    service = await self.service()
                async with contextlib.aclosing(service.stream(order, data)) as parts:
                    while True:
                        async with self._by(order if service is self.guest else None):
                            if (part := await anext(parts, None)) is None:
                                return
                        has_begun = True
                        yield part
            except PutOff as put_off:
                async with self._by(order):
                    await self._go_on(order, order.attempts if has_begun else put_off.starts)

    @contextlib.asynccontextmanager
    async def _by(self, order: Order | None) -> AsyncGenerator[None]:
        now = asyncio.get_running_loop().time()
        try:
            async with asyncio.timeout_at(max(now, order.deadline_at) + GRACE_S if order else None) as limit:
                yield
        except TimeoutError:
            if not (order and limit.expired()):
                raise
            raise DeadlineExceeded(f"the program that runs this device did not answer for {order.kind!r}") from None

    async def _go_on(self, order: Order | None, starts: int) -> None:
        if not self.guest and not (self._runner.driver and self._runner.driver.life.running):
            raise Stopped(f"{self._runner.topics.name} was stopped") from None
        if order:
            order.earlier += starts
            if order.earlier >= order.attempts:
                raise TaskLost(f"the program that ran this device stopped while a server had {order.kind!r}") from None
        await asyncio.sleep(RETRY_S)

    def _take_over_soon(self) -> None:
        """Stored tasks must go on, though this program may make no further call."""
        self._taking_over = asyncio.create_task(self.service())
        self._taking_over.add_done_callback(lambda task: task.cancelled() or task.exception())

    async def _join(self, wait: bool) -> None:
        """`hushmatch run` must run the device itself, so it waits for any program but another service."""
        runner, loop, told = self._runner, asyncio.get_running_loop(), False
        until = loop.time() + min(TURN_S, self._config.broker.connect_timeout_s or TURN_S)
        while True:
            try:
                await runner.enter(wait)
                self.guest, runner.started().parts.guests.is_service = None, runner.must_own
                return self.not_a_guest.set()
            except IdentityInUse as error:
                if not error.holds_store:
                    raise
                in_use = error
            guest = await Guest.connect(self._config, min(HELLO_S, max(RETRY_S, until - loop.time())))
            if guest and not runner.must_own:
                guest.on_end_with_tickets = self._take_over_soon
                self.guest = self.last_guest = guest
                return
            if guest:
                await guest.close()
                if guest.host_is_service:
                    raise in_use
                if not told:
                    logging.getLogger("hushmatch.device").warning(
                        "%s waits for the program that is running it to end", runner.topics.name
                    )
                until, told = loop.time() + TURN_S, True
            elif loop.time() > until:
                raise IdentityInUse(
                    f"another program has {self._config.store}, and does not answer; resume it or stop it"
                )
            await asyncio.sleep(1 if guest else RETRY_S)
