"""What every way of weighing models offers, and the pieces that they share."""

from typing import Any, NamedTuple

import numpy as np

from credibly.averaging.candidates import Candidates, null_model
from credibly.averaging.criteria import maximum_or_nan
from credibly.averaging.submodels import Draws
from credibly.errors import ModelError
from credibly.inference.likelihood.ascent import Threshold

KEPT = 100  # of the best models


class Moments(NamedTuple):
    """Posterior E[x] and E[x²], with a last axis over a summary's rows. NaN is not known."""

    mean: np.ndarray
    square: np.ndarray


def unknown_moments(*shape: int) -> Moments:
    return Moments(*np.full((2, *shape, 1), np.nan))


class Scores(NamedTuple):
    """For each of some models. An unidentified one has minus infinity."""

    log_evidence: np.ndarray
    log_likelihood: np.ndarray  # at its maximum
    moments: Moments


class ModelPosterior(NamedTuple):
    """What enumeration or a search learnt of the posterior over models."""

    inclusion: np.ndarray  # of each free term
    error: np.ndarray  # its Monte Carlo sd
    best: np.ndarray  # models, the most probable first
    probability: np.ndarray  # of each of those
    drawn: np.ndarray  # a model for each draw
    moments: Moments  # of the mixture, NaN where not known
    attrs: dict[str, Any]


def none_identified() -> ModelError:
    return ModelError(
        "These rows identify none of the models. Force fewer terms in, or use evidence='marginal'."
    )


class Scorer:
    """Weighs the candidate models, and draws from their posteriors."""

    listed: int  # up to this many models, weighing them all is quicker than a search
    batch: int  # how many models to weigh at once

    def __init__(self, candidates: Candidates, rng: np.random.Generator) -> None:
        self.candidates, self.rng = candidates, rng
        self.warnings: list[str] = []

    def score(self, masks: np.ndarray, threshold: Threshold = -np.inf) -> Scores:
        """It may be rough where the log evidence is too far below `threshold` to matter."""
        raise NotImplementedError

    def draw(self, masks: np.ndarray) -> Draws:
        """One draw from the posterior of each model."""
        raise NotImplementedError

    def null_maximum(self) -> float:
        """The highest log likelihood with no population terms but the constant."""
        return maximum_or_nan(null_model(self.candidates.model))

    def ceiling(self, masks: np.ndarray) -> np.ndarray:
        """A quick upper bound on the log evidence."""
        return np.full(len(masks), np.inf)

    def errors(self, masks: np.ndarray) -> np.ndarray:
        """The Monte Carlo sd of the log evidence."""
        return np.zeros(len(masks))


def distinct(masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The different models, and which of them each row is."""
    packed = np.packbits(np.column_stack([masks, np.ones(len(masks), bool)]), axis=1)
    keys = np.ascontiguousarray(packed).view(f"V{packed.shape[1]}")[:, 0]
    _, first, index = np.unique(keys, return_index=True, return_inverse=True)
    return masks[first], index
