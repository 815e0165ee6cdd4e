"""Leave-future-out validation: refit to the past, and judge the forecasts by their horizon."""

from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from credibly import engines
from credibly.checks.cross_validation import refitted
from credibly.checks.intervals import intervals
from credibly.checks.refits import Failure, WithWarnings, model_to_refit
from credibly.design import Rows
from credibly.draws import tables
from credibly.errors import ModelError, check_count
from credibly.model import Spec
from credibly.model.joint.views import by_observed_outcome
from credibly.posterior.future import time_column
from credibly.posterior.leaving_out import log_densities
from credibly.posterior.masses import log_jacobian
from credibly.posterior.own_effects import as_new_groups
from credibly.posterior.predictive import Predictive
from credibly.posterior.weights import are_counts, observations
from credibly.regression import Model
from credibly.resources import Seed, generator

DRAWS = 500  # for each of a refit's two chains


class _Origin(NamedTuple):
    past: np.ndarray
    future: np.ndarray
    prob: float


@by_observed_outcome
def leave_future_out(
    idata: xr.DataTree,
    horizon: int = 1,
    origins: int = 20,
    time: str | None = None,
    prob: float = tables.PROB,
    executor: Executor | None = None,
    seed: Seed = 0,
) -> pd.DataFrame:
    """How well the model forecasts: refit it up to several times, and predict what came next.

    Parameters
    ----------
    idata
        A fit, with or without a term for its series.
    horizon
        How many times ahead to forecast. They are counted among the data's distinct times, and
        reach across at most the later half of them.
    origins
        At most this many refits, spread evenly over the later half of the times.
    time
        The column that orders the rows. By default, as in `forecast`.
    prob
        The probability of the forecasts' intervals.
    executor, seed
        Where the refits run, and their seed.

    Returns
    -------
    DataFrame
        A row for each horizon, with `n` forecasts. `log_score` is their mean log density, and `se`
        its standard error. `covered` is the share inside their intervals, beside the `expected`
        share and the intervals' mean `width`. `rmse` is that of the forecasts' means.
        `attrs` has the column of `time`, and the `origins` up to which the refits went.

    Examples
    --------
    >>> cr.leave_future_out(idata, horizon=12)
    """
    model, horizon = model_to_refit(idata, "leave_future_out"), check_count("horizon", horizon)
    tables.tails(prob)
    time = time_column(model, time)
    steps, times = pd.factorize(model.frame[time], sort=True)
    if len(times) < 3:
        raise ModelError(f"{time} has too few different values to forecast some from the others.")
    first, last = (len(times) - 1) // 2, len(times) - 1 - horizon
    last = last if last >= first else len(times) - 2
    ends = np.unique(np.rint(np.linspace(last, first, check_count("origins", origins)))).astype(int)
    jobs = [
        _Origin(np.flatnonzero(steps <= end), np.flatnonzero(_within(steps - end, horizon)), prob)
        for end in ends
    ]
    source, parts = Predictive(idata), []
    counts = observations(model.rows.weights)
    jacobian = log_jacobian(source) / np.where(counts, counts, 1)
    for end, job, found in zip(
        ends, jobs, refitted(_forecast, model, jobs, executor, seed), strict=True
    ):
        if isinstance(found, Failure):
            raise ModelError(f"The fit to the rows up to {times[end]} failed. {found.message}")
        found["log_score"] += jacobian[job.future]
        parts.append(found.assign(n=counts[job.future], horizon=steps[job.future] - end))
    table = pd.concat(parts).groupby("horizon").apply(_summarised)
    table.attrs |= {"prob": prob, "time": time, "origins": times[ends].tolist()}
    return table.astype({"n": int}) if are_counts(counts) else table


def _within(ahead: np.ndarray, horizon: int) -> np.ndarray:
    return (ahead > 0) & (ahead <= horizon)


def _forecast(shared: tuple[Spec, Rows], origin: _Origin, seed: int) -> WithWarnings[pd.DataFrame]:
    (spec, rows), rng = shared, generator(seed)
    past = rows.take(origin.past)
    result = engines.sample(spec, past, draws=DRAWS, chains=2, seed=rng)
    future = as_new_groups(spec, rows.take(origin.future), past, most=0)
    model = Model.of(spec, pd.DataFrame(index=range(len(future))), future)
    source = Predictive.of(model, result.report(spec.parameters), seed=rng, fitted=past)
    found = intervals(source, [origin.prob])
    columns = {
        "log_score": log_densities(source, are_counts(rows.weights))[0],
        "covered": 1 - (found.below + found.above)[:, 0],
        "expected": found.mass[:, 0],
        "width": (found.upper - found.lower)[:, 0],
        "squares": np.square(found.y - found.mean),
    }
    return pd.DataFrame(columns), list(result.warnings)


def _summarised(rows: pd.DataFrame) -> pd.Series:
    n = rows["n"].sum()
    means = rows.mul(rows["n"], axis=0).sum() / n
    spread = np.square(rows["log_score"] - means["log_score"]) @ rows["n"]
    error = np.sqrt(spread / (n * (n - 1))) if n > 1 else np.nan
    scores = {"n": n, "log_score": means["log_score"], "se": error}
    return pd.Series(
        scores | dict(means[["covered", "expected", "width"]]) | {"rmse": means["squares"] ** 0.5}
    )
