"""The `default` offloading policy: Gaussian beliefs over reward surfaces, and Thompson sampling from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hushmatch.mechanisms.channel_design import Array
from hushmatch.mechanisms.density import Density
from hushmatch.mechanisms.offload_policy import Arrivals, Evidence, Forecast, OffloadPolicy, OffloadSetting
from hushmatch.mechanisms.spectrum import Cosines

MAX_BLOCKS = 96  # This many are kept for each server.
MEMORY_REQUESTS = 300_000  # A block's weight falls by e over this many requests.
SURPRISE = 8.0  # At this much evidence, in nats, a server is taken to have changed.
RESTART_REQUESTS = 3000  # After a common change, exploring resumes as if only this many requests had been seen.
MISFIT = 3e-5  # Errors in the grid and the density give a block this variance, however large it is.
FIRST_GUESS_WEIGHT = 3  # The first guess at each band's variance is worth this many observations.
SHARED_SHARE = 0.2  # What all servers have in common has this share of one server's prior variance.

DRAWS = 2
OPTIMISM = 0.5  # This many deviations are added to each server's level, so that one hardly used is still retried.
WANDER_FREQUENCY = 4.5  # Draws leave finer detail alone, since blocks could never resolve it.
CONTEXT_FREE_GAP = 0.05  # A server's context-free rewards may lie this far from its mean over contexts.

# The columns of `History.facts`.
COUNT, PRICE, RELIABILITY, NOISE, WHEN, DOUBT, CONTEXT_FREE = range(7)


@dataclass
class History:
    """One server's recent blocks, oldest first."""

    likelihoods: NDArray[np.float32]
    facts: Array
    unjudged: int = 0  # This many of the last blocks have yet to be compared with the belief before them.
    surprise: float = 0.0


@dataclass
class Prior:
    """What servers have in common under one ψ, learned from all of them."""

    mean: Array  # This is by wave.
    variances: Array


@dataclass
class Fit:
    """One server's blocks as noisy linear observations of its surface's waves."""

    design: Array
    residuals: Array
    noise: Array
    inverse: Array


def _mirrored(draws: Array) -> Array:
    """Each draw and its opposite, so that the mean over all draws is the belief's own."""
    return np.concatenate([draws, -draws], axis=-2)


