"""How large a change in a column is a typical one, for default priors."""

import numpy as np

ALLOWANCE = 3  # times the change that bears on a slope, up to which its column's own scale stands
ALIASED = 1e11  # the variance inflation of a column that has only rounding error of its own


def column_scale(column: np.ndarray, product: bool = False, bound_outliers: bool = False) -> float:
    """How large a change in this column is a typical one: its root mean square, as a rule.

    A rare dummy has a tiny sd, which would give it a huge prior. So a two-valued column is scaled
    by its range, and a product by its size in the rows where it is not near zero. Under a log
    link, one far row would let the prior predict absurd counts, so it too sets a floor.
    """
    low, high = column.min(), column.max()
    largest = max(-low, high)
    if largest == 0:
        return 1.0
    if low < high and ((column == low) | (column == high)).all():
        return float(high - low)
    squares = np.square(column / largest)
    scale = np.sqrt(squares.mean())
    if product:
        scale = max(scale, np.sqrt(squares @ squares / squares.sum() / 3))
    return float(largest * max(scale, 0.25 if bound_outliers else 0))


def effect_scale(z: np.ndarray, codes: np.ndarray) -> float:
    """A typical change in the column of a varying slope, within a typical group."""
    if not (len(z) and np.ptp(z)):
        return 1.0
    whole, sizes = column_scale(z - z.mean()), np.bincount(codes)
    gaps = z - (np.bincount(codes, z) / np.maximum(sizes, 1))[codes]
    variances = np.bincount(codes, gaps**2) / np.maximum(sizes - 1, 1)
    varied = variances[variances > whole**2 / ALIASED]
    if len(np.unique(z[:1000])) <= 2 or not len(varied):
        return whole
    return min(whole, ALLOWANCE * float(np.sqrt(np.median(varied))))
