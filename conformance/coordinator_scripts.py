"""The kit's script for any coordinator, and for managers. Its puppets are the members here."""

import asyncio
import os
from typing import Any

from hushmatch.conformance.link_checks import check_echoes
from hushmatch.conformance.stage import ANSWER_S, Puppet, Stage, garbage, require
from hushmatch.mechanisms.labels import Channel
from hushmatch.protocol import limits
from hushmatch.protocol.hashing import root_from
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
    View,
    Welcome,
)
from hushmatch.protocol.offloading import messages as offloading
from hushmatch.protocol.offloading.messages import (
    NO_TABLE,
    Offer,
    OffloadBody,
    OffloadRoster,
    Pass,
    Passes,
    Request,
    Requests,
    Server,
    SupplierProposal,
)
from hushmatch.protocol.offloading.passes import Fleet
from hushmatch.protocol.rounds.witness import Witness
from hushmatch.protocol.topics import WILL
from hushmatch.protocol.values import Released, parse


class CoordinatorScript:
    proposal_type: type[Proposal]  # This is the kind that holds the whole record.

    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self.voters: dict[Puppet, Message] = {}
        self.free: dict[Puppet, dict[str, int]] = {}
        self.witness = Witness()
        self._beating: list[Puppet] = []

    # For each market to define

    async def market(self) -> None:
        """Check what precedes a round."""

    def stir(self) -> None:
        """Give the coordinator work for one round."""
        raise NotImplementedError

    def check(self, proposal: Any) -> list[str]:
        """Judge a record, and return its voters' names."""
        raise NotImplementedError

    async def committed(self, mark: int, commit: Commit) -> None:
        """Check what follows a commit."""

    async def run(self) -> None:
        await self.sessions(next(iter(self.voters)))
        beating = asyncio.create_task(self._beat_on())
        try:
            await self.market()
            await self.rounds()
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

    async def join(self, puppet: Puppet) -> None:
        stage, hello = self.stage, Hello(nonce=os.urandom(16), versions=[limits.VERSION, 999])
        with stage.checking("SES-7", vital=True):
            mark, until = stage.mark(), stage.loop.time() + stage.patience_s
            while (
                not stage.since(mark, Welcome) and stage.loop.time() < until and not stage.gone
            ):  # The subject may still be starting.
                puppet.send(hello)
                await asyncio.sleep(0.1)
            welcome = await stage.expect(
                mark, Welcome, "a Welcome", lambda sent: sent.nonce == hello.nonce, to=puppet.name, within_s=0.5
            )
            require(
                welcome.version == limits.VERSION and welcome.session,
                f"it must choose version {limits.VERSION} and a session above 0",
            )
            require(
                (welcome.terms is None) == (stage.role == "platform"), "a manager sends terms, and a platform does not"
            )
        puppet.session = welcome.session

    async def seat(self, puppet: Puppet, standing: Message | None = None) -> None:
        await self.join(puppet)
        puppet.send(standing or self.voters[puppet])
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
        round = self.witness.round + 1
        proposal = await self.stage.expect(
            mark,
            self.proposal_type,
            f"a Proposal for round {round}",
            lambda p: p.header.round >= round and p.header.attempt > after_attempt,
            within_s=within_s,
        )
        with self.stage.checking("RND-7", vital=True):
            require(proposal.header.round == round, f"round {round} comes next")
            self.witness.check(proposal)
            names = self.check(proposal)
        return proposal, [puppet for puppet in self.voters if puppet.name in names]

    async def commit(self, mark: int, proposal: Proposal) -> Commit:
        commit = await self.stage.expect(mark, Commit, "the Commit", lambda sent: sent.header == proposal.header)
        self.witness.see(commit.header, self.stage.envelope_of(commit).raw)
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


def _offer(kind: str) -> Offer:
    return Offer(version=1, servers=[Server(name="main", kinds=[kind], slots=2)], edge=b"")


