"""Weigh every model, keeping running sums so that the models themselves are never all held."""

import numpy as np

from credibly.averaging.model_priors import ModelPrior
from credibly.averaging.scoring import KEPT, ModelPosterior, Moments, Scorer, none_identified
from credibly.resources import progress, slices

NEGLIGIBLE = 1e-10  # a share of the posterior


class Totals:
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
            marks = self.rng.random(moved) * ends[-1]
            self.drawn[places] = masks[ends.searchsorted(marks, "right")]

    def _rank(self, masks: np.ndarray, scores: np.ndarray) -> None:
        able = np.flatnonzero(scores > (self.scores[-1] if len(self.scores) == KEPT else -np.inf))
        joined = np.append(self.scores, scores[able])
        order = np.argsort(-joined, kind="stable")[:KEPT]
        self.best, self.scores = np.vstack([self.best, masks[able]])[order], joined[order]

    def found(self) -> ModelPosterior:
        if not self.total:
            raise none_identified()
        moments = Moments(*self._sums / self.total)
        inclusion, error = np.minimum(self.included / self.total, 1), 0 * self.included
        probability = np.exp(self.scores - self.log_total)
        return ModelPosterior(inclusion, error, self.best, probability, self.drawn, moments, {})


def one_by_one(scorer: Scorer, prior: ModelPrior, totals: Totals) -> ModelPosterior:
    """Weigh the most promising models first, and pass over those that are proven negligible."""
    candidates, highest_passed = scorer.candidates, -np.inf
    with progress(None, "Weighing models", int(candidates.count)) as bar:
        for masks in candidates.models():
            ceilings = scorer.ceiling(masks) + prior(masks)
            order = np.argsort(-ceilings, kind="stable")
            for part in slices(len(order), 1, scorer.batch):
                own = order[part]
                needed = ceilings[own] > totals.log_total + np.log(NEGLIGIBLE / candidates.count)
                highest_passed = ceilings[own[~needed]].max(initial=highest_passed)
                totals.count += int((~needed).sum())
                if len(batch := masks[own[needed]]):
                    scores = scorer.score(batch, totals.log_total - prior(batch))
                    totals.add(batch, scores.log_evidence + prior(batch), scores.moments)
                bar.update(len(own))
    found, sure = totals.found(), totals.scores >= highest_passed
    best, probability = found.best[sure], found.probability[sure]
    # The delta method, for evidence that has a Monte Carlo error of its own.
    error = np.linalg.norm((best - found.inclusion).T * probability * scorer.errors(best), axis=1)
    return found._replace(best=best, probability=probability, error=error)
