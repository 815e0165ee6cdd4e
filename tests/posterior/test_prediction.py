import tracemalloc

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import credibly as cr
from credibly import resources
from credibly.model.inference_data import stored_draws
from credibly.posterior.predictive import Predictive

KIDS, SLEEP = cr.datasets.load("kidiq"), cr.datasets.load("sleepstudy")


@pytest.fixture(scope="module")
def kids():
    return cr.Model("kid_score ~ mom_iq", KIDS).fit(seed=1)


@pytest.fixture(scope="module")
def sleep():
    return cr.Model("Reaction ~ Days + (Days | Subject)", SLEEP, "lognormal").fit(seed=1)


def draws(idata):
    return stored_draws(idata)[0]


def on_rows(predictive, kind):
    return predictive.stack(lambda chunk: chunk.draws(kind).swapaxes(0, 1))


@pytest.mark.parametrize("family", ["normal", "lognormal"])
@pytest.mark.parametrize(("rows", "error"), [(434, 0.001), (50, 0.005), (12, 0.12)])
def test_intervals_are_the_quantiles_of_the_mixture(family, rows, error):
    """With 12 rows the mixture is simulated: a 2.5% quantile then errs by up to 0.04 sd."""
    idata = cr.Model("kid_score ~ mom_iq", KIDS[:rows], family).fit(seed=1)
    v = draws(idata)
    mu, scale = v["Intercept"] + 110 * v["mom_iq"], np.log if family == "lognormal" else np.array
    found = cr.predict(idata, {"mom_iq": 110}, seed=1).iloc[0]
    for end, level in (("lower", 0.025), ("upper", 0.975)):
        exact = optimize.brentq(
            lambda q, p=level: stats.norm.cdf(q, mu, v["sigma"]).mean() - p, -500, 500
        )
        assert scale(found[end]) == pytest.approx(exact, abs=error * v["sigma"].mean())
    each = (
        stats.norm(mu, v["sigma"])
        if family == "normal"
        else stats.lognorm(v["sigma"], scale=np.exp(mu))
    )
    assert found["mean"] == pytest.approx(each.mean().mean())
    assert found["sd"] == pytest.approx(np.sqrt(each.var().mean() + each.mean().var()), rel=error)


def test_predictions_keep_the_caller_s_index_and_incomplete_rows(kids):
    new = pd.DataFrame({"mom_iq": [80, np.nan, 80]}, index=["a", "a", "c"])
    table = cr.predict(kids, new)
    assert list(table.index) == ["a", "a", "c"]
    assert table.iloc[1].isna().all()
    assert np.allclose(table.iloc[0], table.iloc[2])
    assert cr.predict(kids, new[1:2]).isna().all(axis=None)
    assert cr.predict(kids, new[:0]).shape == (0, 5)


def test_a_new_group_has_one_effect_in_every_chunk(sleep):
    new = pd.DataFrame({"Days": 4, "Subject": [1, 2, 308, *[2] * 100, 1]})
    eta, v = on_rows(Predictive(sleep, new, seed=1), "linear"), draws(sleep)
    assert np.allclose(eta[0], eta[-1])
    assert np.allclose(eta[1], eta[-2])
    effects = eta - v["Intercept"] - 4 * v["Days"]
    assert np.allclose(effects[2], v["r(1|Subject)"][:, 0] + 4 * v["r(Days|Subject)"][:, 0])
    scores = effects[:2] / np.sqrt(group_variance(v, 4))
    assert np.allclose(np.cov(scores), np.eye(2), atol=4 * np.sqrt(2 / 4000))


def group_variance(v, day):
    a, b = v["sd(1|Subject)"], day * v["sd(Days|Subject)"]
    return a**2 + b**2 + 2 * a * b * v["cor(1,Days|Subject)"]


def test_groups_are_left_out_or_integrated_out_without_being_named(sleep):
    v = draws(sleep)
    typical = np.exp(v["Intercept"] + 9 * v["Days"] + v["sigma"] ** 2 / 2)
    zero, marginal = (Predictive(sleep, {"Days": 9}, groups=g) for g in ("zero", "marginal"))
    assert np.allclose(on_rows(zero, "mean"), typical)
    assert np.allclose(on_rows(marginal, "mean"), typical * np.exp(group_variance(v, 9) / 2))
    assert np.allclose(on_rows(marginal, "median"), on_rows(zero, "median"))


