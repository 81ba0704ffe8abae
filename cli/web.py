"""Serves a web application beside other work."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Iterator
from typing import Any

import uvicorn
from starlette.applications import Starlette

from hushmatch.protocol.errors import HushmatchError


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The command decides what Ctrl-C means.


@contextlib.asynccontextmanager
async def listening(what: str, app: Starlette, host: str, port: int, **options: Any) -> AsyncIterator[int]:
    """Yields the port. `options` are uvicorn's."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048, dualstack_ipv6=host == "::")
    except OSError as error:
        raise HushmatchError(
            f"the {what} cannot listen on port {port} of {host}: {error.strerror}; choose another with --port"
        ) from None
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        quiet: dict[str, Any] = {"log_config": None, "access_log": False, "lifespan": "off"}
        server = _Server(uvicorn.Config(app, timeout_graceful_shutdown=2, **quiet, **options))
        running = asyncio.create_task(server.serve([listener]))
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            await running
