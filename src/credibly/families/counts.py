"""Families for successes and for counts."""

from collections.abc import Callable

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters

from credibly.families.builtin import MOST_COUNTS, built_in, custom, drawn_by, with_zeros
from credibly.families.family import Scale
from credibly.kernels import Tensor

_NO_EXTRA_VARIANCE = 1e10  # at a greater precision, the log gammas would cancel to noise
_ALL_ZEROS = 1e-9  # at a lesser one, NumPy refuses to draw a negative binomial


def _dispersion(scale: Scale) -> str:
    """From very overdispersed to hardly at all, which is where alpha is far above the mean."""
    size = np.log(max(scale.y.mean() / 10, 1))
    return f"lognormal({1 + size / 2:.3g}, {2 + size / 4:.3g})"


bernoulli = built_in(
    "bernoulli",
    lambda p: pm.Bernoulli.dist(p),
    link="logit",
    mean=lambda p: p,
    median=lambda p: p > 0.5,
    support="binary",
)

binomial = built_in(
    "binomial",
    lambda p, trials: pm.Binomial.dist(trials, p),
    link="logit",
    mean=lambda p, trials: trials * p,
    support="count",
)


def _beta_binomial(p: Tensor, phi: Tensor, trials: Tensor) -> Tensor:
    phi = pt.minimum(phi, _NO_EXTRA_VARIANCE)
    return pm.BetaBinomial.dist(p * phi, (1 - p) * phi, trials)


beta_binomial = built_in(
    "beta_binomial",
    _beta_binomial,
    link="logit",
    priors={"phi": "lognormal(3, 4)"},
    mean=lambda p, phi, trials: trials * p,
    support="count",
)

poisson = built_in(
    "poisson", lambda mu: pm.Poisson.dist(mu), link="log", mean=lambda mu: mu, support="count"
)


def _negative_binomial(mu: Tensor, alpha: Tensor) -> Tensor:
    """The negative binomial with variance mu + mu^2 / alpha, worked on log(mu / alpha)."""

    def logp(y: Tensor, mu: Tensor, alpha: Tensor) -> Tensor:
        odds = pt.log(mu) - pt.log(alpha)
        ways = pt.gammaln(y + alpha) - pt.gammaln(alpha) - pt.gammaln(y + 1)
        density = pt.switch(y < 0, -np.inf, ways + y * odds - (y + alpha) * pt.softplus(odds))
        return check_parameters(density, mu > 0, alpha > 0)

    def logcdf(y: Tensor, mu: Tensor, alpha: Tensor) -> Tensor:
        below = pt.log(pt.betainc(alpha, pt.floor(y) + 1, pt.sigmoid(pt.log(alpha) - pt.log(mu))))
        return check_parameters(pt.switch(y < 0, -np.inf, below), mu > 0, alpha > 0)

    return custom(
        lambda mu, alpha: pm.NegativeBinomial.dist(mu=mu, alpha=pt.maximum(alpha, _ALL_ZEROS)),
        *(mu, pt.minimum(alpha, _NO_EXTRA_VARIANCE)),
        logp=logp,
        logcdf=logcdf,
    )


negative_binomial = built_in(
    "negative_binomial",
    _negative_binomial,
    link="log",
    priors={"alpha": _dispersion},
    mean=lambda mu, alpha: mu,
    support="count",
)

zero_inflated_poisson = built_in(
    "zero_inflated_poisson",
    lambda mu, zi: with_zeros(zi, pm.Poisson.dist, mu),
    link="log",
    priors={"zi": "beta(1, 1)"},
    mean=lambda mu, zi: (1 - zi) * mu,
    support="count",
)

zero_inflated_negative_binomial = built_in(
    "zero_inflated_negative_binomial",
    lambda mu, alpha, zi: with_zeros(zi, _negative_binomial, mu, alpha),
    link="log",
    priors={"alpha": _dispersion, "zi": "beta(1, 1)"},
    mean=lambda mu, alpha, zi: (1 - zi) * mu,
    support="count",
)

