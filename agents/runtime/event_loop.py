"""Agents watch sockets with `add_reader`, which the default event loop of Windows lacks."""

import asyncio
from asyncio.proactor_events import BaseProactorEventLoop
from collections.abc import Coroutine
from typing import Any

from hushmatch.protocol.errors import HushmatchError


def run[T](main: Coroutine[Any, Any, T]) -> T:
    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        return runner.run(main)


def require_selector() -> None:
    if isinstance(asyncio.get_running_loop(), BaseProactorEventLoop):
        raise HushmatchError(
            "agents cannot run on the default event loop of Windows; use a plain `with`, or start your program with "
            "asyncio.Runner(loop_factory=asyncio.SelectorEventLoop).run(main())"
        )
