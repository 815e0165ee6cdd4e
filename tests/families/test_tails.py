"""Every family's tails, at probabilities below 1e-500, against mpmath."""

from functools import cache
from typing import NamedTuple

import mpmath as mp
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings, strategies as st
from scipy import special, stats

import credibly as cr
from credibly.families.builtin import BUILT_IN
from credibly.families.likelihood import likelihood_of

close = np.testing.assert_allclose
mp.mp.dps = 40
TRIALS, CUTS = 400, (-1, 0.2, 1.1)

# Each of these gives P(Y <= y) if `side` is -1, and P(Y > y) if it is 1.


def normal(side, y, mu, sigma):
    return mp.ncdf(side * (mu - y) / sigma)


def incomplete_beta(side, a, b, odds):
    a, b, odds = (a, b, odds) if side < 0 else (b, a, -odds)
    return mp.betainc(a, b, 0, mp.sigmoid(odds), regularized=True)


def incomplete_gamma(side, a, x):
    return mp.gammainc(a, *((0, x) if side < 0 else (x, mp.inf)), regularized=True)


def student_t(side, y, mu, sigma, nu):
    return incomplete_beta(-1, nu / 2, 0.5, mp.log(nu * (sigma / (y - mu)) ** 2)) / 2


def standard_skew_normal(z, alpha):
    """P(Z <= z) for z below zero."""

    def density(t):
        return 2 * mp.npdf(t) * mp.ncdf(alpha * t)

    width, top = 1 / (1 - z * (1 + max(alpha, 0) ** 2)), density(z)
    with mp.workdps(16):
        share = mp.quad(
            lambda u: density(z - u * width) / top, [0, 1, 6, 45], method="gauss-legendre"
        )
    return share * top * width


def skew_normal(side, y, mu, sigma, alpha):
    shift = mp.sqrt(2 / mp.pi) * alpha / mp.sqrt(1 + alpha**2)
    z = (y - mu) * mp.sqrt(1 - shift**2) / sigma + shift
    return standard_skew_normal(-side * z, -side * alpha)


def exgaussian(side, y, mu, sigma, beta):
    z, k = (y - mu + beta) / sigma, sigma / beta
    return mp.ncdf(-side * z) + side * mp.exp(k * k / 2 - k * z) * mp.ncdf(z - k)


def laplace(side, y, mu, sigma):
    return mp.exp(-abs(y - mu) / sigma / 2) / 2


def lognormal(side, y, mu, sigma, ndt=0):
    return normal(side, mp.log(y - ndt), mu, sigma)


def gamma(side, y, eta, shape):
    return incomplete_gamma(side, shape, y * shape / mp.exp(eta))


def weibull(side, y, eta, shape=1):
    hazard = (y * mp.gamma(1 + 1 / mp.mpf(shape)) / mp.exp(eta)) ** shape
    return -mp.expm1(-hazard) if side < 0 else mp.exp(-hazard)


def beta(side, y, eta, phi):
    return incomplete_beta(side, mp.sigmoid(eta) * phi, mp.sigmoid(-eta) * phi, mp.log(y / (1 - y)))


def poisson(side, y, eta):
    return incomplete_gamma(-side, y + 1, mp.exp(eta))


def negative_binomial(side, y, eta, alpha):
    return incomplete_beta(side, alpha, y + 1, mp.log(alpha) - eta)


def binomial(side, y, eta):
    return incomplete_beta(side, TRIALS - y, y + 1, -eta)


def beta_binomial(side, y, eta, phi):
    a, b = mp.sigmoid(eta) * phi, mp.sigmoid(-eta) * phi
    counts = range(int(y) + 1) if side < 0 else range(int(y) + 1, TRIALS + 1)
    return sum(mp.binomial(TRIALS, k) * mp.beta(k + a, TRIALS - k + b) for k in counts) / mp.beta(
        a, b
    )


def wald(side, y, eta, lam):
    low, high = (mp.sqrt(lam / y) * (y / mp.exp(eta) + one) for one in (-1, 1))
    return mp.ncdf(-side * low) - side * mp.exp(2 * lam / mp.exp(eta)) * mp.ncdf(-high)


def logistic(side, y, mu, s):
    return mp.sigmoid(side * (mu - y) / s)


def above_zero(tail):
    """The part of a zero-inflated distribution that lies above zero."""
    return lambda side, y, *given: (1 - given[-1]) * tail(side, y, *given[:-1])


