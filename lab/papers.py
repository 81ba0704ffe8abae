"""The experiments of the two papers: which trials to run, and which figures to draw from them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hushmatch.lab.figures import Figure, Line, Panel
from hushmatch.lab.generate import market_world, offload_world
from hushmatch.lab.measure import Trial, share
from hushmatch.lab.sweep import Series
from hushmatch.lab.worlds import MarketWorld, OffloadWorld, World, WorldError

Results = dict[tuple[str, float], Series]


@dataclass(frozen=True)
class Paper:
    """`policy` and `default` run at every ε. Baselines with no ε of their own run once, at the first."""

    title: str
    policy: str
    epsilons: Sequence[float]
    larger_epsilons: Sequence[float]  # to show where the paper's policy starts to learn
    private_baselines: Sequence[str]
    plain_baselines: Sequence[str]
    sizes: tuple[int, int]  # rounds and runs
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


class EpcoPaper(Paper):
    def world(self, seed: int) -> World:
        return offload_world(seed, servers=6)

    def figures(self, results: Results, own: Sequence[str]) -> list[Figure]:
        first, compared = self.epsilons[0], list(dict.fromkeys((self.policy, "default", *own)))
        by_policy = [(s.policy, s, colour, colour // 8) for colour, s in self.at(results, first, own)]
        by_epsilon = [
            (f"{policy}, ε = {epsilon:g}", results[policy, epsilon], colour, dash)
            for colour, epsilon in enumerate(self.epsilons)
            for dash, policy in enumerate(compared)
        ]
        figures = []
        for number, (quantity, by, lines) in enumerate(
            [
                ("regret", "algorithm", by_policy),
                ("reward", "algorithm", by_policy),
                ("regret", "epsilon", by_epsilon),
                ("reward", "epsilon", by_epsilon),
            ],
            3,
        ):
            panels = [
                Panel(
                    aim,
                    "requests",
                    f"cumulative {quantity}",
                    [Line.of(label, s, f"{aim} {quantity}", c, d) for label, s, c, d in lines],
                )
                for aim in ("price", "reliability")
            ]
            title = f"Figure {number}: {quantity} by " + (f"algorithm, at ε = {first:g}" if by == "algorithm" else "ε")
            figures.append(Figure(f"figure-{number}-{quantity}-by-{by}", title, panels))
        return [*figures, self.learning(results, own)]


class DpsCbPaper(Paper):
    def world(self, seed: int) -> World:
        return market_world(seed, 50, 50)

    def figures(self, results: Results, own: Sequence[str]) -> list[Figure]:
        def panels(curve: str, y_label: str) -> list[Panel]:
            return [
                Panel(
                    f"ε = {e:g}",
                    "rounds",
                    y_label,
                    [Line.of(s.policy, s, curve, c, c // 8) for c, s in self.at(results, e, own)],
                )
                for e in self.epsilons
            ]

        def ranks(epsilon: float) -> Panel:
            lines = []
            for colour, series in self.at(results, epsilon, own):
                mean, margin = series.band(lambda run: run.ranks)
                lines.append(Line(series.policy, np.arange(1.0, len(mean) + 1), mean, margin, colour, colour // 8))
            return Panel(
                f"ε = {epsilon:g}", "the seller's true rank with its task (1 is best)", "share of matches", lines
            )

        return [
            Figure("rank-distribution", "Rank distribution", [ranks(epsilon) for epsilon in self.epsilons]),
            Figure("cumulative-reward", "Cumulative reward", panels("reward", "mean over tasks")),
            Figure("pessimal-stable-regret", "Pessimal stable regret", panels("pessimal regret", "mean over tasks")),
            Figure("task-optimal-regret", "Task-optimal regret", panels("optimal regret", "mean over tasks")),
            self.learning(results, own),
        ]


PAPERS: dict[str, Paper] = {
    "epco": EpcoPaper(
        title="Private Computing Offloading in Edge Cloud via Collaborative Online Learning (Wang et al., 2022)",
        policy="epco",
        epsilons=(1, 0.75, 0.5, 0.25),
        larger_epsilons=(2, 4, 8, 16, 64),
        private_baselines=(),
        plain_baselines=("moc-mab", "p-ucb1", "s-ucb1", "random"),
        sizes=(100_000, 5),
        full_sizes=(1_000_000, 20),
        world_type=OffloadWorld,
    ),
    "dps-cb": DpsCbPaper(
        title="Privacy-preserving Stable Crowdsensing Data Trading for Unknown Market (Sun et al., 2023)",
        policy="dps-cb",
        epsilons=(2, 1.6, 1.2, 0.8),
        larger_epsilons=(100, 1_000, 10_000, 100_000, 1_000_000),
        private_baselines=("dps-first", "dps-first-0.2"),
        plain_baselines=("random", "pessimal", "ucb"),
        sizes=(10_000, 3),
        full_sizes=(10_000, 20),
        world_type=MarketWorld,
    ),
}
