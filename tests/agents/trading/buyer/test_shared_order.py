import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hushmatch.agents.trading.buyer.shared_order import orders
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.trading.messages import Demand
from hushmatch.protocol.trading.rankings import read_rankings


def read(order, rankings, barred, sellers):
    demand = Demand.model_construct(tasks=rankings, order=order, rankings=rankings, barred=barred)
    return [list(ranking) for ranking in read_rankings(demand, range(sellers))]


@given(st.integers(0, 10**6))
def test_rankings_read_back_as_a_plain_sort_gives_them(seed):
    rng = np.random.default_rng(seed)
    shape = tasks, sellers = rng.integers(0, 13), rng.integers(0, 13)
    values = [-np.inf, np.inf, np.nan, *rng.random(6)]
    indices = np.where(rng.random(shape) < rng.random(), rng.choice(values, shape), rng.choice(values, sellers))
    rankings = read(*orders(indices, rng.permutation(sellers)), sellers)
    assert len(rankings) == tasks
    for own, ranking in zip(np.nan_to_num(indices, nan=-1, posinf=2, neginf=-2), rankings, strict=True):
        assert sorted(ranking) == np.flatnonzero(own != -2).tolist()
        assert own[ranking].tolist() == sorted(own[ranking], reverse=True)


def test_sellers_that_no_task_has_tried_are_listed_once():
    rng = np.random.default_rng(1)
    indices = np.tile(rng.random(2000), (100, 1))
    indices[np.arange(100), rng.integers(0, 2000, 100)] = 0.5
    order, rankings, _ = orders(indices, np.arange(2000))
    assert len(order) == 2000 and sum(map(len, rankings)) <= 300


@pytest.mark.parametrize(
    "wrong",
    [
        ([0, 0], [[-2]], [[]]),
        ([0], [[1, 1]], [[]]),
        ([0], [[1]], [[1]]),
        ([2], [[-1]], [[]]),
        ([0], [[-1, -1]], [[]]),
        ([0], [[-1]], []),
    ],
)
def test_rankings_that_do_not_fit_are_refused(wrong):
    with pytest.raises(Violation):
        read(*wrong, sellers=2)
