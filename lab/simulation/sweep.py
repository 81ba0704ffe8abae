"""Many trials at once, over this machine's cores or a Dask cluster, and the table that sums them up."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy import joblib
lazy from scipy.special import stdtrit

from hushmatch.lab.extras import require
from hushmatch.lab.simulation.measure import Measures, Trial, measure, share
from hushmatch.mechanisms.channel_design import Array
from hushmatch.protocol.errors import HushmatchError

DASK_BATCH = 64


@dataclass(frozen=True)
class Series:
    """The runs of one policy at one ε."""

    policy: str
    epsilon: float
    runs: list[Measures]

    def band(self, values: Callable[[Measures], Any]) -> tuple[Array, Array]:
        """The mean over runs, and half the width of its 95% confidence interval."""
        each = np.array([values(run) for run in self.runs], np.float64)
        if len(each) == 1:
            return each[0], np.zeros_like(each[0])

        return each.mean(axis=0), stdtrit(len(each) - 1, 0.975) * each.std(axis=0, ddof=1) / np.sqrt(len(each))

    def summary(self) -> dict[str, Any]:
        def mean(values: Callable[[Measures], float]) -> float:
            return float(np.mean([values(run) for run in self.runs]))

        first = self.runs[0]
        return {
            "policy": self.policy,
            "epsilon": self.epsilon,
            "reward": mean(lambda run: run.mean("reward")),
            "random": mean(lambda run: run.mean("random")),
            "limit": mean(lambda run: run.mean("limit")),
            "regret": mean(lambda run: run.curves["limit"][-1] - run.curves["reward"][-1]),
            "share": share(self.runs),
            "share_margin": float(self.band(lambda run: share([run]))[1]) if len(self.runs) > 1 else None,
            **{f"epsilon_per_{secret}": max(run.privacy[secret] for run in self.runs) for secret in first.privacy},
            **{name: float(np.mean([run.extras[name] for run in self.runs])) for name in first.extras},
        }


def group(trials: Sequence[Trial], measured: Sequence[Measures]) -> list[Series]:
    series: dict[tuple[str, float], Series] = {}
    for trial, run in zip(trials, measured, strict=True):
        series.setdefault((trial.policy, trial.epsilon), Series(trial.policy, trial.epsilon, [])).runs.append(run)
    return list(series.values())


def sweep(
    trials: Sequence[Trial], jobs: int = -1, dask: str | None = None, done: Callable[[Trial], None] = lambda trial: None
) -> list[Measures]:
    """Each trial has its own seed, so the results do not depend on where it runs."""

    measured: list[Measures] = []
    with contextlib.ExitStack() as stack:
        if dask:
            try:
                stack.enter_context(require("distributed", "cluster").Client(dask, timeout=10))
            except (OSError, ValueError) as error:
                raise HushmatchError(f"no Dask scheduler answers at {dask}: {error}") from None
            stack.enter_context(joblib.parallel_config(backend="dask"))
        size = DASK_BATCH if dask else len(trials)  # That back end returns a batch only when all of it is done.
        for start in range(0, len(trials), size):
            batch = trials[start : start + size]
            parallel = joblib.Parallel(n_jobs=jobs, return_as="list" if dask else "generator")
            for trial, result in zip(batch, parallel(joblib.delayed(measure)(trial) for trial in batch), strict=True):
                measured.append(result)
                done(trial)
    return measured
