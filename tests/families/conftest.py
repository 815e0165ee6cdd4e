"""Each built-in family at known parameter values, beside the same distribution from SciPy."""

from typing import NamedTuple

import numpy as np
import pytest
from scipy import special, stats

import credibly as cr
from credibly.families.builtin import BUILT_IN
from credibly.families.likelihood import likelihood_of

CUTS = np.array([-1.0, 0.2, 1.1])


class WithZeros(NamedTuple):
    share: float
    other: object

    def logpdf(self, y):
        counts = hasattr(self.other, "logpmf")
        rest = np.log1p(-self.share) + (self.other.logpmf if counts else self.other.logpdf)(y)
        zero = np.logaddexp(np.log(self.share), rest if counts else -np.inf)
        return np.where(y == 0, zero, rest)

    def logsf(self, y):
        return np.where(y < 0, 0, np.log1p(-self.share) + self.other.logsf(y))

    def logcdf(self, y):
        with np.errstate(divide="ignore"):
            return np.log(-np.expm1(self.logsf(y)))

    def mean(self):
        return (1 - self.share) * self.other.mean()

    def rvs(self, size, random_state):
        return self.other.rvs(size, random_state) * (random_state.random(size) > self.share)


class Table(NamedTuple):
    """Probabilities of 0, 1, ... along the last axis."""

    p: np.ndarray

    def _total(self, among):
        with np.errstate(divide="ignore"):
            return np.log((self.p * among(np.arange(self.p.shape[-1]))).sum(-1))

    def logpdf(self, y):
        return self._total(lambda k: k == np.asarray(y)[..., None])

    def logcdf(self, y):
        return self._total(lambda k: k <= np.asarray(y)[..., None])

    def logsf(self, y):
        return self._total(lambda k: k > np.asarray(y)[..., None])

    def mean(self):
        return self.p @ np.arange(self.p.shape[-1])

    def rvs(self, size, random_state):
        return (random_state.random((size, 1)) > self.p.cumsum(-1)).sum(-1)


class Hurdle(NamedTuple):
    share: float
    other: object

    def logpdf(self, y):
        above = np.log1p(-self.share) + self.other.logpmf(y) - self.other.logsf(0)
        return np.where(y == 0, np.log(self.share), above)

    def logcdf(self, y):
        with np.errstate(divide="ignore"):
            beyond = (1 - self.share) * self.other.sf(y) / self.other.sf(0)
            return np.log1p(-np.where(y < 0, 1, beyond))

    def mean(self):
        return (1 - self.share) * self.other.mean() / self.other.sf(0)

    def rvs(self, size, random_state):
        above = self.other.isf(random_state.random(size) * self.other.sf(0))
        return above * (random_state.random(size) > self.share)


class WithEnds(NamedTuple):
    zero: float
    one: float
    other: object

    def logpdf(self, y):
        inner = np.log(1 - self.zero - self.one) + self.other.logpdf(y)
        return np.select([y == 0, y == 1], np.log([self.zero, self.one]), inner)

    def logcdf(self, y):
        below = self.zero * (y >= 0) + (1 - self.zero - self.one) * self.other.cdf(y)
        with np.errstate(divide="ignore"):
            return np.log(below + self.one * (y >= 1))

    def mean(self):
        return self.one + (1 - self.zero - self.one) * self.other.mean()

    def rvs(self, size, random_state):
        u, inner = random_state.random(size), self.other.rvs(size, random_state)
        return np.select([u < self.zero, u > 1 - self.one], [0, 1], inner)


class Compound:
    """A Poisson number of gamma amounts, added up over that number."""

    def __init__(self, eta, phi, power):
        self.mu, self.shape = np.exp(eta), (2 - power) / (power - 1)
        self.rate = self.mu ** (2 - power) / (phi * (2 - power))
        self.scale = self.mu / (self.rate * self.shape)

    def logpdf(self, y):
        n = np.arange(1, 200)[:, None]
        each = stats.gamma.logpdf(y + (y == 0), n * self.shape, scale=self.scale)
        return np.where(
            y, special.logsumexp(stats.poisson.logpmf(n, self.rate) + each, 0), -self.rate
        )

    def mean(self):
        return self.mu

    def rvs(self, size, random_state):
        return random_state.gamma(random_state.poisson(self.rate, size) * self.shape, self.scale)


