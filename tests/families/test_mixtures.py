"""Mixtures: their density, their order, their shares and their files."""

import pickle

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import credibly as cr
from credibly.engines.choice import prepared
from credibly.inference.direct import Direct
from tests.brms_cases import assert_agrees, model_of

TWO = "mixture(normal, normal)"


def clusters(rows=120):
    rng = np.random.default_rng(0)
    x = rng.normal(size=rows)
    upper = rng.random(rows) < special.expit(1 + x)
    counts = rng.poisson(np.where(upper, 12, 2))
    return pd.DataFrame({"y": rng.normal(5 * upper, 1), "x": x, "count": counts})


def inputs(model, **values):
    return model.spec.row_inputs({k: np.array([v]) for k, v in values.items()}, model.rows)


def test_a_fit_agrees_with_brms(shared):
    fit = model_of(shared, "faithful").fit(seed=1)
    assert fit.attrs["method"] == "importance"
    assert_agrees(shared, "faithful", fit)


def test_the_density_cdf_mean_and_draws_are_scipys():
    y = np.array([-300.0, -1, 0.5, 4, 1e4])
    model = cr.Model("y ~ 1", {"y": y}, "mixture(normal, student_t(nu=4))")
    shares, likelihood = {"theta1": 0.3, "theta2": 0.7}, model.spec.likelihood
    given = inputs(model, mu1_Intercept=0, mu2_Intercept=3, sigma1=1, sigma2=2, **shares)
    parts = {0.3: stats.norm(0, 1), 0.7: stats.t(4, 3, 2)}
    for what, scipys in {"logp": "logpdf", "logcdf": "logcdf"}.items():
        expected = np.logaddexp(*(np.log(w) + getattr(p, scipys)(y) for w, p in parts.items()))
        np.testing.assert_allclose(getattr(likelihood, what)(given)[0], expected, atol=1e-9)
    np.testing.assert_allclose(likelihood.closed_form("mean", given), 2.1)
    many = {name: value.repeat(800, axis=0) for name, value in given.items() if name != "y"}
    drawn = likelihood.simulate(many, np.random.default_rng(0)).ravel()
    assert stats.kstest(drawn, lambda x: sum(w * p.cdf(x) for w, p in parts.items())).pvalue > 0.01


def test_shares_with_formulas_are_a_softmax():
    data = clusters()
    model = cr.Model(["count ~ 1", "theta1 + theta3 ~ 0 + x"], data, "mixture(poisson, nmix=3)")
    given = inputs(
        model, mu1_Intercept=0, mu2_Intercept=1, mu3_Intercept=2, theta1_x=-1, theta3_x=2
    )
    shares = special.softmax(np.outer([-1, 0, 2], data["x"]), axis=0)
    chances = stats.poisson.pmf(data["count"], np.exp([[0], [1], [2]]))
    likelihood = model.spec.likelihood
    np.testing.assert_allclose(likelihood.logp(given)[0], np.log((shares * chances).sum(axis=0)))
    np.testing.assert_allclose(likelihood.parameters(given)["theta2"][0], shares[1])


def test_the_prior_is_cut_down_to_the_order_and_still_adds_to_one():
    priors = {"mu1_Intercept": "normal(0, 1)", "mu2_Intercept": "normal(1, 2)"}
    model = cr.Model("y ~ 1", clusters(), TWO, priors)
    chance = special.ndtr(1 / np.sqrt(5))
    assert model.spec.parameters.ordering.log_mass == pytest.approx(np.log(chance), abs=0.02)
    prior = model.prior_predictive(4000, seed=1)["prior"]
    gaps = (prior["mu2_Intercept"] - prior["mu1_Intercept"]).values.ravel()
    law = stats.truncnorm(-1 / np.sqrt(5), np.inf, 1, np.sqrt(5))
    assert stats.kstest(gaps, law.cdf).pvalue > 0.01


def test_the_pymc_model_has_the_density_that_importance_sampling_uses():
    priors = {"theta": "dirichlet(3, 2)", "mu2_Intercept": "normal(4, 2)"}
    model = cr.Model("y ~ x", clusters(), TWO, priors)
    direct, pymc = Direct(prepared(model.spec, model.rows)), model.to_pymc()
    x = np.random.default_rng(0).normal(size=(1, len(direct.space)))
    values = {name: own[0] for name, own in direct.values(x).items()}
    plain = pm.model.transform.conditioning.remove_value_transforms(pymc)
    point = {rv.name: values[rv.name] for rv in plain.free_RVs}
    found = plain.compile_logp(mode="FAST_COMPILE")(point)
    jacobian = np.linalg.slogdet(direct.space.jacobian(x[0]))[1]
    assert found == pytest.approx(direct.log_density(x)[0] - jacobian)


def test_a_mixture_of_ones_own_family_is_fitted_saved_and_pickled(tmp_path):
    peaked = cr.Family("peaked", lambda m, b: pm.Laplace.dist(m, b), priors={"b": "gamma(4, 4)"})
    model = cr.Model("y ~ 1", clusters(), cr.families.mixture(peaked, nmix=2))
    cr.save(model.fit("importance", seed=1), tmp_path / "fit.nc")
    fit = cr.load(tmp_path / "fit.nc")
    assert cr.Model.from_fit(fit).family is pickle.loads(pickle.dumps(model)).family
    means = cr.summary(fit)["mean"]
    np.testing.assert_allclose(means[["m1_Intercept", "m2_Intercept"]], [0, 5], atol=0.5)
    assert means["theta1"] + means["theta2"] == pytest.approx(1)
    with pytest.raises(cr.ModelError, match="for each component"):
        cr.predict(fit, kind="linear")


@pytest.mark.parametrize(
    ("formula", "family", "priors", "message"),
    [
        ("y ~ 1", "mixture(normal)", {}, "from 2 to 10"),
        ("y ~ 1", "mixture(normal, nmix=1e9)", {}, "nmix is a number"),
        ("y ~ 1", "mixture(normal, nromal)", {}, "Did you mean 'normal'"),
        ("count ~ 1", "mixture(normal, poisson)", {}, "cannot be mixed"),
        ("count ~ 1", "mixture(cumulative, cumulative)", {}, "cannot be part of a mixture"),
        ("y ~ 0 + x", TWO, {}, "order=FALSE"),
        (["y ~ 1", "theta1 + theta2 ~ x"], TWO, {}, "but one need formulas"),
        ("y ~ 1", TWO, {"theta": "beta(1, 1)"}, r"dirichlet\(1\)"),
        ("y ~ 1", TWO, {"theta": "dirichlet(1, 1, 1)"}, "one number or 2"),
        ("y ~ 1", TWO, {"mu1_Intercept": "normal(9, 1)", "mu2_Intercept": "normal(0, 1)"}, "rule"),
    ],
)
def test_mistakes_are_named(formula, family, priors, message):
    with pytest.raises(cr.ModelError, match=message):
        cr.Model(formula, clusters(), family, priors)
