"""A supplier's part in a bidding policy such as `epco`. Only such suppliers load this file, and with it numpy."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from hushmatch.agents.config import SupplierConfig
from hushmatch.agents.host import Host
from hushmatch.agents.store import Store, Urgency
from hushmatch.agents.user_code import policy_class
from hushmatch.mechanisms.labels import unpack_point
from hushmatch.mechanisms.noise import quantise
from hushmatch.mechanisms.offload_policy import OffloadPolicy, OffloadSetting
from hushmatch.mechanisms.policies import OFFLOAD_POLICIES
from hushmatch.protocol import limits
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.messages import Call, Terms
from hushmatch.protocol.offloading import MAX_SCORE, Bids, OffloadBody

REMEMBERED_CALLS = 8


class Bidder:
    def __init__(self, config: SupplierConfig, terms: Terms, store: Store, host: Host) -> None:
        self._class = policy_class(config, config.policy, OFFLOAD_POLICIES, OffloadPolicy)
        rng = np.random.default_rng(host.number(64))
        self._setting = OffloadSetting(
            [1] * terms.features, rng, host.noise(), config.epsilon, terms.horizon, len(config.servers)
        )
        self._shelf, self._store = f"bidding {config.policy}", store
        self._policies: dict[str, OffloadPolicy] = {}
        self._unsaved: set[str] = set()
        self._calls: dict[int, Bids] = {}

    def bids(self, call: Call, servers_for: Mapping[str, Sequence[str]]) -> Bids:
        """Bid once for each call: a call that is repeated gets the same bids, and no fresh noise."""
        if call.number not in self._calls:
            bids = self._calls[call.number] = Bids(call=call.number, servers=[], scores=[])
            for tender in call.tenders:
                server, score = None, 0.0
                if servers := servers_for.get(tender.kind):
                    index, bid = self._policy(tender.kind).bid(self._point(tender.label), servers, tender.psi / 100)
                    server, score = servers[index], -math.inf if math.isnan(bid) else bid * limits.SCORE_SCALE
                bids.servers.append(server)
                bids.scores.append(round(min(MAX_SCORE, max(-MAX_SCORE, score))))
            if len(self._calls) > REMEMBERED_CALLS:
                del self._calls[next(iter(self._calls))]
        return self._calls[call.number]

    def check(self, body: OffloadBody, numbers: Mapping[str, int]) -> None:
        made = {bid for bids in self._calls.values() for bid in zip(bids.servers, bids.scores, strict=True)}
        for request in body.requests:
            for server, number in numbers.items():
                if (score := request.scores[number]) is not None and (server, score) not in made:
                    raise Violation("input", "the record holds a bid that this supplier did not make")

    def observe(self, kind: str, label: int, server: str, price: float, reliability: float) -> None:
        rewards = (quantise(reward).reveal() / limits.QUANTUM for reward in (price, reliability))
        self._policy(kind).observe(self._point(label), server, *rewards)
        self._unsaved.add(kind)

    def save(self) -> None:
        while self._unsaved:
            kind = self._unsaved.pop()
            self._store.put(self._shelf, kind, self._policies[kind].state(), Urgency.WRITTEN)

    def _point(self, label: int) -> list[float]:
        return unpack_point(label, len(self._setting.shape))

    def _policy(self, kind: str) -> OffloadPolicy:
        if kind not in self._policies:
            self._policies[kind] = self._class(self._setting)
            if (state := self._store.get(self._shelf, kind)) is not None:
                self._policies[kind].restore(state)
        return self._policies[kind]
