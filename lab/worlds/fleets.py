"""Made-up tracks, and worlds in which reward falls with distance, for tuning and tests."""

import numpy as np

from hushmatch.lab.worlds.generate import grid_places
from hushmatch.lab.worlds.tracks import Tracks
from hushmatch.lab.worlds.world import OffloadWorld
from hushmatch.mechanisms.budget import DAY_S
from hushmatch.mechanisms.channel_design import Array
from hushmatch.mechanisms.outcomes import LATENCY_OCTAVES

HOUR_S = 3600.0
SIDE = 16


def edge_world(
    seed: int, servers: int = 6, noise: float | None = 0.05, dead_zones: bool = False, positions: bool = False
) -> OffloadWorld:
    """A server's time grows with distance, and its price is the same everywhere. In its dead zone it is far slower."""
    rng = np.random.default_rng(seed)
    centres = grid_places(SIDE) + 0.5 / SIDE
    sites = rng.uniform(0.05, 0.95, (servers, 2))
    distances = np.linalg.norm(centres[:, None] - sites, axis=2)
    # Times are in thousandths of the kind's limit.
    times = rng.uniform(1, 3, servers) + rng.uniform(20, 70) * distances ** rng.uniform(1, 1.6)
    prices = 0.95 - rng.uniform(0.05, 0.2) * rng.random(servers)
    if dead_zones:
        inside = np.linalg.norm(centres[:, None] - rng.random((servers, 2)), axis=2) < rng.uniform(0.15, 0.3, servers)
        times = np.where(inside, 10 * times, times)
    reliabilities = np.clip(1 - np.log1p(times) / LATENCY_OCTAVES, 0, 1)
    means = np.stack([np.broadcast_to(prices, times.shape), reliabilities], axis=2)
    return OffloadWorld(
        f"{servers} edge servers{', with dead zones' * dead_zones}",
        [f"s{n}" for n in range(servers)],
        [f"v{n}" for n in range(servers)],
        grid_places(SIDE),
        np.full(SIDE**2, 1 / SIDE**2),
        means,
        spread=1 / SIDE,
        noise=noise,
        positions={f"s{n}": tuple(site) for n, site in enumerate(sites.tolist()) if positions},
    )


def commuters(seed: int, devices: int = 30, days: int = 7, gap_s: float = 600.0) -> Tracks:
    """Each goes from home to work and back on five days in seven, and on about half of all days somewhere new."""
    rng = np.random.default_rng(seed)
    times_s = _request_times(rng, devices, days, gap_s)
    districts = rng.uniform(0.2, 0.8, (3, 2))
    contexts = []
    for times in times_s:
        home, work = rng.random(2), rng.normal(districts[rng.integers(len(districts))], 0.08)
        stops = [(0.0, home)]
        for day in range(days):
            stays = [(rng.uniform(7, 9), rng.uniform(7, 8.5), work)] * (day % 7 < 5)
            stays += [(rng.uniform(19.6, 20), rng.uniform(1, 2.5), rng.random(2))] * (rng.random() < 0.5)
            for leaves_h, lasts_h, place in stays:
                hours = 24 * day + leaves_h + np.array([0, 0.7, 0.7 + lasts_h, 1.4 + lasts_h])
                stops += zip((hours * HOUR_S).tolist(), (home, place, place, home), strict=True)
        at_s, places = [at for at, _ in stops], np.array([place for _, place in stops])
        contexts.append(np.stack([np.interp(times, at_s, column) for column in places.T], axis=1))
    wandering = rng.normal(np.concatenate(contexts), 0.003)
    return _tracks("commuters", times_s, wandering.clip(0, 1))


def roamers(seed: int, devices: int = 200, days: int = 3, gap_s: float = HOUR_S) -> Tracks:
    """Each is somewhere new for every request."""
    rng = np.random.default_rng(seed)
    times_s = _request_times(rng, devices, days, gap_s)
    return _tracks("roamers", times_s, rng.random((times_s.size, 2)))


def _request_times(rng: np.random.Generator, devices: int, days: int, gap_s: float) -> Array:
    """By device and request."""
    return np.asarray(rng.uniform(0, gap_s, (devices, 1)) + np.arange(0, days * DAY_S, gap_s))


def _tracks(name: str, times_s: Array, contexts: Array) -> Tracks:
    devices = np.repeat(np.arange(len(times_s)), times_s.shape[1])
    return Tracks.in_order(name, ["x1", "x2"], times_s.ravel(), devices, contexts)
