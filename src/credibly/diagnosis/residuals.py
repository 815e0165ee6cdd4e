"""Residuals that mean the same in every family: quantile residuals, and scores."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, ndtri_exp

from credibly.checks.censoring import censored_like, limits
from credibly.design import Rows
from credibly.errors import ModelError
from credibly.families.likelihood import Likelihood
from credibly.families.supports import SUPPORTS
from credibly.posterior.chunks import Chunk
from credibly.posterior.linear_predictor import Arrays
from credibly.posterior.predictive import Predictive

FURTHEST = 8.0  # sds, beyond which a CDF is mostly rounding
RANKED_AMONG = 200  # simulations that stand in for a CDF
RANKED_DRAWS = 12
INFORMATION_SETS = 24  # simulated data sets that give each row's information
STEP = 0.25  # of the linear predictor, in its noise sds, over which curvature is measured


class Quantiles(NamedTuple):
    """Each outcome's place in its distribution, as a normal score (Dunn and Smyth 1996).

    Under any one posterior draw of a right model these are independent standard normals, whatever
    the family, the groups and the censoring (Johnson 2007).
    """

    draws: np.ndarray  # (draws, rows), randomised within a count's step or a censored range
    mildest: np.ndarray  # (rows,): the mean score at the end of that step which is nearer zero
    zero: np.ndarray  # (draws, rows): the chance of an outcome of zero or less


def quantile_residuals(predictive: Predictive) -> Quantiles:
    """From the family's CDF, or from ranks among simulations if it has none."""
    try:
        parts = predictive.map(lambda chunk: _quantiles(chunk, _exact), "Residuals")
    except ModelError:
        few = predictive.thinned(RANKED_DRAWS)
        parts = few.map(lambda chunk: _quantiles(chunk, _ranked), "Residuals")
    return Quantiles(*(np.concatenate(own, axis=-1) for own in zip(*parts, strict=True)))


def _quantiles(chunk: Chunk, log_cdfs: Callable[[Chunk, list], list[np.ndarray]]) -> Quantiles:
    spec, (low, high) = chunk.source.spec, limits(chunk.rows)
    likelihood, family = spec.likelihood, spec.family
    if likelihood.discrete:
        low = low - 1
    elif not (family.built_in and not SUPPORTS[family.support].zeros):  # it may have atoms
        low = low - 1e-10 * np.abs(low) - 1e-300
    zeros = SUPPORTS[family.support].zeros
    with np.errstate(all="ignore"):
        below, upto, *zero = log_cdfs(chunk, [low, high, *[np.zeros(len(low))] * zeros])
        ends = [np.nan_to_num(ndtri_exp(own)).clip(-FURTHEST, FURTHEST) for own in (below, upto)]
        scores = ends[0]
        if below is not upto:
            start = np.exp(below)
            drawn = ndtri(start + (np.exp(upto) - start) * chunk.rng.random(start.shape))
            scores = np.nan_to_num(drawn).clip(*ends)
    mildest = np.clip(0, ends[0].mean(axis=0), ends[1].mean(axis=0))
    return Quantiles(scores, mildest, np.exp(zero[0]) if zeros else scores[:0])


def _exact(chunk: Chunk, places: list[np.ndarray]) -> list[np.ndarray]:
    likelihood = chunk.source.spec.likelihood

    def log_cdf(y: np.ndarray) -> np.ndarray:
        if likelihood.levels:
            chances = chunk.draws("mean")
            return np.log(
                (chances * (np.arange(likelihood.levels) <= y[:, None])).sum(-1).clip(max=1)
            )
        assert chunk.rows.y is not None
        outside = np.isinf(y) | (y < SUPPORTS[likelihood.family.support].ends[0])
        found = likelihood.logcdf(chunk.inputs | {"y": np.where(outside, chunk.rows.y, y)[None]})
        return np.where(outside, np.where(y > 0, 0, -np.inf), np.minimum(found, 0))

    first = log_cdf(places[0])
    return [first, *(first if np.array_equal(y, places[0]) else log_cdf(y) for y in places[1:])]


def _ranked(chunk: Chunk, places: list[np.ndarray]) -> list[np.ndarray]:
    """The outcome is one of the set, so its rank spans a step and is exactly uniform."""
    counts = [np.zeros((chunk.source.size, len(chunk.rows))) for _ in places]
    for _ in range(RANKED_AMONG):
        simulated = chunk.draws()
        for count, y in zip(counts, places, strict=True):
            count += simulated <= y
    steps = [0, 1, 0.5][: len(places)]
    return [np.log((own + k) / (RANKED_AMONG + 1)) for own, k in zip(counts, steps, strict=True)]


def central_inputs(predictive: Predictive) -> dict[str, np.ndarray]:
    """The likelihood's inputs, as one draw: predictors' means, and other parameters' medians."""
    slots = predictive.spec.likelihood.slots

    def central(chunk: Chunk) -> dict[str, np.ndarray]:
        return {
            name: np.broadcast_to((np.mean if name in slots else np.median)(v, 0), len(chunk.rows))
            for name, v in chunk.inputs.items()
        }

    parts = predictive.map(central, "Residuals")
    found = {name: np.concatenate([own[name] for own in parts])[None] for name in parts[0]}
    shared = [name for name in predictive.spec.likelihood.scalars if not np.ptp(found[name])]
    return found | {name: found[name][:, :1] for name in shared}


def scores(
    likelihood: Likelihood, inputs: Arrays, rows: Rows, slot: str, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's derivative of the log likelihood in one linear predictor, and its variance.

    The variance is the mean squared score of simulated outcomes, or their mean curvature
    (Bartlett's identity), whichever is less noisy. For most families the curvature has no noise.
    """

    def score(own: Rows, shift: float = 0.0) -> np.ndarray:
        values = {**inputs, slot: inputs[slot] + shift} | likelihood.row_values(own.y, own.data)
        with np.errstate(all="ignore"):
            found = likelihood.gradient(values)[1 + likelihood.slots.index(slot)][0]
        return np.where(np.isfinite(found), found, 0)

    def simulated() -> Rows:
        observed = {name: own[0] for name, own in likelihood.observe(inputs, rng).items()}
        y = observed.pop("y")
        if likelihood.censored:
            return censored_like(rows, y, likelihood.discrete, rng)
        return replace(rows, y=y, data=rows.data | observed)

    def bend(own: Rows) -> np.ndarray:
        return (score(own, -step) - score(own, step)) / (2 * step)

    seen = score(rows)
    try:
        sets = [simulated() for _ in range(2)]
    except ModelError:  # the family cannot simulate
        return seen, np.full(len(seen), np.mean(seen**2) + 1e-300)
    size = np.mean([score(own) ** 2 for own in sets])
    step = STEP / np.sqrt(max(size, 1 if likelihood.discrete else 1e-300))
    first, second = map(bend, sets)
    if first.mean() > 0 and np.allclose(first, second, rtol=1e-6, atol=0):
        return seen, np.maximum(first, 1e-8 * first.mean())
    more = (simulated() for _ in range(INFORMATION_SETS))
    squares, bends = np.stack([(score(own) ** 2, bend(own)) for own in more], axis=1)
    best = min((own for own in (bends, squares) if own.mean() > 0), key=_noise, default=squares)
    floor = np.maximum(np.abs(best).mean(axis=0) / 4, 1e-8 * best.mean() + 1e-300)
    return seen, np.maximum(best.mean(axis=0), floor)


def _noise(estimates: np.ndarray) -> float:
    return float(estimates.std(axis=0).mean() / estimates.mean())
