"""Maximise a log likelihood by a quasi-Newton method, for many subsets of its coefficients at once.

Each model moves along its own `directions`, the rows of a matrix D that are zero where it leaves a
parameter out. D'D estimates the inverse of minus the Hessian, so a step is `scores @ D`, and it
promises a rise of |scores|² / 2. The BFGS update, in product form, keeps D up to date.

SciPy's optimisers take one model at a time, and the cost of a call is far above a small model's.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg

from credibly.design import MAIN
from credibly.inference.algebra import batched
from credibly.inference.latent import laplace
from credibly.inference.modes import starts
from credibly.inference.problem import Problem

# The log likelihood that a model needs in order to matter. One that is d below it has exp(-d) of
# the weight, so its maximum may be rougher.
type Threshold = np.ndarray | float


class Quadratic(NamedTuple):
    """An approximation to the log likelihood of the model with every term."""

    x: np.ndarray
    information: np.ndarray


class Estimates(NamedTuple):
    """A row for each model."""

    free: np.ndarray  # the coordinates that it may move
    x: np.ndarray
    log_likelihood: np.ndarray
    directions: np.ndarray
    scores: np.ndarray  # the derivative along each direction
    step: np.ndarray  # the last one, along each direction

    def take(self, which: np.ndarray | np.integer) -> "Estimates":
        return Estimates(*(part[which] for part in self))

    def keep_higher(self, which: np.ndarray, other: "Estimates") -> None:
        """Take each of the other's points that is the most likely yet for its model in `which`."""
        for model, x, reached in zip(which, other.x, other.log_likelihood, strict=True):
            if reached > self.log_likelihood[model]:
                self.x[model], self.log_likelihood[model] = x, reached


