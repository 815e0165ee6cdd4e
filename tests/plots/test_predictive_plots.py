import gc
import weakref

import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from nbclient import NotebookClient
from scipy import stats

import credibly as cr
from credibly.checks import curves
from credibly.plots import style
from credibly.plots.ppc import suited

KIDS = cr.datasets.load("kidiq")


@pytest.fixture(scope="module")
def kids():
    return cr.Model("kid_score ~ mom_iq + mom_hs", KIDS).fit(draws=250, seed=1)


def texts(figure):
    figure.draw_without_rendering()
    return " ".join(text.get_text() for text in figure.findobj(Text))


@pytest.mark.parametrize("kind", ["density", "ecdf", "stats", "intervals", "errors", "pit"])
def test_each_kind_has_a_panel_for_each_fit_and_group(kids, kind):
    fits = {"prior": cr.Model.from_fit(kids).prior_predictive(100, seed=1), "fit": kids}
    figure = cr.plot_ppc(fits, kind, by="mom_hs", stats="sd", seed=1)
    titles = [f"{name}, mom_hs = {hs}" for hs in (0, 1) for name in fits]
    assert [axes.get_title() for axes in figure.axes] == titles
    assert "observed" in texts(figure)


@pytest.mark.parametrize(
    ("formula", "name", "family", "kind"),
    [
        ("switch ~ arsenic", "wells", "bernoulli", "calibration"),
        ("y ~ treatment", "roaches", "poisson", "rootogram"),
        ("Sat ~ Infl", "housing", "cumulative", "bars"),
        ("time | cens(censored) ~ karno", "veteran", "lognormal", "ecdf"),
    ],
)
@pytest.mark.filterwarnings("error:constrained_layout")
def test_every_kind_of_outcome_is_drawn(formula, name, family, kind):
    model = cr.Model(formula, cr.datasets.load(name)[::3], family)
    idata = model.fit(draws=50, seed=1)
    assert suited(idata) == kind
    assert "simulated" in texts(cr.plot_ppc({"a": model.prior_predictive(50, seed=1), "b": idata}))
    assert "expected" in texts(cr.plot_coverage(idata))
    assert len(cr.plot_prediction(idata, [0, 3]).axes) == 2


def test_a_short_follow_up_fills_the_picture():
    veteran = cr.datasets.load("veteran")
    early = veteran.assign(censored=veteran.time > 20, time=veteran.time.clip(upper=20))
    idata = cr.Model("time | cens(censored) ~ karno", early, "lognormal").fit(draws=50, seed=1)
    (axes,) = cr.plot_ppc(idata, seed=1).axes
    assert axes.get_xlim()[1] == pytest.approx(20, abs=1)
    assert 1 - early.censored.mean() < axes.get_ylim()[1] < 0.6


def test_a_linear_prediction_needs_no_trials_as_in_its_table():
    data = {"y": [1, 5, 8], "n": [9] * 3, "x": [0, 1, 2]}
    idata = cr.Model("y | trials(n) ~ x", data, "binomial").fit(draws=100, seed=1)
    mean = cr.predict(idata, {"x": [2]}, kind="linear")["mean"].item()
    (axes,) = cr.plot_prediction(idata, {"x": [2]}, kind="linear").axes
    assert axes.collections[-1].get_segments()[0][0, 0] == pytest.approx(mean)


def test_the_red_points_are_the_table_s_misses(kids):
    first, *others = cr.plot_coverage(kids).axes
    red = np.concatenate(
        [line.get_ydata() for line in first.lines if line.get_color() == style.RED]
    )
    row = cr.coverage(kids).iloc[0]
    assert ((red < -1).sum(), (red > 1).sum(), len(others)) == (row.below, row.above, 2)


def test_an_average_has_a_bar_at_zero_beside_its_density():
    average = cr.average(cr.Model("kid_score ~ .", KIDS), seed=1)
    included = cr.summary(average).loc["mom_hs", "inclusion"]
    (axes,) = cr.plot_posterior(average, "mom_hs").axes
    assert axes.lines[0].get_ydata().max() == pytest.approx(included)
    assert np.allclose(axes.collections[-1].get_segments(), [[0, 0], [0, 1 - included]])


