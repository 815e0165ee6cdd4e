import pickle

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import special, stats

import credibly as cr
from credibly.engines import linked
from credibly.engines.contract import Request
from credibly.model.joint.uncertain import recorded
from credibly.model.joint.views import view
from tests.brms_cases import assert_agrees, model_of

IMPUTING = ["y | mi() ~ mi(x) + z", "x | mi() ~ z"]


@pytest.fixture(scope="module")
def imputed(gappy):
    return cr.Model(IMPUTING, gappy).fit(seed=1)


@pytest.fixture(scope="module")
def measured(whole):
    return cr.Model("y ~ me(w, se)", whole).fit(seed=1)


@pytest.fixture(scope="module")
def bound(whole):
    return cr.Model("mvbind(x, y) ~ z", whole).fit(seed=1)


def draws(fit, *names):
    return [fit.posterior[name].values.reshape(4000, -1) for name in names]


@pytest.mark.parametrize("name", ["cars-two-outcomes", "divorce", "nhanes"])
def test_it_agrees_with_brms_and_compiles_nothing(shared, name):
    fit = model_of(shared, name).fit(seed=1)
    assert fit.attrs["method"] in ("collapsed", "importance")
    assert_agrees(shared, name, fit)


@pytest.mark.long
def test_pymc_agrees_with_brms_and_with_the_imputations_that_were_integrated_out(shared):
    model = model_of(shared, "nhanes")
    sampled = model.fit("pymc", seed=1)
    assert_agrees(shared, "nhanes", sampled)
    a, b = (cr.summary(fit, groups=True) for fit in (sampled, model.fit(seed=1)))
    assert (abs(a["mean"] - b["mean"]) < 4 * a.sd * np.sqrt(1 / a.ess_bulk + 1 / b.ess_bulk)).all()
    np.testing.assert_allclose(a.sd, b.sd, rtol=0.12)
    request = Request(1000, 4, np.random.default_rng(1), evidence=True)
    a, b = (linked.sample(model.spec, model.rows, k, request).attrs for k in ("pymc", "collapsed"))
    assert a["log_evidence"] == pytest.approx(b["log_evidence"], abs=4 * a["log_evidence_error"])


def test_outcomes_that_nothing_links_have_their_separate_posteriors(whole):
    joint = cr.Model(["log(se) ~ z", "sigma ~ z", "b ~ x"], whole, ["normal", "bernoulli"])
    fit = joint.fit(seed=1)
    alone = {
        "log(se)": cr.Model(["log(se) ~ z", "sigma ~ z"], whole).fit(seed=2),
        "b": cr.Model("b ~ x", whole, "bernoulli").fit(seed=2),
    }
    expected = pd.concat([cr.summary(v).add_prefix(f"{k}_", axis=0) for k, v in alone.items()])
    found = cr.summary(fit)
    assert list(found.index) == list(expected.index)
    assert (abs(found["mean"] - expected["mean"]) < 0.12 * expected.sd).all()
    assert cr.loo(fit).elpd == pytest.approx(sum(cr.loo(v).elpd for v in alone.values()), abs=0.4)
    table = cr.compare({"joint": fit, "alone": alone["b"]}, outcome="b")
    assert table.elpd_diff.abs().max() < 0.3


def test_a_fit_names_its_imputations_by_row_and_keeps_the_gaps(imputed, gappy):
    assert list(imputed.posterior["imputed(x)_dim"].values) == list(gappy.index[::4])
    np.testing.assert_array_equal(imputed.observed_data["y"], gappy.y)
    pd.testing.assert_frame_equal(cr.Model.from_fit(imputed).data, gappy[["y", "x", "z"]])


def test_fitted_rows_are_predicted_from_each_draws_own_imputation(imputed, gappy):
    a, b, c, unknown = draws(imputed, "y_Intercept", "y_mi(x)", "y_z", "imputed(x)")
    x = np.tile(gappy.x, (4000, 1))
    x[:, ::4] = unknown
    expected = a + b * x + c * gappy.z.to_numpy()
    found = cr.predict(imputed, kind="mean")
    np.testing.assert_allclose(found["mean"], expected.mean(axis=0), atol=1e-8)
    np.testing.assert_allclose(found["sd"], expected.std(axis=0), rtol=1e-3)
    assert cr.coverage(imputed).n.iloc[0] == gappy.y.count()
    assert cr.coverage(imputed, outcome="x").n.iloc[0] == gappy.x.count()


