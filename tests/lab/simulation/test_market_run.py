from dataclasses import replace

import numpy as np
import pytest

from hushmatch.lab.simulation.market_run import run_market
from hushmatch.lab.simulation.measure import Trial, measure, share
from hushmatch.lab.worlds.generate import market_world
from hushmatch.lab.worlds.load import load_world
from hushmatch.lab.worlds.random_matching import match_rounds
from hushmatch.mechanisms.trade_policy import TradePolicy

SHAPES = [(1, 7), (7, 1), (3, 12), (8, 8), (9, 8), (20, 6)]


def market(tasks, sellers, liking, refused=0.0):
    """The easier tasks come first, and sellers' preferences follow quality, so a yardstick that ignores them errs."""
    rng = np.random.default_rng(tasks)
    quality = 0.6 * rng.random((tasks, sellers)) + np.linspace(0.4, 0, tasks)[:, None]
    orders = {"listed": np.indices(quality.shape)[0], "best": np.argsort(-quality, 0), "worst": np.argsort(quality, 0)}
    preferences = [[task for task in order if rng.random() >= refused] for order in orders[liking].T.tolist()]
    return replace(market_world(0, tasks, sellers), quality=quality, preferences=preferences)


def gain_of_random(worlds, rounds=600, **options):
    """Its reward over the yardstick, for each match that a round can have."""
    run, (tasks, sellers) = measure(Trial(worlds, "random", 1, rounds, 1, **options)), worlds[-1].quality.shape
    return (run.mean("reward") - run.mean("random")) * tasks / min(tasks, sellers)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("liking", "refused", "away"), [("listed", 0, 0), ("best", 0, 0), ("worst", 0.5, 0), ("best", 0.3, 0.4)]
)
def test_the_random_policy_earns_the_random_yardstick(shape, liking, refused, away):
    assert abs(gain_of_random([market(*shape, liking, refused)], away_share=away)) < 0.025 / min(shape) ** 0.5


def test_the_yardstick_holds_when_an_earlier_world_had_other_tasks_and_sellers():
    assert abs(gain_of_random([market(9, 30, "best"), market(6, 6, "best")])) < 0.005


def test_the_random_policy_has_no_share_of_a_log_with_more_tasks_than_sellers_and_missing_pairs(tmp_path):
    rng, quality = np.random.default_rng(0), market(108, 39, "listed").quality
    rows = [f"t{task},s{seller},{value}" for (task, seller), value in np.ndenumerate(quality) if rng.random() < 0.8]
    (path := tmp_path / "log.csv").write_text("\n".join(["task,seller,quality", *rows]))
    assert abs(share([measure(Trial([load_world(path)], "random", 1, 200, 1))])) < 0.02


@pytest.mark.parametrize("shape", SHAPES)
def test_rounds_matched_side_by_side_are_matched_as_one_by_one(shape):
    world, rng = market(*shape, "best", refused=0.3), np.random.default_rng(0)
    rankings, away = rng.random((30, *shape)).argsort(), rng.random((30, shape[1])) < 0.2
    for held, ranking, absent in zip(match_rounds(rankings, world.rank_matrix, away), rankings, away, strict=True):
        matching = world.match(ranking.tolist(), np.flatnonzero(absent).tolist())
        assert {(t, s) for s, t in enumerate(held) if t >= 0} == {(t, s) for t, s in enumerate(matching) if s >= 0}


def test_a_pair_whose_index_is_minus_infinity_is_never_matched():
    class Choosy(TradePolicy):
        def indices(self):
            return np.array([[-np.inf, -5, -np.inf], [-np.inf, 1, -np.inf], [-np.inf] * 3])

    world = replace(market_world(0, 3, 3), preferences=[[2, 0, 1]] * 3)
    [spell] = run_market([world], Choosy, epsilon=1, rounds=20, seed=0).spells
    assert spell.matching.tolist() == [1, -1, -1]
