"""The collapsed marginal of a normal model with far more effects than rows, as in a meta-analysis.

The rows' own covariance is then the smaller matrix: sigma² I, plus each sd² times a fixed ZZ'.
"""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from credibly.inference.algebra import batched
from credibly.inference.latent.marginal import Marginal, Remainder, Solved
from credibly.inference.latent.reduction import Matrix, Order, columns_of
from credibly.inference.modes.starts import LeastSquares
from credibly.inference.problem import Problem
from credibly.priors import Prior


def cost(problem: Problem) -> float:
    """Of one point, in the nanoseconds of `Order.cost`. It needs one sd for each block."""
    blocks, rows = [own.block for own in problem.spec.parameters.blocks], len(problem.rows)
    if not blocks or any(len(block.hyperpriors) > 1 for block in blocks):
        return np.inf
    size = rows + problem.columns[0].raw.shape[1]
    return size**2 * (4 + len(blocks) + size / 40)


def suits(problem: Problem) -> bool:
    return problem.effects > len(problem.rows) and cost(problem) < Order.of(problem).cost


class FewRows(Marginal):
    def __init__(self, problem: Problem, fit: LeastSquares, priors: Sequence[Prior] = ()) -> None:
        super().__init__(problem, fit, priors)
        self._numbers = len(problem.rows) ** 2

    def _reduced(self, fit: LeastSquares) -> tuple[Order, np.ndarray, None]:
        every = [*range(len(self.parameters.blocks))]
        *blocks, self._columns = map(_dense, columns_of(self.problem, fit, self.frame, every))
        self._blocks, self._products = blocks, np.array([Z @ Z.T for Z in blocks])
        self._sds = [own.span.start for own in self.parameters.blocks]
        return Order(every, [], cost(self.problem), 0), self._columns.T @ self._columns, None

    def _remainder(self, top_level: np.ndarray, sigma: np.ndarray, tail: np.ndarray) -> Remainder:
        """The covariance is in units of sigma²."""
        ratios = top_level[:, self._sds] / sigma[:, None]
        covariance = np.tensordot(ratios**2, self._products, 1)
        covariance[:, *np.diag_indices(len(self._columns))] += 1
        root = batched.cholesky(covariance)
        white = linalg.solve_triangular(root, self._columns, lower=True, check_finite=False)
        left = white.mT @ white / sigma[:, None, None] ** 2
        return Remainder(self._bordered(left, tail), -batched.log_determinant(root), root)

    def _fill_levels(
        self, solved: Solved, dense: np.ndarray, effects: list[np.ndarray], rng: np.random.Generator
    ) -> None:
        """By Matheron's rule: a draw from the prior, plus its misfit to noisy data, kriged."""
        sds, sigma = solved.top_level[:, self._sds].T[..., None], solved.sigma[:, None]
        misfit = np.hstack([-dense, solved.tail]) @ self._columns.T
        misfit -= sigma * rng.standard_normal(misfit.shape)
        for own, sd, Z in zip(effects, sds, self._blocks, strict=True):
            prior = sd * rng.standard_normal((len(dense), Z.shape[1]))
            own[:], misfit = prior.reshape(own.shape), misfit - prior @ Z.T
        half = linalg.solve_triangular(solved.first, misfit[..., None], lower=True)[..., 0]
        weights = batched.solve_transposed(solved.first, half)
        for own, sd, Z in zip(effects, sds, self._blocks, strict=True):
            own += ((sd / sigma) ** 2 * (weights @ Z)).reshape(own.shape)


def _dense(matrix: Matrix) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
