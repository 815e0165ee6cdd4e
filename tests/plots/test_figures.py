"""Figures show the numbers that they claim to, on their own pages or on the user's axes."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from matplotlib import colors
from matplotlib.figure import Figure
from scipy import signal, stats

import credibly as cr
from credibly.checks import curves
from credibly.plots import labels, scales

SLEEP, VETERAN = map(cr.datasets.load, ["sleepstudy", "veteran"])


def fitted(*arguments, **options):
    return cr.Model(*arguments, **options).fit(draws=250, seed=1)


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(600, 3)), columns=["x", "z", "e"])
    data["f"] = np.tile(["a", "b", "c"], 200)
    return data.assign(y=data.x + 2 * data.z + data.e + (data.f == "b"), h=np.arange(600) % 2)


@pytest.fixture(scope="module")
def plain(rows):
    return fitted("y ~ x + z + f * C(h)", rows)


@pytest.fixture(scope="module")
def sleep():
    return fitted("Reaction ~ Days + (Days | Subject)", SLEEP)


def points(axes):
    """Those that are scattered."""
    return [own.get_offsets() for own in axes.collections if hasattr(own, "get_sizes")][-1]


def ticks(axes):
    return [text.get_text() for text in axes.get_yticklabels()]


@pytest.mark.parametrize(
    "draw",
    [
        cr.plot_posterior,
        cr.plot_prediction,
        cr.plot_ppc,
        cr.plot_coverage,
        cr.plot_sensitivity,
        cr.plot_groups,
        cr.plot_survival,
        lambda fit, ax: cr.plot_effects(fit, "Days", by="Subject", ax=ax),
        lambda fit, ax: cr.plot_inclusion(cr.average(cr.Model("Reaction ~ Days", SLEEP)), ax=ax),
        lambda fit, ax: cr.plot_bayes_factor(cr.Model("Reaction ~ Days", SLEEP), "Days", ax=ax),
        lambda fit, ax: cr.plot_updating(cr.Model("Reaction ~ 1", SLEEP), "sigma", 90, ax=ax),
        lambda fit, ax: cr.plot_power(fit, {"Subject": [5, 9]}, simulations=1, ax=ax),
        lambda fit, ax: cr.plot_calibration(cr.calibrate(fit, 1, {"Days": 1}, seed=1), ax=ax),
        lambda fit, ax: cr.plot_compare({"a": fit, "b": fit}, ax=ax),
        lambda fit, ax: cr.plot_forecast(fit, {"Days": [10, 11], "Subject": 308}, ax=ax),
        lambda fit, ax: cr.plot_sensitivity({"a": fit, "b": fit}, "Days", ax=ax),
    ],
)
@pytest.mark.filterwarnings("ignore::credibly.ModelWarning")
def test_a_plot_keeps_to_the_axes_that_it_is_given(sleep, draw):
    figure = Figure(figsize=(7, 3))
    other, own = figure.subfigures(1, 2)[1].subplots(1, 2)
    assert draw(sleep, ax=own) is figure
    assert (own.has_data(), other.has_data(), figure.axes) == (True, False, [other, own])
    assert (list(figure.get_size_inches()), figure.legends, figure.texts) == ([7, 3], [], [])


def test_several_panels_need_as_many_axes(sleep):
    axes = Figure().subplots(2)
    cr.plot_groups(sleep, ax=axes)
    assert [own.get_xlabel() for own in axes] == ["Intercept", "Days"]
    with pytest.raises(cr.ModelError, match="has 18 panels"):
        cr.plot_ppc(sleep, by="Subject", ax=axes[0])
    with pytest.raises(cr.ModelError, match="Matplotlib's axes"):
        cr.plot_ppc(sleep, ax=Figure())


def test_effects_shows_the_data_and_what_it_adjusts_for(plain, rows):
    (axes,) = cr.plot_effects(plain, "x").axes
    np.testing.assert_allclose(points(axes), rows[["x", "y"]])
    assert axes.get_title() == "Adjusted for z, f, h"
    (axes,) = cr.plot_effects(plain, "x", at={"f": "b", "z": 1}).axes
    np.testing.assert_allclose(points(axes), rows.loc[rows.f == "b", ["x", "y"]])
    assert axes.get_title() == "Adjusted for h; at f = b, z = 1"
    assert len(cr.plot_effects(plain, "x", kind="linear").axes[0].collections) == 1  # the band


def test_a_factor_s_cells_are_joined_beside_their_means(plain, rows):
    (axes,) = cr.plot_effects(plain, ["f", "h"], observed="means").axes
    table = cr.effects(plain, ["f", "h"])["mean"].unstack("h")
    np.testing.assert_allclose([line.get_ydata() for line in axes.lines], table.T)
    assert {line.get_linestyle() for line in axes.lines} == {"-"}
    np.testing.assert_allclose(points(axes)[:, 1], rows[rows.h == 1].groupby("f").y.mean())


def test_a_missing_value_s_stand_in_is_not_drawn_as_data(rows):
    data = rows[:40].assign(x=rows.x.where(rows.index >= 5))
    (axes,) = cr.plot_effects(fitted(["y ~ mi(x)", "x | mi() ~ z"], data), "x", outcome="y").axes
    np.testing.assert_allclose(points(axes), data[["x", "y"]].dropna())


def test_shares_and_rates_are_those_of_the_totals():
    data = pd.DataFrame({"y": [1, 30, 5, 5], "n": [10, 90, 10, 40], "f": list("aabb")})
    shares = cr.plot_effects(fitted("y | trials(n) ~ f", data, "binomial"), "f", observed="means")
    rates = cr.plot_effects(fitted("y ~ f + offset(log(n))", data, "poisson"), "f", kind="rate")
    for figure in (shares, rates):
        np.testing.assert_allclose(points(figure.axes[0])[:, 1], [0.31, 0.2])


def test_the_prediction_band_includes_the_other_predictors_scatter(plain):
    (axes,) = cr.plot_effects(plain, "x", at={"x": [-1, 0, 1], "f": "a"}, prediction=True).axes
    middle, lower, upper = (line.get_ydata() for line in axes.lines)
    reach = 1.96 * np.sqrt(2**2 + 1)
    np.testing.assert_allclose([middle - lower, upper - middle], reach, rtol=0.1)


def test_the_band_of_a_series_has_the_stationary_spread():
    noise = signal.lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=1500))
    fit = fitted("y ~ t + ar(t)", {"t": np.arange(1500), "y": noise})
    _, lower, upper = cr.plot_effects(fit, "t", points=4, prediction=True, seed=1).axes[0].lines
    width = upper.get_ydata() - lower.get_ydata()
    np.testing.assert_allclose(width, 3.92 / np.sqrt(1 - 0.8**2), rtol=0.12)


def test_a_measurement_lies_along_x_and_a_coded_number_is_a_factor(plain, rows):
    (axes,) = cr.plot_effects(plain, ["f", "x"]).axes
    assert (axes.get_xlabel(), len(axes.lines)) == ("x", 3)
    (axes,) = cr.plot_effects(fitted("y ~ C(k)", rows.assign(k=2 ** (rows.index % 3))), "k").axes
    assert list(axes.lines[0].get_xdata()) == [0, 1, 2]


def test_many_levels_are_sorted(sleep):
    (axes,) = cr.plot_effects(sleep, "Subject").axes
    means = SLEEP.groupby("Subject").Reaction.mean()
    assert [ticks(axes)[0], ticks(axes)[-1]] == [str(means.idxmax()), str(means.idxmin())]
    assert (np.diff(axes.lines[0].get_xdata()) < 0).all()


def test_two_measurements_make_a_surface(plain):
    first, second, *_ = cr.plot_effects(plain, ["x", "z"], points=7).axes
    assert (first.get_xlabel(), first.get_ylabel(), second.has_data()) == ("x", "z", True)
    lines = [path.vertices for path in first.collections[1].get_paths() if len(path) > 3]
    assert [np.polyfit(*line.T, 1)[0] for line in lines] == pytest.approx([-0.5] * len(lines), 0.1)


def test_only_a_very_skewed_outcome_gets_a_log_axis(plain, rows):
    skewed = fitted("w ~ x", rows.assign(w=np.exp(rows.y)), "lognormal")
    assert cr.plot_effects(skewed, "x").axes[0].get_yscale() == "log"
    assert cr.plot_effects(skewed, "x", log=False).axes[0].get_yscale() == "linear"
    assert cr.plot_effects(plain, "x").axes[0].get_yscale() == "linear"
    (axes,) = cr.plot_ppc(skewed, seed=1).axes
    x, height = axes.collections[0].get_segments()[0].T
    assert (axes.get_xscale(), np.trapezoid(height, np.log(x))) == ("log", pytest.approx(1, 0.01))
    assert scales.log_unit(stats.expon.ppf(np.linspace(0.001, 0.999, 999))) is None
    assert scales.log_unit(np.floor(np.exp(rows.y.to_numpy()))) == 1
    with pytest.raises(cr.ModelError, match="negative"):
        cr.plot_effects(plain, "x", log=True)


def test_a_logged_predictor_of_wide_range_gets_a_log_axis_with_even_steps(rows):
    fit = fitted("y ~ log(w) + v", rows.assign(w=np.exp(2 * rows.x), v=np.exp(2 * rows.z)))
    (axes,) = cr.plot_effects(fit, "w").axes
    x, y = axes.lines[0].get_data()
    assert axes.get_xscale() == "log"
    np.testing.assert_allclose(np.log(x), np.linspace(2 * rows.x.min(), 2 * rows.x.max(), len(x)))
    np.testing.assert_allclose(np.diff(y, 2), 0, atol=1e-9)
    assert len(points(axes)) == len(rows)
    assert cr.plot_effects(fit, "v").axes[0].get_xscale() == "linear"


def test_a_group_s_line_is_dotted_beyond_its_rows(rows):
    fit = fitted("y ~ x + f", rows.assign(x=np.where(rows.f == "c", rows.x.clip(upper=0), rows.x)))
    *_, whole, dotted, solid = cr.plot_effects(fit, "x", by="f").axes[0].lines
    assert [line.get_linestyle() for line in (whole, dotted, solid)] == ["-", ":", "-"]
    assert solid.get_xdata()[-2] < 0 <= solid.get_xdata()[-1] < dotted.get_xdata()[-1]


def test_means_along_whole_numbers_are_in_ten_bins(rows):
    data = rows.assign(age=np.arange(600) % 60, b=rows.y > 0)
    (axes,) = cr.plot_effects(fitted("b ~ age", data, "bernoulli"), "age").axes
    np.testing.assert_allclose(points(axes), data.groupby(data.age // 6)[["age", "b"]].mean())


def test_a_coefficient_in_small_units_gets_its_own_axis(rows):
    fit = fitted("y ~ x + z + f", rows.assign(x=1000 * rows.x))
    _, coarse, fine, _ = cr.plot_posterior(fit, kind="intervals").axes
    assert (ticks(coarse), ticks(fine)) == (["z", "f[b]", "f[c]"], ["x"])
    assert -0.001 < fine.get_xlim()[0] < 0 < fine.get_xlim()[1] < 0.002


def test_ordered_categories_go_from_dark_to_light(rows):
    fit = fitted("k ~ x", rows.assign(k=pd.qcut(rows.y, 5, labels=False)), "cumulative")
    lines = cr.plot_effects(fit, "x", points=3).axes[0].lines
    lightness = [np.dot(colors.to_rgb(line.get_color()), [0.21, 0.72, 0.07]) for line in lines]
    assert len(lightness) == 5
    assert (np.diff(lightness) > 0).all()


def test_many_parameters_are_intervals_with_their_like(plain):
    panels, table = cr.plot_posterior(plain).axes, cr.summary(plain)
    assert [*map(ticks, panels)] == [["Intercept"], list(table.index[1:-1]), ["sigma"]]
    ends = np.array(panels[1].collections[0].get_segments())[:, :, 0]
    np.testing.assert_allclose(ends, table[["lower", "upper"]][1:-1])
    assert list(panels[1].lines[-1].get_xdata()) == [0, 0]
    (axes,) = cr.plot_posterior(cr.contrast(plain, "f", summary=False)).axes
    np.testing.assert_allclose(axes.lines[0].get_xdata(), cr.contrast(plain, "f")["mean"])


@given(
    st.lists(st.tuples(st.text("abc", min_size=1, max_size=9), st.sampled_from(" _:[")), max_size=9)
)
def test_names_break_only_between_words(parts):
    text = "".join(word + mark for word, mark in parts) + "end"
    assert re.findall(r"[a-z]+", labels.wrapped(text, 1, 99)) == re.findall(r"[a-z]+", text)


def test_a_caterpillar_is_each_group_s_own_coefficient_in_order(sleep):
    first, second = cr.plot_groups(sleep).axes
    assert (np.diff(first.lines[0].get_xdata()) < 0).all()
    slopes = sleep.posterior["Days"] + sleep.posterior["r(Days|Subject)"]
    expected = slopes.mean(["chain", "draw"]).sel(Subject=ticks(first))
    np.testing.assert_allclose(second.lines[0].get_xdata(), expected)


def test_a_forest_has_the_closed_forms():
    data = pd.DataFrame({"y": [0.1, 0.9, 0.4], "s": [0.1, 0.3, 0.2], "study": list("ABC")})
    tau = {"Intercept": "flat()", "sd": "lognormal(-1.2, 0.001)"}
    (axes,) = cr.plot_forest(
        cr.Model("y | se(s) ~ (1 | study)", data, priors=tau).fit(seed=1), seed=1
    ).axes
    assert ticks(axes) == ["B", "C", "A", "", "Pooled", "New study"]
    data, between = data.iloc[[1, 2, 0]], np.exp(-2.4)
    weights = 1 / (data.s**2 + between)
    pooled, variance = np.average(data.y, weights=weights), 1 / weights.sum()
    observed, _, new = (np.array(own.get_segments())[:, :, 0] for own in axes.collections)
    np.testing.assert_allclose(np.ptp(observed, axis=1), 3.92 * data.s, rtol=1e-3)
    shrunk = pooled + between * weights * (data.y - pooled)
    np.testing.assert_allclose(axes.lines[1].get_xdata(), shrunk, atol=0.015)
    diamond = pooled + 1.96 * np.sqrt(variance) * np.array([-1, 0, 1])
    np.testing.assert_allclose(axes.patches[0].get_xy()[:3, 0], diamond, atol=0.03)
    assert np.ptp(new) == pytest.approx(3.92 * np.sqrt(variance + between), rel=0.05)


def test_survival_is_drawn_on_each_arm_s_steps():
    fit = fitted("time | cens(censored) ~ trt", VETERAN, "weibull")
    curve, steps, *_ = cr.plot_survival(fit, 300, "trt").axes[0].lines
    table = cr.survival(fit, list(curve.get_xdata()), "trt")
    np.testing.assert_allclose(curve.get_ydata(), table["mean"][: len(table) // 2])
    arm = VETERAN[VETERAN.trt == table.index[0][0]]
    exact = stats.ecdf(stats.CensoredData.right_censored(arm.time, arm.censored == 1)).sf
    np.testing.assert_allclose(steps.get_ydata(), exact.evaluate(steps.get_xdata()), atol=1e-12)


def test_a_late_entrant_is_not_at_risk_before():
    times, entry = np.array([1.0, 2, 3, 4]), np.array([0, 0, 0, 2.5])
    _, cdf = curves.kaplan_meier(times, np.zeros(4, bool), None, entry)
    np.testing.assert_allclose(1 - cdf, np.cumprod([2 / 3, 1 / 2, 1 / 2, 0]))


def test_a_fan_is_predict_s_beside_each_series_own_past(sleep):
    later = pd.DataFrame({"Days": [11, 10] * 2, "Subject": [308, 308, 309, 309], "Reaction": 1.0})
    _, axes = cr.plot_forecast(sleep, later, prob=0.8, history=4, seed=1).axes
    past, median, held_out = (line.get_ydata() for line in axes.lines)
    assert list(past) == SLEEP.Reaction[SLEEP.Subject == 309].tolist()[-4:]
    table = cr.predict(sleep, later, prob=0.8, seed=1).loc[[3, 2]]
    np.testing.assert_allclose([median, held_out], [table["median"], [1, 1]])
    band = np.unique(axes.collections[0].get_paths()[0].vertices[:, 1])
    np.testing.assert_allclose(band, np.unique(table[["lower", "upper"]]))


@pytest.mark.parametrize(
    "call",
    [
        cr.plot_forest,
        lambda fit: cr.plot_groups(fit, terms="Dayz"),
        lambda fit: cr.plot_groups(fit, terms=[]),
        lambda fit: cr.plot_forecast(fit, {"Days": [10, 10], "Subject": 308}),
        lambda fit: cr.plot_forecast(fit, {"Days": [10], "Subject": 308}, "Subject"),
        lambda fit: cr.plot_effects(fit, "Days", observed="subject"),
        lambda fit: cr.plot_effects(fit, "Days", kind="linear", prediction=True),
        lambda fit: cr.plot_posterior(fit, kind="forest"),
    ],
)
def test_mistakes_are_errors(sleep, call):
    with pytest.raises(cr.ModelError):
        call(sleep)
