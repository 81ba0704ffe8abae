"""One simulated run of an offloading policy. The policy sees only what it would see live."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hushmatch.lab.simulation.seeded_noise import SeededNoise
from hushmatch.lab.worlds.world import Indexes, OffloadWorld, cells_of
from hushmatch.mechanisms.channel_design import Array
from hushmatch.mechanisms.grid import DEFAULT_SIDES
from hushmatch.mechanisms.labels import Channel, release_point, unpack_point
from hushmatch.mechanisms.noise import to_milli
from hushmatch.mechanisms.offload_policy import Arrivals, Evidence, OffloadPolicy, OffloadSetting, likelihoods_of
from hushmatch.mechanisms.outcomes import BlockKey, OpenBlock
from hushmatch.protocol.limits import QUANTUM
from hushmatch.protocol.values import Secret

BIDDING_BATCH = 2000


@dataclass(frozen=True)
class OffloadRun:
    """Every request of a run, world after world."""

    places: Indexes
    contexts: Array
    servers: Indexes


@dataclass(frozen=True)
class Stage:
    """One world's turn."""

    world: OffloadWorld
    places: Indexes
    contexts: Array
    psi: float


class Scoring:
    """The manager's loop for a policy that publishes tables."""

    def __init__(self, policy: OffloadPolicy, epsilon: float, rng: np.random.Generator) -> None:
        self.policy, self.epsilon, self.rng = policy, epsilon, rng
        self.requests = 0

    def play(self, stage: Stage) -> Iterator[Indexes]:
        cells = cells_of(stage.contexts, self.policy.setting.shape)
        done = 0
        while done < len(cells):
            epoch = slice(done, done + max(1, self.policy.epoch_requests(self.requests)))
            chosen = self._epoch(stage, stage.places[epoch], cells[epoch])
            done += len(chosen)
            yield chosen

    def _epoch(self, stage: Stage, places: Indexes, cells: Indexes) -> Indexes:
        policy, names = self.policy, stage.world.servers
        forecast = policy.forecast(names, stage.psi)
        weights = forecast.table(self.epsilon)
        Channel.check(weights.tolist(), policy.setting.shape, to_milli(self.epsilon))
        likelihoods = likelihoods_of(weights)
        draws = self.rng.integers(weights[0].sum(), size=(len(cells), 1))
        labels = (weights.cumsum(axis=1)[cells] <= draws).sum(axis=1)
        best = forecast.scores(likelihoods)[0].argmax(axis=0)
        outcomes = np.rint(QUANTUM * stage.world.outcomes(places, best[labels], self.rng))

        counts = np.bincount(labels, minlength=len(best))
        prices, reliabilities = (np.bincount(labels, column, len(best)) for column in outcomes.T)
        evidence = []
        for label in np.flatnonzero(counts).tolist():
            key = BlockKey("task", "server", b"table", label, to_milli(policy.setting.epsilon))
            block = OpenBlock(0, int(counts[label]), int(prices[label]), int(reliabilities[label]))
            evidence.append(
                Evidence.of(names[best[label]], block.release(key, policy.setting.noise), likelihoods[:, label])
            )
        self.requests += len(cells)
        policy.learn(evidence, [Arrivals(likelihoods, counts.astype(np.float64))], self.requests)
        chosen: Indexes = best[labels]
        return chosen


class Bidding:
    """The loop for a policy that runs at each supplier. A baseline without privacy is one learner for all servers."""

    def __init__(self, policy: type[OffloadPolicy], setting: OffloadSetting, epsilon: float, sample: bool) -> None:
        self.policy, self.setting, self.epsilon, self.sample = policy, setting, epsilon, sample
        self.suppliers: dict[str, OffloadPolicy] = {}

    def play(self, stage: Stage) -> Iterator[Indexes]:
        world, rng = stage.world, self.setting.rng
        fleets: dict[str, list[int]] = {}
        for number, supplier in enumerate(world.suppliers):
            fleets.setdefault(supplier if self.policy.private else "", []).append(number)
        for supplier in fleets.keys() - self.suppliers.keys():
            self.suppliers[supplier] = self.policy(self.setting)
        bidders = [(self.suppliers[s], numbers, [world.servers[n] for n in numbers]) for s, numbers in fleets.items()]
        for start in range(0, len(stage.places), BIDDING_BATCH):
            places = stage.places[start : start + BIDDING_BATCH]
            everywhere = [world.outcomes(places, np.full(len(places), n), rng) for n in range(len(world.servers))]
            # The largest of bid + Gumbel noise is a draw from the exponential mechanism.
            luck = rng.gumbel(0, 2 / self.setting.epsilon if self.sample else 0, (len(places), len(bidders)))
            chosen = []
            contexts = stage.contexts[start : start + BIDDING_BATCH].tolist()
            for point, outcomes, lucks in zip(contexts, np.stack(everywhere, 1).tolist(), luck.tolist(), strict=True):
                if self.policy.private:
                    label = release_point(Secret(point), to_milli(self.epsilon), self.setting.noise)
                    point = unpack_point(label, len(point))
                best, winner, server = -math.inf, bidders[0][0], 0
                for (bidder, numbers, names), extra in zip(bidders, lucks, strict=True):
                    index, bid = bidder.bid(point, names, stage.psi)
                    if bid + extra > best:
                        best, winner, server = bid + extra, bidder, numbers[index]
                winner.observe(point, world.servers[server], *outcomes[server])
                chosen.append(server)
            yield np.array(chosen)


def run_offloading(
    worlds: Sequence[OffloadWorld],
    policy: type[OffloadPolicy],
    *,
    epsilon: float,
    rounds: int,
    seed: int,
    psi: float = 0.5,
    supplier_epsilon: float = 1.0,
    sample_bids: bool = False,
    progress: Callable[[int], None] = lambda rounds: None,
) -> OffloadRun:
    """Play `rounds` requests of each world in turn. Runs with one seed get the same requests, whatever the policy."""
    arrivals, rng = np.random.default_rng(seed).spawn(2)
    features = worlds[0].places.shape[1]
    shape = [DEFAULT_SIDES[features]] * features
    setting = OffloadSetting(
        shape, rng, SeededNoise(rng), supplier_epsilon, rounds * len(worlds), len(worlds[0].servers)
    )
    player = (
        Bidding(policy, setting, epsilon, sample_bids) if policy.bidding else Scoring(policy(setting), epsilon, rng)
    )
    stages = [Stage(w, *w.requests(rounds, arrivals), psi if w.psi is None else w.psi) for w in worlds]
    chosen = []
    for stage in stages:
        for servers in player.play(stage):
            chosen.append(servers)
            progress(len(servers))
    places, contexts = np.concatenate([s.places for s in stages]), np.concatenate([s.contexts for s in stages])
    return OffloadRun(places, contexts, np.concatenate(chosen))
