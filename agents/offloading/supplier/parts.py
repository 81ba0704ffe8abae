"""A supplier's parts, and what calls each."""

from hushmatch.agents.offloading.supplier.bids import Bidding
from hushmatch.agents.offloading.supplier.config import SupplierConfig
from hushmatch.agents.offloading.supplier.jobs import Jobs
from hushmatch.agents.offloading.supplier.offer import Offering
from hushmatch.agents.offloading.supplier.outcomes import Outcomes
from hushmatch.agents.offloading.supplier.reporter import Reporter
from hushmatch.agents.offloading.supplier.servers import LiveServer
from hushmatch.agents.offloading.terms import AgreedTerms
from hushmatch.agents.runtime.membership import Membership
from hushmatch.agents.runtime.user_code import Function
from hushmatch.agents.runtime.wiring import Services, Wiring
from hushmatch.mechanisms.noise import to_milli
from hushmatch.protocol.envelope import Envelope
from hushmatch.protocol.messages import Call, Chunk, Fetch
from hushmatch.protocol.offloading.messages import Decline, Done, Filed, Offer, Poll, Tasks
from hushmatch.protocol.rounds.standing import Standing
from hushmatch.protocol.rounds.voter import Voter
from hushmatch.protocol.values import to_millionths


class SupplierParts:
    def __init__(self, config: SupplierConfig, handlers: dict[str, dict[str, Function]], services: Services) -> None:
        out, store, ledger, host, codec = services.out, services.store, services.ledger, services.host, services.codec
        self.membership = membership = Membership(services)
        session, terms = membership.session, AgreedTerms(config.source, config.policy, ledger)
        standing, epsilon_milli = Standing[Offer](session, membership.history), to_milli(config.epsilon)
        servers = {
            s.name: LiveServer(s.name, s.slots, to_millionths(s.price), handlers[s.name]) for s in config.servers
        }
        bidding = Bidding(config, servers, standing, session, store, host, out)
        reporter = Reporter(store, ledger, services.noise, host, epsilon_milli)
        outcomes = Outcomes(reporter, bidding, epsilon_milli, terms, session, out)
        self.jobs = jobs = Jobs(servers, outcomes, store, ledger, services.workers, services.life, services.turns, out)
        self.market = Offering(codec.me, standing, jobs, outcomes, bidding, out)
        self.voter = Voter(self.market, standing, session, membership.history, codec.signer, out)
        standing.free = self.market.free
        session.on_join += [terms.joined, bidding.joined, outcomes.joined, self.market.joined]
        self.wiring = Wiring(
            handlers=[
                (Call, bidding.on_call),
                (Tasks, self._on_tasks),
                (Poll, self._on_poll),
                (Chunk, jobs.on_chunk),
                (Fetch, jobs.on_fetch),
                (Decline, jobs.on_decline),
                (Done, jobs.on_done),
                (Filed, outcomes.on_filed),
            ],
            tick=[jobs.tick, outcomes.tick, bidding.tick],
            step=[jobs.step, standing.update_allowance, outcomes.step],
            busy=[jobs.busy],
            closing=[bidding.save],
        ) + membership.voting(standing, self.voter)

    # A device's message may bring a round's commit before the manager's broadcast does.

    def _on_tasks(self, envelope: Envelope, tasks: Tasks) -> None:
        self.jobs.receive(envelope.sender, self.voter.take_commit(tasks.commit, envelope.received_at).round, tasks)

    def _on_poll(self, envelope: Envelope, poll: Poll) -> None:
        self.jobs.report(envelope.sender, self.voter.take_commit(poll.commit, envelope.received_at).round, poll.ids)
