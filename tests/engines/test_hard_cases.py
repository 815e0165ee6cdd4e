"""Awkward posteriors against quadrature, written here from their definitions."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from arviz_stats.base import array_stats
from scipy import special, stats

import credibly as cr
from credibly.engines.evidence import evidence

pytestmark = pytest.mark.filterwarnings("ignore::credibly.ModelWarning", "ignore::RuntimeWarning")


def stretched(centre, scale, reach, count=401):
    """Points that are dense near a centre and reach far from it."""
    return centre + scale * np.sinh(np.linspace(-1, 1, count) * np.arcsinh(reach / scale))


def agree(model, methods, axes, log_density):
    """Compare the share of draws below each axis's quantiles, and the evidence, with the grid's."""
    (first, a), (second, b) = axes.items()
    height = log_density(a[:, None], b[None]) + np.log(np.outer(np.gradient(a), np.gradient(b)))
    total = special.logsumexp(height)
    mass = np.exp(height - total)
    for method in methods:
        posterior = model.fit(method, draws=2000, seed=1).posterior
        for name, points, marginal in [(first, a, mass.sum(axis=1)), (second, b, mass.sum(axis=0))]:
            for share in (0.05, 0.3, 0.7, 0.95):
                below = posterior[name].values < np.interp(
                    share, marginal.cumsum() - marginal / 2, points
                )
                effective = min(array_stats.ess(below * 1.0, method="mean"), 4000)
                assert effective > 400, (method, name)
                error = np.sqrt(share * (1 - share) / effective)
                assert abs(below.mean() - share) < 4 * error, (method, name, share)
    found = evidence(model.spec, model.rows, seed=1)
    assert found.log == pytest.approx(total, abs=4 * found.error + 0.005)


def grouped(groups, size, sd):
    rng = np.random.default_rng(groups)
    g = np.repeat(np.arange(groups), size)
    return pd.DataFrame({"g": g, "y": sd * rng.normal(size=groups)[g] + rng.normal(size=len(g))})


@pytest.mark.parametrize(
    ("groups", "size", "sd", "methods"),
    [
        (2, 50, 3, ["collapsed", "importance", "nuts"]),
        (3, 200, 2, ["collapsed", "importance", "nuts"]),
        (30, 8, 0, ["collapsed", "nuts"]),
        (20, 30, 300, ["collapsed", "nuts"]),
        (60, 1, 1, ["auto"]),
    ],
)
def test_few_groups_and_extreme_group_sds(groups, size, sd, methods):
    data = grouped(groups, size, sd)
    priors = {"Intercept": "normal(0, 5)", "sd": "cauchy(0, 2)", "sigma": "exponential(1)"}
    means = data.groupby("g").y.mean()
    within = np.square(data.y - means[data.g].to_numpy()).sum()

    def log_density(tau, sigma):  # the balanced analysis of variance: three independent sums
        between = sigma**2 + size * tau**2
        grand = between + len(data) * 25
        deviance = (len(data) - groups) * np.log(sigma**2) + within / sigma**2
        deviance = (
            deviance + (groups - 1) * np.log(between) + size * groups * means.var(ddof=0) / between
        )
        deviance += np.log(grand) + len(data) * (means.mean() ** 2 / grand + np.log(2 * np.pi))
        return stats.halfcauchy(0, 2).logpdf(tau) - sigma - deviance / 2

    axes = {"sd(1|g)": np.geomspace(1e-6, 1e4, 1500), "sigma": np.exp(stretched(0, 0.1, 12, 801))}
    agree(cr.Model("y ~ 1 + (1 | g)", data, priors=priors), methods, axes, log_density)


@pytest.mark.parametrize(
    ("prior", "distribution"),
    [
        ("normal(0, 1)", stats.norm(0, 1)),
        ("student_t(100, 0, 1)", stats.t(100)),
        ("student_t(200, 0, 1)", stats.t(200)),
        ("laplace(0, 0.12)", stats.laplace(0, 0.12)),
    ],
)
def test_a_mode_on_the_priors_side_is_found(prior, distribution):
    y = 17 + np.random.default_rng(0).normal(size=50)
    model = cr.Model("y ~ 1", {"y": y}, priors={"Intercept": prior, "sigma": "cauchy(0, 5)"})

    def log_density(mu, sigma):
        fit = -50 * (np.log(2 * np.pi * sigma**2) + (y.var() + (y.mean() - mu) ** 2) / sigma**2) / 2
        return fit + distribution.logpdf(mu) + stats.halfcauchy(0, 5).logpdf(sigma)

    axes = {"Intercept": np.linspace(-6, 20, 5201), "sigma": np.geomspace(0.4, 60, 400)}
    agree(model, ["collapsed", "importance", "nuts"], axes, log_density)
    with pytest.warns(cr.ModelWarning, match="conflict"):
        model.fit(seed=1)


@pytest.mark.parametrize(
    ("prior", "distribution", "points"),
    [
        ("uniform(-1, 0)", stats.uniform(-1, 1), -np.geomspace(1, 1e-7, 2000)),
        ("cauchy(0, 0.01)", stats.cauchy(0, 0.01), stretched(0, 0.005, 3, 1001)),
        ("gamma(0.5, 2)", stats.gamma(0.5, scale=0.5), np.geomspace(1e-12, 3, 2000)),
    ],
)
@pytest.mark.parametrize("origin", [0, 1e9])
def test_bounded_and_heavy_tailed_slopes_at_any_origin(prior, distribution, points, origin):
    rng = np.random.default_rng(5)
    x = np.round(rng.normal(size=40) * 1024) / 1024
    y = 0.5 * x + rng.normal(size=40)
    priors = {"Intercept": "flat", "x": prior, "sigma": "exponential(1)"}
    model = cr.Model("y ~ x", {"x": x + origin, "y": y}, priors=priors, center=False)

    def log_density(slope, sigma):  # with the flat intercept integrated out
        squares = 40 * np.var(y - slope * x, axis=1, keepdims=True)
        fit = -(39 * np.log(2 * np.pi * sigma**2) + np.log(40) + squares / sigma**2) / 2
        return fit + distribution.logpdf(slope) - sigma

    axes = {"x": points, "sigma": np.geomspace(0.4, 4, 300)}
    agree(model, ["auto"] if origin else ["auto", "nuts"], axes, log_density)


@pytest.mark.parametrize("events", [0, 2])
def test_rare_events(events):
    x = np.linspace(-2, 2, 2000)
    y = np.isin(np.arange(2000), [1500, 1990][:events])
    priors = {"Intercept": "normal(0, 5)", "x": "student_t(7, 0, 2)"}
    model = cr.Model("y ~ x", {"x": x, "y": y}, "bernoulli", priors, center=False)

    def log_density(a, b):
        fit = sum(
            event * (a + b * own) - np.logaddexp(0, a + b * own)
            for own, event in zip(x, y, strict=True)
        )
        return fit + stats.norm(0, 5).logpdf(a) + stats.t(7, 0, 2).logpdf(b)

    axes = {"Intercept": np.linspace(-32, -3, 130), "x": np.linspace(-12, 14, 130)}
    agree(model, ["importance", "nuts", "grid"], axes, log_density)


def test_heavy_tails_give_a_mode_at_each_cluster():
    y = np.repeat([-5.0, 5.0], 6) + np.tile(np.linspace(-0.4, 0.4, 6), 2) * np.repeat([1, 0.9], 6)
    family = cr.Family("lorentz", lambda mu, s: pm.Cauchy.dist(mu, s), priors={"s": "gamma(2, 1)"})
    model = cr.Model("y ~ 1", {"y": y}, family, {"Intercept": "normal(0, 9)", "s": "gamma(9, 40)"})

    def log_density(mu, s):
        rows = sum(stats.cauchy.logpdf(value, mu, s) for value in y)
        return rows + stats.norm.logpdf(mu, 0, 9) + stats.gamma.logpdf(s, 9, scale=1 / 40)

    axes = {"Intercept": np.linspace(-9, 9, 1801), "s": np.linspace(0.01, 2, 400)}
    agree(model, ["auto", "nuts"], axes, log_density)
    with pytest.warns(cr.ModelWarning, match="2 separate modes"):
        model.fit(seed=1)


def test_a_mixture_has_both_of_its_labellings():
    def dist(mu, a, b):
        return pm.Mixture.dist(pt.ones(2) / 2, [pm.Normal.dist(mu, a), pm.Normal.dist(mu, b)])

    family = cr.Family("two widths", dist, priors=dict.fromkeys("ab", "lognormal(0, 1.5)"))
    y = np.random.default_rng(1).normal(size=200) * np.resize([0.2, 5], 200)
    posterior = cr.Model("y ~ 1", {"y": y}, family).fit(seed=1).posterior
    assert (posterior["a"] < posterior["b"]).mean() == pytest.approx(0.5, abs=4 * 0.5 / 1000**0.5)


def test_more_columns_than_rows():
    rng = np.random.default_rng(6)
    X, y = rng.normal(size=(15, 40)), rng.normal(size=15) * 3
    data = pd.DataFrame(X).add_prefix("x").assign(y=y)
    priors = {"slopes": "normal(0, 0.4)", "sigma": "gamma(4, 2)"}

    def log_density(slope, sigma):  # the other 39 slopes are part of the noise
        sizes, axes = np.linalg.eigh(0.16 * X[:, 1:] @ X[:, 1:].T)
        variances = sizes + sigma[..., None] ** 2
        squares = np.square((y - slope * X[:, 0]) @ axes)[:, None] / variances
        fit = -(np.log(2 * np.pi * variances) + squares).sum(axis=-1) / 2
        return fit + stats.norm(0, 0.4).logpdf(slope) + stats.gamma(4, scale=0.5).logpdf(sigma)

    axes = {"x0": np.linspace(-2.5, 2.5, 300), "sigma": np.geomspace(0.01, 15, 400)}
    agree(cr.Model("y ~ 0 + .", data, priors=priors), ["collapsed", "nuts"], axes, log_density)


def test_bridge_sampling_gives_the_evidence_of_many_binomial_groups():
    rng = np.random.default_rng(7)
    k = rng.binomial(12, special.expit(rng.normal(-0.5, 1, 60)))
    priors = {"Intercept": "normal(0, 1)", "sd": "exponential(1)"}
    model = cr.Model("k | trials(12) ~ 1 + (1 | g)", {"k": k, "g": range(60)}, "binomial", priors)
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)

    def log_density(mu, tau):
        p = special.expit(mu[..., None] + tau[..., None] * nodes)
        each = [
            count * np.log(stats.binom.pmf(own, 12, p) @ weights / weights.sum())
            for own, count in enumerate(np.bincount(k))
        ]
        return sum(each) + stats.norm.logpdf(mu) - tau

    axes = {"Intercept": np.linspace(-1.8, 0.8, 80), "sd(1|g)": np.linspace(0.2, 2.2, 80)}
    agree(model, ["auto"], axes, log_density)


def test_a_spike_against_a_wall_keeps_its_long_tail():
    y = 0.1 + np.exp(-3 + 5 * stats.norm.ppf((np.arange(60) + 0.5) / 60))
    priors = {"Intercept": "normal(-3, 0.001)", "ndt": "uniform(0, 0.3)"}
    drawn = cr.Model("y ~ 1", {"y": y}, "shifted_lognormal", priors).fit(seed=1).posterior["ndt"]
    gaps, sigma = np.geomspace(1e-13, 0.1, 600)[:, None], np.linspace(3, 8, 200)
    rows = sum(stats.lognorm.logpdf(value + gaps, sigma, scale=np.exp(-3)) for value in y - y[0])
    mass = special.softmax(rows - sigma + np.log(gaps)).sum(axis=1)
    below = (y[0] - drawn.values < np.interp(0.9, mass.cumsum(), gaps[:, 0])) * 1.0
    effective = array_stats.ess(below, method="mean")
    assert below.mean() == pytest.approx(0.9, abs=4 * np.sqrt(0.09 / effective) + 0.005)
