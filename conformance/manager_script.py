"""The kit's script for managers."""

import os

from hushmatch.conformance.coordinator_script import CoordinatorScript
from hushmatch.conformance.stage import Puppet, Stage, require
from hushmatch.mechanisms.labels import Channel
from hushmatch.protocol.hashing import root_from
from hushmatch.protocol.messages import (
    Commit,
    Proposal,
    View,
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
from hushmatch.protocol.values import Released, parse


class ManagerScript(CoordinatorScript):
    proposal_type = SupplierProposal

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self.voters = [stage.puppet("supplier", f"kit-supplier-{number}") for number in range(2)]
        self.device, self.bystander = stage.puppet("device", "kit-device"), stage.puppet("supplier", "kit-bystander")
        self.spender = self.device
        self.request = Request(id=bytes(16), kind="echo", psi=50, table=NO_TABLE, label=Released(0), fresh=0)

    def ask(self, **changes: object) -> Request:
        request = self.request.model_copy(update={"id": os.urandom(16), **changes})
        self.device.send(Requests(requests=[request], urgent=True, direct=False))
        return request

    def standing_of(self, puppet: Puppet) -> Offer:
        kind = "other" if puppet is self.bystander else "echo"
        return Offer(version=1, servers=[Server(name="main", kinds=[kind], slots=2)], edge=b"")

    async def seat_all(self) -> None:
        for supplier in self.voters:
            await self.seat(supplier)
        await self.join(self.device)

    async def market(self) -> None:
        stage, device = self.stage, self.device
        await self.seat_all()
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
            await self.seat(self.bystander)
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
                self.voters[0].send(offloading.Report(id=b"report", blocks=[block]))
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
        offers = {puppet.name: self.standing_of(puppet).servers for puppet in self.voters}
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
