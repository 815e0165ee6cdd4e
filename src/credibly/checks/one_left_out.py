"""A row's density given others, by refitting.

That density is the ratio of two posteriors' normalising constants: with the row, and without it.
Its plain average over the second's draws misses the tail where an outlier is likely, so the two
sets of draws are bridged. If they lie too far apart, fits with part of the row's weight go between
them (Gelman and Meng 1998).
"""

from itertools import pairwise

import numpy as np

from credibly import engines
from credibly.checks.refits import WithWarnings, reweighted
from credibly.design import Rows
from credibly.inference.importance.bridge import Evidence, ratio
from credibly.model import Spec
from credibly.posterior.weights import observations
from credibly.resources import generator

PRECISION = 0.15  # the Monte Carlo error that is aimed for, in the log density
MOST_FITS = 12


def without_row(
    shared: tuple[Spec, Rows], job: tuple[int, np.ndarray], seed: int
) -> WithWarnings[Evidence]:
    """The job is a row, and the log likelihood of one of its observations under the whole fit."""
    (spec, rows), (row, under_whole) = shared, job
    others = rows.weights - _weight_of_one(rows, row) * (np.arange(len(rows)) == row)
    return given_others(spec, rows, row, others, {1.0: under_whole}, generator(seed))


def _weight_of_one(rows: Rows, row: int) -> float:
    return rows.weights[row] / observations(rows.weights)[row]


def given_others(
    spec: Spec,
    rows: Rows,
    row: int,
    others: np.ndarray,
    known: dict[float, np.ndarray],
    rng: np.random.Generator,
) -> WithWarnings[Evidence]:
    """The log density of one of a row's observations, given the rows at the weights `others`.

    `known` has draws of its log likelihood under a fit that adds none of it (0) or all of it (1).
    """
    one, messages = _weight_of_one(rows, row), list[str]()

    def fitted(share: float) -> np.ndarray:
        weights = others.copy()
        weights[row] += share * one
        result = engines.sample(spec, reweighted(rows, weights), seed=rng)
        messages.extend(result.warnings)
        inputs = spec.row_inputs(result.report(spec.parameters), rows.take(np.array([row])))
        return one * spec.likelihood.logp(inputs)[:, 0]

    under = {share: known[share] if share in known else fitted(share) for share in (0.0, 1.0)}
    while True:
        spans = list(pairwise(sorted(under)))
        with np.errstate(all="ignore"):  # fits that do not overlap give no number
            steps = [ratio((b - a) * under[b], (b - a) * under[a]) for a, b in spans]
        logs, errors = np.nan_to_num(steps, nan=np.inf).T
        if np.linalg.norm(errors) < PRECISION or len(under) > MOST_FITS:
            return Evidence(logs.sum(), float(np.linalg.norm(errors))), messages
        low, high = spans[errors.argmax()]
        share = np.sqrt(low * high) or high / 10
        under[share] = fitted(share)
