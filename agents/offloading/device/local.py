"""Runs a task on the device itself, with the caller's own function. What that raises reaches the caller as it is."""

import asyncio
import contextlib
import inspect
import json
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any

from hushmatch.agents.errors import DeadlineExceeded
from hushmatch.agents.offloading.device.offloads import Order, Result
from hushmatch.agents.runtime.calls.functions import wants_job
from hushmatch.agents.runtime.calls.job import Job
from hushmatch.agents.runtime.calls.workers import Workers
from hushmatch.agents.runtime.payloads import Payload, encode

_END = object()


class Local:
    def __init__(self, function: Callable[..., Any], order: Order, data: bytes, device: str, workers: Workers) -> None:
        self._function, self._order, self._data, self._device, self._workers = function, order, data, device, workers

    async def result(self) -> Result:
        if _is_generator(value := await self._call()):
            value = [part async for part in self._iterate(value)]
        return Result(
            _plain(value),
            None,
            None,
            0.0,
            "local",
            self._order.earlier,
            self._workers.loop.time() - self._order.began_at,
        )

    async def parts(self) -> AsyncGenerator[Any]:
        if not _is_generator(value := await self._call()):
            yield _plain(value)
            return
        async with contextlib.aclosing(self._iterate(value)) as parts:
            async for part in parts:
                yield _plain(part)

    async def _call(self) -> Any:
        order, given = self._order, [Payload(self._data, self._order.packed).value()]
        if wants_job(self._function):
            params = json.loads(order.params or "{}")
            given.append(
                Job(params, order.id.hex(), self._device, order.earlier + 1, order.deadline_at, self._workers.loop.time)
            )
        return await self._in_time(self._workers.call(self._function, *given))

    async def _iterate(self, parts: Any) -> AsyncGenerator[Any]:
        is_async = inspect.isasyncgen(parts)
        while True:
            step = anext(parts, _END) if is_async else self._workers.call(next, parts, _END)
            if (part := await self._in_time(step)) is _END:
                return
            yield part

    async def _in_time(self, work: Awaitable[Any]) -> Any:
        try:
            async with asyncio.timeout_at(self._order.deadline_at) as limit:
                return await work
        except TimeoutError:
            if limit.expired():
                raise DeadlineExceeded(f"the local function for {self._order.kind!r} passed the deadline") from None
            raise


def _is_generator(value: object) -> bool:
    return inspect.isgenerator(value) or inspect.isasyncgen(value)


def _plain(value: object) -> Any:
    """As a server would have given it back."""
    return encode(value, "a result").value()
