import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import integrate, special, stats

import credibly as cr

RNG = np.random.default_rng(0)
X = RNG.normal(2, 1, 90)
DATA = pd.DataFrame(
    {
        "x": X,
        "z": RNG.normal(size=90),
        "f": np.resize(list("abc"), 90),
        "g": np.arange(90) // 9,
        "y": X + RNG.normal(size=90) + np.repeat(RNG.normal(size=10), 9),
        "t": 1 + RNG.gamma(3, np.exp(0.2 * X)),
        "k": RNG.poisson(np.exp(0.4 * X)) * (RNG.random(90) > 0.2),
        "r": np.digitize(X + RNG.logistic(size=90), [1, 2, 3]),
        "c": RNG.integers(0, 2, 90),
        "w": RNG.uniform(0.5, 2, 90),
    }
)
DATA["km/h"], DATA["sigma"] = DATA["z"], DATA["y"]
FAST = {"mode": "FAST_COMPILE"}
MODELS = {
    "groups": (["y ~ x * f + (x + z | g)", "sigma ~ z + (z || g)"], "normal", None),
    "smooth": ("y | se(w, sigma=True) ~ s(x, k=5)", "normal", None),
    "horseshoe": (
        "c ~ x * z + f",
        cr.families.bernoulli("probit"),
        {"slopes": "horseshoe()", "f[b]": "gamma(2, 1)"},
    ),
    "ordered": ("r ~ x + f + (1 | g)", "cumulative", None),
    "thresholds alone": ("r ~ 1", "cumulative", {"Intercept": "uniform(-4, 4)"}),
    "categories": ("f ~ x", "categorical", None),
    "zeros": ("k ~ x + offset(log(w))", "zero_inflated_negative_binomial", None),
    "shifted": ("t ~ x", "shifted_lognormal", None),
    "censored": ("t | cens(c) + weights(w) ~ x", "gamma", None),
    "truncated": ("t | trunc(lb=1) ~ 1", "skew_normal", None),
    "odd names": ("sigma ~ `km/h` + (`km/h` | g)", "normal", {"sigma": "cauchy(0, 1)"}),
}


def model_for(case):
    formula, family, priors = MODELS[case]
    return cr.Model(formula, DATA, family, priors)


def as_fit(model, draws):
    """Prior draws serve as well as a posterior to test what PyMC reads, and cost nothing."""
    drawn = model.prior_predictive(draws, seed=1)
    drawn["posterior"] = drawn["prior"].copy()
    return drawn


@pytest.mark.parametrize("case", MODELS)
def test_pymc_finds_every_free_variable_in_a_fit_and_scores_it_as_we_do(case):
    model = model_for(case)
    graph, fit = model.to_pymc(), as_fit(model, 8).isel(draw=slice(1, None, 2))
    assert {rv.name for rv in graph.free_RVs} == set(fit["posterior"].data_vars)
    assert np.isfinite(graph.compile_logp(**FAST)(graph.initial_point(0)))
    options = {"extend_inferencedata": False, "progressbar": False, "compile_kwargs": FAST}
    (theirs,) = pm.compute_log_likelihood(fit, model=graph, **options).values()
    (ours,) = cr.log_likelihood(fit)["log_likelihood"].data_vars.values()
    possible = ours.values > -500  # vague priors give draws far beyond any posterior
    assert possible.mean() > 0.2
    np.testing.assert_allclose(theirs.values[possible], ours.values[possible], 1e-6, 1e-9)


@pytest.mark.parametrize("case", MODELS)
def test_pymc_draws_the_prior_that_we_draw(case):
    model = model_for(case)
    graph = model.to_pymc()
    ours = model.prior_predictive(300, seed=1)["prior"]
    theirs = pm.draw(graph.free_RVs, 300, random_seed=1, **FAST)
    for rv, drawn in zip(graph.free_RVs, theirs, strict=True):
        first, second = (np.reshape(x, (300, -1))[:, -1] for x in (drawn, ours[rv.name].values))
        assert stats.ks_2samp(first, second).pvalue > 1e-5, rv.name

    simulated = pm.draw(graph.observed_RVs[0], random_seed=1, **FAST)
    assert simulated.shape == (len(DATA),)
    assert case != "truncated" or simulated.min() >= 1


