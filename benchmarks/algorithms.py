"""`stable_match` against the `matching` package, and the simulator against Vowpal Wabbit."""

import random
import sys

import numpy as np
from harness import best_s

from hushmatch.lab.simulation.measure import Trial, measure
from hushmatch.lab.worlds.generate import offload_world
from hushmatch.mechanisms import stable_match


def _market(size: int) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    ps, rs = [f"task-{n}" for n in range(size)], [f"seller-{n}" for n in range(size)]
    return {p: random.sample(rs, size) for p in ps}, {r: random.sample(ps, size) for r in rs}


def against_matching() -> None:
    from matching.games import StableMarriage

    sys.setrecursionlimit(100_000)  # `matching` deep-copies its players.
    market, large = _market(200), _market(2000)
    ours, theirs = (
        best_s(lambda: stable_match(*market), 30),
        best_s(lambda: StableMarriage.create_from_dictionaries(*market).solve(), 3),
    )
    print(f"200 x 200: {1000 * ours:.2f} ms against {1000 * theirs:.0f} ms: {theirs / ours:.0f}x `matching`")
    print(f"2,000 x 2,000, with 100x the input: {best_s(lambda: stable_match(*large), 2) / ours:.0f}x the time")


def _vowpal_wabbit(servers: int, decisions: int) -> None:
    """Its quickest contextual bandit from Python: fixed actions, predicting then learning from each request."""
    import vowpalwabbit

    world, rng = offload_world(1, servers), np.random.default_rng(1)
    places, contexts = world.requests(decisions, rng)
    rewards, learner = world.rewards(0.5).tolist(), vowpalwabbit.Workspace(f"--cb_explore {servers} --quiet")
    for place, (x1, x2) in zip(places.tolist(), contexts.tolist(), strict=True):
        features = f"| x1:{x1:.3f} x2:{x2:.3f}"
        chances = learner.predict(features)
        [server] = random.choices(range(servers), chances)
        learner.learn(f"{server + 1}:{-(random.random() < rewards[place][server])}:{chances[server]:.4f} {features}")


def against_vowpal_wabbit() -> None:
    for servers in (6, 20):
        ours = 100_000 / best_s(lambda n=servers: measure(Trial([offload_world(1, n)], "default", 2, 100_000, 1)), 3)
        theirs = 20_000 / best_s(lambda n=servers: _vowpal_wabbit(n, 20_000), 3)
        print(
            f"{servers} servers: {ours:,.0f} decisions a second against {theirs:,.0f}: "
            f"{ours / theirs:.1f}x Vowpal Wabbit"
        )
