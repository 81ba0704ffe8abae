"""Turns a matching into a draft: its record, its voters, and what the log must keep for the audit."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass

from hushmatch.agents.trading.platform.buyers import Customer
from hushmatch.agents.trading.platform.sellers import Sellers
from hushmatch.protocol.messages import Header, Proposal
from hushmatch.protocol.rounds.drafts import Draft
from hushmatch.protocol.sessions.seat import Seat
from hushmatch.protocol.trading.catalog import Catalog
from hushmatch.protocol.trading.messages import Demand
from hushmatch.protocol.trading.rankings import Ranking
from hushmatch.protocol.trading.record import TradeRecord
from hushmatch.protocol.trading.stability import rows_of
from hushmatch.protocol.values import Model


@dataclass
class Plan:
    """`wants` is by buyer and task. `rankings` and `matches` are by task, in the catalog's order."""

    customers: Sequence[Customer]
    catalog: Catalog
    wants: list[list[int]]
    rankings: list[Ranking | tuple[()]]
    matches: list[list[str]]

    @property
    def all_wants(self) -> list[int]:
        return [count for own in self.wants for count in own]

    @property
    def sellers(self) -> list[str]:
        return sorted({seller for matched in self.matches for seller in matched})


def draft(plan: Plan, sellers: Sellers, present: Container[str]) -> Draft[Plan]:
    catalog, rows = plan.catalog, rows_of(plan.rankings, plan.matches, plan.all_wants)
    voting = [customer for customer, wants in zip(plan.customers, plan.wants, strict=True) if any(wants)]
    rankings = [c.commitment if any(wants) else b"" for c, wants in zip(plan.customers, plan.wants, strict=True)]
    record = TradeRecord(catalog, rankings, plan.wants, rows, sellers.roster.commitments)

    def proposal(seat: Seat, header: Header, last_commit: bytes) -> Proposal:
        if seat.peer.role == "buyer":
            return record.for_buyers(header, last_commit)
        return record.for_seller(seat.peer.name, header, last_commit, sellers.catalogs.get(seat.peer.name))

    voters = [*(customer.seat for customer in voting), *map(sellers.seats.__getitem__, rows.sellers)]
    inputs = sellers.roster.inputs | _inputs(catalog, voting)
    roster = sellers.roster.encode(present)
    return Draft(roster, record.encoded, record.outcome, voters, proposal, plan, _taken(plan), inputs)


def _inputs(catalog: Catalog, voting: Sequence[Customer]) -> dict[bytes, Model]:
    inputs: dict[bytes, Model] = {hash: page.published for hash, page in catalog.pages.items()}
    for customer in voting:
        assert customer.sellers
        inputs[customer.commitment], inputs[customer.seat.standing.sellers] = customer.seat.standing, customer.sellers
    return inputs


def _taken(plan: Plan) -> Mapping[str, Mapping[str, int]]:
    taken, matches = {}, iter(plan.matches)
    for customer in plan.customers:
        demand: Demand = customer.seat.standing
        taken[customer.seat.peer.name] = demand.taken([len(next(matches)) for _ in demand.tasks])
    return taken
