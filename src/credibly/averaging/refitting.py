"""Subsets whose draws, or marginal likelihood, need a fit for each."""

from collections.abc import Iterator

import numpy as np

from credibly import engines
from credibly.averaging.maximum import maximum
from credibly.averaging.scoring import Par, Scorer, Scores, distinct
from credibly.averaging.space import ModelSpace
from credibly.averaging.submodels import Draws, merged
from credibly.engines.contract import Result
from credibly.engines.evidence import Evidence, evidence
from credibly.model import Model
from credibly.spec import Spec
from credibly.work import progress

_FEWEST = 150  # draws in a chain, however few a model is owed, so that its fit can be checked


class Refitted(Scorer):
    """Each model that is drawn gets a fit from the usual engines."""

    listed, batch = 2**12, 1

    def _sample(self, model: Model, owed: int) -> tuple[Spec, Result]:
        chains = 4 if owed >= 1000 else 2
        draws = max(-(-owed // chains), _FEWEST)
        return model.spec, engines.sample(model.spec, model.rows, "auto", draws, chains, self.rng)

    def _parts(self, masks: np.ndarray, places: np.ndarray) -> Iterator[tuple[np.ndarray, Draws]]:
        models, index = distinct(masks[places])
        for number, mask in enumerate(progress(models, "Fitting the models drawn")):
            own, model = places[index == number], self.space.submodel(mask)
            if not model.spec.parameters.top:
                continue
            spec, result = self._sample(model, len(own))
            picks = np.arange(len(own)) * len(result.point.top) // len(own)
            if len(own) >= len(masks) / 100:
                self.warnings += result.warnings
            yield own, {k: v[picks] for k, v in spec.parameters.report(result.point).items()}

    def draw(self, masks: np.ndarray) -> Draws:
        parts = self._parts(masks, np.arange(len(masks)))
        return merged(self.space.model.spec.parameters.variables, len(masks), parts)


class MarginalLikelihood(Refitted):
    """Each model under the priors that the full model gives its parameters."""

    def __init__(self, space: ModelSpace, rng: np.random.Generator) -> None:
        super().__init__(space, rng)
        self._known: dict[bytes, Evidence] = {}

    def _evidence(self, mask: np.ndarray) -> Evidence:
        if mask.tobytes() not in self._known:
            model = self.space.submodel(mask)
            self._known[mask.tobytes()] = (
                evidence(model.spec, model.rows, self.rng)
                if model.spec.parameters.top
                else Evidence(maximum(model), 0.0)
            )
        return self._known[mask.tobytes()]

    def score(self, masks: np.ndarray, par: Par = -np.inf) -> Scores:
        return Scores(np.array([self._evidence(m).log for m in masks]), np.full(len(masks), np.nan))

    def errors(self, masks: np.ndarray) -> np.ndarray:
        return np.array([self._evidence(mask).error for mask in masks])