def test_fits_share_an_axis_but_a_prior_keeps_its_own(kids):
    other = cr.Model("kid_score ~ 1", KIDS, "lognormal").fit(draws=50, seed=1)
    first, second = cr.plot_ppc({"a": kids, "b": other}, seed=1).axes
    assert first.get_xlim() == second.get_xlim()
    prior = cr.Model.from_fit(kids).prior_predictive(50, seed=1)
    beside = cr.plot_ppc({"a": kids, "prior": prior}, seed=1).axes[0]
    assert beside.get_xlim() == cr.plot_ppc(kids, seed=1).axes[0].get_xlim()


@pytest.mark.parametrize("rows", [23, 400])
def test_each_bin_of_a_share_holds_as_many_possible_values(rows):
    idata = cr.Model("y ~ 1", {"y": np.arange(rows) % 2}, "bernoulli").fit(draws=250, seed=1)
    (axes,) = cr.plot_ppc(idata, stats="mean", seed=1).axes
    counts, edges, _ = axes.patches[0].get_data()
    assert counts.sum() == 1000
    assert np.allclose(edges * rows % 1, 0.5)
    assert axes.get_xlabel().startswith("mean of y")


def test_users_text_is_not_read_as_mathematics():
    wild = r"$\oops{$"
    frame = pd.DataFrame({wild: KIDS.kid_score, "f": np.where(KIDS.mom_hs, wild, "#")})
    idata = cr.Model(f"`{wild}` ~ f", frame.set_axis([wild, *range(433)])).fit(draws=50, seed=1)
    for figure in (
        cr.plot_posterior(idata),
        cr.plot_ppc({wild: idata}, by="f"),
        cr.plot_coverage(idata, by="f"),
        cr.plot_prediction(idata, wild),
    ):
        assert wild in texts(figure).replace(r"\$", "$")


def test_a_figure_is_not_held_by_pyplot(kids):
    before, figure = plt.get_fignums(), weakref.ref(cr.plot_ppc(kids))
    gc.collect()
    assert (plt.get_fignums(), figure()) == (before, None)


def test_a_notebook_shows_each_figure_once(monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)  # or the kernel would not draw inline
    cells = {
        "from credibly.plots import style": 0,
        "style.panels()[0]": 1,
        "figure = style.panels()[0]": 1,
        "figure": 1,
        "a = style.panels()[0]\nstyle.panels()[0]": 2,
        "with style.unshown():\n    style.panels()": 0,
        "import matplotlib.pyplot as plt; plt.plot([1]); style.panels()[0]": 2,
    }
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    NotebookClient(notebook, timeout=120).execute()
    shown = [sum("image/png" in o.get("data", {}) for o in cell.outputs) for cell in notebook.cells]
    assert shown == list(cells.values())


def test_the_curves_are_scipy_s():
    rng = np.random.default_rng(1)
    y, censored = rng.exponential(size=200).round(1), rng.random(200) < 0.3
    exact = stats.ecdf(stats.CensoredData.right_censored(y, censored)).cdf
    times, cdf = curves.kaplan_meier(y, censored, None)
    assert np.allclose(cdf, exact.evaluate(times))
    x, height = curves.density(stats.norm.ppf(np.linspace(1e-4, 1 - 1e-4, 5000)))
    assert np.allclose(height, stats.norm.pdf(x), atol=0.01)


@pytest.mark.parametrize(
    "call",
    [
        lambda fit: cr.plot_ppc(fit, "densty"),
        lambda fit: cr.plot_ppc(fit, "calibration"),
        lambda fit: cr.plot_ppc(fit, "bars"),
        lambda fit: cr.plot_ppc(fit, by=np.arange(434)),
        lambda fit: cr.plot_ppc({}),
        lambda fit: cr.plot_posterior(fit, "sigmaa"),
        lambda fit: cr.plot_prediction(fit, 999),
        lambda fit: cr.plot_coverage(fit, [0.5, 0.9]),
    ],
)
def test_mistakes_are_errors(kids, call):
    with pytest.raises(cr.ModelError):
        call(kids)
