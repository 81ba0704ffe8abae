"""Runs users' functions without blocking the event loop."""

import asyncio
import contextlib
import inspect
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from queue import SimpleQueue
from typing import Any, TypeVar

from hushmatch.agents.errors import Stopped

T = TypeVar("T")
OnDone = Callable[[Any, BaseException | None], None]
Work = tuple[Callable[..., Any], tuple[Any, ...], OnDone]

MAX_THREADS = 512


async def contained(work: Awaitable[T]) -> T:
    """Await users' code. An exit or a cancellation of its own making is only a failure, and stops nothing else."""
    try:
        return await work
    except (Exception, KeyboardInterrupt):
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
    """A thread pool that differs from the standard one in two ways that matter here.

    A burst of quick calls wakes the loop once, not once for each. And a handler that never returns cannot keep the
    process from exiting.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._queue: SimpleQueue[Work | None] = SimpleQueue()
        self._finished: deque[tuple[OnDone, Any, BaseException | None]] = deque()
        self._threads = self._unfinished = 0
        self._loop_woken = self._closed = False

    def submit(self, function: Callable[..., Any], arguments: tuple[Any, ...], outcome: OnDone) -> None:
        """Run a plain function, then call `outcome(result, error)` on the loop."""
        if self._closed:
            raise Stopped("the agent has stopped")
        self._unfinished += 1
        if self._threads < min(self._unfinished, MAX_THREADS):
            self._threads += 1
            threading.Thread(target=self._work, name="hushmatch-worker", daemon=True).start()
        self._queue.put((function, arguments, outcome))

    async def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Run a function, plain or async, and return its result. Whatever it raises becomes an `Exception`."""
        if inspect.iscoroutinefunction(function):
            return await contained(function(*arguments))
        future: asyncio.Future[tuple[Any, BaseException | None]] = self._loop.create_future()
        self.submit(function, arguments, lambda *outcome: None if future.done() else future.set_result(outcome))
        result, error = await future
        if error is not None:
            raise error if isinstance(error, Exception) else _as_exception(error)
        return await contained(result) if inspect.isawaitable(result) else result

    def close(self) -> None:
        self._closed = True
        for _ in range(self._threads):
            self._queue.put(None)

    def _work(self) -> None:
        while work := self._queue.get():
            self._run(*work)
            del work  # Otherwise an idle thread would keep its last payload in memory.

    def _run(self, function: Callable[..., Any], arguments: tuple[Any, ...], outcome: OnDone) -> None:
        try:
            self._finished.append((outcome, function(*arguments), None))
        except BaseException as error:
            self._finished.append((outcome, None, error))
        if not self._loop_woken:
            self._loop_woken = True
            with contextlib.suppress(RuntimeError):  # The loop may have closed.
                self._loop.call_soon_threadsafe(self._report)

    def _report(self) -> None:
        self._loop_woken = False
        while self._finished:
            outcome, result, error = self._finished.popleft()
            self._unfinished -= 1
            outcome(result, error)
