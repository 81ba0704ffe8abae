"""EPCO (Wang et al., 2022) and the baselines that its paper compares it with. docs/epco.md says how we read it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from hushmatch.mechanisms.noise import to_milli
from hushmatch.mechanisms.offload_policy import OffloadPolicy, OffloadSetting
from hushmatch.protocol.limits import QUANTUM

HOLDER_CONSTANT = HOLDER_EXPONENT = GAMMA = 1.0  # These are L, α and γ, as in the paper's experiments.


class Arm(NamedTuple):
    """One server in one cell: N, the sample means ŷ, and the uncertainty μ."""

    pulls: int = 0
    price: float = 0.0
    reliability: float = 0.0
    uncertainty: float = math.inf


UNTRIED = Arm()


class Epco(OffloadPolicy):
    """EPCO(3), as one supplier runs it. Its bid is J, and the manager takes the largest."""

    bidding = True

    def __init__(self, setting: OffloadSetting) -> None:
        super().__init__(setting)
        d, horizon = len(setting.shape), setting.horizon
        self.side = math.ceil(round(horizon ** (1 / (3 * HOLDER_EXPONENT + d)), 9))  # This is the paper's n.
        self.confidence = 1 + 2 * math.log(4 * setting.servers * self.side**d * horizon**1.5)  # This is the paper's S.
        # This is the paper's b.
        self.margin = HOLDER_CONSTANT * d ** (HOLDER_EXPONENT / 2) * self.side**-HOLDER_EXPONENT
        self._epsilon_milli = to_milli(setting.epsilon)
        self._cells: dict[int, dict[str, Arm]] = {}

    def arms(self, point: Sequence[float]) -> dict[str, Arm]:
        cell, side = 0, self.side
        for x in point:
            cell = cell * side + (int(x * side) if x < 1 else side - 1)
        return self._cells.setdefault(cell, {})

    def draws(self, count: int) -> list[float]:
        """η: fresh Laplace noise of scale 1/ε."""
        return [draw / QUANTUM for draw in self.setting.noise.laplaces(1000 * QUANTUM, self._epsilon_milli, count)]

    def choose(self, arms: Sequence[Arm], price_noise: Sequence[float], reliability_noise: Sequence[float]) -> int:
        """Lines 4 to 11 of Algorithm 3, with the indices of Eq. 8 and the candidates of Eq. 9."""
        indices = [arm.price + arm.uncertainty + noise for arm, noise in zip(arms, price_noise, strict=True)]
        leader = indices.index(max(indices))
        doubt = arms[leader].uncertainty + price_noise[leader]
        if doubt > GAMMA * self.margin:
            return leader
        least = arms[leader].price - doubt - 2 * self.margin
        candidates = [s for s, index in enumerate(indices) if index >= least] or [leader]
        return max(candidates, key=lambda s: arms[s].reliability + arms[s].uncertainty + reliability_noise[s])

    def bid(self, point: Sequence[float], servers: Sequence[str], psi: float) -> tuple[int, float]:
        known = self.arms(point)
        arms = [known.get(server, UNTRIED) for server in servers]
        noise = self.draws(2 * len(arms))
        chosen = self.choose(arms, noise[::2], noise[1::2])
        arm = arms[chosen]
        if not arm.pulls:
            return chosen, math.inf
        return chosen, psi * (arm.price + noise[2 * chosen]) + (1 - psi) * (arm.reliability + noise[2 * chosen + 1])

    def observe(self, point: Sequence[float], server: str, price: float, reliability: float) -> None:
        """Lines 14 and 15 of Algorithm 3."""
        arms = self.arms(point)
        n, mean_price, mean_reliability, _ = arms.get(server, UNTRIED)
        uncertainty = math.sqrt(2 * self.confidence / (n + 1))
        arms[server] = Arm(
            n + 1, (mean_price * n + price) / (n + 1), (mean_reliability * n + reliability) / (n + 1), uncertainty
        )

    def state(self) -> object:
        return [self.side, [[cell, server, *arm] for cell, arms in self._cells.items() for server, arm in arms.items()]]

    def restore(self, state: Any) -> None:
        side, rows = state
        for cell, server, *arm in rows if side == self.side else ():  # Another horizon means other cells.
            self._cells.setdefault(cell, {})[server] = Arm(*arm)


class MocMab(Epco):
    """Tekin and Turgay's MOC-MAB: EPCO with no noise anywhere, and one learner for all servers."""

    private = False

    def draws(self, count: int) -> list[float]:
        return [0.0] * count


class ParetoUcb1(MocMab):
    """Drugan and Nowé's Pareto UCB1, which ignores the context: any server that no other beats in both indices."""

    def arms(self, point: Sequence[float]) -> dict[str, Arm]:
        return self._cells.setdefault(0, {})

    def choose(self, arms: Sequence[Arm], price_noise: Sequence[float], reliability_noise: Sequence[float]) -> int:
        if UNTRIED in arms:
            return arms.index(UNTRIED)
        spread = 2 * math.log(sum(arm.pulls for arm in arms) * (2 * len(arms)) ** 0.25)
        bonuses = [math.sqrt(spread / arm.pulls) for arm in arms]
        indices = [(arm.price + bonus, arm.reliability + bonus) for arm, bonus in zip(arms, bonuses, strict=True)]
        front = [
            s
            for s, mine in enumerate(indices)
            if not any(other != mine and other[0] >= mine[0] and other[1] >= mine[1] for other in indices)
        ]
        return front[int(self.setting.rng.random() * len(front))]


class ScalarisedUcb1(MocMab):
    """Drugan and Nowé's scalarised UCB1, which ignores the context: one UCB1 for each weighting, picked at random."""

    WEIGHTS = (1.0, 0.5, 0.0)
    _turn = 0

    def arms(self, point: Sequence[float]) -> dict[str, Arm]:
        return self._cells.setdefault(self._turn, {})

    def bid(self, point: Sequence[float], servers: Sequence[str], psi: float) -> tuple[int, float]:
        self._turn = int(self.setting.rng.random() * len(self.WEIGHTS))
        return super().bid(point, servers, psi)

    def choose(self, arms: Sequence[Arm], price_noise: Sequence[float], reliability_noise: Sequence[float]) -> int:
        if UNTRIED in arms:
            return arms.index(UNTRIED)
        weight, spread = self.WEIGHTS[self._turn], 2 * math.log(sum(arm.pulls for arm in arms))
        indices = [weight * a.price + (1 - weight) * a.reliability + math.sqrt(spread / a.pulls) for a in arms]
        return indices.index(max(indices))


class RandomServer(OffloadPolicy):
    """Any server, with equal chance."""

    bidding = True
    private = False

    def bid(self, point: Sequence[float], servers: Sequence[str], psi: float) -> tuple[int, float]:
        return int(self.setting.rng.random() * len(servers)), 0.0
