"""ar, ma, arma and unstr, against dense multivariate-normal algebra."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, strategies as st
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import signal, stats

import credibly as cr
from credibly.posterior.predictive import Predictive
from tests.brms_cases import assert_agrees, model_of


def panel(series=6, times=9, seed=0, phi=0.6):
    """Shuffled rows, with some visits missing."""
    rng = np.random.default_rng(seed)
    errors = signal.lfilter([1], [1, -phi], rng.normal(size=(series, times + 50)))[:, 50:]
    data = pd.DataFrame({"g": np.arange(series).repeat(times), "t": [*range(times)] * series})
    data["x"] = rng.normal(size=len(data))
    data["y"] = 1 + data.x + errors.ravel()
    return data.sample(frac=0.8, random_state=seed).reset_index(drop=True)


def covariance(draw, data):
    """Of the errors over sigma, from the process's response to an impulse."""
    same, t = np.equal.outer(*[data.g.to_numpy()] * 2), data.t.to_numpy()
    if "rescor(0,1)" in draw:
        pair = np.vectorize(lambda a, b: draw.get(f"rescor({min(a, b)},{max(a, b)})", 1.0))
        return same * pair(t[:, None], t)
    ar, ma = (np.asarray(draw.get(name, [])) for name in ("ar", "ma"))
    psi = signal.lfilter(np.r_[1, ma], np.r_[1, -ar], np.eye(1, 20_000)[0])
    lags = np.abs(t[:, None] - t)
    return same * np.array([psi[: len(psi) - k] @ psi[k:] for k in range(lags.max() + 1)])[lags]


def first_draw(fit, group="posterior"):
    variables = cr.Model.from_fit(fit).spec.parameters.variables
    return {v.name: fit[group][v.stored].values[0, 0] for v in variables}


TERMS = ["ar(t, gr=g)", "ar(t, gr=g, p=3)", "ma(t, gr=g, q=2)", "arma(t, gr=g)", "unstr(t, gr=g)"]


def one_draw(term, data, seed):
    priors = {"rescor": "lkj(2)"} if "unstr" in term else {}
    priors |= {name: "uniform(-0.8, 0.8)" for name in ("ar", "ma") if name in term[:4]}
    prior = cr.Model(f"y ~ x + {term}", data, priors=priors).prior_predictive(draws=1, seed=seed)
    return prior, first_draw(prior, "prior")


@pytest.mark.parametrize("name", ["huron", "orthodont"])
def test_it_meets_brms_and_is_collapsed(shared, name):
    fit = model_of(shared, name).fit(seed=1)
    assert fit.attrs["method"] == "collapsed"
    assert_agrees(shared, name, fit)


