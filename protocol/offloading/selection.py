"""Which server gets which request. The manager, every supplier and the audit all run this one function."""

from collections.abc import Iterator, Sequence

from hushmatch.protocol.errors import Violation
from hushmatch.protocol.hashing import MerkleTree
from hushmatch.protocol.messages import Header
from hushmatch.protocol.offloading.messages import Ask, Entry, OffloadBody, OffloadRoster, Scored


class Fleet:
    """A roster's servers, numbered as records number them."""

    def __init__(self, roster: OffloadRoster) -> None:
        self.roster = roster
        self.servers = [(offer.supplier, server.name) for offer in roster.offers for server in offer.servers]
        self.numbers = {server: number for number, server in enumerate(self.servers)}
        self._owners = [offer.owner for offer in roster.offers for _ in offer.servers]
        self.running: dict[str, list[int]] = {}
        for number, server in enumerate(server for offer in roster.offers for server in offer.servers):
            for kind in set(server.kinds):
                self.running.setdefault(kind, []).append(number)

    def able(self, ask: Ask) -> list[int]:
        """The servers that run this kind of task and that the device does not avoid."""
        running = self.running.get(ask.kind, [])
        if not ask.avoid:
            return running
        return [n for n in running if self.servers[n][0] not in ask.avoid and self._owners[n] not in ask.avoid]

    def serve(self, request: Scored, free: list[int]) -> Iterator[Entry]:
        """Fill the best server, then the next, taking slots from `free`. Ties go to the lower number."""
        ask, ids = request.ask, request.ask.ids
        offered = [(-score, n) for n in self.able(ask) if (score := request.scores[n]) is not None]
        for negated_score, number in sorted(offered):
            if served := ids[: free[number]]:
                free[number] -= len(served)
                ids = ids[len(served) :]
                supplier, server = self.servers[number]
                yield Entry(
                    device=request.device,
                    kind=ask.kind,
                    table=ask.table,
                    label=ask.label,
                    ids=served,
                    supplier=supplier,
                    server=server,
                    score=-negated_score,
                )

    def check(self, header: Header, body: OffloadBody) -> list[Entry]:
        """Re-run the selection, and return its entries if the header commits to exactly those."""
        if {len(body.free), *(len(request.scores) for request in body.requests)} != {len(self.servers)}:
            raise Violation("record", "the slots or scores do not fit the roster")
        free = list(body.free)
        entries = [entry for request in body.requests for entry in self.serve(request, free)]
        if tree_of(entries).root != header.outcome:
            raise Violation("outcome", "the selection does not follow from the scores")
        return entries


def tree_of(entries: Sequence[Entry]) -> MerkleTree:
    return MerkleTree([entry.leaf() for entry in entries])
