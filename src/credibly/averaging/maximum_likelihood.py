"""Subsets weighed by BIC or AIC, outside least squares."""

from contextlib import suppress
from functools import cached_property

import numpy as np

from credibly.averaging.candidates import Candidates, spread
from credibly.averaging.criteria import check_maximum, observations, penalty
from credibly.averaging.refitting import Refitted
from credibly.averaging.scoring import Scores, distinct, unknown_moments
from credibly.averaging.submodels import Draws, by_name, merged
from credibly.errors import ModelError
from credibly.inference.importance import glm_draws
from credibly.inference.likelihood.ascent import Threshold
from credibly.inference.likelihood.identification import Identification
from credibly.inference.likelihood.maximum import flattened, maximiser_of
from credibly.inference.likelihood.ungrouped import Glm
from credibly.inference.problem import Problem
from credibly.regression import Model
from credibly.resources import in_threads, progress, slices


class MaximumLikelihood(Refitted):
    """Draws are from each model's posterior under flat priors on its coefficients."""

    def __init__(self, candidates: Candidates, rng: np.random.Generator, criterion: str) -> None:
        super().__init__(candidates, rng)
        self.spec = flattened(candidates.model.spec)
        problem = Problem.of(self.spec, candidates.model.rows)
        self.penalty = penalty(criterion, observations(candidates.model.rows))
        self.owners = candidates.owners(self.spec.parameters.population)
        self.identified, self.maximiser = Identification(problem), maximiser_of(problem)
        self.batch = self.maximiser.batch
        self.listed = 2**16 if self.batch > 1 else 2**12
        self._known: dict[bytes, float] = {}

    def _batches(self, included: np.ndarray) -> list[np.ndarray]:
        """The identified models, with those of a size together."""
        sizes, able = included.sum(axis=1), np.flatnonzero(self.identified(included))
        width = min(len(self.candidates.model.rows), 512) + sizes.max() * included.shape[1] // 8
        able = able[np.argsort(sizes[able], kind="stable")]
        return [able[part] for part in slices(len(able), width)]

    def score(self, masks: np.ndarray, threshold: Threshold = -np.inf) -> Scores:
        penalties = self.penalty * self.candidates.parameters(masks)
        maxima = self._maxima(masks, threshold + penalties)
        if maxima.max() == np.inf:
            check_maximum(self.candidates.submodel(masks[maxima.argmax()]), np.inf)
        return Scores(maxima - penalties, maxima, unknown_moments(len(masks)))

    def _maxima(self, masks: np.ndarray, threshold: np.ndarray) -> np.ndarray:
        included, maxima = spread(masks, self.owners), np.full(len(masks), -np.inf)

        @np.errstate(all="ignore")
        def maximise(rows: np.ndarray) -> None:
            maxima[rows] = self.maximiser.maximise(included[rows], threshold[rows]).log_likelihood

        if self.batch > 1:
            in_threads(maximise, self._batches(included), "Fitting")
        else:  # each is slow, so none is made twice
            for row in np.flatnonzero(self.identified(included)):
                if (key := masks[row].tobytes()) not in self._known:
                    maximise(np.array([row]))
                maxima[row] = self._known.setdefault(key, maxima[row])
        return maxima

    @cached_property
    def _without(self) -> np.ndarray:
        """The maximum likelihood with all but each term, and those that need it."""
        masks = ~(np.eye(len(self.candidates), dtype=bool) | self.candidates.needs.T)
        maxima = self._maxima(masks, np.full(len(masks), -np.inf))
        return np.where(np.isfinite(maxima), maxima + 1, np.inf)  # with room for the optimiser

    def ceiling(self, masks: np.ndarray) -> np.ndarray:
        """No model's likelihood is above that of a model that contains it."""
        terms = len(self.candidates)
        if self.candidates.count <= max(16, 4 * terms) or terms > 64:
            return super().ceiling(masks)
        highest = np.where(masks, np.inf, self._without).min(axis=1)
        return highest - self.penalty * self.candidates.parameters(masks)

    def _fit(self, model: Model, owed: int) -> tuple[Draws, tuple[str, ...]]:
        with suppress(ModelError):  # separation leaves no posterior under flat priors
            return super()._fit(Model.of(flattened(model.spec), model.frame, model.rows), owed)
        return super()._fit(model, owed)

    def draw(self, masks: np.ndarray) -> Draws:
        if not isinstance(glm := self.maximiser, Glm):
            return super().draw(masks)
        models, index = distinct(masks)
        included, owed = spread(models, self.owners), np.bincount(index)
        drawn = np.full((len(masks), len(self.owners)), np.nan)
        for rows in progress(self._batches(included), "Drawing"):
            places = np.concatenate([np.flatnonzero(index == row) for row in rows])
            drawn[places] = glm_draws.draw(glm, glm.maximise(included[rows]), owed[rows], self.rng)
        linear, done = self.spec.parameters.linears[0], np.isfinite(drawn).all(axis=1)
        values = by_name(self.spec, drawn[done] @ linear.uncentring[:, linear.free].T)
        parts = [(np.flatnonzero(done), values), *self._parts(masks, np.flatnonzero(~done))]
        return merged(self.spec.parameters.variables, len(masks), parts)
