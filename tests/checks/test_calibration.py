from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from scipy import stats

import credibly as cr
from credibly import engines
from credibly.checks.calibration import rank, rank_test
from credibly.checks.simulation import Simulator

PRIORS = {"Intercept": "normal(0, 1)", "x": "normal(0, 1)"}


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "y": rng.normal(size=40),
            "x": rng.normal(size=40),
            "g": np.arange(40) % 5,
            "hit": np.arange(40) % 2,
            "rating": np.arange(40) % 3,
            "w": np.arange(40) % 4,
            "s": 1.0,
        }
    )


def assert_calibrated(table):
    count = table.attrs["simulations"]
    assert (table["covered"] - 0.95).abs().max() < 4 * np.sqrt(0.95 * 0.05 / count)
    assert table["rank_p"].min() > 1e-3
    assert table.attrs["likelihood_p"] > 1e-3
    assert not table["failed"].any()


@pytest.mark.parametrize(
    ("method", "formula", "family", "count"),
    [
        ("collapsed", "y ~ x + (1 | g)", "normal", 200),
        ("importance", "hit ~ x", "bernoulli", 200),
        ("quadratic", "y | se(s) ~ x", "normal", 200),  # where it is exact
        ("grid", "hit ~ x", "bernoulli", 100),
        ("nuts", "hit ~ x", "bernoulli", 60),
        ("auto", "y | weights(w) ~ x", "normal", 200),
    ],
)
def test_every_engine_is_calibrated(data, method, formula, family, count):
    table = cr.calibrate(cr.Model(formula, data, family, PRIORS), count, method=method, seed=1)
    assert_calibrated(table)
    assert method == "auto" or table.attrs["methods"] == {method: count}


@pytest.mark.parametrize("family", ["normal", "poisson"])
@pytest.mark.long
def test_every_kind_of_censoring_is_calibrated(data, family):
    kinds = np.resize(["none", "left", "right", "interval", "none"], 40)
    rows = data.assign(y=data["w"] + 1, c=kinds, top=data["w"] + 2)
    model = cr.Model("y | cens(c, top) ~ x", rows, family, PRIORS | {"Intercept": "normal(1, 1)"})
    assert_calibrated(cr.calibrate(model, 120, seed=1))


def simulations(model, count, truth=None):
    simulator, rng = Simulator.of(model.spec, model.rows, truth), np.random.default_rng(1)
    return [simulator.simulate(rng) for _ in range(count)]


def test_a_common_limit_censors_every_row_beyond_it(data):
    rows = data.assign(y=data["y"].clip(upper=0.5), c=data["y"] > 0.5)
    found = simulations(cr.Model("y | cens(c) ~ 1", rows), 200, {"Intercept": 0, "sigma": 1})
    y, kinds = (
        np.array(own) for own in zip(*((s.rows.y, s.rows.data["cens"]) for s in found), strict=True)
    )
    assert y.max() == 0.5
    assert ((y == 0.5) == (kinds == 1)).all()
    assert kinds.mean() == pytest.approx(stats.norm.sf(0.5), abs=4 * 0.5 / np.sqrt(y.size))


def test_random_censoring_keeps_its_rate():
    """With event and censoring at rates 1 and 1/2, a third of the rows are censored."""
    event, limit = np.random.default_rng(0).exponential([[1], [2]], (2, 4000))
    rows = {"y": np.minimum(event, limit), "c": limit < event}
    found = simulations(cr.Model("y | cens(c) ~ 1", rows, "exponential"), 5, {"Intercept": 0})
    assert np.mean([s.rows.data["cens"] for s in found]) == pytest.approx(1 / 3, abs=0.03)


def distorted(monkeypatch, change):
    right = engines.sample

    def wrong(spec, rows, **options):
        result = right(spec, rows, **options)
        return replace(result, point=change(result.point, spec, options["seed"]))

    monkeypatch.setattr(engines, "sample", wrong)
    monkeypatch.setenv("CREDIBLY_CORES", "1")  # a worker process would have the right engine


@pytest.mark.parametrize(
    ("shift", "scale", "verdict"),
    [
        (0, 0.7, "intervals too narrow"),
        (0, 1.5, "intervals too wide"),
        (0.5, 1, "estimates too high"),
        (-0.5, 1, "estimates too low"),
    ],
)
@pytest.mark.filterwarnings("ignore:The log likelihood")
def test_a_wrong_engine_is_caught(data, monkeypatch, shift, scale, verdict):
    def change(point, *_):
        x = point.top_level[:, 1]
        x[:] = x.mean() + scale * (x - x.mean()) + shift * x.std()
        return point

    distorted(monkeypatch, change)
    table = cr.calibrate(cr.Model("y ~ x", data), seed=1)
    assert table["verdict"][["x", "sigma"]].tolist() == [verdict, "calibrated"]


def test_an_engine_that_loses_only_the_tails_is_caught(data, monkeypatch):
    def change(point, *_):
        point.top_level[:, 1] = point.top_level[:, 1].clip(
            *np.quantile(point.top_level[:, 1], [0.06, 0.94])
        )
        return point

    distorted(monkeypatch, change)
    table = cr.calibrate(cr.Model("y ~ x", data), 400, seed=1)
    assert table.loc["x", "verdict"] == "intervals too narrow"


def test_an_engine_that_ignores_the_data_is_caught(data, monkeypatch):
    distorted(monkeypatch, lambda point, spec, rng: spec.parameters.draw(len(point.top_level), rng))
    with pytest.warns(cr.ModelWarning, match="log likelihood fails"):
        table = cr.calibrate(cr.Model("y ~ x", data), 100, seed=1)
    assert (table["verdict"] == "calibrated").all()


