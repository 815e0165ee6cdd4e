"""Leaving out a row whose group has no other, against brute-force integration."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from scipy import special, stats

import credibly as cr


def drawn(fit, *names):
    return [fit.posterior[name].values.reshape(-1, 1) for name in names]


def harmonic(logs):
    """Each row's leave-one-out score, from (draws, rows) likelihoods that have no own effects."""
    return np.log(len(logs)) - special.logsumexp(-logs, axis=0)


def meta_analysis(narrowness, seed=1, rows=30):
    rng = np.random.default_rng(seed)
    se = rng.uniform(0.5, 2, rows) * narrowness
    return pd.DataFrame({"y": rng.normal(0.3, np.hypot(se, 0.5)), "se": se, "study": range(rows)})


@settings(max_examples=6)
@given(st.floats(-4, 0), st.integers(0, 99))
def test_a_meta_analysis_scores_as_its_closed_form(exponent, seed):
    data = meta_analysis(10**exponent, seed)
    fit = cr.Model("y | se(se) ~ 1 + (1 | study)", data).fit(seed=1)
    mu, tau = drawn(fit, "Intercept", "sd(1|study)")
    exact = harmonic(stats.norm.logpdf(data.y, mu, np.hypot(tau, data.se.values)))
    np.testing.assert_allclose(cr.loo(fit, refits=0).elpd_i, exact, atol=0.06)


def test_intervals_are_those_of_a_new_study():
    data = meta_analysis(0.02, rows=60)
    fit = cr.Model("y | se(se) ~ 1 + (1 | study)", data).fit(seed=1)
    row = cr.coverage(fit, 0.8, loo=True, seed=1).iloc[0]
    assert row["width"] == pytest.approx(2 * stats.t.ppf(0.9, 58) * data.y.std(), rel=0.05)
    assert row["band_lower"] <= row["covered"] <= row["band_upper"]


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_an_effect_for_each_count(family):
    """The counts run from zero, whose likelihood is a step, to thousands."""
    rng = np.random.default_rng(1)
    if family == "poisson":
        left, law = "y", lambda eta: stats.poisson(np.exp(eta))
    else:
        left, law = "y | trials(n)", lambda eta: stats.binom(2000, special.expit(eta - 6))
    y = law(rng.normal(2, 2.5, 40)).rvs(random_state=rng)
    model = cr.Model(f"{left} ~ 1 + (1 | row)", {"y": y, "n": 2000, "row": range(40)}, family)
    fit = model.fit(seed=1, draws=250)
    mu, tau = drawn(fit, "Intercept", "sd(1|row)")
    grid = np.arange(-20, 20, 0.005)
    population = stats.norm.pdf(grid, mu + 6 * (family == "binomial"), tau) * 0.005
    exact = harmonic(np.log(population @ law(grid[:, None]).pmf(y)))
    np.testing.assert_allclose(cr.loo(fit, refits=0).elpd_i, exact, atol=0.06)


def test_lone_rows_among_larger_groups_in_two_terms_with_slopes():
    rng = np.random.default_rng(1)
    g, h = np.r_[np.arange(20).repeat(8), 20:26], np.r_[np.arange(163) % 16, 16:19]
    x = rng.normal(size=166)
    y = rng.normal(size=26)[g] + x * rng.normal(size=26)[g] + rng.normal(size=19)[h]
    data = {"y": y + rng.normal(0, 0.1, 166), "x": x, "g": g, "h": h}
    fit = cr.Model("y ~ 1 + (x | g) + (1 | h)", data).fit(seed=1)
    names = "Intercept", "sd(1|g)", "sd(x|g)", "cor(1,x|g)", "sd(1|h)", "sigma"
    mu, a, b, cor, c, sigma = drawn(fit, *names)
    shared = h[160:] < 16
    mu = mu + shared * fit.posterior["r(1|h)"].values.reshape(-1, 19)[:, h[160:]]
    x = x[160:]
    variance = a**2 + 2 * cor * a * b * x + (b * x) ** 2 + ~shared * c**2 + sigma**2
    exact = harmonic(stats.norm.logpdf(data["y"][160:], mu, np.sqrt(variance)))
    result = cr.loo(fit)
    assert (result.influence_pareto_k[160:] < 0.7).all()
    np.testing.assert_allclose(result.elpd_i[160:], exact, atol=0.05)


@pytest.mark.filterwarnings("ignore::credibly.ModelWarning")  # of rows in the larger groups
def test_own_effects_on_the_mean_and_on_sigma():
    rng = np.random.default_rng(1)
    g = np.r_[np.arange(15).repeat(10), 15:21]
    y = rng.normal(rng.normal(size=21)[g], np.exp(rng.normal(-1, 0.5, 21))[g])
    model = cr.Model(["y ~ 1 + (1 | g)", "sigma ~ 1 + (1 | g)"], {"y": y, "g": g})
    fit = model.fit(seed=1, draws=500)
    mu, tau, low, spread = drawn(fit, "Intercept", "sd(1|g)", "sigma_Intercept", "sigma_sd(1|g)")
    nodes, weights = special.roots_hermitenorm(40)
    sds = np.hypot(tau, np.exp(low + spread * nodes))
    likelihood = stats.norm.pdf(y[150:, None, None], mu, sds) @ weights / weights.sum()
    found = cr.loo(fit, refits=0).elpd_i[150:]
    np.testing.assert_allclose(found, harmonic(np.log(likelihood.T)), atol=0.05)


def test_a_row_that_counts_twice_is_not_alone():
    data = meta_analysis(0.5, rows=8).assign(w=[2, 1] * 4)
    priors = {"Intercept": "normal(0, 1)", "sd": "normal(0.5, 0.0001)"}
    fit = cr.Model("y | se(se) + weights(w) ~ 1 + (1 | study)", data, priors=priors).fit(seed=1)
    rows = data.loc[data.index.repeat(data.w)]
    same = np.equal.outer(*[rows.study.to_numpy()] * 2)
    precision = np.linalg.inv(1 + 0.25 * same + np.diag(rows.se**2))
    sds = np.diag(precision) ** -0.5
    exact = stats.norm.logpdf(precision @ rows.y * sds**2, 0, sds)
    np.testing.assert_allclose(cr.loo(fit).elpd_i, np.bincount(rows.study, exact), atol=0.15)
