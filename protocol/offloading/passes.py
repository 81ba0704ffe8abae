"""What makes a round of passes right. The manager builds it so, and every supplier and the audit check it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from hushmatch.protocol.errors import Violation
from hushmatch.protocol.hashing import MerkleTree
from hushmatch.protocol.messages import Header
from hushmatch.protocol.offloading.messages import OffloadBody, OffloadRoster, Order, Pass


def in_order(scores: Mapping[str, int]) -> Order:
    servers = sorted(scores, key=lambda server: (-scores[server], server))
    return Order(servers=servers, scores=[scores[server] for server in servers])


def tree_of(passes: Iterable[Pass]) -> MerkleTree:
    return MerkleTree([granted.leaf() for granted in passes])


class Fleet:
    """A roster's servers. `running` gives, for each kind of task, the names of those that run it."""

    def __init__(self, roster: OffloadRoster) -> None:
        self.roster = roster
        running = defaultdict(list)
        for offer in roster.offers:
            for server in offer.servers:
                for kind in dict.fromkeys(server.kinds):
                    running[kind].append(f"{offer.supplier}/{server.name}")
        self.running: dict[str, list[str]] = dict(running)

    def check(self, header: Header, body: OffloadBody) -> dict[bytes, Order]:
        """Refuse a record that is not right. Returns its orders by their hashes."""
        orders = {order.hash(): order for order in body.orders}
        for order in body.orders:
            if order != in_order(dict(zip(order.servers, order.scores, strict=False))):
                raise Violation("outcome", "an order does not follow from its scores")
        for kind, hash, once in {(granted.kind, granted.order, granted.once) for granted in body.passes}:
            if hash not in orders:
                raise Violation("record", "a pass names an order that is not in the record")
            listed, running = set(orders[hash].servers), set(self.running.get(kind, ()))
            if not (listed <= running if once else listed == running):  # Only some servers are bid.
                raise Violation("outcome", "an order does not hold the servers that run its kind")
        if tree_of(body.passes).root != header.outcome:
            raise Violation("outcome", "the header does not commit to these passes")
        return orders
