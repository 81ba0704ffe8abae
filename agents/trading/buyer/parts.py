"""A buyer's parts, and what calls each."""

import numpy as np

from hushmatch.agents.runtime.membership import Membership
from hushmatch.agents.runtime.receipts.folding import folding
from hushmatch.agents.runtime.receipts.statements import Statements
from hushmatch.agents.runtime.wiring import Services, Wiring
from hushmatch.agents.trading.buyer.config import BuyerConfig
from hushmatch.agents.trading.buyer.delivery import Rate
from hushmatch.agents.trading.buyer.demand import Demanding
from hushmatch.agents.trading.buyer.exclusions import Blocks, Stops
from hushmatch.agents.trading.buyer.handover import Handover
from hushmatch.agents.trading.buyer.inbox import Inbox
from hushmatch.agents.trading.buyer.matches import Matches
from hushmatch.agents.trading.buyer.mixing import Mixing
from hushmatch.agents.trading.buyer.paid import Paid
from hushmatch.agents.trading.buyer.purchases import Purchases
from hushmatch.agents.trading.buyer.ranking import Ranking
from hushmatch.agents.trading.buyer.ratings import Ratings
from hushmatch.agents.trading.buyer.receiving import Receiving
from hushmatch.agents.trading.buyer.scorers import Scoring
from hushmatch.agents.trading.buyer.standards import Standards
from hushmatch.agents.trading.buyer.voting import Voting
from hushmatch.mechanisms.noised_blocks import NoisedBlocks
from hushmatch.mechanisms.trade_policy import TradePolicy, TradeSetting
from hushmatch.protocol.messages import Notice
from hushmatch.protocol.receipts import Recall
from hushmatch.protocol.rounds.standing import Standing
from hushmatch.protocol.rounds.voter import Voter
from hushmatch.protocol.sessions.tallies import OwnTally
from hushmatch.protocol.trading.messages import BuyerProposal, Deliver, Demand, Unsold


class BuyerParts:
    def __init__(self, config: BuyerConfig, policy: type[TradePolicy], rate: Rate, services: Services) -> None:
        out, store, ledger, turns, codec = services.out, services.store, services.ledger, services.turns, services.codec
        self.membership = membership = Membership(services)
        session, history = membership.session, membership.history
        standing = Standing[Demand](session, history)
        setting = TradeSetting(config.epsilon, np.random.default_rng(services.host.number(64)), services.noise)
        self.ratings, self.stops = Ratings(store, ledger), Stops(store, ledger.clock)
        self.blocks, standards = Blocks(config.block, store), Standards(self.ratings, self.stops, out)
        mixing = Mixing(store, setting.rng if policy is NoisedBlocks else None)
        self.ranking = ranking = Ranking(
            policy(setting), config.policy, self.ratings, standards, self.blocks, mixing, store, ledger, out
        )
        self.purchases = purchases = Purchases(store, ledger.clock, out)
        matches = Matches(purchases, store, turns.now)
        paid = Paid(purchases, matches, tally := OwnTally(session, out), out)
        tally.catch_up, purchases.on_open = paid.catch_up, paid.note
        self.inbox = Inbox(store, ledger, services.host.wall_s, rate)
        scoring = Scoring(services.workers, turns, services.tracebacks)
        self.handover = Handover(self.inbox, purchases, matches, ranking, scoring, services.life, turns)
        demanding = Demanding(purchases, matches, ranking, standing, session, ledger.clock, codec)
        self.market = Voting(
            codec.me.name, demanding, purchases, matches, ranking, standing, history, ledger.clock, out
        )
        self.voter = voter = Voter(self.market, standing, session, history, codec.signer, out)
        receiving = Receiving(
            purchases,
            matches,
            paid,
            self.handover,
            voter,
            history,
            ledger,
            services.connection,
            services.transfers.downloads,
            turns,
            out,
        )
        standing.free = demanding.free
        session.on_news.append(demanding.viewed)
        voter.before_ack.append(demanding.publish)
        self.wiring = Wiring(
            handlers=[
                (Notice, purchases.on_notice),
                (Unsold, purchases.on_unsold),
                (Deliver, receiving.on_deliver),
            ],
            echoed=[receiving.echoed],
            tick=[receiving.tick, demanding.tick, purchases.tick],
            step=[demanding.step, receiving.step],
            leave=[receiving.leave],
            busy=[matches.busy],
            abort=[purchases.abort],
        ) + membership.voting(standing, voter, BuyerProposal)
        self.wiring += membership.tallying(tally)
        self.wiring += Wiring(handlers=[(Recall, Statements(store, ledger.clock, turns, out).on_recall)])
        self.wiring += folding(config.keep_receipts_days, services)
