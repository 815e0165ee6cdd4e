import inspect
from itertools import pairwise

import numpy as np
import preliz as pz
import pymc as pm
import pytest
from hypothesis import given, strategies as st
from scipy import integrate, stats

from credibly import ModelError
from credibly.priors import POSITIVE, parse

SPELLINGS = [
    ("normal(1, 2)", stats.norm(1, 2)),
    (" Normal( mu = 1, sigma = 4 / 2 ) ", stats.norm(1, 2)),
    ("normal(log(100), 1e-1)", stats.norm(np.log(100), 0.1)),
    ("normal(logit(0.2), pi^2)", stats.norm(-np.log(4), np.pi**2)),
    ("chi_square(3)", stats.chi2(3)),
    ("student_t(3, −1, 10)", stats.t(3, -1, 10)),
    ("cauchy(1, 2.5)", stats.cauchy(1, 2.5)),
    ("laplace(0.5, 0.2)", stats.laplace(0.5, 0.2)),
    ("uniform(-2, 5)", stats.uniform(-2, 7)),
    ("exponential(4)", stats.expon(scale=0.25)),
    ("gamma(2, 0.1)", stats.gamma(2, scale=10)),
    ("Gamma(mu=6, sigma=3)", stats.gamma(4, scale=1.5)),
    ("inv_gamma(3, 2)", stats.invgamma(3, scale=2)),
    ("lognormal(1, 0.5)", stats.lognorm(0.5, scale=np.e)),
    ("weibull(2, 5)", stats.weibull_min(2, scale=5)),
    ("logistic(1, 2)", stats.logistic(1, 2)),
    ("double_exponential(1, 2)", stats.laplace(1, 2)),
    ("half_cauchy(2)", stats.halfcauchy(0, 2)),
    ("Wald(mu=2, lam=4, alpha=1)", stats.invgauss(0.5, 1, 4)),
    ("beta(2, 5)", stats.beta(2, 5)),
    ("HalfNormal(sigma=2)", stats.halfnorm(0, 2)),
    ("SkewNormal(mu=1, sigma=2, alpha=3)", stats.skewnorm(3, 1, 2)),
    ("Pareto(alpha=3, m=2)", stats.pareto(3, scale=2)),
    ("TruncatedNormal(mu=0, sigma=1, lower=1)", stats.truncnorm(1, np.inf)),
    ("Triangular(lower=0, c=1, upper=4)", stats.triang(0.25, 0, 4)),
    (pz.Gamma(mu=6, sigma=3), stats.gamma(4, scale=1.5)),
    (pz.StudentT(4, 1, 2), stats.t(4, 1, 2)),
]


@pytest.mark.parametrize(("text", "expected"), SPELLINGS, ids=lambda value: str(value)[:30])
def test_a_prior_has_scipys_density_support_and_draws(text, expected):
    prior, points = parse(text), expected.ppf([0.01, 0.3, 0.8, 0.999])
    np.testing.assert_allclose(prior.logp(points), expected.logpdf(points), atol=1e-9)
    assert prior.support == expected.support()
    assert stats.kstest(prior.draw(2000, np.random.default_rng(1)), expected.cdf).pvalue > 1e-4


@pytest.mark.parametrize(
    "text",
    [
        "normal(100, 10)",
        "normal(-2, 1)",
        "cauchy(0, 5)",
        "uniform(-1, 3)",
        "SkewNormal(mu=0, sigma=1, alpha=2)",
    ],
)
def test_a_truncated_prior_is_normalised_and_draws_inside(text):
    prior = parse(text).within(POSITIVE, "sigma")
    pieces = [0, 1, 3, 100, np.inf]
    mass = sum(
        integrate.quad(lambda x: np.exp(prior.logp(np.array([x]))[0]), a, b)[0]
        for a, b in pairwise(pieces)
    )
    assert mass == pytest.approx(1, abs=1e-5)
    assert prior.sample.min() >= 0


