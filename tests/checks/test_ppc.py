import numpy as np
import pandas as pd
import pytest
from scipy import stats

import credibly as cr

KIDS = cr.datasets.load("kidiq")


@pytest.fixture(scope="module")
def kids():
    return cr.Model("kid_score ~ mom_iq", KIDS).fit(seed=1)


@pytest.mark.parametrize("family", ["normal", "lognormal"])
def test_both_models_miss_the_slowest_spacebar_press(shared, family):
    row = cr.ppc(cr.Model("t ~ 1", shared.csv("spacebar"), family).fit(seed=1), seed=1).loc["max"]
    assert row.observed == 409
    assert row.upper < 300
    assert row.p < 0.01


def test_statistics_by_group_are_pandas_s(kids):
    table = cr.ppc(kids, by=KIDS.mom_hs, seed=1)
    exact = KIDS.groupby("mom_hs").kid_score.agg(["mean", "std", "min", "max", stats.skew])
    assert table.index.names == ["mom_hs", "statistic"]
    assert np.allclose(table.observed, exact.to_numpy().ravel())
    assert table.p[0, "mean"] > 0.95  # the model leaves the mother's schooling out


def test_the_simulated_mean_has_twice_the_sampling_variance(kids):
    row = cr.ppc(kids, "mean", seed=1, draws=4000).loc["mean"]
    width = 2 * 1.96 * np.sqrt(2 / 434) * float(kids["posterior"]["sigma"].mean())
    assert row.upper - row.lower == pytest.approx(width, rel=0.06)
    assert row.p == pytest.approx(0.5, abs=0.035)


def test_a_function_gives_what_its_named_twin_gives(kids):
    table = cr.ppc(kids, ["max", lambda y: y.sort() or y[-1], lambda y: y.min()], seed=1, draws=50)
    assert list(table.index) == ["max", "lambda", "lambda 3"]
    assert np.allclose(table.iloc[0], table.iloc[1])
    assert kids["observed_data"]["kid_score"].values.tolist() == KIDS.kid_score.tolist()


def test_whole_weights_are_repeated_rows_and_others_weight_the_statistics():
    frame = KIDS[:40].assign(w=np.arange(40) % 4)
    idata = cr.Model("kid_score | weights(w) ~ 1", frame).fit(seed=1)
    repeated = frame.loc[frame.index.repeat(frame.w)].drop(columns="w")
    assert np.allclose(cr.ppc(idata, seed=1), cr.ppc(idata, data=repeated, seed=1))
    halved = frame.assign(w=frame.w / 2)
    table = cr.ppc(idata, ["mean", np.average], data=halved, seed=1, draws=20)
    assert np.allclose(table.observed, repeated.kid_score.mean())
    with pytest.raises(cr.ModelError, match="weights"):
        cr.ppc(idata, np.median, data=halved)


def test_a_right_model_passes_under_censoring_and_truncation():
    y = np.random.default_rng(1).normal(size=600)
    frame = pd.DataFrame({"y": y.clip(max=0.5), "c": y > 0.5})[y > -1]
    idata = cr.Model("y | cens(c) + trunc(lb=-1) ~ 1", frame).fit(draws=100, seed=1)
    table = cr.ppc(idata, ["mean", "sd", "min"], seed=1)
    assert table.p[:2].between(0.2, 0.8).all()
    assert table.lower["min"] >= -1
    assert table.observed["mean"] == pytest.approx(frame.y.mean())


@pytest.mark.parametrize(("shape", "right"), [(1, True), (2, False)])
def test_heavy_censoring_neither_hides_a_misfit_nor_invents_one(shape, right):
    rng = np.random.default_rng(1)
    arm = np.arange(1000) % 2
    time, limit = rng.weibull(shape, 1000), np.where(arm, 0.5, 0.2)  # the arms' follow-ups differ
    frame = pd.DataFrame({"y": np.minimum(time, limit), "c": time > limit})
    idata = cr.Model("y | cens(c) ~ 1", frame, "exponential").fit(draws=100, seed=1)
    table = cr.ppc(idata, seed=1)
    assert table.p.filter(like="up to").between(0.01, 0.99).all() == right
    assert table.p[["mean", "sd"]].between(0.01, 0.99).all() == right
    assert table.lower["min"] > 0
    assert table.observed["sd"] == pytest.approx(time.clip(max=0.5).std(), rel=0.15)
    assert (table.lower["sd"] < table.observed["sd"] < table.upper["sd"]) == right


def test_under_one_limit_the_statistics_are_those_of_the_recorded_outcomes():
    y = np.random.default_rng(1).standard_t(2, 1000)
    frame = pd.DataFrame({"y": y.clip(1), "c": np.where(y < 1, -1, 0)})
    table = cr.ppc(cr.Model("y | cens(c) ~ 1", frame).fit(draws=100, seed=1), seed=1)
    expected = {"sd": frame.y.std(), "max": y.max(), "hidden": np.mean(y < 1)}
    assert table.observed[list(expected)].to_dict() == pytest.approx(expected)
    assert table.p[["skew", "up to q2"]].max() < 0.01  # a normal has no such tail


def test_outcomes_known_only_to_an_interval_are_checked():
    low = np.floor(np.random.default_rng(1).exponential(3, 500))
    frame = pd.DataFrame({"low": low, "high": low + 1, "c": "interval"})
    idata = cr.Model("low | cens(c, high) ~ 1", frame).fit(draws=100, seed=1)
    assert cr.ppc(idata, seed=1).p[["skew", "up to q2"]].max() < 0.01


def test_prior_draws_are_checked_too():
    priors = {"Intercept": "normal(0, 1)", "sigma": "uniform(1, 2)"}
    prior = cr.Model("kid_score ~ 1", KIDS, priors=priors).prior_predictive(seed=1)
    row = cr.ppc(prior, seed=1).loc["mean"]
    assert (row.lower, row.upper, row.p) == pytest.approx((-1.96, 1.96, 0), abs=0.45)


def test_by_follows_the_user_s_rows_past_dropped_ones():
    frame = KIDS.assign(mom_iq=KIDS.mom_iq.mask(KIDS.index % 10 == 5))
    with pytest.warns(cr.ModelWarning):
        idata = cr.Model("kid_score ~ mom_iq", frame).fit(draws=20, seed=1)
    exact = frame.dropna().groupby("mom_hs").kid_score.mean()
    for options in (
        {"by": frame.mom_hs.sample(frac=1, random_state=1)},
        {"by": frame.mom_hs.to_numpy()},
        {"by": "mom_hs", "data": frame},
    ):
        assert np.allclose(cr.ppc(idata, "mean", **options).observed, exact)
    assert len(cr.ppc(idata, "mean", by="mom_iq")) == 4
    assert len(cr.ppc(idata, "mean", by=["mom_iq", frame.mom_hs])) == 8
    assert len(cr.ppc(idata, "mean", by=frame.mom_hs.mask(frame.index < 9))) == 3
    for by, message in (
        ("mom_hs", r"by=frame\['mom_hs'\]"),
        ([1, 2], "2 values"),
        (frame.mom_hs[:9], "index"),
    ):
        with pytest.raises(cr.ModelError, match=message):
            cr.ppc(idata, by=by)


@pytest.mark.parametrize("stat", ["maxx", [], 3, np.sort])
def test_a_bad_statistic_is_an_error(kids, stat):
    with pytest.raises(cr.ModelError):
        cr.ppc(kids, stat)
