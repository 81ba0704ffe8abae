"""Serves a web application beside other work."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import AsyncIterator, Iterator
from typing import Any

import uvicorn
from starlette.applications import Starlette
from uvicorn.protocols.http.h11_impl import H11Protocol

from hushmatch.protocol.errors import HushmatchError

LONGEST_CONNECTION_S = 30.0


class _Http(H11Protocol):
    """uvicorn would wait for ever for the rest of a request's head."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.loop.call_later(LONGEST_CONNECTION_S, self._time_up)

    def _time_up(self) -> None:
        if self in self.connections:  # One that has become a WebSocket is no longer listed.
            self.shutdown()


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
        server = _Server(uvicorn.Config(app, http=_Http, timeout_graceful_shutdown=2, **quiet, **options))
        running = asyncio.create_task(server.serve([listener]))
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            logging.getLogger("uvicorn.error").setLevel(logging.CRITICAL)  # It logs each request that it cuts short.
            await running