def test_pymc_truncates_a_prior_that_has_no_cdf():
    prior = parse("SkewNormal(mu=0, sigma=1, alpha=2)").within(POSITIVE, "sigma")
    exact = stats.skewnorm(2)
    with pm.Model() as model:
        sigma = prior.to_pymc("sigma", shape=2)
    found = model.compile_logp(jacobian=False, mode="FAST_COMPILE")({"sigma_interval__": [0, 0]})
    assert found == pytest.approx(2 * (exact.logpdf(1) - exact.logsf(0)), abs=1e-6)
    assert pm.draw(sigma, 50, random_seed=1, mode="FAST_COMPILE").min() > 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("nromal(0, 1)", "Did you mean 'normal'"),
        ("normal(0)", r"takes the numbers \(mu, sigma\)"),
        ("normal(0, 2,5)", "takes the numbers"),
        ("normal(0, -1)", "above zero"),
        ("uniform(2, 1)", "lower end below"),
        ("lkj(0)", "above zero"),
        ("Poisson(mu=1)", "no prior distribution"),
        ("SkewNormal(0, 1, 2)", "Name the numbers"),
        ("Gamma(alpha=1)", "incomplete|takes the numbers"),
        ("AsymmetricLaplace(b=1)", "incomplete"),
        ("normal(0, 9**9**9)", "cannot be read"),
        ("normal(0, open('x'))", "cannot be read"),
        ("normal(0, 1)" + " " * 400, "characters"),
        (5, "is text"),
    ],
)
def test_a_bad_prior_says_what_is_wrong(text, message):
    with pytest.raises(ModelError, match=message):
        parse(text)


NUMBERS = {
    "mu": 0.4, "sigma": 0.2, "tau": 7, "lam": 3, "nu": 5, "alpha": 2.5, "beta": 3.5, "a": 2, "b": 3,
    "kappa": 2, "q": 0.3, "scale": 4, "s": 2, "m": 2, "phi": 1.5, "lower": -1, "c": 0.5, "upper": 2,
}  # fmt: skip
UNLISTED = {
    "Rice": [("nu", "sigma"), ("b", "sigma")],
    "SkewNormal": [("mu", "sigma", "alpha"), ("mu", "tau", "alpha")],
    "SkewStudentT": [("mu", "sigma", "a", "b"), ("mu", "lam", "a", "b")],
}
PRELIZ = [
    kind(**{key: NUMBERS[key] for key in keys})
    for kind in pz.distributions.all_continuous
    for keys in UNLISTED.get(kind.__name__)
    or getattr(kind, "parametrizations", None)
    or [inspect.signature(kind).parameters]
] + [pz.TruncatedNormal(0, 1, 0, np.inf)]


@pytest.mark.parametrize("given", PRELIZ, ids=lambda given: type(given).__name__)
def test_a_preliz_prior_keeps_its_density_support_and_draws(given):
    if not hasattr(pm, type(given).__name__):
        with pytest.raises(ModelError, match="as text"):
            parse(given)
        return
    prior = parse(str(parse(given)))
    points = np.linspace(*np.quantile(prior.sample, [0.001, 0.999]), 4001)
    density = np.exp(given.logpdf(points))
    np.testing.assert_allclose(np.exp(prior.logp(points)), density, rtol=1e-5)
    np.testing.assert_allclose(prior.support, given.support, atol=1e-12)
    below = 0.001 + integrate.cumulative_trapezoid(density, points, initial=0)
    assert np.abs(np.searchsorted(prior.sample, points) / 4000 - below).max() < 0.04


@pytest.mark.parametrize(
    "given", [pz.Poisson(2), pz.Normal([0, 1], 1), pz.Censored(pz.Normal(0, 1), 0, 1)]
)
def test_other_preliz_objects_are_refused(given):
    with pytest.raises(ModelError, match="as text"):
        parse(given)


def test_a_preliz_prior_with_another_density_is_refused(monkeypatch):
    monkeypatch.setattr(pz.Normal, "logpdf", lambda self, x: stats.norm.logpdf(x, 0, 1 / 2))
    with pytest.raises(ModelError, match="as text"):
        parse(pz.Normal(0, 2))


def test_a_logit_normal_prior_lies_between_zero_and_one():
    assert parse("LogitNormal(mu=0, sigma=1)").support == (0, 1)


def test_a_prior_outside_its_parameters_range_is_refused():
    with pytest.raises(ModelError, match="values that sigma can take"):
        parse("normal(-100, 1)").within(POSITIVE, "sigma")


def test_a_prior_that_gives_no_draws_is_refused():
    with pytest.raises(ModelError, match="too extreme"):
        parse("VonMises(mu=-1e308, kappa=1e300)").draw(10, np.random.default_rng(0))


PIECES = [*"((),,=-*/01'\0", "normal", "gamma", "lkj", "flat", "Wald", "2.5", "1e400", "mu", "log"]


@given(st.lists(st.sampled_from(PIECES), max_size=10).map("".join) | st.text(max_size=20))
def test_any_text_is_a_prior_or_a_model_error(text):
    try:
        prior = parse(text)
    except ModelError:
        return
    assert parse(str(prior)) == prior