@given(st.sampled_from(TERMS), st.integers(0, 1000))
def test_a_rows_densities_given_the_earlier_and_all_others_are_the_dense_ones(term, seed):
    data = panel(3, 6, seed)
    prior, draw = one_draw(term, data, seed)
    errors = (data.y - draw["Intercept"] - draw["x"] * data.x).to_numpy()
    precision = np.linalg.inv(whole := draw["sigma"] ** 2 * covariance(draw, data))
    source = Predictive(prior)
    joint = stats.multivariate_normal.logpdf(errors, cov=whole)
    assert source.stack(lambda chunk: chunk.logp().T).sum() == pytest.approx(joint, rel=1e-5)
    diagonal = np.diag(precision)
    left_out = stats.norm.logpdf(precision @ errors / diagonal, 0, diagonal**-0.5)
    found = source.as_left_out().stack(lambda chunk: chunk.logp()[0])
    np.testing.assert_allclose(found, left_out, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("term", TERMS)
def test_new_rows_are_drawn_jointly_given_their_series(term):
    data = panel(3, 6).query("not (g == 1 and t in (2, 4, 5))")
    prior, draw = one_draw(term, data, 3)
    new = pd.DataFrame({"g": [1, 1, 1, 7, 7], "t": [5, 2, 4, 0, 1], "x": 0.0})
    whole, n = draw["sigma"] ** 2 * covariance(draw, pd.concat([data, new])), len(data)
    weights = np.linalg.solve(whole[:n, :n], whole[:n, n:]).T
    mean = draw["Intercept"] + weights @ (data.y - draw["Intercept"] - draw["x"] * data.x)
    left = whole[n:, n:] - weights @ whole[:n, n:]
    np.testing.assert_allclose(cr.predict(prior, new, "mean")["mean"], mean, rtol=1e-4, atol=1e-4)
    many = prior.isel(draw=[0] * 8000)
    drawn = cr.posterior_predictive(many, new, seed=1).predictions["y"].values[0]
    white = np.linalg.solve(np.linalg.cholesky(left), (drawn - mean).T)
    np.testing.assert_allclose(white @ white.T / 8000, np.eye(5), atol=0.06)
    np.testing.assert_allclose(cr.predict(many, new)["sd"], np.sqrt(np.diag(left)), rtol=1e-3)


@pytest.mark.parametrize("groups", ["", "+ (1 | g)", "+ (1 | h)"])
@pytest.mark.parametrize(
    ("term", "series", "times"),
    [("ar(t, gr=g)", 5, 30), ("arma(t, gr=g)", 5, 8), ("arma(t, gr=g)", 40, 3)],
)
def test_the_collapsed_posterior_is_generalised_least_squares(term, series, times, groups):
    data = panel(series, times).assign(h=lambda d: d.t % 3)
    pinned = {"ar": [0.5], "ma": [0.3], "sigma": 1.2, "sd": 0.7}
    used = ["ar", "sigma", *["ma"] * ("arma" in term), *["sd"] * bool(groups)]
    priors = {k: f"normal({np.ravel(pinned[k])[0]}, 0.0001)" for k in used}
    priors |= {"Intercept": "normal(0, 2)", "x": "normal(0, 2)"}
    model = cr.Model(f"y ~ x + {term} {groups}", data, priors=priors, center=False)
    fit, factor = model.fit("collapsed", seed=1), groups[-2:-1]
    Z = pd.get_dummies(data[factor]).to_numpy(float) if groups else np.zeros((len(data), 0))
    C, sds = np.c_[np.ones(len(data)), data.x, Z], np.r_[2, 2, [0.7] * Z.shape[1]]
    noise = 1.2**2 * covariance({k: pinned[k] for k in used}, data)
    evidence = stats.multivariate_normal.logpdf(data.y, cov=noise + C * sds**2 @ C.T)
    assert fit.attrs["log_evidence"] == pytest.approx(evidence, abs=0.03)
    spread = np.linalg.inv(C.T @ np.linalg.solve(noise, C) + np.diag(sds**-2.0))
    mean, errors = spread @ C.T @ np.linalg.solve(noise, data.y), np.sqrt(np.diag(spread))
    names = ["Intercept", "x", *[f"r(1|{factor})"] * bool(groups)]
    drawn = np.hstack([fit.posterior[name].values.reshape(4000, -1) for name in names])
    np.testing.assert_allclose((drawn.mean(axis=0) - mean) / errors, 0, atol=0.07)
    np.testing.assert_allclose(drawn.std(axis=0), errors, rtol=0.05)


@pytest.mark.parametrize("term", ["ar(t, gr=g, p=2)", "unstr(t, gr=g)"])
def test_pymcs_likelihood_and_its_gradient_are_the_dense_ones(term):
    data = panel(3, 4)
    prior, draw = one_draw(term, data, 1)
    graph = remove_value_transforms(cr.Model.from_fit(prior).to_pymc())
    point = {name: np.asarray(value) for name, value in draw.items()}

    def dense(**moved):
        at = draw | moved
        whole = at["sigma"] ** 2 * covariance(at, data)
        return stats.multivariate_normal.logpdf(data.y, at["Intercept"] + at["x"] * data.x, whole)

    name = "ar" if "ar" in draw else "rescor(0,1)"
    logp = graph.observedlogp
    slopes = pm.pytensorf.gradient(logp, [graph.rvs_to_values[graph[k]] for k in ("x", name)])
    function = graph.compile_fn(
        [logp, slopes], inputs=graph.value_vars, on_unused_input="ignore", mode="FAST_COMPILE"
    )
    found, gradient = function(point)
    assert found == pytest.approx(dense())
    for place, key in enumerate(["x", name]):
        step = 1e-5 * np.eye(1, np.size(draw[key])).reshape(np.shape(draw[key]))
        slope = (dense(**{key: draw[key] + step}) - dense(**{key: draw[key] - step})) / 2e-5
        assert gradient[place] == pytest.approx(slope, rel=1e-4)


def test_the_prior_on_two_lags_has_unit_mass_over_the_stationary_triangle():
    graph = remove_value_transforms(cr.Model("y ~ ar(t, gr=g, p=2)", panel()).to_pymc())
    density = graph.compile_fn(graph.logp([graph["ar"]]), mode="FAST_COMPILE")
    # Uniform partial autocorrelations: 1/4, over the Jacobian 1 - ar[2].
    assert np.exp(density({"ar": np.array([1.2, -0.6])})) == pytest.approx(0.25 / 1.6)
    assert density({"ar": np.array([1.2, -0.1])}) == -np.inf


def test_a_latent_series_has_the_dense_density_and_forecasts_from_its_effects():
    data = panel(2, 6).assign(y=lambda d: np.arange(len(d)) % 3)
    model = cr.Model("y ~ arma(t, gr=g)", data, "poisson", {"sd": "normal(0.3, 0.01)"})
    prior = model.prior_predictive(draws=1, seed=4)
    draw, ordered = first_draw(prior, "prior"), data.sort_values(["g", "t"])
    new, effects = pd.DataFrame({"g": 1, "t": [6, 8]}), draw["r(arma(t))"]
    whole, n = draw["sd(arma(t))"] ** 2 * covariance(draw, pd.concat([ordered, new])), len(data)
    graph = remove_value_transforms(model.to_pymc())
    density = graph.compile_fn(graph.logp([graph["r(arma(t))"]]), mode="FAST_COMPILE")
    found = density({k: np.asarray(v) for k, v in draw.items() if k != "Intercept"})
    assert found == pytest.approx(stats.multivariate_normal.logpdf(effects, cov=whole[:n, :n]))
    weights = np.linalg.solve(whole[:n, :n], whole[:n, n:]).T
    sds = np.sqrt(np.diag(whole[n:, n:] - weights @ whole[:n, n:]))
    table = cr.predict(prior.isel(draw=[0] * 4000), new, "linear", seed=1)
    np.testing.assert_allclose(
        (table["mean"] - draw["Intercept"] - weights @ effects) / sds, 0, atol=0.06
    )
    np.testing.assert_allclose(table["sd"], sds, rtol=0.05)


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2001-01-01", periods=30, freq="MS"),
        pd.date_range("2001-01-31", periods=30, freq="QE"),
        pd.date_range("2001-03-10", periods=30, freq="D", tz="Europe/Paris"),
        pd.date_range("2001-01-01", periods=30, freq="h"),
        np.round(1949 + np.arange(30) / 12, 3),
        1000 + 7 * np.arange(30),
    ],
)
def test_any_regular_clock_gives_the_fit_of_counted_steps(times):
    data = panel(1, 30)
    counted, clocked = (
        cr.summary(cr.Model("y ~ x + ar(t)", own).fit(draws=100, seed=1))["mean"]
        for own in (data, data.assign(t=times[data.t]).iloc[::-1])
    )
    np.testing.assert_allclose(clocked, counted, rtol=1e-4)


