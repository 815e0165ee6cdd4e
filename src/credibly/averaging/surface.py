"""A log likelihood, climbed for many subsets of its coefficients at once.

Each model moves along its own `directions`, the rows of a matrix D that are zero where it leaves a
parameter out. D'D estimates the inverse of minus the Hessian, so a step is `slopes @ D`, and it
promises a rise of |slopes|² / 2. The BFGS update, in product form, keeps D up to date.
"""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from credibly.design import MAIN
from credibly.engines import stacked, starts
from credibly.engines.problem import Problem, defined


class Guess(NamedTuple):
    """A quadratic that is near the log likelihood of the model with every term."""

    x: np.ndarray
    information: np.ndarray


class Climbers(NamedTuple):
    """A row for each model."""

    included: np.ndarray
    x: np.ndarray
    heights: np.ndarray
    directions: np.ndarray
    slopes: np.ndarray  # along each direction
    taken: np.ndarray  # the last step, along each direction

    def take(self, which: np.ndarray) -> "Climbers":
        return Climbers(*(part[which] for part in self))


class Surface:
    """Its coordinates x begin with those of `problem.space`. Subclasses give heights and slopes."""

    batch = 2**9  # models that are worth climbing together
    tolerance = 1e-6  # twice the rise that a last step may promise; that rise is then added
    roughest = 0.02  # the tolerance for a model of next to no weight

    def __init__(self, problem: Problem) -> None:
        self.problem, self.guess = problem, _posterior_mode(problem)
        self.refined: Guess | None = None

    def heights(self, x: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def slopes(self, at: Climbers) -> np.ndarray:
        """Along each of each model's directions."""
        raise NotImplementedError

    def rises(self, at: Climbers, step: float) -> np.ndarray:
        """The change in height over a step along each direction, in standard errors."""
        models, live = np.nonzero(at.directions.any(axis=2))
        rises, moved = np.zeros(at.slopes.shape), at.x[models] + step * at.directions[models, live]
        rises[models, live] = self.heights(moved) - at.heights[models]
        return rises

    def bearings(self, at: Climbers) -> tuple[np.ndarray, np.ndarray]:
        """New directions and the slopes along them, given how the last step changed the slopes."""
        slopes, step = np.nan_to_num(self.slopes(at), posinf=0, neginf=0), at.taken
        fall, length = at.slopes - slopes, np.vecdot(step, step)[:, None] + 1e-300
        # Where the surface is flat or convex, act as if it bent a tenth as much as expected.
        bend = np.vecdot(step, fall)[:, None] / length
        fall, bend = fall + np.maximum(0.1 - bend, 0) * step, np.maximum(bend, 0.1)
        turn = (step / np.sqrt(bend) - fall / bend) / length * step.any(axis=1, keepdims=True)
        directions = at.directions + turn[..., None] * np.vecmat(step, at.directions)[:, None]
        return directions, slopes + turn * np.vecdot(step, slopes)[:, None]

    def refine(self) -> Climbers:
        """The full model's maximum. Later climbs start near it, unless it lies on a plateau."""
        full = self.maximise(np.ones((1, len(self.guess.x)), bool))
        (x,), (directions,), rough = full.x, full.directions, self.guess.information
        wider = np.square(directions).sum(axis=0) / np.diag(np.linalg.inv(rough))
        settled = np.square(full.slopes).sum() < self.roughest and full.heights[0] < np.inf
        if settled and (wider[: len(self.problem.space)] < 100).all():
            root = np.linalg.inv(directions)
            self.refined = Guess(x.copy(), root @ root.T + rough / 1000)
        return full

    def maximise(self, included: np.ndarray, par: np.ndarray | float = -np.inf) -> Climbers:
        """The maximum for each row of `included`, which says what population parameters it has.

        A model whose height is d below `par` has exp(-d) of the weight, so its tolerance grows.
        The height is infinite where the likelihood has no maximum.
        """
        rest = np.ones((len(included), len(self.guess.x) - included.shape[1]), bool)
        included, par = np.hstack([included, rest]), np.broadcast_to(par, len(included))
        every = self.start(included, self.refined or self.guess)
        first = every.heights.copy()
        self.climb(every, par)
        # A long climb, or one that stalled, may have ended on a lower peak or on a plateau.
        stalled = np.square(every.slopes).sum(axis=1) > self.roughest
        again = np.flatnonzero((stalled | (every.heights > first + 2)) & (every.heights > par - 50))
        if len(again) and (other := self.second_start(included[again])):
            self.climb(other, par[again])
            higher = defined(other.heights) > defined(every.heights[again])
            better = again[higher]
            every.x[better], every.heights[better] = other.x[higher], other.heights[higher]
        return every

    def start(self, included: np.ndarray, guess: Guess) -> Climbers:
        """Each model at its maximum of the quadratic, or with no slopes if that is higher."""
        columns, (level, height) = packed(included), self._level
        directions = whitening(guess.information[columns[..., None], columns[:, None]], included)
        x = np.vecmat(directions @ (guess.information @ guess.x), directions)
        heights, zeros = self.heights(x), np.zeros((2, *columns.shape))
        x[heights < height] = level
        return Climbers(included, x, np.maximum(heights, height), directions, *zeros)

    def second_start(self, included: np.ndarray) -> Climbers | None:
        """Somewhere else to start from, or None if that cannot help."""
        other = self.start(included, self.guess)
        other.x[:], other.heights[:] = self._level
        return other

    @cached_property
    def _level(self) -> tuple[np.ndarray, float]:
        """The guess without its slopes, which is a possible point in every model."""
        spec, x = self.problem.spec, self.guess.x.copy()
        constant = spec.defaults.predictors[MAIN].centring.constant
        for linear, span in zip(spec.parameters.linears, spec.parameters.spans, strict=True):
            if linear.key == MAIN:
                x[span] *= np.isin(linear.free, np.r_[constant])
        return x, self.heights(x[None])[0]

    def climb(self, every: Climbers, par: np.ndarray) -> None:
        """Move each model to its maximum, in place."""
        active = np.arange(len(par))
        for _ in range(500):
            every.directions[active], every.slopes[active] = self.bearings(every.take(active))
            every.taken[active] = every.slopes[active]
            promise = np.square(every.slopes[active]).sum(axis=1)
            below = np.maximum(par[active] - every.heights[active] - promise, 0)
            near = promise < np.minimum(self.tolerance * np.exp(below / 2), self.roughest)
            done = active[near]
            every.x[done] += np.vecmat(every.taken[done], every.directions[done])
            every.heights[done] += promise[near] / 2
            if not len(active := self._advance(every, active[~near])):
                break

    def _advance(self, every: Climbers, active: np.ndarray) -> np.ndarray:
        """Halve each step until it rises. Returns the models that rose by more than rounding."""
        steps = np.vecmat(every.taken[active], every.directions[active])
        # A long stride in a scale can land on a plateau, with no slope to lead back.
        scales = np.r_[self.problem.space.bounded, len(self.problem.space) : steps.shape[1]]
        lengths = 2 / np.abs(steps[:, scales]).max(axis=1, initial=2)
        waiting, before = np.arange(len(active)), every.heights.copy()
        for _ in range(40):
            if not len(waiting):
                break
            own = active[waiting]
            x = every.x[own] + lengths[waiting, None] * steps[waiting]
            reached = self.heights(x)
            rose = reached > before[own]
            every.x[own[rose]], every.heights[own[rose]] = x[rose], reached[rose]
            lengths[waiting := waiting[~rose]] /= 2
        every.taken[active] *= lengths[:, None]
        return active[every.heights[active] - before[active] > self.tolerance / 1000]


def _posterior_mode(flat: Problem) -> Guess:
    """Under the default priors, which keep it finite whatever the rows."""
    problem, parameters = replace(flat, spec=replace(flat.spec, given={})), flat.spec.parameters
    if not len(problem.space):
        return Guess(np.zeros(0), np.zeros((0, 0)))
    mode = starts.modes(problem, starts.pool(problem))[0]
    turns = [
        linear.centring[linear.free] @ columns.turn
        for linear, columns in zip(parameters.linears, problem.columns, strict=True)
    ]
    turn = linalg.block_diag(*turns, np.eye(len(mode.centre[parameters.scalar_span])))
    root = np.linalg.inv(turn @ mode.root)
    return Guess(turn @ mode.centre, root.T @ root)


def packed(included: np.ndarray) -> np.ndarray:
    """Each model's included columns, then as many others as make the rows equally long."""
    return np.argsort(~included, axis=1, kind="stable")[:, : included.sum(axis=1).max()]


def whitening(information: np.ndarray, included: np.ndarray) -> np.ndarray:
    """Directions for each model's information on its `packed` columns; NaN if it is not concave."""
    columns = packed(included)
    live, size = np.take_along_axis(included, columns, axis=1), columns.shape[1]
    # The ridge, at the size of rounding errors, keeps near-equal columns from failing.
    own = np.where(live[:, None] & live[..., None], information, np.eye(size))
    roots = stacked.cholesky(own * (1 + 1e-14 * np.eye(size)))
    directions = np.zeros((*columns.shape, included.shape[1]))
    np.put_along_axis(directions, columns[:, None], np.linalg.inv(roots) * live[:, None], axis=2)
    return directions
