"""Subsets whose draws, or marginal likelihood, need a fit for each."""

from collections.abc import Iterator

import numpy as np

from credibly import engines
from credibly.averaging.candidates import Candidates
from credibly.averaging.scoring import Scorer, Scores, distinct, unknown_moments
from credibly.averaging.submodels import Draws, merged, thinned
from credibly.engines.evidence import Evidence, evidence
from credibly.inference.likelihood.ascent import Threshold
from credibly.inference.likelihood.maximum import maximum
from credibly.regression import Model
from credibly.resources import progress

_FEWEST = 150  # draws in a chain, however few a model is owed, so that its fit can be checked


class Refitted(Scorer):
    """Each model that is drawn gets a fit from the usual engines."""

    listed, batch = 2**12, 1

    def _fit(self, model: Model, owed: int) -> tuple[Draws, tuple[str, ...]]:
        """`owed` draws, and the fit's warnings."""
        chains = 4 if owed >= 1000 else 2
        draws = max(-(-owed // chains), _FEWEST)
        result = engines.sample(model.spec, model.rows, "auto", draws, chains, self.rng)
        values = result.report(model.spec.parameters)
        picks = thinned(draws * chains, owed, self.rng)
        return {name: own[picks] for name, own in values.items()}, result.warnings

    def _parts(self, masks: np.ndarray, places: np.ndarray) -> Iterator[tuple[np.ndarray, Draws]]:
        models, index = distinct(masks[places])
        for number, mask in enumerate(progress(models, "Fitting the models drawn")):
            own, model = places[index == number], self.candidates.submodel(mask)
            if not model.spec.parameters.variables:
                continue
            values, warnings = self._fit(model, len(own))
            if len(own) >= len(masks) / 100:
                self.warnings += warnings
            yield own, values

    def draw(self, masks: np.ndarray) -> Draws:
        parts = self._parts(masks, np.arange(len(masks)))
        return merged(self.candidates.model.spec.parameters.variables, len(masks), parts)


class MarginalLikelihood(Refitted):
    """Each model under the user's priors, and elsewhere the defaults of its own formula."""

    def __init__(self, candidates: Candidates, rng: np.random.Generator) -> None:
        super().__init__(candidates, rng)
        self._known: dict[bytes, Evidence] = {}

    def _evidence(self, mask: np.ndarray) -> Evidence:
        if mask.tobytes() not in self._known:
            model = self.candidates.submodel(mask)
            self._known[mask.tobytes()] = (
                evidence(model.spec, model.rows, self.rng)
                if model.spec.parameters.variables
                else Evidence(maximum(model.spec, model.rows), 0.0)
            )
        return self._known[mask.tobytes()]

    def score(self, masks: np.ndarray, threshold: Threshold = -np.inf) -> Scores:
        logs = np.array([self._evidence(mask).log for mask in masks])
        return Scores(logs, np.full(len(masks), np.nan), unknown_moments(len(masks)))

    def errors(self, masks: np.ndarray) -> np.ndarray:
        return np.array([self._evidence(mask).error for mask in masks])