def test_uneven_times_decay_by_the_power_of_their_gaps():
    data = panel(2, 8).assign(t=lambda d: d.t + np.random.default_rng(1).uniform(0, 0.9, len(d)))
    prior, draw = one_draw("ar(t, gr=g)", data, 2)
    (phi,), lags = draw["ar"], np.abs(np.subtract.outer(*[data.t.to_numpy()] * 2))
    whole = np.equal.outer(*[data.g.to_numpy()] * 2) * phi**lags * draw["sigma"] ** 2 / (1 - phi**2)
    joint = stats.multivariate_normal.logpdf(data.y, draw["Intercept"] + draw["x"] * data.x, whole)
    assert Predictive(prior).stack(lambda c: c.logp().T).sum() == pytest.approx(joint, rel=1e-5)


@pytest.mark.parametrize("unit", [0.02, 0.3, 30, 1e6])
def test_at_uneven_times_the_correlation_does_not_depend_on_their_unit(unit):
    data = panel(2, 15).assign(t=lambda d: d.t + np.random.default_rng(1).uniform(0, 0.9, len(d)))
    new = data[data.t == data.t.max()].assign(t=lambda d: d.t + 1)
    one, other = (
        cr.predict(
            cr.Model("y ~ x + ar(t, gr=g)", data.assign(t=data.t * k)).fit(seed=1),
            new.assign(t=new.t * k),
        )[["mean", "sd"]]
        for k in (1, unit)
    )
    np.testing.assert_allclose(other, one, atol=0.05)


