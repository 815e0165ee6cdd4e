"""Default priors, their keys, and what the intercept's prior means."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from scipy import stats

import credibly as cr

KIDS, SLEEP = cr.datasets.load("kidiq"), cr.datasets.load("sleepstudy")


def table(rows=60):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"x": rng.normal(size=rows), "z": rng.normal(size=rows)})
    frame["f"], frame["g"] = np.resize(list("abc"), rows), np.resize(list("pqrst"), rows)
    return frame.assign(y=145 + frame.x + 0.2 * frame.x * frame.z + rng.normal(size=rows))


def test_defaults_are_scaled_on_the_data_and_marked():
    priors = cr.Model("kid_score ~ mom_iq + mom_hs", KIDS, priors={"sigma": "normal(0, 9)"}).priors
    sy = KIDS.kid_score.std()
    assert priors["Intercept"].values == pytest.approx(
        (3, KIDS.kid_score.mean(), 2.5 * sy), rel=1e-5
    )
    assert priors["mom_iq"].values == pytest.approx((3, 0, 2.5 * sy / KIDS.mom_iq.std()), rel=2e-3)
    assert priors["mom_hs"].values == pytest.approx((3, 0, 2.5 * sy), rel=1e-5)
    assert [prior.default for prior in priors.values()] == [True, True, True, False]


def prior_fitted_values(formula, data, family="normal"):
    """The prior's centre and scale matrix of the linear predictor, which fix every prediction."""
    model = cr.Model(formula, data, family)
    linear = model.spec.parameters.linears[0]
    columns = model.rows.matrices[""].X @ linear.uncentring
    _, means, sds = np.array([prior.values for prior in linear.priors]).T
    return columns @ means, columns * sds**2 @ columns.T


@settings(max_examples=25)
@given(
    st.sampled_from(["x * z", "0 + f + x", "x * f", "0 + f + f:x", "x + I(x^2) + z", "x * z * f"]),
    st.floats(-3000, 3000),
    st.floats(1e-3, 1e3),
    st.floats(1e-3, 1e3),
)
def test_units_and_origins_change_no_prediction(right, origin, x_unit, y_unit):
    data = table()
    moved = data.assign(x=(data.x + origin) * x_unit, y=(data.y - origin) * y_unit)
    (mean, covariance), (new_mean, new) = (
        prior_fitted_values(f"y ~ {right}", d) for d in (data, moved)
    )
    np.testing.assert_allclose(new_mean / y_unit + origin, mean, atol=1e-3)
    np.testing.assert_allclose(new / y_unit**2, covariance, atol=1e-4 * covariance.max())


def test_the_order_of_terms_changes_no_prediction():
    first, second = (
        prior_fitted_values(f, table())
        for f in ("y ~ x + I(x^2) + z + x:z", "y ~ z:x + I(x^2) + z + x")
    )
    np.testing.assert_allclose(first[1], second[1], atol=1e-8)


def test_cell_means_are_centred_on_the_outcome():
    data = table()
    means = (
        cr.Model("y ~ 0 + f", data, "lognormal").fit(seed=1).posterior["f"].mean(("chain", "draw"))
    )
    np.testing.assert_allclose(means, np.log(data.y).groupby(data.f).mean(), atol=3e-4)


def test_an_interaction_with_a_year_is_not_shrunk_away():
    data = table(600).assign(year=lambda d: d.x + 2000)
    X = np.column_stack([np.ones(600), data.x, data.z, data.x * data.z])
    drawn = cr.Model("y ~ year * z", data).fit(seed=1).posterior["year:z"].values
    assert drawn.mean() == pytest.approx(np.linalg.lstsq(X, data.y)[0][3], abs=0.1 * drawn.std())


def test_a_rare_dummy_has_finite_prior_predictions():
    data = {"d": np.arange(1000) < 2, "y": np.arange(1000) % 4}
    drawn = cr.Model("y ~ d", data, "poisson").prior_predictive(seed=1).prior_predictive["y"].values
    assert np.isfinite(drawn).all()
    # A prior scaled on the dummy's sd of 0.045 would put two fifths of its rows' counts past 1e6.
    assert (drawn[..., :2] > 1e6).mean() < 0.03


@pytest.mark.parametrize("center", [True, False])
def test_prior_posterior_and_log_prior_mean_the_same_intercept(center):
    priors = {"Intercept": "normal(80, 0.01)", "mom_iq": "normal(0, 1)"}
    model = cr.Model("kid_score ~ mom_iq", KIDS, priors=priors, center=center)
    at = KIDS.mom_iq.mean() * center
    with warnings.catch_warnings(action="ignore", category=cr.ModelWarning):
        fit = cr.log_likelihood(model.fit(seed=1))
    for draws in (model.prior_predictive(seed=1).prior, fit.posterior):
        intercept = draws["Intercept"] + at * draws["mom_iq"]
        assert intercept.mean() == pytest.approx(80, abs=0.003)
        assert intercept.std() == pytest.approx(0.01, rel=0.15)
    np.testing.assert_allclose(
        fit.log_prior["Intercept"], stats.norm(80, 0.01).logpdf(intercept), atol=1e-6
    )


def test_a_users_slope_prior_is_on_the_reported_coefficient():
    data = table().assign(x=lambda d: d.x + 50)
    drawn = cr.Model("y ~ x * z", data, priors={"z": "normal(3, 0.1)"}).prior_predictive(seed=1)
    assert stats.kstest(drawn.prior["z"].values[0], stats.norm(3, 0.1).cdf).pvalue > 1e-3


