"""The `default` offloading policy: beliefs over reward surfaces, and Thompson sampling from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hushmatch.mechanisms.block_history import (
    CONTEXT_FREE,
    COUNT,
    DOUBT,
    MAX_BLOCKS,
    NOISE,
    PRICE,
    RELIABILITY,
    History,
    Singles,
)
from hushmatch.mechanisms.channel_design import Array
from hushmatch.mechanisms.density import Density
from hushmatch.mechanisms.mirrored_forecast import MirroredForecast
from hushmatch.mechanisms.offload_policy import (
    MIN_EPOCH_REQUESTS,
    Arrivals,
    Evidence,
    Forecast,
    OffloadPolicy,
    OffloadSetting,
)
from hushmatch.mechanisms.spectrum import Cosines

SURPRISE = 8.0  # At this much evidence, in nats, a server is taken to have changed.
USUAL_MISFIT = 5.0  # A block is no surprise until its two squared errors, in deviations, add up to this.
RESTART_REQUESTS = 3000  # After a common change, exploring resumes as if only this many requests had been seen.
MISFIT = 6e-5  # Errors in the grid and the density give a block this variance, however large it is.
LEAST_VARIANCE = 0.06  # An outcome varies at least this much, in case its mean is less extreme than is believed.
FIRST_GUESS_WEIGHT = 1  # The first guess at each band's variance is worth this many observations.
SHARED_SHARE = 0.2  # What all servers have in common has this share of one server's prior variance.
CONTEXT_FREE_GAP = 0.06  # A server's context-free rewards may lie this far from its mean over contexts.

OVERHANG = 0.02  # The logistic curve passes 0 and 1 by this much, so that finite logits reach them.
MAX_MOVE = 1.5  # The curve's tangent is trusted for this many logits.
MAX_PASSES = 4

OPTIMISM = 0.7  # This many deviations are added to each server's level, so that one hardly used is still retried.
UNLABELLED_OPTIMISM = 1.1  # Devices trust these scores, so a server that had bad luck needs more of it.
WANDER_FREQUENCY = 4.5  # Draws leave finer detail alone, since blocks could never resolve it.
BOLDNESS = 0.3  # At an age of 1, a draw strays this many of the belief's deviations.
BOLDNESS_FALL = 0.55  # It falls as this power of the age.
CURIOSITY = 4.0  # At an age of 1, this scales the part of a draw that is aimed at close contests.
MAX_REACH = 1.7  # That part strays at most this many deviations.
CLOSE = 1.4  # A contest between servers is close within about this many deviations.
AGE_REQUESTS = 20_000  # This many requests make an age of 1.
MAX_AGE = 4.0  # Exploring falls no further, since surfaces drift.
MAX_EPOCH_REQUESTS = 5000


@dataclass
class Prior:
    """What servers have in common, learned from all of them. Both are in logits, by reward and wave."""

    mean: Array
    variances: Array


@dataclass
class Fit:
    """One server's blocks as noisy linear observations of its logits' waves. All are by reward first."""

    design: Array
    residuals: Array
    noise: Array
    inverse: Array
    gain: Array  # This is the inverse times the design.
    pull: Array  # The belief's mean lies this many of the prior's variances from the prior's.
    logits: Singles


def _squashed(means: Singles, variances: Singles) -> tuple[Singles, Singles]:
    """The expected reward, and its expected slope, where the logit is Gaussian. This is MacKay's approximation."""
    flattening = 1 / np.sqrt(1 + np.pi / 8 * variances)
    curve = np.tanh(0.5 * flattening * means)
    slopes = (0.25 + OVERHANG / 2) * flattening * (1 - curve * curve)
    return np.asarray(0.5 + (0.5 + OVERHANG) * curve, np.float32), np.asarray(slopes, np.float32)


def _stakes(means: Array, deviations: Array) -> Array:
    """By server and cell, the density of the belief that the server ties there with its best rival."""
    if len(means) < 2:
        return np.zeros_like(means)
    second, first = np.sort(means, axis=0)[-2:]
    gaps, deviations = means - np.where(means < first, first, second), np.maximum(deviations, 1e-6)
    stakes: Array = np.exp(-0.5 * (gaps / deviations / CLOSE) ** 2) / deviations
    return stakes


