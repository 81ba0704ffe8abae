"""A manager's parts, and what calls each."""

import math

import numpy as np

from hushmatch.agents.offloading.manager.auction import Auction
from hushmatch.agents.offloading.manager.complaints import Complaints
from hushmatch.agents.offloading.manager.config import ManagerConfig
from hushmatch.agents.offloading.manager.issuer import Issuer
from hushmatch.agents.offloading.manager.learner import EPOCHS, POLICY_STATES, UNREAD_BLOCKS, Learner, PolicyId
from hushmatch.agents.offloading.manager.learning import LAST_REPORTS, Learning
from hushmatch.agents.offloading.manager.offers import KINDS, Offers
from hushmatch.agents.offloading.manager.queues import Queues
from hushmatch.agents.offloading.manager.tables import TABLE_USES, TABLES, Tables
from hushmatch.agents.runtime.coordination import Coordination
from hushmatch.agents.runtime.wiring import Services, Wiring
from hushmatch.mechanisms.offload_policy import OffloadPolicy, OffloadSetting
from hushmatch.protocol.offloading.messages import Bids, Complaint, Offer, Report, Requests, TableRequest

LEARNED = KINDS.shelf, *(s.name for s in (TABLES, TABLE_USES, POLICY_STATES, EPOCHS, UNREAD_BLOCKS, LAST_REPORTS))


class ManagerParts:
    def __init__(self, config: ManagerConfig, policy: type[OffloadPolicy], services: Services) -> None:
        out, store, host, shape = services.out, services.store, services.host, config.grid().shape
        tables = Tables(store, math.prod(shape), bounded=bool(config.keep_rounds_days or config.keep_rounds_bytes))

        def new_learner(kind: str) -> Learner:
            id = PolicyId(kind, config.policy, tuple(shape))
            setting = OffloadSetting(shape, np.random.default_rng(host.number(64)), services.noise)
            workers, life, turns = services.workers, services.life, services.turns
            return Learner(id, policy, setting, host.number(40), tables, store, workers, life, turns, out)

        def describe() -> dict[str, object]:
            return {
                "features": [feature.name for feature in config.features],
                "shape": shape,
                "waiting": queues.waiting,
                "served": dict(learning.served),
                "kinds": {kind: learner.describe() for kind, learner in learning.learners.items()},
            }

        terms = config.terms(policy.bidding)
        self.coordination = coordination = Coordination(services, config, terms)
        members = coordination.members
        offers = Offers(members, store)
        queues, complaints = Queues(offers, services.codec, out), Complaints(offers, out)
        auction = Auction(host.number(48), config.deadline_s, out)
        self.learning = learning = Learning(new_learner, policy.bidding, offers, members, store, out)
        self.market = Issuer(
            queues,
            offers,
            learning,
            auction if policy.bidding else None,
            complaints,
            members,
            terms,
            services.codec,
            out,
        )
        offers.on_change.append(learning.lineup_changed)
        coordination.office.on_term += [tables.change_term, offers.change_term, learning.change_term]
        members.present_for = offers.present_for
        members.on_departure.append(offers.departed)
        self.wiring = Wiring(
            handlers=[
                (Offer, offers.on_offer),
                (Report, learning.on_report),
                (Bids, auction.on_bids),
                (TableRequest, learning.on_table_request),
                (Requests, queues.on_requests),
                (Complaint, complaints.on_complaint),
            ],
            tick=[offers.current, queues.tick, complaints.tick],
            step=[offers.step, learning.step],
        ) + coordination.run(self.market, describe, LEARNED)