@pytest.mark.parametrize("count", [20, 200])
def test_the_rank_test_raises_false_alarms_at_its_level(count):
    p = rank_test(np.random.default_rng(1).random((count, 20_000)))[0]
    for level in (0.05, 0.01):
        assert (p < level).mean() == pytest.approx(level, abs=4 * np.sqrt(level / len(p)))


@given(draws=st.integers(1, 30), values=st.integers(1, 50))
def test_ranks_are_uniform_despite_ties_and_few_draws(draws, values):
    rng = np.random.default_rng(1)
    pool = rng.integers(values, size=(draws + 1, 3000))
    assert stats.kstest(rank(pool[1:], pool[0], rng), "uniform").pvalue > 1e-4


def test_failed_refits_are_counted_and_told(data, monkeypatch):
    def change(point, spec, rng):
        calls.append(1)
        if len(calls) % 10 == 0:
            raise RuntimeError("no luck")
        return point

    calls = []
    distorted(monkeypatch, change)
    with pytest.warns(cr.ModelWarning, match="3 of 30 refits failed.*no luck"):
        table = cr.calibrate(cr.Model("y ~ x", data), 30, seed=1)
    assert (table["failed"] == 3).all()
    assert sum(table.attrs["ranks"]["x"]) == 27


def test_power_and_its_errors_match_the_closed_form(data):
    """With a known sd and a flat prior, the estimate is normal around the truth."""
    model = cr.Model("y | se(s) ~ 1", data, priors={"Intercept": "flat"})
    error, count, z = 1 / np.sqrt(40), 1000, stats.norm.isf(0.025)
    row = cr.calibrate(model, count, {"Intercept": 0.6 * error}, seed=1).loc["Intercept"]
    right, wrong = stats.norm.sf(z - 0.6), stats.norm.cdf(-z - 0.6)
    power = right + wrong
    size = 0.6 * (right - wrong) + stats.norm.pdf(z - 0.6) + stats.norm.pdf(z + 0.6)
    assert row["power"] == pytest.approx(power, abs=4 * np.sqrt(power / count))
    assert row["mcse"] == pytest.approx(np.sqrt(power * (1 - power) / count), rel=0.2)
    assert row["covered_mcse"] == pytest.approx(np.sqrt(0.95 * 0.05 / count), rel=0.2)
    assert row["wrong_sign"] == pytest.approx(wrong / power, abs=4 * np.sqrt(0.06 / 92))
    assert row["exaggeration"] == pytest.approx(size / power / 0.6, abs=4 * 0.7 / np.sqrt(92))
    assert row["width"] == pytest.approx(2 * z * error, rel=0.02)


def test_a_fixed_slope_leaves_the_intercepts_prior_at_the_means(data):
    rows = data.assign(x=data["x"] + 1000)
    model = cr.Model("y ~ x", rows, priors={"Intercept": "normal(7, 0.001)"})
    for values, _, _ in simulations(model, 5, {"x": 2}):
        assert values["x"] == 2
        assert values["Intercept"] + 2 * rows["x"].mean() == pytest.approx(7, abs=0.01)
    model = cr.Model("rating ~ x", rows, "cumulative", {"Intercept": "normal(0, 1)"})
    for values, _, _ in simulations(model, 5, {"x": 2}):
        assert np.abs(values["Intercept"] - 2 * rows["x"].mean()).max() < 5


def test_group_effects_follow_the_fixed_scales_and_correlation(data):
    truth = {"sd(1|g)": 2, "sd(x | g)": 0.5, "cor(1,x|g)": -0.6}
    found = simulations(cr.Model("y ~ x + (x | g)", data), 400, truth)
    effects = [np.ravel([s.values[name] for s in found]) for name in ("r(1|g)", "r(x|g)")]
    assert np.std(effects, axis=1) == pytest.approx([2, 0.5], rel=4 / np.sqrt(4000))
    assert np.corrcoef(effects)[0, 1] == pytest.approx(-0.6, abs=4 * 0.64 / np.sqrt(2000))


def test_parameters_that_leave_an_identity_links_range_are_drawn_again(data):
    family = cr.families.bernoulli(link="identity")
    model = cr.Model("hit ~ x", data, family, {"x": "normal(0, 0.2)"})
    found = simulations(model, 50)
    p = np.array([s.values["Intercept"] + s.values["x"] * data["x"].to_numpy() for s in found])
    assert ((p >= 0) & (p <= 1)).all()
    assert max(s.tries for s in found) > 1


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y | weights(s / 2, scale=FALSE) ~ x", {}, "fractional weights"),
        ("y ~ x", {"truth": {"xx": 1}}, "Did you mean 'x'"),
        ("y ~ x", {"truth": {"sigma": -1}}, "from 0 to inf"),
        ("y ~ x", {"truth": {"sigma": 0}}, "Check the values in truth"),
        ("y ~ x", {"truth": 0.3}, "truth is a dict"),
        ("y ~ x", {"simulations": 0}, "whole number"),
        ("y ~ x", {"method": "nut"}, "Did you mean 'nuts'"),
        ("y ~ x + (1 | g)", {"method": "grid"}, "grid engine cannot serve"),
    ],
)
def test_bad_input(data, formula, options, message):
    with pytest.raises(cr.ModelError, match=message):
        cr.calibrate(cr.Model(formula, data), **options)
