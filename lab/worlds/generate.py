"""Made-up worlds of many shapes, for tuning, tests and the papers' experiments."""

from typing import Literal

import numpy as np

from hushmatch.lab.worlds.world import MarketWorld, OffloadWorld
from hushmatch.mechanisms.channel_design import Array

Surface = Literal["smooth", "sharp", "patchy"]


def grid_places(side: int) -> Array:
    """The low corner of each cell of a square grid, with x2 changing fastest."""
    return np.indices((side, side)).reshape(2, -1).T / side


def offload_world(
    seed: int, servers: int = 6, surface: Surface = "smooth", crowded: bool = False, side: int = 16
) -> OffloadWorld:
    """Smooth surfaces are bumps, sharp ones are discs with hard edges, and patchy ones are many small regions."""
    rng = np.random.default_rng(seed)
    centres = grid_places(side) + 0.5 / side

    def distances(count: int = 1) -> Array:
        return np.asarray(np.linalg.norm(centres[:, None] - rng.random((count, 2)), axis=2))

    def reward() -> Array:
        if surface == "patchy":
            return np.asarray(rng.beta(0.7, 1.5, 12)[distances(12).argmin(axis=1)])
        distance, width = distances()[:, 0], rng.uniform(0.15, 0.4)
        height = np.exp(-0.5 * (distance / width) ** 2) if surface == "smooth" else distance < width
        return np.asarray(rng.uniform(0, 0.15) + rng.uniform(0.5, 0.85) * height)

    means = np.array([[reward(), reward()] for _ in range(servers)]).transpose(2, 0, 1)
    density = np.ones(side**2)
    if crowded:
        crowds = int(rng.integers(1, 4))
        density = 0.01 + np.exp(-0.5 * (distances(crowds) / rng.uniform(0.08, 0.18, crowds)) ** 2).sum(axis=1)
    name = f"{servers} servers, {surface}, {'crowded' if crowded else 'even'}"
    names, suppliers = [f"s{i}" for i in range(servers)], [f"v{i // 2}" for i in range(servers)]
    return OffloadWorld(name, names, suppliers, grid_places(side), density / density.sum(), means, spread=1 / side)


def market_world(seed: int, tasks: int = 50, sellers: int = 50, correlated: bool = False) -> MarketWorld:
    """In a correlated market a good seller is good at every task, give or take a little."""
    rng = np.random.default_rng(seed)
    quality = rng.random((tasks, sellers))
    if correlated:
        ability = rng.uniform(0.15, 0.9, sellers)
        quality = np.clip(ability + rng.normal(0, rng.uniform(0.06, 0.15), quality.shape), 0.001, 0.999)
    preferences = [rng.permutation(tasks).tolist() for _ in range(sellers)]
    name = f"{tasks} x {sellers}, {'correlated' if correlated else 'independent'}"
    return MarketWorld(name, [str(t) for t in range(tasks)], [str(s) for s in range(sellers)], quality, preferences)