class ManagerScript(CoordinatorScript):
    proposal_type = SupplierProposal

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        for number in range(2):
            self.voters[stage.puppet("supplier", f"kit-supplier-{number}")] = _offer("echo")
        self.device, self.bystander = stage.puppet("device", "kit-device"), stage.puppet("supplier", "kit-bystander")
        self.request = Request(id=bytes(16), kind="echo", psi=50, table=NO_TABLE, label=Released(0), fresh=0)

    def ask(self, **changes: object) -> Request:
        request = self.request.model_copy(update={"id": os.urandom(16), **changes})
        self.device.send(Requests(requests=[request], urgent=True, direct=False))
        return request

    async def market(self) -> None:
        stage, device = self.stage, self.device
        for supplier in self.voters:
            await self.seat(supplier)
        await self.join(device)
        mark = stage.mark()
        with stage.checking("MAN-3"):
            self.ask(kind="no such kind")
            await stage.expect(
                mark,
                offloading.Waiting,
                "Waiting, for an unknown kind",
                lambda sent: sent.reason == "unknown_kind",
                to=device.name,
            )
        with stage.checking("MAN-6"):
            await self.seat(self.bystander, _offer("other"))
            await stage.expect(
                mark,
                View,
                "a View with the new supplier",
                lambda view: self.bystander.name in view.present,
                to=device.name,
            )
        with stage.checking("MAN-1"):
            device.send(offloading.TableRequest(kind="echo", epsilon=500, psi=50))
            table = await stage.expect(mark, offloading.Table, "a Table", to=device.name)
            require(
                table.shape == [16, 16] and table.kind == "echo" and table.id,
                "it is not for this kind and the site's grid",
            )
            Channel.check(table.weights, table.shape, 500)
            self.request.table = table.id
        with stage.checking("MAN-4"):
            zero = Released(0)
            block = offloading.Block(
                kind="echo",
                server="main",
                table=NO_TABLE,
                label=zero,
                count=9,
                epsilon=1000,
                price=zero,
                reliability=zero,
            )
            for _ in range(2):
                mark = stage.mark()
                next(iter(self.voters)).send(offloading.Report(id=b"report", blocks=[block]))
                await stage.expect(mark, offloading.Filed, "Filed", lambda sent: sent.id == b"report")

    def stir(self) -> None:
        for supplier in self.voters:
            self.beat(supplier)
        self.request = self.ask()

    def check(self, proposal: SupplierProposal) -> list[str]:
        roster, body = parse(OffloadRoster, proposal.roster), parse(OffloadBody, proposal.body)
        with self.stage.checking("MAN-5"):
            told = self.stage.since(0, Proposal, to=self.bystander.name)
            require(
                not told and self.bystander.name not in [o.supplier for o in roster.offers],
                "it asks a supplier of another kind",
            )
        offers = {puppet.name: vars(offer)["servers"] for puppet, offer in self.voters.items()}
        require(all(offers.get(o.supplier) == o.servers for o in roster.offers), "it alters an offer")
        Fleet(roster).check(proposal.header, body)
        require(any(self._answers(granted) for granted in body.passes), "it does not grant the request as it was made")
        return [offer.supplier for offer in roster.offers]

    async def committed(self, mark: int, commit: Commit) -> None:
        with self.stage.checking("MAN-2"):
            given = await self.stage.expect(mark, Passes, "the pass", to=self.device.name)
            require(given.commit == self.witness.last_commit, "it does not hold the commit's envelope")
            require(any(map(self._answers, given.passes)), "it does not hold the device's pass")
            roots = [
                root_from(granted.leaf(), proof) for granted, proof in zip(given.passes, given.proofs, strict=False)
            ]
            require(
                roots == [commit.header.outcome] * len(given.passes), "a proof does not lead to the header's outcome"
            )
            require({p.order for p in given.passes} <= {order.hash() for order in given.orders}, "an order is missing")
            acks = {(p.codec.credential, p.codec.signer.sign("ack", commit.header.hash())) for p in self.voters}
            require(
                acks <= {(c.credential, c.ack) for c in given.suppliers},
                "a supplier's credential or acknowledgement is missing",
            )

    def _answers(self, granted: Pass) -> bool:
        return granted.device == self.device.name and vars(self.request).items() <= vars(granted).items()
