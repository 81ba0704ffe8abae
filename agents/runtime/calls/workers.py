"""What one agent has for running users' code: threads, tasks, and a way back from a thread to the loop."""

import asyncio
import contextlib
import inspect
import os
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from functools import cached_property
from typing import Any

from hushmatch.agents.errors import Stopped
from hushmatch.agents.runtime.calls.call import Call, Failed, JobFacts, Routine
from hushmatch.agents.runtime.calls.threads import Threads, Work
from hushmatch.agents.runtime.payloads import Payload
lazy from hushmatch.agents.runtime.calls.reaper import Reaper

Spawn = Callable[[Coroutine[Any, Any, None]], "asyncio.Task[None]"]

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
HAS_PROCESS_GROUPS = hasattr(os, "killpg")  # Without them, no child could be made to end with its agent.
SLICE_S = 0.02  # Async functions that compute get this long to start, before the loop turns to anything else.


async def contained[T](work: Awaitable[T]) -> T:
    """Await users' code. An exit or a cancellation of its own making is only a failure, and stops nothing else."""
    try:
        return await work
    except Exception, KeyboardInterrupt:
        raise
    except BaseException as error:
        if isinstance(error, GeneratorExit) and not (error.__traceback__ and error.__traceback__.tb_next):
            raise  # Python is closing this coroutine.
        if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
            raise
        raise _as_exception(error) from None


def _as_exception(error: BaseException) -> Exception:
    return RuntimeError(f"it raised {type(error).__name__}").with_traceback(error.__traceback__)


class Workers:
    """`spawn` starts a task that ends with the agent. `at_close` gathers what else must end with it."""

    has_threads = True

    def __init__(self, spawn: Spawn, threads: Threads | None = None) -> None:
        self.loop, self.spawn, self.at_close = asyncio.get_running_loop(), spawn, contextlib.ExitStack()
        self.on_trouble: Callable[[str, Failed], None] = lambda what, failure: None  # This hears of what fails no call.
        self.threads = threads or Threads(2, CORES)
        self._posted: deque[tuple[Callable[..., object], tuple[Any, ...]]] = deque()
        self._slice_ends_at: float | None = None
        self._loop_woken = self.closed = False

    @cached_property
    def reaper(self) -> Reaper:

        return self.at_close.enter_context(contextlib.closing(Reaper()))

    def submit(self, work: Work) -> None:
        if self.closed:
            raise Stopped("the agent has stopped")
        self.threads.submit(work)

    def post(self, function: Callable[..., object], *arguments: Any) -> None:
        """From a thread, have the loop call a function. A burst of these wakes it once."""
        self._posted.append((function, arguments))
        if not self._loop_woken:
            self._loop_woken = True
            with contextlib.suppress(RuntimeError):  # The loop may have closed.
                self.loop.call_soon_threadsafe(self._run_posted)

    def report(self, function: Callable[..., object], *arguments: Any) -> None:
        """From a thread, tell a call's owner of a part or of its end."""
        self.post(function, *arguments)

    def guard[T](self, call: Call, function: Callable[[], T]) -> T:
        """Run a call's code on this thread. In the program's own process, nothing can interrupt it."""
        return function()

    def is_slice_spent(self) -> bool:
        if self._slice_ends_at is None:
            self._slice_ends_at = self.loop.time() + SLICE_S
            self.loop.call_soon(setattr, self, "_slice_ends_at", None)
        return self.loop.time() > self._slice_ends_at

    async def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Run a function, plain or async, and return its result. Whatever it raises becomes an `Exception`."""
        if inspect.iscoroutinefunction(function):
            return await contained(function(*arguments))
        future: asyncio.Future[tuple[Any, BaseException | None]] = self.loop.create_future()

        def work() -> None:
            try:
                self.post(settle, future, (None if future.done() else function(*arguments), None))
            except BaseException as error:
                self.post(settle, future, (None, error))

        self.submit(work)
        result, error = await future
        if error is not None:
            raise error if isinstance(error, Exception) else _as_exception(error)
        return await contained(result) if inspect.isawaitable(result) else result

    async def run(self, routine: Routine, argument: Payload, job: JobFacts | None = None) -> Payload | Failed:
        future: asyncio.Future[Payload | Failed] = self.loop.create_future()
        routine.start(call := Call(argument, lambda outcome: settle(future, outcome), job), self)
        try:
            return await future
        finally:
            call.cancel()

    def close(self) -> None:
        self.closed = True
        self.threads.close()
        self.at_close.close()

    def _run_posted(self) -> None:
        self._loop_woken = False
        while self._posted:
            function, arguments = self._posted.popleft()
            function(*arguments)


def settle[T](future: asyncio.Future[T], result: T) -> None:
    if not future.done():
        future.set_result(result)
