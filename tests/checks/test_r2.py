import numpy as np
import pandas as pd
import pytest

import credibly as cr


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(1)
    x, g, h = rng.normal(size=200), rng.integers(12, size=200), rng.integers(5, size=200)
    y = np.sin(2 * x) + x * rng.normal(size=12)[g] + h / 2 + rng.normal(size=200)
    columns = {"x": x, "year": 2000 + x, "g": g, "h": h, "y": y, "w": rng.uniform(0, 2, 200)}
    return pd.DataFrame(columns | {"far": y + 1e6, "k": np.digitize(y, [0, 2])})


def test_r2_is_the_residual_form_in_each_draw(frame):
    fit = cr.Model("y ~ x", frame).fit(seed=1)
    fitted = np.outer(fit.posterior["x"], frame.x)
    share = 1 / (1 + (frame.y.to_numpy() - fitted).var(axis=1) / fitted.var(axis=1))
    np.testing.assert_allclose(cr.r2(fit).iloc[0, :2], [share.mean(), share.std(ddof=1)])


@pytest.mark.parametrize(
    ("formula", "family", "groups"),
    [
        ("y | weights(w) ~ x + offset(h) + (x | g) + (1 | h)", "normal", "fitted"),
        ("y ~ s(x) + (1 | h)", "normal", "zero"),
        ("y ~ 0 + (1 | h)", "normal", "fitted"),
        ("far ~ year", "normal", "fitted"),
        ("k | weights(w) ~ h", "poisson", "fitted"),
        ("k ~ h", "cumulative", "fitted"),
    ],
)
def test_r2_equals_brute_force_on_the_fitted_values(frame, formula, family, groups):
    fit = cr.Model(formula, frame, family).fit(draws=50, seed=1)
    means = cr.posterior_predictive(fit, kind="mean", groups=groups)["posterior_predictive"]
    (fitted,) = (own.values.reshape(200, 200, -1) for own in means.data_vars.values())
    y = frame[formula.split()[0]].to_numpy()
    y = np.eye(3)[y] if family == "cumulative" else y[:, None]
    weights = frame.w if "weights" in formula else None

    def variance(values):
        centre = np.average(values, 1, weights, keepdims=True)
        return np.average((values - centre) ** 2, 1, weights).sum(axis=1)

    share = 1 / (1 + variance(y - fitted) / variance(fitted))
    found = cr.r2(fit, groups).iloc[0, :2]
    np.testing.assert_allclose(found, [share.mean(), share.std(ddof=1)], rtol=1e-6)