class Maximiser:
    """Its coordinates x begin with those of `problem.space`."""

    batch = 2**9  # models that are worth taking together
    tolerance = 1e-6  # twice the rise that a last step may promise; that rise is then added
    roughest = 0.02  # the tolerance for a model of next to no weight
    one_peak = False

    def __init__(self, problem: Problem) -> None:
        self.problem, self.guess = problem, _posterior_mode(problem, self.one_peak)

    def maximise(self, included: np.ndarray, threshold: Threshold = -np.inf) -> Estimates:
        """The maximum for each row of `included`, which says what population parameters it has.

        The log likelihood is infinite where it has no maximum.
        """
        raise NotImplementedError

    def log_likelihood(self, x: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def scores(self, at: Estimates) -> np.ndarray:
        raise NotImplementedError

    def updated(self, at: Estimates) -> tuple[np.ndarray, np.ndarray]:
        """New directions and the scores along them, given how the last step changed the scores."""
        scores, step = np.nan_to_num(self.scores(at), posinf=0, neginf=0), at.step
        fall, length = at.scores - scores, np.vecdot(step, step)[:, None] + 1e-300
        # Where the likelihood is flat or convex, act as if it curved a tenth as much as expected.
        curvature = np.vecdot(step, fall)[:, None] / length
        fall += np.maximum(0.1 - curvature, 0) * step
        curvature = np.maximum(curvature, 0.1)
        turn = (step / np.sqrt(curvature) - fall / curvature) / length
        directions = at.directions + turn[..., None] * np.vecmat(step, at.directions)[:, None]
        return directions, scores + turn * np.vecdot(step, scores)[:, None]

    def start(self, included: np.ndarray, guess: Quadratic) -> Estimates:
        """Each model at its maximum of the quadratic, or with no slopes if that is higher."""
        directions = directions_for(guess.information, included)
        x = np.vecmat(directions @ (guess.information @ guess.x), directions)
        level = self.without_slopes(guess.x)
        found = self.log_likelihood(np.vstack([x, level]))
        x[found[:-1] < found[-1]] = level
        return at_rest(included, x, np.maximum(found[:-1], found[-1]), directions)

    def without_slopes(self, x: np.ndarray) -> np.ndarray:
        """A point that every model contains."""
        spec, x = self.problem.spec, x.copy()
        constant = spec.defaults.predictors[MAIN].centring.constant
        for linear, span in zip(spec.parameters.linears, spec.parameters.spans, strict=True):
            if linear.key == MAIN:
                x[span] *= np.isin(linear.free, np.r_[constant])
        return x

    def ascend(self, every: Estimates, threshold: Threshold) -> None:
        """Move each model to its nearest maximum, in place."""
        active, threshold = np.arange(len(every.x)), np.broadcast_to(threshold, len(every.x))
        for _ in range(500):
            every.directions[active], every.scores[active] = self.updated(every.take(active))
            every.step[active] = every.scores[active]
            promise = np.square(every.scores[active]).sum(axis=1)
            below = np.maximum(threshold[active] - every.log_likelihood[active] - promise, 0)
            near = promise < np.minimum(self.tolerance * np.exp(below / 2), self.roughest)
            done = active[near]
            every.x[done] += np.vecmat(every.step[done], every.directions[done])
            every.log_likelihood[done] += promise[near] / 2
            if not len(active := self._line_search(every, active[~near])):
                break

    def _line_search(self, every: Estimates, active: np.ndarray) -> np.ndarray:
        """Halve each step until it rises. Returns the models that rose by more than rounding."""
        steps = np.vecmat(every.step[active], every.directions[active])
        # A long stride in a scale can land on a plateau, with no slope to lead back.
        scales = np.r_[self.problem.space.bounded, len(self.problem.space) : steps.shape[1]]
        lengths = 2 / np.abs(steps[:, scales]).max(axis=1, initial=2)
        waiting, before = np.arange(len(active)), every.log_likelihood.copy()
        for _ in range(40):
            if not len(waiting):
                break
            own = active[waiting]
            x = every.x[own] + lengths[waiting, None] * steps[waiting]
            reached = self.log_likelihood(x)
            rose = reached > before[own]
            every.x[own[rose]], every.log_likelihood[own[rose]] = x[rose], reached[rose]
            lengths[waiting := waiting[~rose]] /= 2
        every.step[active] *= lengths[:, None]
        return active[every.log_likelihood[active] - before[active] > self.tolerance / 1000]


def at_rest(
    free: np.ndarray, x: np.ndarray, log_likelihood: np.ndarray, directions: np.ndarray
) -> Estimates:
    """Before any step."""
    return Estimates(free, x, log_likelihood, directions, *np.zeros((2, *directions.shape[:2])))


def _posterior_mode(flat: Problem, one_peak: bool) -> Quadratic:
    """Without groups, and under the default priors, which keep it finite whatever the rows."""
    problem, parameters = replace(flat, spec=replace(flat.spec, given={})), flat.spec.parameters
    if not len(problem.space):
        return Quadratic(np.zeros(0), np.zeros((0, 0)))
    space, pooled = problem.space, starts.pool(problem)
    if one_peak or parameters.blocks:
        mode = laplace.climb(problem, space, space.unconstrain(pooled.values, pooled.errors), 1)
    else:
        mode = starts.modes(problem, pooled)[0]
    turns = [
        linear.centring[linear.free] @ columns.turn
        for linear, columns in zip(parameters.linears, problem.columns, strict=True)
    ]
    turn = linalg.block_diag(*turns, np.eye(len(mode.centre[parameters.scalar_span])))
    root = np.linalg.inv(turn @ mode.root)
    return Quadratic(turn @ mode.centre, root.T @ root)


def packed(free: np.ndarray) -> np.ndarray:
    """Each model's free coordinates, then as many others as make the rows equally long."""
    return np.argsort(~free, axis=1, kind="stable")[:, : free.sum(axis=1).max()]


def directions_for(information: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Each model's directions, from its own or a shared information on all the coordinates."""
    columns, models = packed(free), np.arange(len(free))[:, None, None]
    information = np.broadcast_to(information, (len(free), *information.shape[-2:]))
    return whitening(information[models, columns[..., None], columns[:, None]], free)


def whitening(information: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Directions for each model's information on its `packed` columns; NaN if it is not concave."""
    columns = packed(free)
    live, size = np.take_along_axis(free, columns, axis=1), columns.shape[1]
    # The ridge, at the size of rounding errors, keeps near-equal columns from failing.
    own = np.where(live[:, None] & live[..., None], information, np.eye(size))
    roots = batched.cholesky(own * (1 + 1e-14 * np.eye(size)))
    directions = np.zeros((*columns.shape, free.shape[1]))
    np.put_along_axis(directions, columns[:, None], np.linalg.inv(roots) * live[:, None], axis=2)
    return directions
