"""The embedded amqtt broker. It lets anyone in, so it listens on loopback only."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import AsyncIterator

from amqtt.broker import Broker
from amqtt.errors import BrokerError

from hushmatch.broker.settings import Address
from hushmatch.protocol.errors import HushmatchError


class _Broker(Broker):  # type: ignore[misc]
    """amqtt goes on accepting clients while it shuts down, and can then wait for ever on one that came back."""

    def __init__(self, config: dict[str, object]) -> None:
        super().__init__(config)
        self._writers: set[asyncio.StreamWriter] = set()

    async def stream_connected(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, listener_name: str
    ) -> None:
        self._writers.add(writer)
        try:
            with contextlib.suppress(ConnectionError, asyncio.CancelledError):
                await super().stream_connected(reader, writer, listener_name)
        finally:
            self._writers.discard(writer)

    async def hang_up(self) -> None:
        for server in self._servers.values():
            server.instance.close()
        for writer in self._writers:
            writer.transport.abort()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(2):
                while self._writers:
                    await asyncio.sleep(0.01)
                await self.shutdown()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port: int = listener.getsockname()[1]
        return port


@contextlib.asynccontextmanager
async def embedded_broker(*urls: str) -> AsyncIterator[str]:
    """Listen at these URLs, or on a free port, and yield the first URL."""
    addresses = [Address.parse(url) for url in urls or [f"mqtt://127.0.0.1:{free_port()}"]]
    if not all(address.loopback and not address.tls for address in addresses):
        raise HushmatchError(
            f"the embedded broker serves plain MQTT on loopback only, not {addresses[0]}; "
            "use Mosquitto, or make the site with --broker mqtt://127.0.0.1:1883"
        )
    for name in ("amqtt", "transitions"):
        logging.getLogger(name).setLevel(logging.CRITICAL)  # They report every client that leaves as an error.
    listeners = {
        f"extra{number}" if number else "default": {
            "type": "ws" if address.websocket else "tcp",
            "bind": str(address).partition("://")[2],
        }
        for number, address in enumerate(addresses)
    }
    plugins = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
    broker = _Broker({"listeners": listeners, "plugins": plugins})
    try:
        await broker.start()
    except BrokerError as error:
        raise HushmatchError(f"the embedded broker cannot listen at {addresses[0]}: {error.__cause__}") from None
    try:
        yield str(addresses[0])
    finally:
        await broker.hang_up()
