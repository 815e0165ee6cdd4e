"""Columns that cannot be set apart from each other, as a village cannot from its region."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from credibly.data.factors import label

type Setting = Mapping[str, Any]  # the value that each of some columns takes in every row
type Shared = list[tuple[float, Setting]]  # settings, each with a weight


def lies_within(inner: pd.Series, outer: pd.Series) -> bool:
    """Whether each value of `inner` goes with a single value of `outer`."""
    for rows in (slice(1000), slice(None)):  # most pairs of columns fail early
        small, large = (pd.factorize(column.iloc[rows])[0] for column in (inner, outer))
        owner = np.empty(len(small), int)
        owner[small] = large
        if (owner[small] != large).any():
            return False
    return True


def relatives(
    frame: pd.DataFrame, name: str, outer: Collection[str], inner: Collection[str]
) -> list[str]:
    """The columns among `outer` that this one lies within, and those among `inner` within it."""
    return [
        other
        for other in frame.columns.drop(name)
        if (other in outer and lies_within(frame[name], frame[other]))
        or (other in inner and lies_within(frame[other], frame[name]))
    ]


class Nest:
    """The values that a column's relatives have at each of its levels, with the rows' weight."""

    def __init__(self, frame: pd.DataFrame, weights: np.ndarray, name: str, others: list[str]):
        keys = [frame[column].array for column in (name, *others)]
        self.name = name
        self._cells: dict[str, Shared] = {}
        for (level, *values), weight in pd.Series(weights).groupby(keys).sum().items():
            cell = dict(zip(others, values, strict=True))
            self._cells.setdefault(label(level), []).append((weight, cell))

    def completed(self, settings: Shared) -> Shared:
        """Each setting with each fitted combination of the relatives that agrees with it."""
        return [
            (share * weight, {**cell, **setting})
            for share, setting in settings
            for weight, cell in self._cells.get(label(setting[self.name]), ())
            if agree(cell, setting)
        ]


def agree(first: Setting, second: Setting) -> bool:
    return all(label(value) == label(second[k]) for k, value in first.items() if k in second)
