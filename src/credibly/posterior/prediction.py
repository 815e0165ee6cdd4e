"""Predictions: as a table, or as draws in the groups that ArviZ reads."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from credibly.draws import tables
from credibly.draws.moments import mean_and_sd
from credibly.errors import ModelError
from credibly.model import ROW
from credibly.model.inference_data import (
    draws_dataset,
    draws_group,
    is_average,
    is_pooled,
    observed_name,
    specification,
)
from credibly.model.joint.views import by_outcome, or_jointly
from credibly.posterior import joint_likelihood, joint_prediction, ratings
from credibly.posterior.answers import draw_labels, labelled, plain
from credibly.posterior.distributions import Tabulated, distribution
from credibly.posterior.masses import log_jacobian
from credibly.posterior.measures import KINDS, Measure, measure_of, with_stand_ins
from credibly.posterior.predictive import Chunk, Predictive
from credibly.resources import Seed, check_memory

CATEGORY = "category"


@by_outcome
def predict(
    idata: xr.DataTree,
    data: object = None,
    kind: str = "response",
    groups: str = "fitted",
    prob: float = tables.PROB,
    seed: Seed = None,
    draws: int | None = None,
    *,
    parameter: str | None = None,
    summary: bool = True,
) -> Any:
    """Predict each row, with an interval.

    Parameters
    ----------
    idata
        A fit, or prior draws.
    data
        New rows, with the columns that the prediction depends on. Without them, the fitted ones.
    kind
        `"response"` is a new outcome, `"mean"` is E[y], `"median"` is the outcome's median,
        `"linear"` is the main linear predictor, on the link scale, and `"rate"` is the mean for
        each unit of an offset's exposure.
    groups
        `"fitted"` uses each known group's effects, and draws those of a new group from the
        population. `"zero"` is the typical group. `"marginal"` averages over the population.
    prob
        The probability inside `lower` and `upper`.
    draws
        Use at most this many of the fit's draws, which saves time on very many rows.
    parameter
        Predict this parameter of the family or of a non-linear formula, on its own scale.
    summary
        If false, give the draws: a DataArray with `chain`, `draw`, `row` and any `category`.

    Returns
    -------
    DataFrame
        `mean sd lower upper median` on the data's own index, with NaN where a predictor is missing,
        and for a mean or sd that a few draws rule. For an ordered or categorical outcome,
        `"response"` and `"mean"` give the probability of each category, and the index gains a last
        level, `category`. An ordered outcome's `"median"` is one of its categories.

    Examples
    --------
    >>> cr.predict(idata, {"mom_iq": [80, 120]}, kind="mean")
    """
    tables.tails(prob)
    measure = measure_of(idata, kind, parameter, ("response", *KINDS))
    if measure.kind == "response" and specification(idata).likelihood.levels:
        measure = Measure("mean")
    data = with_stand_ins(idata, data, measure)
    predictive = Predictive(idata, data, groups=groups, seed=seed, draws=draws)
    labels, rating = measure.labels(predictive), measure.is_rating(predictive.spec)
    categories, index = [] if labels is None else list(labels), predictive.index
    bounded = measure.is_bounded(predictive)
    if not summary:
        coords = {ROW: plain(index)} | ({} if labels is None else {CATEGORY: plain(labels)})
        array = _every_draw(predictive, measure.draws, "summary=True", len(categories))
        name = parameter or predictive.spec.design.response.name
        return labelled(idata, array, coords, name, measure.note, bounded)

    def describe(chunk: Chunk) -> np.ndarray:
        if measure.kind == "response":
            return _outcome_moments(chunk, prob)
        found = tables.moments(measure.draws(chunk), prob, rating, bounded)
        return found.reshape(len(chunk.rows), -1)

    found = predictive.stack(describe).reshape(-1, max(len(categories), 1) * len(tables.COLUMNS))
    if categories:
        index = tables.crossed(index, pd.CategoricalIndex(categories, categories, name=CATEGORY))
    found = predictive.expand(found).reshape(-1, len(tables.COLUMNS))
    table = tables.of_moments(found, index, prob).rename_axis(columns=measure.note or None)
    return ratings.labelled(predictive.spec, table) if rating else table


def _outcome_moments(chunk: Chunk, prob: float) -> np.ndarray:
    """A new outcome's `tables.COLUMNS`, simulating only what has no closed form."""
    likelihood, found = chunk.source.spec.likelihood, distribution(chunk)
    simulated = isinstance(found, Tabulated) and found.weights is None
    points = found.quantiles(np.array([*tables.tails(prob), 0.5]), likelihood.discrete)
    with np.errstate(all="ignore"):
        mean, sd = found.mean_and_sd()
        if simulated and chunk.source.has_closed_mean:
            mean, between = mean_and_sd(
                chunk.draws("mean").T, None, chunk.source.is_bounded("mean")
            )
            if (
                likelihood.discrete
            ):  # counts have an sd in each draw, so only their means can lack one
                sd = np.where(np.isnan(between), sd, found.sd())
    return np.column_stack([mean, np.where(np.isnan(mean), np.nan, sd), points])


