"""Scores readings of one thing by how well they agree, when nobody knows the truth."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple


class Verdict(NamedTuple):
    """`consensus` is None if no reading could be parsed."""

    consensus: Any
    scores: list[float]


def judge(
    readings: Sequence[Any], weights: Sequence[float], alone: Sequence[float], tolerance: float | None
) -> Verdict:
    """Readings are numbers, or labels if there is no `tolerance`. One that could not be parsed is None.

    One that agrees with the consensus scores the share of the others' weight that does too. So no reading vouches for
    itself, and two sellers that are wrong alike cannot earn the full score that would end the search for better ones.

    A reading with none to compare it to gets its score in `alone`. Every reading gets a score, since a count that
    depended on the readings would be released without noise.
    """
    scores = [0.0] * len(readings)
    if not (parsed := [n for n, reading in enumerate(readings) if reading is not None]):
        return Verdict(None, scores)
    values, weights = [readings[n] for n in parsed], [weights[n] for n in parsed]
    if len(parsed) == 1:
        scores[parsed[0]] = alone[parsed[0]]
        return Verdict(values[0], scores)
    if tolerance is None:
        consensus = _plurality(values, weights)
        agrees = [value == consensus for value in values]
    else:
        consensus = _centre(values, weights, tolerance)
        agrees = [abs(value - consensus) <= tolerance for value in values]
    total, agreeing = sum(weights), sum(weight for weight, agreed in zip(weights, agrees, strict=True) if agreed)
    for n, weight, agreed in zip(parsed, weights, agrees, strict=True):
        scores[n] = (agreeing - weight) / (total - weight) if agreed else 0.0
    return Verdict(consensus, scores)


def _plurality(labels: list[Any], weights: list[float]) -> Any:
    """A label may be a list, which has no hash."""
    return max(labels, key=lambda label: sum(w for other, w in zip(labels, weights, strict=True) if other == label))


def _centre(numbers: list[float], weights: list[float], tolerance: float) -> float:
    """The weighted mean of the numbers that are within the tolerance of their weighted median."""
    ordered = sorted(zip(numbers, weights, strict=True))
    running = list(accumulate(weight for _, weight in ordered))
    median = next(number for (number, _), below in zip(ordered, running, strict=True) if 2 * below >= running[-1])
    near = [(number - median, weight) for number, weight in ordered if abs(number - median) <= tolerance]
    return median + sum(offset * weight for offset, weight in near) / sum(weight for _, weight in near)
