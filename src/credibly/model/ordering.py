"""The order of a mixture's intercepts, which tells its components apart.

The prior is the product of the intercepts' own priors, cut down to where they rise.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from scipy import special

from credibly.errors import ModelError, listing
from credibly.kernels import Tensor
from credibly.priors import Prior
from credibly.terms import Term
from credibly.terms.laws import Independent

LEAST = 1e-3  # the priors' probability of the order, below which they contradict it


@dataclass(frozen=True, eq=False, kw_only=True)
class Ordering(Term):
    """It has no parameters of its own. The order is on the scale that the priors are on."""

    intercepts: dict[str, Prior]  # none, if the user has turned the order off
    parameters = ()

    @cached_property
    def _alike(self) -> bool:
        return len({(p.distribution, p.keywords, p.values) for p in self.intercepts.values()}) == 1

    @cached_property
    def log_mass(self) -> float:
        """The log probability of the order under independent priors; zero if one is flat."""
        priors = list(self.intercepts.values())
        if not (priors and all(prior.proper for prior in priors)):
            return 0.0
        first, *rest = priors
        if self._alike:
            return -float(special.gammaln(len(priors) + 1))
        places, chances = first.sample, np.ones(len(first.sample))
        for prior in rest:  # the chance that all the earlier ones lie in order below each draw
            below = np.append(0, chances.cumsum()) / len(chances)
            places, chances = prior.sample, below[places.searchsorted(prior.sample)]
        return float(np.log(chances.mean() + 1e-300))

    def check(self) -> None:
        by_chance = -special.gammaln(len(self.intercepts) + 1)
        if self.log_mass < max(np.log(LEAST) + by_chance, np.log(1e-5)) and not self._alike:
            raise ModelError(
                f"A mixture's intercepts rise, but the priors on {listing(self.intercepts)} all "
                "but rule that order out. Give them from lowest to highest, or write "
                "mixture(..., order=FALSE)."
            )

    def draw_intercepts(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """(draws, intercepts), by rejection unless they are exchangeable."""
        kept = np.empty((0, len(self.intercepts)))
        while len(kept) < size:
            tries = size if self._alike else min(int(size / np.exp(self.log_mass)) + 9, 2**20)
            drawn = np.column_stack([prior.draw(tries, rng) for prior in self.intercepts.values()])
            drawn = np.sort(drawn) if self._alike else drawn[(np.diff(drawn) > 0).all(axis=1)]
            kept = np.vstack([kept, drawn])
        return kept[:size]


class Above(Independent):
    """A `declaring.Law` that is flat above the value that comes as its scale.

    A law's coordinates have a density that is free of its scale, which a prior cut off there has
    not. So the prior's `density` is added to the PyMC model by itself.
    """

    def density(self, x: Tensor) -> Tensor:
        return self._unscaled_logp(x)

    def draw(self, scale: Tensor) -> Tensor:
        return pt.maximum(super().draw(np.float64(1)), scale)

    def typical(self, scale: Tensor) -> Tensor:
        return scale + 1

    def logp(self, x: Tensor, scale: Tensor) -> Tensor:
        return pt.switch(x >= scale, np.float64(0), -np.inf)

    def constrain(self, u: Tensor, scale: Tensor) -> Tensor:
        return scale + pt.exp(u)

    def unconstrain(self, x: Tensor, scale: Tensor) -> Tensor:
        return pt.log(x - scale)

    def unconstrained_logp(self, u: Tensor) -> Tensor:
        return u
