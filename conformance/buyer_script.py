"""The kit's script for buyers."""

import asyncio

from hushmatch.conformance.leader import Record
from hushmatch.conformance.member_script import PACKED_NIL
from hushmatch.conformance.stage import QUIET_S, Stage, require
from hushmatch.conformance.tally_checks import TallyKeeper
from hushmatch.conformance.trade_record import Trade
from hushmatch.conformance.transfer_checks import push
from hushmatch.conformance.voter_script import VoterScript
from hushmatch.protocol import limits
from hushmatch.protocol.hashing import NOTHING
from hushmatch.protocol.messages import Commit, Header, View
from hushmatch.protocol.trading.catalog import Catalog, Page
from hushmatch.protocol.trading.messages import (
    BuyerProposal,
    Deliver,
    Demand,
    Receipt,
)
from hushmatch.protocol.trading.rankings import read_rankings, sellers_hash
from hushmatch.protocol.trading.record import TradeRecord
from hushmatch.protocol.trading.stability import Rows
from hushmatch.protocol.values import pack


class BuyerScript(VoterScript):
    """The subject has one task, whose cap pays for four deliveries."""

    standing_type = Demand

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self.sellers = [stage.puppet("seller", f"kit-seller-{n}") for n in range(2)]
        self.tallies = TallyKeeper(self)
        self.view: View | None = None

    async def admit(self, **changes: object) -> None:
        await super().admit(**changes)
        if self.view:  # It need not remember the sellers of an earlier session.
            self.boss.send(self.view)
            await asyncio.sleep(QUIET_S)

    def proposal(self, header: Header, record: Record) -> BuyerProposal:
        return BuyerProposal(header=header, last_commit=self.last_commit, body=pack(record.body))

    async def record(self, *, second_choice: bool = False, rankings: bytes | None = None, price_rise: int = 0) -> Trade:
        """The subject gets one seller, and a rival buyer the other."""
        beat, names = await self.roll_call(), [seller.name for seller in self.sellers]
        demand = next(d for d in reversed(self.stage.since(0, Demand)) if d.version == beat.standing)
        with self.stage.checking("BUY-1", vital=True):
            require(demand.tasks, "it has withdrawn its task, though its cap is not reached")
        tasks = [task.model_copy(update={"price": task.price + price_rise}) for task in demand.tasks]
        buyers = {"a-rival": b"", self.stage.name: self.stage.subject.identity.credential}
        catalog = Catalog([Page.of(b, own, tasks) for b, own in buyers.items()])
        self.chosen = names.index(list(read_rankings(demand, names)[0])[second_choice])
        got = [int(number == self.chosen) for number in range(2)]
        rows = Rows(names, [bytes([1 << task]) for task in got], [[task] for task in got])
        commitments = [NOTHING, rankings or demand.commitment()]
        return Trade(TradeRecord(catalog, commitments, [[1], [1]], rows, dict.fromkeys(names, NOTHING)))

    def deliver(self, commit: bytes, id: int, data: bytes = b"0.5", packed: bool = False) -> int:
        mark, task = self.stage.mark(), self.stage.since(0, Demand, lambda sent: sent.tasks)[-1].tasks[0].id
        inline = data if len(data) <= limits.LEAST_CHUNK_BYTES else b""
        self.sellers[self.chosen].send(
            Deliver(id=id, commit=commit, task=task, failed=False, packed=packed, size=len(data), data=inline)
        )
        return mark

    async def answer_to(self, commit: bytes, id: int) -> Receipt | None:
        """Deliver, and return the receipt if the buyer says that it has stored the data."""
        stage, seller, mark = self.stage, self.sellers[self.chosen], self.deliver(commit, id)
        await asyncio.sleep(1)
        return next(iter(stage.since(mark, Receipt, lambda receipt: id in receipt.stored, seller.name)), None)

    async def right_record(self) -> Trade:
        return await self.record()

    async def acts_on(self, record: Record, commit: bytes, mark: int) -> bool:
        return bool(await self.answer_to(commit, self.session))

    async def allows_a_match(self) -> bool:
        return any((await self.roll_call()).free.values())

    async def market(self) -> None:
        stage, names = self.stage, sorted(seller.name for seller in self.sellers)
        with stage.checking("BUY-1", vital=True):
            mark = stage.mark()
            self.view = View(version=1, revocations=b"", present=names)
            self.boss.send(self.view)
            await stage.expect(
                mark,
                Demand,
                "a ranking of both sellers",
                lambda d: d.sellers == sellers_hash(names) and list(map(sorted, read_rankings(d, names))) == [names],
            )
        right, other = await self.record(), await self.record()
        vars(other.body)["rankings"] = [bytes(range(32)), other.whole.body.rankings[1]]
        unproved = await self.record()
        unproved.outcome = NOTHING
        await self.refuses(
            "RND-2",
            [
                ("whose body is not the one in its header", lambda: self.propose(right, other)),
                ("whose rows are not those that sellers are shown", lambda: self.propose(unproved)),
            ],
        )
        reranked, dearer = await self.record(rankings=NOTHING), await self.record(price_rise=1)
        await self.refuses(
            "RND-3",
            [
                ("with other rankings", lambda: self.propose(reranked)),
                ("with a higher price", lambda: self.propose(dearer)),
            ],
        )
        unstable = await self.record(second_choice=True)
        await self.refuses("RND-4", [("that hides it from its first choice", lambda: self.propose(unstable))])
        with stage.checking("RND-5", vital=True):
            header = await self.agreed(await self.record())
            require(
                not await self.answer_to(self.sellers[0].codec.sign(Commit(header=header)), 1),
                "it took data on a commit that a seller signed",
            )
            require(
                not await self.answer_to(self.signed_commit(self.header(other)), 2),
                "it took data on a record that it never checked",
            )
        with stage.checking("BUY-2", vital=True):
            commit = self.commit(await self.agreed(await self.record()))
            require(await self.answer_to(commit, 3), "expected a Receipt that lists the delivery as stored, within 1 s")
            require(await self.answer_to(commit, 3), "expected the same answer to the same delivery")
        with stage.checking("LNK-6"):
            commit, data = self.commit(await self.agreed(await self.record())), b"0.5".ljust(30_000)
            await push(self.sellers[self.chosen], 5, data, mark := self.deliver(commit, 5, data))
            await stage.expect(mark, Receipt, "a Receipt once the datum is whole", lambda sent: 5 in sent.stored)

    async def spending(self) -> None:
        stage = self.stage
        await self.tallies.lose_them()
        with stage.checking("BUY-3"):
            commit = self.commit(await self.agreed(await self.record()))
            seller = self.chosen
            require(not await self.allows_a_match(), "it allows a fifth match, which its cap does not cover")
            if stage.since(0, Demand)[-1].tasks:
                fifth = await self.record()
                await self._no_ack(stage.mark(), self.propose(fifth).header.hash(), "that passes its cap")
        with stage.checking("BUY-5"):
            self.chosen = seller
            mark = self.deliver(commit, 4, PACKED_NIL, packed=True)
            await stage.expect(mark, Receipt, "a Receipt that refuses a packed nil", lambda sent: 4 in sent.refused)
        await self.tallies.raise_them(self.allows_a_match)