def hurdle_poisson(side, y, eta, hu):
    return (1 - hu) * poisson(side, y, eta) / poisson(1, 0, eta)


def hurdle_negative_binomial(side, y, eta, alpha, hu):
    return (1 - hu) * negative_binomial(side, y, eta, alpha) / negative_binomial(1, 0, eta, alpha)


def extreme_value(side, y, mu, sigma, xi):
    minus_log = (1 + xi * (y - mu) / sigma) ** (-1 / xi)
    return mp.exp(-minus_log) if side < 0 else -mp.expm1(-minus_log)


def by_category(odds):
    """From each category's chance, up to a common factor."""

    def tail(side, y, mu):
        each = odds([mp.mpf(mu) - cut for cut in CUTS])
        return sum(each[: int(y) + 1] if side < 0 else each[int(y) + 1 :]) / sum(each)

    return tail


def adjacent(steps):
    return [mp.exp(sum(steps[:k])) for k in range(4)]


def sequential(steps):
    stops = [mp.sigmoid(-step) for step in steps] + [1]
    return [mp.fprod(map(mp.sigmoid, steps[:k])) * stops[k] for k in range(4)]


def two_normals(side, y, mu, w):
    return w * normal(side, y, mu, 1) + (1 - w) * normal(side, y, mu + 0.01, 1)


def own(dist, link="log", **options):
    priors = dict.fromkeys(dist.__code__.co_varnames[1 : dist.__code__.co_argcount], "beta(1, 1)")
    return cr.Family("own", dist, link, priors, **options)


class Case(NamedTuple):
    tail: object
    scalars: tuple
    low: tuple | None  # a linear predictor, an outcome far below it, and one a little further
    high: tuple
    family: cr.Family | None = None


