"""The one driver under every role. It opens the store and the link, and feeds what arrives to the role's parts."""

import asyncio
import contextlib
import math
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from hushmatch.agents.config.base import AgentConfig
from hushmatch.agents.errors import ConfigError, StorageError
from hushmatch.agents.runtime import renewal
from hushmatch.agents.runtime.agent_log import AgentLog
from hushmatch.agents.runtime.calls.call import Failed
from hushmatch.agents.runtime.disk import DiskWatch
from hushmatch.agents.runtime.host import Host
from hushmatch.agents.runtime.ledger import Ledger
from hushmatch.agents.runtime.life import Life
from hushmatch.agents.runtime.post import Mailbox, Sender
from hushmatch.agents.runtime.tracebacks import Tracebacks
from hushmatch.agents.runtime.turns import Turns
from hushmatch.agents.runtime.wiring import MessageHandler, Parts, Services, Wiring
from hushmatch.protocol import fragments
from hushmatch.protocol.connection import Connection
from hushmatch.protocol.envelope import FIRST_BYTE
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.gate import Gate
from hushmatch.protocol.messages import Chunk, Echo, Message
from hushmatch.protocol.output import Output
from hushmatch.protocol.records import Record, Urgency
from hushmatch.protocol.revocations import REVOCATIONS
from hushmatch.protocol.topics import WILL
from hushmatch.protocol.transfers.core import Transfers

ENVELOPE_STARTS = FIRST_BYTE, fragments.FIRST_BYTE
LEAVE_S = 2.0
HUB_PATIENCE_S = 2.0  # An agent that can work without the hub waits this long for it, unless it is refused sooner.
SAVE_CLOCK_EVERY_S = 600.0


class Owner(NamedTuple):
    site_key: bytes
    zone: str
    role: str
    name: str


OWNER = Record("agent", "owner", Owner)


