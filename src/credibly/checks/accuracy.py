"""How well a fit predicts rows that it has not seen, by the usual scores."""

from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from credibly.draws import psis, tables
from credibly.errors import ModelError, check_count, warn
from credibly.model.inference_data import draws_group
from credibly.model.joint.views import by_observed_outcome
from credibly.posterior.chunks import Chunk, Source
from credibly.posterior.distributions import Tabulated, distribution
from credibly.posterior.leaving_out import log_mean
from credibly.posterior.linear_predictor import bar_terms
from credibly.posterior.masses import log_jacobian
from credibly.posterior.predictive import Predictive
from credibly.posterior.weights import are_counts, row_weights
from credibly.resources import Seed

WORK = 2**24  # draws × rows, past which a fit with few parameters uses fewer draws
LEAST_DRAWS = 200
SHORT_TAIL = 3  # the ratio of the largest weight to their mean, below which none needs smoothing


@by_observed_outcome
def score(
    idata: xr.DataTree,
    data: object = None,
    groups: str = "fitted",
    seed: Seed = None,
    draws: int | None = None,
) -> pd.DataFrame:
    """Scores of the predictions for new rows, or for each fitted row as if it had been left out.

    Parameters
    ----------
    idata
        A fit or an average.
    data
        Held-out rows, with their outcomes. Without them, each fitted row is left out in turn, by
        Pareto-smoothed importance sampling.
    groups
        For held-out rows, as in `predict`.
    draws
        Use at most this many of the fit's draws. By default a large table uses fewer than all.

    Returns
    -------
    DataFrame
        `value`, an average over the rows, and its standard error `se`. The rows are `rmse`, `mae`,
        `log_score` and `crps`; or `auc`, `brier` and `log_score` for a binary outcome. Categories
        have no `auc`, and censored outcomes only a `log_score`. Higher is better for `log_score`
        and `auc`, and lower for the rest.

    Examples
    --------
    >>> cr.score(idata, test_rows)
    """
    loo = data is None
    if loo and (draws_group(idata) != "posterior" or groups != "fitted"):
        raise ModelError(
            "Leaving rows out needs a posterior, with groups='fitted'. Pass other rows as data=, "
            "or hold out whole groups with cr.kfold(idata, by=...)."
        )
    source = Predictive(idata, data, groups=groups, response=True, seed=seed)
    weights = row_weights(source.rows)
    source.warn_of_gaps(data)
    kept = _enough_draws(source) if draws is None else check_count("draws", draws)
    if kept < source.size:
        source = Predictive(idata, data, groups=groups, response=True, seed=seed, draws=kept)
    if loo:
        psis.check_draws(source.size, "Leaving rows out")
    judge = partial(_judged, loo=loo, counted=are_counts(weights))
    k, log, *rest = (source.as_left_out() if loo else source).stack(judge, "Scoring").T
    _warn_if_unreliable(k[weights > 0], source.size)
    # A row with a fractional weight is scored whole, so its log density has that weight in it.
    log = np.divide(log, 1 if are_counts(weights) else weights, out=log, where=weights > 0)
    jacobian = np.divide(log_jacobian(source), weights, out=np.zeros(len(log)), where=weights > 0)
    found = _scores(source, weights, log + jacobian, rest)
    table = tables.Table(found.values(), list(found), ["value", "se"])
    table.attrs["scope"] = "leave-one-out" if loo else "held-out"
    errors = f"; errors in {source.spec.design.response.name}" * bool(jacobian.any())
    return table.rename_axis(columns=table.attrs["scope"] + errors)


