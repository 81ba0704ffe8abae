"""Runs a supplier's handlers. Nothing that one raises or returns stops the supplier."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from functools import partial

from hushmatch.agents.offloading.supplier.servers import Job
from hushmatch.agents.runtime import arguments
from hushmatch.agents.runtime.failures import describe, for_caller
from hushmatch.agents.runtime.life import Life
from hushmatch.agents.runtime.workers import Workers, contained
from hushmatch.protocol.output import Output


class HandlerRunner:
    """`on_end` is given each job once its state says whether it finished or failed."""

    def __init__(self, workers: Workers, life: Life, out: Output, on_end: Callable[[Job], None]) -> None:
        self._workers, self._life, self._out, self._on_end = workers, life, out, on_end

    def run(self, jobs: list[Job]) -> None:
        for job in jobs:
            handler, data, job.data = job.server.handlers[job.entry.kind], job.data, b""
            if job.entry.kind in job.server.async_kinds:
                job.runner = self._life.spawn(self._await(job, partial(handler, data)))
            else:
                self._workers.submit(handler, (data,), partial(self._returned, job))

    def _returned(self, job: Job, result: object, error: BaseException | None) -> None:
        if type(result) is not bytes and inspect.isawaitable(result) and self._life.running:
            job.runner = self._life.spawn(self._await(job, lambda: result))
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
        if not self._life.running:
            return
        job.runner, job.state = None, "failed"
        if error is None:
            try:
                job.data, job.state = arguments.payload(result, "a handler's result"), "finished"
            except (TypeError, ValueError) as wrong:
                error = wrong
        if error is not None and job.wanted:
            job.reason, kind = for_caller(error), job.entry.kind
            self._out.warn(f"handler {kind}", "has a handler for %r that failed: %s", kind, describe(error))
        self._on_end(job)
