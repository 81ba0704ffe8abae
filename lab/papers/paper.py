"""What the two papers' experiments share: which trials to run, and which figures to draw from them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hushmatch.lab.simulation.figures import Figure, Line, Panel
from hushmatch.lab.simulation.measure import Trial, share
from hushmatch.lab.simulation.sweep import Series
from hushmatch.lab.worlds.world import World, WorldError

Results = dict[tuple[str, float], Series]


@dataclass(frozen=True)
class Paper:
    """`policy` and `default` run at every ε. Baselines with no ε of their own run once, at the first."""

    title: str
    policy: str
    epsilons: Sequence[float]
    larger_epsilons: Sequence[float]  # These show where the paper's policy starts to learn.
    private_baselines: Sequence[str]
    plain_baselines: Sequence[str]
    sizes: tuple[int, int]  # A size is a number of rounds and a number of runs.
    full_sizes: tuple[int, int]
    world_type: type[World]

    def world(self, seed: int) -> World:
        raise NotImplementedError

    def figures(self, results: Results, own: Sequence[str]) -> list[Figure]:
        raise NotImplementedError

    def trials(self, world: World, rounds: int, runs: int, seed: int, own: Sequence[str]) -> list[Trial]:
        if not isinstance(world, self.world_type):
            raise WorldError(f"{world.name} is a world of the other market")
        cases = [(p, e) for p in (self.policy, "default", *self.private_baselines, *own) for e in self.epsilons]
        cases += [(policy, self.epsilons[0]) for policy in self.plain_baselines]
        cases += [(self.policy, epsilon) for epsilon in self.larger_epsilons]
        return [
            Trial([world], policy, epsilon, rounds, seed + run, supplier_epsilon=epsilon)
            for policy, epsilon in dict.fromkeys(cases)
            for run in range(runs)
        ]

    def at(self, results: Results, epsilon: float, own: Sequence[str]) -> list[tuple[int, Series]]:
        """Every policy at one ε, each with its colour."""
        names = dict.fromkeys(("default", self.policy, *self.private_baselines, *self.plain_baselines, *own))
        return list(enumerate(results.get((name, epsilon)) or results[name, self.epsilons[0]] for name in names))

    def learning(self, results: Results, own: Sequence[str]) -> Figure:
        lines = []
        for colour, policy in enumerate(dict.fromkeys(("default", self.policy, *own))):
            series = sorted((s for s in results.values() if s.policy == policy), key=lambda s: s.epsilon)
            means, margins = np.array([s.band(lambda run: share([run])) for s in series]).T
            lines.append(Line(policy, np.array([s.epsilon for s in series]), means, margins, colour))
        panel = Panel("", "ε", "share of the attainable gain (0 is random)", lines, log_x=True)
        return Figure("share-by-epsilon", f"The ε at which {self.policy} starts to learn", [panel])
