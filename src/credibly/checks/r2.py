"""The share of the outcome's variance that a model explains."""

from functools import partial
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from credibly.draws import tables
from credibly.errors import ModelError
from credibly.families.family import TRIALS
from credibly.model.joint.views import by_observed_outcome
from credibly.posterior.chunks import Chunk
from credibly.posterior.grouping import distinct
from credibly.posterior.predictive import Predictive
from credibly.posterior.row_averages import is_matrix_product
from credibly.posterior.weights import trial_weights
from credibly.resources import Seed, slices


@by_observed_outcome
def r2(
    idata: xr.DataTree,
    groups: str = "fitted",
    prob: float = tables.PROB,
    seed: Seed = None,
    *,
    data: object = None,
) -> pd.DataFrame:
    """Bayesian R²: in each draw, var(fitted) / (var(fitted) + var(residual)).

    This is the residual form of Gelman and others (2019). An ordered or categorical outcome sums
    both variances over its categories' indicators. Successes out of trials count as that many rows
    of ones and zeros.

    Parameters
    ----------
    groups
        `"fitted"` counts the group effects as explained; `"zero"` and `"marginal"` do not.
    data
        Held-out rows, with their outcomes.

    Returns
    -------
    DataFrame
        One row, `r2`, with `mean sd lower upper median`. That ratio is never negative, however bad
        the predictions, so held-out rows also get `held_out`: one minus the mean squared error of
        the posterior mean's predictions, over the outcome's variance.

    Examples
    --------
    >>> cr.r2(idata)
    """
    tables.tails(prob)
    if not isinstance(groups, str):
        raise ModelError("Give held-out rows by their keyword: cr.r2(idata, data=rows).")
    source = Predictive(idata, data, groups=groups, response=True, seed=seed)
    source.given = "nothing"  # what neighbouring rows' errors tell is not explained
    source.warn_of_gaps(data)
    if np.any(source.rows.data.get("cens", 0)):
        raise ModelError("R² needs every outcome, but some are censored. Compare by cr.loo.")
    likelihood, y = source.spec.likelihood, np.asarray(source.rows.y)
    weights, within = trial_weights(source.rows), np.zeros(len(y))
    if TRIALS in source.rows.data:
        y = y / source.rows.data[TRIALS].clip(1)
        within = y * (1 - y)  # the variance among one row's ones and zeros
    if len(np.unique(y[weights > 0])) < 2 and not weights @ within:
        raise ModelError("There are no rows that differ, and so no variance to explain.")
    shares = weights / weights.sum()
    outcomes = np.eye(likelihood.levels)[y.astype(int)] if likelihood.levels else y[:, None]
    centre = shares @ outcomes
    scale = source.normal_scale
    if scale and scale.name == "identity" and is_matrix_product(source.spec, source.rows):
        explained, covariance = _linear(source, shares, y - centre)
    else:
        explained, covariance = _row_by_row(source, shares, outcomes - centre, centre)
    total = (shares @ (outcomes - centre) ** 2).sum() + shares @ within
    explained, left = explained.clip(0), (total - 2 * covariance + explained).clip(0)
    table = tables.describe(explained / (explained + left), ["r2"], prob, bounded=True)
    if data is None:
        return table
    means = source.stack(lambda chunk: np.atleast_3d(_fitted(chunk)).mean(axis=0))
    error = (shares @ (outcomes - means) ** 2).sum() + shares @ within
    return tables.median_last(table.assign(held_out=1 - error / total))


def _fitted(chunk: Chunk) -> np.ndarray:
    means = chunk.draws("mean")
    return means / chunk.rows.data[TRIALS].clip(1) if TRIALS in chunk.rows.data else means


def _row_by_row(
    source: Predictive, shares: np.ndarray, deviations: np.ndarray, centre: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each draw's variance of the fitted values, and their covariance with the outcome."""
    places, kept = distinct(source.frame[source.complete])
    shares, moments = np.bincount(places, shares), np.zeros((3, source.size, len(centre)))

    def sums(own: np.ndarray, deviations: np.ndarray, chunk: Chunk) -> np.ndarray:
        weights, means = own[chunk.part], np.atleast_3d(_fitted(chunk))
        found = np.empty_like(moments)
        for level, products in enumerate(weights * deviations[chunk.part].T):
            fitted = means[..., level] - centre[level]  # keeps the squares small
            found[..., level] = fitted @ weights, fitted**2 @ weights, fitted @ products
        return found

    for batch in slices(len(kept), 1, 2**12):
        rows = kept[batch]
        moments += sum(source.take(rows).map(partial(sums, shares[batch], deviations[rows])))
    means, squares, products = moments
    return (squares - means**2).sum(axis=1), products.sum(axis=1)


def _linear(
    source: Predictive, shares: np.ndarray, deviations: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The same where the fitted values are A b: their mean square is b' (A' W A) b."""
    # Centring the dense columns keeps the squares small.
    pairs = [(product.matrix, product.draws) for product in source.products()]
    parts = [(A if sparse.issparse(A) else A - shares @ A, b) for A, b in pairs]
    weights = sparse.diags_array(shares)
    sums = np.stack([shares, shares * deviations])
    mean, covariance = np.sum([sums @ columns @ draws.T for columns, draws in parts], axis=0)
    explained = -(mean**2)
    for (left, a), (right, b) in combinations_with_replacement(parts, 2):
        products = left.T @ (weights @ right) * (1 if left is right else 2)
        for some in slices(source.size, a.shape[1] + b.shape[1], 2**19):
            explained[some] += np.vecdot(a[some], (products @ b[some].T).T)
    return explained, covariance
