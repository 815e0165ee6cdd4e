"""The likelihood with group effects integrated out: exactly if normal, else by Laplace's method.

As in lme4 (Bates and others 2015), each block's covariance is LL' with L a free triangle, so a
maximum at an sd of zero or a correlation of one is an ordinary stationary point.
"""

from contextlib import suppress
from dataclasses import replace
from itertools import product

import numpy as np
from scipy import linalg, sparse

from credibly.averaging.surface import Climbers, Guess, Surface
from credibly.engines import stacked, starts
from credibly.engines.curvature import Curvature
from credibly.engines.elimination import Factor
from credibly.engines.marginal import Marginal
from credibly.engines.problem import Problem, defined
from credibly.engines.scales import first_scales
from credibly.errors import ModelError
from credibly.spec import Block
from credibly.work import check_memory

_FLOOR = 1e-9  # added to each relative variance, so that the covariance has an inverse
_DENSE = 200  # effects, up to which a dense matrix is quicker


class Mixed(Surface):
    """After the population's coordinates come each block's: L's diagonal, then its `pairs`.

    Their unit is an effect that moves the rows by half of the block's `noise`.
    """

    def __init__(self, problem: Problem, noises: list[float]) -> None:
        super().__init__(problem)
        self.blocks = [b for b, _, _ in problem.spec.parameters.blocks if isinstance(b, Block)]
        self.units = [first_scales(problem, index, noise) for index, noise in enumerate(noises)]
        self.ends = np.cumsum([len(problem.space), *map(len, self.units)])
        own = [(b, k < len(b.sd_priors)) for b in self.blocks for k in range(len(b.hyperpriors))]
        diagonal = np.array([is_sd for _, is_sd in own])
        errors = np.array([min(0.5, 2 / np.sqrt(block.shape[0])) for block, _ in own])
        information = linalg.block_diag(self.guess.information, np.diag(errors**-2))
        self.guess = Guess(np.append(self.guess.x, diagonal), information)
        self._least = np.append(np.zeros(self.ends[0]), errors * diagonal)

    def hyper(self, x: np.ndarray) -> list[np.ndarray]:
        parts = np.split(x, self.ends, axis=1)[1:-1]
        return [_hyper(*own) for own in zip(self.blocks, parts, self.units, strict=True)]

    def refine(self) -> Climbers:
        """An sd of zero is stationary in every model, so no climb may start there."""
        full = super().refine()
        if self.refined:
            x, information = self.refined
            least = np.minimum(self._least, np.diag(information) ** -0.5)
            x[np.abs(x) < least] = least[np.abs(x) < least]
        return full

    def second_start(self, included: np.ndarray) -> Climbers | None:
        """From uncorrelated effects of a typical size, unless the first start was there."""
        return self.start(included, self.guess) if self.refined else None


def _hyper(block: Block, x: np.ndarray, units: np.ndarray) -> np.ndarray:
    """A block's sds and partial correlations, from its entries of L."""
    width = len(block.sd_priors)
    if not block.lkj:
        return units * np.sqrt(x**2 + _FLOOR)
    root = np.zeros((len(x), width, width))
    first, second = np.transpose(block.pairs)
    root[:, range(width), range(width)], root[:, second, first] = x[:, :width], x[:, width:]
    root = stacked.cholesky(root @ root.mT + _FLOOR * np.eye(width))
    left = np.sqrt(np.square(root[..., ::-1]).cumsum(axis=2))[..., ::-1]
    partial = (root / np.where(left > 0, left, 1))[:, second, first]
    return np.hstack([units[:width] * left[..., 0], (1 + partial) / 2])


class NormalMixed(Mixed):
    """The collapsed engine's density, less its priors."""

    def __init__(self, problem: Problem) -> None:
        # That engine would integrate out a coefficient whose prior is flat or normal.
        spec = replace(problem.spec, given=dict.fromkeys(problem.spec.given, "cauchy(0, 1)"))
        kept = replace(problem, spec=spec)
        fit = starts.least_squares(kept)
        super().__init__(problem, [fit.noise] * len(spec.parameters.blocks))
        self.marginal = Marginal(kept, fit)

    def _points(self, x: np.ndarray) -> np.ndarray:
        population = self.problem.space.constrain(x[:, : self.ends[0]])
        return self.marginal.space.unconstrain(np.hstack([population, *self.hyper(x)]))

    def heights(self, x: np.ndarray) -> np.ndarray:
        points = self._points(x)
        return defined(self.marginal.log_density(points) - self.marginal.space.log_prior(points))

    def climb(self, every: Climbers, par: np.ndarray) -> None:
        super().climb(every, par)
        if self.marginal.rounding(self._points(every.x[[every.heights.argmax()]])[0]) > 0.02:
            raise ModelError(
                "The groups differ by so much more than the rows within them that rounding would "
                "blur the likelihood's maximum. Weigh models by their marginal likelihood, or LOO."
            )

    def slopes(self, at: Climbers) -> np.ndarray:
        """Wide central differences, since the heights are noisy where groups differ hugely."""
        return (self.rises(at, 0.005) - self.rises(at, -0.005)) / 0.01


