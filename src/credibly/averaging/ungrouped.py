"""The likelihood of a model without groups, whose slopes come from the family's gradient."""

from collections.abc import Iterator

import numpy as np

from credibly.averaging.surface import Climbers, Surface, packed, whitening
from credibly.engines.problem import Problem
from credibly.families.tuned import is_logistic, logistic_slopes
from credibly.spec import Point
from credibly.work import blocks

RUNAWAY = 0.05  # a last step that moves a row this many typical changes is on its way to infinity


class Ungrouped(Surface):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        # Among many rows a fit costs more than its turn, and small batches let more be skipped.
        self.batch = int(np.clip(2**20 // len(problem.rows), 32, self.batch))

    def heights(self, x: np.ndarray) -> np.ndarray:
        return self.problem.log_likelihood(Point(self.problem.space.constrain(x), ()))

    def climb(self, every: Climbers, par: np.ndarray) -> None:
        """A climb may find no peak, at which BIC's approximation would hold.

        It can stall at a wall, as where an identity link takes a rate to zero. And heavy tails can
        let a scale shrink for ever, about a few rows that are fitted exactly.
        """
        super().climb(every, par)
        stalled = np.flatnonzero(np.square(every.slopes).sum(axis=1) > self.roughest)
        if len(stalled := stalled[every.heights[stalled] > par[stalled] - 50]):
            onward = np.vecmat(every.slopes[stalled], every.directions[stalled])
            onward /= np.sqrt(np.vecdot(onward @ self.guess.information, onward))[:, None]
            walled = np.isinf(self.heights(every.x[stalled] + 1e-3 * onward))
            every.heights[stalled[walled]] = np.inf
        if self.problem.spec.likelihood.scalars and not self.problem.spec.likelihood.discrete:
            absurd = self.heights(self.guess.x[None]) + 2 * self.problem.weights.sum()
            every.heights[every.heights > absurd] = np.inf

    def _tiles(self, x: np.ndarray) -> Iterator[tuple[slice, dict[str, np.ndarray]]]:
        """Some rows at a time, and the likelihood's inputs on them."""
        problem, point = self.problem, Point(self.problem.space.constrain(x), ())
        for part in blocks(len(problem.rows), len(x)):
            rows = {name: values[:, part] for name, values in problem.row_values.items()}
            yield part, problem.inputs(point, part) | rows

    def slopes(self, at: Climbers) -> np.ndarray:
        problem, gradient = self.problem, np.zeros(at.x.shape)
        for part, inputs in self._tiles(at.x):
            scores = [
                own * problem.weights[part] for own in problem.spec.likelihood.gradient(inputs)
            ]
            slots, scalars = (
                scores[1 : len(problem.columns) + 1],
                scores[len(problem.columns) + 1 :],
            )
            sums = [own @ c.X[part] for own, c in zip(slots, problem.columns, strict=True)]
            gradient += np.column_stack([*sums, *(own.sum(axis=1) for own in scalars)])
        ahead, behind = (
            problem.space.constrain(at.x[:, None] + step * at.directions) for step in (1e-4, -1e-4)
        )
        return np.matvec(ahead - behind, gradient) / 2e-4


class Glm(Ungrouped):
    """One unbounded linear predictor and no other parameter: Newton's method, on X'WX."""

    roughest = 1.0  # Newton's last step leaves an error near its promise to the power 1.5

    def _by_row(self, inputs: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The log density's slope in the linear predictor, and minus its second derivative."""
        likelihood, linear = self.problem.spec.likelihood, self.problem.spec.parameters.linears[0]
        eta, step = inputs[linear.slot], 1e-6 * linear.spread
        if is_logistic(likelihood):
            return logistic_slopes(eta, inputs)
        here, there = (likelihood.gradient(inputs | {linear.slot: e})[1] for e in (eta, eta + step))
        return here, (here - there) / step

    def bearings(self, at: Climbers) -> tuple[np.ndarray, np.ndarray]:
        X, weights, columns = self.problem.columns[0].X, self.problem.weights, packed(at.included)
        gradient, information = np.zeros(at.x.shape), np.zeros((*columns.shape, columns.shape[1]))
        for part, inputs in self._tiles(at.x):
            scores, bends = self._by_row(inputs)
            gradient += (scores * weights[part]) @ X[part]
            information += _products(bends * weights[part], X[part], columns)
        exact, directions = whitening(information, at.included), at.directions.copy()
        concave = np.isfinite(exact).all(axis=(1, 2))  # elsewhere, the last directions serve
        directions[concave, : columns.shape[1]] = exact[concave]
        return directions, np.matvec(directions, np.nan_to_num(gradient))

    def second_start(self, included: np.ndarray) -> None:
        """The likelihood has one peak."""

    def finite(self, maxima: Climbers) -> np.ndarray:
        """Whether each maximum is reached at finite coefficients, as it is not under separation."""
        X, last = self.problem.columns[0].X, np.vecmat(maxima.slopes, maxima.directions)
        moves = [np.abs(last @ X[part].T).max(axis=1) for part in blocks(len(X), len(last))]
        return np.max(moves, axis=0) < RUNAWAY * self.problem.spec.parameters.linears[0].spread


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