REAL = (0, -60, -60.02), (0, 60, 60.02)
LOG = (60, 2, 1.99), (-60, 2, 2.01)
GAMMA = (900, 2, 1.5), (0, 900, 900.5)
COUNT = (7.5, 5, 4), (2, 600, 601)
SPREAD = (12, 5, 4), (-30, 60, 61)
STUDENT = (0, -1e19, -1.02e19), (0, 1e200, 1.02e200)
SHARES = (8, 5, 4), (-8, 394, 395)
CASES = {
    "normal": Case(normal, (1.1,), *REAL),
    "student_t": Case(student_t, (1.5, 30), *STUDENT),
    "skew_normal": Case(skew_normal, (0.6, 3), *REAL),
    "exgaussian": Case(exgaussian, (0.6, 1.2), REAL[0], (0, 1500, 1501)),
    "asymmetric_laplace": Case(laplace, (0.02,), *REAL),
    "beta": Case(beta, (900,), (0, 0.01, 0.00999), (0, 0.99, 0.99001)),
    "lognormal": Case(lognormal, (0.5,), *LOG),
    "shifted_lognormal": Case(lognormal, (0.5, 0.8), *LOG),
    "gamma": Case(gamma, (3.3,), *GAMMA),
    "exponential": Case(weibull, (), (1300, 2, 1.5), (0, 1300, 1301)),
    "weibull": Case(weibull, (1.7,), *GAMMA),
    "hurdle_lognormal": Case(above_zero(lognormal), (0.5, 0.3), *LOG),
    "hurdle_gamma": Case(above_zero(gamma), (3.3, 0.3), *GAMMA),
    "bernoulli": Case(
        lambda side, y, eta: mp.sigmoid(side * eta) * (y == 0), (), (1300, 0, -1), (-1300, 0, 1)
    ),
    "binomial": Case(binomial, (), *SHARES),
    "beta_binomial": Case(beta_binomial, (1e4,), *SHARES),
    "poisson": Case(poisson, (), *COUNT),
    "negative_binomial": Case(negative_binomial, (300.5,), *SPREAD),
    "zero_inflated_poisson": Case(above_zero(poisson), (0.3,), *COUNT),
    "zero_inflated_negative_binomial": Case(above_zero(negative_binomial), (300.5, 0.3), *SPREAD),
    "cumulative": Case(
        lambda side, y, mu: logistic(side, CUTS[int(y)], mu, 1), (), (1300, 2, 1), (-1300, 0, 1)
    ),
    "acat": Case(by_category(adjacent), (), (1300, 2, 1), (-1300, 0, 1)),
    "sratio": Case(by_category(sequential), (), (1300, 2, 1), (-1300, 0, 1)),
    "cratio": Case(by_category(sequential), (), (1300, 2, 1), (-1300, 0, 1)),
    "inverse_gaussian": Case(wald, (3,), (0, 1e-3, 0.999e-3), GAMMA[1]),
    "gen_extreme_value": Case(extreme_value, (1.1, 0.01), (0, -8, -8.001), (0, 2e7, 2.01e7)),
    "hurdle_poisson": Case(hurdle_poisson, (0.3,), *COUNT),
    "hurdle_negative_binomial": Case(hurdle_negative_binomial, (300.5, 0.3), *SPREAD),
    "zero_inflated_binomial": Case(above_zero(binomial), (0.3,), *SHARES),
    "zero_inflated_beta": Case(
        above_zero(beta), (900, 0.3), (0, 0.01, 0.00999), (0, 0.99, 0.99001)
    ),
    "pm.Poisson": Case(poisson, (), *COUNT, own(lambda mu: pm.Poisson.dist(mu))),
    "pm.Gamma": Case(gamma, (3.3,), *GAMMA, own(lambda mu, a: pm.Gamma.dist(a, a / mu))),
    "pm.NegativeBinomial": Case(
        negative_binomial, (300.5,), *SPREAD, own(lambda mu, a: pm.NegativeBinomial.dist(mu, a))
    ),
    "pm.StudentT": Case(
        student_t,
        (1.5, 30),
        *STUDENT,
        own(lambda mu, s, nu: mu + s * pm.StudentT.dist(nu, mu=0, sigma=1), "identity"),
    ),
    "pm.Weibull": Case(
        weibull,
        (1.7,),
        (700, 2, 1.5),
        GAMMA[1],
        own(lambda mu, k: pm.Weibull.dist(k, mu / pt.gamma(1 + 1 / k))),
    ),
    "pm.Logistic": Case(
        logistic, (0.04,), *REAL, own(lambda mu, s: pm.Logistic.dist(mu, s), "identity")
    ),
    "pm.Wald": Case(
        wald, (3,), (0, 1e-3, 0.999e-3), GAMMA[1], own(lambda mu, lam: pm.Wald.dist(mu, lam))
    ),
    "pm.ExGaussian": Case(
        exgaussian,
        (0.6, 1.2),
        REAL[0],
        (0, 1500, 1501),
        own(lambda mu, s, b: pm.ExGaussian.dist(mu - b, s, nu=b), "identity"),
    ),
    "pm.HalfNormal": Case(
        lambda side, y, eta: 2 * normal(side, y, 0, mp.exp(eta)),
        (),
        None,
        REAL[1],
        own(lambda s: pm.HalfNormal.dist(s)),
    ),
    "pm.ZeroInflatedPoisson": Case(
        above_zero(poisson),
        (0.3,),
        *COUNT,
        own(lambda mu, zi: pm.ZeroInflatedPoisson.dist(1 - zi, mu)),
    ),
    "pm.HurdlePoisson": Case(
        hurdle_poisson, (0.3,), *COUNT, own(lambda mu, hu: pm.HurdlePoisson.dist(1 - hu, mu))
    ),
    "pm.Truncated": Case(
        lambda side, y, eta: (
            (poisson(1, y, eta) - poisson(1, 2000, eta))
            / (poisson(1, 399, eta) - poisson(1, 2000, eta))
        ),
        (),
        None,
        (2, 800, 801),
        own(lambda mu: pm.Truncated.dist(pm.Poisson.dist(mu), 400, 2000)),
    ),
    "pm.Mixture": Case(
        two_normals,
        (0.3,),
        *REAL,
        own(lambda mu, w: pm.NormalMixture.dist([w, 1 - w], [mu, mu + 0.01], 1), "identity"),
    ),
    "a count with no CDF": Case(
        poisson,
        (),
        *COUNT,
        own(
            lambda mu: pm.CustomDist.dist(mu, logp=lambda y, mu: pm.logp(pm.Poisson.dist(mu), y)),
            support="count",
        ),
    ),
}
WITH_ZEROS = ("hurdle", "zero_inflated", "pm.Zero", "pm.Hurdle")


