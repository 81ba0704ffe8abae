"""A platform's parts, and what calls each."""

from hushmatch.agents.runtime.coordination import Coordination
from hushmatch.agents.runtime.wiring import Services, Wiring
from hushmatch.agents.trading.platform.config import PlatformConfig
from hushmatch.agents.trading.platform.inputs import Inputs
from hushmatch.agents.trading.platform.matchmaker import Matchmaker
from hushmatch.protocol.trading.messages import Demand, Preferences


class PlatformParts:
    def __init__(self, config: PlatformConfig, services: Services) -> None:
        self.coordination = coordination = Coordination(services, config, terms=None)
        inputs = Inputs(coordination.members, services.out)
        self.market = Matchmaker(inputs, coordination.members, coordination.roll, config.round_interval_s, services.out)
        coordination.members.present_for = inputs.present_for
        self.wiring = Wiring(
            handlers=[(Demand, inputs.on_demand), (Preferences, inputs.on_preferences)],
            tick=[inputs.tick, self.market.tick],
            step=[inputs.step],
        ) + coordination.run(self.market, self.market.describe)