class Laplace(Mixed):
    """The effects are standard normal, and each block's L is moved into its columns."""

    batch, tolerance = 1, 1e-5  # the tolerance is far below the error of the method itself

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem, [own.linear.spread for own in problem.spec.parameters.blocks])
        self.curvature = Curvature(problem, with_blocks=True)
        self.columns = dict(self.curvature.indicators)
        shapes, size = self.curvature.shapes, self.curvature.size
        dense = sum(levels * width for levels, width in shapes[:-1])
        check_memory(4 * dense**2, "The crossed groups' likelihood", "Compare fits by LOO.")
        # Each level has a copy of its block's L on the diagonal. `_place` fills in the numbers.
        patterns = [sparse.kron(sparse.eye_array(n), np.ones((k, k)), "csr") for n, k in shapes]
        self.roots = sparse.block_diag(patterns, "csr")
        small = size <= _DENSE or not all(map(sparse.issparse, self.columns.values()))
        self.identity = np.eye(size) if small else sparse.eye_array(size, format="csr")
        self.spreads = [own.spread for own in problem.spec.parameters.linears]
        self.effects, self._reached = np.zeros(size), np.inf  # the last mode, and its height

    def heights(self, x: np.ndarray) -> np.ndarray:
        heights = np.full(len(x), -np.inf)
        for index, own in enumerate(x):
            with suppress(np.linalg.LinAlgError):  # a far point overflows
                heights[index] = self._height(own)
        return defined(heights)

    def slopes(self, at: Climbers) -> np.ndarray:
        return self.rises(at, 1e-4) / 1e-4

    def _place(self, x: np.ndarray) -> None:
        hyper, roots = self.hyper(x[None]), []
        for index in self.curvature.order:
            block = self.blocks[index]
            root = block.scales(hyper[index]).T * block.correlation_root(hyper[index])[0]
            roots.append(np.tile(root.ravel(), block.shape[0]))
        self.roots.data = np.concatenate(roots)
        self.curvature.indicators = {slot: Z @ self.roots for slot, Z in self.columns.items()}

    def _newton(self, values: np.ndarray, effects: np.ndarray) -> tuple[np.ndarray, float, float]:
        """The effects' step, twice the rise that it promises, and half their log determinant."""
        own, space = self.curvature, self.problem.space
        room = np.min([np.abs(values) + 1, values - space.lower, space.upper - values], axis=0)
        units = np.append(self.spreads, room[self.problem.spec.parameters.scalar_span]) / 20
        scores, bends = (part * self.problem.weights for part in own.by_row(values, effects, units))
        gradient = sum(Z.T @ scores[slot] for slot, Z in own.indicators.items()) - effects
        try:
            factor = self._factor(bends)
        except np.linalg.LinAlgError:  # not concave here
            factor = self._factor(np.abs(bends) * np.eye(len(bends))[..., None])
        step = factor.solve(gradient)
        return step, step @ gradient, np.log(factor.pivots).sum()

    def _factor(self, bends: np.ndarray) -> Factor:
        """Of the effects' precision, I + Z'WZ."""
        pairs = product(self.curvature.indicators.items(), repeat=2)
        parts = (left.T @ (right * bends[a, b, :, None]) for (a, left), (b, right) in pairs)
        return Factor.of(sum(parts, self.identity), self.curvature.shapes, np.inf)

    def _height(self, x: np.ndarray) -> float:
        values, effects = self.problem.space.constrain(x[: self.ends[0]]), self.effects
        self._place(x)

        def joint(effects: np.ndarray) -> float:
            return self.curvature.log_likelihood(values, effects) - effects @ effects / 2

        if not (height := joint(effects)) > self._reached - 10 and not height > joint(0 * effects):
            height = joint(effects := 0 * effects)  # the last point's mode is too far away
        if not np.isfinite(height):
            return -np.inf
        for _ in range(50):
            step, promise, half_determinant = self._newton(values, effects)
            while promise > 1e-13 and not (reached := joint(effects + step)) > height - 1e-8:
                step, promise = step / 2, promise / 2
            if not promise > 1e-13:
                break
            effects, height = effects + step, reached
        self.effects, self._reached = effects, height
        return height - half_determinant
