"""The link to a real broker: one connection after another, with jittered back-off."""

import asyncio
import itertools
import random
import secrets
import socket
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import aiohappyeyeballs
from paho.mqtt.client import topic_matches_sub

from hushmatch.broker.connection import Connection
from hushmatch.broker.delivery_check import CHECK, DeliveryCheck
from hushmatch.broker.link import Receiver
from hushmatch.broker.liveness import History, Liveness
from hushmatch.broker.packets import Login
from hushmatch.broker.resolver import resolve
from hushmatch.broker.settings import Address, BrokerSettings
from hushmatch.protocol.connection import DEAF
from hushmatch.protocol.topics import WILL

FIRST_RETRY_S, LAST_RETRY_S = 0.05, 1.0
CONNECT_S = 4.0
LOGIN_S = 30.0  # This bounds handshakes that go on trickling. Silence ends them sooner.
LEAVE_S = 1.0

HUNG_UP = "the broker closed the connection"
REFUSED_SUBSCRIPTION = "the broker refuses the subscription to"


class MqttLink:
    """Connects to the first of several addresses that answers, starting from a random one.

    If it subscribes to `own_topic`, it checks there that the broker still delivers.
    """

    def __init__(
        self, settings: BrokerSettings, keepalive_s: int = 5, socket_file: Path | None = None, own_topic: str = ""
    ) -> None:
        self._check = DeliveryCheck(own_topic)
        self._settings, self._keepalive_s, self._socket_file = settings, keepalive_s, socket_file
        self._addresses = random.sample(settings.addresses, len(settings.urls))
        self._password = settings.password()
        self._tls = settings.tls_context() if any(address.tls for address in self._addresses) else None
        self._certificate = settings.certificate
        self._history, self._refused_bytes = History(), 0
        self._connection: Connection | None = None

    @property
    def size_problem(self) -> str:
        """Says so if the broker has hung up on a large message, until one as large gets through."""
        if self._refused_bytes <= self._history.largest_bytes:
            return ""
        return (
            f"{HUNG_UP} on a message of {self._refused_bytes:,} bytes, which may be over its limit; lower "
            f"max_message_bytes under [broker], now {self._settings.max_message_bytes:,}, "
            "to what `hushmatch doctor` finds"
        )

    def publish(self, topic: str, payload: bytes) -> None:
        if self._connection:
            self._connection.publish(topic, payload)
            if topic == self._check.own_topic:
                self._check.expected.set()

    def break_off(self) -> None:
        """End this connection as a crash would. The link then makes another."""
        if self._connection:
            self._connection.end(ConnectionAbortedError("the connection was broken off"))

    async def run(self, subscriptions: Sequence[str], receiver: Receiver, will_topic: str = "") -> None:
        will = (will_topic, WILL) if will_topic else None
        # A broker drops a stale connection that has the same id. But RabbitMQ 3.10 names a client's queue for its id,
        # and in clearing up after a dead node it would delete the queue that the client has just made on another.
        logins = [
            Login("hushmatch" + secrets.token_hex(7), self._keepalive_s, will, self._settings.username, self._password)
            for _ in self._addresses
        ]
        retry_s = FIRST_RETRY_S
        for address, login in itertools.cycle(zip(self._addresses, logins, strict=True)):
            try:
                cause = await self._serve(address, login, subscriptions, receiver)
                retry_s = FIRST_RETRY_S
            except OSError as error:
                cause = str(error)
            receiver.on_link_down(f"{address}: {cause}")
            await asyncio.sleep(retry_s * random.uniform(0.5, 1) / len(self._addresses))
            retry_s = min(2 * retry_s, LAST_RETRY_S)

    async def _serve(self, address: Address, login: Login, subscriptions: Sequence[str], receiver: Receiver) -> str:
        """Say why a connection ended, or raise `OSError` if it never came up."""
        liveness = Liveness(self._history)
        if self._certificate != self._settings.certificate:  # It has been renewed.
            self._tls, self._certificate = self._settings.tls_context(), self._settings.certificate
        tls = self._tls if address.tls else None
        factory = partial(Connection, address, tls, liveness, login, partial(self._deliver, receiver))
        loop = asyncio.get_running_loop()
        if self._socket_file:
            _, connection = await loop.create_unix_connection(factory, str(self._socket_file))
        else:
            _, connection = await loop.create_connection(factory, sock=await _connect(address))
        try:
            await _log_in(connection, subscriptions)
            self._connection = connection
            receiver.on_link_up()
            reason = await self._until_ended(connection, subscriptions)
        except asyncio.CancelledError, _Refused:
            patience_s, self._connection = LEAVE_S if self._connection else 0, None
            await connection.leave(patience_s)
            raise
        finally:
            self._connection = None
            connection.end(ConnectionAbortedError())
        if not isinstance(reason, ConnectionResetError):
            return str(reason)
        if not liveness.suspect_bytes:
            return HUNG_UP
        self._refused_bytes = liveness.suspect_bytes
        return self.size_problem

    async def _until_ended(self, connection: Connection, subscriptions: Sequence[str]) -> Exception:
        async def end_if_deaf() -> None:
            if (own := self._check.own_topic) and any(topic_matches_sub(each, own) for each in subscriptions):
                await self._check.until_deaf(connection.publish_confirmed)
                connection.end(ConnectionError(DEAF))

        async with asyncio.TaskGroup() as group:
            checking = group.create_task(end_if_deaf())
            reason = await asyncio.shield(connection.ended)
            checking.cancel()
        return reason

    def _deliver(self, receiver: Receiver, topic: str, payload: bytes) -> None:
        self._check.delivered = True
        if payload != CHECK or topic != self._check.own_topic:
            receiver.on_message(topic, payload)


class _Refused(ConnectionError):
    """The broker lets this client in, but will not deliver to it."""


async def _connect(address: Address) -> socket.socket:
    stage = "looking up its name"
    try:
        async with asyncio.timeout(CONNECT_S):
            found = await resolve(address.host, address.port)
        stage = "connecting"
        async with asyncio.timeout(CONNECT_S):
            connected = await aiohappyeyeballs.start_connection(found, happy_eyeballs_delay=0.25)
    except (TimeoutError, ValueError) as error:
        raise ConnectionError(str(error) or f"{stage} timed out") from None
    connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connected


async def _log_in(connection: Connection, subscriptions: Sequence[str]) -> None:
    stage = "the broker hung up: it may want TLS, ALPN or another certificate, or this agent is revoked"
    try:
        async with asyncio.timeout(LOGIN_S):
            if (code := (await connection.request(connection.packets.connect_packet()))[0]).is_failure:
                raise ConnectionError(f"the broker refuses the login: {str(code).lower()}")
            if not subscriptions:
                return
            stage = f"{REFUSED_SUBSCRIPTION} {' or '.join(subscriptions)}, by hanging up; check its access rules"
            codes = await connection.request(connection.packets.subscribe_packet(subscriptions))
    except ConnectionResetError:
        raise ConnectionError(stage) from None
    except TimeoutError:
        raise ConnectionError("logging in timed out") from None
    if refused := [filter for filter, code in zip(subscriptions, codes, strict=False) if code.is_failure]:
        raise _Refused(f"{REFUSED_SUBSCRIPTION} {' and '.join(refused)}; allow that in its access rules")
