"""The group effects' mode given their covariance, and Laplace's integral over them.

The effects have unit scales, and each block's covariance root L is moved into its columns.
"""

import numpy as np
from scipy import sparse

from credibly.design import MAIN
from credibly.inference import newton
from credibly.inference.algebra.block_cholesky import block_diagonal
from credibly.inference.latent.covariances import unit_precision
from credibly.inference.latent.curvature import Curvature
from credibly.inference.latent.sparse_factor import Factor, factor_of
from credibly.inference.problem import Problem
from credibly.terms import Field

_HELD = 1e30  # the precision of a parameter that is to stay where it is


def difference_units(problem: Problem, values: np.ndarray) -> np.ndarray:
    """A change in each of the likelihood's inputs that keeps well within its bounds."""
    space, parameters = problem.space, problem.spec.parameters
    room = np.min([np.abs(values) + 1, values - space.lower, space.upper - values], axis=0)
    spreads = [linear.spread for linear in parameters.linears]
    return np.append(spreads, room[parameters.scalar_span]) / 20


class EffectModes:
    _last: Factor  # of the precision at the last mode

    def __init__(self, problem: Problem) -> None:
        self.problem, parameters = problem, problem.spec.parameters
        self.curvature = Curvature(problem, with_blocks=True)
        self.columns = dict(self.curvature.indicators)
        size = self.curvature.size
        self.blocks = [parameters.blocks[index].block for index in self.curvature.order]
        self.prior, self.log_normaliser = unit_precision(self.blocks)
        self.main = np.zeros(len(problem.space), bool)  # the first formula's coefficients
        for linear, span in zip(parameters.linears, parameters.spans, strict=True):
            self.main[span] = linear.key == MAIN
        self._effects, self._reached = np.zeros(size), np.inf  # the last mode, and its density

    def log_marginal(self, values: np.ndarray, roots: list[np.ndarray]) -> float:
        """The log likelihood at the population's values and the blocks' `stacked_roots`."""
        self._place(roots)
        effects, other = self._effects, 0 * self._effects
        joint = self._joint(values, effects)
        if joint > self._reached - 10:  # near the last mode, whose curvature serves for a step
            gradient = self._derivatives(values, effects)[0]
            other = effects + self._last.solve(gradient[len(values) :])
        if (there := self._joint(values, other)) > joint:
            joint, effects = there, other
        if not np.isfinite(joint):
            return -np.inf
        _, self._effects, self._reached = self._newton(values, effects, joint, False, 1e-13)
        return self._reached + self.log_normaliser - np.log(self._last.pivots).sum()

    def coefficients(
        self, values: np.ndarray, roots: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The `main` coefficients at their joint mode with the effects, and their information."""
        self._place(roots)
        effects = np.zeros(self.curvature.size)
        values, *_ = self._newton(values, effects, self._joint(values, effects), True, 0.1)
        root = self._last.head[: len(values), : len(values)] @ np.linalg.inv(self.curvature.basis)
        self._reached = np.inf  # that factor cannot serve the effects alone
        return values[self.main], root[:, self.main].T @ root[:, self.main]

    def _place(self, roots: list[np.ndarray]) -> None:
        own = zip(self.curvature.order, self.blocks, strict=True)
        each_level = block_diagonal(*(np.tile(roots[k], (b.shape[0], 1, 1)) for k, b in own))
        self.curvature.indicators = {slot: Z @ each_level for slot, Z in self.columns.items()}

    def _joint(self, values: np.ndarray, effects: np.ndarray) -> float:
        joint = (
            self.curvature.log_likelihood(values, effects) - effects @ (self.prior @ effects) / 2
        )
        return joint if np.isfinite(joint) else -np.inf

    def _newton(
        self, values: np.ndarray, effects: np.ndarray, joint: float, main: bool, tolerance: float
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Newton's method on the effects and, if `main`, on those coefficients too."""
        size, moved = len(values), len(values) * main

        def step(point: np.ndarray) -> tuple[np.ndarray, float]:
            gradient, hessians = self._derivatives(point[:size], point[size:])
            try:
                self._last = self._factor(hessians, main)
            except np.linalg.LinAlgError:  # not concave here
                self._last = self._factor(np.abs(hessians) * np.eye(len(hessians))[..., None], main)
            own = self._last.solve(gradient[size - moved :])
            move = np.append(self.curvature.basis[:, :moved] @ own[:moved], own[moved:])
            return move, own @ gradient[size - moved :]

        def height(point: np.ndarray) -> float:
            return self._joint(point[:size], point[size:])

        point, joint, _ = newton.climb(height, step, np.append(values, effects), joint, tolerance)
        return point[:size], point[size:], joint

    def _derivatives(
        self, values: np.ndarray, effects: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The joint density's gradient, and each row's negative Hessian."""
        units = difference_units(self.problem, values)
        scores, hessians = self.curvature.by_row(values, effects, units)
        gradient = self.curvature.gradient(scores)
        gradient[len(values) :] -= self.prior @ effects
        return gradient, hessians

    def _factor(self, hessians: np.ndarray, main: bool) -> Factor:
        """Of the effects' precision Q + Z'WZ, which follows the population's if `main`."""
        own, exact = self.curvature, any(isinstance(block, Field) for block in self.blocks)
        if main:
            held = np.diag(_HELD * ~self.main)
            prior = sparse.block_diag([sparse.csr_array(held.shape), self.prior], "csr")
            return factor_of(own.precision(hessians, held, []) + prior, own.shapes, exact)
        return factor_of(own.effects_precision(hessians, self.prior), own.shapes, exact, np.inf)
