import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from scipy import stats

import credibly as cr
from credibly.design.resizing import resized

RNG = np.random.default_rng(0)


def t_power(effect, error, df):
    critical = stats.t.ppf(0.975, df)
    return stats.nct.sf(critical, df, effect / error) + stats.nct.sf(critical, df, -effect / error)


def assert_close(rows, expected):
    error = np.sqrt(expected * (1 - expected) / rows.attrs["simulations"])
    assert (abs(rows["power"] - expected) < 3.5 * error).all()


@pytest.fixture(scope="module")
def square():
    """Eight subjects on two lists see six items, which each belong to one of three texts."""
    data = pd.DataFrame({"s": np.arange(48) // 6, "i": np.arange(48) % 6, "y": RNG.normal(size=48)})
    data["c"] = np.where((data.s + data.i) % 2, "hard", "easy")
    data = data.assign(text=data.i // 2, sex=np.where(data.s < 4, "f", "m"))
    return cr.Model("y ~ c + sex + (1 | s) + (1 | text) + (1 | i)", data)


def test_two_groups_have_the_power_of_a_t_test():
    pilot = pd.DataFrame({"y": RNG.normal(size=60), "arm": np.repeat(["a", "b"], 30)})
    truth = {"Intercept": 0, "arm[b]": 0.6, "sigma": 1}
    table = cr.power(cr.Model("y ~ arm", pilot), [30, 90], truth, 300, seed=1)
    assert table.index.names == ["size", "name"]
    n = np.array([30, 90])
    assert_close(table.xs("arm[b]", level="name"), t_power(0.6, np.sqrt(4 / n), n - 2))
    assert_close(table.xs("Intercept", level="name"), np.full(2, 0.05))
    line = cr.plot_power(table).axes[0].lines[0]
    assert line.get_xydata().tolist() == [[k, table["power"][k, "arm[b]"]] for k in n]


def test_clusters_have_the_power_of_a_t_test_on_their_means():
    pilot = pd.DataFrame({"g": np.arange(40) // 4, "y": RNG.normal(size=40)})
    pilot["x"] = pilot.g % 2
    truth = {"x": 0.8, "sd(1|g)": 1, "sigma": 1}
    table = cr.power(cr.Model("y ~ x + (1 | g)", pilot), {"g": 40}, truth, 150, seed=1)
    assert_close(table.xs("x", level="name"), t_power(0.8, np.sqrt(4 * 1.25 / 40), 38))


def test_a_trial_s_patients_are_its_series():
    """With no baseline, the effect at a visit is a difference of two means."""
    pilot = pd.DataFrame(
        {"p": np.arange(60) // 3, "t": np.arange(60) % 3, "y": RNG.normal(size=60)}
    )
    fit = cr.Model("y ~ C(t) * x + unstr(t, gr=p)", pilot.assign(x=pilot.p % 2)).fit(seed=1)
    table = cr.power(fit, {"p": 400}, {"sigma": 1}, 3, seed=1)
    assert table["width"][400, "x"] == pytest.approx(3.92 * np.sqrt(4 / 400), rel=0.1)
    with pytest.raises(cr.ModelError, match="within a series"):
        cr.power(fit, [100])


def test_the_truth_defaults_to_the_pilot_s_means_on_the_pilot_s_scale():
    kids = cr.datasets.load("kidiq")
    fit = cr.Model("kid_score ~ scale(mom_iq)", kids).fit(draws=100, seed=1)
    table = cr.power(fit, {"rows": 1736}, {"sigma": 10}, 5, seed=1)
    assert table.attrs["truth"] == cr.summary(fit)["mean"].to_dict() | {"sigma": 10}
    assert table["width"].tolist() == pytest.approx([3.92 * 10 / np.sqrt(1736)] * 2, rel=0.1)


@given(st.integers(1, 12))
def test_a_resized_design_keeps_its_balance(square, quarter):
    grown = resized(square.spec.design, square.frame, "s", 4 * quarter)
    assert grown.groupby("s", observed=True).size().tolist() == [6] * 4 * quarter
    assert set(pd.crosstab([grown.sex, grown.i], grown.c).to_numpy().ravel()) == {quarter}


def test_nested_groups_are_copied_and_crossed_ones_shared(square):
    grown = resized(square.spec.design, square.frame, "text", 7)
    assert grown[["s", "text", "i"]].nunique().tolist() == [8, 7, 14]
    grown = resized(square.spec.design, square.frame, "i", 9)
    assert grown[["s", "text", "i"]].nunique().tolist() == [8, 3, 9]


def test_two_kinds_of_size_are_crossed(square):
    table = cr.power(square.fit(draws=100, seed=1), {"s": [4, 16], "i": [6, 24]}, None, 1, seed=1)
    assert table.index.names == ["s", "i", "name"]
    widths = table["width"].xs("c[hard]", level="name")
    assert widths[4, 6] / widths[16, 24] == pytest.approx(4, rel=0.5)
    assert [len(axes.lines) for axes in cr.plot_power(table).axes] == [3, 3]


@pytest.mark.parametrize(
    "sizes", [{"S": [9]}, {"c": [4]}, {"s": []}, {"s": [1]}, [2.5], {"s": 1e9}, {"s": 10**9}, {}]
)
def test_mistakes_are_errors(square, sizes):
    with pytest.raises(cr.ModelError):
        cr.power(square, sizes)
