"""Test vectors for the voters' checks of a matching."""

from typing import Any

from hushmatch.conformance.term_vectors import TERM
from hushmatch.protocol.envelope import Codec
from hushmatch.protocol.hashing import NOTHING, digest
from hushmatch.protocol.identity import Signer
from hushmatch.protocol.messages import Header
from hushmatch.protocol.trading.catalog import Catalog, Page
from hushmatch.protocol.trading.messages import Demand, Listing, Preferences, Wanted
from hushmatch.protocol.trading.rankings import read_rankings, sellers_hash
from hushmatch.protocol.trading.record import TradeRecord
from hushmatch.protocol.trading.stability import rows_of
from hushmatch.protocol.trading.taste import turn

SELLERS = ["s0", "s1"]
TASKS = {"air": "{}", "noise": '{"district":"north","floor":3}', "light": "{}"}


def matchings(buyer: Codec, seller: Signer) -> list[dict[str, Any]]:
    """The buyer has three tasks, and a rival has a `light` of its own, which ranks only s1."""
    tasks = [Listing(id=n, name=n, params=p, price=10**6, sellers=1, deliver_ms=30_000) for n, p in TASKS.items()]
    listed = {"buyer": tasks, "rival": tasks[2:]}
    catalog = Catalog([Page.of(b, buyer.credential, t) for b, t in listed.items()])
    demand = Demand(
        version=1,
        tasks=tasks,
        paced=[],
        sellers=sellers_hash(SELLERS),
        order=[0, 1],
        rankings=[[-2], [0, -2], [-2]],
        barred=[[], [], [0]],
    )
    rankings = [*map(list, read_rankings(demand, SELLERS)), ["s1"]]
    lists = {
        "s0": [Wanted(buyer="buyer", task="noise"), Wanted(buyer=None, task="air")],
        "s1": [Wanted(buyer=None, task="light"), Wanted(buyer="other", task="noise")],
    }

    def signed(name: str, changes: dict[str, Any]) -> Preferences:
        usual = {"tasks": lists[name], "where": {}, "min_price": 0, "capacity": 1, "ranked": None, "refused": []}
        own = Preferences.model_validate(
            {"version": 1, "seller": name, "term": TERM, "salt": NOTHING, "waiver": bytes(64)} | usual | changes
        )
        own.waiver = seller.sign("waiver", own.commitment())
        return own

    def case(
        why: str, s0_gets: int, s1_gets: int, refused_by: list[str], round: int = 1, **of_s0: Any
    ) -> dict[str, Any]:
        preferences = [signed("s0", of_s0), signed("s1", {})]
        matches = [[name for name, got in zip(SELLERS, (s0_gets, s1_gets), strict=True) if got == t] for t in range(4)]
        rows, commitments = rows_of(rankings, matches, [1] * 4), {own.seller: own.commitment() for own in preferences}
        record = TradeRecord(catalog, [demand.commitment(), NOTHING], [[1, 1, 1], [1]], rows, commitments)
        body = digest("body", record.encoded)
        header = Header(
            term=TERM,
            since=1,
            round=round,
            attempt=1,
            previous=NOTHING,
            roster=NOTHING,
            body=body,
            outcome=record.outcome,
        )
        return {
            "valid": not refused_by,
            "why": why,
            "refused_by": refused_by,
            "view": SELLERS,
            "demand": demand,
            "rankings": rankings[:3],
            "preferences": preferences,
            "record": header.hash(),
            "for_buyers": record.for_buyers(header, b""),
            "for_sellers": [record.for_seller(name, header, b"", None) for name in SELLERS],
        }

    first, second = (2, 3) if turn(1, "buyer", "light") < turn(1, "rival", "light") else (3, 2)
    air, noise = (task.key for task in catalog.tasks[:2])
    return [
        case("the stable matching", 1, first, []),
        case("s0 and noise would rather have each other", 0, first, ["s0"]),
        case("s1 does not accept noise", 0, 1, ["s0", "s1"]),
        case("it is the other buyer's turn at s1", 1, second, ["s1"]),
        case("the next round reverses the turns", 1, second, [], round=2),
        case("s0 serves the north, and the third floor", 1, first, [], where={"floor": ["3"], "district": ["north"]}),
        case("s0 serves only the south", 1, first, ["s0"], where={"district": ["south"]}),
        case("s0 has turned noise down for its district", 0, first, [], where={"district": ["south"]}),
        case("s0 has ranked air first", 0, first, [], ranked=[[air], [noise]]),
        case("s0 has refused noise", 1, first, ["s0"], ranked=[[air]], refused=[noise]),
    ]