def test_every_family_with_an_order_has_a_case():
    assert {family.name for family in BUILT_IN.values()} - set(CASES) == {
        *("categorical", "multinomial", "dirichlet", "von_mises", "wiener"),  # have no order
        "zero_one_inflated_beta",  # has a mass at each end, and so no thin tail
        "tweedie",  # has no CDF
        "cox",  # is in test_hazards.py
    }


def likelihood(name, *additions):
    family = CASES[name].family or BUILT_IN[name]
    return likelihood_of(family, additions=frozenset(additions), levels=4 * family.categories)


@cache
def far_rows(name):
    """Censored rows in both tails, and each one's log probability and its derivatives."""
    case, step, rows, expected = CASES[name], likelihood(name).discrete, [], []
    for side, (eta, near, far) in [(-1, case.low)] * bool(case.low) + [(1, case.high)]:
        start, end = sorted([near, far])

        def logs(*free, side=side, near=near, far=far):
            whole, beyond = (case.tail(side, mp.mpf(y), *free) for y in (near, far))
            return np.array([mp.log(whole), mp.log(whole - beyond)])

        at, h = np.array([mp.mpf(v) for v in (eta, *case.scalars)]), mp.mpf(1e-6)
        slopes = [(logs(*at + h * e) - logs(*at - h * e)) / (2 * h) for e in np.eye(len(at))]
        one_sided, interval = np.array([logs(*at), *slopes], dtype=float).T
        if side > 0 or not name.startswith(WITH_ZEROS):  # whose lower tail holds the zeros
            rows.append((eta, near + step * (side > 0), side, np.inf))
            expected.append(one_sided)
        rows.append((eta, start + step, 2, end))
        expected.append(interval)
    assert max(row[0] for row in expected) < -500 * np.log(10)
    eta, y, cens, upper = np.array(rows).T
    return inputs(name, eta, y=y, cens=cens, cens_upper=upper), np.array(expected).T


def inputs(name, eta, **rows):
    plain = likelihood(name)
    found = dict(
        zip((*plain.slots, *plain.scalars), (eta, *CASES[name].scalars, *CUTS), strict=False)
    )
    found |= {key: np.full(len(eta), TRIALS) for key in plain.data} | rows
    return {key: np.atleast_2d(value).astype(float) for key, value in found.items()}


def agree(found, expected):
    close(found[0], expected[0], rtol=1e-9)
    for one, other in zip(found[1:], expected[1:], strict=False):
        close(one, other, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", CASES)
def test_censored_rows(name):
    values, expected = far_rows(name)
    agree([one[0] for one in likelihood(name, "cens", "cens_upper").gradient(values)], expected)


@pytest.mark.parametrize("name", [name for name in CASES if name in BUILT_IN] + ["pm.Truncated"])
def test_truncated_rows(name):
    """Truncation to where a row was censored divides by the same probability."""
    values, expected = far_rows(name)
    values = dict(values)
    y, code, upper = (values.pop(key) for key in ("y", "cens", "cens_upper"))
    limits = {"lb": np.where(code == -1, -np.inf, y), "ub": np.where(code == -1, y, upper)}
    with np.errstate(invalid="ignore"):
        whole = likelihood(name).logp(values | {"y": y})
        found = whole - likelihood(name, "lb", "ub").logp(values | limits | {"y": y})
    usable = np.isfinite(whole[0])  # the density's own parameters may overflow
    assert usable.sum() >= 2
    close(found[0, usable], expected[0, usable], rtol=1e-9)


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "portable"),
    [("negative_binomial", False), ("poisson", True)],
)
def test_compiled(name, portable):
    values, expected = far_rows(name)
    compiled_agrees(name, portable, values, expected)


def compiled_agrees(name, portable, values, expected):
    censored = likelihood(name, "cens", "cens_upper")
    tensors = {key: pt.vector() for key in values}
    density = censored.log_density(tensors, portable)
    free = [tensors[key] for key in (*censored.slots, *censored.scalars)]
    outputs = [density, *pt.grad(density.sum(), free)]
    function = pytensor.function(list(tensors.values()), outputs, mode="NUMBA")
    agree(function(*(np.resize(v, expected.shape[1]) for v in values.values())), expected)


def one_tail(name, side, y, *free):
    censored = likelihood(name, "cens")
    values = dict(zip((*censored.slots, *censored.scalars), free, strict=True))
    values |= {"y": y, "cens": side}
    return censored.logp({k: np.full((1, 1), float(v)) for k, v in values.items()}).item()