def test_the_most_specific_key_wins():
    priors = {
        "slopes": "normal(0, 1)",
        "C(f)": "normal(0, 2)",
        "f[c]": "normal(0, 3)",
        "sd": "normal(0, 4)",
        "sd(x | g)": "normal(0, 5)",
        "cor": "lkj(1)",
        "cor(g)": "lkj(3)",
        "sigma_z": "normal(0, 6)",
    }
    model = cr.Model(["y ~ x + C(f) + (x | g)", "sigma ~ z + x"], table(), priors=priors)
    assert {name: str(prior) for name, prior in model.priors.items() if not prior.default} == {
        "x": "normal(0, 1)",
        "f[b]": "normal(0, 2)",
        "f[c]": "normal(0, 3)",
        "sigma_z": "normal(0, 6)",
        "sd(1|g)": "normal(0, 4)",
        "sd(x|g)": "normal(0, 5)",
        "cor(1,x|g)": "lkj(3)",
    }


def test_a_models_priors_can_be_passed_back():
    model = cr.Model("y ~ x * z + (x | g)", table(), priors={"x": "normal(0, 1)"})
    again = cr.Model("y ~ x * z + (x | g)", table(), priors=model.priors)
    assert again.spec.json == model.spec.json


def test_correlations_follow_lkj():
    model = cr.Model("y ~ 1 + (x + z | g)", table(), priors={"cor": "lkj(2)"})
    prior = model.prior_predictive(draws=3000, seed=1).prior
    for name in (
        "cor(1,x|g)",
        "cor(1,z|g)",
        "cor(x,z|g)",
    ):  # each is beta(eta - 1 + 3/2) on (-1, 1)
        assert stats.kstest(prior[name].values[0], stats.beta(2.5, 2.5, -1, 2).cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"Dayz": "normal(0, 1)"}, "Did you mean 'Days'"),
        ({"cor": "normal(0, 1)"}, r"lkj\(eta\)"),
        ({"Days": "lkj(2)"}, "cannot be lkj"),
        ({"sigma": "horseshoe()"}, "cannot be horseshoe"),
        ({"sd": "uniform(-2, -1)"}, "almost no weight"),
        ("normal(0, 1)", "is a dict"),
    ],
)
def test_a_misplaced_prior_is_refused(priors, message):
    with pytest.raises(cr.ModelError, match=message):
        cr.Model("Reaction ~ Days + (Days | Subject)", SLEEP, priors=priors)


def test_a_class_with_no_members_is_pointed_out():
    with pytest.warns(cr.ModelWarning, match="'sd' is not used"):
        cr.Model("Reaction ~ Days", SLEEP, priors={"sd": "normal(0, 1)"})


def test_flat_priors_cannot_be_drawn_from():
    with pytest.raises(cr.ModelError, match="flat prior on 'Days'"):
        cr.Model("Reaction ~ Days", SLEEP, priors={"Days": "flat"}).prior_predictive()


@pytest.mark.parametrize("kind", ["censored", "truncated", "shifted"])
def test_defaults_allow_for_outcomes_that_vary_more_than_their_record(kind):
    x, noise = np.random.default_rng(5).normal(size=(2, 3000))
    z, limit = x + noise, np.quantile(x + noise, 0.05)
    formula, data, family = {
        "censored": ("y | cens(c) ~ x", {"y": z.clip(max=limit), "c": z > limit, "x": x}, "normal"),
        "truncated": ("y | trunc(lb=2) ~ x", {"y": z[z > 2], "x": x[z > 2]}, "normal"),
        "shifted": ("y ~ x", {"y": 300 + np.exp(3 + z / 5), "x": x}, "shifted_lognormal"),
    }[kind]
    model = cr.Model(formula, data, family)
    intercept, slope = (3, 0.2) if kind == "shifted" else (0, 1)
    truth = {"Intercept": intercept + slope * data["x"].mean(), "x": slope}
    for name, value in truth.items():
        _, mean, sd = model.priors[name].values
        assert abs(value - mean) < 1.5 * sd, name


@pytest.mark.parametrize("top", [30, 100, 10_000])
def test_a_far_dose_neither_shrinks_the_slope_nor_counts_as_separation(top):
    doses = {"x": [0, 0.01, 0.1, 1, 10, top], "k": [2, 3, 3, 10, 20, 20], "n": [20] * 6}
    fit = cr.Model("k | trials(n) ~ x", doses, "binomial").fit(seed=1)
    assert not fit.attrs["warnings"]
    assert fit.posterior["x"].mean() == pytest.approx(1.949, abs=0.609 / 3)  # from R's glm


@pytest.mark.parametrize("rows", [80, 8000])
def test_the_difference_of_near_copies_is_not_shrunk_away(rows):
    before, change, noise = np.random.default_rng(2).normal(size=(3, rows))
    data = pd.DataFrame({"a": 15 * before, "b": 15 * before + change, "y": change + noise})
    slopes = np.linalg.lstsq(data[["a", "b"]].assign(one=1), data.y)[0]
    drawn = cr.Model("y ~ a + b", data).fit(seed=1).posterior["b"]
    assert drawn.mean() == pytest.approx(slopes[1], abs=float(drawn.std()) / 3)
