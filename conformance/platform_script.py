"""The kit's script for platforms."""

from hushmatch.agents.trading.task import Task
from hushmatch.conformance.coordinator_script import CoordinatorScript
from hushmatch.conformance.stage import Puppet, Stage, require
from hushmatch.mechanisms.matching import match_market
from hushmatch.protocol.messages import Commit, Proposal, View
from hushmatch.protocol.trading.catalog import Catalog, Page
from hushmatch.protocol.trading.interest import Interest
from hushmatch.protocol.trading.messages import (
    BuyerProposal,
    Demand,
    Listings,
    Preferences,
    SellerProposal,
    TradeBody,
    Unsold,
    Wanted,
)
from hushmatch.protocol.trading.rankings import read_rankings, sellers_hash
from hushmatch.protocol.trading.record import TradeRecord
from hushmatch.protocol.trading.stability import Matching, rows_of
from hushmatch.protocol.values import parse


def _preferences(seller: Puppet, term: bytes, tasks: str, refused: list[bytes] | None) -> Preferences:
    """Given `refused`, the seller ranks listings itself."""
    preferences = Preferences(
        version=1,
        seller=seller.name,
        term=term,
        salt=bytes(32),
        tasks=[Wanted(buyer=None, task=task) for task in tasks],
        where={},
        min_price=0,
        capacity=1,
        ranked=None if refused is None else [],
        refused=refused or [],
        waiver=bytes(64),
    )
    preferences.waiver = seller.codec.signer.sign("waiver", preferences.commitment())
    return preferences


class PlatformScript(CoordinatorScript):
    """Tasks `a` and `b` and two sellers have two stable matchings, so that only the task-optimal one passes.

    Every task would rather have a bystander, which lists only `c`, and refuses that when it is shown it.
    """

    proposal_type = BuyerProposal

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self.buyer, self.bystander = stage.puppet("buyer", "kit-buyer"), stage.puppet("seller", "kit-bystander")
        sellers = [stage.puppet("seller", f"kit-seller-{number}") for number in range(2)]
        self.names, tasks = [s.name for s in (self.bystander, *sellers)], [Task(name).listing for name in "abc"]
        self.demand = Demand(
            version=1,
            tasks=tasks,
            paced=[],
            sellers=sellers_hash(self.names),
            order=[0, 1, 2],
            rankings=[[-3], [-1, 2, -2], [-3]],
            barred=[[], [], []],
        )
        page = Page.of(self.buyer.name, self.buyer.codec.credential, tasks)
        self.catalog, self.interest = Catalog([page]), Interest()
        self.interest.list(page.tasks)
        self.sellers, self.refused = dict(zip(sellers, ("ba", "ab"), strict=True)), list[bytes]()
        for seller in sellers:
            self.interest.add(self.preferences_of(seller))
        self.voters, self.spender = [self.buyer, *sellers], self.buyer
        self.record: TradeRecord

    def preferences_of(self, seller: Puppet) -> Preferences:
        if seller is self.bystander:
            return _preferences(seller, self.term, "c", self.refused)
        return _preferences(seller, self.term, self.sellers[seller], None)

    def standing_of(self, puppet: Puppet) -> Demand | Preferences:
        return self.demand if puppet is self.buyer else self.preferences_of(puppet)

    async def seat_all(self) -> None:
        for puppet in (*self.voters, self.bystander):
            await self.seat(puppet)

    async def market(self) -> None:
        stage, mark = self.stage, self.stage.mark()
        await self.seat_all()
        with stage.checking("PLT-1", vital=True):
            await stage.expect(
                mark, View, "a View of all three sellers", lambda view: view.present == self.names, to=self.buyer.name
            )
        self.buyer.send(self.demand)
        with stage.checking("PLT-3", vital=True):
            shown = await stage.expect(mark, Listings, "Listings", to=self.bystander.name)
            require(shown.new == {self.buyer.name: self.demand.tasks[2:]}, "it must hold `c` and no other task")
        self.refused.append(self.catalog.tasks[2].key)
        self.bystander.send(self.preferences_of(self.bystander))
        with stage.checking("PLT-4"):
            ids = [self.demand.tasks[2].id]
            await stage.expect(mark, Unsold, "Unsold, with `c` alone", lambda sent: sent.tasks == ids, within_s=5)

    def stir(self) -> None:
        self.free[self.buyer] = {task.id: 1 for task in self.demand.tasks}
        self.beat(self.buyer)

    async def commit(self, mark: int, proposal: Proposal) -> Commit:
        self.free.clear()
        return await super().commit(mark, proposal)

    def check(self, proposal: BuyerProposal) -> list[str]:
        body, wants = Matching(parse(TradeBody, proposal.body), proposal.header.outcome).body, [1, 1, 1]
        require(set(body.sellers) <= self.interest.tastes.keys(), "it has a row for a seller that accepts nothing")
        rankings, present = read_rankings(self.demand, self.names), set(body.sellers)
        matches = match_market(proposal.header.round, self.catalog.tasks, rankings, wants, self.interest, present)
        rows = rows_of(rankings, matches, wants)
        require(
            rows == (body.sellers, body.suitors, body.matches),
            "it is not the stable matching that is best for the tasks",
        )
        commitments = {seller.name: self.preferences_of(seller).commitment() for seller in self.sellers}
        self.record = TradeRecord(self.catalog, [self.demand.commitment()], [wants], rows, commitments)
        require(vars(body) == vars(self.record.body), "it alters the demand, a commitment or what tasks want")
        return [self.buyer.name, *body.sellers]

    async def committed(self, mark: int, commit: Commit) -> None:
        stage = self.stage
        with stage.checking("PLT-2"):
            for seller in self.sellers:
                row = await stage.expect(
                    mark, SellerProposal, "each seller's row", lambda sent: sent.header == commit.header, to=seller.name
                )
                right = self.record.for_seller(seller.name, commit.header, row.last_commit, None)
                require(row == right, f"{seller.name} was not sent its own row, its proof and the catalog")
                await stage.expect(mark, Commit, "the Commit for each voter", to=seller.name)
            told = [heard for heard in stage.heard[mark:] if heard.to in (self.bystander.name, "_trading")]
            require(not any(isinstance(h.message, Proposal | Commit) for h in told), "a bystander hears of the round")
