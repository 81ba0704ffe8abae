"""The kit's script for any coordinator. Its puppets are the members here."""

import asyncio
from typing import Any

from hushmatch.conformance.following import Following
from hushmatch.conformance.link_checks import check_echoes
from hushmatch.conformance.stage import ANSWER_S, Puppet, Stage, garbage, require
from hushmatch.conformance.succession_checks import check_revocations, check_tallies, show_a_later_term
from hushmatch.protocol import limits
from hushmatch.protocol.messages import (
    Ack,
    Call,
    Commit,
    Echo,
    Heartbeat,
    Hello,
    Message,
    Notice,
    Proposal,
    Welcome,
)
from hushmatch.protocol.topics import WILL


class CoordinatorScript(Following):
    proposal_type: type[Proposal]  # This is the kind that holds the whole record.
    spender: Puppet  # This is a member that keeps a tally.

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self.voters: list[Puppet] = []
        self.free: dict[Puppet, dict[str, int]] = {}
        self._beating: list[Puppet] = []

    # For each market to define

    def standing_of(self, puppet: Puppet) -> Message:
        raise NotImplementedError

    async def market(self) -> None:
        """Check what precedes a round."""

    async def seat_all(self) -> None:
        """Join again with all that a round needs."""
        raise NotImplementedError

    def stir(self) -> None:
        """Give the coordinator work for one round."""
        raise NotImplementedError

    def check(self, proposal: Any) -> list[str]:
        """Judge a record, and return its voters' names."""
        raise NotImplementedError

    async def committed(self, mark: int, commit: Commit) -> None:
        """Check what follows a commit."""

    async def run(self) -> None:
        await self.sessions(self.voters[0])
        beating = asyncio.create_task(self._beat_on())
        try:
            await self.market()
            await self.rounds()
            self._beating.clear()
            await self.next_term()
            self._beating.clear()
            await check_tallies(self, self.spender)
            await check_revocations(self, self.spender)
        finally:
            beating.cancel()

    def beat(self, puppet: Puppet) -> None:
        free = self.free.get(puppet, {})
        puppet.send(Heartbeat(standing=1, as_of=self.witness.round, free=free, view=2**50, trip_ms=0, moving=False))

    async def _beat_on(self) -> None:
        while True:
            await asyncio.sleep(limits.HEARTBEAT_S)
            for puppet in self._beating:
                self.beat(puppet)

    async def seat(self, puppet: Puppet) -> None:
        await self.join(puppet)
        puppet.send(self.standing_of(puppet))
        self.beat(puppet)
        self._beating.append(puppet)

    async def sessions(self, puppet: Puppet) -> None:
        stage, hello = self.stage, Hello(nonce=b"unwelcome", versions=[limits.VERSION])
        await self.join(puppet)
        with stage.checking("SES-14"):
            await stage.expect(0, Call, "a Call")
        await check_echoes(puppet)
        with stage.checking("SES-15"):
            mark = stage.mark()
            puppet.publish(WILL, "its will")
            await stage.expect(mark, Echo, "an Echo that is wanted", lambda echo: echo.wanted, to=puppet.name)
            await stage.forbid(mark, Notice, "to a member that answered", lambda sent: sent.code == "rejoin")
        with stage.checking("ENV-3"):
            mark = stage.mark()
            stage.impostor(puppet.topics.role, "stranger").send(hello)
            await stage.forbid(mark, Welcome, "to an agent of another site", lambda sent: sent.nonce == hello.nonce)
        with stage.checking("SES-7"):
            puppet.send(Hello(nonce=b"future", versions=[999]))
            await stage.expect(mark, Notice, "a version notice", lambda sent: sent.code == "version")
        with stage.checking("SES-8"):
            session, puppet.session = puppet.session, 2**52
            self.beat(puppet)
            puppet.session = session
            await stage.expect(
                mark, Notice, "a rejoin notice", lambda sent: (sent.code, sent.session) == ("rejoin", 2**52)
            )
        with stage.checking("SES-9"):
            raw = puppet.send(Heartbeat(standing=7, as_of=0, free={}, view=2**50, trip_ms=0, moving=False))
            await stage.expect(
                mark, Notice, "a resend notice for an input that it does not hold", lambda sent: sent.code == "resend"
            )
            mark = stage.mark()
            puppet.publish(raw, "the same envelope again")
            await stage.forbid(mark, Notice, "in answer to a replayed envelope", lambda sent: sent.code == "resend")
        with stage.checking("ENV-2", vital=True):
            mark, hello = stage.mark(), Hello(nonce=b"forged", versions=[limits.VERSION])
            for what, raw in garbage(puppet.codec.sign(hello)).items():
                puppet.publish(raw, what)
            await stage.forbid(mark, Welcome, "in answer to a forged Hello")
            puppet.send(hello)
            await stage.expect(mark, Welcome, "it to keep working")

    def ack(self, puppet: Puppet, proposal: Proposal, signed: bytes | None = None) -> None:
        record = proposal.header.hash()
        puppet.send(Ack(record=record, signature=puppet.codec.signer.sign("ack", signed or record)))

    async def proposal(
        self, mark: int, after_attempt: int = 0, within_s: float = ANSWER_S
    ) -> tuple[Proposal, list[Puppet]]:
        round = self.round + 1
        proposal = await self.stage.expect(
            mark,
            self.proposal_type,
            f"a Proposal for round {round}",
            lambda p: p.header.round >= round and p.header.attempt > after_attempt,
            within_s=within_s,
        )
        with self.stage.checking("TRM-7", vital=True):
            header = proposal.header
            require((header.term, header.since) == (self.term, 1), "a header misstates the term or its first round")
        with self.stage.checking("RND-7", vital=True):
            require((header.round, header.previous) == (round, self.head), f"it does not follow round {round - 1}")
            self.witness.check(proposal)
            names = self.check(proposal)
        return proposal, [puppet for puppet in self.voters if puppet.name in names]

    async def commit(self, mark: int, proposal: Proposal) -> Commit:
        commit = await self.stage.expect(mark, Commit, "the Commit", lambda sent: sent.header == proposal.header)
        self.see(commit)
        return commit

    async def rounds(self) -> None:
        stage, mark = self.stage, self.stage.mark()
        self.stir()
        with stage.checking("RND-7", vital=True):
            proposal, voters = await self.proposal(mark)
            require(len(voters) == len(self.voters), "it left out a voter that is up")
        with stage.checking("RND-8", vital=True):
            for puppet in voters[:-1]:
                self.ack(puppet, proposal)
            self.ack(voters[-1], proposal, signed=b"something else")
            await stage.forbid(mark, Commit, "with one acknowledgement badly signed")
            self.ack(voters[-1], proposal)
            commit = await self.commit(mark, proposal)
        await self.committed(mark, commit)
        await asyncio.sleep(2)  # The voter that answered late may have been backed off.
        mark = stage.mark()
        self.stir()
        with stage.checking("RND-9"):
            proposal, (*prompt, silent) = await self.proposal(mark)
            for puppet in prompt:
                self.ack(puppet, proposal)
            proposal, voters = await self.proposal(mark, proposal.header.attempt, within_s=5)
            require(voters == prompt, f"the next attempt must have every voter but {silent.name}")
            for puppet in prompt:
                self.ack(puppet, proposal)
            await self.commit(mark, proposal)

    async def next_term(self) -> None:
        stage, last = self.stage, await show_a_later_term(self, self.voters[0])
        mark = stage.mark()
        await self.seat_all()
        self.stir()
        with stage.checking("TRM-9"):
            proposal = await stage.expect(mark, self.proposal_type, "a Proposal in the new term", within_s=8)
            header = proposal.header
            require(
                (header.round, header.previous) == (last.round + 1, last.hash()),
                f"it proposes round {header.round}, which does not follow a member's commit of round {last.round}",
            )
            with stage.checking("TRM-7"):
                require((header.term, header.since) == (self.term, header.round), "a header misstates the new term")
