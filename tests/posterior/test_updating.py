import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from scipy import stats

import credibly as cr
from credibly.checks.updating import updating

TOSSES = [1, 0, 1, 1, 1, 0, 1, 0, 1]
LINE = {"Intercept": "normal(0, 2)", "x": "normal(0, 1)"}


def globe(tosses):
    family = cr.families.bernoulli(link="identity")
    return cr.Model("w ~ 1", {"w": np.array(tosses, int)}, family, {"Intercept": "uniform(0, 1)"})


@pytest.fixture(scope="module")
def line():
    rng = np.random.default_rng(0)
    return pd.DataFrame({"y": rng.normal(size=12), "x": rng.normal(3, 1, 12), "s": 1.0})


@pytest.mark.parametrize("first", [0, 1, 9])
def test_the_globe_from_no_rows_one_or_all(first):
    fit = cr.update(globe(TOSSES[:first]).fit(seed=1), {"w": TOSSES[first:]}, seed=1)
    row, exact = cr.summary(fit).loc["Intercept"], stats.beta(7, 4)
    assert row["mean"] == pytest.approx(exact.mean(), abs=0.1 * exact.std())
    assert row["sd"] == pytest.approx(exact.std(), rel=0.07)
    assert cr.Model.from_fit(fit).data["w"].astype(int).to_dict() == dict(enumerate(TOSSES))


def test_the_marbles_keep_their_grid():
    fit = globe([1]).fit("grid", grid={"Intercept": np.linspace(0, 1, 5)}, seed=1)
    for marble in (0, 1):
        fit = cr.update(fit, {"w": marble}, seed=1)
    assert fit["grid"]["probability"].values == pytest.approx(np.array([0, 3, 8, 9, 0]) / 20)


@settings(max_examples=10)
@given(order=st.permutations(range(12)), first=st.integers(0, 12))
def test_any_order_gives_the_conjugate_posterior(line, order, first):
    rows = line.iloc[order]
    fit = cr.Model("y | se(s) ~ x", rows[:first], priors=LINE, center=False).fit(seed=1)
    table = cr.summary(cr.update(fit, rows[first:], seed=1))
    X = np.column_stack([np.ones(12), line["x"]])
    covariance = np.linalg.inv(X.T @ X + np.diag([1 / 4, 1]))
    sds = np.sqrt(np.diag(covariance))
    assert (np.abs(table["mean"] - covariance @ X.T @ line["y"]) < 0.1 * sds).all()
    assert table["sd"].to_numpy() == pytest.approx(sds, rel=0.07)


def same_model(updated, whole):
    """Equal numbers under equal priors have one posterior."""
    ours = cr.Model.from_fit(updated)
    assert list(ours.priors.items()) == list(whole.priors.items())
    for key, theirs in whole.rows.matrices.items():
        own = ours.rows.matrices[key]
        np.testing.assert_allclose(own.X, theirs.X, atol=1e-12)
        for a, b in zip(own.arrays, theirs.arrays, strict=True):
            np.testing.assert_allclose(np.c_[a.Z, a.codes], np.c_[b.Z, b.codes], atol=1e-12)
    for a, b in zip(ours.spec.parameters.linears, whole.spec.parameters.linears, strict=True):
        np.testing.assert_allclose(a.centring, b.centring, atol=1e-12)


@pytest.fixture(scope="module")
def wave():
    """The later rows lie beyond the first 60, and bring new levels that sort before theirs."""
    rng, t = np.random.default_rng(1), np.arange(200.0)
    f = np.where(t < 60, rng.choice(["b", "c"], 200), rng.choice(["a", "b", "c"], 200))
    y = np.sin(t / 15) + rng.normal(0, 0.2, 200)
    day = pd.Timestamp("2020-01-01") - pd.to_timedelta(20 * t, "D")
    rating = np.digitize(y, [-0.7, 0, 0.5, 0.9])
    return pd.DataFrame({"t": t, "y": y, "f": f, "g": 20 - t // 10, "day": day, "rating": rating})


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ s(t) + f", "normal"),
        ("scale(y) ~ poly(t, 2) * f + (1 | g)", "normal"),
        ("y ~ bs(t, df=5) + C(rating)", "normal"),
        ("y ~ . - t - g - rating", "normal"),
        ("rating ~ I(t > median(t))", "cumulative"),
        ("f ~ y", "categorical"),
    ],
)
def test_updating_makes_the_model_of_all_the_rows(wave, formula, family):
    fit = cr.Model(formula, wave[:60], family).fit(seed=1)
    before = fit.copy(deep=True)
    same_model(cr.update(fit, wave[60:], seed=1), cr.Model(formula, wave, family))
    assert fit.identical(before)


@pytest.mark.parametrize("priors", [{}, {"sd": "normal(0, 2)"}, {"slopes": "normal(0, 1)"}])
def test_a_smooth_is_not_bound_by_the_first_rows(wave, priors):
    fit = cr.update(cr.Model("y ~ s(t)", wave[:60], priors=priors).fit(seed=1), wave[60:], seed=1)
    assert cr.predict(fit, {"t": [118]}, kind="mean")["mean"].item() == pytest.approx(1, abs=0.15)


