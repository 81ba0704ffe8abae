"""What every member is put through: joining, a change of term, revocations and a fork."""

import asyncio
import os

from hushmatch.conformance.leader import Leader
from hushmatch.conformance.link_checks import NUDGE, check_echoes
from hushmatch.conformance.stage import QUIET_S, garbage, require
from hushmatch.protocol import limits
from hushmatch.protocol.identity import Revocations
from hushmatch.protocol.messages import (
    Header,
    Heartbeat,
    Hello,
    Message,
    Notice,
    RevocationList,
    View,
)
from hushmatch.protocol.succession.term import term_after

PACKED_NIL = b"\xc0"  # It is good msgpack, but not a plain value.


class MemberScript(Leader):
    async def run(self) -> None:
        await self.join()
        await self.asked_after()
        await self.market()
        await self.terms()
        await self.spending()
        await self.revocations()
        await self.fork()

    # For each role to define

    async def market(self) -> None:
        raise NotImplementedError

    async def spending(self) -> None:
        """Use up its budget, if it has one."""

    def show_commit(self, header: Header) -> None:
        raise NotImplementedError

    async def join(self) -> None:
        stage, boss = self.stage, self.boss
        with stage.checking("SES-1", vital=True):
            await stage.expect(0, Hello, "a Hello")
            hello = await stage.expect(stage.mark(), Hello, "the Hello again")
            require(limits.VERSION in hello.versions, f"it does not offer version {limits.VERSION}")
        subject = stage.subject_as_peer(boss.codec)
        with stage.checking("ENV-3", vital=True):
            impostor = stage.impostor(boss.topics.role, boss.name)
            impostor.send(self.welcome(hello.nonce, 1, term=impostor.codec.signer.attach("term", self.term)))
            await self.still_outside("after a Welcome from another site's coordinator")
        with stage.checking("ENV-2", vital=True):
            for what, raw in garbage(boss.codec.seal(subject, [self.welcome(hello.nonce, 2)])).items():
                boss.publish(raw, what)
            await self.still_outside("after malformed and forged envelopes")
        with stage.checking("SES-2", vital=True):
            boss.send(self.welcome(os.urandom(16), 3))
            await self.still_outside("after a Welcome with another nonce")
        await self.admit()
        await self.dismiss()
        await self.admit()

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

    async def terms(self) -> None:
        """Ends in a term that has repeated the last round of the one before."""
        stage, boss, last, earlier = self.stage, self.boss, self.last_header, self.term
        self.show_commit(last)  # It may have been shown only in a forged pass so far.
        hello = await self.dismiss()
        with stage.checking("TRM-1"):
            require(hello.term == self.signed_term(earlier), "its Hello lacks the term of its last Welcome")
            require(hello.last_commit == self.last_commit, "its Hello lacks the last commit that it was sent")
        self.begin_term(last.round - 1, last.previous)
        await self.admit()
        hello = await self.dismiss()
        with stage.checking("TRM-1"):
            require(hello.term == self.signed_term(self.term), "its Hello lacks the later term")
        with stage.checking("TRM-2", vital=True):
            boss.send(self.welcome(hello.nonce, 1, term=self.signed_term(earlier)))
            await self.still_outside("after a Welcome of an earlier term")
            boss.send(self.welcome(hello.nonce, 2, term=bytes(64) + term_after(self.term, False, os.urandom)))
            await self.still_outside("after a Welcome whose term is not signed")
        await self.admit()
        with stage.checking("TRM-3", vital=True):
            self.commit(last.model_copy(update={"term": self.term, "since": self.since}))
            await asyncio.sleep(QUIET_S)
            mark = stage.mark()
            boss.send(NUDGE)
            await stage.expect(mark, Heartbeat, "it to go on after one round's commits in two terms")

    def commit(self, header: Header) -> bytes:
        self.show_commit(header)
        return self.signed_commit(header)

    async def revocations(self) -> None:
        stage, signed = self.stage, Revocations(version=9, keys=[os.urandom(32)]).issue(self.stage.site.signer)
        self.boss.send(View(version=9, revocations=signed, present=[]))
        await self.dismiss()
        await self.admit(revocations=8)
        with stage.checking("SES-16"):
            what = "its revocations, which are newer than the Welcome's"
            await stage.expect(
                self.joined_at, RevocationList, what, lambda sent: sent.signed == signed, to=self.boss.name
            )

    async def fork(self) -> None:
        stage = self.stage
        with stage.checking("RND-6"):
            self.show_commit(self.last_header.model_copy(update={"attempt": 99}))
            await asyncio.sleep(2 * QUIET_S)
            mark = stage.mark()
            self.boss.send(Notice(code="rejoin", session=self.session))
            await asyncio.sleep(2 * QUIET_S)
            require(stage.mark() == mark, "it went on after two commits for one round of one term")
