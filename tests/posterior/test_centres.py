"""Means and medians with no closed form, and over a population of groups, against SciPy."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import integrate, optimize, special, stats

import credibly as cr
from credibly.posterior.predictive import Predictive

X = np.linspace(-2, 2, 12)
TABLE = pd.DataFrame({"y": np.arange(12) % 5 + 2.0, "x": X, "g": np.arange(12) % 4, "n": 7})
TABLE["floor"], TABLE["grade"] = (X + 2) / 4, pd.Categorical([*"abcd"] * 3, ordered=True)
SHAPE = {"a": "exponential(1)"}
GAMMA = cr.Family("bare_gamma", lambda mu, a: pm.Gamma.dist(a, a / mu), "log", SHAPE)
POISSON = cr.Family("bare_poisson", lambda mu: pm.Poisson.dist(mu), "log")
LAPLACE = cr.Family("bare_laplace", lambda mu, a: pm.Laplace.dist(mu, a), priors=SHAPE)
NO_CDF = cr.Family(
    "no_cdf",
    lambda mu, a: pm.CustomDist.dist(
        mu,
        a,
        logp=lambda y, mu, a: -abs(y - mu) / a - pm.math.log(2 * a),
        random=lambda mu, a, rng, size: rng.laplace(mu, a, size),
    ),
    priors=SHAPE,
)


def centres(formula, family, values, kind, groups="fitted"):
    model = cr.Model(formula, TABLE, family)
    size = len(next(iter(values.values())))
    effects = [v for v in model.spec.parameters.variables if v.varying]
    values = values | {variable.name: np.zeros((size, 4)) for variable in effects}
    predictive = Predictive.of(model, values, groups=groups, seed=1)
    return predictive.stack(lambda chunk: chunk.draws(kind).swapaxes(0, 1)).swapaxes(0, 1)


def posterior(draws, spread, **scalars):
    rng = np.random.default_rng(1)
    values = {"Intercept": 1.0, "x": 0.5, **scalars}
    values = {name: v * np.exp(rng.normal(0, spread, draws)) for name, v in values.items()}
    eta = values["Intercept"][:, None] + values["x"][:, None] * X
    return values, eta, [values[name][:, None] for name in scalars]


def truncated(lb, ub):
    return lambda mu, sigma: stats.truncnorm((lb - mu) / sigma, (ub - mu) / sigma, mu, sigma)


@pytest.mark.parametrize("kind", ["mean", "median"])
@pytest.mark.parametrize(("draws", "spread"), [(1000, 0.002), (1000, 0.1), (20, 0.5)])
@pytest.mark.parametrize(
    ("left", "family", "scalars", "known"),
    [
        ("y | trunc(lb=1)", "normal", {"sigma": 1}, truncated(1, np.inf)),
        ("y | trunc(ub=6)", "normal", {"sigma": 4}, truncated(-np.inf, 6)),
        ("y | trunc(lb=floor, ub=6)", "normal", {"sigma": 2}, truncated((X + 2) / 4, 6)),
        ("y", GAMMA, {"a": 0.8}, lambda eta, a: stats.gamma(a, scale=np.exp(eta) / a)),
        ("y", POISSON, {}, lambda eta: stats.poisson(np.exp(eta))),
    ],
)
def test_integrated_centres_are_scipy_s(left, family, scalars, known, draws, spread, kind):
    """The error is small beside the posterior's sd, however narrow that is."""
    values, eta, others = posterior(draws, spread, **scalars)
    found = centres(f"{left} ~ x", family, values, kind)
    exact = getattr(known(eta[:20], *(other[:20] for other in others)), kind)()
    assert (abs(found[:20] - exact) <= 0.02 * found.std(axis=0)).all()


@pytest.mark.parametrize("hu", [0.2, 0.5, 0.8])
def test_a_hurdle_s_median_may_be_its_zero(hu):
    values, eta, (sigma, hu) = posterior(200, 0.03, sigma=1, hu=hu)
    exact = stats.lognorm.ppf(((0.5 - hu) / (1 - hu)).clip(0), sigma, scale=np.exp(eta))
    found = centres("y ~ x", "hurdle_lognormal", values, "median")
    assert (abs(found - exact) <= 0.02 * exact.std(axis=0)).all()


@pytest.mark.parametrize("kind", ["mean", "median"])
@pytest.mark.parametrize("family", [LAPLACE, NO_CDF])
def test_a_density_with_a_kink_or_no_cdf_gets_its_centre(family, kind):
    values, eta, _ = posterior(2000, 0.05, a=1)
    assert (abs(centres("y ~ x", family, values, kind) - eta) < 0.02 * eta.std(axis=0)).all()


@pytest.mark.parametrize("kind", ["mean", "median"])
@pytest.mark.parametrize("intercept", [7, 16])
def test_large_counts_get_their_centres(kind, intercept):
    values, eta, _ = posterior(100, 0.001, Intercept=intercept)
    exact = getattr(stats.poisson(np.exp(eta)), kind)()
    assert (abs(centres("y ~ x", POISSON, values, kind) - exact) < 0.02 * exact.std(axis=0)).all()


