"""What every member is put through: joining, and for voters, right and wrong proposals."""

import asyncio
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hushmatch.conformance.link_checks import NUDGE, check_echoes, check_idling
from hushmatch.conformance.stage import QUIET_S, Heard, Stage, garbage, require
from hushmatch.protocol import limits
from hushmatch.protocol.hashing import NOTHING, digest
from hushmatch.protocol.identity import verify
from hushmatch.protocol.messages import (
    Ack,
    Call,
    Commit,
    Header,
    Heartbeat,
    Hello,
    KindTerms,
    Message,
    Notice,
    Proposal,
    Terms,
    Welcome,
)
from hushmatch.protocol.routes import ROUTES
from hushmatch.protocol.topics import COORDINATOR
from hushmatch.protocol.values import Model, pack

TERMS = Terms(
    bidding="", horizon=100_000, features=2, default=KindTerms(max_price=10**7, max_latency_ms=10_000), kinds={}
)
PACKED_NIL = b"\xc0"  # It is good msgpack, but not a plain value.


@dataclass
class Record:
    roster: Model
    body: Model
    outcome: bytes


class MemberScript:
    """The kit is the coordinator here."""

    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self.boss = stage.puppet(COORDINATOR[stage.role])
        self.session = 1 << 30
        self.round, self.head, self.last_commit, self.attempt = 0, NOTHING, b"", 0
        self._serials: dict[int, int] = {}
        self._last_envelope: object = None
        stage.on_heard.append(self._check_serial)

    async def run(self) -> None:
        await self.join()
        await self.asked_after()
        await self.market()
        await self.fork()

    async def market(self) -> None:
        raise NotImplementedError

    def welcome(self, nonce: bytes, session: int) -> Welcome:
        terms = TERMS if self.boss.name == "manager" else None
        return Welcome(nonce=nonce, version=limits.VERSION, session=session, time_ms=0, terms=terms, view=None)

    async def join(self) -> None:
        stage, boss = self.stage, self.boss
        with stage.checking("SES-1", vital=True):
            await stage.expect(0, Hello, "a Hello")
            hello = await stage.expect(stage.mark(), Hello, "the Hello again")
            require(limits.VERSION in hello.versions, f"it does not offer version {limits.VERSION}")
        subject = stage.subject_as_peer(boss.codec)
        with stage.checking("ENV-3", vital=True):
            stage.impostor(boss.topics.role, boss.name).send(self.welcome(hello.nonce, 1))
            await self._still_outside("after a Welcome from another site's coordinator")
        with stage.checking("ENV-2", vital=True):
            for what, raw in garbage(boss.codec.seal(subject, [self.welcome(hello.nonce, 2)])).items():
                boss.publish(raw, what)
            await self._still_outside("after malformed and forged envelopes")
        with stage.checking("SES-2", vital=True):
            boss.send(self.welcome(os.urandom(16), 3))
            await self._still_outside("after a Welcome with another nonce")
        await self._admit()
        with stage.checking("SES-4", vital=True):
            mark = stage.mark()
            boss.send(Notice(code="rejoin", session=self.session))
            await stage.expect(mark, Hello, "a new Hello")
        await self._admit()

    async def asked_after(self) -> None:
        stage = self.stage
        await check_echoes(self.boss)
        with stage.checking("SES-13"):
            await self._beats_at_once(NUDGE)

    async def _beats_at_once(self, asking: Message) -> None:
        """Heartbeats that were due anyway cannot pass for this many answers."""
        for _ in range(6):
            mark = self.stage.mark()
            self.boss.send(asking)
            await self.stage.expect(mark, Heartbeat, f"a Heartbeat in answer to the {type(asking).__name__}")

    async def _still_outside(self, when: str) -> None:
        await asyncio.sleep(QUIET_S / 2)
        await self.stage.expect(self.stage.mark(), Hello, f"it to go on saying Hello {when}")

    async def _admit(self) -> None:
        stage = self.stage
        self.session += 1
        self.joined_at = stage.mark()
        self.boss.send(self.welcome(stage.since(0, Hello)[-1].nonce, self.session))
        with stage.checking("SES-3", vital=True):
            await stage.expect(
                self.joined_at,
                Message,
                "an envelope in the new session",
                lambda m: stage.envelope_of(m).session == self.session,
            )

    def _check_serial(self, heard: Heard) -> None:
        envelope = heard.envelope
        if (
            heard.to == self.boss.name
            and not ROUTES[type(heard.message)].signed
            and envelope is not self._last_envelope
            and envelope.session > 3
        ):
            with self.stage.checking("SES-3"):
                require(1 << 30 < envelope.session <= self.session, f"nobody opened the session {envelope.session}")
                require(
                    envelope.serial > self._serials.get(envelope.session, 0),
                    f"the serial number {envelope.serial} is not new",
                )
            self._last_envelope, self._serials[envelope.session] = envelope, envelope.serial

    def header(self, record: Record) -> Header:
        self.attempt += 1
        roster, body = digest("roster", pack(record.roster)), digest("body", pack(record.body))
        return Header(
            round=self.round + 1,
            attempt=self.attempt,
            previous=self.head,
            roster=roster,
            body=body,
            outcome=record.outcome,
        )

    def signed_commit(self, header: Header) -> bytes:
        self.round, self.head, self.attempt = header.round, header.hash(), 0
        self.last_header, self.last_commit = header, self.boss.codec.sign(Commit(header=header))
        return self.last_commit

    def show_commit(self, header: Header) -> None:
        raise NotImplementedError

    async def fork(self) -> None:
        stage = self.stage
        with stage.checking("RND-6"):
            self.show_commit(self.last_header.model_copy(update={"attempt": 99}))
            await asyncio.sleep(2 * QUIET_S)
            mark = stage.mark()
            self.boss.send(Notice(code="rejoin", session=self.session))
            await asyncio.sleep(2 * QUIET_S)
            require(stage.mark() == mark, "it went on after two commits for one round")


