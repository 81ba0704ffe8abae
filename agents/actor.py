"""The runtime that all roles share.

An actor works in turns. A turn takes what is in the mailbox, lets the role act, commits the store, and only then
sends. So nothing is ever sent that a crash could make the actor forget, and one write serves a whole batch.
"""

import asyncio
import logging
import math
from collections import Counter, deque
from collections.abc import Callable, Coroutine
from typing import Any, ClassVar, Generic, Self, TypeVar, cast

from hushmatch.agents.config import AgentConfig
from hushmatch.agents.config_file import ConfigSource, load_config
from hushmatch.agents.errors import BrokerUnreachable, ConfigError, IdentityInUse, Stopped, StorageError
from hushmatch.agents.gate import Gate
from hushmatch.agents.host import Host
from hushmatch.agents.ledger import Ledger
from hushmatch.agents.probes import Probes
from hushmatch.agents.store import Urgency
from hushmatch.protocol import transfer
from hushmatch.protocol.envelope import Envelope, Peer
from hushmatch.protocol.errors import HushmatchError, Violation
from hushmatch.protocol.messages import Fetch, Message
from hushmatch.protocol.values import Role

C = TypeVar("C", bound=AgentConfig)

MAILBOX_MESSAGES, MAILBOX_BYTES = 8192, 128 * 2**20
MESSAGES_PER_TURN = 256
ENVELOPE_BYTES = 2**20  # messages to one peer share an envelope until their payloads pass this
RETRY_S = 0.25
DRAIN_S = 2.0
WARN_EVERY_S = 10.0
SAVE_CLOCK_EVERY_S = 600.0


