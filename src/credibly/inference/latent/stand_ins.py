"""Normal stand-ins for the coefficients' heavy-tailed default priors, and the correction for them.

Only a coefficient with a normal prior can be integrated out. Near its centre a t distribution is
all but normal, and a default is scaled so that the posterior usually lies there. So the draws
are made under normal priors, and a Metropolis step then corrects for the small difference.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from scipy import special

from credibly.errors import CheckFailed
from credibly.inference.importance.proposals import effective_size
from credibly.inference.problem import Problem
from credibly.model import Point
from credibly.priors import REAL, Prior

FAITHFUL = np.log(4)  # the most that a prior's log ratio to its stand-in may vary over the draws
LEAST = 0.5  # effective draws per draw, after all the ratios together
_KEYS = "nu", "mu", "sigma"


def has_stand_in(prior: Prior) -> bool:
    return prior.default and prior.distribution == "StudentT" and prior.support == REAL


class StandIns:
    """The top-level priors, with stand-ins for all the coefficients but those kept `exact`."""

    def __init__(self, problem: Problem, exact: Collection[int] = ()) -> None:
        true = problem.spec.parameters.top_level
        coefficients = range(problem.spec.parameters.spans[0].stop)
        self.places = [k for k in coefficients if has_stand_in(true[k]) and k not in exact]
        self.priors = list(true)
        for place in self.places:
            self.priors[place] = _normal(true[place])
        numbers = [[true[k].arguments[key] for key in _KEYS] for k in self.places]
        self._nu, self._mu, self._sigma = np.reshape(numbers, (-1, 3)).T

    def log_ratios(self, top_level: np.ndarray) -> np.ndarray:
        """Of each prior to its stand-in, at (draws, parameters) values."""
        half = (self._nu + 1) / 2
        squares = np.square((top_level[:, self.places] - self._mu) / self._sigma) / self._nu
        at_centre = special.gammaln(half) - special.gammaln(half - 0.5) - np.log(half) / 2
        return at_centre + half * (squares - np.log1p(squares))

    def unfaithful(self, *log_ratios: np.ndarray) -> list[int]:
        """The coefficients that stray into a tail, where prior and stand-in part ways."""
        variation = np.ptp(np.vstack(log_ratios), axis=0)
        return [k for k, own in zip(self.places, variation, strict=True) if not own < FAITHFUL]


def _normal(prior: Prior) -> Prior:
    """The normal distribution with the same centre, and the same curvature there."""
    nu, mu, sigma = (prior.arguments[key] for key in _KEYS)
    values = mu, sigma * np.sqrt(nu / (nu + 1))
    return replace(prior, distribution="Normal", keywords=("mu", "sigma"), values=values)


def corrected(point: Point, log_weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Run an independence sampler along the draws, in place, and give each draw's source."""
    if effective_size(np.exp(log_weights - log_weights.max())) < LEAST * len(log_weights):
        raise CheckFailed("too many coefficients depend on the tails of their priors")
    sources = np.arange(len(log_weights))
    bars = log_weights + rng.standard_exponential(len(sources))
    # A draw whose bar passes every weight is accepted whatever came before it.
    for draw in np.flatnonzero(bars[1:] < log_weights.max()) + 1:
        if bars[draw] < log_weights[sources[draw - 1]]:
            sources[draw] = sources[draw - 1]
    rejected = np.flatnonzero(sources != np.arange(len(sources)))
    for draws in (point.top_level, *point.effects):
        draws[rejected] = draws[sources[rejected]]
    return sources