@pytest.mark.parametrize("draws_at_once", [False, True])
@pytest.mark.parametrize(
    ("formula", "family"),
    [
        (["y ~ s(x, k=5) + offset(x) + (x | few) + (1 | many)", "sigma ~ (1 | few)"], "normal"),
        ("grade ~ x + (1 | few)", "cumulative"),
        ("grade ~ x + (1 | many)", "categorical"),
        ("y ~ 0 + (1 | few)", "normal"),
    ],
)
def test_chunks_have_the_specification_s_linear_predictors(formula, family, draws_at_once):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.normal(size=(150, 2)), columns=["x", "y"])
    frame = frame.assign(few=frame.index % 4, many=frame.index % 50)
    model = cr.Model(formula, frame.assign(grade=pd.qcut(frame.y, 3, list("abc"))), family)
    prior = model.prior_predictive(20, seed=1)
    predictive = Predictive(prior)
    (found,) = (predictive.map if draws_at_once else predictive.map_draws)(lambda c: c.inputs)
    expected = model.spec.inputs(draws(prior), model.rows)
    assert set(found) == set(expected)
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, atol=1e-10)


def test_a_marginal_normal_interval_is_that_of_the_wider_mixture():
    fit = cr.Model("Reaction ~ Days + (1 | Subject)", SLEEP).fit(seed=1)
    v = draws(fit)
    each = stats.norm(v["Intercept"] + 4 * v["Days"], np.hypot(v["sigma"], v["sd(1|Subject)"]))
    found = cr.predict(fit, {"Days": 4}, groups="marginal", seed=1).iloc[0]
    assert found["mean"] == pytest.approx(each.mean().mean())
    assert each.cdf(found["upper"]).mean() == pytest.approx(0.975, abs=4 * 0.156 / 4000**0.5)


def test_categories_get_probabilities():
    idata = cr.Model("Sat ~ Infl", cr.datasets.load("housing"), "cumulative").fit(draws=100, seed=1)
    table = cr.predict(idata, {"Infl": ["Low", None]})
    cuts = next(iter(draws(idata).values()))
    assert list(table.loc[0].index) == ["Low", "Medium", "High"]
    assert np.allclose(table.loc[0, "mean"], np.diff([0, *special.expit(cuts).mean(axis=0), 1]))
    assert table.loc[1].isna().all(axis=None)


def test_results_do_not_depend_on_the_cores(sleep, monkeypatch):
    found = []
    for cores in (1, 3):
        monkeypatch.setattr(resources, "cores", lambda cores=cores: cores)
        found.append(cr.posterior_predictive(sleep, SLEEP.assign(Subject=1), seed=5)["predictions"])
    assert found[0].equals(found[1])


def test_weights_multiply_the_log_likelihood():
    frame = KIDS.assign(w=np.arange(434) % 3 / 2)
    idata = cr.Model("kid_score | weights(w) ~ 1", frame).fit(draws=20, seed=1)
    v = draws(idata)
    exact = stats.norm.logpdf(
        frame.kid_score.to_numpy(), v["Intercept"][:, None], v["sigma"][:, None]
    )
    found = cr.log_likelihood(idata)["log_likelihood"]["kid_score"].values.reshape(80, -1)
    assert np.allclose(found, exact * frame.w.to_numpy())


def test_arviz_takes_the_copies_which_share_the_draws(kids):
    thin = kids.isel(draw=slice(0, None, 4))
    full = cr.log_likelihood(cr.posterior_predictive(thin, seed=1))
    assert "log_likelihood" not in thin.children
    assert "posterior_predictive" not in thin.children
    assert np.shares_memory(full["posterior"]["sigma"].values, kids["posterior"]["sigma"].values)
    assert az.loo(full).p == pytest.approx(3, abs=0.5)
    assert len(az.psense_summary(full)) == 3
    plt.close(az.plot_ppc_dist(full, num_samples=5).viz["figure"].item())


def test_draws_by_rows_are_refused_at_once_and_tables_stay_small(kids):
    many = pd.DataFrame({"mom_iq": np.full(300_000, 100.0), "kid_score": 80})
    for function in (cr.posterior_predictive, cr.log_likelihood):
        with pytest.raises(cr.ModelError, match="9 GiB"):
            function(kids, many)
    tracemalloc.start()
    for function in (cr.predict, cr.coverage, cr.ppc):
        function(kids, data=many[:10_000])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6 * (1 + resources.cores())  # draws × rows would be 320 MB