class PublishedChannel(OffloadPolicy):
    """Each block observes one server's two surfaces, price and reliability, averaged with the weights P(cell | label).

    A surface is the logistic of a Gaussian sum of waves. That keeps it within [0, 1], so an average near either bound
    says much about every cell in it, and it gives plateaus with steep edges, which waves alone would blur.

    The belief is worked out afresh from the kept blocks in every epoch. So old blocks gain from each better estimate
    of where devices are and of how smooth surfaces are, and forgetting is only a matter of doubting them.
    """

    def __init__(self, setting: OffloadSetting) -> None:
        super().__init__(setting)
        self._cosines = Cosines(setting.shape)
        self._first_variances = self._cosines.variances(level=0.95, variation=1.6, corner=1.35, power=2.4)
        self._basis = self._cosines.evened(self._first_variances).astype(np.float32)
        self._waves = np.ascontiguousarray(self._basis.T)
        self._density = Density(self._cosines)
        self._histories: dict[str, History] = {}
        self._prior = Prior(np.zeros((2, len(self._waves))), np.tile(self._first_variances, (2, 1)))
        self._requests = 0
        self._changed_at = 0

    def epoch_requests(self, requests: int) -> int:
        return min(MAX_EPOCH_REQUESTS, max(MIN_EPOCH_REQUESTS, (requests - self._changed_at) // 10))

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
            history.likelihoods = np.concatenate([history.likelihoods, [likelihood]], dtype=np.float32)
            history.facts = np.concatenate([history.facts, np.array([facts])])
            history.unjudged += 1
            while len(history.facts) > MAX_BLOCKS:
                history.merge(self._density.cells, requests)

    def forecast(self, servers: Sequence[str], psi: float) -> Forecast:
        prior, density, rng = self._prior, self._density.cells, self.setting.rng
        unknown = np.stack([prior.mean @ self._waves, prior.variances @ self._waves**2]).astype(np.float32)
        fits = self._fits(servers, unknown)
        logits = np.array([fits[s].logits if s in fits else unknown for s in servers]).reshape(-1, *unknown.shape)
        means, slopes = _squashed(logits[:, 0], logits[:, 1])
        mix = np.array([psi, 1 - psi])
        slopes *= mix[:, None]

        wander = np.sqrt(prior.variances) / (1 + (self._cosines.frequency / WANDER_FREQUENCY) ** 2)
        waves = rng.standard_normal((len(servers), 2, 1, len(self._waves))) * wander[:, None]
        # Two weighted sums of each server's cells matter: its level, and a random sum of those where it may win.
        stakes = _stakes(mix @ means, np.sqrt((slopes**2 * logits[:, 1]).sum(axis=1))) * density
        contested = np.sqrt(stakes) * rng.standard_normal(stakes.shape)
        by_cell = np.stack([np.broadcast_to(density, stakes.shape), contested], axis=1, dtype=np.float32)
        sums = slopes[:, :, None] * by_cell[:, None] @ self._basis
        variances = prior.variances[:, None]
        covariances = sums * variances  # These are by server, reward, sum and wave.
        for index, server in enumerate(servers):
            if fit := fits.get(server):
                # Matheron's rule: correct a draw from the prior by what it fails to explain.
                errors = rng.standard_normal(fit.noise.shape) * np.sqrt(fit.noise)
                waves[index] -= (waves[index] @ fit.design.mT + errors[:, None]) @ fit.gain * variances
                covariances[index] -= covariances[index] @ fit.design.mT @ fit.gain * variances
        level_doubt, contest_doubt = np.sqrt(np.maximum((sums * covariances).sum(axis=(1, 3)), 1e-24)).T

        # Exploring pays most when it is early, so draws start wider than the belief and end narrower.
        age = min(MAX_AGE, (max(0, self._requests - self._changed_at) + 1000) / AGE_REQUESTS)
        # Moving along the covariance with the contested cells makes labels whose blocks settle those contests.
        # Outcomes are noisier, and so settle less, the more that ψ leans on one reward.
        reach = np.minimum(CURIOSITY * age**-0.35 / np.sqrt(2 * mix @ mix), MAX_REACH / contest_doubt)
        strays = BOLDNESS * age**-BOLDNESS_FALL * waves[:, :, 0] + reach[:, None, None] * covariances[:, :, 1]
        swings = (slopes * (strays.astype(np.float32) @ self._waves)).sum(axis=1)
        centres = mix @ means + OPTIMISM * level_doubt[:, None]
        self._relearn(list(fits.values()))
        patterns = rng.standard_normal((4, len(self._waves))) * (mix @ wander) @ self._waves
        patterns -= (patterns @ density)[:, None]
        levels = zip(servers, means @ density, level_doubt, strict=True)
        unlabelled = np.array([self._unlabelled(fits.get(s), s, level, doubt, mix) for s, level, doubt in levels])
        return MirroredForecast(np.stack([centres + swings, centres - swings]), density, patterns, unlabelled)

    def _unlabelled(self, fit: Fit | None, server: str, level: Array, doubt: float, mix: Array) -> float:
        """Context-free blocks say only roughly where a surface lies, but exactly what a task with no label earns."""
        precision = np.full(2, 1 / (CONTEXT_FREE_GAP**2 + doubt**2))
        total = precision * level
        if fit:
            facts = self._histories[server].facts
            weights = facts[:, CONTEXT_FREE] / fit.noise
            precision = precision + weights.sum(axis=1)
            total = total + (weights * facts[:, PRICE : RELIABILITY + 1].T).sum(axis=1)
        return float(mix @ (total / precision) + UNLABELLED_OPTIMISM * np.sqrt(mix**2 @ (1 / precision)))

    def _fits(self, servers: Sequence[str], unknown: Singles) -> dict[str, Fit]:
        """Fit each known server along the tangent at its last belief, and again if that moves the belief far."""
        fits = {server: self._fit(self._histories[server], unknown) for server in servers if server in self._histories}
        for server in self._changed(fits):
            fits[server] = self._fit(self._histories[server], unknown)
        for server in fits:
            history = self._histories[server]
            for passes in range(1, MAX_PASSES + 1):
                before, logits = (unknown if history.logits is None else history.logits)[0], fits[server].logits
                move = logits[0] - before
                history.logits = np.stack([before + move.clip(-MAX_MOVE, MAX_MOVE), logits[1]])
                if passes == MAX_PASSES or (move**2 @ self._density.cells).max() < (MAX_MOVE / 2) ** 2:
                    break
                fits[server] = self._fit(history, unknown)
        return fits

    def _fit(self, history: History, unknown: Singles) -> Fit:
        facts, variances = history.facts, self._prior.variances[:, None]
        around = unknown if history.logits is None else history.logits
        means, slopes = _squashed(around[0], around[1])
        weights = history.likelihoods * self._density.cells.astype(np.float32)
        weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-30)
        design = (weights * slopes[:, None] @ self._basis).astype(np.float64)
        expected = means @ weights.T
        residuals = facts[:, PRICE : RELIABILITY + 1].T - expected - slopes * (unknown[0] - around[0]) @ weights.T
        # Outcomes are treated as 0 or 1, which vary most.
        noise = np.maximum(expected * (1 - expected), LEAST_VARIANCE) / facts[:, COUNT] + facts[:, NOISE] + MISFIT
        noise = noise * history.ageing(self._requests) + facts[:, DOUBT]
        scaled = design * variances
        covariance = scaled @ design.mT + CONTEXT_FREE_GAP**2 * facts[:, CONTEXT_FREE, None] * facts[:, CONTEXT_FREE]
        covariance.reshape(2, -1)[:, :: len(facts) + 1] += noise
        inverse = np.asarray(np.linalg.inv(covariance), np.float64)
        gain = inverse @ design
        pull = (residuals[:, None] @ gain)[:, 0]
        logits = unknown.copy()
        logits[0] += (pull * variances[:, 0]).astype(np.float32) @ self._waves
        explained = (scaled.mT @ gain * variances).astype(np.float32) @ self._waves
        logits[1] = np.maximum(logits[1] - np.einsum("rwc,wc->rc", explained, self._waves), 0)
        return Fit(design, residuals, noise, inverse, gain, pull, logits)

    def _changed(self, fits: dict[str, Fit]) -> list[str]:
        """Find the servers whose latest blocks contradict their earlier ones, and forget the earlier ones."""
        judged = {}
        for server, fit in fits.items():
            history = self._histories[server]
            if new := history.unjudged:
                spread = np.linalg.inv(fit.inverse[:, -new:, -new:])
                errors = spread @ (fit.inverse[:, -new:] @ fit.residuals[..., None])
                # Laplace noise has long tails, which a Gaussian of the same variance would take for changes.
                spread += 2 * np.diag(history.facts[-new:, NOISE])
                misfit = float(np.vdot(errors, np.linalg.solve(spread, errors)))
                history.surprise = max(0.0, history.surprise + (misfit - USUAL_MISFIT * new) / 2)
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
            history.logits = None
        return changed

    def _relearn(self, fits: Sequence[Fit]) -> None:
        """One step of MacKay's update for each band's variance, and one of EM for the mean that servers share."""
        if not fits:
            return
        prior, pulls = self._prior, np.array([fit.pull for fit in fits])
        information = sum(np.einsum("rbw,rbw->rw", fit.gain, fit.design) for fit in fits)
        used = self._cosines.by_band(prior.variances * information)
        found = self._cosines.by_band(prior.variances**2 * (pulls**2).sum(axis=0) / self._first_variances)
        target = self._first_variances * (found + FIRST_GUESS_WEIGHT) / (used + FIRST_GUESS_WEIGHT)
        prior.variances = np.sqrt(prior.variances * target)
        shared = np.where(self._cosines.band == 0, 2.5, SHARED_SHARE * prior.variances + 1e-12)
        pull = pulls.sum(axis=0) - prior.mean / shared
        prior.mean += 0.4 * pull / (len(fits) / prior.variances + 1 / shared)

    def state(self) -> object:
        density = self._density
        return {
            "requests": [self._requests, self._changed_at],
            "density": [density.coefficients.tolist(), density.likelihoods.tobytes(), density.counts.tolist()],
            "prior": [self._prior.mean.tolist(), self._prior.variances.tolist()],
            "servers": [
                [server, history.likelihoods.tobytes(), history.facts.tolist(), history.unjudged, history.surprise]
                for server, history in self._histories.items()
            ],
            "logits": {server: h.logits.tobytes() for server, h in self._histories.items() if h.logits is not None},
        }

    def restore(self, state: Any) -> None:
        def rows(data: bytes) -> Singles:
            return np.frombuffer(data, np.float32).reshape(-1, len(self._basis))

        self._requests, self._changed_at = state["requests"]
        coefficients, likelihoods, counts = state["density"]
        self._density.coefficients, self._density.likelihoods = np.array(coefficients), rows(likelihoods)
        self._density.counts = np.array(counts).reshape(-1, 2)
        self._density.refresh()
        if "prior" in state:
            self._prior = Prior(*map(np.array, state["prior"]))
        elif state["priors"]:
            self._prior = self._in_logits(state["priors"])
        self._histories = {
            server: History(rows(data), np.array(facts), unjudged, surprise)
            for server, data, facts, unjudged, surprise in state["servers"]
        }
        for server, data in state.get("logits", {}).items():
            self._histories[server].logits = rows(data).reshape(2, 2, -1)

    def _in_logits(self, priors: Any) -> Prior:
        """Convert the older form of stored prior: one for each ψ, over the mixed reward itself."""
        psis, means, variances = map(np.array, zip(*priors, strict=True))
        # Each ψ speaks for a reward as far as it weighs it.
        weights = np.stack([psis, 1 - psis]) + 1e-6
        weights /= weights.sum(axis=1, keepdims=True)
        waves = len(self._waves)
        first = self._cosines.variances(level=0.12, variation=0.17, corner=1.35, power=2.4)
        typical_slope = 0.17
        mean = (weights @ means[:, :waves] - 0.5 * (self._cosines.band == 0)) / typical_slope
        return Prior(mean, self._first_variances * (weights @ variances[:, :waves]) / np.maximum(first, 1e-30))
