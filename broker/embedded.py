"""The embedded amqtt broker. It lets anyone in, so it listens on loopback only."""

import contextlib
import logging
import socket
from collections.abc import AsyncIterator

from amqtt.broker import Broker
from amqtt.errors import BrokerError

from hushmatch.broker.settings import Address
from hushmatch.protocol.errors import HushmatchError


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
        logging.getLogger(name).setLevel(logging.CRITICAL)  # they report every client that leaves as an error
    listeners = {
        f"extra{number}" if number else "default": {
            "type": "ws" if address.websocket else "tcp",
            "bind": str(address).partition("://")[2],
        }
        for number, address in enumerate(addresses)
    }
    plugins = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
    broker = Broker({"listeners": listeners, "plugins": plugins})
    try:
        await broker.start()
    except BrokerError as error:
        raise HushmatchError(f"the embedded broker cannot listen at {addresses[0]}: {error.__cause__}") from None
    try:
        yield str(addresses[0])
    finally:
        await broker.shutdown()
