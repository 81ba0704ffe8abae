"""`Device`, as programs use it."""

import asyncio
import contextlib
import math
from collections.abc import AsyncGenerator, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self, cast

from hushmatch.agents import errors
from hushmatch.agents.config.file import ConfigSource, load_config
from hushmatch.agents.offloading.device.access import Access
from hushmatch.agents.offloading.device.config import MAX_ATTEMPTS, DeviceConfig
from hushmatch.agents.offloading.device.local import Local
from hushmatch.agents.offloading.device.offloads import Order, Result, RunHere
from hushmatch.agents.offloading.device.outbox import Listed
from hushmatch.agents.offloading.device.parts import DeviceParts
from hushmatch.agents.runtime import arguments
from hushmatch.agents.runtime.calls.workers import Workers
from hushmatch.agents.runtime.facade import Facade, both_forms, runner_of
from hushmatch.agents.runtime.host import Host
from hushmatch.agents.runtime.payloads import Payload, encode, params_json
from hushmatch.agents.runtime.user_code import UserFunction
from hushmatch.mechanisms.grid import Context

Params = Mapping[str, Any]

LISTING_S = 1.0


class Device(Facade[DeviceParts]):
    """Offloads tasks to suppliers' servers, and shows its context to nobody but as a noised label."""

    def __init__(self, config: ConfigSource, *, host: Host | None = None) -> None:
        self._config = cast(DeviceConfig, load_config(config, "device"))
        super().__init__(self._config, host, partial(DeviceParts, self._config))
        self._runner, self._grid = runner_of(self), self._config.grid()
        self._access = Access(self._config, self._runner)

    async def __aenter__(self) -> Self:
        await self._access.open()
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self._access.close(error)

    @both_forms
    async def stopped(self) -> None:
        if self._access.guest:
            await self._access.not_a_guest.wait()
            if not self._runner.driver:
                return
        await super().stopped()

    @property
    def epsilon_spent(self) -> float:
        """Over the device's whole life. Infinite once it has taken part in a bidding policy."""
        if guest := self._access.guest or (not self._runner.driver and self._access.last_guest):
            return guest.epsilon_spent
        return self._runner.started().services.ledger.totals.epsilon

    @both_forms
    async def offload(
        self,
        kind: str,
        data: Any,
        context: Context | None = None,
        *,
        params: Params | None = None,
        deadline_s: float | None = None,
        min_score: float | None = None,
        attempts: int | None = None,
        local: UserFunction | None = None,
    ) -> Result:
        """Run a task on the best server on offer, or raise a specific error by the deadline.

        With no context, here or in the config, nothing is spent. At most `attempts` servers may start the task.
        `local` runs in their place if none scores `min_score`, or none can be had in time.
        """
        order, task = self._order(kind, data, context, params, deadline_s, min_score, attempts, local)
        try:
            if self._access.guest:
                return _readable(await self._access.call(lambda service: service.offload(order, task), order))
            return _readable(await self._runner.running().parts.service.offload(order, task))
        except (errors.Declined, RunHere) as error:
            if local is None:
                raise
            order.earlier = int(str(error)) if isinstance(error, RunHere) else 0
        with self._workers() as workers:
            return await Local(local, order, task, self.name, workers).result()

    @both_forms
    def stream(
        self,
        kind: str,
        data: Any,
        context: Context | None = None,
        *,
        params: Params | None = None,
        deadline_s: float | None = None,
        min_score: float | None = None,
        attempts: int | None = None,
        local: UserFunction | None = None,
    ) -> AsyncGenerator[Any]:
        """As `offload`, but give each part that the handler yields, in order. The deadline is for the whole stream."""
        return self._parts(*self._order(kind, data, context, params, deadline_s, min_score, attempts, local), local)

    @both_forms
    async def submit(
        self,
        kind: str,
        data: Any,
        context: Context | None = None,
        *,
        params: Params | None = None,
        deadline_s: float | None = None,
        min_score: float | None = None,
        attempts: int | None = None,
    ) -> str:
        """Store a task, and return its ticket. It runs when a server can be had, and by default has no deadline."""
        order, task = self._order(kind, data, context, params, deadline_s, min_score, attempts, None)
        if order.context is not None:
            self._grid.cell(order.context)
        if deadline_s is None:
            order.deadline_at = math.inf
        await self._access.call(lambda service: service.submit(order, task))
        return order.id.hex()

    @both_forms
    async def collect(self, ticket: str, *, deadline_s: float | None = None, keep: bool = False) -> Result:
        """Wait for a stored task's result, or raise its error, and forget the ticket unless it is to be kept.

        If `deadline_s` passes first, `NoResultYet` is raised and the task stays. 0 does not wait.
        """
        id, outcome = _id_of(ticket), None
        wait_s = None if deadline_s is None else arguments.number(deadline_s, "deadline_s", 0, 1e9)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(wait_s):
                outcome = await self._access.call(lambda service: service.outcome(id))
        if outcome is None:
            listed = [Listed(id, "", "waiting", "the program that runs this device does not answer")]
            with contextlib.suppress(TimeoutError):
                listed = await asyncio.wait_for(stored_tasks(self, id), LISTING_S)
            if listed and listed[0].state in ("waiting", "running"):
                raise errors.NoResultYet(f"the task {ticket} has no result yet, and stays stored: {listed[0].why}")
            outcome = await self._access.call(lambda service: service.outcome(id))
        if not keep:
            (await self._access.service()).discard(id)
        if isinstance(outcome, Exception):
            raise outcome
        return _readable(outcome)

    @both_forms
    async def tickets(self) -> list[str]:
        """Those that have been submitted and not collected, oldest first, in this run or any before."""
        return [row.id.hex() for row in await stored_tasks(self)]

    @both_forms
    async def discard(self, ticket: str) -> None:
        """Forget a stored task or its result. A server that has the task is told to stop."""
        (await self._access.service()).discard(_id_of(ticket))

    def _order(
        self,
        kind: str,
        data: Any,
        context: Context | None,
        params: Params | None,
        deadline_s: float | None,
        min_score: float | None,
        attempts: int | None,
        local: UserFunction | None,
    ) -> tuple[Order, bytes]:
        config = self._config
        if not self._access.guest:
            self._runner.running()
        try:
            kind = arguments.task_name(kind, "a kind of task")
        except (TypeError, ValueError) as error:
            raise errors.UnknownKind(str(error)) from None
        task, packed = encode(data, "a task")
        deadline_s = config.deadline_s if deadline_s is None else arguments.duration_s(deadline_s, "deadline_s")
        if local is not None:
            arguments.function(local, "local")
        if (context := config.context if context is None else context) is not None and type(context) is not tuple:
            context = self._grid.in_order(context)
        if context is not None and self._access.guest:
            self._grid.cell(context)
        order = Order(
            self._runner.host.token(16),
            kind,
            packed,
            "" if params is None else params_json(params),
            context,
            config.min_score if min_score is None else arguments.number(min_score, "min_score"),
            config.attempts if attempts is None else arguments.whole_number(attempts, "attempts", 1, MAX_ATTEMPTS),
            now := asyncio.get_running_loop().time(),
            now + deadline_s,
            local is not None,
        )
        return order, task

    async def _parts(self, order: Order, task: bytes, local: UserFunction | None) -> AsyncGenerator[Any]:
        try:
            async with contextlib.aclosing(self._access.stream(order, task)) as parts:
                async for part in parts:
                    yield _value(part)
            return
        except (errors.Declined, RunHere) as error:
            if local is None:
                raise
            order.earlier = int(str(error)) if isinstance(error, RunHere) else 0
        with self._workers() as workers:
            async with contextlib.aclosing(Local(local, order, task, self.name, workers).parts()) as values:
                async for value in values:
                    yield value

    @contextlib.contextmanager
    def _workers(self) -> Iterator[Workers]:
        if not self._access.guest:
            yield self._runner.running().services.workers
            return
        with contextlib.closing(Workers(asyncio.create_task)) as workers:
            yield workers


async def stored_tasks(device: Device, only: bytes | None = None) -> list[Listed]:
    """For hushmatch's own commands. It is not part of the SDK."""
    return await device._access.call(lambda service: service.listing(only))


def _readable(result: Result) -> Result:
    return replace(result, data=_value(result.data)) if type(result.data) is Payload else result


def _value(payload: Payload) -> Any:
    try:
        return payload.value()
    except ValueError as error:
        raise errors.HandlerError(f"a server sent a result that cannot be read: {error}") from None


def _id_of(ticket: object) -> bytes:
    if not isinstance(ticket, str):
        raise TypeError(f"a ticket is the text that `submit` returned, not {type(ticket).__name__}")
    try:
        return bytes.fromhex(ticket)
    except ValueError:
        raise errors.UnknownTicket(f"{ticket[:60]!a} is not a ticket") from None
