"""The kit's scripts for sellers and buyers."""

import asyncio
from collections.abc import Sequence

from hushmatch.agents.trading.platform.roster import TradeRoster
from hushmatch.conformance.leader import Record
from hushmatch.conformance.member_script import PACKED_NIL
from hushmatch.conformance.stage import QUIET_S, Stage, require
from hushmatch.conformance.tally_checks import TallyKeeper
from hushmatch.conformance.transfer_checks import Download, push
from hushmatch.conformance.voter_script import VoterScript
from hushmatch.protocol import limits
from hushmatch.protocol.hashing import NOTHING
from hushmatch.protocol.identity import verify
from hushmatch.protocol.messages import Commit, Fetch, Header, View
from hushmatch.protocol.trading.catalog import Catalog, Page
from hushmatch.protocol.trading.messages import (
    BuyerProposal,
    Deliver,
    Demand,
    Listing,
    Preferences,
    Receipt,
    SellerProposal,
)
from hushmatch.protocol.trading.rankings import read_rankings, sellers_hash
from hushmatch.protocol.trading.record import TradeRecord
from hushmatch.protocol.trading.stability import Rows
from hushmatch.protocol.trading.taste import turn
from hushmatch.protocol.values import pack

SECOND, FIRST, THIRD, TWIN = range(4)  # A seller's tasks. The twin is another task named `first`.
LINES = {"first": 200, "second": 30_000}  # A seller's data for each task is this many numbered lines.


def data_for(task: str) -> bytes:
    return b"".join(b"%d\n" % number for number in range(1, LINES[task] + 1))


class Trade(Record):
    def __init__(self, whole: TradeRecord) -> None:
        super().__init__(TradeRoster(sheets=[], away=[]), whole.body, whole.outcome)
        self.whole = whole


