"""Answers on the outcome's own scale: effects, contrasts and poststratification."""

from itertools import combinations, pairwise
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from credibly.design import as_frame
from credibly.design.columns import Numbers
from credibly.design.frames import plain
from credibly.design.intake import empty_rows
from credibly.draws import tables
from credibly.errors import ModelError, check_count, rows_at_fault, unknown, warn
from credibly.families.family import TRIALS
from credibly.posterior.grouping import Names, names_in, per_row, split
from credibly.posterior.predictive import Predictive, with_stand_ins
from credibly.posterior.row_averages import Averager, shares_of
from credibly.posterior.scenarios import scenarios
from credibly.work import Seed

_PAIRS: dict[str, Any] = {
    "first": lambda places: ((0, place) for place in places[1:]),
    "successive": pairwise,
    "all": lambda places: combinations(places, 2),
}
_HOW: dict[str, Any] = {"difference": ("vs", np.subtract), "ratio": ("/", np.divide)}


def effects(
    idata: xr.DataTree,
    term: str,
    at: object = None,
    by: Names = None,
    kind: str = "mean",
    groups: str | None = None,
    prob: float = tables.PROB,
    points: int = 11,
    seed: Seed = None,
) -> pd.DataFrame:
    """The expected outcome at each value of one data column, averaged over the fitted rows.

    Parameters
    ----------
    idata
        A fit, an average, or prior draws.
    term
        A data column, however it enters the formulas.
    at
        The values of `term`, or a dict that gives any columns a value or a list of them. By
        default `term` takes each of its values if it is a factor or has at most 12, and else
        `points` even steps over its range. Other columns keep each row's own value.
    by
        Columns that split the fitted rows. One with more than 12 numbers is held at its 10th,
        50th and 90th percentiles instead.
    kind
        `"mean"`, `"median"` or `"linear"`. The mean of an ordered or categorical outcome is each
        category's probability.
    groups
        `"marginal"` averages over the population of groups, `"fitted"` keeps each row in its own
        groups, and `"zero"` describes a typical group. By default `"marginal"`, but `"fitted"` if
        `term`, `at` or `by` names a grouping column, under a log link with fewer than ten
        groups, or where `kind` has no closed form. `attrs["groups"]` records the choice.
    prob
        The probability inside `lower` and `upper`.

    Returns
    -------
    DataFrame
        `mean sd lower upper`, indexed by the `by` columns, `term`, and any categories.

    Examples
    --------
    >>> cr.effects(idata, "mom_iq", at=[85, 100, 115], by="mom_hs")
    """
    tables.tails(prob)
    asked = scenarios(idata, term, at, by, kind, groups, seed, check_count("points", points, 2))
    averager, source = asked.averager, asked.averager.source
    table = tables.describe(asked.draws(), _index(averager, asked.strata, asked.values), prob)
    table.attrs["factor"] = source.frame[asked.values.name].dtype == "category"
    table.attrs["groups"] = source.groups
    return table


def contrast(
    idata: xr.DataTree,
    term: str,
    at: object = None,
    by: Names = None,
    kind: str = "mean",
    groups: str | None = None,
    how: str = "difference",
    pairs: str = "first",
    prob: float = tables.PROB,
    seed: Seed = None,
) -> pd.DataFrame:
    """Differences or ratios between the rows of `effects`, taken draw by draw.

    Parameters
    ----------
    idata, term, at, by, kind, groups, prob
        As in `effects`, but a continuous `term` goes by default from its lower quartile to its
        upper one.
    how
        `"difference"` or `"ratio"`.
    pairs
        Set each value against the `"first"`, against the one before (`"successive"`), or against
        `"all"` before it.

    Returns
    -------
    DataFrame
        Rows `b vs a` for b minus a, or `b / a`, with `mean sd lower upper`, and `p_greater`: the
        probability that the outcome is greater at `b`.

    Examples
    --------
    >>> cr.contrast(idata, "mom_iq", at=[100, 115], how="ratio")
    """
    tables.tails(prob)
    for keyword, choice, known in (("how", how, _HOW), ("pairs", pairs, _PAIRS)):
        if not isinstance(choice, str) or choice not in known:
            raise unknown(f"choice of {keyword}", choice, known)
    asked = scenarios(idata, term, at, by, kind, groups, seed, (0.25, 0.75))
    averager, strata, values = asked.averager, asked.strata, asked.values
    if len(values) < 2:
        raise ModelError(f"A contrast needs two values of {term!r}. Give them as at=[a, b].")
    count = len(values) ** 2 // 2 if pairs == "all" else len(values)
    averager.check_size(count * len(strata), "Give fewer values in at=, or ask for fewer pairs.")
    draws = asked.draws()
    before, after = map(list, zip(*_PAIRS[pairs](range(len(values))), strict=True))
    sign, operation = _HOW[how]
    if how == "ratio" and not (draws[:, :, before] > 0).all():
        raise ModelError(
            "A ratio needs a positive denominator, but the outcome is at or below zero in some "
            "draws. Use how='difference'."
        )
    digits = 6 if len({_shown(value, 6) for value in values}) == len(values) else 15
    shown = [_shown(value, digits) for value in values]
    labels = [f"{shown[b]} {sign} {shown[a]}" for a, b in zip(before, after, strict=True)]
    index = _index(averager, strata, pd.Index(labels, name=values.name))
    table = tables.describe(operation(draws[:, :, after], draws[:, :, before]), index, prob)
    table.attrs["groups"] = averager.source.groups
    return table.assign(p_greater=(draws[:, :, after] > draws[:, :, before]).mean(axis=0).ravel())


