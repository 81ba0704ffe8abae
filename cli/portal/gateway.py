"""Logs browsers in to the broker. They can neither show a certificate nor trust the site's own authority.

Each gets a connection of its own, under its own login. The portal holds it to its topics too, for a broker on which
all agents share one login.
"""

import asyncio
import contextlib
import re
from typing import Any

from amqtt.mqtt.connack import (
    BAD_USERNAME_PASSWORD,
    CONNECTION_ACCEPTED,
    NOT_AUTHORIZED,
    SERVER_UNAVAILABLE,
    UNACCEPTABLE_PROTOCOL_VERSION,
    ConnackPacket,
)
from amqtt.mqtt.connect import ConnectPacket
from amqtt.mqtt.disconnect import DisconnectPacket
from amqtt.mqtt.pingreq import PingReqPacket
from amqtt.mqtt.pingresp import PingRespPacket
from amqtt.mqtt.publish import PublishPacket
from amqtt.mqtt.suback import SubackPacket
from amqtt.mqtt.subscribe import SubscribePacket
from starlette.websockets import WebSocket, WebSocketDisconnect

from hushmatch.agents.site import Site
from hushmatch.broker.mqtt import MqttLink
from hushmatch.cli.portal.logins import Logins
from hushmatch.cli.portal.mqtt_socket import MqttSocket
from hushmatch.cli.portal.rate import RateLimit
from hushmatch.protocol import limits
from hushmatch.protocol.topics import Topics

BURST, PER_S = 300, 10.0
LOGIN_S, LOGIN_BYTES = 20.0, 2048
LONGEST_KEEPALIVE_S = 300
LOOK_EVERY_S = 0.5
REFUSED_FILTER = 0x80


class Gateway:
    def __init__(self, site: Site) -> None:
        self._site, self._logins, self._rate = site, Logins(site), RateLimit(BURST, PER_S)
        self._connected: dict[str, _Carrier] = {}  # By signing key.

    async def serve(self, websocket: WebSocket) -> None:
        if self._rate.wait_s(websocket):
            return await websocket.close()
        await websocket.accept("mqtt" if "mqtt" in websocket.scope["subprotocols"] else None)
        client = MqttSocket(websocket)
        with contextlib.suppress(ConnectionError, TimeoutError, WebSocketDisconnect):
            async with asyncio.timeout(LOGIN_S):
                connect = await client.next_packet(LOGIN_BYTES, LOGIN_S)
            if isinstance(connect, ConnectPacket) and (refusal := await self._admit(client, connect)):
                await websocket.send_bytes(bytes(ConnackPacket.build(0, refusal).to_bytes()))

    async def cut_off_the_revoked(self) -> None:
        while True:
            await asyncio.sleep(LOOK_EVERY_S)
            if self._connected:
                await self._logins.refresh()
                for key in self._connected.keys() - self._logins.good_keys:
                    self._connected[key].over.set()

    async def _admit(self, client: MqttSocket, connect: ConnectPacket) -> Any:
        """Carries the client until it goes, or returns the code that refuses it."""
        if connect.proto_level != 4:
            return UNACCEPTABLE_PROTOCOL_VERSION
        await self._logins.refresh()
        if self._logins.is_unreadable:
            return SERVER_UNAVAILABLE
        if not (agent := self._logins.find(connect.username or "", connect.password or "")):
            return BAD_USERNAME_PASSWORD
        if agent.revoked:
            return NOT_AUTHORIZED
        if older := self._connected.get(agent.sign_key):
            older.over.set()
        link = MqttLink(self._site.broker.settings_for(agent.user), limits.KEEPALIVE_S)
        carrier = _Carrier(client, link, self._site.topics(agent), len(self._site.config.broker.urls))
        self._connected[agent.sign_key] = carrier
        try:
            await carrier.run(connect)
        finally:
            if self._connected.get(agent.sign_key) is carrier:
                del self._connected[agent.sign_key]
        return 0 if carrier.accepted.is_set() else SERVER_UNAVAILABLE


class _Carrier:
    """One browser's connection and its link to the broker. Each ends with the other."""

    def __init__(self, client: MqttSocket, link: MqttLink, topics: Topics, addresses: int) -> None:
        self._tries_left = addresses
        self.over, self.accepted = asyncio.Event(), asyncio.Event()
        self.on_message = client.deliver
        self._client, self._link, self._topics = client, link, topics
        self._may_write = re.compile(re.escape(topics.publications).replace(r"\+", r"[\w-]{1,64}"), re.ASCII).fullmatch
        self._has_left = False

    async def run(self, connect: ConnectPacket) -> None:
        will = self._topics.will if connect.will_flag else ""
        tasks = [
            asyncio.create_task(self.over.wait()),
            asyncio.create_task(self._link.run(self._topics.subscriptions, self, will)),
            asyncio.create_task(self._client.keep_sending()),
            asyncio.create_task(self._read(1.5 * min(connect.keep_alive or LONGEST_KEEPALIVE_S, LONGEST_KEEPALIVE_S))),
        ]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            if not self._has_left:
                self._link.break_off()  # The broker then publishes the will.
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def on_link_up(self) -> None:
        self._client.send(ConnackPacket.build(0, CONNECTION_ACCEPTED))
        self.accepted.set()

    def on_link_down(self, cause: str) -> None:
        self._tries_left -= 1
        if self.accepted.is_set() or not self._tries_left:
            self.over.set()

    async def _read(self, silence_s: float) -> None:
        await self.accepted.wait()
        while True:
            match packet := await self._client.next_packet(limits.MAX_MESSAGE_BYTES, silence_s):
                case PublishPacket() if not packet.qos:
                    if self._may_write(topic := packet.topic_name or ""):
                        self._link.publish(topic, bytes(packet.data or b""))
                case PingReqPacket():
                    self._client.send(PingRespPacket.build())
                case SubscribePacket():
                    self._subscribe(packet)
                case _:
                    self._has_left = isinstance(packet, DisconnectPacket)
                    return

    def _subscribe(self, packet: Any) -> None:
        """The link has had all that the agent may subscribe to from the start."""
        codes = [0 if filter in self._topics.subscriptions else REFUSED_FILTER for filter, _ in packet.payload.topics]
        self._client.send(SubackPacket.build(packet.variable_header.packet_id, codes))