def test_pymc_predicts_from_a_saved_fit_and_not_from_the_priors(tmp_path):
    model = cr.Model("Reaction ~ Days + (Days | Subject)", cr.datasets.load("sleepstudy"))
    cr.save(model.fit(seed=1, draws=100), tmp_path / "fit.nc")
    fit = cr.load(tmp_path / "fit.nc")
    graph = cr.Model.from_fit(fit).to_pymc()
    drawn = pm.sample_posterior_predictive(
        fit, graph, random_seed=1, progressbar=False, compile_kwargs=FAST
    )
    means = cr.posterior_predictive(fit, kind="mean")["posterior_predictive"]["Reaction"]
    noise = (drawn["posterior_predictive"]["Reaction"] - means) / fit["posterior"]["sigma"]
    assert stats.kstest(noise.values.ravel(), "norm").pvalue > 1e-4


def test_pymc_gives_the_priors_of_the_reported_variables():
    """Centring has a unit Jacobian, and the horseshoe's local scale is integrated out."""
    priors = {"Intercept": "normal(3, 2)", "x": "horseshoe()"}
    model = cr.Model("y ~ x + (z | g)", DATA, priors=priors)
    fit = as_fit(model, 1)
    found = pm.stats.compute_log_prior(
        fit, model=model.to_pymc(), progressbar=False, compile_kwargs=FAST
    )["log_prior"]
    at = {name: values.values[0, 0] for name, values in fit["posterior"].data_vars.items()}
    centred = at["Intercept"] + at["x"] * X.mean()
    assert found["Intercept"].item() == pytest.approx(stats.norm(3, 2).logpdf(centred))

    sds, r = np.array([at["sd(1|g)"], at["sd(z|g)"]]), at["cor(1,z|g)"]
    population = stats.multivariate_normal(cov=np.outer(sds, sds) * [[1, r], [r, 1]])
    effects = population.logpdf(np.column_stack([at["r(1|g)"], at["r(z|g)"]]))
    np.testing.assert_allclose((found["r(1|g)"] + found["r(z|g)"])[0, 0], effects)

    shrinkage = model.spec.parameters.linears[0].shrinkage

    def integrand(log):
        sd = shrinkage.scales(np.array([at[shrinkage.sd_names[0]], np.exp(log)])).item()
        return stats.halfcauchy.pdf(np.exp(log)) * np.exp(log) * stats.norm.pdf(at["x"], 0, sd)

    assert found["x"].item() == pytest.approx(np.log(integrate.quad(integrand, -25, 25)[0]))


@pytest.mark.parametrize("case", ["ordered", "censored"])
@pytest.mark.long
def test_pymc_samples_what_fit_does(case):
    model = model_for(case)
    ours = model.fit(seed=1).posterior.to_dataset()
    with model.to_pymc():
        theirs = pm.sample(1000, chains=2, cores=1, random_seed=1, progressbar=False).posterior
    assert set(theirs.data_vars) == set(ours)
    theirs = theirs.to_dataset()[list(ours)]
    a, b = (az.summary(draws, round_to="none") for draws in (ours, theirs))
    assert list(a.index) == list(b.index)
    assert (abs(a["mean"] - b["mean"]) < 4.5 * np.hypot(a.mcse_mean, b.mcse_mean)).all()
    assert (abs(a.sd - b.sd) < 4.5 * np.hypot(a.mcse_sd, b.mcse_sd)).all()


def test_prior_predictive_draws_follow_the_priors():
    priors = {"Intercept": "normal(3, 2)", "x": "normal(0, 1)", "sigma": "uniform(0.999, 1.001)"}
    drawn = cr.Model("y ~ x", DATA, priors=priors).prior_predictive(3000, seed=1)
    sd = np.sqrt(4 + (X[0] - X.mean()) ** 2 + 1)
    assert stats.kstest(drawn.prior_predictive["y"][0, :, 0], stats.norm(3, sd).cdf).pvalue > 1e-4

    ordinal = cr.Model("r ~ x", DATA, "cumulative").prior_predictive(3000, seed=1)
    cuts, slope = ordinal.prior["Intercept"].values[0], ordinal.prior["x"].values[0]
    expected = special.expit(cuts - slope[:, None] * X[0]).mean(axis=0)
    seen = (ordinal.prior_predictive["r"].values[0, :, :1] <= np.arange(3)).mean(axis=0)
    np.testing.assert_allclose(seen, expected, atol=4 * 0.5 / np.sqrt(3000))


def test_a_shift_with_its_own_formula_is_not_taken_for_part_of_the_noise():
    data = {"y": 1 + np.random.default_rng(0).lognormal(size=40), "f": list("ab") * 20}
    model = cr.Model(["y ~ 1", "ndt ~ f"], data, "shifted_lognormal")
    fit = model.fit(draws=20, seed=1)
    theirs = pm.compute_log_likelihood(fit.copy(), model=model.to_pymc(), progressbar=False)
    ours = cr.log_likelihood(fit)
    np.testing.assert_allclose(theirs.log_likelihood["y"], ours.log_likelihood["y"])
