"""The server's end of MQTT 3.1.1 over a WebSocket."""

import asyncio
import struct
from typing import Any

from amqtt.adapters import BufferReader
from amqtt.errors import AMQTTError, MQTTError, NoDataError
from amqtt.mqtt import packet_class
from amqtt.mqtt.packet import MQTTFixedHeader
from amqtt.mqtt.publish import PublishPacket
from starlette.websockets import WebSocket

MOST_UNSENT_BYTES = 32 * 2**20
PIECE_BYTES = 8192  # A browser sees nothing of a WebSocket message until it is whole, and would take that for silence.


class MqttSocket:
    """Reading raises `ConnectionError` when the client has gone, or has sent something other than MQTT."""

    def __init__(self, websocket: WebSocket) -> None:
        self._websocket, self._received = websocket, bytearray()
        self._unsent: asyncio.Queue[bytes] = asyncio.Queue()
        self._unsent_bytes = 0

    async def next_packet(self, most_bytes: int, silence_s: float) -> Any:
        self._silence_s = silence_s
        try:
            header = await MQTTFixedHeader.from_stream(self)
            if not header or header.remaining_length > most_bytes:
                raise ConnectionError("a packet is too large")
            return await packet_class(header).from_stream(
                BufferReader(await self.read(header.remaining_length)), header
            )
        except (AMQTTError, MQTTError, NoDataError, ValueError, IndexError, struct.error) as error:
            raise ConnectionError(f"not MQTT: {error}") from None

    async def read(self, n: int) -> bytes:
        while len(self._received) < n:
            async with asyncio.timeout(self._silence_s):
                if (piece := (await self._websocket.receive()).get("bytes")) is None:
                    raise ConnectionError("the client has gone")
            self._received += piece
        data = bytes(self._received[:n])
        del self._received[:n]
        return data

    def send(self, packet: Any) -> None:
        """As at a broker, a client that is far behind loses messages."""
        if self._unsent_bytes < MOST_UNSENT_BYTES:
            self._unsent.put_nowait(data := bytes(packet.to_bytes()))
            self._unsent_bytes += len(data)

    def deliver(self, topic: str, payload: bytes) -> None:
        self.send(PublishPacket.build(topic, payload, None, False, 0, False))

    async def keep_sending(self) -> None:
        while True:
            data = await self._unsent.get()
            for start in range(0, len(data), PIECE_BYTES):
                await self._websocket.send_bytes(data[start : start + PIECE_BYTES])
            self._unsent_bytes -= len(data)
