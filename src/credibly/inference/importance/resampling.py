"""Adaptive importance sampling from a density's modes, checked, and resampled to plain draws."""

from typing import Any, NamedTuple

import numpy as np

from credibly.draws.psis import WORST_K, pareto_k
from credibly.errors import CheckFailed
from credibly.inference.approximation import Approximation, Density
from credibly.inference.importance.normal_scores import NormalScores
from credibly.inference.importance.proposals import Proposal, effective_size, fitted, near_normal
from credibly.inference.importance.tails import cut_short
from credibly.inference.problem import defined
from credibly.inference.transforms import Transform

GOOD = 0.75  # effective draws per proposal at which adapting stops
LEAST = 0.04  # and below which the check fails, unless the caller has a better way
HARMLESS = 12.0  # a tail of weights that ends below this many times their mean cannot matter
DEFENCE = 0.1  # the share of proposals that come from heavy-tailed components
SCOUTING = 0.4  # and their share while adapting, to find what the proposal misses
ABSURD = np.log(1e11)  # times its value at the mode
RIDGES = 0.15  # and the share that follow long tails, if the others cut any short
ATTEMPTS = 4
FEWEST = 1000  # effective proposals, however few draws are asked for, so the check has power


class Resampled(NamedTuple):
    points: np.ndarray  # the distinct ones
    picks: np.ndarray  # which of them each draw is
    log_density: np.ndarray  # of each draw
    attrs: dict[str, Any]


class _Batch(NamedTuple):
    points: np.ndarray
    log_density: np.ndarray
    log_weights: np.ndarray

    @property
    def weights(self) -> np.ndarray:
        return np.exp(self.log_weights - self.log_weights.max())

    @property
    def effective(self) -> float:
        return effective_size(self.weights)

    @property
    def efficiency(self) -> float:
        return self.effective / len(self.points)

    def joined(self, other: "_Batch") -> "_Batch":
        return _Batch(*(np.concatenate(pair) for pair in zip(self, other, strict=True)))


def resample(
    density: Density,
    peaks: list[Approximation],
    space: Transform,
    size: int,
    rng: np.random.Generator,
    least: float = LEAST,
) -> Resampled:
    """`size` draws, from at least as many effective proposals.

    `space` says which coordinates stand for bounded values, whose posteriors are often skewed.
    """
    if not peaks:
        raise CheckFailed("no mode of the posterior was found")
    density = _capped(density, space, peaks)
    if len(peaks) > 1 or not len(space.bounded):
        return _resample(_Sampler(density, peaks, rng, least), size)
    warp = NormalScores(density, peaks[0], space.bounded)
    drawn = _resample(_Sampler(warp.density, [warp.peak], rng, least), size)
    x, log_jacobian = warp.unwarp(drawn.points)
    return drawn._replace(points=x, log_density=drawn.log_density - log_jacobian[drawn.picks])


def _capped(density: Density, space: Transform, peaks: list[Approximation]) -> Density:
    """No density where a scale is absurdly large: there, log-gamma differences are only noise."""
    limits = np.max([peak.centre[space.one] for peak in peaks], axis=0) + ABSURD
    return lambda x: np.where((x[:, space.one] > limits).any(axis=1), -np.inf, density(x))


def _resample(sampler: "_Sampler", size: int) -> Resampled:
    efficiency = sampler.adapt()
    for attempt in range(1, ATTEMPTS + 1):
        # Uneven weights cost again in resampling, so they call for more than `size`.
        wanted = max(size, FEWEST) * (2 - efficiency)
        batch = sampler.propose(int(wanted / efficiency))
        if batch.efficiency > 0.6 * efficiency or attempt == ATTEMPTS:
            batch = sampler.extended(batch, wanted)
        weights, k = batch.weights, pareto_k(batch.log_weights)
        even = batch.effective > 0.8 * wanted and (k < WORST_K or weights.mean() * HARMLESS > 1)
        short = batch.effective > FEWEST / 4 and sampler.lengthen_tails(batch)
        if even and not short:
            break
        if not even:
            sampler.refit(batch)
        efficiency = sampler.worthwhile(sampler.forecast(batch))
    else:
        raise CheckFailed(
            "its proposals cut a long tail short"
            if even
            else f"its weights are too uneven (Pareto k {k:.2f}, and {batch.effective:.0f} "
            f"effective of {len(weights)} proposals)"
        )
    picks = _systematic(weights, size, sampler.rng)
    distinct, index = np.unique(picks, return_inverse=True)
    volume = np.linalg.slogdet(sampler.root)[1]
    attrs = {
        "pareto_k": k,
        "proposals": len(weights),
        "effective_proposals": batch.effective,
        "modes": sampler.modes,
        "log_evidence": batch.log_weights.max() + np.log(weights.mean()) + volume,
        "log_evidence_error": np.sqrt(max(1 / batch.effective - 1 / len(weights), 0)),
    }
    return Resampled(sampler.placed(batch.points[distinct]), index, batch.log_density[picks], attrs)


