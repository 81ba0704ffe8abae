"""A statistical lower bound on ε, from what was observed under two neighbouring secrets."""

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv

from hushmatch.mechanisms.channel_design import Array

CONFIDENCE = 0.9999  # A sound mechanism is accused at most once in 10,000 experiments.
CHOOSING_SHARE = 0.25


def clopper_pearson(hits: ArrayLike, trials: int, miss: float) -> tuple[Array, Array]:
    """Exact bounds on a probability, each of which is wrong with a chance of at most `miss`."""
    k = np.asarray(hits, np.float64)
    low = np.where(k > 0, betaincinv(np.maximum(k, 1), trials - k + 1, miss), 0.0)
    return low, np.where(k < trials, betaincinv(k + 1, np.maximum(trials - k, 1), 1 - miss), 1.0)


def lower_bound(first: Sequence[float], second: Sequence[float]) -> float:
    """Choose the most telling event of the form "at least t" on part of the data, and measure it on the rest."""
    cut = _cut(first, second)
    a, b = np.array(first, np.float64), np.array(second, np.float64)
    best, event = -math.inf, (a, b, 0.0)
    for likely, unlikely in ((a, b), (b, a), (-a, -b), (-b, -a)):
        thresholds = np.unique(
            np.quantile(np.concatenate([likely[:cut], unlikely[:cut]]), np.linspace(0, 1, 101), method="lower")
        )
        bounds = _bounds(likely[:cut], unlikely[:cut], thresholds)
        if bounds.max() > best:
            best, event = float(bounds.max()), (likely, unlikely, thresholds[bounds.argmax()])
    return max(0.0, float(_bounds(event[0][cut:], event[1][cut:], np.array([event[2]]))[0]))


def lower_bound_of_categories(first: Sequence[Hashable], second: Sequence[Hashable]) -> float:
    """For observations with no order of their own: order them by how much likelier they were under the first secret."""
    cut = _cut(first, second)
    in_first, in_second = Counter(first[:cut]), Counter(second[:cut])
    odds = {seen: math.log((in_first[seen] + 1) / (in_second[seen] + 1)) for seen in {*first, *second}}
    return lower_bound([odds[seen] for seen in first], [odds[seen] for seen in second])


def lower_bound_of_counts(
    first: Sequence[Mapping[Hashable, float]], second: Sequence[Mapping[Hashable, float]]
) -> float:
    """For observations of many figures each: weigh the figures by how well they told the secrets apart at first."""
    cut, names = _cut(first, second), list(dict.fromkeys(name for seen in (*first, *second) for name in seen))
    a, b = (np.array([[seen.get(name, 0) for name in names] for seen in side], np.float64) for side in (first, second))
    gaps = a[:cut].mean(axis=0) - b[:cut].mean(axis=0)
    variances = a[:cut].var(axis=0) + b[:cut].var(axis=0) + 0.01 * gaps**2 + 1e-9
    weights = gaps**3 / variances**2  # The clearest differences count for most.
    return lower_bound((a @ weights).tolist(), (b @ weights).tolist())


def _cut(first: Sequence[object], second: Sequence[object]) -> int:
    if (cut := int(CHOOSING_SHARE * min(len(first), len(second)))) < 2:
        raise ValueError("too little was observed to bound ε")
    return cut


def _bounds(likely: Array, unlikely: Array, thresholds: Array) -> Array:
    miss = (1 - CONFIDENCE) / 2
    at_least, _ = clopper_pearson((likely[:, None] >= thresholds).sum(axis=0), len(likely), miss)
    _, at_most = clopper_pearson((unlikely[:, None] >= thresholds).sum(axis=0), len(unlikely), miss)
    bounds: Array = np.log(np.maximum(at_least, 1e-300) / at_most)
    return bounds
