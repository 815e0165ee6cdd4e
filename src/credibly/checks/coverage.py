"""Coverage: do the predictive intervals hold as many outcomes as they claim to?"""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy import fft, special

from credibly.checks.intervals import Intervals, intervals
from credibly.draws import tables
from credibly.errors import ModelError
from credibly.model.inference_data import draws_group
from credibly.model.joint.views import by_observed_outcome
from credibly.posterior.grouping import Grouping, grouping
from credibly.posterior.predictive import Predictive
from credibly.posterior.weights import are_counts, row_weights
from credibly.resources import Seed

BAND = (0.025, 0.975)
EXACT_BAND = 2**16  # the most uncertain observations whose distribution is worked out in full


class Covered(NamedTuple):
    """The coverage table, and the rows behind it."""

    table: pd.DataFrame
    predictive: Predictive
    intervals: Intervals
    groups: Grouping


@by_observed_outcome
def coverage(
    idata: xr.DataTree,
    prob: float | Iterable[float] = tables.PROB,
    data: object = None,
    loo: bool = False,
    by: object = None,
    seed: Seed = None,
    draws: int | None = None,
) -> pd.DataFrame:
    """How often the outcomes fall inside their own predictive intervals.

    Parameters
    ----------
    idata
        A fit, or prior draws.
    prob
        The intervals' probability, or several.
    data
        Held-out rows, with their outcomes. Without them or `loo`, coverage is in-sample.
    loo
        Judge each row as if it had been left out, by Pareto-smoothed importance sampling.
    by
        A row for each group: a column's name, a list of names, a Series or an array.
    draws
        Use at most this many of the fit's draws, which saves time on very many rows.

    Returns
    -------
    DataFrame
        `prob n covered expected below above width band_lower band_upper`, indexed by group if
        there is a `by`. `covered` is a share; judge it against `expected`, the predictive mass
        inside the intervals, and the band where chance puts it 95% of the time. `below` and
        `above` count the misses. `attrs["scope"]` says which rows were judged, and how.

    Examples
    --------
    >>> cr.coverage(idata, [0.5, 0.95], loo=True, by="mom_hs")
    """
    return covered(idata, prob, data, loo, by, seed, draws).table


def covered(
    idata: xr.DataTree,
    prob: float | Iterable[float],
    data: object,
    loo: bool,
    by: object,
    seed: Seed,
    draws: int | None = None,
) -> Covered:
    probs = list(prob) if np.iterable(prob) and not isinstance(prob, str) else [prob]
    if not probs:
        raise ModelError("prob is empty. Give at least one probability, such as 0.95.")
    scope = scope_of(idata, data, loo)
    predictive = Predictive(idata, data, response=True, seed=seed, draws=draws)
    weights, groups = row_weights(predictive.rows), grouping(predictive, by, data)
    predictive.warn_of_gaps(data)
    found = intervals(predictive, probs, loo)  # type: ignore[arg-type]
    table = _tabulated(found, probs, weights, groups.codes)
    if found.censored_mass.any() and scope != "prior":
        # Held-out rows share the fit's error, which adds at most this much variance (Cramér-Rao).
        added = 0 if data is None else table["n"] / predictive.model.rows.weights.sum()
        ratio = np.fmin(_variance_left(found, weights, groups.codes) * (1 + added), 1)
        for end in ("band_lower", "band_upper"):
            table[end] = table["expected"] + (table[end] - table["expected"]) * np.sqrt(ratio)
    if by is not None:
        table.index = groups.labels.repeat(len(probs))
    table.columns.name = table.attrs["scope"] = scope
    if loo:
        table.attrs["highest_pareto_k"] = float(np.fmax.reduce(found.pareto_k))
    return Covered(table, predictive, found, groups)


def scope_of(idata: xr.DataTree, data: object, loo: bool) -> str:
    prior = draws_group(idata) == "prior"
    if loo and (prior or data is not None):
        raise ModelError(
            "loo=True leaves out, in turn, the rows that a posterior was fitted to. Prior draws "
            "and rows in data= are already out of sample: remove loo=True."
        )
    if loo or prior:
        return "prior" if prior else "leave-one-out"
    return "in-sample" if data is None else "held-out"