def poststratify(
    idata: xr.DataTree,
    cells: object,
    weights: object = None,
    by: Names = None,
    kind: str = "mean",
    groups: str = "fitted",
    prob: float = tables.PROB,
    seed: Seed = None,
) -> pd.DataFrame:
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
    idata, kind, groups, prob
        As in `effects`, but by default each cell is in its own groups.

    Returns
    -------
    DataFrame
        `mean sd lower upper` for `all`, or for each part. A part is NaN if one of its cells
        misses a predictor.

    Examples
    --------
    >>> census = {"mom_hs": [0, 1], "mom_iq": [92, 102], "n": [4000, 6000]}
    >>> cr.poststratify(idata, census, weights="n")
    """
    tables.tails(prob)
    averager = Averager(Predictive(idata, groups=groups, seed=seed), kind)
    table = as_frame(cells)
    given = per_row(np.ones(len(table)) if weights is None else weights, table, "weights")
    filled = ~empty_rows(table) if len(table.columns) else slice(None)
    table, sizes = table[filled], _sizes(given[filled])
    sets, strata = split(table, names_in(table, by))
    averager.check_size(len(strata), "Split by fewer groups.")
    table = with_stand_ins(averager.source.spec, table, kind)
    trials = averager.source.spec.design.own_column(TRIALS)
    if trials and (trials not in table or trials == str(weights)):
        table = table.assign(**{trials: 1})
    table, sets, sizes = table[sizes > 0], sets[sizes > 0], sizes[sizes > 0]
    frame, complete, _ = averager.read(table)
    if not complete.all():
        gaps = frame.isna().idxmax(axis=1)
        warn(
            f"Cells miss a predictor, so their averages are NaN: {rows_at_fault(gaps, ~complete)}."
        )
    draws = np.full((averager.source.size, len(strata), len(averager.categories or [1])), np.nan)
    if complete.any():
        present, place = np.unique(sets[complete], return_inverse=True)
        shares = shares_of(place, np.arange(len(place)), sizes[complete])
        draws[:, present] = averager.of_table(table[complete], shares)
    draws[:, np.unique(sets[~complete])] = np.nan
    whole = None if len(strata.columns) else pd.Index(["all"])
    return tables.describe(draws, _index(averager, strata, whole), prob)


def _sizes(given: pd.Series) -> np.ndarray:
    column = plain(given.to_frame("weights"), "weights")
    sizes = Numbers(boolean=False).normalise(column).astype(float)
    if (faulty := ~(np.isfinite(sizes) & (sizes >= 0))).any():
        raise ModelError(f"Weights are numbers from zero up: see {rows_at_fault(given, faulty)}.")
    if not sizes.any():
        raise ModelError("No cell has a weight above zero, so there is nothing to average.")
    return sizes


def _index(averager: Averager, strata: pd.DataFrame, values: pd.Index | None) -> pd.Index:
    """Every stratum with every value and category, in the order of the draws' axes."""
    axes = [pd.MultiIndex.from_frame(strata)] if len(strata.columns) else []
    axes += [] if values is None else [values]
    if averager.categories:
        axes.append(pd.Index(averager.categories, name=averager.source.spec.design.response.name))
    return tables.crossed(*axes)


def _shown(value: object, digits: int) -> str:
    if isinstance(value, float):
        return f"{value:.{digits}g}"
    return str(value).removesuffix(" 00:00:00")
