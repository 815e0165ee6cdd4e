"""An ordered outcome's median, as a category of the user's own scale."""

import numpy as np
import pandas as pd

from credibly.data.text import as_number
from credibly.model import Spec


def is_rating(spec: Spec, kind: str) -> bool:
    """Whether a prediction of this kind is one of the outcome's ordered categories."""
    return kind == "median" and spec.family.support == "ordered"


def is_numbered(spec: Spec) -> bool:
    return all(as_number(level) is not None for level in spec.design.response.levels or ())


def scale(spec: Spec) -> np.ndarray:
    """The number that stands for each category: its own, or for text its position from zero."""
    levels = spec.design.response.levels or ()
    return np.array([*map(as_number, levels)] if is_numbered(spec) else range(len(levels)), float)


def median(spec: Spec, chances: np.ndarray) -> np.ndarray:
    """The median category's number, from the probabilities along the last axis."""
    below = chances[..., :-1].cumsum(axis=-1)
    return np.where(np.isnan(below[..., -1]), np.nan, scale(spec)[(below < 0.5).sum(axis=-1)])


def labelled(spec: Spec, table: pd.DataFrame) -> pd.DataFrame:
    """A table of such numbers in the user's terms. Categories that are text have no mean or sd."""
    if is_numbered(spec):
        return table
    levels = pd.CategoricalDtype(spec.design.response.levels, ordered=True)
    names = {
        column: pd.Categorical.from_codes(table[column].fillna(-1).astype(int), dtype=levels)
        for column in ("lower", "upper", "median")
    }
    return table.assign(mean=np.nan, sd=np.nan, **names)
