"""What every voter is put through: right and wrong proposals, in its term and across the end of one."""

import asyncio
from collections.abc import Callable, Sequence

from hushmatch.conformance.leader import Record
from hushmatch.conformance.link_checks import NUDGE, check_idling
from hushmatch.conformance.member_script import MemberScript
from hushmatch.conformance.stage import QUIET_S, require
from hushmatch.protocol.identity import verify
from hushmatch.protocol.messages import Ack, Call, Commit, Header, Heartbeat, Message, Notice, Proposal


class VoterScript(MemberScript):
    standing_type: type[Message]

    # For each role to define

    def proposal(self, header: Header, record: Record) -> Proposal:
        raise NotImplementedError

    async def right_record(self) -> Record:
        raise NotImplementedError

    async def acts_on(self, record: Record, commit: bytes, mark: int) -> bool:
        """Whether it plays its part in a `right_record`, whose commit it was sent after the mark."""
        raise NotImplementedError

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

    async def refuses(self, id: str, cases: Sequence[tuple[str, Callable[[], Proposal]]]) -> None:
        with self.stage.checking(id):
            for what, propose in cases:
                await self._no_ack(self.stage.mark(), propose().header.hash(), what)

    async def _no_ack(self, mark: int, record: bytes, what: str) -> None:
        await self.stage.forbid(mark, Ack, f"for a record {what}", lambda ack: ack.record == record)

    async def terms(self) -> None:
        await super().terms()
        await self._next_term_has_a_gap()
        await self._commit_comes_too_late()

    async def _next_term_has_a_gap(self) -> None:
        """The last commit of a term comes just ahead of the next term's `Welcome`."""
        stage, record = self.stage, await self.right_record()
        header = await self.agreed(record)
        await self.dismiss()
        mark, commit = stage.mark(), self.commit(header)
        self.begin_term(self.round + 10, bytes(range(32)))
        await self.admit()
        with stage.checking("TRM-6"):
            require(await self.acts_on(record, commit, mark), "it dropped what the last term committed")

    async def _commit_comes_too_late(self) -> None:
        stage, record = self.stage, await self.right_record()
        header = await self.agreed(record)
        await self.dismiss()
        self.begin_term(self.round, self.head)
        await self.admit()
        mark = stage.mark()
        self.show_commit(header)
        if stage.role != "supplier":  # A pass that it acknowledged is good in any term.
            with stage.checking("TRM-5"):
                acts = await self.acts_on(record, self.boss.codec.sign(Commit(header=header)), mark)
                require(not acts, "it acted on a commit that came after it had left that term")
        record = await self.right_record()
        left = self.header(record).model_copy(update={"term": header.term, "since": header.since, "round": 1000})
        with stage.checking("TRM-4"):
            mark = stage.mark()
            self.boss.send(self.proposal(left, record))
            await self._no_ack(mark, left.hash(), "of a term that it has left")
        await self.agreed(record := await self.right_record())
        self.commit(self.header(record))  # The fork needs a commit of this term. It has not voted on this attempt.