class VoterScript(MemberScript):
    standing_type: type[Message]

    def show_commit(self, header: Header) -> None:
        self.boss.send(Commit(header=header), broadcast=self.boss.name == "manager")

    async def join(self) -> None:
        await super().join()
        stage = self.stage
        with stage.checking("SES-5", vital=True):
            await stage.expect(self.joined_at, self.standing_type, "its standing input")
            await asyncio.sleep(QUIET_S)
            mark = stage.mark()
            self.boss.send(Notice(code="resend", session=self.session))
            await stage.expect(mark, self.standing_type, "its standing input again")
        await check_idling(stage)
        with stage.checking("SES-6", vital=True):
            await stage.expect(self.joined_at, Heartbeat, "a Heartbeat")
            await self._beats_at_once(Call())

    async def roll_call(self) -> Heartbeat:
        """A heartbeat that is up to date with all that has been sent."""
        stage, mark = self.stage, self.stage.mark()
        self.boss.send(NUDGE)
        stamp = self.boss.stamp
        with stage.checking("SES-13", vital=True):
            return await stage.expect(
                mark,
                Heartbeat,
                "a Heartbeat that answers the nudge",
                lambda beat: stage.envelope_of(beat).echo >= stamp,
            )

    def proposal(self, header: Header, record: Record) -> Proposal:
        raise NotImplementedError

    def propose(self, record: Record, shown: Record | None = None) -> Proposal:
        """`shown` is sent under the record's header, in its place."""
        self.boss.send(proposal := self.proposal(self.header(record), shown or record))
        return proposal

    async def agreed(self, record: Record) -> Header:
        stage = self.stage
        with stage.checking("RND-1", vital=True):
            mark, proposal = stage.mark(), self.propose(record)
            for again in (False, True):
                if again:
                    mark = stage.mark()
                    self.boss.send(proposal)
                ack = await stage.expect(
                    mark, Ack, "an Ack of the header's hash", lambda ack: ack.record == proposal.header.hash()
                )
                verify(stage.subject_as_peer(self.boss.codec).sign_key, "ack", ack.record, ack.signature)
                self.last_ack = ack.signature
        return proposal.header

    def commit(self, header: Header) -> bytes:
        self.show_commit(header)
        return self.signed_commit(header)

    async def refuses(self, id: str, cases: Sequence[tuple[str, Callable[[], Proposal]]]) -> None:
        with self.stage.checking(id):
            for what, propose in cases:
                await self._no_ack(self.stage.mark(), propose().header.hash(), what)

    async def _no_ack(self, mark: int, record: bytes, what: str) -> None:
        await self.stage.forbid(mark, Ack, f"for a record {what}", lambda ack: ack.record == record)
