"""Answers on the outcome's own scale: effects, contrasts and poststratification."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from credibly.draws import tables
from credibly.errors import ModelError, check_count, rows_at_fault, warn
from credibly.families.family import TRIALS
from credibly.model.inference_data import draws_group
from credibly.model.joint.views import by_outcome
from credibly.posterior.answers import Answer
from credibly.posterior.captions import answer, crossed, presented
from credibly.posterior.contrasts import contrasted, contrasts
from credibly.posterior.grouping import Names, names_in, split
from credibly.posterior.measures import Measure, measure_of, with_stand_ins
from credibly.posterior.predictive import Predictive
from credibly.posterior.row_averages import Averager, shares_of
from credibly.posterior.scenarios import QUARTILES, Scenarios, scenarios
from credibly.posterior.targets import count_new_groups, sized_cells
from credibly.resources import Seed


@by_outcome
def effects(
    idata: xr.DataTree,
    term: str | Sequence[str],
    at: object = None,
    by: Names = None,
    kind: str = "mean",
    groups: str | None = None,
    prob: float = tables.PROB,
    points: int = 11,
    seed: Seed = None,
    *,
    data: object = None,
    weights: object = None,
    parameter: str | None = None,
    summary: bool = True,
) -> Any:
    """The expected outcome at each value of a data column, averaged over the fitted rows.

    Parameters
    ----------
    idata
        A fit, an average, or prior draws.
    term
        A data column, however it enters the formulas. A list of them gives every cell.
    at
        The values of `term`, or a dict that gives any columns a value or a list of them. By
        default `term` takes each of its values if it is a factor or has at most 12, and else
        `points` even steps over its range. Other columns keep each row's own value.
    by
        Columns that split the fitted rows. One with more than 12 numbers is held at its 10th,
        50th and 90th percentiles instead.
    kind
        `"mean"`, `"median"`, `"linear"`, or `"rate"` for the mean per unit of an offset's exposure.
        The mean of an ordered or categorical outcome is each category's probability. An outcome
        with trials is given for each trial, as a probability.
    groups
        By default `"held"`: each row keeps its groups' fitted effects, and the change along `term`
        is the population's, except in groups that `term`, `at` or `by` names. `"fitted"` moves each
        row along its groups' own slopes, `"zero"` describes a typical group, and `"marginal"`
        averages over the population of groups. The table's corner and `attrs["groups"]` say which.
    prob
        The probability inside `lower` and `upper`.
    data, weights
        Average over these rows instead, each of this size: a column's name, or a number for each.
        If they have no grouping column, `groups` is by default `"marginal"`.
    parameter
        Describe this parameter of the family or of a non-linear formula, on its own scale.
    summary
        If false, give the draws: a DataArray with `chain`, `draw` and a dimension for each level of
        the table's index.

    Returns
    -------
    DataFrame
        `mean sd lower upper median`, indexed by the `by` columns, `term`, and any categories.

    Examples
    --------
    >>> cr.effects(idata, "mom_iq", at=[85, 100, 115], by="mom_hs")
    """
    tables.tails(prob)
    options: dict[str, Any] = {"data": data, "weights": weights, "parameter": parameter}
    steps = check_count("points", points, 2)
    asked = scenarios(
        idata, some(term), at, by, kind, groups, seed, steps, every_draw=not summary, **options
    )
    found = levels(asked)
    if at is None and draws_group(idata) == "posterior":
        found = _marked_if_far_out(found, asked.averager)
    return presented(idata, asked.averager, found, prob, summary)


def _marked_if_far_out(found: Answer, averager: Averager) -> Answer:
    """Under a log link, giving every row one row's extreme value can leave all the data behind."""
    source, y = averager.source, np.asarray(averager.source.rows.y)
    plain = averager.measure in (Measure("mean"), Measure("median"))
    if not plain or found.bounded or source.spec.likelihood.censored:
        return found
    far = abs(np.median(found.draws[::8], axis=0) - y.mean()) > 2 * np.ptp(y)
    note = f"extrapolated far beyond the observed {y.min():.4g} to {y.max():.4g}" * bool(far.any())
    return replace(found, caption="; ".join(filter(None, [found.caption, note])))


def some(term: Any) -> Any:
    if term is None or (isinstance(term, list | tuple) and not term):
        raise ModelError("term is a column's name, or a list of names, and cannot be empty.")
    return term


def levels(asked: Scenarios) -> Answer:
    """The averages that exist."""
    draws, exists = asked.draws()
    kept = exists.ravel().repeat(draws.shape[-1])
    index = crossed(asked.averager, asked.strata, asked.values)
    found = answer(asked.averager, draws, index, asked.groups, *asked.notes)
    factor = bool(asked.terms) and asked.frame[asked.terms[0]].dtype == "category"
    attrs = {**found.attrs, "factor": factor}
    return replace(found, draws=found.draws[:, kept], index=index[kept], attrs=attrs)