@settings(max_examples=60, deadline=None)
@given(st.floats(-2, 9), st.floats(-6, 6))
def test_the_incomplete_gamma_function_at_any_depth(log_shape, log_y):
    side, y, shape = 1 if log_y > 0 else -1, np.exp(log_y), np.exp(log_shape)
    expected = float(mp.log(gamma(side, mp.mpf(y), 0, mp.mpf(shape))))
    close(one_tail("gamma", side, y, 0, shape), expected, rtol=1e-9)


@settings(max_examples=60, deadline=None)
@given(st.floats(0, 7), st.floats(-4, 4), st.floats(-12, 12))
def test_the_incomplete_beta_function_at_any_depth(log_phi, eta, odds):
    side, y, phi = 1 if odds > eta else -1, special.expit(odds), np.exp(log_phi)
    expected = float(mp.log(beta(side, mp.mpf(y), mp.mpf(eta), mp.mpf(phi))))
    close(one_tail("beta", side, y, eta, phi), expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("name", "eta", "lb", "ub", "frozen"),
    [
        ("poisson", 5, 3000, np.inf, stats.poisson(np.exp(5))),
        ("zero_inflated_poisson", 8, 1, 600, stats.poisson(np.exp(8))),
        ("gamma", 0, 900, np.inf, stats.gamma(3.3, scale=1 / 3.3)),
        ("hurdle_gamma", 0, 900, 900.5, stats.gamma(3.3, scale=1 / 3.3)),
        ("beta", 0, -np.inf, 0.01, stats.beta(450, 450)),
    ],
)
def test_draws_from_far_truncated_rows(name, eta, lb, ub, frozen):
    truncated = likelihood(name, "lb", "ub")
    values = inputs(name, np.full(1000, eta), lb=lb, ub=ub)
    drawn = truncated.simulate(values, np.random.default_rng(0))[0]
    if truncated.discrete:
        grid = np.arange(lb, min(ub, lb + 1000) + 1)
        shares = special.softmax(frozen.logpmf(grid))
    else:
        grid = np.linspace(max(lb, 0), min(ub, lb + 10 if lb > 0 else ub), 100_000)
        shares = special.softmax(frozen.logpdf(grid))
    sd = np.sqrt(shares @ (grid - shares @ grid) ** 2)
    assert ((drawn >= lb) & (drawn <= ub)).all()
    assert drawn.mean() == pytest.approx(shares @ grid, abs=4 * sd / np.sqrt(1000))
    assert drawn.std() == pytest.approx(sd, rel=0.25)


@pytest.mark.parametrize(
    ("family", "left", "limit", "tail"),
    [
        (cr.families.poisson, "cens(c)", 600, poisson),
        (cr.families.gamma(shape=20), "cens(c)", 3000, lambda *given: gamma(*given, 20)),
        (cr.families.poisson, "trunc(lb=lb)", 600, poisson),
        (
            cr.families.negative_binomial(alpha=300),
            "trunc(lb=lb)",
            900,
            lambda *given: negative_binomial(*given, 300),
        ),
    ],
)
def test_a_fit_with_far_rows_matches_quadrature(family, left, limit, tail):
    y = np.random.default_rng(1).poisson(15, 200)
    y[:6] = limit
    data = {"y": y, "c": y == limit, "lb": np.where(y == limit, limit, 0)}
    fit = cr.Model(f"y | {left} ~ 1", data, family, {"Intercept": "flat"}).fit(seed=1)
    grid = np.linspace(2.5, 5, 1001)
    mu = np.exp(grid)[:, None]
    each = {
        "poisson": lambda: stats.poisson.logpmf(y, mu),
        "gamma": lambda: stats.gamma.logpdf(y, 20, scale=mu / 20),
        "negative_binomial": lambda: stats.nbinom.logpmf(y, 300, 300 / (300 + mu)),
    }[family.name]()
    beyond = np.array(
        [mp.log(tail(1, limit - (family.support == "count"), e)) for e in grid], float
    )
    far = beyond if "cens" in left else each[:, 0] - beyond
    shares = special.softmax(each[:, 6:].sum(axis=1) + 6 * far)
    mean, sd = shares @ grid, np.sqrt(shares @ (grid - shares @ grid) ** 2)
    found = cr.summary(fit).loc["Intercept"]
    assert found["mean"] == pytest.approx(mean, abs=0.1 * sd)
    assert found["sd"] == pytest.approx(sd, rel=0.1)
