import math
from dataclasses import replace

import numpy as np
import pytest

from hushmatch.lab.simulation.fleet_run import Fleet
from hushmatch.lab.worlds.fleets import commuters, edge_world, roamers
from hushmatch.lab.worlds.load import load_world
from hushmatch.lab.worlds.tracks import read_tracks
from hushmatch.mechanisms.published_channel import PublishedChannel


def pooled(fleets):
    runs = [fleet.play().summary() for fleet in fleets]
    return sum(run["reward"] - run["random"] for run in runs) / sum(run["perfect"] - run["random"] for run in runs)


def test_commuters_that_go_direct_find_the_best_servers():
    assert pooled(Fleet(edge_world(seed), commuters(seed, 8)) for seed in range(100, 103)) > 0.9


def test_positions_help_roamers():
    fleets = [Fleet(edge_world(seed, positions=True), roamers(seed, 20)) for seed in range(100, 104)]
    assert pooled(fleets) > 0.85
    assert 0.45 < pooled(replace(fleet, world=replace(fleet.world, positions={})) for fleet in fleets) < 0.8


def test_the_hub_route_nears_the_best_fixed_server():
    runs = [Fleet(edge_world(seed), commuters(seed), direct=False).play().summary() for seed in range(100, 104)]
    assert abs(np.mean([run["share_of_best_fixed_server"] - run["share_of_perfect"] for run in runs])) < 0.1
    assert {run["epsilon_spent"] for run in runs} == {12}


def test_without_labels_hub_choices_do_not_depend_on_where_each_request_was():
    tracks = roamers(1, 20)
    shuffled = replace(tracks, contexts=np.random.default_rng(1).permutation(tracks.contexts))

    def same_choices(**options):
        runs = (Fleet(edge_world(1), each, **options).play() for each in (tracks, shuffled))
        return np.array_equal(*(run.servers for run in runs))

    assert same_choices(direct=False, daily_budget=0)
    assert not same_choices(direct=True, daily_budget=0)


@pytest.mark.parametrize(("daily_budget", "days", "spent"), [(9, 1, 6), (9, 3, 12), (2, 3, 0), (math.inf, 1, 72)])
def test_devices_keep_their_budgets_on_the_clock_of_the_tracks(daily_budget, days, spent):
    assert Fleet(edge_world(1), roamers(1, 3, days), daily_budget=daily_budget).play().epsilon_spent == spent


@pytest.mark.parametrize(("direct", "least", "most"), [(True, 0.005, 0.025), (False, 0.8, 1)])
def test_the_manager_hears_only_of_labels_and_hub_tasks(monkeypatch, direct, least, most):
    heard, learn = [], PublishedChannel.learn

    def listen(policy, evidence, arrivals, requests):
        heard.extend(evidence)
        learn(policy, evidence, arrivals, requests)

    monkeypatch.setattr(PublishedChannel, "learn", listen)
    tracks = commuters(1, 20)
    Fleet(edge_world(1, 3), tracks, direct).play()
    assert 0 < sum(block.count for block in heard if block.likelihood is not None) <= 4 * 20
    assert least < sum(block.count for block in heard if block.likelihood is None) / len(tracks.devices) < most


@pytest.mark.slow
def test_vessels_in_a_real_harbour(shared):
    fleet = Fleet(load_world(shared / "worlds/edge-harbour.json"), read_tracks(shared / "worlds/harbour.csv.gz"))
    assert fleet.play().summary()["share_of_perfect"] > 0.9
    hub = replace(fleet, direct=False).play().summary()
    assert hub["share_of_perfect"] > hub["share_of_best_fixed_server"] - 0.1
