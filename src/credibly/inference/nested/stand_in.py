"""A polynomial that stands in for a costly log likelihood, where the posterior has its mass.

With many groups the likelihood is near quadratic, and a few higher terms take up the rest. The
priors are never approximated.
"""

from functools import cache
from itertools import combinations_with_replacement

import numpy as np
from scipy import linalg

from credibly.errors import CheckFailed
from credibly.inference.algebra import batched
from credibly.inference.nested.marginal import NestedMarginal

HIGHEST_POWER = 6


class Smoothing:
    """Coordinates in which the likelihood stays smooth as an sd nears zero.

    Normal groups' likelihood depends on their covariance plus that of the noise in their means.
    So each block's hyperparameters give way to the Cholesky factor of that sum, with a log diagonal.
    """

    def __init__(self, marginal: NestedMarginal) -> None:
        problem, nesting = marginal.problem, marginal.nesting
        self.space, self.population = problem.top_level_space, len(problem.space)
        information = np.diagonal(marginal.quadratic.information, axis1=1, axis2=2)
        self.blocks, start = [], 0
        for factor in nesting.factors:
            firsts = nesting.factors[-1].edges.searchsorted(factor.edges[:-1])
            each = np.add.reduceat(information, firsts)
            # Groups with the most information are the first to feel a small sd.
            noise = np.nan_to_num(each.sum(axis=0) / np.square(each).sum(axis=0), nan=1)
            for placed in (problem.spec.parameters.blocks[index] for index in factor.blocks):
                self.blocks.append((placed, noise[start : (start := start + placed.block.shape[1])]))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        values, found = self.space.constrain(x), []
        for (block, _, span), noise in self.blocks:
            root = block.root(values[:, span])
            root = batched.cholesky(root @ root.mT + np.diag(noise))
            found.append(np.log(diagonal := np.diagonal(root, axis1=1, axis2=2)))
            if block.covariance == "correlated":
                found.append((root / diagonal[:, None])[:, *np.tril_indices(len(noise), -1)])
        return np.hstack([*found, x[:, : self.population]])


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
        return self.level + within - self.reach**2 * (beyond**2 - 1) / 2


def _forward_selection(terms: np.ndarray, target: np.ndarray, first: int) -> list[int]:
    """The `first` terms, then whichever most lowers the residual, while that beats chance."""
    basis = linalg.qr(terms[:first].T, mode="economic")[0]
    lengths = np.square(terms).sum(axis=1)
    left, residual = terms - terms @ basis @ basis.T, target - basis @ (target @ basis)
    chosen, chance = list(range(first)), 2 * np.log(len(terms) - first + 1)
    for _ in range((len(target) - first) * 2 // 3):
        squares = np.square(left).sum(axis=1)
        gains = np.where(squares > 1e-12 * lengths, (left @ residual) ** 2 / squares, 0)
        best = int(gains.argmax())
        if not gains[best] * (len(target) - len(chosen)) > chance / 2 * (residual @ residual):
            break
        direction = left[best] / np.sqrt(squares[best])
        residual = residual - direction * (direction @ residual)
        left -= np.outer(left @ direction, direction)
        chosen.append(best)
    return chosen
