"""Answers on the outcome's own scale: effects, contrasts and poststratification."""

from itertools import combinations, pairwise
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from credibly.data.columns import Numbers
from credibly.data.frames import plain
from credibly.data.intake import empty_rows
from credibly.design import Rows, as_frame
from credibly.draws import tables
from credibly.errors import ModelError, check_count, listing, rows_at_fault, unknown, warn
from credibly.families.family import TRIALS
from credibly.posterior import ratings
from credibly.posterior.grouping import Names, names_in, per_row, split
from credibly.posterior.linear_predictor import bar_terms, bars
from credibly.posterior.predictive import Predictive, with_stand_ins
from credibly.posterior.row_averages import Averager, shares_of
from credibly.posterior.scenarios import HELD, QUARTILES, Scenarios, scenarios
from credibly.resources import Seed

_PAIRS: dict[str, Any] = {
    "first": lambda places: ((places[0], place) for place in places[1:]),
    "successive": pairwise,
    "all": lambda places: combinations(places, 2),
}
_HOW: dict[str, Any] = {"difference": ("vs", np.subtract), "ratio": ("/", np.divide)}
_GROUPS = {  # short, since pandas hides the middle columns of a wide table
    HELD: "groups held",
    "fitted": "fitted groups",
    "zero": "groups at zero",
    "marginal": "marginal groups",
}
ROUNDING = 1e-12  # two averages this close, in proportion, are the same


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
        category's probability. An outcome with trials is given for each trial, as a probability.
    groups
        By default `"held"`: each row keeps its groups' fitted effects, and the change along `term`
        is the population's, except in groups that `term`, `at` or `by` names. `"fitted"` moves each
        row along its groups' own slopes, `"zero"` describes a typical group, and `"marginal"`
        averages over the population of groups. The table's corner and `attrs["groups"]` say which.
    prob
        The probability inside `lower` and `upper`.

    Returns
    -------
    DataFrame
        `mean sd lower upper median`, indexed by the `by` columns, `term`, and any categories.

    Examples
    --------
    >>> cr.effects(idata, "mom_iq", at=[85, 100, 115], by="mom_hs")
    """
    tables.tails(prob)
    asked = scenarios(idata, term, at, by, kind, groups, seed, check_count("points", points, 2))
    averager, (draws, exists) = asked.averager, asked.draws()
    index = _index(averager, asked.strata, asked.values)
    table = _described(averager, draws, index, prob)[exists.ravel().repeat(draws.shape[-1])]
    table.attrs["factor"] = asked.frame[asked.values.name].dtype == "category"
    return _captioned(table, averager, asked.groups, asked.note)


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
        Rows `b vs a` for b minus a, or `b / a`, with `mean sd lower upper p_greater median`.
        `p_greater` is the probability that the outcome is greater at `b`.

    Examples
    --------
    >>> cr.contrast(idata, "mom_iq", at=[100, 115], how="ratio")
    """
    tables.tails(prob)
    for keyword, choice, known in (("how", how, _HOW), ("pairs", pairs, _PAIRS)):
        if not isinstance(choice, str) or choice not in known:
            raise unknown(f"choice of {keyword}", choice, known)
    asked = scenarios(idata, term, at, by, kind, groups, seed, QUARTILES)
    return contrasted(asked, how, pairs, prob)[0]


def contrasted(
    asked: Scenarios, how: str, pairs: str, prob: float
) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """The table of `contrast`, and the places among the values that each pair goes from and to."""
    averager, strata, values = asked.averager, asked.strata, asked.values
    in_steps = averager.is_rating and not ratings.is_numbered(averager.source.spec)
    if in_steps and how == "ratio":
        raise ModelError("Categories that are not numbers have no ratio. Use how='difference'.")
    if len(values) < 2:
        raise ModelError(f"A contrast needs two values of {values.name!r}. Give them as at=[a, b].")
    count = len(values) ** 2 // 2 if pairs == "all" else len(values)
    averager.check_size(count * len(strata), "Give fewer values in at=, or ask for fewer pairs.")
    draws = asked.draws()[0]
    stratum, before, after = _identified_pairs(draws, pairs, values.name)
    first, second = draws[:, stratum, before], draws[:, stratum, after]
    if how == "ratio" and not (first > 0).all():
        raise ModelError(
            "A ratio needs a positive denominator, but the outcome is at or below zero in some "
            "draws. Use how='difference'."
        )
    second = np.where(abs(second - first) <= ROUNDING * abs(first), first, second)
    sign, operation = _HOW[how]
    digits = 6 if len({tables.brief(value, 6) for value in values}) == len(values) else 15
    shown = [tables.brief(value, digits) for value in values]
    labels = [f"{shown[b]} {sign} {shown[a]}" for a, b in zip(before, after, strict=True)]
    rows = strata.iloc[stratum]
    rows[values.name] = labels
    index = _index(averager, rows)
    bounded = how == "difference" and averager.source.is_bounded(averager.kind)
    table = tables.describe(
        operation(second, first), index, prob, discrete=averager.is_rating, bounded=bounded
    )
    table = tables.median_last(table.assign(p_greater=(second > first).mean(axis=0).ravel()))
    unit = "in categories" if in_steps else ""
    return _captioned(table, averager, asked.groups, asked.note, unit), before, after