class PublishedChannel(OffloadPolicy):
    """Each block observes one server's surface, averaged with the weights P(cell | label).

    The belief is worked out afresh from the kept blocks in every epoch. So old blocks gain from each better estimate
    of where devices are and of how smooth surfaces are, and forgetting is only a matter of doubting them.
    """

    def __init__(self, setting: OffloadSetting) -> None:
        super().__init__(setting)
        self._cosines = Cosines(setting.shape)
        self._basis = self._cosines.basis.astype(np.float32)
        self._first_variances = self._cosines.variances(level=0.12, variation=0.17, corner=1.35, power=2.4)
        self._density = Density(self._cosines)
        self._histories: dict[str, History] = {}
        self._priors: dict[float, Prior] = {}
        self._requests = 0
        self._changed_at = 0

    def epoch_requests(self, requests: int) -> int:
        return super().epoch_requests(requests - self._changed_at)

    def learn(self, evidence: Sequence[Evidence], arrivals: Sequence[Arrivals], requests: int) -> None:
        self._requests = requests
        self._density.learn(arrivals)
        cells = len(self._basis)
        for block in evidence:
            history = self._histories.setdefault(
                block.server, History(np.zeros((0, cells), np.float32), np.zeros((0, 7)))
            )
            likelihood = np.ones(cells) if block.likelihood is None else block.likelihood
            facts = [
                block.count,
                block.price,
                block.reliability,
                block.noise_variance,
                requests,
                0,
                block.likelihood is None,
            ]
            history.likelihoods = np.concatenate(
                [history.likelihoods[1 - MAX_BLOCKS :], [likelihood]], dtype=np.float32
            )
            history.facts = np.concatenate([history.facts[1 - MAX_BLOCKS :], np.array([facts])])
            history.unjudged = min(history.unjudged + 1, len(history.facts))

    def forecast(self, servers: Sequence[str], psi: float) -> Forecast:
        if psi not in self._priors:
            self._priors[psi] = Prior(0.5 * (self._cosines.band == 0), self._first_variances.copy())
        prior = self._priors[psi]
        known = [server for server in servers if server in self._histories]
        fits = {server: self._fit(self._histories[server], prior, psi) for server in known}
        for server in self._changed(fits):
            fits[server] = self._fit(self._histories[server], prior, psi)

        rng = self.setting.rng
        # Exploring pays most when it is early, so draws start wider than the belief and end narrower.
        boldness = max(0.3, 0.6 * ((self._requests - self._changed_at + 1000) / 20_000) ** -0.3)
        wander = np.sqrt(prior.variances) / (1 + (self._cosines.frequency / WANDER_FREQUENCY) ** 2)
        waves = _mirrored(rng.standard_normal((len(servers), DRAWS // 2, len(wander)))) * wander * boldness
        for index, server in enumerate(servers):
            if fit := fits.get(server):
                # Matheron's rule: correct a draw from the prior by what it fails to explain.
                errors = _mirrored(rng.standard_normal((DRAWS // 2, len(fit.noise)))) * np.sqrt(fit.noise) * boldness
                unexplained = fit.residuals - waves[index] @ fit.design.T - errors
                waves[index] += unexplained @ fit.inverse @ fit.design * prior.variances
                spread = prior.variances[0] - prior.variances[0] ** 2 * (
                    fit.design[:, 0] @ fit.inverse @ fit.design[:, 0]
                )
                waves[index, :, 0] += OPTIMISM * max(spread, 0) ** 0.5
        rewards = ((waves + prior.mean).astype(np.float32) @ self._basis.T).astype(np.float64).swapaxes(0, 1)
        self._relearn(prior, list(fits.values()))
        patterns = rng.standard_normal((4, len(wander))) * wander @ self._cosines.basis.T
        return Forecast(rewards, self._density.cells, patterns - (patterns @ self._density.cells)[:, None])

    def _fit(self, history: History, prior: Prior, psi: float) -> Fit:
        facts = history.facts
        weights = history.likelihoods * self._density.cells.astype(np.float32)
        design = (weights @ self._basis).astype(np.float64)
        design /= np.maximum(design[:, :1], 1e-30)
        counts, means, mix = facts[:, COUNT], facts[:, PRICE : RELIABILITY + 1], np.array([psi, 1 - psi])
        typical = counts @ means / counts.sum()
        # Outcomes are treated as 0 or 1, which vary most.
        sampling = mix**2 @ np.maximum(typical * (1 - typical), 0.09)
        noise = sampling / counts + mix @ mix * facts[:, NOISE] + MISFIT
        noise = noise * np.exp(np.minimum((self._requests - facts[:, WHEN]) / MEMORY_REQUESTS, 20)) + facts[:, DOUBT]
        covariance = design * prior.variances @ design.T + np.diag(noise)
        covariance += CONTEXT_FREE_GAP**2 * facts[:, CONTEXT_FREE, None] * facts[:, CONTEXT_FREE]
        residuals = means @ mix - design @ prior.mean
        return Fit(design, residuals, noise, np.linalg.inv(covariance))

    def _changed(self, fits: dict[str, Fit]) -> list[str]:
        """Find the servers whose latest blocks contradict their earlier ones, and forget the earlier ones."""
        judged = {}
        for server, fit in fits.items():
            history = self._histories[server]
            if new := history.unjudged:
                pull = fit.inverse[-new:] @ fit.residuals
                misfit = float(pull @ np.linalg.solve(fit.inverse[-new:, -new:], pull))
                history.surprise = max(0.0, history.surprise + (misfit - 3 * new) / 2)
                judged[server], history.unjudged = new, 0
        changed = [server for server in judged if self._histories[server].surprise > SURPRISE]
        shaken = [server for server in judged if self._histories[server].surprise > SURPRISE / 3]
        # They have a common cause, which may have moved idle servers too.
        if changed and len(shaken) >= max(2, len(judged) / 3):
            changed, self._changed_at = list(fits), self._requests - RESTART_REQUESTS
        for server in changed:
            history, new = self._histories[server], judged.get(server, 0)
            keep = slice(-new - 1, None)
            history.likelihoods, history.facts, history.surprise = history.likelihoods[keep], history.facts[keep], 0.0
            history.facts[: len(history.facts) - new, DOUBT] = 0.1
        return changed

    def _relearn(self, prior: Prior, fits: Sequence[Fit]) -> None:
        """One step of MacKay's update for each band's variance, and one of EM for the mean that servers share."""
        if not fits:
            return
        pulls = np.array([fit.residuals @ fit.inverse @ fit.design for fit in fits])
        information = sum(((fit.inverse @ fit.design) * fit.design).sum(axis=0) for fit in fits)
        used = self._cosines.by_band(prior.variances * information)
        found = self._cosines.by_band((prior.variances**2 * pulls**2).sum(axis=0) / self._first_variances)
        target = self._first_variances * (found + FIRST_GUESS_WEIGHT) / (used + FIRST_GUESS_WEIGHT)
        prior.variances = np.sqrt(prior.variances * target)
        level = self._cosines.band == 0
        shared = np.where(level, 0.1, SHARED_SHARE * prior.variances + 1e-12)
        pull = pulls.sum(axis=0) - (prior.mean - 0.5 * level) / shared
        prior.mean += 0.4 * pull / (len(fits) / prior.variances + 1 / shared)

    def state(self) -> object:
        density = self._density
        return {
            "requests": [self._requests, self._changed_at],
            "density": [density.coefficients.tolist(), density.likelihoods.tobytes(), density.counts.tolist()],
            "priors": [[psi, prior.mean.tolist(), prior.variances.tolist()] for psi, prior in self._priors.items()],
            "servers": [
                [server, history.likelihoods.tobytes(), history.facts.tolist(), history.unjudged, history.surprise]
                for server, history in self._histories.items()
            ],
        }

    def restore(self, state: Any) -> None:
        def rows(data: bytes) -> NDArray[np.float32]:
            return np.frombuffer(data, np.float32).reshape(-1, len(self._basis))

        self._requests, self._changed_at = state["requests"]
        coefficients, likelihoods, counts = state["density"]
        self._density.coefficients, self._density.likelihoods = np.array(coefficients), rows(likelihoods)
        self._density.counts = np.array(counts).reshape(-1, 2)
        self._density.refresh()
        self._priors = {psi: Prior(np.array(mean), np.array(variances)) for psi, mean, variances in state["priors"]}
        self._histories = {
            server: History(rows(data), np.array(facts), unjudged, surprise)
            for server, data, facts, unjudged, surprise in state["servers"]
        }
