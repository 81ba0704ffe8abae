"""The kit's script for sellers."""

from collections.abc import Sequence

from hushmatch.conformance.leader import Record
from hushmatch.conformance.stage import Stage, require
from hushmatch.conformance.trade_record import Trade
from hushmatch.conformance.transfer_checks import Download
from hushmatch.conformance.voter_script import VoterScript
from hushmatch.protocol.hashing import NOTHING
from hushmatch.protocol.identity import verify
from hushmatch.protocol.messages import Commit, Fetch, Header
from hushmatch.protocol.trading.catalog import Catalog, Page
from hushmatch.protocol.trading.messages import (
    Deliver,
    Listing,
    Preferences,
    Receipt,
    SellerProposal,
)
from hushmatch.protocol.trading.record import TradeRecord
from hushmatch.protocol.trading.stability import Rows
from hushmatch.protocol.trading.taste import turn

SECOND, FIRST, THIRD, TWIN = range(4)  # A seller's tasks. The twin is another task named `first`.
LINES = {"first": 200, "second": 30_000}  # A seller's data for each task is this many numbered lines.


def data_for(task: str) -> bytes:
    return b"".join(b"%d\n" % number for number in range(1, LINES[task] + 1))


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