zero_inflated_binomial = built_in(
    "zero_inflated_binomial",
    lambda p, zi, trials: with_zeros(zi, pm.Binomial.dist, trials, p),
    link="logit",
    priors={"zi": "beta(1, 1)"},
    mean=lambda p, zi, trials: (1 - zi) * trials * p,
    support="count",
)


def _hurdle(
    hu: Tensor, dist: Callable[..., Tensor], rate: Callable, later: Callable, *parameters: Tensor
) -> Tensor:
    """Zero with probability `hu`, or else a count that is above zero.

    The count is that of a process whose jumps come at `rate(*parameters)` for a unit of time, so
    P(0) = exp(-rate). `later(rng, left, *parameters)` draws what it adds to one, given the time
    that is left after the first jump.
    """

    def weight(hu: Tensor, *parameters: Tensor) -> Tensor:
        return pt.log1p(-hu) - pt.log1mexp(-rate(*parameters))

    def logp(y: Tensor, hu: Tensor, *parameters: Tensor) -> Tensor:
        above = weight(hu, *parameters) + pm.logp(dist(*parameters), y)
        return check_parameters(pt.switch(pt.eq(y, 0), pt.log(hu), above), hu > 0, hu <= 1)

    def logcdf(y: Tensor, hu: Tensor, *parameters: Tensor) -> Tensor:
        beyond = weight(hu, *parameters) + pm.logccdf(dist(*parameters), y)
        return pt.switch(y < 0, -np.inf, pt.log1mexp(pt.switch(y < 1, pt.log1p(-hu), beyond)))

    def draw(rng: np.random.Generator, hu: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
        jumps = np.maximum(rate(*parameters), 1e-300)
        left = (1 + np.log1p(rng.random(hu.shape) * np.expm1(-jumps)) / jumps).clip(0)
        return (rng.random(hu.shape) >= hu) * (1 + later(rng, left, *parameters))

    variable = drawn_by(draw, hu, *parameters, logp=logp, logcdf=logcdf, dtype="int64")
    parts = [pm.DiracDelta.dist(0), pm.Truncated.dist(dist(*parameters), lower=1)]
    variable.tag.components = list(zip([pt.log(hu), pt.log1p(-hu)], parts, strict=True))
    return variable


def _hurdle_poisson(mu: Tensor, hu: Tensor) -> Tensor:
    return _hurdle(
        hu, pm.Poisson.dist, lambda mu: mu, lambda rng, left, mu: rng.poisson(left * mu), mu
    )


def _jump_rate(mu: Tensor, alpha: Tensor) -> Tensor:
    """A negative binomial is a Poisson number of logarithmic jumps (Quenouille 1949)."""
    return alpha * np.log1p(mu / alpha)


def _later_jumps(
    rng: np.random.Generator, left: np.ndarray, mu: np.ndarray, alpha: np.ndarray
) -> np.ndarray:
    """A logarithmic jump less one is a mixture of geometrics, and both parts of Poissons."""
    first = rng.exponential(np.expm1(rng.random(mu.shape) * np.log1p(mu / alpha)))
    return rng.poisson(np.minimum(first + rng.gamma(alpha * left, mu / alpha), MOST_COUNTS))


def _hurdle_negative_binomial(mu: Tensor, alpha: Tensor, hu: Tensor) -> Tensor:
    alpha = pt.minimum(pt.maximum(alpha, 1e-100), _NO_EXTRA_VARIANCE)
    return _hurdle(hu, _negative_binomial, _jump_rate, _later_jumps, mu, alpha)


hurdle_poisson = built_in(
    "hurdle_poisson",
    _hurdle_poisson,
    link="log",
    priors={"hu": "beta(1, 1)"},
    mean=lambda mu, hu: (hu - 1) * mu / pt.expm1(-mu),
    support="count",
)

hurdle_negative_binomial = built_in(
    "hurdle_negative_binomial",
    _hurdle_negative_binomial,
    link="log",
    priors={"alpha": _dispersion, "hu": "beta(1, 1)"},
    mean=lambda mu, alpha, hu: (hu - 1) * mu / pt.expm1(-_jump_rate(mu, alpha)),
    support="count",
)
