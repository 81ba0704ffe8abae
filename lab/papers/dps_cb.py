"""The experiments and figures of the trading paper."""

from collections.abc import Sequence

import numpy as np

from hushmatch.lab.papers.paper import Paper, Results
from hushmatch.lab.simulation.figures import Figure, Line, Panel
from hushmatch.lab.worlds.generate import market_world
from hushmatch.lab.worlds.world import MarketWorld, World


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


DPS_CB = DpsCbPaper(
    title="Privacy-preserving Stable Crowdsensing Data Trading for Unknown Market (Sun et al., 2023)",
    policy="dps-cb",
    epsilons=(2, 1.6, 1.2, 0.8),
    larger_epsilons=(100, 1_000, 10_000, 100_000, 1_000_000),
    private_baselines=("dps-first", "dps-first-0.2"),
    plain_baselines=("random", "pessimal", "ucb"),
    sizes=(10_000, 3),
    full_sizes=(10_000, 20),
    world_type=MarketWorld,
)