@by_outcome
def contrast(
    idata: xr.DataTree,
    term: str | Sequence[str],
    at: object = None,
    by: Names = None,
    kind: str = "mean",
    groups: str | None = None,
    how: str = "difference",
    pairs: str = "first",
    prob: float = tables.PROB,
    seed: Seed = None,
    *,
    data: object = None,
    weights: object = None,
    parameter: str | None = None,
    summary: bool = True,
) -> Any:
    """Differences or ratios between the rows of `effects`, taken draw by draw.

    Parameters
    ----------
    idata, term, at, by, kind, groups, prob, data, weights, parameter, summary
        As in `effects`, but a continuous `term` goes by default from its lower quartile to its
        upper one. A list of terms gives their interaction: the difference of differences.
    how
        `"difference"`, `"ratio"`, or `"odds_ratio"` for the ratio of averaged probabilities' odds.
    pairs
        Set each value against the `"first"`, against the one before (`"successive"`), or against
        `"all"` before it.

    Returns
    -------
    DataFrame
        Rows `b vs a` for b minus a, or `b / a`, with `mean sd lower upper p_greater median`.
        `p_greater` is the probability that the outcome is greater at `b`.

    Examples
    --------
    >>> cr.contrast(idata, "mom_iq", at=[100, 115], how="ratio")
    """
    tables.tails(prob)
    options: dict[str, Any] = {"data": data, "weights": weights, "parameter": parameter}
    asked = scenarios(
        idata, some(term), at, by, kind, groups, seed, QUARTILES, every_draw=not summary, **options
    )
    return compared(idata, asked, how, pairs, prob, summary)


def compared(
    idata: xr.DataTree, asked: Scenarios, how: str, pairs: str, prob: float, summary: bool
) -> Any:
    """What `contrast` gives."""
    if summary:
        return contrasted(asked, how, pairs, prob)[0]
    return contrasts(asked, how, pairs)[0].array(idata, how)


@by_outcome
def poststratify(
    idata: xr.DataTree,
    cells: object,
    weights: object = None,
    by: Names = None,
    kind: str = "mean",
    groups: str = "fitted",
    prob: float = tables.PROB,
    seed: Seed = None,
    *,
    new_groups: bool = False,
    parameter: str | None = None,
    summary: bool = True,
) -> Any:
    """The expected outcome in a population, from a table of its cells and their sizes.

    Parameters
    ----------
    cells
        A table with the model's predictors. A group that the fit has not seen gets one draw from
        the population of groups, shared by its cells. Cells without a binomial model's trials,
        or whose trials are the `weights`, give a probability.
    weights
        The cells' sizes: a column's name, or a number for each cell. Without them cells are equal.
    by
        Columns of `cells` that split the population. They need not be in the model.
    idata, kind, groups, prob, parameter, summary
        As in `effects`, but by default each cell is in its own groups.
    new_groups
        Say that the cells' groups are all new. Without this, it is an error if none of a
        grouping's labels was fitted.

    Returns
    -------
    DataFrame
        `mean sd lower upper median` for `all`, or for each part. A part is NaN if one of its
        cells misses a predictor.

    Examples
    --------
    >>> census = {"mom_hs": [0, 1], "mom_iq": [92, 102], "n": [4000, 6000]}
    >>> cr.poststratify(idata, census, weights="n")
    """
    tables.tails(prob)
    measure = measure_of(idata, kind, parameter)
    averager = Averager(Predictive(idata, groups=groups, seed=seed), measure)
    source, (table, sizes) = averager.source, sized_cells(cells, weights)
    sets, strata = split(table, names_in(table, by))
    averager.check_size(len(strata), "Split by fewer groups.")
    table = with_stand_ins(idata, table, measure)
    trials = source.spec.design.own_column(TRIALS)
    if trials and (trials not in table or trials == str(weights)):
        table = table.assign(**{trials: 1})
    table, sets, sizes = table[sizes > 0], sets[sizes > 0], sizes[sizes > 0]
    frame, complete, rows = source.read(table)
    news = count_new_groups(source, frame, rows, new_groups)
    if not complete.all():
        gaps = frame.isna().idxmax(axis=1)
        warn(
            f"Cells miss a predictor, so their averages are NaN: {rows_at_fault(gaps, ~complete)}."
        )
    index = crossed(averager, strata, None if len(strata.columns) else pd.Index(["all"]))
    draws = np.full((source.size, len(strata), len(index) // len(strata)), np.nan)
    if complete.any():
        present, place = np.unique(sets[complete], return_inverse=True)
        shares = shares_of(place, np.arange(len(place)), sizes[complete])
        draws[:, present] = averager.outcome(averager.of_table(table[complete], shares))
    draws[:, np.unique(sets[~complete])] = np.nan
    return presented(idata, averager, answer(averager, draws, index, groups, *news), prob, summary)
