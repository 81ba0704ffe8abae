"""Where an agent is examined: the kit's puppets play everyone else, and all that the subject sends is recorded."""

import asyncio
import contextlib
import secrets
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from hushmatch.agents.config.base import AgentConfig
from hushmatch.agents.config.file import load_config
from hushmatch.agents.site import Site
from hushmatch.broker.inbox import Inbox
from hushmatch.conformance.report import Failed, Report
from hushmatch.lab.testbed.wiretap import brief
from hushmatch.protocol import limits
from hushmatch.protocol.envelope import Codec, Envelope
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.fragments import Reassembly
from hushmatch.protocol.identity import Credential, Keys, Signer
from hushmatch.protocol.messages import Chunk, Echo, Heartbeat, Message
from hushmatch.protocol.offloading.messages import Parts
from hushmatch.protocol.routes import ROUTES
from hushmatch.protocol.topics import BROADCAST, COORDINATOR, VOTERS, WILL, Topics
from hushmatch.protocol.values import Role, pack

START_S = 20.0
ANSWER_S = 3.0
QUIET_S = 0.5
SHOWN_MESSAGES = 8


class Halted(Exception):
    """A failure leaves nothing more to test."""


@dataclass(frozen=True)
class Heard:
    to: str
    message: Message
    envelope: Envelope
    at: float


class Puppet:
    """It echoes as any agent must, unless it is `stalled`: then all that it is sent seems to be still on its way."""

    def __init__(self, stage: Stage, codec: Codec, topics: Topics) -> None:
        self.stage, self.codec, self.topics, self.name = stage, codec, topics, topics.name
        self.session = self.serial = self.echo = self._last_heard = 0
        self.stamp = self.first_stamp = 1 + secrets.randbits(48)
        self.stalled = False

    def seal(self, *messages: Message) -> bytes:
        self.serial, self.stamp = self.serial + bool(self.session), self.stamp + 1
        subject = self.stage.subject_as_peer(self.codec)
        return self.codec.seal(subject, messages, self.session, self.serial, self.stamp, self.echo)

    def send(self, *messages: Message, broadcast: bool = True) -> bytes:
        """Seal or sign for the subject, as the messages require, and publish."""
        signed = ROUTES[type(messages[0])].signed
        raw = self.codec.sign(messages[0]) if signed else self.seal(*messages)
        broadcast = broadcast and signed and self.topics.role in BROADCAST
        self.publish(raw, ", ".join(map(brief, messages)), BROADCAST[self.topics.role] if broadcast else None)
        return raw

    def publish(self, raw: bytes, what: str, to: str | None = None) -> None:
        self.stage.note(f"{self.name} -> subject: {what}")
        self.stage.inbox.publish(self.topics.to(to or self.stage.name), raw)

    def hear(self, envelope: Envelope) -> None:
        self._last_heard = envelope.stamp
        if not self.stalled:
            self.catch_up()
            if len(envelope.raw) >= limits.UNECHOED_BYTES or any(map(_wants_an_echo, envelope.messages)):
                self.send(Echo(wanted=False, trip_us=0))

    def catch_up(self) -> None:
        self.stalled, self.echo = False, self._last_heard


def _wants_an_echo(message: Message) -> bool:
    if isinstance(message, Chunk | Parts):
        return len(message.data) > limits.PROMPT_BYTES
    return isinstance(message, Echo) and message.wanted