def adjacent(eta):
    steps = np.insert(np.asarray(eta)[..., None] - CUTS, 0, 0, axis=-1)
    return Table(special.softmax(steps.cumsum(-1), -1))


def sequential(eta):
    stops = np.insert(special.expit(CUTS - np.asarray(eta)[..., None]), 3, 1, axis=-1)
    return Table(stops * np.insert((1 - stops[..., :-1]).cumprod(-1), 0, 1, axis=-1))


def beta(eta, phi):
    return stats.beta(special.expit(eta) * phi, special.expit(-eta) * phi)


def skewed(mu, sigma, alpha):
    mean, variance = stats.skewnorm.stats(alpha)
    scale = sigma / np.sqrt(variance)
    return stats.skewnorm(alpha, mu - scale * mean, scale)


def laplace(mu, sigma, p=0.5):
    return stats.laplace_asymmetric(np.sqrt(p / (1 - p)), mu, sigma / np.sqrt(p * (1 - p)))


def gamma(eta, shape):
    return stats.gamma(shape, scale=np.exp(eta) / shape)


def nbinom(eta, alpha):
    return stats.nbinom(alpha, alpha / (alpha + np.exp(eta)))


def ordinal(eta, cdf=special.expit):
    return Table(np.diff(cdf(CUTS - np.asarray(eta)[..., None]), prepend=0, append=1))


expit, exp = special.expit, np.exp
KNOWN = {
    "normal": ({"sigma": 1.5}, lambda eta, sigma: stats.norm(eta, sigma)),
    "student_t": ({"sigma": 1.5, "nu": 5.0}, lambda eta, sigma, nu: stats.t(nu, eta, sigma)),
    "skew_normal": ({"sigma": 1.5, "alpha": 3.0}, skewed),
    "exgaussian": (
        {"sigma": 0.6, "beta": 1.2},
        lambda eta, sigma, beta: stats.exponnorm(beta / sigma, eta - beta, sigma),
    ),
    "asymmetric_laplace": ({"sigma": 0.7}, laplace),
    "beta": ({"phi": 6.0}, beta),
    "zero_inflated_beta": (
        {"phi": 6.0, "zi": 0.3},
        lambda eta, phi, zi: WithZeros(zi, beta(eta, phi)),
    ),
    "zero_one_inflated_beta": (
        {"phi": 6.0, "zoi": 0.3, "coi": 0.6},
        lambda eta, phi, zoi, coi: WithEnds(zoi * (1 - coi), zoi * coi, beta(eta, phi)),
    ),
    "gen_extreme_value": (
        {"sigma": 1.5, "xi": 0.2},
        lambda eta, sigma, xi: stats.genextreme(-xi, eta, sigma),
    ),
    "von_mises": ({"kappa": 3.0}, lambda eta, kappa: stats.vonmises(kappa, 2 * np.arctan(eta))),
    "inverse_gaussian": (
        {"shape": 8.0},
        lambda eta, shape: stats.invgauss(exp(eta) / shape, scale=shape),
    ),
    "tweedie": ({"phi": 1.5, "power": 1.4}, Compound),
    "lognormal": ({"sigma": 0.5}, lambda eta, sigma: stats.lognorm(sigma, scale=exp(eta))),
    "shifted_lognormal": (
        {"sigma": 0.5, "ndt": 0.8},
        lambda eta, sigma, ndt: stats.lognorm(sigma, ndt, exp(eta)),
    ),
    "gamma": ({"shape": 3.0}, gamma),
    "exponential": ({}, lambda eta: stats.expon(scale=exp(eta))),
    "weibull": (
        {"shape": 1.7},
        lambda eta, shape: stats.weibull_min(shape, scale=exp(eta) / special.gamma(1 + 1 / shape)),
    ),
    "hurdle_lognormal": (
        {"sigma": 0.5, "hu": 0.3},
        lambda eta, sigma, hu: WithZeros(hu, stats.lognorm(sigma, scale=exp(eta))),
    ),
    "hurdle_gamma": (
        {"shape": 3.0, "hu": 0.3},
        lambda eta, shape, hu: WithZeros(hu, gamma(eta, shape)),
    ),
    "bernoulli": ({}, lambda eta: stats.bernoulli(expit(eta))),
    "binomial": ({}, lambda eta: stats.binom(12, expit(eta))),
    "beta_binomial": (
        {"phi": 5.0},
        lambda eta, phi: stats.betabinom(12, expit(eta) * phi, expit(-eta) * phi),
    ),
    "poisson": ({}, lambda eta: stats.poisson(exp(eta))),
    "negative_binomial": ({"alpha": 2.0}, nbinom),
    "zero_inflated_poisson": ({"zi": 0.3}, lambda eta, zi: WithZeros(zi, stats.poisson(exp(eta)))),
    "zero_inflated_negative_binomial": (
        {"alpha": 4.0, "zi": 0.3},
        lambda eta, alpha, zi: WithZeros(zi, nbinom(eta, alpha)),
    ),
    "zero_inflated_binomial": (
        {"zi": 0.3},
        lambda eta, zi: WithZeros(zi, stats.binom(12, expit(eta))),
    ),
    "hurdle_poisson": ({"hu": 0.3}, lambda eta, hu: Hurdle(hu, stats.poisson(exp(eta)))),
    "hurdle_negative_binomial": (
        {"alpha": 2.0, "hu": 0.3},
        lambda eta, alpha, hu: Hurdle(hu, nbinom(eta, alpha)),
    ),
    "cumulative": ({}, ordinal),
    "acat": ({}, adjacent),
    "sratio": ({}, sequential),
    "cratio": ({}, sequential),
    "categorical": ({}, lambda eta: Table(special.softmax(np.multiply.outer(eta, [0, 1, -1]), -1))),
}


