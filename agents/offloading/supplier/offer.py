"""A supplier's part in rounds: what it offers, and its check of each selection."""

from collections import Counter
from typing import NamedTuple

from hushmatch.agents.offloading.supplier.bids import Bidding
from hushmatch.agents.offloading.supplier.jobs import Jobs
from hushmatch.agents.offloading.supplier.outcomes import Outcomes
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.identity import Credential
from hushmatch.protocol.messages import Header, Proposal, Terms
from hushmatch.protocol.offloading.messages import Entry, Offer, OffloadBody, OffloadRoster, Server
from hushmatch.protocol.offloading.selection import Fleet
from hushmatch.protocol.output import Output
from hushmatch.protocol.rounds.standing import Standing
from hushmatch.protocol.rounds.voter import Checked
from hushmatch.protocol.values import parse


class Granted(NamedTuple):
    """This supplier's entries in a record, and the record's epochs."""

    entries: list[Entry]
    epochs: dict[str, int]


class Offering:
    def __init__(
        self, me: Credential, standing: Standing[Offer], jobs: Jobs, outcomes: Outcomes, bidding: Bidding, out: Output
    ) -> None:
        self._me, self._standing, self._jobs, self._outcomes = me, standing, jobs, outcomes
        self._bidding, self._out = bidding, out
        self._roster: tuple[bytes, Fleet, dict[str, int]] | None = None

    def free(self) -> dict[str, int]:
        return {name: server.free for name, server in self._jobs.servers.items()}

    def joined(self, terms: Terms | None, now: float) -> None:
        assert terms
        offered = []
        for name, server in self._jobs.servers.items():
            kinds = [kind for kind in server.handlers if server.price <= terms.of(kind).max_price]
            if dear := sorted(server.handlers.keys() - kinds):
                self._out.warn(name, "does not offer %s on %s: its price is above the manager's max_price", dear, name)
            offered.append(Server(name=name, kinds=kinds))
        self._standing.current, self._roster = Offer(version=1, servers=offered), None

    def check(self, proposal: Proposal, now: float) -> Checked[Granted] | None:
        name, offer = self._me.name, self._standing.current
        if not self._roster or self._roster[0] != proposal.roster:
            fleet = Fleet(parse(OffloadRoster, proposal.roster))
            mine = [offered for offered in fleet.roster.offers if offered.supplier == name]
            if not mine or not offer:
                return None
            if len(mine) > 1 or mine[0].servers != offer.servers or mine[0].owner != self._me.owner:
                raise Violation("input", "the record does not hold this supplier's offer")
            self._roster = proposal.roster, fleet, {s.name: fleet.numbers[name, s.name] for s in offer.servers}
        _, fleet, numbers = self._roster
        body = parse(OffloadBody, proposal.body)
        entries = [entry for entry in fleet.check(proposal.header, body) if entry.supplier == name]
        if {server: body.free[number] for server, number in numbers.items()} not in self._standing.recent_allowances():
            raise Violation("input", "the record does not hold this supplier's free slots")
        self._bidding.check(body, numbers)
        taken: Counter[str] = Counter()
        for entry in entries:
            taken[entry.server] += len(entry.ids)
        return Checked(Granted(entries, body.epochs), taken)

    def act(self, header: Header, granted: Granted, signed_commit: bytes, now: float) -> None:
        self._outcomes.note_epochs(granted.epochs, now)
        for entry in granted.entries:
            self._jobs.grant(header.round, entry)
