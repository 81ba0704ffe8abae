"""The papers' algorithms, equation by equation."""

import math
import random

import numpy as np
import pytest

from hushmatch.lab.simulation.measure import Trial, measure, share
from hushmatch.lab.worlds.generate import market_world, offload_world
from hushmatch.mechanisms import dps_cb, epco
from hushmatch.mechanisms.epco import Arm
from hushmatch.mechanisms.labels import release_point, unpack_point
from hushmatch.mechanisms.noise import Noise
from hushmatch.mechanisms.offload_policy import OffloadSetting
from hushmatch.mechanisms.trade_policy import TradeSetting
from hushmatch.protocol.values import Secret

POINT = [0.25, 0.75]


class Scripted(Noise):
    """Notes each scale that is asked for, and returns the draws that it was given, then zeros."""

    def __init__(self, *draws):
        self.draws, self.scales = list(draws), []

    def laplace(self, numerator, denominator):
        self.scales.append(numerator / denominator)
        return self.draws.pop(0) if self.draws else 0


def offloader(policy=epco.Epco, noise=None, horizon=10**5):
    return policy(OffloadSetting([16, 16], np.random.default_rng(1), noise or Scripted(), 0.5, horizon, 6))


def test_epco_algorithm_1_adds_laplace_of_scale_d_over_epsilon_and_clamps():
    noise = Scripted(100, 5000)
    assert unpack_point(release_point(Secret([0.0, 0.5]), 500, noise), 2) == [100 / 1023, 1]
    assert noise.scales == [1023 * 2 / 0.5] * 2


@pytest.mark.parametrize(("horizon", "side"), [(10**5, 10), (10**5 + 1, 11), (10**6, 16)])
def test_epco_theorem_13_sets_the_partition(horizon, side):
    policy = offloader(horizon=horizon)
    assert policy.side == side
    assert policy.confidence == pytest.approx(1 + 2 * math.log(4 * 6 * side**2 * horizon**1.5))
    assert policy.margin == pytest.approx(math.sqrt(2) / side)


def test_epco_algorithm_3_lines_14_and_15_keep_means_for_each_cell():
    policy = offloader()
    for price, reliability in ((1, 0), (0, 0), (0.5, 0.3)):
        policy.observe(POINT, "a", price, reliability)
    assert policy.arms([0.299, 0.7])["a"] == pytest.approx((3, 0.5, 0.1, math.sqrt(2 * policy.confidence / 3)))
    assert policy.arms([0.3, 0.7]) == policy.arms([1, 1]) == {}
    (restored := offloader()).restore(policy.state())
    assert restored.arms(POINT) == policy.arms(POINT)


def test_epco_equation_8_ranks_by_mean_plus_uncertainty_plus_noise():
    policy, arms = offloader(), [Arm(9, 0.5, 0, 0.3), Arm(9, 0.4, 1, 0.35)]
    assert policy.choose(arms, [0, 0], [0, 0]) == 0
    assert policy.choose(arms, [0, 0.06], [0, 0]) == 1
    assert policy.choose([*arms, Arm()], [9, 9, -9], [0, 0, 0]) == 2


def test_epco_lines_6_to_10_and_equation_9_turn_to_reliability_once_the_leader_is_sure():
    policy, quiet = offloader(), [0, 0, 0]
    edge = 0.8 - 0.1 - 2 * policy.margin - 0.1  # This is the lowest mean price that is still a candidate.
    arms = [Arm(9, 0.8, 0.1, 0.1), Arm(9, edge + 0.01, 0.5, 0.1), Arm(9, edge - 0.01, 0.9, 0.1)]
    assert policy.choose(arms, quiet, quiet) == 1
    assert policy.choose(arms, [0.03, 0, 0], quiet) == 2  # η widens the candidate set.
    assert policy.choose(arms, [0.05, 0, 0], quiet) == 0  # Now μ + η > γb.


def test_epco_equation_10_is_the_bid_with_fresh_noise_each_time():
    policy = offloader(noise=(noise := Scripted(0, 0, 0, 0, 100, -200)))
    assert policy.bid(POINT, ["a"], 0.25) == (0, math.inf)
    policy.observe(POINT, "a", 0.8, 0.4)
    assert policy.bid(POINT, ["a"], 0.25) == (0, pytest.approx(0.25 * 0.8 + 0.75 * 0.4))
    assert policy.bid(POINT, ["a"], 0.25) == (0, pytest.approx(0.25 * 0.9 + 0.75 * 0.2))
    assert noise.scales == [1000 / 0.5] * 6