def _systematic(weights: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Systematic resampling leaves copies side by side, where ArviZ's ESS accounts for them."""
    marks = (rng.random() + np.arange(size)) / size * weights.sum()
    return np.minimum(np.searchsorted(weights.cumsum(), marks), len(weights) - 1)


class _Sampler:
    """Proposals in coordinates where the heaviest mode is standard normal."""

    def __init__(
        self, density: Density, peaks: list[Approximation], rng: np.random.Generator, least: float
    ) -> None:
        self.least, self.modes = least, len(peaks)
        self.density, self.rng, self.seen = density, rng, list[_Batch]()
        self.centre, self.root, heaviest = peaks[0]
        centres = np.array([np.linalg.solve(self.root, p.centre - self.centre) for p in peaks])
        roots = np.array([np.linalg.solve(self.root, peak.root) for peak in peaks])
        modes = near_normal(np.exp([p.log_mass - heaviest for p in peaks]) + 0.05, centres, roots)
        self.core, self.first_defence = modes, modes.heavy()
        self.defence, self.ridges = self.first_defence, list[Proposal]()

    def placed(self, points: np.ndarray) -> np.ndarray:
        return self.centre + points @ self.root.T

    def proposal(self, defence: float) -> Proposal:
        whole = self.core.blended(self.defence, defence)
        for ridge in self.ridges:
            whole = whole.blended(ridge, RIDGES / len(self.ridges))
        return whole

    def lengthen_tails(self, batch: _Batch) -> bool:
        """Add proposals along any tail that the batch cuts short, and say if there was one."""
        some = _systematic(batch.weights, 2 * FEWEST, self.rng)
        draws, log_density = batch.points[some], batch.log_density[some]
        tails = cut_short(
            lambda w: self.density(self.placed(w)), draws, log_density, self.placed(draws)
        )
        self.ridges += (added := [tail.proposal() for tail in tails])
        return bool(added)

    def propose(self, count: int, defence: float = DEFENCE) -> _Batch:
        proposal = self.proposal(defence)
        points = proposal.draw(count, self.rng)
        log_density = defined(self.density(self.placed(points)))
        if np.isinf(log_density).all():
            raise CheckFailed("the posterior is zero wherever it looked")
        return _Batch(points, log_density, log_density - proposal.logpdf(points))

    def forecast(self, batch: _Batch) -> float:
        """The efficiency that the current proposal q would have: 1 / E_p[p / q]."""
        shift, weights = batch.log_weights.max(), batch.weights
        ratios = np.exp(batch.log_density - shift - self.proposal(DEFENCE).logpdf(batch.points))
        efficiency = min(weights.mean() ** 2 / np.mean(weights * ratios), 1)
        return float(np.nan_to_num(efficiency)) + 1e-4

    def refit(self, latest: _Batch) -> None:
        """Pool all batches by their worth. The largest weights are capped, to steady the fit."""
        self.seen.append(latest)
        points, weights = np.concatenate([batch.points for batch in self.seen]), []
        for batch in self.seen:
            own = batch.weights
            own = np.minimum(own, np.sort(own)[-5 - points.shape[1] // 2 :][0] + 1e-300)
            weights.append(own * own.sum() / (own @ own + 1e-300))
        pooled = np.concatenate(weights)
        if not pooled.sum() > 2:
            raise CheckFailed("nearly all of its weight fell on one proposal")
        whole, self.core = fitted(points, pooled, self.rng)
        self.defence = whole.heavy().blended(self.first_defence, 0.3)

    def adapt(self) -> float:
        """Refit the proposal while that pays, and return the efficiency to expect of it."""
        size = len(self.centre)
        count = int(np.clip(150 * size, 400, 1200))
        tried = []
        while True:
            batch = self.propose(count, SCOUTING)
            tried.append((self.forecast(batch), self.core, self.defence))
            worth = [efficiency for efficiency, _, _ in tried]
            if size > 40 and worth[0] < LEAST / 4:
                raise CheckFailed("the posterior is too far from normal for so many parameters")
            # Each round costs more than a small gain would save, so the bar falls.
            if max(worth) > GOOD - 0.1 * (len(tried) - 1) and (max(worth) > 0.2 or len(tried) > 8):
                break
            self.refit(batch)
        efficiency, self.core, self.defence = max(tried, key=lambda own: own[0])
        return self.worthwhile(efficiency)

    def worthwhile(self, efficiency: float) -> float:
        if efficiency < self.least:
            raise CheckFailed(f"only {efficiency:.1%} of its proposals count")
        return efficiency

    def extended(self, batch: _Batch, wanted: float) -> _Batch:
        """Add proposals until about `wanted` are effective, or the weights show it is hopeless."""
        for _ in range(3):
            if batch.effective > 0.8 * wanted or batch.efficiency < self.least:
                break
            batch = batch.joined(self.propose(int((wanted - batch.effective) / batch.efficiency)))
        return batch
