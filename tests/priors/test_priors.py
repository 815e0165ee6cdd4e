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
