"""The experiments and figures of the offloading paper."""

from collections.abc import Sequence

from hushmatch.lab.papers.paper import Paper, Results
from hushmatch.lab.simulation.figures import Figure, Line, Panel
from hushmatch.lab.worlds.generate import offload_world
from hushmatch.lab.worlds.world import OffloadWorld, World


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


EPCO = EpcoPaper(
    title="Private Computing Offloading in Edge Cloud via Collaborative Online Learning (Wang et al., 2022)",
    policy="epco",
    epsilons=(1, 0.75, 0.5, 0.25),
    larger_epsilons=(2, 4, 8, 16, 64),
    private_baselines=(),
    plain_baselines=("moc-mab", "p-ucb1", "s-ucb1", "random"),
    sizes=(100_000, 5),
    full_sizes=(1_000_000, 20),
    world_type=OffloadWorld,
)
