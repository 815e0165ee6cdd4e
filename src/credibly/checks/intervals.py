"""Each row's predictive intervals, and where its outcome falls among them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from credibly.checks.censoring import limits
from credibly.draws import psis, tables
from credibly.errors import ModelError, warn
from credibly.families import Family
from credibly.families.supports import SUPPORTS
from credibly.posterior.distributions import Tabulated, distribution
from credibly.posterior.predictive import Chunk, Predictive
from credibly.posterior.weights import are_counts, row_weights


@dataclass(frozen=True)
class Intervals:
    """Arrays of shape (rows, probabilities), or (rows,) from `mean` on."""

    lower: np.ndarray
    upper: np.ndarray
    mass: np.ndarray  # of the predictive distribution inside the interval
    below: np.ndarray  # 0 or 1; for a censored outcome, the chance that it lies below
    above: np.ndarray
    mean: np.ndarray
    y: np.ndarray  # or its limit if censored, or its rank by probability if an unordered category
    pit: np.ndarray  # P(Y <= y), randomised over a discrete outcome's step or a censored range
    censored_mass: np.ndarray  # the predictive mass of a censored outcome's range, and else 0
    pareto_k: np.ndarray


def intervals(predictive: Predictive, probs: Sequence[float], loo: bool = False) -> Intervals:
    """The intervals of every complete row; with `loo`, as if that row had not been fitted."""
    ends = np.array([tables.tails(prob) for prob in probs]).T
    counted = are_counts(row_weights(predictive.rows))
    if loo:
        psis.check_draws(predictive.size, "Leaving rows out")
        predictive = predictive.as_left_out()

    def of_chunk(chunk: Chunk) -> Intervals:
        if not loo:
            return _judged(chunk, None, ends, np.zeros(len(chunk.rows)))
        tail = psis.tail_length(predictive.size)
        weights, k = psis.weights_without(chunk.logp_left_out(counted).T, tail)
        return _judged(chunk, weights, ends, k)

    ordered, back = predictive.by_largest_group()
    parts = ordered.map(of_chunk, "Checking intervals")
    found = Intervals(
        *(np.concatenate([getattr(p, f.name) for p in parts])[back] for f in fields(Intervals))
    )
    limit = psis.good_k(max(predictive.size, psis.LEAST_DRAWS))
    if loo and (bad := found.pareto_k > limit).any():
        warn(
            f"Leaving out is unreliable for {bad.sum()} of {len(bad)} rows: their Pareto k is "
            f"above {limit:.2f}, up to {found.pareto_k[bad].max():.2f}. These rows sway the fit, "
            "and may look better predicted than they are. Hold rows out, and pass them as data=."
        )
    return found


def _by_probability(found: Tabulated, y: np.ndarray) -> tuple[Tabulated, np.ndarray]:
    """Unordered categories from likeliest to least, and each outcome's rank among them."""
    assert found.weights is not None
    order = np.argsort(-found.weights, axis=1, kind="stable")
    ranks = np.take_along_axis(order.argsort(axis=1), y.astype(int), axis=1)
    return Tabulated(found.values, np.take_along_axis(found.weights, order, axis=1)), ranks


def _judged(chunk: Chunk, weights: np.ndarray | None, ends: np.ndarray, k: np.ndarray) -> Intervals:
    spec, found = chunk.source.spec, distribution(chunk, weights)
    discrete, (low, high) = spec.likelihood.discrete, (end[:, None] for end in limits(chunk.rows))
    if spec.family.support == "categorical":  # the interval is the likeliest categories: one tail
        assert isinstance(found, Tabulated)
        found, low = _by_probability(found, low)
        high, ends = low, np.stack([np.zeros(ends.shape[1]), ends[1] - ends[0]])
    lower, upper = (found.quantiles(levels, discrete) for levels in ends)
    cdf_low, cdf_high = found.share(low, np.less), found.share(high, np.less_equal)
    below, above = (high < lower).astype(float), (low > upper).astype(float)
    mass_under, mass_up_to = (np.broadcast_to(levels, lower.shape) for levels in ends)
    if discrete or _has_atoms(spec.family, found):  # an interval's end may be one
        mass_under, mass_up_to = found.share(lower, np.less), found.share(upper, np.less_equal)
    elif weights is None and isinstance(found, Tabulated):
        _settle_close_calls(chunk, cdf_low, ends, below, above)
    # A censored outcome counts by the shares of its range's mass that lie beyond the interval.
    censored_mass = np.where(low < high, cdf_high - cdf_low, 0).clip(0)
    for missed, beyond in ((below, mass_under - cdf_low), (above, cdf_high - mass_up_to)):
        np.divide(beyond.clip(0, censored_mass), censored_mass, out=missed, where=censored_mass > 0)
    pit = (cdf_low + (cdf_high - cdf_low) * chunk.rng.random(cdf_low.shape))[:, 0]
    mass, y = (mass_up_to - mass_under).clip(0, 1), np.where(np.isinf(low), high, low)[:, 0]
    return Intervals(lower, upper, mass, below, above, found.mean(), y, pit, censored_mass[:, 0], k)


def _has_atoms(family: Family, found: object) -> bool:
    """Whether some outcomes have mass of their own. A user's family shows that only by its ties."""
    if family.built_in or not isinstance(found, Tabulated):
        return SUPPORTS[family.support].zeros
    return bool((found.values[:, 1:] == found.values[:, :-1]).any())


def _settle_close_calls(
    chunk: Chunk, pit: np.ndarray, ends: np.ndarray, below: np.ndarray, above: np.ndarray
) -> None:
    """Where simulation could put an outcome on either side of an end, ask the exact cdf."""
    levels, source = ends.ravel(), chunk.source
    margin = 3.5 * np.sqrt(levels * (1 - levels) / source.size)
    close = (np.abs(pit - levels) < margin).any(axis=1) & np.equal(*limits(chunk.rows))
    if source.size < 100 or not close.any():
        return
    try:
        cdf = chunk.cdf(close).mean(axis=0)[:, None]
    except ModelError:  # the family has no cdf, so the simulation stands
        return
    known = np.isfinite(cdf)
    below[close] = np.where(known, cdf < ends[0], below[close])
    above[close] = np.where(known, cdf > ends[1], above[close])