@or_jointly(joint_prediction.posterior_predictive, needs_part=True)
def posterior_predictive(
    idata: xr.DataTree,
    data: object = None,
    kind: str = "response",
    groups: str = "fitted",
    seed: Seed = None,
) -> xr.DataTree:
    """A copy of the fit with a prediction for every draw and row. The arguments are `predict`'s.

    The new group is `posterior_predictive`, or `predictions` for new data, or `prior_predictive`
    for prior draws. Its `row` counts the rows from zero. Categories are coded 0, 1, ..., but
    a median of numbered ones is that number. Outcomes are not censored. The copy shares the fit's
    own arrays.

    Examples
    --------
    >>> az.plot_ppc_dist(cr.posterior_predictive(idata, seed=1))
    """
    predictive = Predictive(
        idata, with_stand_ins(idata, data, Measure(kind)), groups=groups, seed=seed
    )
    whole = kind == "response" and predictive.spec.likelihood.discrete
    dataset = _filled(
        idata,
        predictive,
        lambda chunk: chunk.draws(kind),
        "cr.predict",
        predictive.categories(kind),
        np.int64 if whole and predictive.complete.all() else float,
    )
    name = f"{draws_group(idata)}_predictive" if data is None else "predictions"
    return _with_groups(idata, {name: dataset.assign_attrs(kind=kind, groups=groups)})


@or_jointly(joint_likelihood.log_likelihood)
def log_likelihood(idata: xr.DataTree, data: object = None, seed: Seed = None) -> xr.DataTree:
    """A copy of the fit with `log_likelihood` and `log_prior`, as ArviZ's functions need them.

    The density of a transformed outcome, such as `log(y)`, is that of the column `y`.

    Parameters
    ----------
    idata
        A fit. An average or a pooled fit has no single prior, so it gets no `log_prior`.
    data
        Other rows to score, with their outcomes. Weights multiply a row's log likelihood.
    seed
        For the effects of new groups.

    Examples
    --------
    >>> az.loo(cr.log_likelihood(idata))
    """
    predictive = Predictive(idata, data, response=True, seed=seed)
    jacobian = log_jacobian(predictive)
    scores = _filled(idata, predictive, lambda c: c.weighted_logp() + jacobian[c.part], "cr.loo")
    groups = {"log_likelihood": scores}
    if not (is_average(idata) or is_pooled(idata)):
        parameters = predictive.spec.parameters
        densities = parameters.log_prior(predictive.values)
        dataset = draws_dataset(parameters.variables, densities, predictive.shape[0])
        groups["log_prior"] = dataset.assign_coords(draw_labels(idata))
    return _with_groups(idata, groups)


def _filled(
    idata: xr.DataTree,
    predictive: Predictive,
    function: Callable[[Chunk], np.ndarray],
    instead: str,
    categories: tuple[str, ...] | None = None,
    dtype: type = float,
) -> xr.Dataset:
    """A group with the function's value for every draw and row, and NaN on incomplete rows."""
    coords = {**draw_labels(idata), ROW: np.arange(len(predictive.index))}
    name = observed_name(predictive.spec)
    if categories:
        coords[CATEGORY + "_dim" * (name == CATEGORY)] = np.array(categories, dtype=object)
    array = _every_draw(predictive, function, instead, len(categories or ()), dtype)
    variables = {name: (tuple(coords), array.reshape(*map(len, coords.values())))}
    return xr.Dataset(variables, coords, {"sample_dims": ["chain", "draw"]})


def _every_draw(
    predictive: Predictive,
    function: Callable[[Chunk], np.ndarray],
    instead: str,
    categories: int,
    dtype: type = float,
) -> np.ndarray:
    """(draws, rows) or (draws, rows, categories), with NaN on incomplete rows."""
    shape = predictive.size, len(predictive.index), *([categories] if categories else [])
    check_memory(
        int(np.prod(shape)),
        f"{predictive.size:,} draws for each of {len(predictive.index):,} rows",
        f"Use {instead}, which works in blocks, or thin the fit: idata.isel(draw=slice(0, 25)).",
    )
    array: np.ndarray = np.empty(shape, dtype)
    if not predictive.complete.all():
        array[:, ~predictive.complete] = np.nan
    places = np.flatnonzero(predictive.complete)

    def fill(chunk: Chunk) -> None:
        found = function(chunk)
        if dtype is not float and not np.isfinite(found).all():
            raise ModelError("Some simulated counts overflow. Give the model tighter priors.")
        array[:, places[chunk.part]] = found

    predictive.map(fill)
    return array


def _with_groups(idata: xr.DataTree, groups: dict[str, xr.Dataset]) -> xr.DataTree:
    copy = idata.copy(deep=False)
    for name, dataset in groups.items():
        copy[name] = xr.DataTree(dataset)
    return copy
