"""What weights mean: a whole weight stands for that many identical observations."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from credibly.design import Rows
from credibly.errors import ModelError
from credibly.families.family import TRIALS

MOST_COPIES = 2_000_000  # of rows, beyond the rows themselves


def row_weights(rows: Rows) -> np.ndarray:
    """The complete rows' weights. A check needs at least one row that counts."""
    if not rows.weights.any():
        raise ModelError("There is no row to check: each misses a value, or has weight zero.")
    return rows.weights


def are_counts(weights: np.ndarray) -> bool:
    return not (weights % 1).any()


def observations(weights: np.ndarray) -> np.ndarray:
    """How many observations each row stands for: its weight if all are whole, and else one."""
    return weights if are_counts(weights) else np.sign(weights)


def written_out(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The row and the weight of each observation. If they are too many, several go as one."""
    counts = observations(weights)
    together = max(np.ceil((counts - 1).clip(0).sum() / MOST_COPIES), 1)
    copies = np.ceil(counts / together).astype(int)
    rows = np.arange(len(weights)).repeat(copies)
    return rows, weights[rows] / copies[rows]


def trial_weights(rows: Rows) -> np.ndarray:
    """The rows' weights, if each trial were written out as a row of its own."""
    return rows.weights * rows.data.get(TRIALS, 1)


def quantiles(column: pd.Series, levels: Sequence[float], weights: np.ndarray) -> list:
    """The column's values that lie nearest to these quantiles of its rows, written out."""
    if np.ptp(weights) == 0 and weights[0] <= 1:
        return column.quantile(list(levels), interpolation="nearest").tolist()
    order = column.argsort().to_numpy()
    upto = (weights if are_counts(weights) else weights / weights.mean())[order].cumsum()
    places = upto.searchsorted(np.round(np.multiply(levels, upto[-1] - 1)), side="right")
    return column.iloc[order[places.clip(max=len(order) - 1)]].tolist()
