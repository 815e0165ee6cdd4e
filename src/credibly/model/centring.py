"""Centre and scale a design matrix, so that default priors ignore origins and units."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from credibly.design import Predictor, Term


class Centring(NamedTuple):
    """X = R @ matrix, where R's columns are centred. So R's coefficients are matrix @ beta."""

    matrix: np.ndarray
    scales: np.ndarray  # of R's columns
    constant: slice  # the columns that sum to one in every row: the intercept, or cell means


def centre(predictor: Predictor, X: np.ndarray, bound_outliers: bool) -> Centring:
    """Take from each term its mean, and its regression on the simpler terms within it.

    Moving the origin of `year` adds a multiple of `z` to `year:z`, and of `year` to
    `I(year^2)`. What is left after that regression is therefore the same for every origin.
    """
    columns = predictor.columns
    matrix, scales = np.eye(X.shape[1]), np.ones(X.shape[1])
    cells = next((t for t in predictor.terms if _sums_to_one(t, X[:, columns[t.name]])), None)
    constant = columns[cells.name] if cells else slice(0, 0)
    if len(X) == 0:
        return Centring(matrix, scales, constant)
    terms = sorted((t for t in predictor.terms if t.factors), key=_simplest_first)
    residuals: dict[Term, np.ndarray] = {}
    uses = Counter(name for term in terms for name in term.variables)
    for term in terms:
        span = columns[term.name]
        residual = np.array(X[:, span], order="F")
        margins = [simpler for simpler in residuals if simpler.variables <= term.variables]
        if cells and term != cells:
            matrix[constant, span] = residual.mean(axis=0)
            residual -= matrix[constant.start, span]
        if margins and term != cells:
            basis = np.hstack([residuals[simpler] for simpler in margins])
            sizes = np.linalg.norm(basis, axis=0) + np.finfo(float).tiny
            slopes = np.linalg.lstsq(basis / sizes, residual)[0] / sizes[:, None]
            matrix[np.r_[*(columns[simpler.name] for simpler in margins)], span] += slopes
            residual -= basis @ slopes
        scales[span] = [column_scale(c, bool(margins), bound_outliers) for c in residual.T]
        if all(uses[name] > 1 for name in term.variables):  # it may lie within a later term
            residuals[term] = residual
    return Centring(matrix, scales, constant)


def uncentring(matrix: np.ndarray) -> np.ndarray:
    """The inverse of a centring matrix.

    That is the identity plus a nilpotent matrix, so its Neumann series ends, and leaves exact
    zeros where a general inverse would leave rounding errors.
    """
    inverse = np.eye(len(matrix))
    margins = np.flatnonzero((matrix != inverse).any(axis=1))
    power = step = (inverse - matrix)[margins]
    while power.any():
        inverse[margins] += power
        power = power[:, margins] @ step
    return inverse


def _sums_to_one(term: Term, columns: np.ndarray) -> bool:
    if not term.factors:
        return True
    return columns.shape[1] > 1 and np.allclose(columns.sum(axis=1), 1)


def _simplest_first(term: Term) -> tuple:
    """An order that does not depend on how the formula was written."""
    return len(term.variables), len(term.factors), term.name not in term.variables, term.name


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
