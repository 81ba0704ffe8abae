"""A supplier's parts, and what calls each."""

from hushmatch.agents.offloading.supplier.bids import Bidding
from hushmatch.agents.offloading.supplier.books import books
from hushmatch.agents.offloading.supplier.config import SupplierConfig
from hushmatch.agents.offloading.supplier.edge import EdgeKeeper, signed_edge
from hushmatch.agents.offloading.supplier.hub_trip import HubTrip
from hushmatch.agents.offloading.supplier.offer import Offering
from hushmatch.agents.offloading.supplier.outcomes import Outcomes
from hushmatch.agents.offloading.supplier.permits import Permits
from hushmatch.agents.offloading.supplier.reporter import Reporter
from hushmatch.agents.offloading.supplier.servers import Handlers
from hushmatch.agents.offloading.supplier.work import Work
from hushmatch.agents.offloading.terms import AgreedTerms
from hushmatch.agents.runtime.membership import Membership
from hushmatch.agents.runtime.receipts.folding import folding
from hushmatch.agents.runtime.wiring import Services, Wiring
from hushmatch.mechanisms.noise import to_milli
from hushmatch.protocol.gossip import Gossip
from hushmatch.protocol.messages import Chunk, Echo, Fetch, RevocationList
from hushmatch.protocol.offloading.memory import Memory
from hushmatch.protocol.offloading.messages import Done, Filed, Offer, Poll, Pull, SupplierProposal, Tasks, Tenders
from hushmatch.protocol.offloading.slots import Slots
from hushmatch.protocol.rounds.standing import Standing
from hushmatch.protocol.rounds.voter import Voter
from hushmatch.protocol.values import to_millionths


class SupplierParts:
    def __init__(self, config: SupplierConfig, handlers: Handlers, services: Services) -> None:
        out, store, ledger, host, codec = services.out, services.store, services.ledger, services.host, services.codec
        life, turns = services.life, services.turns
        self.membership = membership = Membership(services)
        session, terms = membership.session, AgreedTerms(config.source, config.policy, ledger)
        standing, epsilon_milli = Standing[Offer](session, membership.history), to_milli(config.epsilon)
        servers = {s.name: Slots(s.name, s.slots, to_millionths(s.price)) for s in config.servers}
        bidding = Bidding(config, servers, standing, session, store, host, out)
        reporter = Reporter(store, ledger, services.noise, host, epsilon_milli)
        outcomes = Outcomes(reporter, bidding, epsilon_milli, terms, session, out)
        gossip, hub_trip = Gossip(codec, out), HubTrip(services.connection, out)
        permits = Permits(codec, membership.history, gossip, ledger.clock, store)
        self.work = work = Work(
            servers,
            Memory(config.max_held_bytes),
            handlers,
            permits,
            outcomes,
            hub_trip,
            store,
            ledger,
            host.wall_s,
            services.workers,
            services.tracebacks,
            services.connection,
            services.transfers,
            turns,
            out,
        )
        jobs, edge = work.jobs, signed_edge(config, codec.signer)
        self.market = Offering(
            codec.me, servers, handlers, edge, terms, standing, session, permits, outcomes, bidding, out
        )
        self.voter = Voter(self.market, standing, session, membership.history, codec.signer, out)
        session.on_join += [terms.joined, bidding.joined, outcomes.joined, self.market.joined]
        self.wiring = Wiring(
            handlers=[
                (Tenders, bidding.on_tenders),
                (Tasks, jobs.on_tasks),
                (Poll, jobs.on_poll),
                (Chunk, jobs.on_life),
                (Echo, jobs.on_life),
                (Fetch, jobs.on_fetch),
                (Pull, jobs.on_pull),
                (Done, jobs.on_done),
                (Filed, outcomes.on_filed),
                (RevocationList, gossip.on_revocation_list),
            ],
            from_revoked=[gossip.tell],
            connected=[hub_trip.connected],
            opening=[work.runner.open],
            tick=[jobs.tick, work.runner.tick, outcomes.tick, bidding.tick, hub_trip.tick],
            step=[work.step, jobs.step, outcomes.step],
            drain=[jobs.drain],
            working=[jobs.working],
            closing=[jobs.closing, bidding.save],
            abort=[work.runner.abort],
        ) + membership.voting(standing, self.voter, SupplierProposal)
        self.wiring += books(work.tabs, jobs, services) + folding(config.keep_receipts_days, services)
        if plan := config.edge_plan():
            keeper = EdgeKeeper(plan, host, codec, services.from_edge, life, turns, out)
            self.wiring += Wiring(
                carry=[keeper.carry], opening=[keeper.open], self_reliant=[permits.any_may_hold], step=[keeper.step]
            )
