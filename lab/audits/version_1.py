"""What the audit needs of protocol version 1, whose rounds stay in the logs."""

from collections.abc import Iterator

from hushmatch.protocol.errors import Violation
from hushmatch.protocol.hashing import MerkleTree, digest_of
from hushmatch.protocol.messages import Header
from hushmatch.protocol.trading.messages import Preferences
from hushmatch.protocol.values import Model, parse, unpack, validate


class Version1Preferences(Preferences):
    """An entry was text. It stood both for a task of that whole name and, if it held a slash, for `BUYER/NAME`."""

    tasks: list[str]  # type: ignore[assignment]

    def commitment(self) -> bytes:
        return digest_of("preferences", self.salt, self.tasks, self.min_price, self.capacity)

    def places(self) -> dict[tuple[str | None, str], int]:
        places: dict[tuple[str | None, str], int] = {}
        for place, entry in reversed(list(enumerate(self.tasks))):
            buyer, _, task = entry.partition("/")
            places[None, entry] = places[buyer, task] = place
        return places


def logged_preferences(data: bytes) -> Preferences:
    """Of either version. Their commitments differ, so neither can pass for the other."""
    match fields := unpack(data):
        case {"tasks": [str(), *_]}:
            return validate(Version1Preferences, fields)
    return validate(Preferences, fields)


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
