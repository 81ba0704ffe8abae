"""One connection to a broker, from its handshakes to its end."""

import asyncio
import contextlib
import os
import socket
import ssl
import struct
import sys
from collections import deque
from collections.abc import Callable
from typing import Any, cast

from paho.mqtt.reasoncodes import ReasonCode

from hushmatch.broker.liveness import TICK_S, Liveness
from hushmatch.broker.packets import PINGREQ, Login, Packets
from hushmatch.broker.settings import Address
from hushmatch.broker.tls import Tls
lazy from hushmatch.broker import websocket
lazy from hushmatch.broker.websocket import WebSocket

MAX_UNSENT_MESSAGES, MAX_UNSENT_BYTES = 8192, 64 * 2**20
READ_BYTES = 2**16
MORE_READS = 0 if sys.platform == "win32" else 8  # There the event loop already has the next read under way.
NO_LINGER = struct.pack("HH" if sys.platform == "win32" else "ii", 1, 0)


class Silent(ConnectionError):
    """The broker owes an answer, and nothing arrives."""


class Connection(asyncio.Protocol):
    """`ended` gets the reason why it ended. That is a `ConnectionResetError` if the broker hung up."""

    _transport: asyncio.Transport
    _descriptor: int

    def __init__(
        self,
        address: Address,
        tls: ssl.SSLContext | None,
        liveness: Liveness,
        login: Login,
        on_message: Callable[[str, bytes], None],
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[Exception] = self._loop.create_future()
        self._liveness, self._keepalive_s, self._on_message = liveness, login.keepalive_s, on_message
        self.packets = Packets(login, self._message, self._answer)
        self._tls = Tls(tls, address.host) if tls else None
        self._websocket: WebSocket | None = None
        if address.websocket:
            self._websocket = websocket.WebSocket(address)
        self._wrapped = bool(tls or address.websocket)
        self._unsent: deque[bytes] = deque()
        self._unsent_bytes = 0
        self._shaking_hands = self._blocked = self._wrapped
        self._awaited: asyncio.Future[list[ReasonCode]] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._resting, self._leaving = True, False
        self._sent_at = self._loop.time()

    # What the link asks

    async def request(self, packet: bytes) -> list[ReasonCode]:
        """Send a CONNECT or a SUBSCRIBE, and return the codes in its answer."""
        answer: asyncio.Future[list[ReasonCode]] = self._loop.create_future()
        self._awaited = answer
        self._ask(packet)
        either: list[asyncio.Future[Any]] = [answer, self.ended]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not answer.done():
            raise self.ended.result()
        return answer.result()

    def publish(self, topic: str, payload: bytes) -> None:
        is_full = self._blocked and (len(self._unsent) >= MAX_UNSENT_MESSAGES or self._unsent_bytes >= MAX_UNSENT_BYTES)
        if is_full or self.ended.done():
            return
        before, behind = self._liveness.publishing(len(packet := self.packets.publish_packet(topic, payload)))
        if before:  # In the message's own TLS record or frame, it would be read only when all of that had arrived.
            self._send(PINGREQ)
        if behind:
            packet += PINGREQ
        self._send(packet)

    async def publish_confirmed(self, topic: str, payload: bytes) -> None:
        """Return once the broker has read it."""
        self.publish(topic, payload)
        self._ping()
        asked = self._liveness.asked
        while self._liveness.answers < asked:
            await asyncio.sleep(TICK_S)

    async def leave(self, patience_s: float) -> None:
        """Send DISCONNECT behind all else, so that there is no will. Closing first could make the broker miss it."""
        self._leaving = True
        if not self._shaking_hands:
            self._send(self.packets.disconnect_packet())
            await asyncio.wait([self.ended], timeout=patience_s)

    def end(self, reason: Exception) -> None:
        if self.ended.done():
            return
        self.ended.set_result(reason)
        self._unsent.clear()
        if self._timer:
            self._timer.cancel()
        if isinstance(reason, Silent):  # What the system still holds would compete with the next connection.
            with contextlib.suppress(OSError):
                self._transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, NO_LINGER)
        self._transport.abort()

    # What asyncio reports

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._descriptor = transport.get_extra_info("socket").fileno()
        if self._wrapped:
            self._unwrap(b"")

    def connection_lost(self, error: Exception | None) -> None:
        self.end(ConnectionResetError() if error is None or isinstance(error, ConnectionError) else error)

    def eof_received(self) -> None:
        self.end(ConnectionResetError())

    def data_received(self, data: bytes) -> None:
        """Also take what arrives meanwhile, so that the agent can handle it all with one write to its store."""
        self._liveness.heard = True
        for reads_left in range(MORE_READS, -1, -1):
            try:
                if self._wrapped:
                    self._unwrap(data)
                else:
                    self.packets.feed(data)
            except OSError as error:
                return self.end(error)
            if not reads_left or len(data) >= READ_BYTES or self.ended.done() or not (data := self._read()):
                return

    def pause_writing(self) -> None:
        self._blocked = True

    def resume_writing(self) -> None:
        self._blocked = False
        while self._unsent and not self._blocked:
            self._unsent_bytes -= len(packet := self._unsent.popleft())
            self._write(packet)

    # Reading

    def _read(self) -> bytes:
        try:
            return os.read(self._descriptor, READ_BYTES)
        except BlockingIOError:
            pass
        except OSError as error:
            self.connection_lost(error)
        return b""

    def _unwrap(self, data: bytes) -> None:
        tls, websocket = self._tls, self._websocket
        for piece in tls.receive(data) if tls else (data,):
            for plain in websocket.receive(piece) if websocket else (piece,):
                self.packets.feed(plain)
        self._write(b"")  # TLS and WebSockets have things of their own to say.
        if self._shaking_hands:
            if all(layer.ready for layer in (tls, websocket) if layer):
                self._shaking_hands = False
                self.resume_writing()
        elif websocket and (self.packets.midway or len(data) > 2048) and not (self._blocked or self._leaving):
            # Mosquitto 2.0 pauses between pieces of what it has for a WebSocket, unless traffic wakes it.
            # Answers to pings would queue behind those pieces, and at a thousand it drops messages.
            websocket.stir()
            self._write(b"")

    def _message(self, topic: str, payload: bytes) -> None:
        if not self._leaving:
            self._on_message(topic, payload)

    def _answer(self, codes: list[ReasonCode] | None) -> None:
        if codes is not None:
            if not self._awaited:
                raise ConnectionError("the broker answered what was not asked")
            self._awaited.set_result(codes)
            self._awaited = None
        self._liveness.answered()

    # Writing

    def _ask(self, packet: bytes) -> None:
        self._liveness.asking()
        self._send(packet)

    def _send(self, packet: bytes) -> None:
        if self.ended.done():
            return
        self._sent_at = self._loop.time()
        if self._resting:
            self._resting = False
            self._wake(self._sent_at + TICK_S, self._tick)
        if self._blocked or self._unsent:
            self._unsent.append(packet)
            self._unsent_bytes += len(packet)
        else:
            self._write(packet)

    def _write(self, data: bytes) -> None:
        tls, websocket = self._tls, self._websocket
        if websocket and (not tls or tls.ready):
            if data:
                websocket.send(data)
            data = websocket.outgoing()
        if tls:
            try:
                if data:
                    tls.send(data)
            except ssl.SSLError as error:
                self.end(error)
            data = tls.outgoing()
        if data and not self._transport.is_closing():
            self._transport.write(data)

    # Time

    def _wake(self, at: float, callback: Callable[[], None]) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_at(at, callback)

    def _tick(self) -> None:
        verdict, now = self._liveness.tick(), self._loop.time()
        if verdict == "cut":
            self.end(Silent("the broker does not answer"))
        elif verdict == "rest":
            self._resting = True
            self._wake(self._sent_at + self._keepalive_s, self._ping)
        else:
            self._wake(now + TICK_S, self._tick)
            # A long download holds answers up, and the broker must hear from its client meanwhile.
            if verdict == "ping" or now >= self._sent_at + self._keepalive_s:
                self._ping()

    def _ping(self) -> None:
        if not (self._leaving or self._awaited):
            self._ask(PINGREQ)
