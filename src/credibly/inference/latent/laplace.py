"""The Laplace approximation: a mode of the population parameters and effects, and its curvature.

It only guides proposals and NUTS's coordinates, so it has to be near the mark, and not exact.
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from credibly.errors import ModelError
from credibly.inference import newton
from credibly.inference.algebra.qr import invert_triangle
from credibly.inference.approximation import Approximation
from credibly.inference.latent import pooling
from credibly.inference.latent.covariances import Scales
from credibly.inference.latent.curvature import Curvature, is_related
from credibly.inference.latent.sparse_factor import Factor, factor_of
from credibly.inference.problem import Problem, defined
from credibly.inference.transforms import Transform
from credibly.model import Point

MANY = 15  # coefficients
PROBES = 8  # draws that measure how uncertain each row is (Hutchinson 1989)
WEAK_TIE = 0.003  # a partial correlation between effects that is not worth its arithmetic


class Infeasible(ModelError):
    """The posterior is zero at the starting point."""


@dataclass(frozen=True)
class Mode:
    """The population's coordinates are near `centre + root @ standard normal`."""

    centre: np.ndarray
    root: np.ndarray
    log_density: float  # of the hyperparameters, with all else integrated out
    hyper: np.ndarray  # their coordinates
    hyper_sds: np.ndarray
    order: list[int]  # of the blocks in `effects` and `factor`
    effects: np.ndarray
    whitening: sparse.csr_array  # of the effects under their prior, at `hyper`
    factor: Factor
    related: np.ndarray  # whether each effect depends on other levels' under its prior

    @property
    def log_mass(self) -> float:
        return self.log_density + np.log(self.hyper_sds).sum()

    @property
    def peak(self) -> Approximation:
        """Of the population's coordinates."""
        return Approximation(self.centre, self.root, self.log_mass)

    @property
    def top_level(self) -> Approximation:
        """Of the population's coordinates, then the hyperparameters'."""
        root = linalg.block_diag(self.root, np.diag(self.hyper_sds))
        return Approximation(np.append(self.centre, self.hyper), root, self.log_mass)

    def conditionals(self) -> tuple[np.ndarray, np.ndarray, sparse.csr_array]:
        """The data's precision for each effect, and their score: `scores - couplings @ before`.

        `before` is the whitened population parameters, then the earlier effects. The data's part
        of each is the posterior's less the prior's.
        """
        first, pivots = len(self.centre), self.factor.pivots[len(self.centre) :]
        if not len(pivots):
            return pivots, pivots, sparse.csr_array((0, first))
        rows, prior = self.factor.matrix()[first:], self.whitening.diagonal()
        head = invert_triangle(self.factor.head[:first, :first], lower=True)
        population = sparse.csr_array(pivots[:, None] * (rows[:, :first] @ head))
        earlier = sparse.diags_array(pivots) @ sparse.tril(rows[:, first:], -1, "csr")
        earlier = earlier.tocoo()
        weak = np.abs(earlier.data) < WEAK_TIE * pivots[earlier.row] * pivots[earlier.col]
        earlier.data[weak & ~self.related[earlier.row]] = 0
        from_prior = sparse.diags_array(prior) @ sparse.tril(self.whitening, -1)
        earlier = earlier.tocsr() - from_prior
        if self.related.any():  # such effects vary far more than their pivots show
            sds = np.sqrt(np.square(self.factor.colour(_signs(rows.shape[1]))).mean(axis=1))
            own = np.repeat(np.arange(len(pivots)), np.diff(earlier.indptr))
            weak = np.abs(earlier.data) * sds[first:][earlier.indices] < WEAK_TIE * pivots[own]
            earlier.data[weak & self.related[own]] = 0
        earlier.eliminate_zeros()
        scores = pivots**2 * self.effects + (earlier + from_prior) @ self.effects
        couplings = sparse.hstack([population, earlier], "csr")
        return np.maximum(pivots**2 - prior**2, 0), scores, couplings


def _signs(size: int) -> np.ndarray:
    return np.random.default_rng(0).choice([-1.0, 1.0], (size, PROBES))


def noises(problem: Problem) -> list[float]:
    return [placed.linear.spread for placed in problem.spec.parameters.blocks]


def is_crowded(problem: Problem, pooled: float) -> bool:
    """With many coefficients, the mode lies several sds from where the mass is."""
    scalars = problem.spec.parameters.scalar_span
    few_rows = scalars.stop > scalars.start and 4 * scalars.start > problem.weights.sum() > 0
    return few_rows or (scalars.start > MANY and not pooled)


def climb(
    problem: Problem,
    space: Transform,
    start: np.ndarray,
    pooled: float = 0,
    held: np.ndarray | None = None,
) -> Mode:
    """Newton's method from `start`, with the blocks' scales re-estimated between its steps.

    If `pooled`, the blocks are left out, and that many times a weak ridge holds it to the start.
    `held` coordinates stay put until the others have adjusted to them.
    """
    scales = space.one[space.one >= problem.spec.parameters.scalar_span.start]
    hyper = np.zeros(0) if pooled else pooling.pooled_scales(problem, noises(problem))
    if not is_crowded(problem, pooled):
        with suppress(Infeasible):
            mode = Climber(problem, space, start, pooled, False, hyper).climbed(held)
            # A scale that collapses shows that the few rows which bear on it were fitted exactly.
            if not np.any((start - mode.centre)[scales] > 10):
                return mode
    return Climber(problem, space, start, pooled, True, hyper).climbed(held)


