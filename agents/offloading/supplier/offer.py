"""A supplier's part in rounds: what it offers, and its check of each round's passes."""

from collections.abc import Mapping

from hushmatch.agents.offloading.supplier.bids import Bidding
from hushmatch.agents.offloading.supplier.outcomes import Outcomes
from hushmatch.agents.offloading.supplier.permits import Permits
from hushmatch.agents.offloading.supplier.servers import Handlers
from hushmatch.agents.offloading.terms import AgreedTerms
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.identity import Credential
from hushmatch.protocol.messages import Header, Terms
from hushmatch.protocol.offloading.messages import Offer, OffloadBody, OffloadRoster, Server, SupplierProposal
from hushmatch.protocol.offloading.passes import Fleet
from hushmatch.protocol.offloading.slots import Slots
from hushmatch.protocol.output import Output
from hushmatch.protocol.rounds.standing import Standing
from hushmatch.protocol.rounds.voter import Checked
from hushmatch.protocol.sessions.member import Session
from hushmatch.protocol.values import parse

Epochs = dict[str, int]


class Offering:
    def __init__(
        self,
        me: Credential,
        servers: Mapping[str, Slots],
        handlers: Handlers,
        edge: bytes,
        terms: AgreedTerms,
        standing: Standing[Offer],
        session: Session,
        permits: Permits,
        outcomes: Outcomes,
        bidding: Bidding,
        out: Output,
    ) -> None:
        self._me, self._servers, self._handlers, self._edge, self._terms = me, servers, handlers, edge, terms
        self._standing, self._session, self._permits, self._outcomes = standing, session, permits, outcomes
        self._bidding, self._out = bidding, out
        self._roster: tuple[bytes, Fleet] | None = None

    def joined(self, terms: Terms | None, now: float) -> None:
        assert terms
        offered = []
        for name, server in self._servers.items():
            kinds = [kind for kind in self._handlers[name] if server.price <= terms.of(kind).max_price]
            if dear := sorted(self._handlers[name].keys() - kinds):
                self._out.warn(name, "does not offer %s on %s: its price is above the manager's max_price", dear, name)
            offered.append(Server(name=name, kinds=kinds, slots=server.size))
        self._standing.current, self._roster = Offer(version=1, servers=offered, edge=self._edge), None

    def check(self, proposal: SupplierProposal, now: float) -> Checked[Epochs]:
        offer, manager = self._standing.current, self._session.coordinator
        if not (offer and manager):
            raise Violation("stale", "this supplier has made no offer yet")
        if not self._roster or self._roster[0] != proposal.roster:
            fleet = Fleet(parse(OffloadRoster, proposal.roster))
            mine = [offered for offered in fleet.roster.offers if offered.supplier == self._me.name]
            if len(mine) != 1 or mine[0].servers != offer.servers or mine[0].owner != self._me.owner:
                raise Violation("input", "the record does not hold this supplier's offer")
            self._roster = proposal.roster, fleet
        body = parse(OffloadBody, proposal.body)
        orders = self._roster[1].check(proposal.header, body)
        for granted in body.passes:
            if vars(granted.terms) != vars(self._terms.of(granted.kind)) or granted.once != self._terms.bidding:
                raise Violation("input", "a pass is not on the terms that this supplier agreed to")
        self._bidding.check(self._me.name, orders.values())
        self._permits.voted(proposal.header, manager.sign_key)
        return Checked(body.epochs, {})

    def act(self, header: Header, epochs: Epochs, signed_commit: bytes, now: float) -> None:
        self._outcomes.note_epochs(epochs, now)
