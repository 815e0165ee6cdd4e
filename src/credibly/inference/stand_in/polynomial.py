"""A polynomial through a log likelihood's values, where the posterior has its mass.

With much data the likelihood is near quadratic, and a few higher terms take up the rest.
"""

from functools import cache
from itertools import combinations_with_replacement

import numpy as np
from scipy import linalg

from credibly.errors import CheckFailed
from credibly.inference.algebra import batched

HIGHEST_POWER = 6
PENALTY = 0.7  # on a term. Far less than in a test of one, since nearly all have some effect


def quadratic_terms(size: int) -> int:
    return (size + 1) * (size + 2) // 2


@cache
def _monomials(size: int) -> np.ndarray:
    """Each as the coordinates that it multiplies, padded with `size`. The quadratic's come first.

    Every cubic term is there, quartic ones in two coordinates, and higher ones in one.
    """
    found = [
        (*own, *[size] * (HIGHEST_POWER - degree))
        for degree in range(5)
        for own in combinations_with_replacement(range(size), degree)
        if degree < 4 or len(set(own)) < 3
    ]
    pure = ([k] * n + [size] * (HIGHEST_POWER - n) for k in range(size) for n in (5, HIGHEST_POWER))
    return np.array([*found, *pure])


def _evaluated(monomials: np.ndarray, points: np.ndarray) -> np.ndarray:
    """(monomials, points)."""
    factors = np.vstack([points.T, np.ones(len(points))])
    first, *rest = monomials.T
    terms = factors[first]
    for own in rest:
        live = np.flatnonzero(own < points.shape[1])
        terms[live] *= factors[own[live]]
    return terms


class Polynomial:
    """Least squares through heights at points, which are whitened by the posterior's draws.

    Past the outermost point it falls as a normal would, so that no power can run away.
    """

    def __init__(self, points: np.ndarray, heights: np.ndarray, draws: np.ndarray) -> None:
        size = points.shape[1]
        self.centre = draws.mean(axis=0)
        root = batched.cholesky(np.atleast_2d(np.cov(draws.T)))
        if not (np.isfinite(root).all() and root.diagonal().all()):
            raise CheckFailed("the data say nothing of some parameter")
        self.whitening = np.linalg.inv(root).T
        standard = self.standardised(points)
        radii = np.linalg.norm(standard, axis=1)
        self.reach, weights = radii.max(), 1 / np.maximum(radii**2 / (size + 4), 1) ** 1.5
        self.level, monomials = heights.max(), _monomials(size)
        terms, target = _evaluated(monomials, standard) * weights, (heights - self.level) * weights
        chosen = _forward_selection(terms, target, quadratic_terms(size))
        self.monomials = monomials[chosen]
        self.coefficients = linalg.lstsq(terms[chosen].T, target)[0]

    def standardised(self, points: np.ndarray) -> np.ndarray:
        return (points - self.centre) @ self.whitening

    def __call__(self, points: np.ndarray) -> np.ndarray:
        standard = self.standardised(points)
        beyond = np.maximum(np.linalg.norm(standard, axis=1) / self.reach, 1)
        within = self.coefficients @ _evaluated(self.monomials, standard / beyond[:, None])
        return np.fmax(self.level + within - self.reach**2 * (beyond**2 - 1) / 2, -np.inf)


def _forward_selection(terms: np.ndarray, target: np.ndarray, first: int) -> list[int]:
    """The `first` terms, then whichever most lowers the residual, while that pays."""
    most = (len(target) - first) * 2 // 3
    basis = np.zeros((first + most, len(target)))
    basis[:first] = linalg.qr(terms[:first].T, mode="economic")[0].T
    residual, chosen = target - basis @ target @ basis, list(range(first))
    lengths = np.square(terms).sum(axis=1)
    left = lengths - np.square(terms @ basis[:first].T).sum(axis=1)  # apart from those chosen
    for row in range(first, first + most):
        gains = np.where(left > 1e-10 * lengths, (terms @ residual) ** 2 / left, 0)
        best = int(gains.argmax())
        if not gains[best] > PENALTY * np.log(len(terms)) * residual @ residual / (
            len(target) - row
        ):
            break
        direction = terms[best] - basis[:row] @ terms[best] @ basis[:row]
        basis[row] = direction / np.linalg.norm(direction)
        residual -= basis[row] * (basis[row] @ residual)
        left -= np.square(terms @ basis[row])
        chosen.append(best)
    return chosen
