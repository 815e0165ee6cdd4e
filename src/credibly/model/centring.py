"""Centre and scale a design matrix, so that default priors ignore origins and units."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from credibly.design import Predictor
from credibly.terms import Fixed
from credibly.terms.scaling import column_scale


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
    cells = next((t for t in predictor.fixed if _sums_to_one(t, X[:, columns[t.name]])), None)
    constant = columns[cells.name] if cells else slice(0, 0)
    if len(X) == 0:
        return Centring(matrix, scales, constant)
    terms = sorted((t for t in predictor.fixed if t.factors), key=_simplest_first)
    residuals: dict[Fixed, np.ndarray] = {}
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


def _sums_to_one(term: Fixed, columns: np.ndarray) -> bool:
    if not term.factors:
        return True
    return columns.shape[1] > 1 and np.allclose(columns.sum(axis=1), 1)


def _simplest_first(term: Fixed) -> tuple:
    """An order that does not depend on how the formula was written."""
    return len(term.variables), len(term.factors), term.name not in term.variables, term.name
