"""The collapsed marginal of a normal model with a Gaussian process, which is eliminated first.

In units of sigma, let A be the covariance of the process's whitened share of the rows. Then all
that is needed is one Cholesky factor of I + A, however near singular A is (Rasmussen and Williams
2006, section 3.4.3).
"""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from credibly.inference.algebra import batched
from credibly.inference.latent.marginal import Marginal, Remainder, Solved
from credibly.inference.latent.reduction import Order, columns_of, scaled
from credibly.inference.modes.starts import LeastSquares
from credibly.inference.problem import Problem
from credibly.priors import Prior
from credibly.terms.gp import ExactProcess, Process

UNSEEN = 1e-4  # of the noise's variance: all that the basis functions left to their prior may add
MOST_OTHERS = 200  # effects, if they outnumber the process's


def kind_for(problem: Problem) -> type[Marginal] | None:
    """The marginal that suits the model's widest process, unless other effects dwarf it."""
    if (index := _widest(problem)) is None:
        return None
    block = problem.spec.parameters.blocks[index].block
    if problem.effects - block.shape[1] > max(block.shape[1], MOST_OTHERS):
        return None
    return _Exact if isinstance(block, ExactProcess) else _Spectral


def _widest(problem: Problem) -> int | None:
    blocks = enumerate(own.block for own in problem.spec.parameters.blocks)
    widths = {index: block.shape[1] for index, block in blocks if isinstance(block, Process)}
    return max(widths, key=widths.__getitem__, default=None)


def _solved(roots: np.ndarray, right: np.ndarray, transposed: str) -> np.ndarray:
    """Triangular solves, all in one call if the draws share a root."""
    if not roots.strides[0]:
        return linalg.solve_triangular(roots[0], right.T, transposed, True, check_finite=False).T
    if transposed == "T":
        return batched.solve_transposed(roots, right)
    return batched.solve_transposed(roots.mT[:, ::-1, ::-1], right[:, ::-1])[:, ::-1]


class _ProcessFirst(Marginal):
    def __init__(self, problem: Problem, fit: LeastSquares, priors: Sequence[Prior] = ()) -> None:
        super().__init__(problem, fit, priors)
        self._numbers = (len(self._cross) + len(self.gram)) ** 2

    def _reduced(self, fit: LeastSquares) -> tuple[Order, np.ndarray, None]:
        problem, index = self.problem, _widest(self.problem)
        assert index is not None
        self._block, _, self._span = self.parameters.blocks[index]
        others = [k for k in range(len(self.parameters.blocks)) if k != index]
        parts = columns_of(problem, fit, self.frame, others)
        C = np.hstack([own if isinstance(own, np.ndarray) else own.toarray() for own in parts])
        Z = scaled(problem, [index], fit)[0].Z
        self._own, self._cross = Z.T @ Z, Z.T @ C
        size = Z.shape[1] + C.shape[1]
        return Order([index], others, size**2 * (12 + size / 50), 0), C.T @ C, None

    def _factored(self, A: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, ...]:
        """With LL' = I + A and H = L⁻¹ columns: L above H', H'H, and the log normaliser."""
        width, size = A.shape[1], A.shape[1] + columns.shape[-1]
        bordered, places = np.zeros((len(A), size, size)), np.arange(size)
        bordered[:, :width, :width], bordered[:, width:, :width] = A, columns.mT
        bordered[:, places, places] += np.where(places < width, 1, 1e300)
        lower = batched.cholesky(bordered)[..., :width]
        half = lower[:, width:]
        return lower, half @ half.mT, -batched.log_determinant(lower[:, :width])

    def _parts(self, solved: Solved, dense: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """L, and L⁻¹ times the residual's column."""
        root, half = np.split(solved.first, [solved.first.shape[2]], axis=1)
        return root, np.vecmat(np.hstack([-dense, solved.tail]), half)


class _Spectral(_ProcessFirst):
    """A is Z'Z between the scales. Functions come slowest first, and the last may not matter."""

    def _remainder(self, top_level: np.ndarray, sigma: np.ndarray, tail: np.ndarray) -> Remainder:
        scales = self._block.scales(top_level[:, self._span]) / sigma[:, None]
        later = np.cumsum((np.square(scales) * self._own.diagonal())[:, ::-1], axis=1)
        width = max(1, (later > UNSEEN).sum(axis=1).max())
        scales = scales[:, :width, None]
        A = scales * self._own[:width, :width]
        A *= scales.mT
        lower, explained, log_normaliser = self._factored(A, scales * self._cross[:width])
        left = (self.gram - explained) / sigma[:, None, None] ** 2
        return Remainder(self._bordered(left, tail), log_normaliser, lower)

    def _fill_levels(
        self, solved: Solved, dense: np.ndarray, effects: list[np.ndarray], rng: np.random.Generator
    ) -> None:
        (root, half), scales = self._parts(solved, dense), self._block.scales
        standard, seen = rng.standard_normal((len(dense), len(self._own))), slice(half.shape[1])
        noisy = half / solved.sigma[:, None] + standard[:, seen]
        standard[:, seen] = _solved(root, noisy, "T")
        effects[self.order.largest[0]][:, 0] = standard * scales(solved.top_level[:, self._span])


class _Exact(_ProcessFirst):
    """A is the covariance of each place's total, over the root of its number of rows."""

    _block: ExactProcess

    def _reduced(self, fit: LeastSquares) -> tuple[Order, np.ndarray, None]:
        found = super()._reduced(fit)
        self._sizes = np.sqrt(self._own.diagonal())
        self._own = np.outer(self._sizes, self._sizes)
        self._cross /= np.where(self._sizes, self._sizes, 1)[:, None]
        self._within = found[1] - self._cross.T @ self._cross
        return found

    def _remainder(self, top_level: np.ndarray, sigma: np.ndarray, tail: np.ndarray) -> Remainder:
        hyper, variance = top_level[:, self._span], sigma[:, None, None] ** 2
        A = self._block.correlations(hyper[:, 1:])
        A *= self._own
        A *= hyper[:, 0, None, None] ** 2 / variance
        lower, between, log_normaliser = self._factored(A, self._cross)
        left = (self._within + between) / variance
        return Remainder(self._bordered(left, tail), log_normaliser, lower)

    def _fill_levels(
        self, solved: Solved, dense: np.ndarray, effects: list[np.ndarray], rng: np.random.Generator
    ) -> None:
        """By Matheron's rule: a draw from the prior, plus its misfit to noisy data, kriged."""
        (root, half), sigma = self._parts(solved, dense), solved.sigma[:, None]
        prior = self._block.root(solved.top_level[:, self._span])
        first, second = rng.standard_normal((2, *half.shape))
        half -= _solved(root, self._sizes * np.matvec(prior, first) + sigma * second, "N")
        weights = self._sizes * _solved(root, half, "T") / sigma**2
        effects[self.order.largest[0]][:, 0] = np.matvec(prior, first + np.vecmat(weights, prior))
