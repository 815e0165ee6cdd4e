"""The likelihood of a model without groups, whose scores come from the family's gradient."""

from collections.abc import Iterator

import numpy as np

from credibly.families.tuned import is_logistic, logistic_slopes
from credibly.inference.likelihood.ascent import Estimates, Maximiser, Threshold, packed, whitening
from credibly.inference.problem import Problem
from credibly.model import Point
from credibly.model.outcome_scale import outcome_scale
from credibly.priors import REAL
from credibly.resources import slices

RUNAWAY = 0.05  # a last step that moves a row this many typical changes is on its way to infinity


class Ungrouped(Maximiser):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        # Among many rows a fit costs more than its turn, and small batches let more be skipped.
        self.batch = int(np.clip(2**20 // len(problem.rows), 32, self.batch))

    def log_likelihood(self, x: np.ndarray) -> np.ndarray:
        return self.problem.log_likelihood(Point(self.problem.space.constrain(x), ()))

    def maximise(self, included: np.ndarray, threshold: Threshold = -np.inf) -> Estimates:
        every = self.start(included, self.guess)
        first, threshold = every.log_likelihood.copy(), np.broadcast_to(threshold, len(included))
        self.ascend(every, threshold)
        # A long ascent, or one that stalled, may have ended on a lower peak or on a plateau.
        doubtful = self._stalled(every) | (every.log_likelihood > first + 2)
        again = np.flatnonzero(doubtful & (every.log_likelihood > threshold - 50))
        if len(again) and not self.one_peak:
            other = self.start(included[again], self.guess)
            other.x[:] = self.without_slopes(self.guess.x)
            other.log_likelihood[:] = self.log_likelihood(other.x[:1])
            self.ascend(other, threshold[again])
            every.keep_higher(again, other)
        return every

    def _stalled(self, every: Estimates) -> np.ndarray:
        return np.square(every.scores).sum(axis=1) > self.roughest

    def ascend(self, every: Estimates, threshold: Threshold) -> None:
        """There may be no peak, at which BIC's approximation would hold.

        An ascent can stall at a wall, as where an identity link takes a rate to zero. And heavy
        tails can let a scale shrink for ever, about a few rows that are fitted exactly.
        """
        super().ascend(every, threshold)
        stalled = np.flatnonzero(self._stalled(every) & (every.log_likelihood > threshold - 50))
        if len(stalled):
            onward = np.vecmat(every.scores[stalled], every.directions[stalled])
            onward /= np.sqrt(np.vecdot(onward @ self.guess.information, onward))[:, None]
            walled = np.isinf(self.log_likelihood(every.x[stalled] + 1e-3 * onward))
            every.log_likelihood[stalled[walled]] = np.inf
        if self.problem.spec.likelihood.scalars and not self.problem.spec.likelihood.discrete:
            absurd = self.log_likelihood(self.guess.x[None]) + 2 * self.problem.weights.sum()
            every.log_likelihood[every.log_likelihood > absurd] = np.inf

    def _tiles(self, x: np.ndarray) -> Iterator[tuple[slice, dict[str, np.ndarray]]]:
        """Some rows at a time, and the likelihood's inputs on them."""
        problem, point = self.problem, Point(self.problem.space.constrain(x), ())
        for part in slices(len(problem.rows), len(x)):
            rows = {name: values[:, part] for name, values in problem.row_values.items()}
            yield part, problem.inputs(point, part) | rows

    def scores(self, at: Estimates) -> np.ndarray:
        problem, gradient = self.problem, np.zeros(at.x.shape)
        for part, inputs in self._tiles(at.x):
            by_row = problem.spec.likelihood.gradient(inputs)[1:]
            scores = [own * problem.weights[part] for own in by_row]
            slots, scalars = scores[: len(problem.columns)], scores[len(problem.columns) :]
            sums = [own @ c.X[part] for own, c in zip(slots, problem.columns, strict=True)]
            gradient += np.column_stack([*sums, *(own.sum(axis=1) for own in scalars)])
        ahead, behind = (
            problem.space.constrain(at.x[:, None] + step * at.directions) for step in (1e-4, -1e-4)
        )
        return np.matvec(ahead - behind, gradient) / 2e-4


class Glm(Ungrouped):
    """A likelihood that is concave in one linear predictor, with no other parameter.

    It has one peak, and X'WX gives Newton's steps.
    """

    one_peak = True
    roughest = 1.0  # Newton's last step leaves an error near its promise to the power 1.5

    def _by_row(self, inputs: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The log density's derivative in the linear predictor, and minus its second derivative."""
        likelihood, linear = self.problem.spec.likelihood, self.problem.spec.parameters.linears[0]
        eta, step = inputs[linear.slot], 1e-6 * linear.spread
        if is_logistic(likelihood):
            return logistic_slopes(eta, inputs)
        here, there = (likelihood.gradient(inputs | {linear.slot: e})[1] for e in (eta, eta + step))
        return here, (here - there) / step

    def updated(self, at: Estimates) -> tuple[np.ndarray, np.ndarray]:
        X, weights, columns = self.problem.columns[0].X, self.problem.weights, packed(at.free)
        gradient, information = np.zeros(at.x.shape), np.zeros((*columns.shape, columns.shape[1]))
        for part, inputs in self._tiles(at.x):
            scores, curvatures = self._by_row(inputs)
            gradient += (scores * weights[part]) @ X[part]
            information += _products(curvatures * weights[part], X[part], columns)
        exact, directions = whitening(information, at.free), at.directions.copy()
        concave = np.isfinite(exact).all(axis=(1, 2))  # elsewhere, the last directions serve
        directions[concave, : columns.shape[1]] = exact[concave]
        return directions, np.matvec(directions, np.nan_to_num(gradient))

    def finite(self, maxima: Estimates) -> np.ndarray:
        """Whether each maximum is reached at finite coefficients, as it is not under separation."""
        X, last = self.problem.columns[0].X, np.vecmat(maxima.scores, maxima.directions)
        moves = [np.abs(last @ X[part].T).max(axis=1) for part in slices(len(X), len(last))]
        return np.max(moves, axis=0) < RUNAWAY * self.problem.spec.parameters.linears[0].spread


def is_glm(problem: Problem) -> bool:
    """Whether `Glm` serves. Each row's log density is tried over a range of its predictor."""
    spec, likelihood = problem.spec, problem.spec.likelihood
    if spec.parameters.blocks or len(likelihood.slots) + len(likelihood.scalars) > 1:
        return False
    if spec.family.predictor_range != REAL:
        return False
    linear, centre = spec.parameters.linears[0], outcome_scale(spec.family, problem.rows).centre
    eta = centre + linear.spread * np.linspace(-3, 3, 7)[:, None] + problem.columns[0].offset
    densities = likelihood.logp({linear.slot: eta} | problem.row_values)
    return bool((np.diff(densities, 2, axis=0) <= 1e-9 * (1 + np.abs(densities[1:-1]))).all())


def _products(weights: np.ndarray, X: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """X' diag(w) X on each model's columns, for its row w of the weights."""
    if X.shape[1] > min(len(weights) / 2, 3 * columns.shape[1]):
        own = np.ascontiguousarray(X.T)[columns]
        return (own * weights[:, None]) @ own.mT
    # With many models and few columns, one product with every pair of columns is quicker.
    first, second = np.triu_indices(X.shape[1])
    places = np.empty((X.shape[1],) * 2, int)
    places[first, second] = places[second, first] = np.arange(len(first))
    sums, models = weights @ (X[:, first] * X[:, second]), np.arange(len(weights))[:, None, None]
    return sums[models, places[columns[..., None], columns[:, None]]]
