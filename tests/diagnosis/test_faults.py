"""Planted faults are found, sized and mended, and right models pass."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import signal

import credibly as cr


def diagnosed(formula, table, family="normal"):
    return cr.diagnose(cr.Model(formula, table, family).fit(draws=500, seed=1), table)


def failures(found):
    return list(found.index[found["verdict"] == "fail"])


def number(pattern, text):
    return float(re.search(pattern.replace("#", r"(-?\d+(?:\.\d+)?)"), text)[1])


def along_days(errors):
    return signal.lfilter([1], [1, -0.6], errors.to_numpy().reshape(-1, 10)).ravel()


PLANTED = {
    "curve": (lambda d: d.z**2 / 2 + d.e, "s(z)"),
    "interaction": (lambda d: d.x * (d.f == "a") + d.e, "x:f"),
    "groups": (lambda d: d.u + d.e, "(1 | person)"),
    "spread": (lambda d: d.e * np.exp(d.z / 2), "sigma ~ z"),
    "serial": (lambda d: along_days(d.e), "ar(day, gr=person)"),
    "distribution": (lambda d: np.exp(d.x / 2 + 0.7 * d.e) - d.x, "lognormal"),
    "outliers": (lambda d: d.e + 15 * (d.index % 100 == 7), "student_t"),
}


@pytest.mark.parametrize("check", PLANTED)
def test_a_fault_is_found_and_its_mend_passes(design, check):
    errors, mend = PLANTED[check]
    table = design.assign(y=design.x + errors(design)).drop(columns=["e", "u"])
    found = diagnosed("y ~ x + z + f", table)
    row = found.loc[check]
    assert row["verdict"] == "fail"
    assert mend in f"{row['formula']} {row['family']}"
    # Heavy tails and outliers are two names for one fault.
    assert found.index[0] in ({check, "distribution"} if check == "outliers" else {check})
    assert diagnosed(row["formula"], table, row["family"]).loc[check, "verdict"] == "pass"


def test_far_counts_get_a_component_of_their_own(design):
    """A negative binomial's tail is too short for them, so it would leave the row failing."""
    rng = np.random.default_rng(0)
    table = design[["x"]].assign(hours=rng.uniform(1, 2, len(design)))
    table["y"] = rng.poisson(table.hours * np.exp(1 + 0.3 * table.x)) + 60 * (table.index % 60 == 7)
    row = diagnosed("y ~ x + offset(log(hours))", table, "poisson").loc["outliers"]
    assert row["formula"] == ["y ~ x + offset(log(hours))", "mu2 ~ offset(log(hours))"]
    mended = cr.Model(row["formula"], table, row["family"]).fit(seed=1)
    assert cr.diagnose(mended).loc["outliers", "verdict"] == "pass"
    clean = table[table.index % 60 != 7]
    expected = smf.poisson("y ~ x", clean, exposure=clean.hours).fit(disp=0)
    found = cr.summary(mended).loc["mu1_x", "mean"]
    assert found == pytest.approx(expected.params["x"], abs=0.25 * expected.bse["x"])


def test_a_mistyped_row_is_not_mended_with_a_curve():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"height": rng.normal(170, 9, 200)})
    table["weight"] = table.height - 105 + rng.normal(0, 8, 200)
    table.loc[11] = [57, 166]  # swapped
    found = diagnosed("weight ~ height", table)
    assert found.index[0] == "outliers"
    assert found.loc["curve", "verdict"] == "not settled"


def test_right_models_seldom_fail(design):
    """At the 10% that is allowed, five of twelve would fail once in 230 times."""
    alarms = 0
    for seed in range(12):
        rng = np.random.default_rng(seed)
        y = design.x + rng.normal(size=30).repeat(10) + rng.normal(size=len(design))
        table = design.assign(y=y).drop(columns=["e", "u"])
        alarms += bool(failures(diagnosed("y ~ x + z + f + (1 | person)", table)))
    assert alarms < 5


def test_a_slight_fault_passes_however_many_rows_reveal_it():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": (x := rng.normal(size=30_000))})
    table["y"] = x + 0.04 * x**2 + rng.normal(size=len(x))
    assert smf.ols("y ~ x + I(x**2)", table).fit().tvalues.iloc[2] > 7
    assert not failures(diagnosed("y ~ x", table))


def test_a_trending_series_needs_logs_and_correlated_errors():
    rng, month = np.random.default_rng(0), np.arange(144) % 12
    logs = 4.8 + np.arange(144) / 100 + np.sin(month / 2) / 5
    logs += signal.lfilter([0.035], [1, -0.8], rng.normal(size=144))
    dates = pd.date_range("1949-01-01", periods=144, freq="MS")
    table = pd.DataFrame({"value": np.exp(logs), "date": dates, "month": month})
    row = diagnosed("value ~ date + C(month)", table).loc["serial"]
    assert row["verdict"] == "fail"
    assert "ar(date" in str(row["formula"])
    assert number("correlation of #", row["finding"]) > 0.6


def test_slopes_that_differ_between_items_are_found_and_sized():
    rng = np.random.default_rng(0)
    table = pd.MultiIndex.from_product([range(30), range(20), [*"uv"]], names=[*"sic"]).to_frame(
        False
    )
    slopes = 0.8 * rng.normal(size=20)
    table["y"] = slopes[table.i] * ((table.c == "v") - 0.5) + rng.normal(size=len(table))
    table["y"] += rng.normal(size=30)[table.s] / 2 + rng.normal(size=20)[table.i] / 2
    found = diagnosed("y ~ c + (1|s) + (1|i)", table)
    assert failures(found) == ["groups"]
    assert found.loc["groups", "formula"] == "y ~ c + (1 | s) + (1 + c | i)"
    # Each item's slope has an error of 0.26, which leaves their sd one of about 0.06.
    sd = number("sd of #", found.loc["groups", "finding"])
    assert sd == pytest.approx(slopes.std(ddof=1), abs=0.2)


def test_overdispersion_is_pearsons_and_leads_its_symptoms():
    roaches, formula = cr.datasets.load("roaches"), "y ~ treatment + senior"
    found = diagnosed(formula, roaches, "poisson")
    assert failures(found) == ["distribution", "coverage"]
    assert found["family"].iloc[0] == "negative_binomial"
    fitted = smf.poisson(formula, roaches).fit(disp=0)
    pearson = np.square(fitted.resid_pearson).sum() / fitted.df_resid
    assert number("is # times", found["finding"].iloc[0]) == pytest.approx(pearson, rel=0.03)


def test_a_measurement_in_whole_units_is_no_grouping(design):
    grams = 3000 + 25 * np.round(20 * np.exp(design.e / 3))
    table = design[["x"]].assign(mass_g=grams, y=design.x + np.sin(grams / 40) + design.z)
    assert diagnosed("y ~ x", table).loc["groups", "verdict"] == "pass"
