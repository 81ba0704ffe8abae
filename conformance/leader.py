"""The kit as a member's coordinator: the sessions that it opens, its term, and its chain of records."""

import asyncio
import os
from dataclasses import dataclass

from hushmatch.conformance.stage import QUIET_S, Heard, Stage, require
from hushmatch.protocol import limits
from hushmatch.protocol.hashing import NOTHING, digest
from hushmatch.protocol.messages import Commit, Header, Hello, KindTerms, Message, Notice, Terms, Welcome
from hushmatch.protocol.routes import ROUTES
from hushmatch.protocol.succession.term import term_after
from hushmatch.protocol.topics import COORDINATOR
from hushmatch.protocol.values import Model, pack

TERMS = Terms(
    bidding="", horizon=100_000, features=2, default=KindTerms(max_price=10**7, max_latency_ms=10_000), kinds={}
)
FIRST_SESSION = 1 << 30


@dataclass
class Record:
    roster: Model
    body: Model
    outcome: bytes


class Leader:
    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self.boss = stage.puppet(COORDINATOR[stage.role])
        self.session, self.term = FIRST_SESSION, b""
        self.begin_term(0, NOTHING)
        self._serials: dict[int, int] = {}
        self._last_envelope: object = None
        stage.on_heard.append(self._check_serial)

    def begin_term(self, round: int, head: bytes) -> None:
        """Go on from this round and its record. The subject learns of the term from its next `Welcome`."""
        self.term, self.since = term_after(self.term, False, os.urandom), round + 1
        self.round, self.head, self.last_commit, self.attempt = round, head, b"", 0

    def signed_term(self, term: bytes) -> bytes:
        return self.boss.codec.signer.attach("term", term)

    def welcome(self, nonce: bytes, session: int, **changes: object) -> Welcome:
        return Welcome(
            nonce=nonce,
            version=limits.VERSION,
            session=session,
            term=self.signed_term(self.term),
            revocations=0,
            tally={},
            time_ms=0,
            terms=TERMS if self.boss.name == "manager" else None,
            view=None,
        ).model_copy(update=changes)

    async def admit(self, **changes: object) -> None:
        stage = self.stage
        self.session += 1
        self.joined_at = stage.mark()
        self.boss.send(self.welcome(stage.since(0, Hello)[-1].nonce, self.session, **changes))
        with stage.checking("SES-3", vital=True):
            await stage.expect(
                self.joined_at,
                Message,
                "an envelope in the new session",
                lambda m: stage.envelope_of(m).session == self.session,
            )

    async def dismiss(self) -> Hello:
        stage, mark = self.stage, self.stage.mark()
        earlier = {hello.nonce for hello in stage.since(0, Hello)}
        with stage.checking("SES-4", vital=True):
            self.boss.send(Notice(code="rejoin", session=self.session))
            return await stage.expect(mark, Hello, "a new Hello", lambda hello: hello.nonce not in earlier)

    async def still_outside(self, when: str) -> None:
        await asyncio.sleep(QUIET_S / 2)
        await self.stage.expect(self.stage.mark(), Hello, f"it to go on saying Hello {when}")

    def _check_serial(self, heard: Heard) -> None:
        envelope = heard.envelope
        if (
            heard.to == self.boss.name
            and not ROUTES[type(heard.message)].signed
            and envelope is not self._last_envelope
            and envelope.session > 3
        ):
            with self.stage.checking("SES-3"):
                opened = FIRST_SESSION < envelope.session <= self.session
                require(opened, f"nobody opened the session {envelope.session}")
                require(
                    envelope.serial > self._serials.get(envelope.session, 0),
                    f"the serial number {envelope.serial} is not new",
                )
            self._last_envelope, self._serials[envelope.session] = envelope, envelope.serial

    def header(self, record: Record) -> Header:
        self.attempt += 1
        return Header(
            term=self.term,
            since=self.since,
            round=self.round + 1,
            attempt=self.attempt,
            previous=self.head,
            roster=digest("roster", pack(record.roster)),
            body=digest("body", pack(record.body)),
            outcome=record.outcome,
        )

    def signed_commit(self, header: Header) -> bytes:
        self.round, self.head, self.attempt = header.round, header.hash(), 0
        self.last_header, self.last_commit = header, self.boss.codec.sign(Commit(header=header))
        return self.last_commit