@pytest.mark.parametrize(
    ("policy", "expected"), [(epco.ParetoUcb1, {0, 1, 2}), (epco.ScalarisedUcb1, {0, 1}), (epco.MocMab, {0})]
)
def test_the_baselines_settle_where_their_definitions_say(policy, expected):
    """Server 2 is on the Pareto front but best under no weighting, and server 3 is beaten in both."""
    means, learner, chosen = [(1, 0.1), (0.1, 1), (0.3, 0.3), (0, 0)], offloader(policy, horizon=10), []
    learner.margin = 0.01
    for _ in range(20_000):
        chosen.append(server := learner.bid(POINT, list("abcd"), 0.5)[0])
        learner.observe(POINT, "abcd"[server], *means[server])
    assert {server for server in range(4) if chosen[10_000:].count(server) > 500} == expected
    assert learner.setting.noise.scales == []


def trader(policy=dps_cb.DpsCb, noise=None, tasks=2, sellers=3):
    made = policy(TradeSetting(2.0, noise=noise or Scripted(), horizon=100))
    made.grow(tasks, sellers)
    return made


def test_dps_cb_lines_1_to_4_take_turns():
    policy = trader()
    for policy.round in (1, 2, 3):
        assert policy.indices().argmax(axis=1).tolist() == [(task + policy.round) % 3 for task in range(2)]


def test_dps_cb_equation_9_is_the_noised_mean_plus_a_bonus_or_minus_one():
    policy = trader(noise=Scripted(600))
    for score in (1, 0.5):
        policy.learn(0, 0, 1, score)
    policy.round = 8
    assert policy.indices().tolist() == [[pytest.approx(2.1 / 2 + math.sqrt(7 * math.log(8) / 8)), -1, -1], [-1] * 3]


def test_dps_cb_hybrid_noise_has_one_draw_for_each_1_bit_and_draws_each_node_once():
    policy = trader(noise=(noise := Scripted(*[1000] * 999)), tasks=1, sellers=1)
    for policy.round in range(1, 33):
        for _ in range(2):
            assert policy.hybrid_noise().item() == 1 + policy.round.bit_count()
    base = 1000 * 2 * 1 * 1 / 2.0
    assert noise.scales == pytest.approx([base, *(base * math.log(max(2, round)) for round in range(1, 33))], rel=1e-6)
    assert policy.cost() == pytest.approx(sum(1 / math.log(max(2, 2**level)) for level in range(6)))


def test_dps_first_explores_for_its_share_of_the_horizon_and_then_never_again():
    policy = trader(dps_cb.DpsFirst, Noise(random.Random(1)))
    assert [policy.indices() is None for policy.round in range(1, 15)] == [False] * 11 + [True] * 3


def shares(world, policy, epsilon, rounds):
    return share([measure(Trial([world], policy, epsilon, rounds, 1, supplier_epsilon=epsilon))])


@pytest.mark.slow
def test_as_printed_neither_learns_at_its_own_epsilon_but_both_do_at_a_huge_one():
    fleet, market = offload_world(1), market_world(1, 10, 20)
    assert abs(shares(fleet, "epco", 1, 30_000)) < 0.1 < shares(fleet, "epco", 64, 30_000)
    assert abs(shares(market, "dps-cb", 2, 3000)) < 0.2 < 0.6 < shares(market, "dps-cb", 1e6, 3000)
    assert abs(shares(fleet, "random", 1, 30_000)) < 0.05 and abs(shares(market, "random", 1, 3000)) < 0.05


def test_the_pessimal_baseline_is_stable_and_has_no_pessimal_regret():
    measured = measure(Trial([market_world(1, 20, 20)], "pessimal", 1, 10, 1))
    assert (measured.extras["delta_stability"], measured.mean("pessimal regret")) == (1, 0)
    assert measured.mean("optimal regret") > 0.05


def test_dps_cb_shows_its_indices_once_under_each_draw_of_noise():
    policy = dps_cb.DpsCb(TradeSetting(1.0, np.random.default_rng(0), Noise(random.Random(0))))
    policy.grow(1, 2)
    policy.round = 5
    assert policy.indices() is not None
    policy.learn(0, 0, 1, 0.731)
    assert policy.indices() is None
    policy.round += 1
    assert policy.indices() is not None
