"""A pilot study's rows, repeated or thinned to another number of groups or of rows."""

from itertools import count, islice

import numpy as np
import pandas as pd

from credibly.data.factors import label
from credibly.design.design import Design
from credibly.errors import ModelError, unknown
from credibly.formula.expressions import variables
from credibly.terms import GroupTerm
from credibly.terms.errors import Errors, Serial

ROWS = "rows"
FEW = 12  # values of a column that is balanced as a factor is


def groupings(design: Design) -> list[str]:
    """The columns whose groups are a sample, so that a study could have more of them."""
    own = design.predictors.values()
    fixed = {name for predictor in own for term in predictor.fixed for name in term.variables}
    terms = [term for predictor in own for term in predictor.terms]
    names = [name for term in terms if isinstance(term, GroupTerm) for name in term.grouping]
    names += variables(term.gr for term in terms if isinstance(term, Errors) and term.gr)
    # Any other term has learnt its levels, as a map has its areas, and cannot be given more.
    others = (term for term in terms if not isinstance(term, GroupTerm | Errors))
    return [
        name
        for name in dict.fromkeys(names)
        if name not in fixed.union(*(term.columns for term in others))
    ]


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


def _relabelled(column: pd.Series, copies: np.ndarray) -> pd.Categorical:
    """The first copy of a group keeps its label, and the others get unused ones."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        raise ModelError(
            f"{column.name!r} is a number as well as a grouping, so new groups would need new "
            "values. Give the groups a column of their own."
        )
    known, codes = list(column.cat.categories), column.cat.codes.to_numpy(np.int64, copy=True)
    new, distinct = pd.factorize((copies * len(known) + codes)[copies > 0])
    codes[copies > 0] = len(known) + new
    taken = {label(level).casefold() for level in known}
    unused = (name for k in count(1) if (name := f"new {k}") not in taken)
    return pd.Categorical.from_codes(codes, [*known, *islice(unused, len(distinct))])
