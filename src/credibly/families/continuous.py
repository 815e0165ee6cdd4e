"""Families for outcomes of either sign, and for angles."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters, normal_lcdf
from scipy import special

from credibly.families.builtin import (
    BUILT_IN,
    any_precision,
    built_in,
    custom,
    drawn_by,
    residual_sd,
)
from credibly.families.family import Scale
from credibly.kernels import Tensor
from credibly.kernels.rare import rarely
from credibly.kernels.tails import log_sum

_NODES, _WEIGHTS = np.polynomial.laguerre.laggauss(8)

normal = BUILT_IN["gaussian"] = gaussian = built_in(
    "normal",
    lambda mu, sigma: pm.Normal.dist(mu, sigma),
    priors={"sigma": residual_sd},
    mean=lambda mu, sigma: mu,
    median=lambda mu, sigma: mu,
)

student_t = built_in(
    "student_t",
    lambda mu, sigma, nu: pm.StudentT.dist(nu=nu, mu=mu, sigma=sigma),
    priors={"sigma": residual_sd, "nu": "gamma(1.2, 0.05)"},
    mean=lambda mu, sigma, nu: mu,
    median=lambda mu, sigma, nu: mu,
)


def _log_phi(z: Tensor) -> Tensor:
    return normal_lcdf(0, 1, z)


def _skew_normal(mu: Tensor, sigma: Tensor, alpha: Tensor) -> Tensor:
    """The skew normal of Azzalini (1985) with mean mu and sd sigma."""

    def logp(y: Tensor, xi: Tensor, omega: Tensor, alpha: Tensor) -> Tensor:
        z = (y - xi) / omega
        density = np.log(2 / np.pi) / 2 - pt.log(omega) - z**2 / 2 + _log_phi(alpha * z)
        return check_parameters(density, omega > 0)

    def logcdf(y: Tensor, xi: Tensor, omega: Tensor, alpha: Tensor) -> Tensor:
        z = (y - xi) / omega
        side = pt.switch(z > 0, -1.0, 1.0)  # -Y is skew normal with -alpha
        tail = _skewed_tail(side * z, side * alpha)
        return check_parameters(pt.switch(z > 0, pt.log1mexp(tail), tail), omega > 0)

    shift = np.sqrt(2 / np.pi) * alpha / pt.sqrt(1 + alpha**2)
    omega = sigma / pt.sqrt(1 - shift**2)
    return custom(
        lambda xi, omega, alpha: pm.SkewNormal.dist(mu=xi, sigma=omega, alpha=alpha),
        *(mu - omega * shift, omega, alpha),
        logp=logp,
        logcdf=logcdf,
    )


def _skewed_tail(z: Tensor, alpha: Tensor) -> Tensor:
    """log F(z) for z <= 0, where F = Phi(z) - 2 T(z, alpha) and T is Owen's function."""
    far = z * z * (1 + pt.maximum(alpha, 0) ** 2) > 25  # the difference cancels, or underflows
    near = pt.switch(far, 0, z)
    direct = pt.log(pt.erfc(-near / np.sqrt(2)) / 2 - 2 * pt.owens_t(near, alpha))
    return rarely(far, _far_skewed_tail, [z, alpha], direct)


def _far_skewed_tail(z: Any, alpha: Any) -> Any:
    """Below z the density falls nearly exponentially, which suits Gauss-Laguerre quadrature."""
    rate, total, top = -z * (1 + np.maximum(alpha, 0.0) ** 2), 0.0 * z, 0.0 * z
    for k in range(len(_NODES)):
        t = z - _NODES[k] / rate
        w = np.minimum(alpha * t, 9.0)  # where Phi(w) is 1
        height = _NODES[k] + np.log(special.erfcx(-w / np.sqrt(2.0))) - (t * t + w * w) / 2
        top = height if k == 0 else top
        total = total + _WEIGHTS[k] * np.exp(height - top)
    return top + np.log(total / rate) - np.log(2 * np.pi) / 2


skew_normal = built_in(
    "skew_normal",
    _skew_normal,
    priors={"sigma": residual_sd, "alpha": "student_t(3, 0, 10)"},
    mean=lambda mu, sigma, alpha: mu,
)


def _exgaussian(mu: Tensor, sigma: Tensor, beta: Tensor) -> Tensor:
    """A normal plus an exponential of mean beta, with mean mu in all."""

    def tilted(z: Tensor, k: Tensor) -> Tensor:
        # log(exp(k^2 / 2 - k z) Phi(z - k)). For k > z, erfcx spares it a difference of squares.
        w = k - z
        scaled = pt.erfcx(pt.abs(w) / np.sqrt(2)) / 2
        above = k * (k / 2 - z) + pt.log1p(-pt.exp(-(w**2) / 2) * scaled)
        return pt.switch(w > 0, pt.log(scaled) - z**2 / 2, above)

    def logp(y: Tensor, mu: Tensor, sigma: Tensor, beta: Tensor) -> Tensor:
        density = tilted((y - mu + beta) / sigma, sigma / beta) - pt.log(beta)
        return check_parameters(density, sigma > 0, beta > 0)

    def logcdf(y: Tensor, mu: Tensor, sigma: Tensor, beta: Tensor) -> Tensor:
        # F = Phi(z) - exp(tilted). Below zero, both terms have the factor exp(-z^2 / 2).
        z, k = (y - mu + beta) / sigma, sigma / beta
        own, other = (pt.erfcx(pt.abs(w) / np.sqrt(2)) / 2 for w in (z, k - z))
        below, above = pt.log(own - other) - z**2 / 2, log_sum(pt.log(own) - z**2 / 2, tilted(z, k))
        return check_parameters(pt.switch(z < 0, below, pt.log1mexp(above)), sigma > 0, beta > 0)

    return custom(
        lambda mu, sigma, beta: pm.ExGaussian.dist(mu - beta, sigma, nu=beta),
        *(mu, sigma, beta),
        logp=logp,
        logcdf=logcdf,
    )