class Stage:
    def __init__(self, site: Site, subject: AgentConfig, inbox: Inbox, report: Report) -> None:
        self.site, self.subject, self.inbox, self.report = site, subject, inbox, report
        self._topics = subject.topics()
        self.role, self.name = subject.role, self._topics.name
        self.heard: list[Heard] = []
        self.on_heard: list[Callable[[Heard], None]] = []
        self.loop = asyncio.get_running_loop()
        self.patience_s = START_S
        self.gone = False
        self.puppets: dict[str, Puppet] = {}
        self.published = 0  # This counts all that the subject publishes, probes too.
        self.will_came = asyncio.Event()
        self._reassembly = Reassembly()
        self._recent: deque[str] = deque(maxlen=SHOWN_MESSAGES)
        self._readers: dict[str, Codec] = {}
        self._news = asyncio.Event()

    def puppet(self, role: Role, name: str | None = None) -> Puppet:
        if not (path := self.site.path(name or role)).exists():
            self.site.enroll(role, [name or role])
        config = load_config(path)
        puppet = self.puppets[name or role] = Puppet(self, config.identity.codec(), config.topics())
        self._readers[puppet.name] = puppet.codec
        if role in VOTERS:
            self._readers[BROADCAST[COORDINATOR[role]]] = puppet.codec
        return puppet

    def impostor(self, role: Role, name: str) -> Puppet:
        """An agent that is right in every way, but whose credential another site signed."""
        keys, other_site, zone = Keys(), Signer(bytes(range(32))), self.subject.topics().zone
        claims = Credential(zone=zone, name=name, role=role, owner=name, sign_key=keys.sign_key, box_key=keys.box_key)
        codec = Codec(keys, claims.issue(other_site), other_site.public)
        codec.site_key = self.subject.identity.site_key  # It must still be able to seal for the subject.
        self._readers.setdefault(name, codec)
        return Puppet(self, codec, Topics(self.subject.broker.prefix, zone, role, name))

    def subject_as_peer(self, codec: Codec) -> Any:
        return codec.peer(self.subject.identity.credential)

    def subject_exited(self, *_: object) -> None:
        self.gone = True
        self._news.set()

    def note(self, line: str) -> None:
        self._recent.append(line[:400])

    async def listen(self) -> None:
        topics = self._topics
        while True:
            topic, payload = await self.inbox.messages.get()
            _, to, _, sender = topic.rsplit("/", 3)
            self.published += sender == self.name
            if payload == WILL and topic == topics.to(COORDINATOR.get(self.role, "")):
                self.will_came.set()
            elif sender == self.name:
                if topic != topics.probe:
                    self._take(topic, to, payload)
            elif sender not in self._readers and self.subject.identity.credential in payload[:600]:
                self._take(topic, to, payload)

    def _take(self, topic: str, to: str, payload: bytes) -> None:
        with self.checking("LNK-3"):
            most = self.subject.broker.max_payload_bytes
            require(len(payload) <= most, f"it published {len(payload):,} bytes on {topic}, and the limit is {most:,}")
        try:
            if topic != self._topics.to(to) or to not in self._readers:
                raise Violation("topic", f"{topic} is not one of its topics, or names nobody")
            if (raw := self._reassembly.take(topic, payload)) is None:
                return
            envelope = self._readers[to].open(raw)
            if envelope.sender.name != self.name:
                raise Violation("credential", "it is not the subject's")
        except Violation as violation:
            shown = [*self._recent, f"subject -> {to}: {payload[:200].hex()}"]
            return self.report.failed("ENV-1", f"on {topic}: {violation}", shown)
        self.report.passed("ENV-1")
        if not all(isinstance(message, Heartbeat) for message in envelope.messages):
            self.note(f"subject -> {to}: {', '.join(map(brief, envelope.messages))}")
        for message in envelope.messages:
            self.heard.append(heard := Heard(to, message, envelope, self.loop.time()))
            for callback in list(self.on_heard):
                callback(heard)
        if envelope.stamp and to in self.puppets:
            self.puppets[to].hear(envelope)
        self._news.set()

    @contextlib.contextmanager
    def checking(self, id: str, vital: bool = False) -> Iterator[None]:
        """Judge one requirement. If a vital one fails, the run cannot go on."""
        try:
            yield
        except (Failed, Violation) as failure:
            self.report.failed(id, str(failure), self._recent)
            if vital:
                raise Halted from None
        else:
            self.report.passed(id)

    def mark(self) -> int:
        return len(self.heard)

    def since[M: Message](
        self, mark: int, kind: type[M], where: Callable[[M], object] = lambda message: True, to: str | None = None
    ) -> list[M]:
        found = (h.message for h in self.heard[mark:] if isinstance(h.message, kind) and to in (None, h.to))
        return [message for message in found if where(message)]

    async def expect[M: Message](
        self,
        mark: int,
        kind: type[M],
        what: str,
        where: Callable[[M], object] = lambda message: True,
        *,
        to: str | None = None,
        within_s: float = 0,
    ) -> M:
        """The first such message since the mark."""
        within_s = within_s or self.patience_s
        try:
            async with asyncio.timeout(within_s):
                while not (found := self.since(mark, kind, where, to)):
                    require(not self.gone, f"expected {what}, but the subject has exited")
                    self._news.clear()
                    await self._news.wait()
        except TimeoutError:
            raise Failed(f"expected {what} within {within_s:g} s") from None
        self.patience_s = ANSWER_S
        return found[0]

    async def comes[M: Message](self, mark: int, kind: type[M], where: Callable[[M], object]) -> bool:
        with contextlib.suppress(Failed):
            await self.expect(mark, kind, kind.__name__, where)
            return True
        return False

    async def forbid[M: Message](
        self, mark: int, kind: type[M], what: str, where: Callable[[M], object] = lambda message: True
    ) -> None:
        await asyncio.sleep(QUIET_S)
        if self.since(mark, kind, where):
            raise Failed(f"it sent {kind.__name__} {what}")

    def envelope_of(self, message: Message) -> Envelope:
        return next(heard.envelope for heard in reversed(self.heard) if heard.message is message)


def require(holds: object, problem: str) -> None:
    if not holds:
        raise Failed(problem)


def garbage(valid: bytes) -> Mapping[str, bytes]:
    """Things that a hostile or broken peer might publish, given one envelope that is valid."""
    return {
        "nothing": b"",
        "text": b"hello",
        "an envelope cut short": valid[:-7],
        "an envelope with one bit flipped": valid[:-1] + bytes([valid[-1] ^ 1]),
        "an envelope of version 99": b"\x94\x63" + valid[2:],
        "arrays nested 2,000 deep": b"\x94" + b"\x91" * 2000 + b"\xc0" * 4,
        "an array that claims 4 billion items": b"\x94\xdd\xff\xff\xff\xff",
        "a fragment beyond its envelope's end": pack([limits.VERSION, bytes(8), 10, 8, bytes(8)]),
        "fields of the wrong types": b"\x94\x01\xc0\x80\x2a",
    }
