"""The integrated and the PyMC densities, against SciPy's on the model written out by hand."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given, strategies as st
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import integrate, special, stats

import credibly as cr
from credibly.inference.joint.quadrature import QuadratureRows
from credibly.model.joint.normal_rows import NormalRows
from credibly.model.joint.views import view

seeds = st.integers(0, 2**32 - 1)


def at_random(model, seed):
    """Moderate values of the summary's rows: as one draw, and as plain numbers."""
    rng = np.random.default_rng(seed)
    scales = ("sigma", "nu", "sd(")
    point = {
        name: rng.uniform(0.6, 3) if any(s in name for s in scales) else rng.uniform(-0.45, 0.45)
        for name in model.spec.parameters.labels
    }
    listed = model.spec.parameters.listed
    values = {
        v.name: np.reshape([point[k] for k in v.labels], (1, -1) if v.dims else 1) for v in listed
    }
    return values, point


def integrated(model, values):
    return NormalRows(model.spec, model.spec.order, model.rows).log_density(values)[0]


def of_observed(law, means, covariances, observed):
    """Each row's log density of the cells that it has."""
    found = np.zeros(len(observed))
    for row, (mean, covariance, cells) in enumerate(zip(means, covariances, observed, strict=True)):
        if (seen := ~np.isnan(cells)).any():
            found[row] = law(mean[seen], covariance[np.ix_(seen, seen)]).logpdf(cells[seen])
    return found


@pytest.mark.parametrize("family", ["normal", "student_t"])
@given(seed=seeds)
def test_correlated_residuals_with_gaps(gappy, family, seed):
    rows = gappy[:15]
    model = cr.Model("mvbind(x, y, v) | mi() ~ z", rows, family)
    values, p = at_random(model, seed)
    a, b, c = p["rescor(x,y)"], p["rescor(x,v)"], p["rescor(y,v)"]
    sds = np.array([p[f"{name}_sigma"] for name in "xyv"])
    covariance = np.array([[1, a, b], [a, 1, c], [b, c, 1]]) * np.outer(sds, sds)
    means = np.column_stack([p[f"{k}_Intercept"] + p[f"{k}_z"] * rows.z for k in "xyv"])

    def law(mean, shape):
        if family == "normal":
            return stats.multivariate_normal(mean, shape)
        return stats.multivariate_t(mean, shape, p["nu"])

    expected = of_observed(law, means, [covariance] * len(rows), rows[[*"xyv"]].to_numpy())
    np.testing.assert_allclose(integrated(model, values), expected, atol=1e-8)


@given(seed=seeds)
def test_a_predictor_with_errors_and_gaps_in_an_interaction(gappy, seed):
    rows = gappy[:15].assign(w=gappy.w.where(gappy.x.notna()))
    model = cr.Model(["y | mi() ~ mi(w) * f", "w | mi(se) ~ z"], rows)
    values, p = at_random(model, seed)
    other = (rows.f == "b").to_numpy()
    slope = p["y_mi(w)"] + p["y_mi(w):f[b]"] * other
    w, variance = p["w_Intercept"] + p["w_z"] * rows.z, p["w_sigma"] ** 2
    means = np.column_stack([w, p["y_Intercept"] + p["y_f[b]"] * other + slope * w])
    covariances = [
        np.outer([1, own], [1, own]) * variance + np.diag([se, p["y_sigma"]]) ** 2
        for own, se in zip(slope, rows.se, strict=True)
    ]
    expected = of_observed(stats.multivariate_normal, means, covariances, rows[["w", "y"]].values)
    np.testing.assert_allclose(integrated(model, values), expected, atol=1e-8)


def test_a_binary_outcome_integrates_and_imputes_as_quadrature_does(gappy):
    rows = gappy[:12]
    model = cr.Model(["b ~ mi(x)", "x | mi() ~ 1"], rows, ["bernoulli", "normal"])
    point = {"b_Intercept": -1.0, "b_mi(x)": 2.0, "x_Intercept": 0.5, "x_sigma": 1.2}
    values = {name: np.full(4000, value) for name, value in point.items()}

    def density(x, b):
        return stats.norm.pdf(x, 0.5, 1.2) * stats.bernoulli.pmf(b, special.expit(2 * x - 1))

    def moment(b, power):
        return integrate.quad(lambda x: x**power * density(x, b), -10, 10)[0]

    masses = [moment(b, 0) if np.isnan(x) else density(x, b) for x, b in rows[["x", "b"]].values]
    system = QuadratureRows(model.spec, model.spec.parts["b"], model.rows, 63)
    assert system.total({k: v[:1] for k, v in values.items()}) == pytest.approx(
        np.log(masses).sum()
    )
    drawn = system.unknown_values(values, np.random.default_rng(1))["imputed(x)"]
    for draws, b in zip(drawn.T, rows.b[rows.x.isna()], strict=True):
        mean = moment(b, 1) / moment(b, 0)
        sd = np.sqrt(moment(b, 2) / moment(b, 0) - mean**2)
        assert draws.mean() == pytest.approx(mean, abs=4 * sd / np.sqrt(4000))
        assert draws.std() == pytest.approx(sd, rel=4 / np.sqrt(8000))


def in_pymc(model, point, variables):
    """The sum of some terms of the PyMC model's log density, at values on their own scales."""
    density, given = pymc_density(model, point, variables)
    return density.eval(given, mode="FAST_COMPILE", on_unused_input="ignore")