def _totals(values: np.ndarray, weights: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The weighted sum of (rows, probabilities), for each group and probability in turn."""
    return np.column_stack([np.bincount(codes, own * weights) for own in values.T]).ravel()


def _tabulated(
    found: Intervals, probs: list, weights: np.ndarray, codes: np.ndarray
) -> pd.DataFrame:
    total = partial(_totals, weights=weights, codes=codes)
    n, below, above = total(np.ones_like(found.mass)), total(found.below), total(found.above)
    bands = np.stack([chance_bands(mass, weights, codes) for mass in found.mass.T], axis=1)
    with np.errstate(invalid="ignore"):
        columns = {
            "prob": np.resize(np.array(probs, dtype=float), len(n)),
            "n": _whole(n),
            "covered": (n - below - above) / n,
            "expected": total(found.mass) / n,
            "below": _whole(below),
            "above": _whole(above),
            "width": total(found.upper - found.lower) / n,
            "band_lower": bands[..., 0].ravel(),
            "band_upper": bands[..., 1].ravel(),
        }
    return tables.Table(columns)


def _variance_left(found: Intervals, weights: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The share of the variance of `covered` that censoring leaves.

    A censored row counts by its chance c of being covered, which takes E[c(1 - c)] from the
    variance (the law of total variance). That estimate can vanish among few rows, so the
    censored rows' own variance, which is known, is a floor under it.
    """
    total = partial(_totals, weights=weights if are_counts(weights) else weights**2, codes=codes)
    whole, missed = found.mass * (1 - found.mass), found.below + found.above
    lost, censored_mass = missed * (1 - missed), found.censored_mass[:, None]
    floor = total((whole - censored_mass * lost).clip(0) * (censored_mass > 0))
    with np.errstate(all="ignore"):
        return np.maximum(total(whole - lost), floor) / total(whole)


def _whole(counts: np.ndarray) -> np.ndarray:
    return counts.astype(np.int64) if are_counts(counts) else counts


def chance_bands(mass: np.ndarray, weights: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Where each group's share covered lies 95% of the time, if a row is covered with its `mass`.

    The count is Poisson-binomial. Its normal limit serves for fractional weights and large counts.
    """
    counted, total = are_counts(weights), np.bincount(codes, weights)
    sd = np.sqrt(np.bincount(codes, (weights if counted else weights**2) * mass * (1 - mass)))
    ends = np.bincount(codes, weights * mass)[:, None] + special.ndtri(BAND) * sd[:, None]
    unsure = (weights * (mass < 1 - 1e-12)).astype(int)
    sizes = np.bincount(codes, unsure).astype(int)
    widths = np.where(counted & (sizes <= EXACT_BAND), 2 ** np.frexp(sizes)[1], 0)
    order = np.argsort(codes, kind="stable")
    for width in np.unique(widths[widths > 0]):  # groups of like size are worked out together
        own, rows = widths == width, order[widths[codes[order]] == width]
        chances = np.zeros((own.sum(), width))
        chances[np.arange(width) < sizes[own, None]] = mass[rows].repeat(unsure[rows])
        cdf = _poisson_binomial(chances).cumsum(axis=1)
        ends[own] = (total - sizes)[own, None] + (cdf[..., None] < BAND).sum(axis=1)
    with np.errstate(invalid="ignore"):
        return (ends / total[:, None]).clip(0, 1)


def _poisson_binomial(chances: np.ndarray) -> np.ndarray:
    """For rows of 2^k chances, the product of (1 - p + p x), multiplied in pairs by the FFT."""
    factors = np.stack([1 - chances, chances], axis=-1)
    while factors.shape[1] > 1:
        spectra = fft.rfft(factors, 2 * factors.shape[2])
        factors = fft.irfft(spectra[:, ::2] * spectra[:, 1::2])
    return factors[:, 0]
