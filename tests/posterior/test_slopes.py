import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import credibly as cr


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(2)
    frame = pd.DataFrame({"x": np.exp(4 * rng.normal(size=150)), "z": rng.normal(size=150)})
    frame["f"], frame["k"] = rng.choice(["a", "b"], 150), rng.integers(5, size=150)
    frame["when"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(150), "D")
    frame["y"] = np.log(frame.x) / 4 + frame.z + rng.normal(size=150)
    return frame.assign(won=frame.y > 0)


def draws(fit, name):
    return fit.posterior[name].values.reshape(4, -1, 1)


def test_a_slope_is_the_chain_rule_s_average_even_beside_zero(data):
    fit = cr.Model("won ~ log(x) + z", data, "bernoulli").fit(draws=100, seed=1)

    def derivative(x):
        b = draws(fit, "log(x)")
        p = expit(draws(fit, "Intercept") + b * np.log(x) + draws(fit, "z") * data.z.values)
        return p * (1 - p) * b / x

    own = derivative(data.x.values)
    assert_allclose(cr.slope(fit, "x", summary=False), own.mean(axis=-1), rtol=2e-3)
    found = cr.slope(fit, "x", at=[0.5, 20], summary=False)
    assert_allclose(found.sel(x=0.5), derivative(0.5).mean(axis=-1), rtol=1e-4)
    found = cr.slope(fit, "x", by="won", summary=False)
    assert_allclose(found.sel(won=True), own[..., data.won].mean(axis=-1), rtol=2e-3)
    found = cr.slope(fit, "x", data=data[:9], summary=False)
    assert_allclose(found, own[..., :9].mean(axis=-1), rtol=2e-3)


def test_slopes_of_products_powers_and_dates(data):
    fit = cr.Model("y ~ z * f + I(z^2) + when", data).fit(draws=100, seed=1)
    found = cr.slope(fit, "z", at={"z": [0, 2], "f": ["a", "b"]}, summary=False)
    wanted = draws(fit, "z") + draws(fit, "z:f") + 4 * draws(fit, "I(z^2)")
    assert_allclose(found.sel(z=2, f="b"), wanted[..., 0], atol=1e-8)
    table = cr.slope(fit, "when")
    assert_allclose(table.loc["when", "mean"], draws(fit, "when").mean())
    assert table.loc["when", "p_greater"] == (draws(fit, "when") > 0).mean()
    assert "each day" in table.columns.name


def test_a_slope_is_the_population_s_unless_groups_are_named():
    fit = cr.Model("Reaction ~ Days + (Days | Subject)", cr.datasets.load("sleepstudy"))
    fit = fit.fit(draws=100, seed=1)
    assert_allclose(cr.slope(fit, "Days", summary=False), fit.posterior["Days"], rtol=1e-7)
    own = fit.posterior["Days"] + fit.posterior["r(Days|Subject)"]
    assert_allclose(cr.slope(fit, "Days", by="Subject", summary=False), own, atol=1e-6)


def test_what_has_no_slope_is_refused(data):
    fit = cr.Model("y ~ f + k + I(k >= 2) + I((z > 0) * z)", data).fit(draws=100, seed=1)
    with pytest.raises(cr.ModelError, match="has levels"):
        cr.slope(fit, "f")
    with pytest.raises(cr.ModelError, match="jumps"):
        cr.slope(fit, "k")
    with pytest.raises(cr.ModelError, match="data= has no column 'z'"):
        cr.slope(fit, "z", data=data[["f", "k"]])
    assert_allclose(cr.slope(fit, "k", at=3, summary=False), draws(fit, "k"), atol=1e-8)
    bend = draws(fit, "I((z > 0) * z)").mean() * (data.z > 0).mean()
    assert_allclose(cr.slope(fit, "z")["mean"], bend)
