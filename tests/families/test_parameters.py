"""The families' other parameters: their defaults and ranges, and masses beside densities."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import credibly as cr
from credibly.families import registry
from credibly.families.likelihood import likelihood_of

pytestmark = pytest.mark.filterwarnings("error::credibly.ModelWarning")
X = np.linspace(-1, 1, 100)
MU, SHARE = np.exp(X), special.expit(X)


@pytest.mark.parametrize(
    ("family", "name", "outcome"),
    [
        ("gamma", "shape", stats.gamma(1e4, scale=MU / 1e4)),
        ("weibull", "shape", stats.weibull_min(50, scale=MU)),
        ("negative_binomial", "alpha", stats.nbinom(3e5, 3e5 / (3e5 + 1e6 * MU))),
        ("beta", "phi", stats.beta(1e5 * SHARE, 1e5 * (1 - SHARE))),
        ("student_t", "nu", stats.t(1, X)),
    ],
)
def test_a_default_yields_to_clear_data(family, name, outcome):
    data = {"x": X, "y": outcome.rvs(random_state=0)}
    default, wide = (
        np.log(cr.Model("y ~ x", data, family, priors).fit(seed=1).posterior[name].values)
        for priors in (None, {name: "lognormal(0, 15)"})
    )
    assert abs(default.mean() - wide.mean()) < 0.25 * wide.std()


def test_a_strong_skew_is_not_held_back():
    data = {"y": stats.skewnorm.rvs(20, size=1000, random_state=0)}
    default, wide = (
        np.log(cr.Model("y ~ 1", data, "skew_normal", priors).fit(seed=1).posterior["alpha"].values)
        for priors in (None, {"alpha": "cauchy(0, 25)"})
    )
    assert abs(default.mean() - wide.mean()) < 0.35 * wide.std()


OWN_SHIFT = cr.Family(
    "own_shift",
    lambda mu, sigma, ndt: ndt + pm.LogNormal.dist(mu, sigma),
    priors={"sigma": "exponential(1)", "ndt": lambda scale: f"uniform(0, {scale.y.min()})"},
    log_scale=True,
)


@pytest.mark.parametrize("family", ["shifted_lognormal", OWN_SHIFT])
def test_a_shift_is_bounded_by_its_own_rows(family):
    group = np.repeat(["quick", "slow"], 500)
    rt = np.where(group == "slow", 450, 200) + np.random.default_rng(0).lognormal(5.3, 0.5, 1000)
    fit = cr.Model(["rt ~ g", "ndt ~ g"], {"rt": rt, "g": group}, family).fit(seed=1)
    table = cr.summary(fit).loc[["sigma", "ndt_Intercept", "ndt_g[slow]"]]
    assert (abs(table["mean"] - [0.5, np.log(200), np.log(450 / 200)]) < 3.5 * table["sd"]).all()
    slow = np.exp(fit.posterior["ndt_Intercept"].values + fit.posterior["ndt_g"].values[..., 0])
    assert rt.min() < slow.min() < slow.max() < rt[500:].min()


def test_ties_that_would_collapse_a_t_are_named_and_the_advice_works():
    y = np.random.default_rng(0).normal(size=200) * (np.arange(200) % 2)
    with pytest.warns(cr.ModelWarning, match=r"100 of the 200 .* are -?0\..*student_t\(nu=4\)"):
        cr.Model("y ~ 1", {"y": y}, "student_t")
    fit = cr.Model("y ~ 1", {"y": y}, cr.families.student_t(nu=4)).fit(seed=1)
    assert fit.posterior["sigma"].min() > 0.1
    cr.Model("y | cens(c) ~ 1", {"y": y, "c": y == 0}, "student_t")  # a limit is no tie


def own(dist):
    return cr.Family("own", dist, "log", {"s": "beta(2, 2)"})


@pytest.mark.parametrize(
    ("family", "atoms"),
    [
        (cr.families.hurdle_gamma, [0]),
        (cr.families.exponential, []),
        (cr.families.normal, []),
        (cr.families.poisson, [0, 1, 2]),
        (own(lambda mu, s: pm.Censored.dist(pm.Normal.dist(mu, s), 0, 2)), [0, 2]),
        (own(lambda mu, s: pm.HurdleGamma.dist(psi=s, alpha=2, beta=mu)), [0]),
        (own(lambda mu, s: pm.Uniform.dist(0 * mu, 2)), []),
    ],
)
def test_which_outcomes_have_a_mass(family, atoms):
    likelihood, rng, y = likelihood_of(family), np.random.default_rng(0), np.arange(3.0)
    names = (*likelihood.slots, *likelihood.scalars)
    values = {name: rng.uniform(0.2, 0.8, (100, 1)) for name in names} | {"y": y[None]}
    assert y[likelihood.has_mass(values)].tolist() == atoms


def test_a_family_is_recalled_where_its_recorded_density_underflowed():
    family = cr.Family("capped", lambda mu: pm.Censored.dist(pm.Poisson.dist(mu), None, 250), "log")
    recorded = registry.describe(family)
    assert any(-np.inf < float(value) < -745 for value in recorded["fingerprint"])
    recorded["fingerprint"] = ["-inf" if float(v) < -745 else v for v in recorded["fingerprint"]]
    assert registry.recall(recorded) is family


def test_a_weibull_of_tiny_shape_draws_numbers():
    values = {"mu": np.zeros((1, 1000)), "shape": np.full((1, 1), 1e-3)}
    drawn = likelihood_of(cr.families.weibull).simulate(values, np.random.default_rng(0))
    assert np.isfinite(drawn).all()


@pytest.mark.filterwarnings("error::credibly.ModelWarning")
def test_a_hurdle_with_no_more_positive_rows_than_coefficients_has_no_funnel():
    data = {"x": np.linspace(-1, 1, 40), "y": np.r_[3.0, np.zeros(38), 11.0]}
    fit = cr.Model("y ~ x", data, "hurdle_gamma").fit(seed=1, method="importance")
    assert cr.summary(fit).loc["shape", "upper"] < 20


def test_a_column_may_be_called_disc_where_no_parameter_is():
    data = {"k": [1, 2, 3, 2], "disc": [0.5, 1, 2, 4]}
    assert "disc" in cr.Model("k ~ disc", data, "cumulative").priors


def maxima(xi, slope, sigma, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=40)
    return {"x": x, "y": stats.genextreme.rvs(-xi, slope * x, sigma, random_state=rng)}


@pytest.mark.parametrize("seed", range(3))
def test_maxima_with_a_steep_trend_are_not_taken_for_a_wild_tail(seed):
    model = cr.Model("y ~ x", maxima(0, 8, 0.05, seed), "gen_extreme_value")
    found = cr.summary(model.fit("importance", draws=100, seed=1))
    assert (abs(found["mean"] - [0, 8, 0.05, 0]) < 4 * found["sd"]).all()


def test_importance_sampling_follows_an_edge_of_the_support_that_moves():
    y = maxima(-0.4, 0, 1, 0)["y"]
    priors = {"Intercept": "normal(0, 5)", "sigma": "exponential(0.3)", "xi": "normal(0, 0.3)"}
    fit = cr.Model("y ~ 1", {"y": y}, "gen_extreme_value", priors).fit("importance", seed=1)
    mu, sigma, xi = np.ogrid[-1:1:40j, 0.5:2:40j, -0.99:0.5:60j]
    logs = stats.genextreme.logpdf(y[:, None, None, None], -xi, mu, sigma).sum(axis=0)
    mass = np.exp(logs - mu**2 / 50 - 0.3 * sigma - xi**2 / 0.18).sum(axis=(0, 1))
    mean = np.average(xi.ravel(), weights=mass)
    sd = np.sqrt(np.average((xi.ravel() - mean) ** 2, weights=mass))
    assert cr.summary(fit).loc["xi", ["mean", "sd"]].tolist() == pytest.approx(
        [mean, sd], abs=0.07 * sd
    )