def over_groups(function, sd):
    return integrate.quad_vec(lambda z: function(sd * z) * stats.norm.pdf(z), -9, 9)[0]


SDS = np.array([0.01, 0.7, 3, 9])
LINKS = [("logit", special.expit), ("probit", special.ndtr)]


@pytest.mark.parametrize(("link", "inverse"), LINKS)
def test_a_marginal_probability_is_its_integral(link, inverse):
    values, family = {"Intercept": np.full(4, -1.5), "sd(1|g)": SDS}, cr.families.binomial(link)
    found = centres("y | trials(n) ~ (1 | g)", family, values, "mean", "marginal")
    assert np.allclose(found[:, 0], over_groups(lambda u: 7 * inverse(u - 1.5), SDS))


@pytest.mark.parametrize(("link", "inverse"), LINKS)
def test_marginal_ordered_probabilities_are_their_integrals(link, inverse):
    family, cuts = cr.families.cumulative(link), np.array([-1, 0.2, 2])
    name = cr.Model("grade ~ (1 | g)", TABLE, family).spec.parameters.thresholds[0].name
    values = {name: np.tile(cuts, (4, 1)), "sd(1|g)": SDS}
    found = centres("grade ~ (1 | g)", family, values, "mean", "marginal")[:, 0].cumsum(axis=1)
    assert np.allclose(found[:, :3], over_groups(lambda u: inverse(cuts - u), SDS[:, None]))


@pytest.mark.parametrize("sd", [0.3, 0.9, 2.5])
def test_marginal_unordered_probabilities_match_simulation(sd):
    variables = cr.Model("grade ~ (1 | g)", TABLE, "categorical").spec.parameters.variables
    logits = iter([0.5, -1, 1.5])
    names = [variable.name for variable in variables if not variable.varying]
    values = {name: np.full(2, sd if "sd(" in name else next(logits)) for name in names}
    found = centres("grade ~ (1 | g)", "categorical", values, "mean", "marginal")[0, 0]
    drawn = np.random.default_rng(1).normal([0, 0.5, -1, 1.5], [0, sd, sd, sd], (200_000, 4))
    chances = special.softmax(drawn, axis=1)
    assert (abs(found - chances.mean(axis=0)) < 4 * chances.std(axis=0) / 200_000**0.5).all()


def test_a_marginal_median_is_that_of_the_mixture_over_groups():
    values, eta, (shape, sd) = posterior(500, 0.05, **{"shape": 4, "sd(1|g)": 0.8})
    found = centres("y ~ x + (1 | g)", "gamma", values, "median", "marginal")

    def excess(y):
        a = shape[0, 0]
        return over_groups(lambda u: special.gammainc(a, y * a / np.exp(eta[0, 3] + u)), sd[0, 0])

    exact = optimize.brentq(lambda y: excess(y) - 0.5, 0.01, 100)
    assert found[0, 3] == pytest.approx(exact, abs=0.02 * found[:, 3].std())


def two_speeds(mu, delta, fast, slow, w):
    parts = [pm.LogNormal.dist(mu, fast), pm.LogNormal.dist(mu + delta, slow)]
    return pm.Mixture.dist([1 - w, w], parts)


def two_speeds_by_hand(mu, delta, fast, slow, w):
    def logp(y, mu, delta, fast, slow, w):
        first, second = pm.LogNormal.dist(mu, fast), pm.LogNormal.dist(mu + delta, slow)
        return pm.math.logaddexp(np.log1p(-w) + pm.logp(first, y), np.log(w) + pm.logp(second, y))

    def random(mu, delta, fast, slow, w, rng=None, size=None):
        late = rng.random(size) < w
        return rng.lognormal(mu + delta * late, np.where(late, slow, fast))

    return pm.CustomDist.dist(mu, delta, fast, slow, w, logp=logp, random=random)


@pytest.mark.parametrize("dist", [two_speeds, two_speeds_by_hand])
def test_a_mixture_s_mean_needs_no_formula(dist, data):
    priors = {"delta": "normal(1, 0.2)", "w": "beta(5, 15)"}
    priors |= dict.fromkeys(["fast", "slow"], "lognormal(-1, 0.2)")
    family = cr.Family(dist.__name__, dist, priors=priors, support="positive", log_scale=True)
    model = cr.Model("y ~ x", data, family, {"Intercept": "normal(0, 0.1)", "x": "normal(1, 0.1)"})
    fit = model.prior_predictive(200, seed=1)
    p = fit.prior.to_dataset()
    scale = (1 - p.w) * np.exp(p.fast**2 / 2) + p.w * np.exp(p.delta + p.slow**2 / 2)
    wanted = scale * np.exp(p.Intercept + p.x * xr.DataArray(data.x.values, dims="row"))
    np.testing.assert_allclose(cr.predict(fit, kind="mean", summary=False), wanted, rtol=1e-3)
