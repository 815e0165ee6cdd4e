"""Families for times and amounts."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters

from credibly.families.builtin import (
    any_precision,
    built_in,
    custom,
    drawn_by,
    precision,
    residual_sd,
    with_zeros,
)
from credibly.families.family import Scale
from credibly.kernels import Tensor


def _gamma(mu: Tensor, shape: Tensor) -> Tensor:
    return pm.Gamma.dist(shape, shape / mu)


def below_the_least(scale: Scale) -> str:
    positive = scale.y[scale.y > 0]
    return f"uniform(0, {positive.min() if len(positive) else 1:.15g})"


lognormal = built_in(
    "lognormal",
    lambda mu, sigma: pm.LogNormal.dist(mu, sigma),
    priors={"sigma": residual_sd},
    mean=lambda mu, sigma: pt.exp(mu + sigma**2 / 2),
    median=lambda mu, sigma: pt.exp(mu),
    support="positive",
    log_scale=True,
)

shifted_lognormal = built_in(
    "shifted_lognormal",
    lambda mu, sigma, ndt: ndt + pm.LogNormal.dist(mu, sigma),
    # Taking the shift away widens log y, so its sd says little about sigma.
    priors={"sigma": "student_t(3, 0, 1)", "ndt": below_the_least},
    mean=lambda mu, sigma, ndt: ndt + pt.exp(mu + sigma**2 / 2),
    median=lambda mu, sigma, ndt: ndt + pt.exp(mu),
    support="positive",
    log_scale=True,
)

gamma = built_in(
    "gamma",
    _gamma,
    link="log",
    priors={"shape": precision},
    mean=lambda mu, shape: mu,
    median=lambda mu, shape: mu * (pt.gammaincinv(shape, 0.5) / shape),
    support="positive",
)

exponential = built_in(
    "exponential",
    lambda mu: pm.Exponential.dist(scale=mu),
    link="log",
    mean=lambda mu: mu,
    median=lambda mu: mu * np.log(2),
    support="nonnegative",
)


def _weibull(mu: Tensor, shape: Tensor) -> Tensor:
    """The Weibull with mean mu, worked on the log of its cumulative hazard."""

    def log_scale(mu: Tensor, shape: Tensor) -> Tensor:
        return pt.log(mu) - pt.gammaln(1 + 1 / shape)

    def logp(y: Tensor, mu: Tensor, shape: Tensor) -> Tensor:
        hazard = shape * (pt.log(y) - log_scale(mu, shape))
        density = pt.log(shape) - pt.log(y) + hazard - pt.exp(hazard)
        return check_parameters(pt.switch(y > 0, density, -np.inf), mu > 0, shape > 0)

    def logcdf(y: Tensor, mu: Tensor, shape: Tensor) -> Tensor:
        below = pt.log1mexp(-pt.exp(shape * (pt.log(y) - log_scale(mu, shape))))
        return check_parameters(pt.switch(y > 0, below, -np.inf), mu > 0, shape > 0)

    def draw(mu: Tensor, shape: Tensor) -> Tensor:
        # At a small shape the scale underflows where the hazard's power overflows.
        hazard = pm.Exponential.dist(pt.ones_like(mu + shape))
        return pt.exp(log_scale(mu, shape) + pt.log(hazard) / shape)

    return custom(draw, mu, shape, logp=logp, logcdf=logcdf)


weibull = built_in(
    "weibull",
    _weibull,
    link="log",
    priors={"shape": "inv_gamma(0.5, 0.25)"},
    mean=lambda mu, shape: mu,
    median=lambda mu, shape: mu * pt.exp(np.log(np.log(2)) / shape - pt.gammaln(1 + 1 / shape)),
    support="positive",
)

hurdle_lognormal = built_in(
    "hurdle_lognormal",
    lambda mu, sigma, hu: with_zeros(hu, pm.LogNormal.dist, mu, sigma),
    priors={"sigma": residual_sd, "hu": "beta(1, 1)"},
    mean=lambda mu, sigma, hu: (1 - hu) * pt.exp(mu + sigma**2 / 2),
    support="nonnegative",
    log_scale=True,
)

hurdle_gamma = built_in(
    "hurdle_gamma",
    lambda mu, shape, hu: with_zeros(hu, _gamma, mu, shape),
    link="log",
    priors={"shape": precision, "hu": "beta(1, 1)"},
    mean=lambda mu, shape, hu: (1 - hu) * mu,
    support="nonnegative",
)


def draw_inverse_gaussian(
    rng: np.random.Generator, mu: np.ndarray, shape: np.ndarray
) -> np.ndarray:
    """Michael, Schucany and Haas (1976), with the smaller root in a form that does not cancel."""
    half = rng.standard_normal(mu.shape) ** 2 * (mu / shape) / 2
    ratio = 1 + half + np.sqrt(half) * np.sqrt(2 + half)
    return np.where(rng.random(mu.shape) * (1 + ratio) < 1, mu * ratio, mu / ratio)


def _inverse_gaussian(mu: Tensor, shape: Tensor) -> Tensor:
    """The inverse Gaussian with mean mu and variance mu^3 / shape."""

    def logp(y: Tensor, mu: Tensor, shape: Tensor) -> Tensor:
        twice = pt.log(shape / (2 * np.pi)) - 3 * pt.log(y) - shape / y * (y / mu - 1) ** 2
        return check_parameters(pt.switch(y > 0, twice / 2, -np.inf), mu > 0, shape > 0)

    def logcdf(y: Tensor, mu: Tensor, shape: Tensor) -> Tensor:
        # F = Phi(a) + exp(2 shape / mu) Phi(-b), and both terms have the factor exp(-a^2 / 2).
        a, b = (pt.sqrt(shape / y) * (y / mu + side) for side in (-1, 1))
        own, other = (pt.erfcx(pt.abs(z) / np.sqrt(2)) / 2 for z in (a, b))
        tail = pt.log(pt.switch(a < 0, own + other, own - other)) - a**2 / 2
        below = pt.switch(a < 0, tail, pt.log1mexp(tail))
        return check_parameters(pt.switch(y > 0, below, -np.inf), mu > 0, shape > 0)

    return drawn_by(draw_inverse_gaussian, mu, shape, logp=logp, logcdf=logcdf)


def _inverse_dispersion(scale: Scale) -> str:
    """Around its estimate without predictors, 1 / mean(1 / y - 1 / mean(y))."""
    y = scale.y[scale.y > 0] if scale.y.any() else np.ones(1)
    excess = y.mean() * (1 / y).mean() - 1
    return any_precision(scale, y.mean() / (excess if excess > 1e-12 else 1), y.mean())


inverse_gaussian = built_in(
    "inverse_gaussian",
    _inverse_gaussian,
    link="log",
    priors={"shape": _inverse_dispersion},
    mean=lambda mu, shape: mu,
    support="positive",
)
