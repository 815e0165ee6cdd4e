"""Markov chains over models that are too many to enumerate."""

from typing import NamedTuple, Protocol

import numpy as np

from credibly.averaging.model_priors import ModelPrior
from credibly.averaging.scoring import (
    KEPT,
    ModelPosterior,
    Scorer,
    distinct,
    none_identified,
    unknown_moments,
)
from credibly.resources import progress

RECORDED = 256  # states from each chain in each round
WORST_R_HAT = 1.05
WORST_ERROR = 0.02
_ROUGH = 18  # added to threshold: log evidence good to about 0.001 is enough for a search


class Round(NamedTuple):
    sums: np.ndarray  # (chains, terms + 1): weighted estimates of inclusion, then the weight
    states: np.ndarray
    weights: np.ndarray  # of the states


class Chains(Protocol):
    error: float  # the Monte Carlo sd of an inclusion probability at which to stop
    first: int  # the steps of warm-up, and the fewest in a round
    most: int  # steps in all

    def advance(self, steps: int) -> Round: ...


def identified_starts(scorer: Scorer, count: int) -> np.ndarray:
    masks = scorer.candidates.scattered(count, scorer.rng)
    identified = np.isfinite(scorer.score(masks).log_evidence)
    if not identified[0]:  # the smallest model, which every other contains
        raise none_identified()
    return masks & identified[:, None]


class Metropolis:
    """Add, drop or swap a term (Madigan and York 1995). Proposals are fitted together.

    An inclusion probability p needs flips in proportion to p(1 - p). So each round chooses terms
    at those rates, as the round before it found them.
    """

    error = 0.01

    def __init__(self, scorer: Scorer, prior: ModelPrior) -> None:
        self.scorer, self.prior, self.rng = scorer, prior, scorer.rng
        self.known: dict[bytes, float] = {}
        self.masks = identified_starts(scorer, 32 if scorer.batch > 1 else 8)
        self.scores, self.rates = self._scores(self.masks, -np.inf), np.ones(len(scorer.candidates))
        self.first = max(RECORDED, 5 * len(scorer.candidates))
        self.most = 80 * self.first

    def _scores(self, masks: np.ndarray, threshold: float) -> np.ndarray:
        keys = [np.packbits(mask).tobytes() for mask in masks]
        new = {key: mask for key, mask in zip(keys, masks, strict=True) if key not in self.known}
        if new:
            fresh, scores = np.array(list(new.values())), np.full(len(new), -np.inf)
            if (able := self.scorer.candidates.allows(fresh)).any():
                prior = self.prior(fresh[able])
                found = self.scorer.score(fresh[able], threshold - prior)
                scores[able] = found.log_evidence + prior
            self.known |= zip(new, scores, strict=True)
        return np.array([self.known[key] for key in keys])

    def _proposals(self) -> tuple[np.ndarray, np.ndarray]:
        """Models and their Hastings ratios. With nothing to swap, a chain stays where it is."""
        masks, flips = self.masks, np.zeros(self.masks.shape, bool)
        waits = self.rng.exponential(size=masks.shape) / self.rates
        swap = self.rng.random(len(masks)) < 0.3
        able, ratios = swap & masks.any(axis=1) & ~masks.all(axis=1), np.ones(len(masks))
        flips[~swap, waits[~swap].argmin(axis=1)] = True
        for side in (masks[able], ~masks[able]):
            flips[able, np.where(side, waits[able], np.inf).argmin(axis=1)] = True
        for side in (masks[able], ~masks[able]):
            ratios[able] *= (side @ self.rates) / ((side ^ flips[able]) @ self.rates)
        return masks ^ flips, ratios

    def advance(self, steps: int) -> Round:
        sums, states = np.zeros(self.masks.shape), []
        for step in range(steps):
            proposals, ratios = self._proposals()
            scores = self._scores(proposals, self.scores.max() + _ROUGH)
            taken = scores - self.scores + np.log(ratios) > -self.rng.exponential(size=len(scores))
            self.masks[taken], self.scores[taken] = proposals[taken], scores[taken]
            sums += self.masks
            if step % (steps // RECORDED) == 0:
                states.append(self.masks.copy())
        inclusion = sums.mean(axis=0) / steps
        self.rates = inclusion * (1 - inclusion) + 0.03
        weights = np.full(len(states) * len(sums), steps / len(states))
        return Round(np.column_stack([sums, [steps] * len(sums)]), np.vstack(states), weights)


def search(chains: Chains, scorer: Scorer, prior: ModelPrior, size: int) -> ModelPosterior:
    """Run until the chains agree on every inclusion probability, or their steps are spent."""
    rounds, done, steps = [], 0, chains.first
    with progress(None, "Searching models") as bar:
        chains.advance(chains.first)
        while True:
            rounds.append(chains.advance(steps))
            done += steps
            inclusion, error, r_hat = _agreement(np.sum([own.sums for own in rounds], axis=0))
            # Both the squared error and R-hat's excess over one fall as 1 / steps.
            excess = max((error.max() / chains.error) ** 2, (r_hat - 1) / (WORST_R_HAT - 1) * 1.5)
            needed = min(done * excess, chains.most)
            bar.total = int(max(needed, done))
            bar.update(steps)
            if needed <= done:
                break
            steps = int(np.clip(needed - done, chains.first, 8 * chains.first))
    if r_hat > WORST_R_HAT or error.max() > WORST_ERROR:
        scorer.warnings.append(
            f"The search over models did not converge: R-hat is {r_hat:.2f}, and the inclusion "
            f"probability of {scorer.candidates.terms[error.argmax()]} has a Monte Carlo error of "
            f"{error.max():.3f}. Set max_size=, or use a model prior that favours small models."
        )
    states, index = distinct(np.vstack([own.states for own in rounds]))
    shares = np.bincount(index, np.concatenate([own.weights for own in rounds]))
    shares /= shares.sum()
    drawn = states[scorer.rng.choice(len(states), size, p=shares)]
    attrs = {
        "search": "mcmc",
        "steps": done * len(rounds[0].sums),
        "r_hat": r_hat,
        "models": len(states),
    }
    return ModelPosterior(
        inclusion, error, *_best(states, shares, scorer, prior), drawn, unknown_moments(), attrs
    )


def _agreement(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Inclusion probabilities, their errors from the spread of the chains, and the worst R-hat."""
    each = sums[:, :-1] / sums[:, -1:]
    inclusion = np.minimum(sums[:, :-1].sum(axis=0) / sums[:, -1].sum(), 1)
    between = each.var(axis=0, ddof=1)
    # Gelman and Rubin's ratio, with an indicator's own variance for that within chains.
    ratios = between / np.maximum(inclusion * (1 - inclusion), 1e-3)
    return inclusion, np.sqrt(between / len(each)), float(np.sqrt(1 + ratios.max()))


def _best(
    states: np.ndarray, shares: np.ndarray, scorer: Scorer, prior: ModelPrior
) -> tuple[np.ndarray, np.ndarray]:
    """The most visited models share their part of the visits in their exact proportions."""
    often = np.argsort(-shares, kind="stable")[: 20 * KEPT]
    scores = scorer.score(states[often]).log_evidence + prior(states[often])
    weights = np.exp(scores - scores.max())
    order = np.argsort(-scores, kind="stable")[:KEPT]
    return states[often[order]], weights[order] / weights.sum() * shares[often].sum()