def test_a_gap_in_a_new_row_is_drawn_from_its_own_formula(imputed):
    a, b, c, d, e, sigma = draws(
        imputed, "y_Intercept", "y_mi(x)", "y_z", "x_Intercept", "x_z", "x_sigma"
    )
    centres = a + b * (d + e) + c
    sd = np.sqrt(centres.var() + np.mean((b * sigma) ** 2))
    found = cr.predict(imputed, {"x": [np.nan, 1], "z": 1}, kind="mean", seed=1)
    assert found["mean"][0] == pytest.approx(centres.mean(), abs=4 * sd / np.sqrt(4000))
    assert found["sd"][0] == pytest.approx(sd, rel=0.05)
    assert found["mean"][1] == pytest.approx((a + b + c).mean())


def test_effects_run_along_the_true_values_and_new_measurements_are_shrunk(measured):
    a, b, mean, sd = draws(measured, "Intercept", "me(w)", "mean(me(w))", "sd(me(w))")
    table = cr.effects(measured, "w")
    np.testing.assert_allclose(table["sd"], (a + b * table.index.to_numpy()).std(axis=0), rtol=1e-3)
    assert cr.predict(measured, {"w": 3}, "mean")["mean"][0] == pytest.approx((a + 3 * b).mean())
    shrunk = mean + (3 - mean) * sd**2 / (sd**2 + 1)
    found = cr.predict(measured, {"w": 3, "se": 1}, "mean", seed=1).iloc[0]
    assert found["mean"] == pytest.approx((a + b * shrunk).mean(), abs=4 * found.sd / 4000**0.5)


def test_a_rows_likelihood_is_that_of_its_outcome_given_its_measurement(measured, whole):
    a, b, sigma, mean, sd = draws(
        measured, "Intercept", "me(w)", "sigma", "mean(me(w))", "sd(me(w))"
    )
    w, se = whole.w.to_numpy(), whole.se.to_numpy()
    share = sd**2 / (sd**2 + se**2)
    law = stats.norm(a + b * (mean + share * (w - mean)), np.sqrt(sigma**2 + b**2 * share * se**2))
    logs, scored = law.logpdf(whole.y.to_numpy()), cr.log_likelihood(measured)
    np.testing.assert_allclose(scored.log_likelihood["y"].values.reshape(4000, -1), logs)
    assert cr.loo(measured).elpd == pytest.approx(az.loo(scored).elpd, abs=0.05)
    assert (
        cr.compare({"me": measured, "plain": cr.Model("y ~ w", whole).fit(seed=1)}).elpd.size == 2
    )


@pytest.mark.parametrize("outcome", [None, "y"])
def test_loo_agrees_with_refitting_without_each_row(gappy, outcome):
    fit = cr.Model("mvbind(x, y) | mi() ~ 1", gappy[:20]).fit(seed=1)
    exact = cr.kfold(fit, k=20, outcome=outcome)
    np.testing.assert_allclose(cr.loo(fit, outcome=outcome).elpd_i, exact.elpd_i, atol=0.15)


def test_one_outcomes_score_does_not_use_the_other(bound, whole):
    a, b, sigma = draws(bound, "y_Intercept", "y_z", "y_sigma")
    logs = stats.norm.logpdf(whole.y.to_numpy(), a + b * whole.z.to_numpy(), sigma)
    result = cr.loo(bound, outcome="y")
    within = (special.logsumexp(logs, axis=0) - np.log(4000)).sum()
    assert result.elpd + result.p == pytest.approx(within)


def test_replicates_keep_the_residuals_correlation(bound, whole):
    simulated = cr.posterior_predictive(bound, seed=1).posterior_predictive
    x, y = (
        simulated[name].values.reshape(4000, -1) - a - b * whole.z.to_numpy()
        for name in "xy"
        for a, b in [draws(bound, f"{name}_Intercept", f"{name}_z")]
    )
    rescor = float(bound.posterior["rescor(x,y)"].mean())
    assert np.corrcoef(x.ravel(), y.ravel())[0, 1] == pytest.approx(rescor, abs=0.01)


def test_functions_ask_which_outcome(bound):
    with pytest.raises(cr.ModelError, match="outcome= takes 'x', 'y'"):
        cr.predict(bound)
    with pytest.raises(cr.ModelError, match="no outcome 'z'"):
        cr.ppc(bound, outcome="z")
    with pytest.raises(cr.ModelError, match="one outcome"):
        cr.average(cr.Model.from_fit(bound))
    slope = cr.slope(bound, "z", outcome="y")["mean"].iloc[0]
    assert slope == pytest.approx(float(bound.posterior["y_z"].mean()), rel=1e-4)


