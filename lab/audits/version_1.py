"""What the audit needs of protocol version 1, whose rounds stay in the logs."""

from collections.abc import Callable, Iterator

from hushmatch.mechanisms.matching import defer
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.hashing import MerkleTree, digest_of
from hushmatch.protocol.messages import Header
from hushmatch.protocol.trading.messages import Listing, Published
from hushmatch.protocol.values import Count, Model, parse


class Demand(Model):
    tasks: list[Listing]
    sellers: list[str]
    rankings: list[list[Count]]

    def commitment(self) -> bytes:
        return digest_of("rankings", [task.id for task in self.tasks], self.sellers, self.rankings)


class Preferences(Model):
    """An entry stood both for a task of that whole name and, if it held a slash, for `BUYER/NAME`."""

    salt: bytes
    tasks: list[str]
    min_price: int
    capacity: int

    def commitment(self) -> bytes:
        return digest_of("preferences", self.salt, self.tasks, self.min_price, self.capacity)

    def ranks(self, buyers: list[Published]) -> dict[int, int]:
        """By its list, then the higher price, then the lower number."""
        places = {entry: place for place, entry in reversed(list(enumerate(self.tasks)))}
        acceptable = [
            (place, -listing.price, number)
            for number, (buyer, listing) in enumerate((b.buyer, listing) for b in buyers for listing in b.tasks)
            if listing.price >= self.min_price
            and (place := places.get(f"{buyer}/{listing.name}", places.get(listing.name))) is not None
        ]
        return {number: rank for rank, (_, _, number) in enumerate(sorted(acceptable))}


class Traders(Model):
    """Every seller that was present voted."""

    buyers: list[Published]
    sellers: list[str]
    commitments: list[bytes]


class Market:
    def __init__(self, traders: Traders, preferences: Callable[[bytes], Preferences]) -> None:
        self.voters = [("buyer", b.buyer) for b in traders.buyers] + [("seller", name) for name in traders.sellers]
        self.numbers = {name: number for number, name in enumerate(traders.sellers)}
        opened = dict(enumerate(map(preferences, traders.commitments)))
        if not len(opened) == len(self.numbers) == len(traders.sellers):
            raise Violation("record", "the commitments do not fit the sellers")
        self.rank_of = {seller: own.ranks(traders.buyers).get for seller, own in opened.items()}
        self.capacities = {seller: own.capacity for seller, own in opened.items()}


class Trade(Model):
    rankings: list[bytes]
    wants: list[Count]
    matches: list[list[int]]

    def check(self, header: Header, market: Market, demand: Callable[[bytes], Demand]) -> None:
        """Work the matching out again."""
        choices = [
            [market.numbers[name] for name in map(own.sellers.__getitem__, ranking) if name in market.numbers]
            for own in map(demand, self.rankings)
            for ranking in own.rankings
        ]
        if len(choices) != len(self.wants) or digest_of("matching", self.matches) != header.outcome:
            raise Violation("record", "the matching does not fit the roster or the header")
        quotas = {task: min(wants, len(choices[task])) for task, wants in enumerate(self.wants)}
        matches = defer(dict(enumerate(choices)), market.rank_of, quotas, market.capacities)
        if list(map(sorted, matches.values())) != self.matches:
            raise Violation("outcome", "the matching is not the stable one that is best for the tasks")


class Server(Model):
    name: str
    kinds: list[str]


class Offered(Model):
    supplier: str
    owner: str
    servers: list[Server]


class Roster(Model):
    offers: list[Offered]


class Ask(Model):
    kind: str
    table: bytes
    label: int
    avoid: list[str]
    ids: list[int]


class Scored(Model):
    device: str
    ask: Ask
    scores: list[int | None]


class Selection(Model):
    """An offloading round gave each request one server's slot, where it now gives a pass."""

    free: list[int]
    requests: list[Scored]

    def check(self, header: Header, roster: bytes) -> list[str]:
        """Work the selection out again, and return its voters."""
        offers = parse(Roster, roster).offers
        servers = [(offer, server) for offer in offers for server in offer.servers]
        if {len(self.free), *(len(request.scores) for request in self.requests)} != {len(servers)}:
            raise Violation("record", "the slots or scores do not fit the roster")
        if MerkleTree(list(self._leaves(servers))).root != header.outcome:
            raise Violation("outcome", "the selection does not follow from the scores")
        return [offer.supplier for offer in offers]

    def _leaves(self, servers: list[tuple[Offered, Server]]) -> Iterator[bytes]:
        """Each request filled the best server, then the next. Ties went to the lower number."""
        free = list(self.free)
        for request in self.requests:
            ask, ids = request.ask, request.ask.ids
            for negated, number in sorted((-score, n) for n, score in enumerate(request.scores) if score is not None):
                offer, server = servers[number]
                able = ask.kind in server.kinds and {offer.supplier, offer.owner}.isdisjoint(ask.avoid)
                if able and (served := ids[: free[number]]):
                    free[number], ids = free[number] - len(served), ids[len(served) :]
                    asked = request.device, ask.kind, ask.table, ask.label
                    yield digest_of("entry", *asked, served, offer.supplier, server.name, -negated)