def test_smooths_by_level_meet_where_they_do_in_one_fit(wave):
    formula, priors = "y ~ s(t, by=f, k=5)", {"slopes": "normal(0, 5)"}
    fit = cr.update(cr.Model(formula, wave[:60], priors=priors).fit(seed=1), wave[60:], seed=1)
    whole = cr.Model(formula, wave, priors=priors).fit(seed=1)
    ours, theirs = (cr.predict(own, kind="mean") for own in (fit, whole))
    assert ((ours["mean"] - theirs["mean"]).abs() < 0.2 * theirs["sd"]).all()


@pytest.mark.parametrize(
    ("term", "key", "ends"),
    [
        ("scale(t)", "scale(t)", {"t": [0, np.arange(60).std(ddof=1)]}),
        ("day", "slopes", {"day": pd.to_datetime(["2019-01-01", "2019-01-02"])}),
        ("f", "f[c]", {"f": ["b", "c"]}),
        ("t * center(g)", "t", {"t": [0, 1], "g": 17.5}),
    ],
)
def test_a_prior_on_a_slope_keeps_its_meaning(wave, term, key, ends):
    fit = cr.Model(f"y ~ {term}", wave[:60], priors={key: "normal(0.01, 1e-7)"}).fit(seed=1)
    means = cr.predict(cr.update(fit, wave[60:], seed=1), ends, kind="mean")["mean"]
    assert means.diff().iloc[1] == pytest.approx(0.01, rel=1e-3)


@pytest.mark.parametrize("terms", ["t", "poly(t, 2) + f", "day"])
def test_a_prior_on_the_intercept_stays_at_the_first_means(wave, terms):
    fit = cr.Model(f"y ~ {terms}", wave[:60], priors={"Intercept": "normal(3, 1e-5)"}).fit(seed=1)
    for batch in (wave[60:100], wave[100:]):
        fit = cr.update(fit, batch, seed=1)
        assert cr.predict(fit, wave[:60], kind="mean")["mean"].mean() == pytest.approx(3, abs=1e-4)


def test_a_new_level_takes_its_declared_place(wave):
    sizes = pd.Categorical(wave.f.map({"b": "S", "a": "M", "c": "L"}), [*"SML"], ordered=True)
    data = wave.assign(f=sizes)
    fit = cr.Model("y ~ f", data[:60]).fit(seed=1)
    with pytest.raises(cr.ModelError, match="ordered Categorical"):
        cr.update(fit, {"y": 0, "f": "M"})
    same_model(cr.update(fit, data[60:], seed=1), cr.Model("y ~ f", data))


def test_each_step_is_a_fit_of_its_own_rows(wave):
    """The first five rows are too few for the knots, so they take the whole model's."""
    model = cr.Model("y ~ s(t, k=8) + (1 | g)", wave)
    steps = updating(model, ["s(t)", "r(1|g)[1]"], [5, 60], seed=1)
    alone = cr.summary(cr.Model(model.formula, wave[:60]).fit(seed=1)).loc["s(t)"]
    assert steps.loc[(60, "s(t)"), "mean"] == pytest.approx(alone["mean"], abs=0.15 * alone["sd"])
    assert len(steps) == 4


def test_prior_draws_have_seen_no_rows(line):
    prior = cr.Model("y | se(s) ~ x", line, priors=LINE, center=False).prior_predictive(5)
    assert cr.Model.from_fit(cr.update(prior, line[3:5])).data.index.tolist() == [3, 4]


def test_new_rows_are_checked():
    kids = cr.datasets.load("kidiq")
    fit = cr.Model("kid_score ~ mom_iq + C(mom_hs)", kids, "lognormal").fit(seed=1)
    row = {"kid_score": 90, "mom_iq": 100, "mom_hs": 1}
    with pytest.warns(
        cr.ModelWarning, match="Dropped 1 of 2 rows with missing values: 1 in 'mom_iq'"
    ):
        assert len(cr.Model.from_fit(cr.update(fit, row | {"mom_iq": [None, 99]})).rows) == 435
    with pytest.raises(cr.ModelError, match="above zero"):
        cr.update(fit, row | {"kid_score": 0})
    with pytest.raises(cr.ModelError, match="needs 'kid_score'"):
        cr.update(fit, {"mom_iq": 100, "mom_hs": 1})


def test_each_step_of_the_globe_is_its_beta_posterior():
    table = updating(globe(TOSSES).fit(seed=1), seed=1).droplevel("name")
    water = np.r_[0, np.cumsum(TOSSES)]
    exact = stats.beta(1 + water, 1 + np.arange(10) - water)
    assert table.index.tolist() == list(range(10))
    assert (np.abs(table["mean"] - exact.mean()) < 0.1 * exact.std()).all()


def test_steps_are_batches_or_a_list():
    assert updating(globe(TOSSES), after=4).index.levels[0].tolist() == [4, 8, 9]
    with pytest.raises(cr.ModelError, match="from 0 to 9"):
        updating(globe(TOSSES), after=[3, 10])