@pytest.mark.parametrize("which", ["imputed", "measured", "bound"])
def test_a_saved_fit_is_the_same_model(request, which, tmp_path):
    fit = request.getfixturevalue(which)
    cr.save(fit, tmp_path / "fit.nc")
    loaded = cr.load(tmp_path / "fit.nc")
    model = pickle.loads(pickle.dumps(cr.Model.from_fit(loaded)))
    xr.testing.assert_equal(model.fit(seed=1).posterior, fit.posterior)
    pd.testing.assert_frame_equal(*(cr.predict(f, outcome="y", seed=1) for f in (fit, loaded)))
    assert repr(model) == repr(cr.Model.from_fit(fit))


def test_an_update_is_the_fit_of_all_the_rows(imputed, gappy):
    updated = cr.update(cr.Model(IMPUTING, gappy[:40]).fit(seed=1), gappy[40:], seed=1)
    xr.testing.assert_allclose(updated.posterior, imputed.posterior)


def test_a_tight_prior_on_a_link_shows_in_the_sensitivity(bound):
    model = cr.Model.from_fit(bound).with_priors({"rescor": "lkj(50)"})
    assert cr.sensitivity(bound).loc["rescor(x,y)", "verdict"] == "the data decide"
    assert "conflict" in cr.sensitivity(model.fit(seed=1)).loc["rescor(x,y)", "verdict"]
    fits = cr.vary_priors(model, {"own": {}, "zero": {"y_slopes": "normal(0, 0.2)"}}, seed=1)
    assert fits["zero"].posterior["y_z"].std() < 0.2


def test_calibration_simulates_from_the_truth_with_the_same_gaps(gappy):
    priors = {"x_Intercept": "normal(0, 1)", "x_z": "normal(0, 1)"}
    truth = {"y_mi(x)": 2, "y_sigma": 1, "x_sigma": 1}
    table = cr.calibrate(cr.Model(IMPUTING, gappy, priors=priors), 20, truth, seed=1)
    row = table.loc["y_mi(x)"]
    assert row.power == 1
    assert abs(row.bias) < 4 * (row.width / 4) / np.sqrt(20)


def test_the_report_covers_every_outcome(imputed, tmp_path):
    cr.report(imputed, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "y_mi(x)" in page
    assert "could not be completed" not in page


def test_a_new_groups_effects_on_two_outcomes_are_drawn_together():
    sleep = cr.datasets.load("sleepstudy").assign(
        noisy=lambda own: own.Reaction[::-1].to_numpy() / 9 + own.Reaction
    )
    fit = cr.Model(
        "mvbind(Reaction, noisy) ~ 0 + Days + (1 | p | Subject)", sleep, rescor=False
    ).fit(seed=1)
    new = cr.posterior_predictive(fit, {"Days": 0, "Subject": [1, 1]}, "mean", seed=1).predictions
    a, b = (
        new[name].values.reshape(4000, 2) / draws(fit, f"{name}_sd(1|Subject)")[0]
        for name in ("Reaction", "noisy")
    )
    expected = float(fit.posterior["cor(Reaction_1,noisy_1|Subject)"].mean())
    assert np.corrcoef(a[:, 0], b[:, 1])[0, 1] == pytest.approx(expected, abs=4 / np.sqrt(4000))
    assert expected > 0.5


def test_only_complete_rows_count_as_recorded(imputed, gappy):
    own = cr.Model.from_fit(view(imputed, observed=False))
    np.testing.assert_array_equal(recorded(own.spec.design, own.frame), gappy.notna().all(axis=1))
    grid = cr.effects(imputed, "x").index
    assert (grid.min(), grid.max()) == pytest.approx((gappy.x.min(), gappy.x.max()))


def test_a_bayes_factor_is_the_ratio_of_prior_to_posterior_at_zero(gappy):
    model = cr.Model(["v ~ mi(x) + z", "x | mi() ~ z"], gappy, priors={"x": "normal(0, 0.3)"})
    (slope,) = draws(model.fit(seed=1), "v_mi(x)")
    expected = stats.norm.pdf(0, 0, 0.3) / stats.norm.pdf(0, slope.mean(), slope.std())
    assert cr.bayes_factor(model, "v_mi(x)", seed=1).bf10.iloc[0] == pytest.approx(
        expected, rel=0.1
    )


@pytest.mark.filterwarnings("ignore:The default prior")
def test_an_error_of_no_size_leaves_the_evidence_as_it_was(whole):
    models = (cr.Model(formula, whole) for formula in ("y ~ me(x, 0.0001)", "y ~ x"))
    found = cr.bayes_factor(*models, seed=1).iloc[0]
    assert found.bf10 == pytest.approx(1, abs=4 * found.mcse)