def test_checks_pass_the_true_model_and_forecasts_widen(tmp_path):
    data = panel(1, 300, phi=0.9)
    cr.save(cr.Model("y ~ x + ar(t)", data).fit(draws=250, seed=1), tmp_path / "fit.nc")
    fit = cr.load(tmp_path / "fit.nc")
    for table in (cr.coverage(fit, 0.8, seed=1), cr.coverage(fit, 0.8, loo=True, seed=1)):
        assert table.band_lower[0] <= table.covered[0] <= table.band_upper[0]
        assert table.width[0] < 3.5  # where the series' own is 5.9
    assert cr.loo(fit).elpd > cr.loo(cr.Model("y ~ x", data).fit(draws=250, seed=1)).elpd + 150
    ahead = cr.leave_future_out(fit, horizon=5, origins=12)
    assert ahead.n.tolist() == [12] * 5
    assert ahead.width.is_monotonic_increasing
    assert ahead.width[1] == pytest.approx(2 * 1.96 * 1.1, rel=0.2)


def test_visits_with_their_own_sds_agree_with_nlme(shared):
    formulas = ["distance ~ age * Sex + unstr(age, gr=Subject)", "sigma ~ 0 + C(age)"]
    model = cr.Model(formulas, shared.csv("Orthodont"))
    fit = model.fit(seed=1)
    assert fit.attrs["method"] == "collapsed"
    # gls with corSymm and varIdent: the estimate by REML, and BIC by maximum likelihood.
    assert cr.summary(fit).loc["age:Sex[Male]", "mean"] == pytest.approx(0.3504, abs=0.03)
    assert cr.averaging.bic(model) == pytest.approx(485.027, abs=0.01)


def test_bic_is_that_of_r(shared):
    model = cr.Model("level ~ year + ar(year, p=2)", shared.csv("LakeHuron"))
    assert cr.averaging.bic(model) == pytest.approx(2 * 101.1983 + 5 * np.log(98), abs=0.01)


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("ar(t)", "one row at each time.*gr="),
        ("unstr(h, gr=g)", "one row at each time"),
        ("ma(x)", "whole steps apart"),
        ("ar(t, gr=g, p=0)", "from 1 to 30"),
        ("ar(t, gr=x)", "No series"),
        ("ar(t, gr=g, cov=FALSE)", "stationary"),
        ("unstr(x, gr=g)", "Too many visits"),
        ("ar(t, gr=g) + ma(t, gr=g)", "one kind of dependent errors"),
    ],
)
def test_bad_input_names_its_cause(right, message):
    with pytest.raises(cr.ModelError, match=message):
        cr.Model(f"y ~ {right}", panel().assign(h=lambda d: d.t % 2))


def test_a_forecast_between_steps_is_refused():
    with pytest.raises(cr.ModelError, match="between steps"):
        cr.predict(one_draw("ar(t, gr=g)", panel(), 1)[0], {"t": 9.5, "g": 1, "x": 0})
