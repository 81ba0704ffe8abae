"""Floors on what the default policies learn. `make bench CASES=learning` measures it properly."""

import random
from dataclasses import replace

import msgpack
import numpy as np
import pytest

from hushmatch.lab.simulation.measure import Trial, measure, share
from hushmatch.lab.simulation.seeded_noise import SeededNoise
from hushmatch.lab.worlds.generate import market_world, offload_world
from hushmatch.lab.worlds.load import load_world
from hushmatch.mechanisms.block_history import MAX_BLOCKS
from hushmatch.mechanisms.noise import Noise, quantise
from hushmatch.mechanisms.noised_blocks import NoisedBlocks
from hushmatch.mechanisms.offload_policy import Arrivals, Evidence, Forecast, OffloadSetting, likelihoods_of
from hushmatch.mechanisms.published_channel import PublishedChannel
from hushmatch.mechanisms.ranker import Ranker
from hushmatch.mechanisms.spectrum import Cosines
from hushmatch.mechanisms.trade_policy import TradeSetting


def runs(stages, epsilon, rounds):
    return [measure(Trial(worlds, "default", epsilon, rounds, seed)) for seed, worlds in enumerate(stages)]


def test_offloading_comes_close_to_the_limit_and_never_passes_it():
    measured = runs([[offload_world(seed, 3 + seed, crowded=seed % 2)] for seed in range(8)], 2, 100_000)
    assert share(measured) > 0.88
    assert all(share([run], 50_000) < 1.04 for run in measured)


def test_offloading_recovers_when_every_server_changes():
    assert share(runs([[offload_world(seed), offload_world(seed + 50)] for seed in range(5)], 2, 60_000), 80_000) > 0.85


def test_trading_comes_close_to_the_stable_optimum():
    measured = runs([[market_world(seed, 10, 25, correlated=seed % 2)] for seed in range(6)], 1.2, 10_000)
    assert share(measured) > 0.92 and share(measured, 0, 1000) > 0.78
    assert np.mean([run.extras["blocked_tasks_at_end"] for run in measured]) < 0.04


@pytest.mark.parametrize("seed", range(5))
def test_a_seller_whose_quality_collapses_loses_its_task_within_300_rounds(seed):
    before = replace(market_world(seed, 1, 5), quality=np.array([[0.9, 0.6, 0.5, 0.4, 0.3]]))
    after = replace(before, quality=np.array([[0.1, 0.6, 0.5, 0.4, 0.3]]))
    spells = Trial([before, after], "default", 1, 3000, seed).play().spells
    sellers = np.repeat([spell.matching[0] for spell in spells], [spell.rounds for spell in spells])
    assert (sellers[2000:3000] == 0).mean() > 0.8 and (sellers[3300:] == 0).mean() < 0.05


def test_what_one_task_learns_of_a_seller_informs_the_others():
    policy = NoisedBlocks(TradeSetting(1))
    policy.grow(2, 3)
    policy.learn(0, 0, 40, 2)
    policy.learn(0, 2, 40, 38)
    assert policy.indices()[1].argsort().tolist() == [0, 1, 2]


def test_a_market_is_learned_from_in_its_first_hundred_rounds():
    assert share(runs([[market_world(seed, 8, 40, correlated=True)] for seed in range(40)], 1, 100)) > 0.46


