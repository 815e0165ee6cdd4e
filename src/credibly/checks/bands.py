"""Curves that a right model keeps inside a band: binary calibration, the PIT, and ranks."""

from typing import NamedTuple

import numpy as np
from scipy import special

from credibly.checks import curves
from credibly.checks.replicates import Replicates
from credibly.draws import tables
from credibly.posterior.chunks import Chunk

MOST_BINS = 12
CUT_ROWS = 4000  # that place the bins' edges
LEAST_VARIANCE = 0.06  # of a bin's, as a share, that its band keeps however closely it is fitted
EXACT_PIT = 1000  # rows, beyond which Kolmogorov's limit serves


class Banded(NamedTuple):
    x: np.ndarray
    observed: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    @property
    def missed(self) -> np.ndarray:
        return (self.observed < self.lower - 1e-9) | (self.observed > self.upper + 1e-9)


def simulated_band(x: np.ndarray, observed: np.ndarray, sets: np.ndarray, prob: float) -> Banded:
    """From (1 or data sets, places) observed and (data sets, places) simulated values."""
    lower, upper = tables.quantiles(tables.in_order(sets), tables.tails(prob)).T
    return Banded(x, observed.mean(axis=0), lower, upper)


def binary_calibration(replicates: Replicates, prob: float, in_sample: bool) -> Banded:
    """The share of events in bins of their predicted probability.

    The posterior mean of a fitted row's probability has seen that row's outcome, so in its high
    bins events are too many. But given any one draw, a right model's outcomes are independent
    with that draw's probabilities. So each draw bins fitted rows anew, and the gaps between
    events and probabilities are averaged. That takes their variance over the draws from the
    variance of simulated gaps (the law of total variance), and the band is narrowed to match.
    """
    source = replicates.predictive
    weights = np.ones(len(replicates.y)) if replicates.weights is None else replicates.weights
    events, bins = weights * replicates.y, int(np.clip(np.sqrt(len(weights)) / 3, 2, MOST_BINS))
    means = source.stack(lambda chunk: chunk.draws("mean").mean(axis=0))
    cells, places = np.unique(means.round(12), return_inverse=True)
    few = len(cells) <= MOST_BINS
    fixed = places if few else None if in_sample else _binned(means, bins)

    def totals(chunk: Chunk) -> np.ndarray:
        found = []
        for p, simulated in zip(chunk.draws("mean"), chunk.draws(), strict=True):
            codes = _binned(p, bins) if fixed is None else fixed
            summed = (weights, weights * p, events, weights * simulated)
            found.append([np.bincount(codes, own, MOST_BINS) for own in summed])
        return np.array(found)

    sums = np.concatenate(source.map_draws(totals)).swapaxes(0, 1)
    sizes = sums[0].mean(axis=0)
    expected, seen, simulated = sums[1:, :, sizes > 0] / sizes[sizes > 0]
    x = expected.mean(axis=0)
    if not in_sample or source.size < 20:
        return simulated_band(x, seen, simulated, prob)
    gaps = simulated_band(x, seen, simulated - expected, prob)
    averaged_out = (seen - expected).var(axis=0) / ((simulated - expected).var(axis=0) + 1e-300)
    scale = np.sqrt((1 - averaged_out).clip(LEAST_VARIANCE))
    # Events come whole, so narrowing leaves up to half of one on each side.
    slack = (1 - scale) * weights.mean() / 2 / sizes[sizes > 0]
    lower, upper = x + scale * gaps.lower - slack, x + scale * gaps.upper + slack
    return gaps._replace(lower=lower.clip(0), upper=upper.clip(max=1))


def _binned(p: np.ndarray, bins: int) -> np.ndarray:
    """Codes for bins of about as many rows each. Equal probabilities stay together."""
    some = np.sort(p[:: 1 + len(p) // CUT_ROWS])
    cuts = some[np.arange(1, bins) * len(some) // bins]
    return (p >= cuts[:, None]).sum(axis=0, dtype=np.int8).astype(int)


def pit_curve(pit: np.ndarray, weights: np.ndarray | None, prob: float) -> Banded:
    """The cdf of the probability integral transform, less the uniform one, in Kolmogorov's band."""
    size = len(pit) if weights is None else round(weights.sum() ** 2 / (weights**2).sum())
    exact, grid = min(size, EXACT_PIT), curves.LEVELS
    reach = special.smirnovi(exact, (1 - prob) / 2) * np.sqrt(exact / size)
    counts = np.histogram(pit.clip(0, 1), grid, weights=weights)[0].cumsum()
    observed = np.r_[0, counts / counts[-1]] - grid
    return Banded(grid, observed, -np.minimum(reach, grid), np.minimum(reach, 1 - grid))


def rank_histogram(counts: np.ndarray, alarm: float) -> Banded:
    """Counts of ranks in even bins. Uniform ones leave the band with the chance `alarm`."""
    from scipy.stats import binom

    bins = len(counts)
    lower, upper = binom.interval(1 - alarm / bins, counts.sum(), np.full(bins, 1 / bins))
    return Banded((np.arange(bins) + 0.5) / bins, counts, lower, upper)