exgaussian = built_in(
    "exgaussian",
    _exgaussian,
    priors={"sigma": residual_sd, "beta": residual_sd},
    mean=lambda mu, sigma, beta: mu,
)


def _asymmetric_laplace(mu: Tensor, sigma: Tensor, quantile: float) -> Tensor:
    """The distribution of Yu and Moyeed (2001), whose given quantile is mu."""
    p, q = np.float64(quantile), np.float64(1 - quantile)

    def logp(y: Tensor, mu: Tensor, sigma: Tensor) -> Tensor:
        z = (y - mu) / sigma
        return check_parameters(pt.log(p * q / sigma) - pt.maximum(p * z, -q * z), sigma > 0)

    def logcdf(y: Tensor, mu: Tensor, sigma: Tensor) -> Tensor:
        z = (y - mu) / sigma
        below = pt.switch(z < 0, np.log(p) + q * z, pt.log1mexp(np.log(q) - p * pt.abs(z)))
        return check_parameters(below, sigma > 0)

    def draw(mu: Tensor, sigma: Tensor) -> Tensor:
        return pm.AsymmetricLaplace.dist(kappa=np.sqrt(p / q), mu=mu, b=np.sqrt(p * q) / sigma)

    return custom(draw, mu, sigma, logp=logp, logcdf=logcdf)


asymmetric_laplace = built_in(
    "asymmetric_laplace",
    _asymmetric_laplace,
    priors={"sigma": residual_sd},
    constants={"quantile": 0.5},
    mean=lambda mu, sigma, quantile: mu + sigma * (1 / quantile - 1 / (1 - quantile)),
)


def _extreme_value(mu: Tensor, sigma: Tensor, xi: Tensor) -> Tensor:
    """The generalised extreme value distribution, as a Gumbel in log(1 + xi z) / xi."""

    def gumbel(y: Tensor, mu: Tensor, sigma: Tensor, xi: Tensor) -> tuple[Tensor, Tensor]:
        z = (y - mu) / sigma
        inside, flat = xi * z > -1, pt.abs(xi * z) < 1e-6
        ratio = pt.log1p(pt.switch(inside, xi * z, 0)) / pt.switch(flat, 1, xi)
        return inside, pt.switch(flat, z * (1 - xi * z / 2), ratio)

    def logp(y: Tensor, mu: Tensor, sigma: Tensor, xi: Tensor) -> Tensor:
        inside, g = gumbel(y, mu, sigma, xi)
        density = -pt.log(sigma) - (1 + xi) * g - pt.exp(-g)
        return check_parameters(pt.switch(inside, density, -np.inf), sigma > 0)

    def logcdf(y: Tensor, mu: Tensor, sigma: Tensor, xi: Tensor) -> Tensor:
        inside, g = gumbel(y, mu, sigma, xi)
        below = pt.switch(g < 30, -pt.exp(-g), pt.log1mexp(-g))
        return check_parameters(pt.switch(inside, below, pt.switch(xi > 0, -np.inf, 0)), sigma > 0)

    def draw(rng: np.random.Generator, mu: Any, sigma: Any, xi: Any) -> np.ndarray:
        return mu + sigma * special.boxcox(np.exp(rng.gumbel(size=mu.shape)), xi)

    return drawn_by(draw, mu, sigma, xi, logp=logp, logcdf=logcdf)


def _extreme_mean(mu: Tensor, sigma: Tensor, xi: Tensor) -> Tensor:
    excess = pt.switch(pt.abs(xi) < 1e-8, np.euler_gamma, pt.expm1(pt.gammaln(1 - xi)) / xi)
    return pt.switch(xi < 1, mu + sigma * excess, np.inf)


def _extreme_median(mu: Tensor, sigma: Tensor, xi: Tensor) -> Tensor:
    middle = -np.log(np.log(2))
    return mu + sigma * pt.switch(pt.eq(xi, 0), middle, pt.expm1(xi * middle) / xi)


gen_extreme_value = built_in(
    "gen_extreme_value",
    _extreme_value,
    priors={"sigma": residual_sd, "xi": "student_t(5, 0, 0.25)"},
    mean=_extreme_mean,
    median=_extreme_median,
)


def _von_mises(mu: Tensor, kappa: Tensor) -> Tensor:
    def logp(y: Tensor, mu: Tensor, kappa: Tensor) -> Tensor:
        # The scaled Bessel function fails beyond 1e9, where its limit is already exact.
        scaled = pt.switch(
            kappa < 1e8, pt.ive(0, pt.minimum(kappa, 1e8)), 1 / pt.sqrt(2 * np.pi * kappa)
        )
        density = -2 * kappa * pt.sin((y - mu) / 2) ** 2 - pt.log(2 * np.pi * scaled)
        return check_parameters(pt.switch(pt.abs(y) <= np.pi + 1e-4, density, -np.inf), kappa >= 0)

    return drawn_by(lambda rng, mu, kappa: rng.vonmises(mu, kappa), mu, kappa, logp=logp)


def _concentration(scale: Scale) -> str:
    """Around the reciprocal of the angles' variance."""
    variance = 2 * (1 - abs(np.exp(1j * scale.y).mean()))
    return any_precision(scale, 1 / variance if variance > 1e-12 else 1)


von_mises = built_in(
    "von_mises",
    _von_mises,
    link="tan_half",
    priors={"kappa": _concentration},
    mean=lambda mu, kappa: mu,
    median=lambda mu, kappa: mu,
    support="circular",
)