@pytest.mark.parametrize(("wanted", "sellers"), [(3, 9), (3, 30), (5, 15), (5, 30)])
def test_a_task_that_shares_its_epsilon_among_several_sellers_drops_the_bad_third(wanted, sellers):
    bad = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        quality = np.where(rng.permutation(sellers) < sellers // 3, rng.uniform(0.1, 0.3, sellers), 0.8)
        (ranker := Ranker(policy := NoisedBlocks(TradeSetting(1 / wanted, rng, SeededNoise(rng))))).fit(1, sellers)
        for policy.round in range(1, 301):
            ranker.refresh()
            for seller in np.argsort(-ranker.indices(np.arange(1), np.arange(sellers))[0])[:wanted].tolist():
                ranker.add(0, seller, quantise(quality[seller]))
                bad += [quality[seller] < 0.5] * (policy.round > 150)
    assert np.mean(bad) < 0.1


def trader(tasks, sellers):
    policy = NoisedBlocks(TradeSetting(1))
    policy.grow(tasks, sellers)
    return policy


def test_a_task_with_a_share_of_epsilon_fills_longer_blocks_and_trusts_them_less():
    policy = trader(2, 1)
    policy.shared_epsilons[1] = 0.2
    assert policy.block_size(1, 0) > 2 * policy.block_size(0, 0)
    for task in range(2):
        policy.learn(task, 0, 6, 5)
    assert policy.memory[0, 0, 0] > 4 * policy.memory[0, 1, 0]


def test_tasks_rank_untried_sellers_alike_but_for_one_each():
    policy, rng = trader(20, 300), np.random.default_rng(0)
    policy.shared_epsilons[3] = 0.25
    for task, seller in rng.integers((20, 300), size=(200, 2)).tolist():
        policy.block_size(task, seller)
        policy.learn(task, seller, 4, rng.uniform(0, 2))
    indices = policy.indices()
    exceptions = (indices != np.median(indices, axis=0)) & (policy.memory[0] == 0)
    assert exceptions.sum(axis=1).max() == 1 and len(set(indices.argmax(axis=1))) == 20


def rivals(second_best):
    """Both tasks do best with seller 0, and only the second has another to turn to."""
    policy = trader(2, 2)
    for pair, quality in np.ndenumerate([[0.9, 0.2], [0.9, second_best]]):
        policy.block_size(*pair)
        policy.learn(*pair, 10_000, 10_000 * quality)
    return policy


@pytest.mark.parametrize(("second_best", "choices"), [(0.87, [0, 1]), (0.8, [0, 0])])
def test_a_task_gives_way_to_another_only_if_it_loses_little(second_best, choices):
    assert rivals(second_best).indices().argmax(axis=1).tolist() == choices


def test_a_task_does_not_give_way_to_one_that_has_stopped_trading():
    policy = rivals(0.87)
    policy.round = 200
    policy.block_size(1, 1)
    assert policy.indices()[1].argmax() == 0


@pytest.mark.parametrize(("finished_in", "choice"), [(3, 0), (4, 1)])
def test_a_task_does_not_give_way_where_a_seller_serves_both_at_once(finished_in, choice):
    policy = rivals(0.87)
    for task in range(2):
        policy.block_size(task, 0)
    policy.round = finished_in
    policy.learn(0, 0, 3, 2.7)
    assert policy.indices()[1].argmax() == choice


def test_stored_memory_alone_restores_what_was_learned():
    policy = trader(1, 3)
    policy.memory[:, 0] = np.transpose([[350, 0.4, 96, 900], [700, 0.9, 192, 990], [80, 0.6, 24, 500]])
    policy.round = 1000
    assert policy.indices()[0].argsort().tolist() == [0, 2, 1]
    policy.learn(0, 1, 48, 43)
    assert policy.memory[:, 0, 1] == pytest.approx([860, 0.9, 240, 1000], rel=0.01)


def test_the_managers_learned_state_survives_being_stored():
    def policy():
        return PublishedChannel(OffloadSetting([4, 4], np.random.default_rng(1)))

    first, second, west = policy(), policy(), np.repeat([0.8, 0.2], 8)
    evidence = [Evidence("a", west, 500, 0.9, 0.8, 1e-4), Evidence("b", None, 50, 0.1, 0.2, 1e-2)]
    first.learn(evidence, [Arrivals(np.stack([west, 1 - west], axis=1), np.array([400.0, 100.0]))], 550)
    second.restore(msgpack.unpackb(msgpack.packb(first.state())))
    assert np.array_equal(first.forecast(["a", "b"], 0.5).rewards, second.forecast(["a", "b"], 0.5).rewards)


def channel(shape=(4, 4)):
    return PublishedChannel(OffloadSetting(shape, np.random.default_rng(1)))


def stored(policy):
    return msgpack.unpackb(msgpack.packb(policy.state()))


def test_a_belief_in_use_survives_being_stored():
    first, second, west = channel(), channel(), np.repeat([0.8, 0.2], 8)
    for epoch in range(1, 60):
        first.learn([Evidence("a", west if epoch % 2 else None, 50, 0.9, 0.3, 3e-3)], [], 50 * epoch)
        first.forecast(["a", "b"], 0.5)
    second.restore(stored(first))
    assert second.state() == first.state()
    assert np.allclose(*(policy.forecast(["a", "b"], 0.2).rewards.mean(axis=0) for policy in (first, second)))


def test_state_with_a_prior_for_each_psi_still_restores():
    west = np.repeat([0.8, 0.2], 128)
    likelihoods = np.array([west, 1 - west] * 48, np.float32)
    facts = [[500, mean, mean, 3e-5, 48_000, 0, 0] for mean in (0.7, 0.3)] * 48
    first = Cosines([16, 16]).variances(level=0.12, variation=0.17, corner=1.35, power=2.4)
    variances = np.pad(2 * first, (0, 96 - len(first)), "edge").tolist()
    state = {
        "requests": [48_000, 100],
        "density": [[0.01] * 48, likelihoods[:2].tobytes(), [[250.0, 500.0]] * 2],
        "priors": [[psi, [level] + [0.0] * 95, variances] for psi, level in ((0.0, 0.25), (1.0, 0.75))],
        "servers": [["a", likelihoods.tobytes(), facts, 2, 0.5]],
    }
    policy = channel([16, 16])
    policy.restore(state)
    again = stored(policy)
    assert all(again[part] == state[part] for part in ("requests", "density", "servers"))
    assert np.allclose(again["prior"][1], 2 * np.array(channel([16, 16]).state()["prior"][1]))
    assert policy.forecast(["new"], 0.0).rewards.mean() < 0.45 < 0.7 < policy.forecast(["new"], 1.0).rewards.mean()
    for evidence in ([], [Evidence("a", west, 500, 0.7, 0.7, 3e-5)]):
        policy.learn(evidence, [], 48_500)
        scores = policy.forecast(["a"], 0.5).scores(likelihoods[:2].T).mean(axis=0)
        assert scores[0] == pytest.approx([0.7, 0.3], abs=0.02)


@pytest.mark.parametrize("shape", [[1], [32], [16, 16], [4, 4, 4, 4]])
def test_draws_are_mirrored_around_one_mean_for_all_unknown_servers(shape):
    policy = channel(shape)
    policy.learn([Evidence("a", None, 300, 0.9, 0.8, 1e-4)], [], 300)
    forecast = policy.forecast(["a", "b", "c"], 0.5)
    means = forecast.rewards.mean(axis=0)
    assert np.allclose(means[1], means[2]) and not np.allclose(forecast.rewards[0, 1], forecast.rewards[0, 2])
    likelihoods = likelihoods_of(forecast.table(2))
    assert np.allclose(
        forecast.scores(likelihoods).mean(axis=0), Forecast(means[None], forecast.density).scores(likelihoods)[0]
    )


@pytest.mark.parametrize("labelled", [False, True])
def test_thousands_of_tiny_blocks_add_up(labelled):
    policy, rng, truth = channel(), np.random.default_rng(0), {"a": 0.7, "b": 0.55}
    for epoch in range(1, 151):
        evidence = []
        for server, mean in list(truth.items()) * 20:
            count = int(rng.integers(1, 6))
            means = (rng.binomial(count, mean, 2) + rng.laplace(0, 2, 2)) / count
            likelihood = rng.choice([0.2, 0.8], 16) if labelled else None
            evidence.append(Evidence(server, likelihood, count, *means, 8 / count**2))
        policy.learn(evidence, [], 120 * epoch)
        forecast = policy.forecast(list(truth), 0.5)
    assert forecast.rewards.mean(axis=(0, 2)) == pytest.approx(list(truth.values()), abs=0.05)
    assert all(len(facts) <= MAX_BLOCKS for _, _, facts, *_ in policy.state()["servers"])


def test_rewards_at_the_bounds_are_learned_and_unlearned():
    policy = channel()
    for epoch in range(1, 41):
        price = float(epoch <= 30)
        policy.learn([Evidence("a", None, 2000, price, 1 - price, 2e-6)], [], 2000 * epoch)
        believed = policy.forecast(["a"], 1.0).rewards.mean()
        assert epoch % 10 or believed == pytest.approx(price, abs=0.1)


@pytest.mark.parametrize(
    ("name", "at_random", "limits"),
    [
        ("offload-bumps.json", 0.266, [0.392, 0.433, 0.468]),
        ("offload-bumps-moved.json", 0.253, [0.347, 0.386, 0.442]),
        ("offload-crowded.json", 0.200, [0.327, 0.331, 0.361]),
        ("seattle.csv.gz", 0.222, [0.426, 0.507, 0.623]),
    ],
)
def test_offloading_yardsticks_match_the_published_ones(shared, name, at_random, limits):
    world = load_world(shared / "worlds" / name)
    assert [world.random_reward(0.5), *(world.limit(e, 0.5) for e in (1, 2, 4))] == pytest.approx(
        [at_random, *limits], abs=2e-3
    )


@pytest.mark.parametrize(
    ("name", "expected"),
    [("market-independent.json", [0.497, 0.717, 0.938]), ("market-correlated.json", [0.546, 0.679, 0.686])],
)
def test_trading_yardsticks_match_the_published_ones(shared, name, expected):
    world = load_world(shared / "worlds" / name)
    assert [
        world.random_reward(),
        world.earned(world.pessimal).mean(),
        world.earned(world.optimal()).mean(),
    ] == pytest.approx(expected, abs=6e-4)


@pytest.mark.slow
def test_real_latencies_and_the_google_trace_are_learned_from(shared):
    assert share(runs([[load_world(shared / "worlds/seattle.csv.gz")]] * 4, 2, 100_000)) > 0.88
    trace = load_world(shared / "data/google-cluster-2011")
    assert len(trace.servers) == 6 and 0.5 < trace.density @ trace.means[:, :, 1].mean(axis=1) < 0.9
    assert share(runs([[trace]], 2, 100_000)) > 0.7


def test_one_unlucky_block_does_not_shut_the_best_seller_out():
    for seed in range(200):
        rng = random.Random(seed)
        policy = NoisedBlocks(TradeSetting(1.0, np.random.default_rng(seed), Noise(rng)))
        (ranker := Ranker(policy)).fit(1, 3)
        policy.learn(0, 2, 2, -6.0)
        chosen = []
        for policy.round in range(1, 301):
            ranker.refresh()
            chosen.append(seller := int(ranker.indices(np.arange(1), np.arange(3)).argmax()))
            ranker.add(0, seller, quantise(rng.random() < (0.1, 0.4, 0.9)[seller]))
        assert 2 in chosen


def test_a_pass_with_no_label_is_scored_by_what_tasks_with_no_label_earned():
    policy = PublishedChannel(OffloadSetting([16, 16], np.random.default_rng(1)))
    on_the_hub, by_label = {"a": 0.62, "b": 0.6}, {"a": 0.5, "b": 0.7}
    blocks = [Evidence(s, None, 5000, mean, mean, 1e-6) for s, mean in on_the_hub.items()]
    blocks += [Evidence(s, np.full(256, 0.5), 5000, mean, mean, 1e-6) for s, mean in by_label.items()]
    policy.learn(blocks * 4, [], 80_000)
    scores = policy.forecast(["a", "b"], 0.5).scores(np.ones((256, 1)))
    assert scores.mean(axis=0)[:, 0] == pytest.approx([0.62, 0.6], abs=0.01)