class Known:
    def __init__(self, name):
        self.name, self.family = name, getattr(cr.families, name)
        self.scalars, self._scipy = KNOWN[name]

    def scipy(self, eta):
        return self._scipy(eta, **self.scalars)

    def logp(self, eta, y):
        frozen = self.scipy(eta)
        return (frozen.logpmf if hasattr(frozen, "logpmf") else frozen.logpdf)(y)

    def likelihood(self, *additions):
        levels = {"ordered": 4, "categorical": 3}.get(self.family.support, 0)
        return likelihood_of(self.family, additions=frozenset(additions), levels=levels)

    def values(self, eta, **rows):
        """One draw's inputs to the likelihood."""
        own = self.likelihood()
        found = dict(zip(own.slots, [eta, -eta], strict=False)) | self.scalars | rows
        found |= dict(zip(own.thresholds, CUTS, strict=False))
        found |= {name: np.full(np.shape(eta), 12) for name in own.data}
        return {name: np.atleast_2d(value).astype(float) for name, value in found.items()}


# These read more of a row than one number, and have files of their own.
APART = {"wiener", "cox", "multinomial", "dirichlet"}


@pytest.fixture(params=sorted({family.name for family in BUILT_IN.values()} - APART))
def known(request):
    return Known(request.param)


@pytest.fixture
def slopes_agree():
    """Hold a likelihood's gradient to central differences of its own density."""

    def check(likelihood, values):
        density, *slopes = likelihood.gradient(values)
        np.testing.assert_allclose(density, likelihood.logp(values), rtol=1e-9, atol=1e-12)
        for name, slope in zip((*likelihood.slots, *likelihood.scalars), slopes, strict=True):
            up, down = (likelihood.logp(values | {name: values[name] + h}) for h in (1e-5, -1e-5))
            assert np.isfinite(slope).all(), name
            np.testing.assert_allclose(
                slope, (up - down) / 2e-5, rtol=1e-4, atol=1e-5, err_msg=name
            )

    return check
