"""The parts that columns play: general or about particular groups, and free or nested."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from credibly.data.factors import label
from credibly.model import Spec
from credibly.posterior.linear_predictor import bar_terms
from credibly.terms import GroupTerm
from credibly.terms.errors import Errors

type Setting = Mapping[str, Any]  # each of some columns' value in every row, or a function of it
type Weighted = list[tuple[float, Setting]]


class Roles:
    """Which columns are `groupings`, which are `general`, and which name `particular` groups.

    The general ones are in the population's terms, and are no grouping by themselves. In
    `cond + (1 | subject:cond)`, a question about cond is not about particular groups. The `serial`
    ones only say how errors depend on each other.
    """

    def __init__(self, spec: Spec) -> None:
        self.bars = bar_terms(spec)
        self.groupings = {name for bar in self.bars for name in bar.grouping}
        alone = {bar.grouping[0] for bar in self.bars if len(bar.grouping) == 1}
        terms = [term for own in spec.design.predictors.values() for term in own.terms]
        curves = (term.columns for term in terms if not isinstance(term, GroupTerm | Errors))
        self.general = {*spec.design.general}.union(*curves) - alone
        errors = (term for term in terms if isinstance(term, Errors))
        read = self.general.union(*(bar.columns for bar in self.bars))
        self.serial = {name for term in errors for name in term.columns} - read
        self.particular = self.groupings - self.general
        self.strata = {name for bar in self.bars if bar.bar.by for name in bar.bar.by.variables}

    def relatives(self, frame: pd.DataFrame, name: str) -> list[str]:
        """The columns that cannot be set apart from this one, as a region cannot from a village.

        Groupings nest in groupings and in their strata, and the population's factors in each other.
        A treatment given to whole groups has no relatives: every group might have had either.
        """
        outer, inner = self.groupings | self.strata, self.particular
        if name not in self.particular:
            outer = inner = set(frame.select_dtypes("category")) - self.particular
        return [
            other
            for other in (frame.columns.drop(name) if name in inner else ())
            if (other in outer and _lies_within(frame[name], frame[other]))
            or (other in inner and _lies_within(frame[other], frame[name]))
        ]

    def responding(self, terms: set[str], named: set[str]) -> list[GroupTerm]:
        """The bar terms whose groups are named, or that alone hold the effect of a term."""
        return [
            bar
            for bar in self.bars
            if named & self.particular & set(bar.grouping) or terms & bar.columns - self.general
        ]


def _lies_within(inner: pd.Series, outer: pd.Series) -> bool:
    """Whether each value of `inner` goes with a single value of `outer`."""
    for rows in (slice(1000), slice(None)):  # most pairs of columns fail early
        small, large = (pd.factorize(column.iloc[rows])[0] for column in (inner, outer))
        owner = np.empty(len(small), int)
        owner[small] = large
        if (owner[small] != large).any():
            return False
    return True


class Nest:
    """The values that a column's relatives have at each of its levels, with the rows' weight."""

    def __init__(self, frame: pd.DataFrame, weights: np.ndarray, name: str, others: list[str]):
        keys = [frame[column].array for column in (name, *others)]
        self.name = name
        self._cells: dict[str, Weighted] = {}
        for (level, *values), weight in pd.Series(weights).groupby(keys).sum().items():
            cell = dict(zip(others, values, strict=True))
            self._cells.setdefault(label(level), []).append((weight, cell))

    def completed(self, settings: Weighted) -> Weighted:
        """Each setting with each fitted combination of the relatives that agrees with it."""
        return [
            (share * weight, {**cell, **setting})
            for share, setting in settings
            for weight, cell in self._cells.get(label(setting[self.name]), ())
            if agree(cell, setting)
        ]


def agree(first: Setting, second: Setting) -> bool:
    return all(label(value) == label(second[k]) for k, value in first.items() if k in second)
