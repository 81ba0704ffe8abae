"""Runs a supplier's handlers. Nothing that one raises or returns stops the supplier."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from functools import partial

from hushmatch.agents.offloading.supplier.servers import Handlers
from hushmatch.agents.runtime import arguments
from hushmatch.agents.runtime.failures import describe, for_caller
from hushmatch.agents.runtime.life import Life
from hushmatch.agents.runtime.workers import Workers, contained
from hushmatch.protocol.offloading.jobs import Job
from hushmatch.protocol.output import Output


class HandlerRunner:
    """`on_end` is given each job once it holds its result or its failure."""

    def __init__(
        self, handlers: Handlers, workers: Workers, life: Life, out: Output, on_end: Callable[[Job], None]
    ) -> None:
        self._workers, self._life, self._out, self._on_end = workers, life, out, on_end
        self._handlers = {
            (server, kind): (handler, inspect.iscoroutinefunction(handler))
            for server, own in handlers.items()
            for kind, handler in own.items()
        }
        self._runners: dict[Job, asyncio.Task[None]] = {}

    def run(self, jobs: list[Job]) -> None:
        """They are all for one server and kind."""
        handler, is_async = self._handlers[jobs[0].server.name, jobs[0].permit.granted.kind]
        for job in jobs:
            data, job.data = job.data, b""
            if job.state != "running":  # It was cancelled in the turn that brought it.
                self._end(job, None, asyncio.CancelledError())
            elif is_async:
                self._runners[job] = self._life.spawn(self._await(job, partial(handler, data)))
            else:
                self._workers.submit(handler, (data,), partial(self._returned, job))

    def cancel(self, job: Job) -> None:
        if runner := self._runners.get(job):
            # The cancellation waits until the runner has begun, so that the runner still ends the job.
            runner.get_loop().call_soon(runner.cancel)

    def _returned(self, job: Job, result: object, error: BaseException | None) -> None:
        if type(result) is not bytes and inspect.isawaitable(result) and self._life.running:
            self._runners[job] = self._life.spawn(self._await(job, lambda: result))
            if job.state != "running":
                self.cancel(job)
        else:
            self._end(job, result, error)

    async def _await(self, job: Job, begin: Callable[[], Awaitable[object]]) -> None:
        try:
            result = await contained(begin())
        except (Exception, asyncio.CancelledError) as error:
            self._end(job, None, error)
        else:
            self._end(job, result, None)

    def _end(self, job: Job, result: object, error: BaseException | None) -> None:
        self._runners.pop(job, None)
        if not self._life.running:
            return
        if error is None:
            try:
                job.data = arguments.payload(result, "a handler's result")
            except (TypeError, ValueError) as wrong:
                error = wrong
        if error is not None:
            job.failure, kind = for_caller(error), job.permit.granted.kind
            if job.state == "running":
                self._out.warn(f"handler {kind}", "has a handler for %r that failed: %s", kind, describe(error))
        self._on_end(job)
