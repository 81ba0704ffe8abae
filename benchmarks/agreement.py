"""How well `Agreement` and `min_quality` judge sellers. A buyer's mechanisms run with no network, for many runs."""

import csv
import itertools
import math
import random
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hushmatch.mechanisms.consensus import judge
from hushmatch.mechanisms.mixing import MIXED_ROUNDS, shuffle_leaders
from hushmatch.mechanisms.noise import Noise, quantise
from hushmatch.mechanisms.noised_blocks import NoisedBlocks
from hushmatch.mechanisms.ranker import Ranker
from hushmatch.mechanisms.ratings import Estimate
from hushmatch.mechanisms.trade_policy import TradeSetting
from hushmatch.protocol.limits import QUANTUM

WEATHER = Path(__file__).resolve().parents[2] / "shared/data/weather-sentiment-amt/CF_amt.csv"
TOLERANCE = 3
FAULTS: dict[str, Callable[[float, random.Random], float]] = {
    "biased alike": lambda truth, rng: truth + 10 + rng.gauss(0, 1),
    "noisy": lambda truth, rng: truth + rng.gauss(0, 15),
    "constant alike": lambda truth, rng: 60,
}


class Crowd:
    """One task under the default policy, which buys from `places` of the sellers at a time."""

    def __init__(self, sellers: int, places: int, epsilon: float, seed: int) -> None:
        setting = TradeSetting(epsilon, np.random.default_rng(seed), Noise(random.Random(f"noise {seed}")))
        self._ranker, self._places = Ranker(NoisedBlocks(setting)), places
        self._ranker.fit(1, sellers)
        self._ranker.share(0, places)
        self.estimates = [Estimate()] * sellers

    def choose(self, willing: Sequence[int]) -> list[int]:
        self._ranker.refresh()
        [indices], policy = self._ranker.indices(np.arange(1), np.array(willing)), self._ranker.policy
        if policy.round <= MIXED_ROUNDS:
            shuffle_leaders(indices, self._places, policy.setting.rng)
        return [willing[position] for position in np.argsort(-indices)[: self._places]]

    def settle(self, sellers: list[int], readings: list[Any], tolerance: float | None) -> Any:
        weights = [self.estimates[seller].weight for seller in sellers]
        consensus, scores = judge(readings, weights, weights, tolerance)
        self.learn(sellers, scores)
        return consensus

    def learn(self, sellers: list[int], scores: list[float]) -> None:
        for seller, score in zip(sellers, scores, strict=True):
            if block := self._ranker.add(0, seller, quantise(score)):
                total, epsilon = block.noised_total / QUANTUM, block.epsilon_milli / 1000
                self.estimates[seller] = self.estimates[seller].after(block.scores, total, epsilon)
        self._ranker.policy.round += 1


def _faulty_share(faults: list[str], sellers: int, places: int, epsilon: float, seed: int) -> float:
    """Of the deliveries in rounds 151 to 300."""
    rng, crowd, faulty = random.Random(seed), Crowd(sellers, places, epsilon, seed), 0
    fault_of = dict(zip(rng.sample(range(sellers), sellers // 3), itertools.cycle(faults)))
    for round in range(300):
        truth, chosen = rng.uniform(40, 80), crowd.choose(range(sellers))
        readings = [FAULTS[fault_of[n]](truth, rng) if n in fault_of else truth + rng.gauss(0, 1) for n in chosen]
        crowd.settle(chosen, readings, TOLERANCE)
        faulty += sum(n in fault_of for n in chosen) * (round >= 150)
    return faulty / (150 * places)


def faulty_sellers(runs: int = 200) -> None:
    for (sellers, places), faults in itertools.product(
        ((9, 3), (12, 3), (30, 3), (15, 5)), (list(FAULTS), *([fault] for fault in FAULTS))
    ):
        shares = [_faulty_share(faults, sellers, places, 1, seed) for seed in range(1000, 1000 + runs)]
        print(
            f"{places} of {sellers} sellers, a third {'mixed' if len(faults) > 1 else faults[0]}: "
            f"{statistics.mean(shares):.1%} of deliveries; under 10% in {sum(s < 0.1 for s in shares)} of {runs} runs",
            flush=True,
        )


def _majority_of_three(labels: list[str], gold: str) -> float:
    """The exact chance that three workers drawn at random are right, with ties broken at random."""
    votes = [Counter(three) for three in itertools.combinations(labels, 3)]
    return statistics.mean(vote[gold] / 3 if len(vote) == 3 else vote[gold] > 1 for vote in votes)


def weather_labels(runs: int = 400) -> None:
    """Each tweet is bought once, in a random order, from three of the workers who labelled it."""
    answers: defaultdict[str, dict[str, str]] = defaultdict(dict)
    gold = {}
    for worker, tweet, label, gold[tweet], _ in csv.reader(WEATHER.read_text().splitlines()):
        answers[tweet].setdefault(worker, label)
    workers = sorted({worker for labels in answers.values() for worker in labels})
    chance = statistics.mean(_majority_of_three(list(answers[tweet].values()), gold[tweet]) for tweet in gold)
    print(f"the majority of three random workers: {chance:.1%} right")

    def accuracy(epsilon: float, seed: int) -> float:
        rng, crowd, right = random.Random(seed), Crowd(len(workers), 3, epsilon, seed), 0
        names = rng.sample(workers, len(workers))
        for tweet in rng.sample(list(gold), len(gold)):
            chosen = crowd.choose([n for n, name in enumerate(names) if name in answers[tweet]])
            right += crowd.settle(chosen, [answers[tweet][names[n]] for n in chosen], None) == gold[tweet]
        return right / len(gold)

    for epsilon in (1, 3, 10):
        figures = [accuracy(epsilon, seed) for seed in range(1000, 1000 + runs)]
        mean, error = statistics.mean(figures), statistics.stdev(figures) / runs**0.5
        print(
            f"Agreement at ε = {epsilon}: {mean:.1%} right, {100 * (mean - chance):+.1f} ± {100 * error:.1f} points; "
            f"ahead in {sum(figure > chance for figure in figures)} of {runs} runs",
            flush=True,
        )


def _scores_until_stopped(quality: float, epsilon: float, seed: int) -> float:
    rng, crowd = random.Random(seed), Crowd(1, 1, epsilon, seed)
    for count in range(1, 1001):
        crowd.learn([0], [rng.random() < quality])
        if crowd.estimates[0].is_below(0.4):
            return count
    return math.inf


def stopping(runs: int = 500) -> None:
    """A lone seller whose scores are 0 or 1, under a min_quality of 0.4."""
    for quality, epsilon in itertools.product((0, 0.2, 0.5, 0.6, 0.8), (1, 0.333)):
        counts = [_scores_until_stopped(quality, epsilon, seed) for seed in range(1000, 1000 + runs)]
        print(
            f"quality {quality}, ε = {epsilon}: stopped within 1,000 scores in "
            f"{statistics.mean(map(math.isfinite, counts)):.1%} of runs; the median is {statistics.median(counts):g}",
            flush=True,
        )


def judging() -> None:
    faulty_sellers()
    weather_labels()
    stopping()
