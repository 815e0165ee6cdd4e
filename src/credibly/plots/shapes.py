"""The shape of a set of draws, for plots that lay several side by side."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from credibly.checks import curves

FEW_VALUES = 25  # at most this many distinct values are drawn as spikes


def draw_shape(
    ax: Any, draws: np.ndarray, colour: str, base: float = 0.0, height: float | None = None
) -> Any:
    """A filled density on the line y = `base`, scaled to `height` if given. Returns its artist."""
    values, counts = np.unique(draws, return_counts=True)
    if len(values) <= FEW_VALUES:
        shares = counts / counts.max() * height if height else counts / len(draws)
        return ax.vlines(values, base, base + shares, color=colour, linewidth=2, alpha=0.8)
    x, density = curves.density(draws)
    top = base + (density / density.max() * height if height else density)
    ax.fill_between(x, base, top, color=colour, alpha=0.15, linewidth=0)
    return ax.plot(x, top, color=colour, linewidth=1.4)[0]


def names_in(sets: Iterable[Iterable[str]]) -> list[str]:
    """Every name, in the order met."""
    return list(dict.fromkeys(name for own in sets for name in own))


def parts_of(table: pd.DataFrame, names: list) -> dict[tuple, pd.DataFrame]:
    """The rows for each combination of these index levels, in the order met."""
    keys = [table.index.get_level_values(name) for name in names]
    return dict(iter(table.groupby(keys, sort=False, observed=True))) if keys else {(): table}


def is_ordered(values: pd.Index | pd.Series) -> bool:
    """Whether a column's values have an order, which colours and places should keep."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return bool(values.dtype.ordered) or values.dtype.categories.dtype.kind in "iufmM"
    return values.dtype.kind in "iufmM"