class SellerScript(VoterScript):
    """The subject prefers the task `first` to `second`, and has no collector for `third`."""

    standing_type = Preferences

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self.buyer = stage.puppet("buyer", "kit-buyer")
        names = {"id-second": "second", "id-first": "first", "id-third": "third", "id-twin": "first"}
        tasks = [Listing(id=id, name=n, params="{}", price=0, sellers=1, deliver_ms=30_000) for id, n in names.items()]
        self.catalog = Catalog([Page.of("kit-buyer", self.buyer.codec.credential, tasks)])
        self.held: Catalog | None = None

    def proposal(self, header: Header, record: Record) -> SellerProposal:
        """Once it has voted in a round, it is sent only what has changed."""
        assert isinstance(record, Trade)
        return record.whole.for_seller(self.stage.name, header, self.last_commit, self.held)

    def record(self, matches: Sequence[int], suitors: Sequence[int], commitment: bytes | None = None) -> Trade:
        """The subject's row has these tasks, and a rival has `third`."""
        name, bits = self.stage.name, bytes([sum(1 << task for task in suitors)])
        rows = Rows(["a-rival", name], [bytes([1 << THIRD]), bits], [[THIRD], sorted(matches)])
        commitments = {"a-rival": NOTHING, name: commitment or self.stage.since(0, Preferences)[-1].commitment()}
        return Trade(TradeRecord(self.catalog, [NOTHING], [[1] * 4], rows, commitments))

    async def check_preferences(self) -> None:
        stage = self.stage
        with stage.checking("SEL-3"):
            await stage.expect(self.joined_at, Preferences, "its preferences in the new session")
            own = stage.since(self.joined_at, Preferences)[-1]
            require((own.seller, own.term) == (stage.name, self.term), "its preferences do not name it and the term")
            verify(stage.subject_as_peer(self.boss.codec).sign_key, "waiver", own.commitment(), own.waiver)

    async def right_record(self) -> Trade:
        await self.check_preferences()
        return self.record([FIRST], [FIRST])

    async def acts_on(self, record: Record, commit: bytes, mark: int) -> bool:
        """It must be seen to go on repeating the delivery, since the first may be from before the term ended."""
        stage = self.stage

        def is_due(sent: Deliver) -> bool:
            return sent.commit == commit

        if acts := await stage.comes(mark, Deliver, is_due) and await stage.comes(stage.mark(), Deliver, is_due):
            self.buyer.send(Receipt(stored=[stage.since(mark, Deliver, is_due)[0].id], refused=[]))
        return acts

    def out_of_turn(self) -> Trade:
        turns = {task: turn(self.round + 1, "kit-buyer", self.catalog.tasks[task].listing.id) for task in (FIRST, TWIN)}
        return self.record([max(turns, key=turns.__getitem__)], [FIRST, TWIN])

    async def market(self) -> None:
        stage, stable = self.stage, ([FIRST], [SECOND, FIRST, THIRD])
        await self.check_preferences()
        right, other = self.record(*stable), self.record([FIRST], [FIRST])
        await self.refuses("RND-2", [("whose proof does not lead to its header", lambda: self.propose(right, other))])
        await self.refuses(
            "RND-3",
            [("with another commitment", lambda: self.propose(self.record(*stable, commitment=bytes(range(32)))))],
        )
        await self.refuses(
            "RND-4",
            [
                (
                    "in which it and `first` would both rather have each other",
                    lambda: self.propose(self.record([SECOND], [SECOND, FIRST])),
                ),
                ("that leaves it idle while a task wants it", lambda: self.propose(self.record([], [SECOND]))),
                ("that gives it a task it does not accept", lambda: self.propose(self.record([THIRD], [THIRD]))),
                ("that exceeds its capacity", lambda: self.propose(self.record([SECOND, FIRST], [SECOND, FIRST]))),
                ("that gives it one of two equal tasks out of turn", lambda: self.propose(self.out_of_turn())),
            ],
        )
        with stage.checking("RND-5"):
            mark = stage.mark()
            header = await self.agreed(right)
            self.boss.publish(self.buyer.codec.sign(Commit(header=header)), "a Commit that a buyer signed")
            await stage.forbid(mark, Deliver, "before the platform committed")
            self.commit(self.header(other))
            await stage.forbid(mark, Deliver, "on a record that it never checked")
        await self.large_delivery()
        self.held, (page,) = self.catalog, self.catalog.pages.values()
        extra = Page.of(page.buyer, page.credential, [page.tasks[THIRD].listing.model_copy(update={"id": "id-new"})])
        self.catalog = Catalog([Page([*page.tasks[:THIRD], *extra.tasks, *page.tasks[TWIN:]])])
        with stage.checking("SEL-1", vital=True):
            deliver, download = await self.delivery(self.record(*stable), "first")
            require(await download.whole(deliver.data) == data_for("first"), "it is not the data for `first`")
        with stage.checking("SEL-2"):
            mark = stage.mark()
            again = await stage.expect(mark, Deliver, "the delivery again", lambda sent: sent.id == deliver.id)
            require(again == deliver.model_copy(update={"data": b""}), "a repeat must be the same, but with no data")
            self.buyer.send(Fetch(id=deliver.id, missing=[[0, deliver.size]]))
            fetched = await Download(self.buyer, deliver.id, deliver.size, mark).whole()
            require(fetched == data_for("first"), "a Fetch got other data")
            self.buyer.send(Receipt(stored=[deliver.id], refused=[]))

    async def delivery(self, record: Record, task: str) -> tuple[Deliver, Download]:
        stage, mark = self.stage, self.stage.mark()
        commit = self.commit(await self.agreed(record))
        sent = await stage.expect(mark, Deliver, "a delivery", lambda sent: sent.commit == commit, to=self.buyer.name)
        is_right = (sent.task, sent.failed, sent.size) == (f"id-{task}", False, len(data_for(task)))
        require(is_right, f"it is not the data for `{task}`")
        return sent, Download(self.buyer, sent.id, sent.size, mark)

    async def large_delivery(self) -> None:
        self.buyer.stalled = True
        with self.stage.checking("SEL-1", vital=True):
            deliver, download = await self.delivery(self.record([SECOND], [SECOND, THIRD]), "second")
            require(await download.over_a_slow_link() == data_for("second"), "it is not the data for `second`")
            self.buyer.send(Receipt(stored=[deliver.id], refused=[]))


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
        tasks = [task.model_copy(update={"price": task.price + price_rise}) for task in demand.tasks]
        buyers = {"a-rival": b"", self.stage.name: self.stage.subject.identity.credential}
        catalog = Catalog([Page.of(b, own, tasks) for b, own in buyers.items()])
        self.chosen = names.index(list(read_rankings(demand, names)[0])[second_choice])
        got = [int(number == self.chosen) for number in range(2)]
        rows = Rows(names, [bytes([1 << task]) for task in got], [[task] for task in got])
        commitments = [NOTHING, rankings or demand.commitment()]
        return Trade(TradeRecord(catalog, commitments, [[1], [1]], rows, dict.fromkeys(names, NOTHING)))

    def deliver(self, commit: bytes, id: int, data: bytes = b"0.5", packed: bool = False) -> int:
        mark, task = self.stage.mark(), self.stage.since(0, Demand)[-1].tasks[0].id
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
            fifth = await self.record()
            await self._no_ack(stage.mark(), self.propose(fifth).header.hash(), "that passes its cap")
        with stage.checking("BUY-5"):
            self.chosen = seller
            mark = self.deliver(commit, 4, PACKED_NIL, packed=True)
            await stage.expect(mark, Receipt, "a Receipt that refuses a packed nil", lambda sent: 4 in sent.refused)
        await self.tallies.raise_them(self.allows_a_match)
