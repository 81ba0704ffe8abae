"""Runs the code that scores a delivery, or that parses it for `Agreement`. Nothing that it does stops the buyer."""

import asyncio
import contextlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from hushmatch.agents.config.base import AgentConfig
from hushmatch.agents.config.code import Code
from hushmatch.agents.runtime import arguments
from hushmatch.agents.runtime.calls.call import Conversions, Failed, Routine
from hushmatch.agents.runtime.calls.workers import Workers
from hushmatch.agents.runtime.payloads import Payload
from hushmatch.agents.runtime.tracebacks import Tracebacks
from hushmatch.agents.runtime.turns import Turns
from hushmatch.agents.runtime.user_code import Loader, UserFunction
from hushmatch.agents.trading.buyer.agreement import Agreement

SCORER_S = 600.0
MAX_LABEL_DEPTH = 64


class Scorer(NamedTuple):
    """`routine` gives a score. If the scorer `compares` it gives a reading, and without one the data is the reading."""

    routine: Routine | None
    compares: bool = False
    tolerance: float | None = None


class ScorerLoader:
    def __init__(self, config: AgentConfig, processes: bool) -> None:
        self._of_numbers = Loader(config, processes, Conversions(result="builtins:float"))
        self._of_labels = Loader(config, processes)

    def passed(self, score: UserFunction | Agreement) -> Scorer:
        if score is Agreement:
            raise TypeError("score needs an Agreement, not the class: Agreement() or Agreement(float, tolerance=3)")
        if not isinstance(score, Agreement):
            return Scorer(self._of_numbers.passed("score", {"score": arguments.function(score, "score")})["score"])
        # `str` would turn b"cat" into "b'cat'", and neither it nor `float` is worth a trip to a thread.
        if score.parse is None or score.parse is (str if score.tolerance is None else float):
            return Scorer(None, True, score.tolerance)
        routine = self._loader(score.tolerance).passed("score", {"score": score.parse})["score"]
        return Scorer(routine, True, score.tolerance)

    def named(self, key: str, code: Code) -> Scorer:
        return Scorer(self._of_numbers.named(key, code))

    def named_agreement(self, key: str, parse: Code | None, tolerance: float | None) -> Scorer:
        return Scorer(self._loader(tolerance).named(key, parse) if parse else None, True, tolerance)

    def _loader(self, tolerance: float | None) -> Loader:
        return self._of_labels if tolerance is None else self._of_numbers


class Scoring:
    def __init__(self, workers: Workers, turns: Turns, tracebacks: Tracebacks) -> None:
        self._workers, self._turns, self._tracebacks = workers, turns, tracebacks

    async def score(self, scorer: Scorer, datum: Payload, task_name: str) -> float:
        """0 if the scorer fails or hangs."""
        return await self._run(scorer.routine, datum, float, f"a scorer for {task_name!r}") or 0.0

    async def reading(self, scorer: Scorer, datum: Payload, task_name: str) -> Any:
        """None if it cannot be parsed."""
        convert = _label if scorer.tolerance is None else _finite
        return await self._run(scorer.routine, datum, convert, f"a parser for {task_name!r}")

    async def _run(self, routine: Routine | None, datum: Payload, convert: Callable[[Any], Any], what: str) -> Any:
        outcome: Payload | Failed = datum
        try:
            if routine:
                async with asyncio.timeout(SCORER_S):
                    outcome = await self._workers.run(routine, datum)
            if isinstance(outcome, Payload):
                return convert(outcome.value())
        except TimeoutError:
            outcome = Failed(f"it ran for more than {SCORER_S:g} s", "")
        except TypeError, ValueError:
            wanted = "label" if convert is _label else "number"
            fix = "" if routine else f"; give Agreement a function that finds the {wanted} in the data"
            outcome = Failed(f"it gave no {wanted}{fix}", "")
        self._tracebacks.report(f"{what}, which counts as 0,", outcome)
        self._turns.soon()
        return None


def _finite(value: Any) -> float:
    if not math.isfinite(number := float(value)):
        raise ValueError
    return number


def _label(value: Any) -> Any:
    """Text is one label whether it comes as bytes or not, and with a command's newline or without."""
    if isinstance(value, bytes):
        with contextlib.suppress(UnicodeDecodeError):
            value = value.decode()
    if isinstance(value, str):
        value = value.strip()
    if isinstance(value, list | dict) and _depth(value) > MAX_LABEL_DEPTH:  # Comparing such labels would overflow.
        raise ValueError
    if value == "" or value != value:  # NaN is not even equal to itself.
        raise ValueError
    return value


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [
        each.values() if isinstance(each, dict) else each for each in level if isinstance(each, list | dict)
    ]:
        depth, level = depth + 1, [item for items in level for item in items]
    return depth
