"""Runs a function in this process: plain or async, and a generator or not. Worker processes run this too."""

import asyncio
import contextlib
import inspect
import json
import os
import pkgutil
import threading
from collections.abc import AsyncGenerator, Callable, Generator
from functools import partial
from typing import Any

from hushmatch.agents.errors import PayloadTooLarge, Reject
from hushmatch.agents.runtime.calls.call import CANCELLED, Call, Conversions, Failed, Routine
from hushmatch.agents.runtime.calls.job import Job
from hushmatch.agents.runtime.calls.workers import Workers, contained
from hushmatch.agents.runtime.failures import failed
from hushmatch.agents.runtime.payloads import NOTHING, Payload, encode
from hushmatch.protocol import limits

RESULT = "its result"
_END = object()


def wants_job(function: Callable[..., Any]) -> bool:
    """Only a second argument with no default counts, so `zlib.compress` is not given a `Job` for its level."""
    try:
        signature = inspect.signature(function)
    except TypeError, ValueError:
        return False
    positional = [p for p in signature.parameters.values() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return len(positional) > 1 and positional[1].default is inspect.Parameter.empty


class Function(Routine):
    def __init__(self, function: Callable[..., Any], conversions: Conversions) -> None:
        self._function, self._wants_job = function, wants_job(function)
        self._is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
        self._before, self._after = (pkgutil.resolve_name(name) if name else None for name in conversions)

    def start(self, call: Call, workers: Workers) -> None:
        if self._is_async:
            workers.spawn(self._on_loop(call, workers, partial(self._invoke, call, workers)))
        else:
            work = partial(self._on_thread, call, workers)
            call.wake = partial(_withdraw, call, workers, work)
            workers.submit(work)

    def _invoke(self, call: Call, workers: Workers) -> object:
        payload, call.argument = call.argument, NOTHING
        try:
            value = payload.value()
            params = json.loads(call.job.params) if self._wants_job and call.job and call.job.params else {}
            if not isinstance(params, dict):
                raise ValueError("its params are not a dict")
        except (ValueError, RecursionError) as error:
            raise Reject(f"the input cannot be read: {error}") from None
        if self._before:
            value = self._before(value)
        if not (self._wants_job and (job := call.job)):
            return self._function(value)
        return self._function(
            value, Job(params, job.id.hex(), job.device, job.attempt, job.deadline_at, workers.loop.time)
        )

    def _encode(self, result: object) -> Payload:
        return encode(self._after(result) if self._after else result, RESULT)

    def _on_thread(self, call: Call, workers: Workers) -> None:
        process = os.getpid()
        try:
            outcome = CANCELLED if call.cancelled else self._run(call, workers, process)
        except BaseException as error:
            outcome = CANCELLED if call.cancelled else failed(error)
        _end_a_fork(process)
        if outcome is not None:
            workers.report(call.end, outcome)

    def _run(self, call: Call, workers: Workers, process: int) -> Payload | Failed | None:
        """None if it goes on in the loop. Only the user's own code is guarded, so nothing else is interrupted."""
        result = workers.guard(call, partial(self._invoke, call, workers))
        _end_a_fork(process)
        if type(result) is not bytes:
            if inspect.isgenerator(result) and workers.has_threads:
                return self._iterate(call, workers, result)
            if inspect.isawaitable(result) or inspect.isasyncgen(result) or inspect.isgenerator(result):
                workers.post(lambda: workers.spawn(self._on_loop(call, workers, lambda: result)))
                return None
        return _whole(self._encode(result), partial(workers.report, call.on_part) if call.on_part else None)

    def _iterate(self, call: Call, workers: Workers, parts: Generator[object, Any, object]) -> Payload | Failed:
        """It keeps its thread while it waits, since a generator may hold something that belongs to that thread."""
        changed, gathered, process = threading.Event(), _Gathered(), os.getpid()
        call.wake, give = changed.set, partial(workers.report, call.on_part) if call.on_part else gathered.add
        with contextlib.closing(parts):
            while not call.cancelled and (part := workers.guard(call, partial(next, parts, _END))) is not _END:
                _end_a_fork(process)
                call.count(payload := self._encode(part))
                give(payload)
                while call.must_wait:
                    changed.wait()
                    changed.clear()
        return CANCELLED if call.cancelled else NOTHING if call.on_part else gathered.as_list()

    async def _on_loop(self, call: Call, workers: Workers, begin: Callable[[], object]) -> None:
        process, task = os.getpid(), asyncio.current_task()
        assert task
        call.wake = wake = partial(_cancel_if_asked, call, task)
        outcome: Payload | Failed = CANCELLED
        try:
            while workers.is_slice_spent():
                await asyncio.sleep(0)
            if not call.cancelled:
                outcome = await contained(self._await(call, workers, begin, wake))
        except (Exception, asyncio.CancelledError) as error:
            outcome = CANCELLED if call.cancelled else failed(error)
        _end_a_fork(process)
        call.end(outcome)

    async def _await(
        self, call: Call, workers: Workers, begin: Callable[[], object], wake: Callable[[], None]
    ) -> Payload:
        if inspect.isawaitable(result := workers.guard(call, begin)):
            result = await result
        if type(result) is bytes or not (inspect.isasyncgen(result) or inspect.isgenerator(result)):
            return _whole(self._encode(result), call.on_part)
        gathered, changed = _Gathered(), asyncio.Event()
        call.wake = lambda: wake() if call.cancelled else changed.set()
        async with contextlib.aclosing(result if inspect.isasyncgen(result) else _one_by_one(result)) as parts:
            async for part in parts:
                call.count(payload := self._encode(part))
                (call.on_part or gathered.add)(payload)
                while call.must_wait:
                    changed.clear()
                    await changed.wait()
                if workers.is_slice_spent():
                    await asyncio.sleep(0)
        return NOTHING if call.on_part else gathered.as_list()


class _Gathered:
    """A generator's parts, for a caller that wants one result."""

    def __init__(self) -> None:
        self._values: list[object] = []
        self._size = 0

    def add(self, part: Payload) -> None:
        self._values.append(part.value())
        self._size += len(part.data)
        if self._size > limits.MAX_PAYLOAD_BYTES or len(self._values) > limits.MAX_VALUE_ITEMS:
            raise PayloadTooLarge("its parts are too many for one result; ask for them with `stream`")

    def as_list(self) -> Payload:
        return encode(self._values, RESULT)


def _whole(result: Payload, give: Callable[[Payload], None] | None) -> Payload:
    """A function that returns its result gives a stream of one part."""
    if give:
        give(result)
    return NOTHING if give else result


async def _one_by_one(parts: Generator[object, Any, object]) -> AsyncGenerator[object]:
    with contextlib.closing(parts):
        for part in parts:
            yield part


def _cancel_if_asked(call: Call, task: asyncio.Task[Any]) -> None:
    if call.cancelled and not task.cancelling():
        task.cancel()


def _withdraw(call: Call, workers: Workers, work: Callable[[], None]) -> None:
    if call.cancelled and workers.threads.withdraw(work):
        workers.post(call.end, CANCELLED)


def _end_a_fork(process: int) -> None:
    """A child that the code forked, and that has returned from it, must not go on as a second agent."""
    if os.getpid() != process:
        os._exit(0)