def pymc_density(model, point, variables):
    graph = remove_value_transforms(model.to_pymc())
    terms = [graph[name] for name in variables] or [*graph.potentials, *graph.observed_RVs]
    return graph.logp(terms), {graph.rvs_to_values[rv]: point[rv.name] for rv in graph.free_RVs}


def test_pymc_has_the_slope_of_an_imputed_value_s_own_density(gappy):
    model = cr.Model(["y ~ mi(x)", "x | mi() ~ 1"], gappy.dropna(subset="y"))
    p = at_random(model, 3)[1] | {"y_mi(x)": 0.0}
    p["imputed(x)"] = np.linspace(-1, 2, len(model.spec.unknown["x"]))
    density, given = pymc_density(model, p, [])
    (imputed,) = [value for value in given if value.name == "imputed(x)"]
    slope = pt.grad(density, imputed).eval(given, mode="FAST_COMPILE", on_unused_input="ignore")
    np.testing.assert_allclose(slope, (p["x_Intercept"] - p["imputed(x)"]) / p["x_sigma"] ** 2)


def test_pymc_has_a_multivariate_t_of_the_completed_rows(gappy):
    model = cr.Model("mvbind(x, v) | mi() ~ 1", gappy, "student_t")
    p = at_random(model, 1)[1] | {"imputed(x)": np.linspace(-1, 2, 20)}
    cells, sds = gappy[["x", "v"]].to_numpy(copy=True), [p["x_sigma"], p["v_sigma"]]
    cells[::4, 0] = p["imputed(x)"]
    shape = np.where(np.eye(2), 1, p["rescor(x,v)"]) * np.outer(sds, sds)
    law = stats.multivariate_t([p["x_Intercept"], p["v_Intercept"]], shape, p["nu"])
    assert in_pymc(model, p, []) == pytest.approx(law.logpdf(cells).sum())


def test_pymc_multiplies_a_skewed_imputation_by_a_true_value(gappy):
    rows = gappy.assign(x=np.exp(gappy.x))
    formulas = ["y | mi() ~ mi(x):me(w, se)", "x | mi() ~ 1"]
    model = cr.Model(formulas, rows, ["normal", "lognormal"])
    p, true = at_random(model, 2)[1], np.linspace(-1, 2, 80)
    p |= {"imputed(x)": np.linspace(1, 2, 20), "true(w)": true}
    x = rows.x.to_numpy(copy=True)
    x[::4] = p["imputed(x)"]
    expected = [
        stats.norm.logpdf(rows.y, p["y_Intercept"] + p["y_mi(x):me(w)"] * x * true, p["y_sigma"]),
        stats.lognorm.logpdf(x, p["x_sigma"], scale=np.exp(p["x_Intercept"])),
        stats.norm.logpdf(true, p["mean(me(w))"], p["sd(me(w))"]),
        stats.norm.logpdf(rows.w, true, rows.se),
    ]
    assert in_pymc(model, p, []) == pytest.approx(np.nansum(expected))


def test_groups_shared_by_unlike_outcomes_are_one_multivariate_normal(whole):
    formulas = ["y ~ (z | p | g)", "b ~ (1 | p | g)"]
    model = cr.Model(formulas, whole, ["normal", "bernoulli"])
    p, names = at_random(model, 3)[1], ["y_r(1|g)", "y_r(z|g)", "b_r(1|g)"]
    effects = np.random.default_rng(0).normal(size=(3, 8))
    a, b, c = p["cor(y_1,y_z|g)"], p["cor(y_1,b_1|g)"], p["cor(y_z,b_1|g)"]
    sds = [p[name.replace("r(", "sd(")] for name in names]
    covariance = np.array([[1, a, b], [a, 1, c], [b, c, 1]]) * np.outer(sds, sds)
    expected = stats.multivariate_normal(cov=covariance).logpdf(effects.T).sum()
    found = in_pymc(model, p | dict(zip(names, effects, strict=True)), names)
    assert found == pytest.approx(expected)


@pytest.mark.parametrize(
    ("formulas", "options"),
    [
        (["k ~ mi(x) * z"], {"family": "categorical"}),
        (["k ~ mi(x) + I(mi(x)^2) + mo(g)"], {"family": "cumulative"}),
        (["v ~ mi(x)"], {"family": "mixture(normal, normal)"}),
        (
            ["v ~ a * exp(z)", "a ~ mi(x)", "sigma ~ mi(x)"],
            {"nonlinear": True, "priors": {"a": "normal(0, 1)"}},
        ),
        (["v ~ mi(x) + ar(t, gr=g)"], {}),
    ],
)
def test_pymc_and_an_outcomes_view_agree_on_its_density_given_the_true_values(
    gappy, formulas, options
):
    rows = gappy.assign(k=np.arange(80) % 3, t=np.arange(80))
    model = cr.Model([*formulas, "x | mi() ~ 1"], rows, **options)
    drawn = model.prior_predictive(1, seed=1)
    graph = model.to_pymc()
    (rv,), point = graph.observed_RVs, {k: v.values[0, 0] for k, v in drawn.prior.items()}
    found = (
        pm.logp(rv, graph.rvs_to_values[rv])
        .sum()
        .eval(
            {own: point[own.name] for own in graph.free_RVs},
            mode="FAST_COMPILE",
            on_unused_input="ignore",
        )
    )
    expected = cr.log_likelihood(view(drawn)).log_likelihood[rv.name].sum()
    assert found == pytest.approx(float(expected))
