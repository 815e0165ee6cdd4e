"""The Dirichlet prior on shares that add to one.

Each share's part of what the earlier ones leave is beta distributed, and those parts are
independent (Connor and Mosimann 1969). So each of these sticks has a prior of its own.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from credibly.errors import ModelError
from credibly.priors.prior import Prior, Written


@dataclass(frozen=True, repr=False)
class Dirichlet(Written):
    concentrations: tuple[float, ...]  # as typed, one may stand for all

    def of(self, count: int, name: str) -> Self:
        """For this many shares."""
        if len(self.concentrations) not in (1, count):
            raise ModelError(f"The prior for {name} needs one number or {count}, but is {self}.")
        return replace(self, concentrations=tuple(np.resize(self.concentrations, count).tolist()))

    @cached_property
    def sticks(self) -> tuple[Prior, ...]:
        own = self.concentrations
        shapes = ((own[k], sum(own[k + 1 :])) for k in range(len(own) - 1))
        return tuple(Prior(f"beta{pair}", "Beta", ("alpha", "beta"), pair) for pair in shapes)

    @staticmethod
    def shares(sticks: np.ndarray) -> np.ndarray:
        """(draws, shares) from (draws, sticks)."""
        ones = np.ones((len(sticks), 1))
        return np.hstack([sticks, ones]) * np.hstack([ones, 1 - sticks]).cumprod(axis=1)

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        return rng.dirichlet(self.concentrations, size)

    def logp(self, shares: np.ndarray) -> np.ndarray:
        """The shares divide their joint log density among them."""
        own = np.array(self.concentrations)
        constant = special.gammaln(own.sum()) - special.gammaln(own).sum()
        return special.xlogy(own - 1, shares) + constant / len(own)
