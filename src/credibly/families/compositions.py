"""Families for a whole that is split into parts: counts in categories, or shares that add to one.

The parts are the categories of a categorical outcome, with the same log odds against the first.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from scipy import special

from credibly.families.builtin import built_in
from credibly.families.categories import entries_of, log_total, softmax
from credibly.families.family import TRIALS, Family
from credibly.kernels import Tensor
from credibly.priors import POSITIVE


def _log_shares(logits: Tensor) -> list[Tensor]:
    total = log_total(entries := entries_of(logits))
    return [entry - total for entry in entries]


def _of_vectors(draw: Callable, logp: Callable, logits: Tensor, other: Tensor) -> Tensor:
    def random(*given: np.ndarray, rng: np.random.Generator, size: tuple | None) -> np.ndarray:
        shares, number = special.softmax(given[0], axis=-1), given[1][..., None]
        shape = np.broadcast_shapes(shares.shape, number.shape, (*(size or ()), 1))
        return draw(rng, np.broadcast_to(shares, shape), number)

    return pm.CustomDist.dist(logits, other, random=random, logp=logp, signature="(k),()->(k)")


def _multinomial(mu: Tensor, total: Tensor) -> Tensor:
    def logp(y: Tensor, mu: Tensor, total: Tensor) -> Tensor:
        pairs = zip(entries_of(y), _log_shares(mu), strict=True)
        ways = pt.gammaln(total + 1) - sum(pt.gammaln(count + 1) for count in entries_of(y))
        return ways + sum(count * log for count, log in pairs)

    def draw(rng: np.random.Generator, shares: np.ndarray, total: np.ndarray) -> np.ndarray:
        return rng.multinomial(total[..., 0].astype(np.int64), shares)

    return _of_vectors(draw, logp, mu, total)


def _dirichlet(mu: Tensor, phi: Tensor) -> Tensor:
    """The shares are the parts over their sum, so rounding and percentages do no harm."""

    def logp(y: Tensor, mu: Tensor, phi: Tensor) -> Tensor:
        parts, shapes = entries_of(y), [phi * pt.exp(log) for log in _log_shares(mu)]
        pairs = zip((pt.log(part / sum(parts)) for part in parts), shapes, strict=True)
        density = pt.gammaln(phi) + sum((a - 1) * log - pt.gammaln(a) for log, a in pairs)
        return check_parameters(density, phi > 0)

    def draw(rng: np.random.Generator, shares: np.ndarray, phi: np.ndarray) -> np.ndarray:
        # A gamma of small shape a underflows, but its log is that of gamma(a + 1) U^(1 / a).
        shapes = np.maximum(phi * shares, 1e-300)
        logs = np.log(rng.gamma(shapes + 1)) - rng.standard_exponential(shapes.shape) / shapes
        return special.softmax(logs, axis=-1)

    return _of_vectors(draw, logp, mu, phi)


multinomial = built_in(
    "multinomial",
    _multinomial,
    probabilities=lambda mu, total: softmax(mu),
    support="categorical",
    parts="count",
)

dirichlet = built_in(
    "dirichlet",
    _dirichlet,
    priors={"phi": "student_t(0.5, 0, 10)"},
    probabilities=lambda mu, phi: softmax(mu),
    support="categorical",
    parts="unit",
)


@dataclass(frozen=True, eq=False, repr=False)
class _Part(Family):
    """Its functions take one part's share, which comes from the log odds of all the parts."""

    @cached_property
    def arguments(self) -> tuple[str, ...]:
        return "mu", *self.priors, *self.constants, *[TRIALS] * (self.support == "count")

    def call(self, function: str, values: Mapping[str, Any]) -> Any:
        others = [values[name] for name in self.priors if name != "phi"]
        share = pt.sigmoid(values["mu"] - log_total(others))
        size = {**values, **self.constants}[TRIALS if self.support == "count" else "phi"]
        return getattr(self, function)(share, size)

    def __reduce__(self) -> tuple:
        others = sum(name != "phi" for name in self.priors)
        return _marginal, (self.support, others, self.constants.get("phi"))


def marginal(family: Family, parts: int) -> Family:
    """One part's family, a binomial or a beta. `other1` and so on are the rest's log odds."""
    return _marginal(family.parts, parts - 1, family.constants.get("phi"))


@cache
def _marginal(support: str, others: int, phi: float | None) -> Family:
    priors, token = {f"other{k + 1}": "normal(0, 2.5)" for k in range(others)}, (others, phi)
    if support == "count":
        return _Part(
            "multinomial_part",
            lambda p, n: pm.Binomial.dist(n, p),
            priors=priors,
            mean=lambda p, n: n * p,
            support=support,
            token=f"{support} part/{token}",
        )
    return _Part(
        "dirichlet_part",
        lambda p, phi: pm.Beta.dist(p * phi, (1 - p) * phi),
        priors=priors if phi else {**priors, **dirichlet.priors},
        mean=lambda p, phi: p,
        support=support,
        bounds={"phi": POSITIVE},
        constants={"phi": phi} if phi else {},
        token=f"{support} part/{token}",
    )
