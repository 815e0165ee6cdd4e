import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

import credibly as cr


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(4)
    frame = pd.DataFrame({"x": rng.normal(size=120), "n": rng.integers(0, 4, 120)})
    frame["y"], frame["k"] = frame.x + rng.normal(size=120), rng.poisson(np.exp(1 + frame.x / 2))
    return frame.assign(won=frame.y > 0, t=np.exp(frame.y), grade=np.digitize(frame.y, [-1, 1]))


def linear(fit, x):
    post = fit.posterior
    return post["Intercept"].values.reshape(-1, 1) + post["x"].values.reshape(-1, 1) * x.values


def test_leaving_out_agrees_with_least_squares_closed_forms(rows):
    flat = {"Intercept": "normal(0, 100)", "x": "normal(0, 100)"}
    table = cr.score(cr.Model("y | se(s) ~ x", rows[:30].assign(s=1), priors=flat).fit(seed=1))
    X, y = np.c_[np.ones(30), rows.x[:30]], rows.y[:30].values
    hat = X @ np.linalg.pinv(X)
    errors, sd = (y - hat @ y) / (1 - hat.diagonal()), (1 - hat.diagonal()) ** -0.5
    z = errors / sd
    crps = sd * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5)
    each = {"mae": abs(errors), "log_score": stats.norm.logpdf(errors, 0, sd), "crps": crps}
    assert list(table.index) == ["rmse", *each]
    assert table.loc["rmse", "value"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=0.01)
    assert_allclose(table[1:], [(v.mean(), stats.sem(v)) for v in each.values()], rtol=0.02)


def test_held_out_binary_rows(rows):
    fit, new = cr.Model("won ~ x", rows[:60], "bernoulli").fit(draws=250, seed=1), rows[60:]
    p, table = expit(linear(fit, new.x)).mean(axis=0), cr.score(fit, new)
    wins = p[new.won][:, None] > p[~new.won]
    wanted = wins.mean(), np.mean((p - new.won) ** 2), np.log(np.where(new.won, p, 1 - p)).mean()
    assert_allclose(table.loc[["auc", "brier", "log_score"], "value"], wanted)
    assert_allclose(table["se"]["auc"], np.hypot(stats.sem(wins.mean(0)), stats.sem(wins.mean(1))))


def test_held_out_counts(rows):
    fit, new = cr.Model("k ~ x", rows[:60], "poisson").fit(seed=1), rows[60:]
    means, counts = np.exp(linear(fit, new.x)), np.arange(40)[:, None]
    cdf = stats.poisson.cdf(counts[:, None], means[::20]).mean(axis=1)
    table = cr.score(fit, new, seed=1)["value"]
    assert table["mae"] == pytest.approx(abs(new.k - means.mean(axis=0)).mean())
    crps = ((cdf - (counts >= new.k.values)) ** 2).sum(axis=0).mean()
    assert table["crps"] == pytest.approx(crps, rel=0.01)


@pytest.mark.parametrize(
    ("left", "family", "names"),
    [
        ("log(t) | weights(n)", "normal", ["rmse", "mae", "log_score", "crps"]),
        ("grade", "cumulative", ["brier", "log_score", "crps"]),
        ("t | cens(won)", "lognormal", ["log_score"]),
    ],
)
def test_the_log_score_is_loo_s_for_one_observation(rows, left, family, names):
    fit = cr.Model(f"{left} ~ x", rows, family).fit(draws=250, seed=1)
    table, count = cr.score(fit), rows.n.sum() if "weights" in left else len(rows)
    assert list(table.index) == names
    assert table["value"]["log_score"] == pytest.approx(cr.loo(fit).elpd / count, rel=1e-3)


def test_whole_weights_are_rows_written_out(rows):
    fit = cr.Model("won | weights(n) ~ x", rows, "bernoulli").fit(draws=100, seed=1)
    written = rows.loc[rows.index.repeat(rows.n)].drop(columns="n")
    assert_allclose(cr.score(fit, rows), cr.score(fit, written))


def test_r2_of_held_out_rows(rows):
    fit, new = cr.Model("y ~ x", rows[:60]).fit(draws=250, seed=1), rows[60:].assign(y=-rows.y)
    fitted, table = linear(fit, new.x), cr.r2(fit, data=new)
    explained, left = fitted.var(axis=1), (new.y.values - fitted).var(axis=1)
    assert table["mean"].item() == pytest.approx((explained / (explained + left)).mean())
    error = np.mean((new.y - fitted.mean(axis=0)) ** 2)
    assert table["held_out"].item() == pytest.approx(1 - error / new.y.var(ddof=0))
