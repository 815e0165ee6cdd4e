"""What weights mean to a check: a whole weight stands for that many identical observations."""

import numpy as np

from credibly.errors import ModelError
from credibly.posterior.predictive import Predictive

MOST_COPIES = 2_000_000  # of rows, beyond the rows themselves


def row_weights(predictive: Predictive) -> np.ndarray:
    """The complete rows' weights. A check needs at least one row that counts."""
    weights = predictive.rows.weights
    if not weights.any():
        raise ModelError("There is no row to check: each misses a value, or has weight zero.")
    return weights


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
