import io

import numpy as np
import pytest

import credibly as cr


@pytest.fixture(scope="module")
def fits():
    kids = cr.datasets.load("kidiq")
    kids["pay"] = np.where(kids.mom_hs, r"$5 to \bad $10", "_none")
    formulas = {r"$\a$": "kid_score ~ mom_iq * pay", "b": "kid_score ~ mom_age"}
    return {name: cr.Model(formula, kids).fit(seed=1) for name, formula in formulas.items()}


def drawn(figure):
    figure.savefig(io.BytesIO(), dpi=30)  # fails if a user's text is read as mathematics
    return figure.axes[0]


@pytest.mark.parametrize(("term", "by"), [("mom_iq", "pay"), ("pay", "mom_iq")])
def test_effects_draws_its_table(fits, term, by):
    axes = drawn(cr.plot_effects(fits[r"$\a$"], term, by=by, points=5))
    table = cr.effects(fits[r"$\a$"], term, by=by, points=5)
    np.testing.assert_allclose(np.ravel([line.get_ydata() for line in axes.lines]), table["mean"])


def test_compare_draws_its_table(fits):
    axes = drawn(cr.plot_compare(fits))
    np.testing.assert_allclose(axes.lines[0].get_xdata(), cr.compare(fits)["elpd_diff"])


def test_bayes_factors_are_a_curve_over_the_width(fits):
    table = cr.bayes_factor(fits["b"], "mom_age", ["normal(0, 9)", "normal(0,1)"], seed=1)
    axes = drawn(cr.plot_bayes_factor(table))
    widths, powers = axes.lines[0].get_data()
    assert (list(widths), axes.get_xscale()) == ([1, 9], "log")
    np.testing.assert_allclose(10**powers, table["bf10"][::-1])
    assert "normal(0, width)" in axes.get_xlabel()


def test_the_curve_surrounds_the_model_s_own_prior(fits):
    model = cr.Model.from_fit(fits["b"]).with_priors({"mom_age": "cauchy(0, 2)"})
    curve, own, *_ = drawn(cr.plot_bayes_factor(model, "mom_age", seed=1)).lines
    np.testing.assert_allclose(curve.get_xdata(), np.geomspace(0.25, 16, 9), rtol=0.005)
    factor = cr.bayes_factor(model, "mom_age", seed=1)["bf10"].item()
    np.testing.assert_allclose(own.get_xydata(), [[2, np.log10(factor)]])


@pytest.mark.parametrize(
    "priors",
    [["normal(0, 1)", "cauchy(0, 9)"], ["normal(0, 1)", "normal(1, 2)"], {"{a}": "normal(0, 1)"}],
)
def test_priors_that_differ_in_more_than_width_get_rows(fits, priors):
    table = cr.bayes_factor(fits["b"], "mom_age", priors, seed=1)
    points = drawn(cr.plot_bayes_factor(table)).containers[0].lines[0]
    np.testing.assert_allclose(10 ** np.array(points.get_xdata(), float), table["bf10"])
