"""The Laplace approximation: a mode of the population parameters and effects, and its curvature.

It only guides proposals and NUTS's coordinates, so it has to be near the mark, and not exact.
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from credibly.engines.curvature import Curvature
from credibly.engines.elimination import Factor
from credibly.engines.peaks import Peak
from credibly.engines.problem import Problem, defined
from credibly.engines.scales import Scales
from credibly.engines.space import Space
from credibly.engines.triangles import invert_triangle
from credibly.errors import ModelError
from credibly.spec import Point

MANY = 15  # coefficients


class Infeasible(ModelError):
    """The posterior is zero at the starting point."""


@dataclass(frozen=True)
class Mode:
    """The population's coordinates are near `centre + root @ standard normal`."""

    centre: np.ndarray
    root: np.ndarray
    log_mass: float
    hyper: np.ndarray  # the hyperparameters' coordinates
    hyper_sds: np.ndarray
    order: list[int]  # of the blocks in `effects` and `factor`
    effects: np.ndarray
    effect_sds: np.ndarray  # under the prior, at `hyper`
    factor: Factor

    @property
    def peak(self) -> Peak:
        return Peak(self.centre, self.root, self.log_mass)


def explore(
    found: list[Mode],
    problem: Problem,
    start: np.ndarray,
    pooled: float = 0,
    held: np.ndarray | None = None,
) -> None:
    """Climb from a start, if it is feasible, and add its mode unless that is already found."""
    with suppress(Infeasible):
        mode = climb(problem, problem.space, start, pooled, held)
        if not any(known.peak.holds(mode.centre) for known in found):
            found.append(mode)


def climb(
    problem: Problem,
    space: Space,
    start: np.ndarray,
    pooled: float = 0,
    held: np.ndarray | None = None,
) -> Mode:
    """Newton's method from `start`, with the blocks' scales re-estimated between its steps.

    If `pooled`, the blocks are left out, and that many times a weak ridge holds it to the start.
    `held` coordinates stay put until the others have adjusted to them.
    """
    scalars = problem.spec.parameters.scalar_span
    crowded = len(start[scalars]) and 4 * scalars.start > problem.weights.sum() > 0
    # With many coefficients, the mode lies several sds from where the mass is.
    if not (crowded or (scalars.start > MANY and not pooled)):
        with suppress(Infeasible):
            mode = _Climber(problem, space, start, pooled, crowded=False).climbed(held)
            # A scale that collapses shows that the few rows which bear on it were fitted exactly.
            if not np.any((start - mode.centre)[space.one[space.one >= scalars.start]] > 10):
                return mode
    return _Climber(problem, space, start, pooled, crowded=True).climbed(held)