class Driver[P: Parts]:
    """One run of an agent. Making it opens the store, and has `assemble` build the role's parts from what is there."""

    def __init__(self, config: AgentConfig, host: Host, assemble: Callable[[Services], P]) -> None:
        self._config, self._topics, codec = config, config.topics(), config.identity.codec(host.token)
        name, self._probe_topic = config.name, self._topics.probe
        try:
            self._link = host.link(config.broker, self._topics)
        except OSError as error:
            raise ConfigError(f"{config.source}: broker: a certificate or password file is unusable: {error}") from None
        self._log, self._mailbox, self._gate = AgentLog(config.role, name), Mailbox(), Gate(codec)
        self._settled = asyncio.Event()
        self.life = life = Life(name, self._halted)
        store = host.store(config.store)
        try:
            self._out = out = Output(store, config.broker.max_payload_bytes, host.token)
            self.sender = Sender(self._link, self._topics, codec, out)
            self._turns = Turns(self._act, life, store, out, self.sender, self._log)
            self._connection = Connection(name, config.identity.sign_seed + name.encode(), host.token(8), out)
            self._transfers = transfers = Transfers(self._connection, out)
            self.services = Services(
                host,
                codec,
                store,
                out,
                self._turns,
                life,
                self._connection,
                transfers,
                Ledger(store, host),
                host.workers(life.spawn),
                Tracebacks(config.store, out),
                host.noise(),
                partial(self.on_message, direct=True),
            )
            self.services.workers.on_trouble = self._report
            self._claim_store()
            if revocations := store.load(REVOCATIONS):
                codec.revoke(revocations)
            self.parts = assemble(self.services)
            self.services.ledger.clock.save()
            store.commit()
        except BaseException:
            store.close()
            raise
        self._clock_saved_at = self._turns.now
        self._renewal = renewal.Renewal(config, self._link.publish, out)
        self._wiring = self.parts.wiring + Wiring(
            handlers=[(Chunk, transfers.on_chunk), (Echo, transfers.on_echo)],
            connected=[transfers.connected, self._renewal.connected],
            echoed=[transfers.uploads.uplink.echoed],
            tick=[transfers.tick, self._renewal.tick, DiskWatch(config.store.parent, out).tick],
        )
        self.handlers: defaultdict[type[Message], list[MessageHandler]] = defaultdict(list)
        for message, handler in self._wiring.handlers:
            self.handlers[message].append(handler)
        if self._wiring.number:
            [self.sender.number] = self._wiring.number
        if self._wiring.carry:
            [self.sender.carry] = self._wiring.carry
        self._self_reliant = not config.broker.connect_timeout_s or any(can() for can in self._wiring.self_reliant)

    # Starting and stopping

    async def start(self, wait: bool = True) -> None:
        """Return once the link is known to deliver, or the agent can do without it."""
        self.life.running, self._self_reliant = True, self._self_reliant or not wait
        patience_s = min(self._config.broker.connect_timeout_s, HUB_PATIENCE_S if self._self_reliant else 1e9) * wait
        try:
            for opening in self._wiring.opening:
                await opening()
            self.life.spawn(self._link.run(self._topics.subscriptions, self, self._topics.will))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(patience_s):
                    await self._settled.wait()
            self.life.check()
            if not (self._connection.has_worked or self._self_reliant) and (outage := self._connection.outage()):
                raise outage
        except BaseException:
            await self._close()
            raise

    async def drain(self, most_s: float) -> None:
        """Take no new work, and wait for what users' code has in hand. `stop` then waits for nothing more of it."""
        life, loop = self.life, self._turns.loop
        life.draining, until = True, loop.time() + most_s
        if life.running:
            for drain in self._wiring.drain:
                drain(loop.time())
            if any(working(loop.time()) for working in self._wiring.working):
                self._out.note("is finishing its work, for up to %g s; a second signal stops it", most_s)
            self._turns.run()
        while life.running and (now := loop.time()) < until and any(working(now) for working in self._wiring.working):
            await asyncio.sleep(0.02)

    async def stop(self) -> None:
        """Give work under way a moment to finish, then close."""
        life, loop, wiring = self.life, self._turns.loop, self._wiring
        busy_parts = [*wiring.busy, *(() if life.draining else wiring.working)]
        try:
            life.leaving, until = True, loop.time() + LEAVE_S
            if life.running:
                for leave in (*(() if life.draining else wiring.drain), *wiring.leave):
                    leave(loop.time())
                self._turns.run()
            while (
                life.running and (self._self_reliant or not self._connection.problem) and (now := loop.time()) < until
            ):
                if not any(busy(now) for busy in busy_parts):
                    break
                await asyncio.sleep(0.01)
            self._turns.run()  # Work that has only just ended may have an answer to send.
        finally:
            await self._close()

    async def _close(self) -> None:
        self.life.leaving = True
        try:
            if self.life.running:
                for closing in self._wiring.closing:
                    closing(self._turns.loop.time())
                self.services.ledger.clock.save(Urgency.SYNCED)
                self._turns.flush()
            self.life.halt()
            await self.life.ended()
        finally:
            self.life.halt()
            self.services.store.close()

    def _halted(self, cause: BaseException) -> bool:
        self._settled.set()
        self._turns.cancel_timer()
        self._turns.write_log()
        if self.life.error:
            self._log.stopped(cause)
        told = [abort(cause) for abort in self._wiring.abort]
        self.services.workers.close()
        return any(told)

    def _report(self, what: str, failure: Failed) -> None:
        self.services.tracebacks.report(what, failure)
        self._turns.soon()

    def _claim_store(self) -> None:
        store, topics = self.services.store, self._topics
        me = Owner(self.services.codec.site_key, topics.zone, topics.role, topics.name)
        if (owner := store.load(OWNER)) is None:
            store.save(OWNER, me)
            self._out.note("starts afresh, with the new store %s", store.path.name)
        elif owner != me:
            whose = f"the {owner.role} {owner.name} of {'this' if owner.site_key == me.site_key else 'another'} site"
            raise StorageError(f"{store.path} belongs to {whose}; set another `store` in the config")

    # The link's callbacks

    def on_link_up(self) -> None:
        self._connection.link_up(self._turns.loop.time())
        self._turns.soon()

    def on_link_down(self, cause: str) -> None:
        self._connection.link_down(cause, self._self_reliant or math.isinf(self._config.broker.connect_timeout_s))
        if self._self_reliant:
            self._settled.set()
        self._turns.soon()

    def on_message(self, topic: str, payload: bytes, direct: bool = False) -> None:
        if not self._turns.storage_problem and self._mailbox.add(topic, payload, direct):
            self._turns.soon()
        else:
            self._out.counters["dropped_overflow"] += 1

    # The role's part of a turn

    def _act(self, now: float) -> None:
        wiring, turns = self._wiring, self._turns
        if turns.storage_problem:
            for stalled in wiring.stalled:
                stalled(now)
            return
        for topic, raw, direct in self._mailbox.one_turns_worth():
            if not direct:
                self._connection.heard_at = now
            if topic == self._probe_topic and raw[:1] not in ENVELOPE_STARTS and not direct:
                self._take_probe(raw, now)
            elif raw == WILL and not direct:
                for will in wiring.wills:
                    will(topic.rpartition("/")[2], now)
            else:
                self._take_envelope(topic, raw, direct, now)
        if turns.tick_due:
            turns.tick_due = False
            self._tick(now)
        for step in wiring.step:
            step(now)
        if self._transfers.step(now) or self._mailbox:
            turns.soon()

    def _tick(self, now: float) -> None:
        self._connection.tick(now)
        if now - self._clock_saved_at >= SAVE_CLOCK_EVERY_S - 1e-6:
            self._clock_saved_at = now
            self.services.ledger.clock.save(Urgency.WRITTEN)
        self._out.wake_at(self._clock_saved_at + SAVE_CLOCK_EVERY_S)
        for tick in self._wiring.tick:
            tick(now)

    def _take_envelope(self, topic: str, raw: bytes, direct: bool, now: float) -> None:
        wiring, counters = self._wiring, self._out.counters
        for hears in wiring.hears:
            if not hears(topic):
                return
        try:
            if (envelope := self._gate.open(topic, raw, now)) is None:
                return
            envelope.direct = direct
            counters["envelopes_in"] += 1
            counters["bytes_in"] += len(envelope.raw)
            if self.services.codec.is_revoked(envelope.sender):
                for answer in wiring.from_revoked:
                    answer(envelope)
                raise Violation("revoked", f"{envelope.sender.name} is revoked")
            if envelope.stamp:
                self._transfers.heard(envelope)
            for admit in wiring.admit:
                if not admit(envelope):
                    return
            for message in envelope.messages:
                for handler in self.handlers[type(message)]:
                    handler(envelope, message)
        except Violation as violation:
            self._out.dropped(topic.rpartition("/")[2], violation)
            for unreadable in wiring.unreadable:
                unreadable(violation)

    def _take_probe(self, probe: bytes, now: float) -> None:
        if probe.startswith(renewal.FIRST_BYTES):
            return self._renewal.take(probe)
        was_down = self._connection.problem
        if (sent_at := self._connection.take(probe, now)) is None:
            return
        if was_down:
            self._settled.set()
            self._out.wake_at(now)
            for connected in self._wiring.connected:
                connected(now)
        for echoed in self._wiring.echoed:
            echoed(sent_at, now)
