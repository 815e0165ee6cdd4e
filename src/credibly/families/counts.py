"""Families for successes and for counts."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters

from credibly.families.builtin import built_in, custom, with_zeros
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