def _enough_draws(source: Predictive) -> int:
    """Few draws bias a row's log score by about its share of the parameters, over the draws."""
    count = sum(value[0].size for value in source.values.values())
    few = 100 * count < len(source.rows) and not bar_terms(source.spec)
    return max(LEAST_DRAWS if few else 5 * LEAST_DRAWS, WORK // len(source.rows))


def _judged(chunk: Chunk, loo: bool, counted: bool) -> np.ndarray:
    """For each row: Pareto's k, the log density, then the mean and the CRPS or the Brier score."""
    logs = (chunk.logp_left_out(counted) if loo else chunk.weighted_logp(counted)).T
    weights, k = _weights_without(logs) if loo else (None, np.zeros(len(logs)))
    with np.errstate(divide="ignore"):
        log = log_mean(logs if weights is None else logs + np.log(weights * logs.shape[1]))[0]
    spec, y = chunk.source.spec, np.asarray(chunk.rows.y)
    if _is_censored(chunk.source):
        return np.column_stack([k, log])
    found = distribution(chunk, weights)
    if spec.likelihood.levels:
        assert isinstance(found, Tabulated)
        misses = found.weights - (found.values == y[:, None])
        return np.column_stack([k, log, (misses**2).sum(axis=1), found.crps(y)])
    mean = found.mean()
    if spec.family.support == "binary":
        return np.column_stack([k, log, mean])
    if chunk.source.has_closed_mean and not chunk.source.normal_scale:
        means = chunk.draws("mean").T
        mean = means.mean(axis=1) if weights is None else np.vecdot(means, weights)
    return np.column_stack([k, log, mean, found.crps(y)])


def _weights_without(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`psis.weights_without`, which is spared the rows that hardly move the fit."""
    with np.errstate(invalid="ignore"):
        weights = np.exp(logs.min(axis=1, keepdims=True) - logs)
    totals, k = weights.sum(axis=1), np.zeros(len(logs))
    weights /= totals[:, None]
    if (long := ~(SHORT_TAIL * totals > logs.shape[1])).any():
        weights[long], k[long] = psis.weights_without(logs[long], psis.tail_length(logs.shape[1]))
    return weights, k


def _is_censored(source: Source) -> bool:
    return source.spec.likelihood.censored and bool(source.rows.data["cens"].any())


def _warn_if_unreliable(k: np.ndarray, draws: int) -> None:
    limit = psis.good_k(max(draws, psis.LEAST_DRAWS))
    if bad := int((k > limit).sum()):
        warn(
            f"Leaving out is unreliable, and likely too kind, for {bad:,} of {len(k):,} rows: "
            f"their Pareto k is above {limit:.2f}. Hold rows out and pass them as data=, or use "
            "cr.loo, which refits."
        )


def _scores(
    source: Predictive, weights: np.ndarray, log: np.ndarray, rest: list[np.ndarray]
) -> dict[str, tuple[float, float]]:
    kept = weights > 0
    y, log, weights = np.asarray(source.rows.y)[kept], log[kept], weights[kept]
    rest, average = [values[kept] for values in rest], partial(_average, weights=weights)
    if not rest:
        return {"log_score": average(log)}
    if source.spec.likelihood.levels:
        ordered = {"crps": average(rest[1])} if source.spec.family.support == "ordered" else {}
        return {"brier": average(rest[0]), "log_score": average(log), **ordered}
    errors = y - rest[0]
    square, error = average(errors**2)
    if source.spec.family.support == "binary":
        auc = _auc(rest[0], y == 1, weights)
        return {"auc": auc, "brier": (square, error), "log_score": average(log)}
    return {
        "rmse": (square**0.5, error / (2 * square**0.5) if square else 0.0),  # the delta method
        "mae": average(abs(errors)),
        "log_score": average(log),
        "crps": average(rest[1]),
    }


def _average(values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """With its standard error. A whole weight is that many observations, and others are one."""
    total, counted = weights.sum(), are_counts(weights)
    mean, count = weights @ values / total, total if counted else len(weights)
    with np.errstate(all="ignore"):
        squares = (weights if counted else weights**2) @ (values - mean) ** 2
        return mean, np.sqrt(squares * count / np.float64(count - 1)) / total


def _auc(chances: np.ndarray, events: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """The chance that an event outranks a non-event, and its error (DeLong and others 1988)."""
    if events.all() or not events.any():
        return np.nan, np.nan
    ranks = np.unique(chances.round(12), return_inverse=True)[1]

    def outranked(rows: np.ndarray) -> tuple[float, float]:
        """The share of the other class that lies below each of these rows. Ties count a half."""
        others = np.bincount(ranks, weights * ~rows)
        return _average(((others.cumsum() - others / 2) / others.sum())[ranks[rows]], weights[rows])

    (auc, first), (_, second) = outranked(events), outranked(~events)
    return auc, np.hypot(first, second)