class _Climber:
    """If `crowded`, rows are blurred by the coefficients' uncertainty as well as the effects'."""

    def __init__(
        self, problem: Problem, space: Space, start: np.ndarray, pooled: float, crowded: bool
    ) -> None:
        self.problem, self.space, self.x, self.crowded = problem, space, start, crowded
        self.curvature = Curvature(problem, with_blocks=not pooled)
        self.effects = np.zeros(self.curvature.size)
        self.scales = Scales(problem, self.curvature.order)
        self.scalars = problem.spec.parameters.scalar_span
        no_ridge = np.zeros((0, len(start[self.scalars])))
        self.ridge = pooled * linalg.block_diag(*(own.ridge for own in problem.columns), no_ridge)
        self.anchor = start
        self.spreads = [linear.spread for linear in problem.spec.parameters.linears]
        self.tolerance = 1e-5 if pooled else 0.3 if len(self.effects) else 1e-3
        self.root = self._directions() * min(self.spreads)
        if np.isinf(self._height(self.x, self.effects)):
            self.x = self.anchor = self._feasible()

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
        return linalg.solve_triangular(
            self.space.jacobian(self.x), self.curvature.basis, lower=True, check_finite=False
        )

    def _height(self, x: np.ndarray, effects: np.ndarray) -> float:
        penalties = np.append(effects / self.scales.sds, self.ridge @ (x - self.anchor))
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

    def _newton(self, held: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """The step in x and in the effects, and twice the rise that it promises."""
        size, values, directions = len(self.x), self.space.constrain(self.x), self._directions()
        units = self._units(values)
        scores, bends = self.curvature.by_row(values, self.effects, units)
        gradient, (slope, bend) = self.curvature.gradient(scores), self._prior_derivatives()
        bend -= np.linalg.solve(directions.T, gradient[:size]) * self.space.bend(self.x)
        bend += held * 1e6 / np.square(self.root).sum(axis=1)
        gradient[:size] += (
            slope - self.ridge.T @ (self.ridge @ (self.x - self.anchor))
        ) @ directions
        gradient[size:] -= self.effects / self.scales.sds**2
        floor = units[:, None] ** -2.0
        floor = floor + np.minimum(scores**2, 1e4 * floor)
        self.factor = self._factored(directions, bends, bend, floor)
        if not held.any():
            self.root = directions @ self._population_root()
        step = self.factor.solve(gradient)
        return directions @ step[:size], step[size:], float(step @ gradient)

    def _factored(
        self, directions: np.ndarray, bends: np.ndarray, bend: np.ndarray, floor: np.ndarray
    ) -> Factor:
        """The rows' and priors' curvature. Where that is not concave, a concave stand-in."""
        ridge = self.ridge @ directions
        for caution in (1e-6, 1e-2, 1, 0):
            population = directions.T * bend @ directions + ridge.T @ ridge
            precision = self.curvature.precision(bends, population, self.scales.sds**-2)
            with suppress(np.linalg.LinAlgError):
                return Factor.of(precision, self.curvature.shapes)
            diagonal = np.abs(np.diagonal(bends).T) + caution * floor
            bends, bend = np.eye(len(diagonal))[..., None] * diagonal, np.abs(bend)
        raise Infeasible("The data and priors leave some parameter free. Give it a proper prior.")

    def _population_root(self) -> np.ndarray:
        """A root of z's covariance, with the effects integrated out."""
        return invert_triangle(self.factor.head[: len(self.x), : len(self.x)], lower=True)

    def climbed(self, held: np.ndarray | None) -> Mode:
        if held is not None and held.any() and not held.all():
            self._run(held)
        self._run(np.zeros(len(self.x), bool))
        return self._mode()

    def _run(self, held: np.ndarray) -> None:
        height, rounds = self._height(self.x, self.effects), 0
        for _ in range(100):
            step, effect_step, promise = self._newton(held)
            rise = self._advance(step, effect_step, promise, height) - height
            height += rise
            done = min(promise, 20 * rise) < self.tolerance
            near = done or promise < 2 + len(self.effects) / 4
            if ((near and len(self.effects)) or self.crowded) and rounds < 12 + 20 * self.crowded:
                moved = self.scales.update(self.effects, self.factor.pivots[len(self.x) :])
                if moved > 0.5 or not rounds or (self.crowded and promise > 0.1):
                    rounds, done, height = rounds + 1, False, self._blurred()
                else:
                    self.scales.undo()
            if done:
                break

    def _advance(
        self, step: np.ndarray, effect_step: np.ndarray, promise: float, height: float
    ) -> float:
        """Move along the step, if that gains height, and return the height reached."""
        x, effects = self.x, self.effects
        # A long stride on a log scale can land on a plateau, with no slope to lead back.
        longest = 2 / (np.abs(step[self.space.bounded]).max(initial=0) + 1e-300)
        length, factor = min(1, longest), 0.0
        while length <= longest and promise * length > 1e-7 and length > 1e-9:
            tried = x + length * step, effects + length * effect_step
            reached = self._height(*tried)
            # Far up an exponential wall, Newton's steps are too short, and gain more than promised.
            factor = factor or (0.5 if reached <= height else 2)
            gained = reached > height
            if gained:
                short = length > 1 or reached - height > 0.6 * promise > 10
                (self.x, self.effects), height = tried, reached
            if gained if factor < 1 else not (gained and short):
                break
            length *= factor
        return height

    def _blurred(self) -> float:
        pivots = self.factor.pivots[len(self.x) :]
        root = self._population_root() if self.crowded else None
        self.curvature.set_blur(root, np.minimum(pivots**-2, self.scales.sds**2))
        if np.isinf(self._height(self.x, self.effects)):
            self.curvature.blur.clear()
        return self._height(self.x, self.effects)

    def _mode(self) -> Mode:
        scales, volume = self.scales, np.linalg.slogdet(self.root)[1]
        volume -= np.log(self.factor.pivots[len(self.x) :] * scales.sds).sum()
        log_mass = self._height(self.x, self.effects) + volume + scales.log_mass
        order = self.curvature.order
        return Mode(
            self.x,
            self.root,
            log_mass,
            scales.x,
            scales.widths,
            order,
            self.effects,
            scales.sds,
            self.factor,
        )
