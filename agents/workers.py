"""Runs users' functions without blocking the event loop."""

import asyncio
import contextlib
import inspect
import threading
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

from hushmatch.agents.errors import Stopped

Outcome = Callable[[Any, BaseException | None], None]
Job = tuple[Callable[..., Any], tuple[Any, ...], Outcome]

MAX_THREADS = 512


class Workers:
    """A thread pool that differs from the standard one in two ways that matter here.

    A burst of quick jobs wakes the loop once, not once for each. And a handler that never returns cannot keep the
    process from exiting.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._jobs: SimpleQueue[Job | None] = SimpleQueue()
        self._finished: deque[tuple[Outcome, Any, BaseException | None]] = deque()
        self._threads = self._unfinished = 0
        self._loop_woken = self._closed = False

    def submit(self, function: Callable[..., Any], arguments: tuple[Any, ...], outcome: Outcome) -> None:
        """Run a plain function, then call `outcome(result, error)` on the loop."""
        if self._closed:
            raise Stopped("the agent has stopped")
        self._unfinished += 1
        if self._threads < min(self._unfinished, MAX_THREADS):
            self._threads += 1
            threading.Thread(target=self._work, name="hushmatch-worker", daemon=True).start()
        self._jobs.put((function, arguments, outcome))

    async def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Run a function, plain or async, and return its result."""
        if inspect.iscoroutinefunction(function):
            return await function(*arguments)
        future: asyncio.Future[tuple[Any, BaseException | None]] = self._loop.create_future()
        self.submit(function, arguments, lambda *outcome: None if future.done() else future.set_result(outcome))
        result, error = await future
        if error:
            raise error if isinstance(error, Exception) else RuntimeError(f"it raised {type(error).__name__}")
        return await result if inspect.isawaitable(result) else result

    def close(self) -> None:
        self._closed = True
        for _ in range(self._threads):
            self._jobs.put(None)

    def _work(self) -> None:
        while job := self._jobs.get():
            self._run(*job)
            del job  # or an idle thread would pin its last payload in memory

    def _run(self, function: Callable[..., Any], arguments: tuple[Any, ...], outcome: Outcome) -> None:
        try:
            self._finished.append((outcome, function(*arguments), None))
        except BaseException as error:
            self._finished.append((outcome, None, error))
        if not self._loop_woken:
            self._loop_woken = True
            with contextlib.suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._report)

    def _report(self) -> None:
        self._loop_woken = False
        while self._finished:
            outcome, result, error = self._finished.popleft()
            self._unfinished -= 1
            outcome(result, error)
