"""Reads what agents publish, with the keys of those they publish it to."""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from hushmatch.agents.config.base import AgentConfig
from hushmatch.broker.memory import MemoryBroker
from hushmatch.protocol.envelope import Codec, Envelope
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.messages import Message
from hushmatch.protocol.topics import BROADCAST, COORDINATOR, VOTERS, login_of


@dataclass(frozen=True, slots=True)
class Overheard:
    time_s: float
    sender: str
    recipient: str
    envelope: Envelope

    def __str__(self) -> str:
        return f"{self.sender} -> {self.recipient}: " + ", ".join(map(brief, self.envelope.messages))


class Wiretap:
    """Idle until `record` is called."""

    def __init__(self, broker: MemoryBroker | None = None) -> None:
        self.heard: list[Overheard] = []
        self._broker = broker
        self._codecs: dict[str, Codec] = {}

    def add(self, config: AgentConfig) -> None:
        codec = config.identity.codec()
        self._codecs[codec.me.name] = self._codecs[login_of(codec.me.name, codec.me.sign_key)] = codec
        if config.role in VOTERS:
            self._codecs[BROADCAST[COORDINATOR[config.role]]] = codec

    def record(self, wanted: Callable[[str, str], bool] = lambda sender, recipient: True) -> None:
        """Of the hub alone."""

        def tap(topic: str, payload: bytes) -> None:
            *_, recipient, _, sender = topic.split("/")
            if wanted(sender, recipient) and (overheard := self.open(topic, payload)):
                self.heard.append(overheard)

        assert self._broker
        self._broker.taps.append(tap)

    def open(self, topic: str, payload: bytes) -> Overheard | None:
        """None for probes, and for what no known key opens."""
        *_, recipient, _, _ = topic.split("/")
        try:
            envelope = (codec := self._codecs[recipient]).open(payload)
        except KeyError, Violation:
            return None
        recipient = recipient if recipient in BROADCAST.values() else codec.me.name
        return Overheard(asyncio.get_running_loop().time(), envelope.sender.name, recipient, envelope)

    def messages[M: Message](self, kind: type[M], sender: str | None = None) -> Iterator[M]:
        for overheard in self.heard:
            if sender in (None, overheard.sender):
                yield from (message for message in overheard.envelope.messages if isinstance(message, kind))


def brief(value: object) -> str:
    """A message on one short line."""
    if isinstance(value, bytes):
        return value.hex() if len(value) <= 4 else f"<{len(value)} bytes>" if len(value) > 32 else value[:4].hex() + "…"
    if isinstance(value, list):
        return "[" + ", ".join([*map(brief, value[:4]), *([f"… {len(value)} in all"] if len(value) > 4 else [])]) + "]"
    if hasattr(value, "model_fields_set"):
        return f"{type(value).__name__}({', '.join(f'{name}={brief(field)}' for name, field in vars(value).items())})"
    return repr(value)[:120]