class Climber:
    """If `crowded`, rows are blurred by the coefficients' uncertainty as well as the effects'."""

    def __init__(
        self,
        problem: Problem,
        space: Transform,
        start: np.ndarray,
        pooled: float,
        crowded: bool,
        hyper: np.ndarray,
        effects: np.ndarray | None = None,
    ) -> None:
        self.problem, self.space, self.x, self.crowded = problem, space, start, crowded
        self.curvature = Curvature(problem, with_blocks=not pooled)
        self.effects = np.zeros(self.curvature.size) if effects is None else effects
        self.scales = Scales(problem, self.curvature.order, hyper)
        self.scalars = problem.spec.parameters.scalar_span
        no_ridge = np.zeros((0, len(start[self.scalars])))
        self.ridge = pooled * linalg.block_diag(*(own.ridge for own in problem.columns), no_ridge)
        self.anchor = start
        self.spreads = [linear.spread for linear in problem.spec.parameters.linears]
        self.tolerance = 1e-5 if pooled else 0.3 if len(self.effects) else 1e-3
        self.root = self._directions() * min(self.spreads)
        self.height = self.height_at(self.x, self.effects)
        if np.isinf(self.height):
            self.x = self.anchor = self._feasible()
            self.height = self.height_at(self.x, self.effects)

    def _feasible(self) -> np.ndarray:
        """The best of many points around a start that has no density, as when a shift passes y."""
        space, rng = self.space, np.random.default_rng(0)
        widths = np.linalg.norm(self.root, axis=1) * np.sqrt(self.problem.weights.sum() + 1)
        widths[space.bounded] = 3
        moves = rng.standard_t(3, (1000, len(space))) * widths
        moves *= rng.random(moves.shape) < max(2 / len(space), 0.3)
        moves[:300, np.setdiff1d(range(len(space)), space.bounded)] = 0
        tries = self.x + moves
        likelihood = self.problem.log_likelihood(Point(space.constrain(tries), ()))
        heights = defined(likelihood + space.log_prior(tries))
        if np.isinf(heights.max()):
            raise Infeasible(
                f"The {self.problem.spec.family.name} family gives these rows no probability at "
                "any value tried. Check that it can give every outcome, and that the priors "
                "allow values under which it can."
            )
        return tries[heights.argmax()]

    def _directions(self) -> np.ndarray:
        """d x / d z."""
        return self.space.displacements(self.x, self.curvature.basis)

    def height_at(self, x: np.ndarray, effects: np.ndarray) -> float:
        penalties = np.append(self.scales.whitened(effects), self.ridge @ (x - self.anchor))
        likelihood = self.curvature.log_likelihood(self.space.constrain(x), effects)
        height = likelihood + self.space.log_prior(x[None])[0] - penalties @ penalties / 2
        return height if np.isfinite(height) else -np.inf

    def _prior_derivatives(self) -> tuple[np.ndarray, np.ndarray]:
        """Differences over a part of the posterior's own width, which smooths a kink away."""
        steps = 0.2 * np.linalg.norm(self.root, axis=1)
        steps[self.space.bounded] = np.minimum(steps[self.space.bounded], 0.02)
        stencil = np.vstack([0 * steps, np.diag(steps), -np.diag(steps)])
        heights = self.space.log_prior(self.x + stencil)
        rises = (heights[1:] - heights[0]).reshape(2, -1)
        forward, backward = np.where(np.isfinite(rises).all(axis=0), rises, 0)
        return (forward - backward) / (2 * steps), -(forward + backward) / steps**2

    def _units(self, values: np.ndarray) -> np.ndarray:
        """A large change in each of the likelihood's inputs."""
        slopes = np.abs(np.diag(self.space.jacobian(self.x)))
        return np.append(
            self.spreads, np.where(slopes == 1, np.abs(values) + 1, slopes)[self.scalars]
        )

    def _step(self, held: np.ndarray) -> tuple[np.ndarray, float]:
        """Newton's step in x and then in the effects, and twice the rise that it promises."""
        size, values, directions = len(self.x), self.space.constrain(self.x), self._directions()
        units = self._units(values)
        scores, hessians = self.curvature.by_row(values, self.effects, units)
        gradient = self.curvature.gradient(scores)
        # x has a gradient and a diagonal Hessian of its own: from its priors, and its curved map.
        slopes, diagonal = self._prior_derivatives()
        slopes -= self.ridge.T @ (self.ridge @ (self.x - self.anchor))
        diagonal -= np.linalg.solve(directions.T, gradient[:size]) * self.space.convexity(self.x)
        diagonal += held * 1e6 / np.square(self.root).sum(axis=1)
        gradient[:size] += slopes @ directions
        self._rows_gradient = gradient.copy(), self.effects
        gradient[size:] += self.scales.score(self.effects)
        least = units[:, None] ** -2.0
        floor = least + np.minimum(scores**2, 1e4 * least)
        self.factor = self._factored(directions, hessians, diagonal, floor)
        if not held.any():
            self.root = directions @ self._population_root()
        step = self.factor.solve(gradient)
        return np.append(directions @ step[:size], step[size:]), float(step @ gradient)

    def _factored(
        self, directions: np.ndarray, hessians: np.ndarray, diagonal: np.ndarray, floor: np.ndarray
    ) -> Factor:
        """The rows' and priors' curvature. Where that is not concave, a concave stand-in."""
        ridge = self.ridge @ directions
        for caution in (1e-6, 1e-2, 1, 0):
            population = directions.T * diagonal @ directions + ridge.T @ ridge
            self._rows_precision = self.curvature.precision(hessians, population, [])
            with suppress(np.linalg.LinAlgError):
                return self._factor_under(self.scales)
            own = np.abs(np.diagonal(hessians).T) + caution * floor
            hessians, diagonal = np.eye(len(own))[..., None] * own, np.abs(diagonal)
        raise Infeasible("The data and priors leave some parameter free. Give it a proper prior.")

    def _factor_under(self, scales: Scales) -> Factor:
        precision = scales.added_to(self._rows_precision)
        return factor_of(precision, self.curvature.shapes, self.curvature.related)

    def _marginal(self, scales: Scales) -> float:
        """The log density of other scales, if the last step's quadratic were the likelihood."""
        gradient, effects = self._rows_gradient
        score = gradient + self._rows_precision @ np.append(0 * self.x, effects)
        factor = self._factor_under(scales)
        return score @ factor.solve(score) / 2 - np.log(factor.pivots).sum() + scales.log_prior

    def _population_root(self) -> np.ndarray:
        """A root of z's covariance, with the effects integrated out."""
        return invert_triangle(self.factor.head[: len(self.x), : len(self.x)], lower=True)

    def climbed(self, held: np.ndarray | None) -> Mode:
        if held is not None and held.any() and not held.all():
            self._run(held)
        self._run(np.zeros(len(self.x), bool))
        return self._mode()

    def promise(self) -> float:
        return self._step(np.zeros(len(self.x), bool))[1]

    def settle(self) -> None:
        """Climb with the scales as they are."""
        self._climb(np.zeros(len(self.x), bool), 1 + len(self.effects) / 100, most=8)

    def _climb(self, held: np.ndarray, tolerance: float, most: int = 100) -> float:
        """Move x and the effects together, and give what the last step promised."""
        size = len(self.x)

        def height(point: np.ndarray) -> float:
            return self.height_at(point[:size], point[size:])

        def step(point: np.ndarray) -> tuple[np.ndarray, float]:
            self.x, self.effects = point[:size], point[size:]
            return self._step(held)

        start, scales = np.append(self.x, self.effects), self.space.bounded
        found = newton.climb(height, step, start, self.height, tolerance, most, scales)
        self.x, self.effects, self.height = found.x[:size], found.x[size:], found.height
        return found.promise

    def _run(self, held: np.ndarray) -> None:
        """Climb near the mode, estimate the scales and the blur there, and repeat."""
        rounds = 32 if self.crowded else 12 if len(self.effects) else 0
        near = 2 + len(self.effects) / 4
        for turn in range(rounds):
            promise = self._climb(held, near, most=1 if self.crowded else 100)
            levels = self.factor.levels(self.curvature.shapes)
            hyper, moved = self.scales.update(self.effects, levels, self._marginal)
            if moved > 0.5 or not turn or (self.crowded and promise > 0.1):
                shrunk = np.any(hyper < self.scales.x - 2)
                self.scales.move(hyper)
                if shrunk:  # the factor would blur the rows far too much
                    self._step(held)
                self.blur()
            elif promise < self.tolerance:
                return
        self._climb(held, self.tolerance)

    def blur(self) -> None:
        """Blur the rows by the uncertainty of their linear predictors."""
        signs = _signs(len(self.x) + len(self.effects))
        signs[: len(self.x)] *= self.crowded
        self.curvature.set_blur(self.factor.colour(signs))
        self.height = self.height_at(self.x, self.effects)
        if np.isinf(self.height):
            self.curvature.blur.clear()
            self.height = self.height_at(self.x, self.effects)

    def log_density(self) -> float:
        """Laplace's integral over all but the hyperparameters. Its volume replaces the blur."""
        self.curvature.blur.clear()
        volume = np.linalg.slogdet(self.root)[1] - np.log(self.factor.pivots[len(self.x) :]).sum()
        return self.height_at(self.x, self.effects) + volume + self.scales.log_prior

    def _mode(self) -> Mode:
        scales = self.scales
        return Mode(
            self.x,
            self.root,
            self.log_density(),
            scales.x,
            scales.widths,
            self.curvature.order,
            self.effects,
            scales.whitening,
            self.factor,
            np.repeat(
                [is_related(b) for b, _ in scales.blocks], [a * b for a, b in self.curvature.shapes]
            ).astype(bool),
        )