class Actor(Generic[C]):
    """A role defines `on_<message>` methods, and overrides the hooks from `restore` down."""

    role: ClassVar[Role]

    def __init__(self, config: ConfigSource, *, host: Host | None = None) -> None:
        self.config = cast(C, load_config(config, self.role))
        self.host = host or Host()
        self.codec = self.config.identity.codec()
        self.topics = self.config.topics()
        self.name = self.topics.name
        self.counters: Counter[str] = Counter()
        self.error: BaseException | None = None
        self.log = logging.LoggerAdapter(logging.getLogger(f"hushmatch.{self.role}"), {"agent": self.name})
        self.running = self.leaving = False

    # Life

    async def __aenter__(self) -> Self:
        if self.running:
            raise IdentityInUse(f"{self.name} is already running")
        self._prepare()
        self._life = asyncio.create_task(self._live(), name=f"hushmatch {self.name}")
        try:
            timeout_s = min(self.config.broker.connect_timeout_s, 1e9)
            await asyncio.wait([self._ready, self._life], timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED)
            self.check_running()
            if not self._ready.done():
                raise BrokerUnreachable(f"{self.name} cannot reach its broker: {self.link_problem}")
        except BaseException:
            await self._close()
            raise
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self.leaving = True
            if self.running:
                self.leave()
                self._turn()
            until = self.loop.time() + DRAIN_S
            while self.running and self.busy() and not self.link_problem and self.loop.time() < until:
                await asyncio.sleep(0.01)
        finally:
            await self._close()
        if self.error and not self._error_seen and error is None:
            raise self.error

    async def stopped(self) -> None:
        """Wait for as long as the agent runs, and raise whatever stops it."""
        await asyncio.wait([self._life])
        if self.error:
            self.check_running()

    def check_running(self) -> None:
        if self.error:
            self._error_seen = True
            raise self.error
        if not self.running:
            raise Stopped(f"{self.name} is not running; use it inside `async with`")

    def fail(self, error: BaseException) -> None:
        """Stop for good. Callers get `error`."""
        if self.running:
            self.log.error(
                "%s stopped: %s", self.name, error, exc_info=None if isinstance(error, HushmatchError) else error
            )
            self.error = error
            self._halt()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Start a task that ends with the agent. If it raises, the agent stops."""
        return self._group.create_task(work)

    def _prepare(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.now = self.loop.time()
        try:
            self._link = self.host.link(self.config.broker, self.topics)
        except OSError as error:
            raise ConfigError(
                f"{self.config.source}: broker: a certificate or password file is unusable: {error}"
            ) from None
        self.store = self.host.store(self.config.store)
        self.workers, self.noise = self.host.workers(), self.host.noise()
        self.link_problem: str | None = "no answer yet"
        self.storage_problem: StorageError | None = None
        self.steady_since = -math.inf  # when the link last came back, if it has ever been away
        self._gate, self._probes = Gate(self.codec), Probes(self.config.identity.sign_seed, self.host.token(8))
        self._handlers = {name[3:]: getattr(self, name) for name in dir(type(self)) if name.startswith("on_")}
        self._mailbox: deque[tuple[str, bytes]] = deque()
        self._mailbox_bytes = 0
        self._outbox: dict[Peer, list[tuple[Message, int]]] = {}
        self._signed_outbox: list[tuple[str, bytes]] = []
        self._after: list[Callable[[], None]] = []
        self._warned: dict[str, float] = {}
        self._ready: asyncio.Future[None] = self.loop.create_future()
        self._stop = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._tick_at, self._clock_saved_at = math.inf, self.now
        self._scheduled = self._tick_due = self._connected = self._error_seen = self.leaving = False
        self.error = None
        try:
            self._claim_store()
            self.ledger = Ledger(self.store, self.host)
            if revocations := self.store.get("agent", "revocations"):
                self.codec.revoke(revocations)
            self.restore()
            self.store.commit()
        except BaseException:
            self.store.close()
            raise
        self.running = True

    def _claim_store(self) -> None:
        me = [self.codec.site_key, self.topics.zone, self.role, self.name]
        if (owner := self.store.get("agent", "owner")) is None:
            self.store.put("agent", "owner", me)
        elif owner != me:
            whose = f"the {owner[2]} {owner[3]} of {'this' if owner[0] == me[0] else 'another'} site"
            raise StorageError(f"{self.store.path} belongs to {whose}; set another `store` in the config")

    async def _live(self) -> None:
        try:
            async with asyncio.TaskGroup() as self._group:
                self.spawn(self._link.run(self.topics.subscriptions, self))
                await self._stop.wait()
                raise _Halt
        except* _Halt:
            pass
        except* Exception as errors:
            self.fail(errors.exceptions[0])
        finally:
            self._halt()

    def _halt(self) -> None:
        if self.running:
            self.running = False
            self._stop.set()
            if self._timer:
                self._timer.cancel()
            self.workers.close()
            self._error_seen |= self.abort(self.error or Stopped(f"{self.name} was stopped"))

    async def _close(self) -> None:
        try:
            if self.running:
                self.ledger.clock.save(Urgency.SYNCED)
                self._flush()
            self._halt()
            await asyncio.wait([self._life])
        finally:
            self._halt()
            self.store.close()

    # The link's callbacks

    def on_link_up(self) -> None:
        self._connected = True
        self.link_problem = "it took the connection but delivers nothing; check its access rules and the topic prefix"
        self.probe()
        self.tick_in(RETRY_S)

    def on_link_down(self, cause: str) -> None:
        self.now = self.loop.time()
        if self.link_problem is None:
            self.warn("link", "lost its broker, and is reconnecting: %s", cause)
        elif math.isinf(self.config.broker.connect_timeout_s):
            self.warn("link", "cannot reach its broker yet, and keeps trying: %s", cause)
        self._connected, self.link_problem = False, cause

    def on_message(self, topic: str, payload: bytes) -> None:
        if len(self._mailbox) >= MAILBOX_MESSAGES or self._mailbox_bytes > MAILBOX_BYTES or self.storage_problem:
            self.counters["dropped_overflow"] += 1
            return
        self._mailbox.append((topic, payload))
        self._mailbox_bytes += len(payload)
        self.wake()

    # Turns

    def wake(self) -> None:
        """Have a turn soon."""
        if not self._scheduled:
            self._scheduled = True
            self.loop.call_soon(self._turn)

    def tick_in(self, delay_s: float) -> None:
        """Have `tick` called within this time."""
        if self.running and (at := self.loop.time() + delay_s) < self._tick_at:
            if self._timer:
                self._timer.cancel()
            self._tick_at, self._timer = at, self.loop.call_at(at, self._on_timer)

    def _on_timer(self) -> None:
        self._tick_at, self._tick_due = math.inf, True
        self.wake()

    def _turn(self) -> None:
        self._scheduled = False
        if not self.running:
            return
        self.now = self.loop.time()
        try:
            if not self.storage_problem:
                for _ in range(min(len(self._mailbox), MESSAGES_PER_TURN)):
                    self._take(*self._mailbox.popleft())
                if self._tick_due:
                    self._tick()
                self.step()
            else:
                self.stalled()
            self._flush()
        except Exception as error:
            self.fail(error)
        if self._mailbox and not self.storage_problem:
            self.wake()

    def _tick(self) -> None:
        self._tick_due = False
        if self.link_problem and self._connected:
            self.probe()
            self.tick_in(RETRY_S)
        if self.now - self._clock_saved_at > SAVE_CLOCK_EVERY_S:
            self._clock_saved_at = self.now
            self.ledger.clock.save(Urgency.WRITTEN)
        self.tick()

    def _take(self, topic: str, raw: bytes) -> None:
        self._mailbox_bytes -= len(raw)
        if topic == self.topics.probe:
            return self._take_probe(raw)
        try:
            envelope = self._gate.open(topic, raw, self.now)
            self.counters["envelopes_in"] += 1
            self.counters["bytes_in"] += len(raw)
            if self.admit(envelope):
                for message in envelope.messages:
                    if handler := self._handlers.get(type(message).__name__.lower()):
                        handler(envelope, message)
        except Violation as violation:
            self.refuse(topic.rpartition("/")[2], violation)

    def _take_probe(self, probe: bytes) -> None:
        meaning, number = self._probes.read(probe)
        if meaning == "twin" and self._ready.done():
            self._link.publish(self.topics.probe, self._probes.refusal(probe))
        elif meaning == "taken":
            raise IdentityInUse(f"{self.name} is already running elsewhere; stop it, or enroll another agent")
        elif meaning == "echo" and self._connected:
            if self.link_problem:
                self.link_problem = None
                if self._ready.done():
                    self.steady_since = self.now
                    self.counters["reconnections"] += 1
                else:
                    self._ready.set_result(None)
                self.connected()
            self.echoed(number)

    def _flush(self) -> None:
        while self.running:
            if self.store.urgency:
                try:
                    self.store.commit()
                except StorageError as error:
                    self.warn("store", "sends nothing until it can write again: %s", error)
                    self.storage_problem = error
                    return self.tick_in(RETRY_S)
                if self.storage_problem:
                    self.storage_problem = None
                    self.tick_in(0)
            self._send_all()
            if not self._after:
                return
            callbacks, self._after = self._after, []
            for callback in callbacks:
                callback()

    def _send_all(self) -> None:
        signed, self._signed_outbox = self._signed_outbox, []
        for recipient, raw in signed:
            self._publish(recipient, raw)
        outbox, self._outbox = self._outbox, {}
        for peer, queued in outbox.items():
            batch: list[Message] = []
            batch_bytes = 0
            for message, size in queued:
                if batch and batch_bytes + size > ENVELOPE_BYTES:
                    self._publish(peer.name, self.codec.seal(peer, batch, *self.stamp(peer)))
                    batch, batch_bytes = [], 0
                batch.append(message)
                batch_bytes += size
            self._publish(peer.name, self.codec.seal(peer, batch, *self.stamp(peer)))

    def _publish(self, recipient: str, raw: bytes) -> None:
        self.counters["envelopes_out"] += 1
        self.counters["bytes_out"] += len(raw)
        self._link.publish(self.topics.to(recipient), raw)

    # For roles to call

    def send(self, peer: Peer, message: Message, payload_bytes: int = 256) -> None:
        """Queue a sealed message. It leaves at the end of the turn, after the store has committed."""
        self._outbox.setdefault(peer, []).append((message, payload_bytes))

    def send_chunks(self, peer: Peer, fetch: Fetch, data: bytes) -> None:
        for chunk in transfer.chunks(fetch, data):
            self.send(peer, chunk, ENVELOPE_BYTES)

    def send_signed(self, recipient: str, envelope: bytes) -> None:
        self._signed_outbox.append((recipient, envelope))

    def once_stored(self, callback: Callable[[], None]) -> None:
        self._after.append(callback)

    async def stored(self) -> None:
        """Commit now, and wait for as long as the store cannot be written."""
        self.check_running()
        if self.store.urgency is Urgency.SYNCED:
            self._flush()
        while self.storage_problem:
            await asyncio.sleep(RETRY_S)
            self.check_running()

    def commit_or_fail(self) -> None:
        """Commit now, for a step that can neither wait nor be undone. A restart resumes from before it."""
        try:
            self.store.commit()
        except StorageError as error:
            self.fail(error)
        self.check_running()
        self.wake()

    def probe(self) -> int:
        """Send a message to oneself. `echoed` is called with the number returned here when it comes back."""
        self._link.publish(self.topics.probe, self._probes.make(starting=not self._ready.done()))
        return self._probes.sent

    def warn(self, subject: str, message: str, *values: object) -> None:
        """Log a warning, but not about one subject over and over."""
        if self.now - self._warned.get(subject, -math.inf) >= WARN_EVERY_S:
            if len(self._warned) >= 1000:
                self._warned = {s: at for s, at in self._warned.items() if self.now - at < WARN_EVERY_S}
            if len(self._warned) < 1000:
                self._warned[subject] = self.now
                self.log.warning("%s " + message, self.name, *values)

    def refuse(self, sender: str, violation: Violation) -> None:
        self.counters[f"dropped_{violation.code}"] += 1
        self.warn(f"{violation.code} {sender[:40]}", "dropped a message from %a: %s", sender[:40], violation)

    def take_revocations(self, signed: bytes) -> bool:
        if news := self.codec.revoke(signed):
            self.store.put("agent", "revocations", signed)
        return news

    # For roles to override

    def restore(self) -> None:
        """Build the role's state from its store."""

    def connected(self) -> None:
        """The link has come up, and is known to deliver."""

    def echoed(self, number: int) -> None:
        """A probe came back."""

    def admit(self, envelope: Envelope) -> bool:
        """Whether to handle an authenticated envelope."""
        if self.codec.is_revoked(envelope.sender):
            raise Violation("revoked", f"{envelope.sender.name} is revoked")
        return True

    def stamp(self, peer: Peer) -> tuple[int, int]:
        """The session and serial number of the next envelope to a peer."""
        return 0, 0

    def tick(self) -> None:
        """Act on the passing of time, and ask for the next tick."""

    def step(self) -> None:
        """Act on all that this turn brought."""

    def stalled(self) -> None:
        """A turn in which nothing can be done, because the store cannot be written."""

    def leave(self) -> None:
        """Begin a clean shutdown."""

    def busy(self) -> bool:
        """Whether a clean shutdown should wait a moment longer."""
        return False

    def abort(self, error: BaseException) -> bool:
        """Give `error` to all who wait on this agent, and say whether there were any."""
        return False


class _Halt(Exception):
    """Ends the task group."""
