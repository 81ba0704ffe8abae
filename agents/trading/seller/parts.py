"""A seller's parts, and what calls each."""

from functools import partial

from hushmatch.agents.runtime.membership import Membership
from hushmatch.agents.runtime.receipts.folding import folding
from hushmatch.agents.runtime.receipts.recovery import Recovery
from hushmatch.agents.runtime.wiring import Services, Wiring
from hushmatch.agents.trading.seller.books import SETTLE_S, Books
from hushmatch.agents.trading.seller.collectors import Collectors
from hushmatch.agents.trading.seller.config import SellerConfig
from hushmatch.agents.trading.seller.deliveries import Deliveries
from hushmatch.agents.trading.seller.preferences import RANK_EVERY_S, Preferring, Rank, Wishes
from hushmatch.agents.trading.seller.voting import Voting
from hushmatch.protocol.messages import Fetch
from hushmatch.protocol.rounds.standing import Standing
from hushmatch.protocol.rounds.voter import Voter
from hushmatch.protocol.trading.messages import Listings, Preferences, Receipt, SellerProposal
from hushmatch.protocol.values import to_millionths


class SellerParts:
    def __init__(self, config: SellerConfig, collectors: Collectors, rank: Rank | None, services: Services) -> None:
        out, codec, host, turns = services.out, services.codec, services.host, services.turns
        self.membership = membership = Membership(services)
        standing = Standing[Preferences](membership.session, membership.history)
        recovery = Recovery(services.store, services.ledger, codec, host.wall_s, turns, out, SETTLE_S)
        books = Books(recovery, services.store, services.ledger, host.wall_s, out)
        deliveries = Deliveries(
            collectors,
            host.number(52),
            books,
            services.store,
            services.ledger,
            services.workers,
            services.tracebacks,
            codec,
            services.connection,
            services.transfers.uploads,
            services.life,
            turns,
            out,
        )
        membership.session.tick_s = RANK_EVERY_S
        self.preferring = preferring = Preferring(
            standing, membership.session, membership.history, codec, services.tracebacks, host.token
        )
        membership.session.on_join.append(preferring.joined)
        wishes = Wishes(collectors.listed, config.where, to_millionths(config.min_price), config.capacity, rank)
        preferring.prefer(wishes, turns.now)
        self.market = Voting(preferring, deliveries, codec)
        self.voter = Voter(self.market, standing, membership.session, membership.history, codec.signer, out)
        self.wiring = Wiring(
            handlers=[
                (Fetch, deliveries.on_fetch),
                (Receipt, deliveries.on_receipt),
                (Listings, preferring.on_listings),
            ],
            tick=[deliveries.tick, preferring.tick],
            opening=[partial(collectors.open, services.workers)],
            working=[deliveries.working],
            busy=[deliveries.busy],
        ) + membership.voting(standing, self.voter, SellerProposal)
        self.wiring += books.wiring + folding(config.keep_receipts_days, services)
