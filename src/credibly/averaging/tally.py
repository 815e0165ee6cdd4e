"""Running sums over a stream of models, so that the models themselves are never all held."""

from typing import Any, NamedTuple

import numpy as np

from credibly.averaging.scoring import Moments
from credibly.errors import ModelError

KEPT = 100  # of the best models
NEGLIGIBLE = 1e-10  # a share of the posterior


class Found(NamedTuple):
    """What a search learnt of the posterior over models."""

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


class Tally:
    """Weights are relative to exp(`peak`), the highest score so far."""

    def __init__(self, terms: int, size: int, rng: np.random.Generator) -> None:
        self.rng, self.peak, self.total, self.count = rng, -np.inf, 0.0, 0
        self.included, self.drawn = np.zeros(terms), np.zeros((size, terms), bool)
        self.best, self.scores = np.zeros((0, terms), bool), np.zeros(0)
        self._sums = np.zeros((2, 1))  # of the moments

    @property
    def log_total(self) -> float:
        return float(self.peak + np.log(self.total)) if self.total else -np.inf

    def add(self, masks: np.ndarray, scores: np.ndarray, moments: Moments) -> np.ndarray:
        """Count models with these log posteriors, and give their weights."""
        self.count += int(np.isfinite(scores).sum())
        peak = max(self.peak, scores.max())
        if peak == -np.inf:
            return np.zeros(len(scores))
        weights, fade, self.peak = np.exp(scores - peak), np.exp(self.peak - peak), peak
        mass = weights.sum()
        self.total = self.total * fade + mass
        self.included = self.included * fade + np.einsum("m,mt->t", weights, masks)
        self._sums = self._sums * fade + weights @ np.array(moments)
        self._redraw(masks, weights, mass / self.total)
        self._rank(masks, scores)
        return weights

    def _redraw(self, masks: np.ndarray, weights: np.ndarray, share: float) -> None:
        """Reservoir sampling: each draw moves to the new models with their share of the weight."""
        if moved := self.rng.binomial(len(self.drawn), min(share, 1)):
            places, ends = self.rng.choice(len(self.drawn), moved, replace=False), weights.cumsum()
            self.drawn[places] = masks[
                ends.searchsorted(self.rng.random(moved) * ends[-1], "right")
            ]

    def _rank(self, masks: np.ndarray, scores: np.ndarray) -> None:
        able = np.flatnonzero(scores > (self.scores[-1] if len(self.scores) == KEPT else -np.inf))
        if len(able) > KEPT:
            able = able[np.argpartition(-scores[able], KEPT)[:KEPT]]
        joined = np.append(self.scores, scores[able])
        order = np.argsort(-joined, kind="stable")[:KEPT]
        self.best, self.scores = np.vstack([self.best, masks[able]])[order], joined[order]

    def found(self) -> Found:
        if not self.total:
            raise none_identified()
        moments = Moments(*self._sums / self.total)
        inclusion = np.minimum(self.included / self.total, 1)
        probability = np.exp(self.scores - self.log_total)
        return Found(inclusion, 0 * inclusion, self.best, probability, self.drawn, moments, {})
