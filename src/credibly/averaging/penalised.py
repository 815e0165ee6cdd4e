"""Subsets weighed by BIC or AIC, outside least squares."""

from contextlib import suppress
from functools import cached_property

import numpy as np

from credibly.averaging.maximum import Identification, check_maximum, surface_of
from credibly.averaging.refitting import Refitted
from credibly.averaging.scoring import Moments, Par, Scores, distinct, observations, penalty
from credibly.averaging.space import ModelSpace, spread
from credibly.averaging.submodels import Draws, by_name, flattened, merged
from credibly.averaging.ungrouped import Glm
from credibly.engines.contract import Result
from credibly.engines.problem import Problem
from credibly.errors import ModelError
from credibly.model import Model
from credibly.spec import Spec
from credibly.work import blocks, in_threads


class Penalised(Refitted):
    """Draws have flat priors on the coefficients.

    As in BAS, a generalised linear model's posterior is normal about its maximum, if it has one.
    """

    def __init__(self, space: ModelSpace, rng: np.random.Generator, criterion: str) -> None:
        super().__init__(space, rng)
        self.spec = flattened(space.model.spec)
        problem, linear = Problem.of(self.spec, space.model.rows), self.spec.parameters.linears[0]
        self.penalty = penalty(criterion, observations(space.model.rows))
        self.owners = space.owners(self.spec.parameters.population)
        self.identified = Identification(problem)
        self.surface, self.reporting = surface_of(problem), linear.uncentring[:, linear.free]
        self.glm = self.surface if isinstance(self.surface, Glm) else None
        self.batch, self.listed = self.surface.batch, 2**16 if self.surface.batch > 1 else 2**12
        full = self.surface.refine() if self.identified.whole else None
        # If the full model's maximum is finite, so is every other's.
        self.separable = self.glm is not None and not (full and self.glm.finite(full)[0])
        self.closed_form = self.glm is not None and not self.separable
        self._known: dict[bytes, float] = {}

    def _batches(self, included: np.ndarray) -> list[np.ndarray]:
        """The identified models, with those of a size together."""
        sizes, able = included.sum(axis=1), np.flatnonzero(self.identified(included))
        width = min(len(self.space.model.rows), 512) + sizes.max() * included.shape[1] // 8
        able = able[np.argsort(sizes[able], kind="stable")]
        return [able[part] for part in blocks(len(able), width)]

    def _normals(self, included: np.ndarray, par: Par) -> tuple[np.ndarray, ...]:
        """Maxima; the reported coefficients there, or NaN; and roots of their covariances."""
        maxima = self.surface.maximise(included, -np.inf if self.separable else par)
        means = maxima.x @ self.reporting.T
        if self.glm and self.separable:
            means[~self.glm.finite(maxima)] = np.nan
        return maxima.heights, means, maxima.directions @ self.reporting.T

    def score(self, masks: np.ndarray, par: Par = -np.inf) -> Scores:
        penalties = self.penalty * self.space.parameters(masks)
        heights, moments = self._maxima(masks, par + penalties)
        if heights.max() == np.inf:
            check_maximum(self.space.submodel(masks[heights.argmax()]), np.inf)
        return Scores(heights - penalties, heights, moments)

    def _maxima(self, masks: np.ndarray, par: np.ndarray) -> tuple[np.ndarray, Moments | None]:
        included, heights = spread(masks, self.owners), np.full(len(masks), -np.inf)
        mean, square = np.zeros((2, len(masks), len(self.reporting)))

        @np.errstate(all="ignore")
        def climb(rows: np.ndarray) -> None:
            if self.glm:
                heights[rows], mean[rows], roots = self._normals(included[rows], par[rows])
                square[rows] = mean[rows] ** 2 + np.square(roots).sum(axis=1)
            else:
                heights[rows] = self.surface.maximise(included[rows], par[rows]).heights

        if self.batch > 1:
            in_threads(climb, self._batches(included), "Fitting")
        else:  # each climb is slow, so none is made twice
            for row in np.flatnonzero(self.identified(included)):
                if (key := masks[row].tobytes()) not in self._known:
                    climb(np.array([row]))
                heights[row] = self._known.setdefault(key, heights[row])
        return heights, Moments(mean, square) if self.glm else None

    @cached_property
    def _without(self) -> np.ndarray:
        """The maximum likelihood with all but each term, and those that need it."""
        masks = ~(np.eye(len(self.space), dtype=bool) | self.space.needs.T)
        heights = self._maxima(masks, np.full(len(masks), -np.inf))[0]
        return np.where(np.isfinite(heights), heights + 1, np.inf)  # with room for the optimiser

    def ceiling(self, masks: np.ndarray) -> np.ndarray:
        """No model's likelihood is above that of a model that contains it."""
        if self.space.count <= max(16, 4 * len(self.space)) or len(self.space) > 64:
            return super().ceiling(masks)
        highest = np.where(masks, np.inf, self._without).min(axis=1)
        return highest - self.penalty * self.space.parameters(masks)

    def _sample(self, model: Model, owed: int) -> tuple[Spec, Result]:
        with suppress(ModelError):  # separation leaves no posterior under flat priors
            return super()._sample(Model.of(flattened(model.spec), model.frame, model.rows), owed)
        return super()._sample(model, owed)

    def draw(self, masks: np.ndarray) -> Draws:
        if not self.glm:
            return super().draw(masks)
        models, index = distinct(masks)
        included, drawn = spread(models, self.owners), np.empty((len(masks), len(self.reporting)))
        for rows in self._batches(included):
            _, means, roots = self._normals(included[rows], -np.inf)
            for row, mean, root in zip(rows, means, roots, strict=True):
                own = np.flatnonzero(index == row)
                drawn[own] = mean + self.rng.standard_normal((len(own), len(root))) @ root
        finite = np.isfinite(drawn).all(axis=1)
        plain = np.flatnonzero(finite), by_name(self.spec, drawn[finite])
        parts = [plain, *self._parts(masks, np.flatnonzero(~finite))]
        return merged(self.spec.parameters.variables, len(masks), parts)