def test_an_average_over_families_mixes_its_members_draws():
    frame = SLEEP[:40]
    fits = {f: cr.Model("Reaction ~ Days", frame, f).fit(seed=1) for f in ("normal", "lognormal")}
    average = cr.average(fits, seed=1)
    owners = average["sample_stats"]["member"].values[..., None]
    assert 0 < owners.mean() < 1
    for make, group in (
        (lambda fit: cr.posterior_predictive(fit, {"Days": [1, np.nan]}, "mean"), "predictions"),
        (cr.log_likelihood, "log_likelihood"),
    ):
        each = [make(average["members"][k])[group]["Reaction"].values for k in "01"]
        assert np.allclose(
            make(average)[group]["Reaction"], np.choose(owners, each), equal_nan=True
        )
    assert 0.2 < cr.ppc(average, "mean", by=frame.Days > 4, seed=1).p.mean() < 0.8
    assert cr.coverage(average, loo=True, seed=1).covered[0] > 0.85
    assert cr.predict(average, seed=1).notna().all(axis=None)
    assert len(cr.summary(average))


@pytest.mark.parametrize("mistake", [{"kind": "means"}, {"groups": "marginl"}])
def test_a_misspelt_choice_gets_the_nearest(kids, mistake):
    with pytest.raises(cr.ModelError, match="Did you mean"):
        cr.predict(kids, **mistake)


def test_rows_keep_their_places_among_many_groups():
    rng = np.random.default_rng(1)
    g = rng.permutation(1800) % 600
    frame = pd.DataFrame({"g": g, "y": rng.normal(0, 3, 600)[g] + rng.normal(size=1800)})
    idata = cr.Model("y ~ (1 | g)", frame).fit(draws=100, seed=1)
    exact = draws(idata)["Intercept"].mean() + draws(idata)["r(1|g)"].mean(axis=0)[g]
    assert np.allclose(cr.predict(idata, kind="mean")["mean"], exact)
    raised = frame.assign(y=exact + 20 * (frame.index < 100))
    assert cr.coverage(idata, data=raised, by=frame.index < 100).above.tolist() == [0, 100]


def test_a_transformed_outcome_is_scored_on_its_column_s_scale():
    """log(y) normal is y log-normal, with weights and censoring too."""
    frame = SLEEP[:60].assign(w=np.arange(60) % 3, late=np.arange(60) % 5 == 0)
    fit = cr.Model("log(Reaction) | weights(w) + cens(late) ~ 1", frame).fit(draws=50, seed=1)
    v, y = draws(fit), frame.Reaction.to_numpy()
    each = stats.lognorm(v["sigma"][:, None], scale=np.exp(v["Intercept"])[:, None])
    exact = np.where(frame.late, each.logsf(y), each.logpdf(y)) * frame.w.to_numpy()
    for data in (None, frame):
        (found,) = cr.log_likelihood(fit, data)["log_likelihood"].data_vars.values()
        assert np.allclose(found.values.reshape(200, -1), exact)


def test_a_hurdle_s_zeros_have_no_units():
    y = np.arange(40) % 4 * 1.5
    fit = cr.Model("I(1000 * y) ~ 1", {"y": y}, "hurdle_gamma").fit(draws=50, seed=1)
    (found,) = cr.log_likelihood(fit)["log_likelihood"].data_vars.values()
    assert np.allclose(found.values[..., 0].ravel(), np.log(draws(fit)["hu"]))


def test_arviz_s_loo_of_a_transformed_outcome_is_ours():
    fit = cr.Model("sqrt(kid_score) ~ mom_iq", KIDS[:100]).fit(draws=250, seed=1)
    assert az.loo(cr.log_likelihood(fit)).elpd == pytest.approx(cr.loo(fit).elpd, abs=0.05)


def test_arviz_reads_the_censoring_beside_the_predictions():
    veteran = cr.datasets.load("veteran")
    fit = cr.Model("time | cens(censored) ~ karno", veteran, "weibull").fit(draws=50, seed=1)
    simulated = cr.posterior_predictive(fit, seed=1)
    times, curve = az.kaplan_meier(simulated, var_names="time")["time"].values
    late = veteran.censored.astype(bool)
    seen = stats.CensoredData(veteran.time[~late], right=veteran.time[late])
    assert np.allclose(curve, stats.ecdf(seen).sf.evaluate(times))
    plt.close(az.plot_ppc_censored(simulated, num_samples=5).viz["figure"].item())
