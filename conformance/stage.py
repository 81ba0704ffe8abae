"""Where an agent is examined: the kit's puppets play everyone else, and all that the subject sends is recorded."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from hushmatch.agents.config.base import AgentConfig
from hushmatch.agents.config.file import load_config
from hushmatch.agents.site import Site
from hushmatch.broker.inbox import Inbox
from hushmatch.conformance.report import Failed, Report
from hushmatch.lab.testbed.wiretap import brief
from hushmatch.protocol.envelope import Codec, Envelope
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.identity import Credential, Keys, Signer
from hushmatch.protocol.messages import Heartbeat, Message
from hushmatch.protocol.routes import ROUTES
from hushmatch.protocol.topics import BROADCAST, COORDINATOR, VOTERS, Topics
from hushmatch.protocol.values import Role

M = TypeVar("M", bound=Message)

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
    def __init__(self, stage: "Stage", codec: Codec, topics: Topics) -> None:
        self.stage, self.codec, self.topics, self.name = stage, codec, topics, topics.name
        self.session = self.serial = 0

    def send(self, *messages: Message, broadcast: bool = True) -> bytes:
        """Seal or sign for the subject, as the messages require, and publish."""
        if signed := ROUTES[type(messages[0])].signed:
            raw = self.codec.sign(messages[0])
        else:
            self.serial += bool(self.session)
            raw = self.codec.seal(self.stage.subject_as_peer(self.codec), messages, self.session, self.serial)
        broadcast = broadcast and signed and self.topics.role in BROADCAST
        self.publish(raw, ", ".join(map(brief, messages)), BROADCAST[self.topics.role] if broadcast else None)
        return raw

    def publish(self, raw: bytes, what: str, to: str | None = None) -> None:
        self.stage.note(f"{self.name} -> subject: {what}")
        self.stage.inbox.publish(self.topics.to(to or self.stage.name), raw)


class Stage:
    def __init__(self, site: Site, subject: AgentConfig, inbox: Inbox, report: Report) -> None:
        self.site, self.subject, self.inbox, self.report = site, subject, inbox, report
        self.role, self.name = subject.role, subject.topics().name
        self.heard: list[Heard] = []
        self.on_heard: list[Callable[[Heard], None]] = []
        self.loop = asyncio.get_running_loop()
        self.patience_s = START_S
        self.gone = False
        self._recent: deque[str] = deque(maxlen=SHOWN_MESSAGES)
        self._readers: dict[str, Codec] = {}
        self._news = asyncio.Event()

    def puppet(self, role: Role, name: str | None = None) -> Puppet:
        if not (path := self.site.path(name or role)).exists():
            self.site.enroll(role, [name or role])
        config = load_config(path)
        puppet = Puppet(self, config.identity.codec(), config.topics())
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
        topics = self.subject.topics()
        while True:
            topic, raw = await self.inbox.messages.get()
            _, to, role, sender = topic.rsplit("/", 3)
            if topic == topics.probe or (sender != self.name and self.subject.identity.credential not in raw[:600]):
                continue
            if sender != self.name and sender in self._readers:  # A puppet is passing the subject's credential on.
                continue
            try:
                if topic != topics.to(to) or to not in self._readers:
                    raise Violation("topic", f"{topic} is not one of its topics, or names nobody")
                envelope = self._readers[to].open(raw)
                if envelope.sender.name != self.name or role != self.role:
                    raise Violation("credential", "it is not the subject's")
            except Violation as violation:
                self.report.failed(
                    "ENV-1", f"on {topic}: {violation}", [*self._recent, f"subject -> {to}: {raw[:200].hex()}"]
                )
                continue
            self.report.passed("ENV-1")
            if not all(isinstance(message, Heartbeat) for message in envelope.messages):
                self.note(f"subject -> {to}: {', '.join(map(brief, envelope.messages))}")
            for message in envelope.messages:
                self.heard.append(heard := Heard(to, message, envelope, self.loop.time()))
                for callback in list(self.on_heard):
                    callback(heard)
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

    def since(
        self, mark: int, kind: type[M], where: Callable[[M], object] = lambda message: True, to: str | None = None
    ) -> list[M]:
        found = (h.message for h in self.heard[mark:] if isinstance(h.message, kind) and to in (None, h.to))
        return [message for message in found if where(message)]

    async def expect(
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

    async def forbid(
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
        "fields of the wrong types": b"\x94\x01\xc0\x80\x2a",
    }
