"""An event loop on a thread of its own, behind an agent's blocking form. A notebook's running loop is left alone."""

import asyncio
import inspect
import os
import threading
from collections.abc import Callable, Generator
from concurrent.futures import CancelledError
from typing import Any

from hushmatch.agents.errors import Stopped

_END = object()


class Portal:
    def __init__(self, name: str) -> None:
        self._name, self._process, self.closed = name, os.getpid(), False
        self._loop, self._closing = asyncio.SelectorEventLoop(), asyncio.Event()
        self._thread = threading.Thread(target=self._serve, name=f"hushmatch {name}", daemon=True)
        self._thread.start()

    @property
    def is_here(self) -> bool:
        return threading.current_thread() is self._thread

    @property
    def is_forked(self) -> bool:
        return os.getpid() != self._process

    def call(self, function: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        """Call it on the loop, and wait for its result. An async generator comes back as a plain one."""

        async def run() -> Any:
            result = function(*arguments, **named)
            if inspect.isasyncgen(result):
                return self._iterate(result)
            return await result if inspect.isawaitable(result) else result

        if self.closed:
            raise Stopped(f"{self._name} is not running; use it inside `with`")
        if self.is_forked:
            raise Stopped(
                f"{self._name} runs in the process that this one was forked from; open it again after the fork"
            )
        future = asyncio.run_coroutine_threadsafe(run(), self._loop)
        try:
            return future.result()
        except CancelledError:
            raise Stopped(f"{self._name} was stopped") from None
        finally:
            future.cancel()  # Ctrl-C ends the call too.

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join()

    def _iterate(self, items: Any) -> Generator[Any]:
        async def close() -> None:
            while items.ag_running:  # A step that was interrupted is still being cancelled.
                await asyncio.sleep(0)
            await items.aclose()

        try:
            while (item := self.call(anext, items, _END)) is not _END:
                yield item
        finally:
            if not (self.closed or self.is_forked):
                asyncio.run_coroutine_threadsafe(close(), self._loop)

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._closing.wait())
