"""Links between a parameter and its linear predictor."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
from scipy import special

from credibly.kernels import Tensor
from credibly.priors import POSITIVE, REAL, UNIT, Bounds

ANGLES: Bounds = (-np.pi, np.pi)


@dataclass(frozen=True)
class Link:
    name: str
    forward: Callable[[np.ndarray], np.ndarray]
    inverse: Callable[[Tensor], Tensor]
    range: Bounds
    log_odds: Callable[[Tensor], Tensor] = pt.as_tensor  # where the inverse is a probability

    def domain(self, bounds: Bounds) -> Bounds:
        """The linear predictors that keep a parameter within `bounds`."""
        if bounds[0] <= self.range[0] and self.range[1] <= bounds[1]:
            return REAL
        with np.errstate(divide="ignore"):
            lower, upper = np.sort(self.forward(np.clip(bounds, *self.range))).tolist()
        return lower, upper


def _probability(name: str, forward: Callable, log_odds: Callable[[Tensor], Tensor]) -> Link:
    """PyTensor rewrites log(p) and log(1 - p) of a sigmoid into forms that are exact far out."""
    return Link(name, forward, lambda eta: pt.sigmoid(log_odds(eta)), UNIT, log_odds)


def _probit_odds(eta: Tensor) -> Tensor:
    side = pt.switch(eta < 0, -1.0, 1.0)
    tail = pt.log(pt.erfcx(side * eta / np.sqrt(2)) / 2) - eta**2 / 2  # log Phi(-|eta|)
    return side * (pt.log1p(-pt.exp(tail)) - tail)


def _cauchit_odds(eta: Tensor) -> Tensor:
    """The Cauchy CDF is the angle of (-eta, 1) over pi, which is exact in both tails."""
    return pt.log(pt.arctan2(1.0, -eta)) - pt.log(pt.arctan2(1.0, eta))


def _power(name: str, power: float, inverse: Callable[[Tensor], Tensor]) -> Link:
    """Its inverse keeps the sign, so that a mean which must be positive refuses a negative eta."""
    return Link(name, lambda mu: np.copysign(np.abs(mu) ** power, mu), inverse, REAL)


LINKS = {
    link.name: link
    for link in [
        Link("identity", np.asarray, lambda eta: eta, REAL),
        Link("log", np.log, pt.exp, POSITIVE),
        _probability("logit", special.logit, lambda eta: eta),
        _probability("probit", special.ndtri, _probit_odds),
        _probability(
            "cloglog",
            lambda p: np.log(-np.log1p(-p)),
            lambda eta: pt.exp(eta) + pt.log1mexp(-pt.exp(eta)),
        ),
        _probability("cauchit", lambda p: -1 / np.tan(np.pi * p), _cauchit_odds),
        Link("softplus", lambda mu: mu + np.log(-np.expm1(-mu)), pt.softplus, POSITIVE),
        _power("sqrt", 0.5, lambda eta: eta * pt.abs(eta)),
        _power("inverse", -1.0, pt.reciprocal),
        _power("1/mu^2", -2.0, lambda eta: pt.sqrt(pt.abs(eta)) / eta),
        Link("tan_half", lambda mu: np.tan(mu / 2), lambda eta: 2 * pt.arctan(eta), ANGLES),
    ]
}


def link_onto(bounds: Bounds) -> Link:
    """The link for a parameter that has its own formula and lies within `bounds`."""
    lower, upper = bounds
    for link in (LINKS[name] for name in ("identity", "log", "logit")):
        if link.range == bounds:
            return link
    if np.isinf(upper):
        return Link("shifted log", lambda v: np.log(v - lower), lambda e: lower + pt.exp(e), bounds)
    if np.isinf(lower):
        return Link("shifted log", lambda v: np.log(upper - v), lambda e: upper - pt.exp(e), bounds)
    return Link(
        "scaled logit",
        lambda value: special.logit((value - lower) / (upper - lower)),
        lambda eta: lower + (upper - lower) * pt.sigmoid(eta),
        bounds,
    )
