"""A pilot study's rows, repeated or thinned to another number of groups or of rows."""

from itertools import count, islice

import numpy as np
import pandas as pd

from credibly.data.factors import label
from credibly.design.design import Design
from credibly.errors import ModelError, unknown
from credibly.terms import GroupTerm
from credibly.terms.errors import Errors, Serial

ROWS = "rows"
FEW = 12  # values of a column that is balanced as a factor is


def groupings(design: Design) -> list[str]:
    """The columns whose groups are a sample, so that a study could have more of them."""
    sampled: list[str] = []
    settled: set[str] = set()  # with a value or a coefficient for each level, or a place on a map
    for predictor in design.predictors.values():
        slopes = (term for bar in predictor.groups for term in bar.coefficients)
        settled |= {name for term in (*predictor.fixed, *slopes) for name in term.variables}
        for term in predictor.terms:
            if isinstance(term, GroupTerm) and not (term.relation or term.bar.multiple):
                sampled += term.grouping
            elif isinstance(term, Errors):
                sampled += term.gr.variables if term.gr else ()
            else:
                settled |= term.columns
    return [name for name in dict.fromkeys(sampled) if name not in settled]


def check_unit(design: Design, unit: object) -> None:
    terms = (term for predictor in design.predictors.values() for term in predictor.terms)
    if unit == ROWS and (serial := next((t for t in terms if isinstance(t, Serial)), None)):
        raise ModelError(
            f"Rows cannot be copied or dropped within a series of {serial.source}. Vary the number "
            "of series, or make a model of the longer table and use cr.calibrate(model, truth=...)."
        )
    if unit not in (choices := [*groupings(design), ROWS]):
        raise unknown("grouping column to vary called", unit, choices)


def resized(design: Design, frame: pd.DataFrame, unit: str, size: int) -> pd.DataFrame:
    """The rows of `size` groups, each a copy of one of the pilot's under a label of its own.

    Groups that lie within those are copied with them, and groups that cross them are shared.
    """
    names = groupings(design)
    frame = frame.reset_index(drop=True)
    units = pd.factorize(frame[unit])[0] if unit in names else np.arange(len(frame))
    predictors = [name for name in design.trees.variables(response=False) if name != unit]
    order = _balancing_order(frame[predictors], units)
    # Even steps along that order give each kind of group its share, as nearly as can be.
    chosen = pd.Series(order[(2 * np.arange(size) + 1) * len(order) // (2 * size)], name="unit")
    copies = chosen.to_frame().assign(copy=chosen.groupby(chosen).cumcount())
    rows = copies.merge(pd.DataFrame({"unit": units, "row": frame.index}), on="unit")
    grown = frame.iloc[rows["row"]].reset_index(drop=True)
    for name in names:
        if (pd.Series(units).groupby(frame[name], observed=True).nunique() == 1).all():
            grown[name] = _relabelled(grown[name], rows["copy"].to_numpy())
    return grown


def _balancing_order(frame: pd.DataFrame, units: np.ndarray) -> np.ndarray:
    """The units, sorted by their factors, their list in a Latin square, and their measurements."""
    by_unit = frame.groupby(units)
    own = by_unit.first().loc[:, (by_unit.nunique(dropna=False) == 1).all()]
    levels = own.nunique().sort_values(kind="stable")
    cells = frame.select_dtypes("category").assign(**{"": 0})  # a column, should there be no other
    lists = pd.util.hash_pandas_object(cells, index=False).groupby(units).sum()
    keys = [own[name] for name in levels.index[levels <= FEW]]
    keys += [lists] if lists.nunique() <= len(lists) / 2 else []
    keys += [own[name] for name in levels.index[levels > FEW]]
    keys = [pd.factorize(key, sort=True)[0] for key in keys]
    # Ties are shuffled, lest the steps fall in with a cycle in the pilot's own order.
    return np.lexsort([np.random.default_rng(0).permutation(len(lists)), *reversed(keys)])


def _relabelled(column: pd.Series, copies: np.ndarray) -> pd.Index:
    """The first copy of a group keeps its label, and the others get unused ones."""
    codes, known = pd.factorize(column)
    new, distinct = pd.factorize((copies * len(known) + codes)[copies > 0])
    codes[copies > 0] = len(known) + new
    if column.dtype.kind in "iuf":
        return known.append(pd.Index(known.max() + 1 + np.arange(len(distinct))))[codes]
    taken = {label(level).casefold() for level in column.astype("category").cat.categories}
    unused = (name for k in count(1) if (name := f"new {k}") not in taken)
    return pd.CategoricalIndex(
        pd.Categorical.from_codes(codes, [*known, *islice(unused, len(distinct))])
    )
