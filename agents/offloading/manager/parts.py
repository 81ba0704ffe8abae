"""A manager's parts, and what calls each."""

import math

import numpy as np

from hushmatch.agents.offloading.manager.complaints import Complaints
from hushmatch.agents.offloading.manager.config import ManagerConfig
from hushmatch.agents.offloading.manager.learner import Learner, PolicyId
from hushmatch.agents.offloading.manager.learning import Learning
from hushmatch.agents.offloading.manager.offers import Offers
from hushmatch.agents.offloading.manager.queues import Queues
from hushmatch.agents.offloading.manager.selector import Selector
from hushmatch.agents.offloading.manager.tables import Tables
from hushmatch.agents.runtime.coordination import Coordination
from hushmatch.agents.runtime.wiring import Services, Wiring
from hushmatch.mechanisms.offload_policy import OffloadPolicy, OffloadSetting
from hushmatch.protocol.messages import Goodbye
from hushmatch.protocol.offloading.messages import Bids, Complaint, Offer, Report, Requests, TableRequest


class ManagerParts:
    def __init__(self, config: ManagerConfig, policy: type[OffloadPolicy], services: Services) -> None:
        out, store, host, shape = services.out, services.store, services.host, config.grid().shape
        tables = Tables(store, math.prod(shape))

        def new_learner(kind: str) -> Learner:
            id = PolicyId(kind, config.policy, tuple(shape))
            setting = OffloadSetting(shape, np.random.default_rng(host.number(64)), services.noise)
            workers, life, turns = services.workers, services.life, services.turns
            return Learner(id, policy, setting, host.number(40), tables, store, workers, life, turns, out)

        def describe() -> dict[str, object]:
            return {
                "features": [feature.name for feature in config.features],
                "shape": shape,
                "waiting": sum(len(ask.ids) for _, ask in queues.asks()),
                "served": dict(self.market.served),
                "kinds": {kind: learner.describe() for kind, learner in learning.learners.items()},
            }

        self.coordination = coordination = Coordination(services, config, config.terms(policy.bidding))
        members, roll = coordination.members, coordination.roll
        offers, complaints = Offers(members, store), Complaints(out)
        queues = Queues(offers, services.codec, out)
        self.learning = learning = Learning(new_learner, policy.bidding, offers, members, store, out)
        self.market = Selector(queues, offers, learning, complaints, members, roll, config.deadline_s / 4, out)
        offers.on_change.append(learning.lineup_changed)
        self.wiring = Wiring(
            handlers=[
                (Offer, offers.on_offer),
                (Report, learning.on_report),
                (Bids, self.market.on_bids),
                (TableRequest, learning.on_table_request),
                (Requests, queues.on_requests),
                (Complaint, complaints.on_complaint),
                (Goodbye, queues.on_goodbye),
            ],
            tick=[queues.tick, complaints.tick],
            step=[learning.step],
        ) + coordination.run(self.market, describe)