def _identified_pairs(draws: np.ndarray, pairs: str, term: object) -> np.ndarray:
    """(3, pairs): each one's stratum, and the places of the values that it goes from and to."""
    known = enumerate(~np.isnan(draws).all(axis=(0, 3)))
    places = [(k, *pair) for k, own in known for pair in _PAIRS[pairs](np.flatnonzero(own))]
    if not places:
        raise ModelError(
            f"The data identify no two values of {term!r} at the same levels of the other "
            "predictors. Hold those at levels that occur with both, through at=."
        )
    return np.transpose(places)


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
    averager = Averager(Predictive(idata, groups=groups, seed=seed), kind)
    table = as_frame(cells)
    given = per_row(np.ones(len(table)) if weights is None else weights, table, "weights")
    filled = ~empty_rows(table) if len(table.columns) else slice(None)
    table, sizes = table[filled], _sizes(given[filled])
    sets, strata = split(table, names_in(table, by))
    averager.check_size(len(strata), "Split by fewer groups.")
    table = with_stand_ins(idata, table, kind)
    trials = averager.source.spec.design.own_column(TRIALS)
    if trials and (trials not in table or trials == str(weights)):
        table = table.assign(**{trials: 1})
    table, sets, sizes = table[sizes > 0], sets[sizes > 0], sizes[sizes > 0]
    frame, complete, rows = averager.source.read(table)
    news = _new_groups(averager.source, frame, rows, new_groups)
    if not complete.all():
        gaps = frame.isna().idxmax(axis=1)
        warn(
            f"Cells miss a predictor, so their averages are NaN: {rows_at_fault(gaps, ~complete)}."
        )
    width = len(averager.source.categories(kind) or [1])
    draws = np.full((averager.source.size, len(strata), width), np.nan)
    if complete.any():
        present, place = np.unique(sets[complete], return_inverse=True)
        shares = shares_of(place, np.arange(len(place)), sizes[complete])
        draws[:, present] = averager.outcome(averager.of_table(table[complete], shares))
    draws[:, np.unique(sets[~complete])] = np.nan
    whole = None if len(strata.columns) else pd.Index(["all"])
    table = _described(averager, draws, _index(averager, strata, whole), prob)
    return _captioned(table, averager, groups, *news)


def _new_groups(source: Predictive, frame: pd.DataFrame, rows: Rows, allowed: bool) -> list[str]:
    """Count each grouping's new groups. If all are new, their labels are probably misspelt."""
    counts = {}
    for _, bar, groups in bars(source.spec, rows) if source.groups == "fitted" else ():
        present = np.unique(groups.codes)
        if new := (present >= len(bar.levels)).sum():
            counts[bar.group] = f"{new:,} of {len(present):,} {bar.group} new"
        if 0 < new == len(present) and not allowed:
            given = frame[list(bar.grouping)].dropna().drop_duplicates().astype(str)
            raise ModelError(
                f"No cell's {bar.group!r} is a group that was fitted. The cells have "
                f"{listing(map(':'.join, given.to_numpy()), 4)}, and the fit has "
                f"{listing(bar.levels, 4)}. Spell them as the fit does, or give new_groups=True if "
                "they are all new."
            )
    return list(counts.values())


def _described(averager: Averager, draws: np.ndarray, index: pd.Index, prob: float) -> pd.DataFrame:
    bounded = averager.source.is_bounded(averager.kind)
    table = tables.describe(draws, index, prob, discrete=averager.is_rating, bounded=bounded)
    return ratings.labelled(averager.source.spec, table) if averager.is_rating else table


def _captioned(table: pd.DataFrame, averager: Averager, groups: str, *notes: str) -> pd.DataFrame:
    """Say what a table describes, as the name of its columns: pandas prints that in the corner."""
    grouped = bool(bar_terms(averager.source.spec))
    per_trial = averager.per_trial
    caption = "; ".join(filter(None, ["per trial" * per_trial, _GROUPS[groups] * grouped, *notes]))
    table.attrs["groups"] = "fitted" if groups == HELD and not grouped else groups
    table.attrs["per_trial"] = per_trial
    return table.rename_axis(columns=caption or None)


def _sizes(given: pd.Series) -> np.ndarray:
    column = plain(given.to_frame("weights"), "weights")
    sizes = Numbers(boolean=False).normalise(column).astype(float)
    if (faulty := ~(np.isfinite(sizes) & (sizes >= 0))).any():
        raise ModelError(f"Weights are numbers from zero up: see {rows_at_fault(given, faulty)}.")
    if not sizes.any():
        raise ModelError("No cell has a weight above zero, so there is nothing to average.")
    return sizes


def _index(averager: Averager, strata: pd.DataFrame, values: pd.Index | None = None) -> pd.Index:
    """Every stratum with every value and category, in the order of the draws' axes."""
    axes = [pd.MultiIndex.from_frame(strata)] if len(strata.columns) else []
    axes += [] if values is None else [values]
    if categories := averager.source.categories(averager.kind):
        axes.append(pd.Index(categories, name=averager.source.spec.design.response.name))
    return tables.crossed(*axes)
