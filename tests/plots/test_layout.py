"""Long names stay on the page and apart, and crowded plots show what matters most."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st

import credibly as cr
from credibly.plots import labels, style

pytestmark = pytest.mark.filterwarnings("error:constrained_layout")

Y = "How satisfied were you with the service that you received overall (0-100)"
X = "Household income before tax in the last twelve months, in dollars"
ANSWERS = [f"{verb} with the statement as it was put" for verb in ("Agree", "Disagree", "Unsure")]


@pytest.fixture(scope="module")
def survey():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({Y: rng.normal(size=90), X: rng.normal(size=90), "answer": ANSWERS * 30})
    data["day"] = pd.date_range("2024-01-01", periods=90, freq="3D")
    return cr.Model(f"`{Y}` ~ answer * `{X}` + day", data)


@pytest.fixture(scope="module")
def wide():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 71))).add_prefix("x")
    return cr.Model("x0 ~ .", data.assign(x0=data.x0 + data.x70))


def boxes(figure):
    figure.draw_without_rendering()
    texts = [*figure.texts, *(text for own in figure.legends for text in own.get_texts())]
    for axes in figure.axes:
        texts += [axes.title, axes.xaxis.label, axes.yaxis.label]
        for axis in (axes.xaxis, axes.yaxis):
            low, high = sorted(axis.get_view_interval())
            texts += [t.label1 for t in axis.get_major_ticks() if low <= t.get_loc() <= high]
    return [text.get_window_extent() for text in texts if text.get_text() and text.get_visible()]


@pytest.mark.parametrize(
    "draw",
    [
        cr.plot_posterior,
        cr.plot_prediction,
        cr.plot_coverage,
        cr.plot_sensitivity,
        lambda fit: cr.plot_ppc(fit, "pit"),
        lambda fit: cr.plot_ppc(fit, by="answer"),
        lambda fit: cr.plot_effects(fit, X, by="answer"),
        lambda fit: cr.plot_effects(fit, "answer"),
        lambda fit: cr.plot_effects(fit, "day"),
        lambda fit: cr.plot_compare({X: fit, Y: fit}),
        lambda fit: cr.plot_models(cr.average(cr.Model.from_fit(fit))),
    ],
)
def test_text_is_on_the_page_and_apart(survey, draw):
    found = boxes(figure := draw(survey.fit(draws=250, seed=1)))
    page = figure.bbox.padded(1)
    assert all(page.contains(*box.min) and page.contains(*box.max) for box in found)
    assert not any(a.padded(-1).overlaps(b.padded(-1)) for a, b in combinations(found, 2))


@given(st.text("ab [", max_size=300), st.floats(0.3, 6), st.integers(1, 4))
def test_wrapped_text_fits_and_keeps_its_end(text, inches, lines):
    wrapped = labels.wrapped(text + "]", inches, lines)
    wide, high = labels.extent([wrapped])
    assert wide <= inches
    assert high <= lines * labels.LINE
    assert wrapped.endswith("]")


def test_many_group_effects_are_the_summary_s_intervals_in_order():
    data = cr.datasets.load("sleepstudy").assign(g=np.arange(180) * 40 // 180)
    idata = cr.Model("Reaction ~ (1 | g)", data).fit(draws=100, seed=1)
    table = cr.summary(idata, groups=True).filter(like="r(1|g)[", axis=0)
    table = table.sort_values("mean", ascending=False)
    (axes,) = cr.plot_posterior(idata, "r(1|g)").axes
    assert [text.get_text() for text in axes.get_yticklabels()] == list(table.index)
    ends = np.array(axes.collections[0].get_segments())[:, :, 0]
    np.testing.assert_allclose(ends, table[["lower", "upper"]])


@pytest.mark.filterwarnings("ignore:.*Prior and data conflict")
def test_a_crowded_plot_keeps_the_parameter_that_matters(wide):
    fits = cr.vary_priors(wide, {"own": {}, "sceptic": {"x70": "normal(0, 0.1)"}}, seed=1)
    for figure in (cr.plot_sensitivity(fits), cr.plot_posterior(cr.average(wide, max_size=1))):
        assert "x70" in [axes.get_title() for axes in figure.axes]
        assert len(figure.axes) == style.FIRST_PANELS
    names = cr.plot_sensitivity(fits["sceptic"]).axes[0].get_yticklabels()
    assert "x70" in [text.get_text() for text in names]
    assert len(names) == style.MOST_ROWS


def test_no_two_lines_share_a_colour():
    assert len({str(colour) for colour in style.colours(11)}) == 11
