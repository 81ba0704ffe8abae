"""A platform's parts, and what calls each."""

from hushmatch.agents.runtime.coordination import Coordination
from hushmatch.agents.runtime.wiring import Services, Wiring
from hushmatch.agents.trading.platform.buyers import Buyers
from hushmatch.agents.trading.platform.config import PlatformConfig
from hushmatch.agents.trading.platform.matchmaker import Matchmaker
from hushmatch.agents.trading.platform.sellers import Sellers
from hushmatch.agents.trading.platform.showing import Showing
from hushmatch.protocol.trading.interest import Interest
from hushmatch.protocol.trading.messages import Demand, Preferences


class PlatformParts:
    def __init__(self, config: PlatformConfig, services: Services) -> None:
        self.coordination = coordination = Coordination(services, config, terms=None)
        members, interest, out = coordination.members, Interest(), services.out
        sellers = Sellers(members, interest, lambda: coordination.rounds.chain.term, out)
        buyers, showing = Buyers(members, sellers, interest, out), Showing(sellers, interest, members, out)
        self.market = Matchmaker(
            buyers,
            sellers,
            showing,
            interest,
            members,
            lambda: coordination.rounds.chain.round + 1,
            config.round_interval_s,
            out,
        )
        members.present_for = sellers.present_for
        members.on_departure += [sellers.departed, buyers.departed, showing.departed]
        self.wiring = Wiring(
            handlers=[(Demand, buyers.on_demand), (Preferences, sellers.on_preferences)],
            tick=[sellers.tick, buyers.tick],
            step=[sellers.step, buyers.step, showing.step],
        ) + coordination.run(self.market, self.market.describe)
