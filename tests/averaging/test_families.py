"""Other families and groups, against likelihoods written with SciPy."""

from itertools import compress, product

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import optimize, special, stats

import credibly as cr
from credibly.averaging import bic, search

N = 120


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(1)
    a, b, g = rng.normal(size=N), rng.normal(size=N), np.arange(N) % 12
    eta = 0.5 * a + 0.15 * b
    columns = {
        "real": eta + rng.standard_t(3, N),
        "binary": rng.binomial(1, special.expit(eta)),
        "count": rng.negative_binomial(2, 2 / (2 + np.exp(1 + eta))),
        "of5": rng.binomial(5, special.expit(eta)),
        "rating": np.digitize(eta + rng.logistic(size=N), [-1, 1]),
        "grouped": eta + rng.normal(size=12)[g] + rng.normal(size=10)[np.arange(N) // 12],
    }
    columns["grouped"] += rng.normal(size=N)
    return pd.DataFrame({"a": a, "b": b, "g": g, "h": np.arange(N) // 12, "n": 5, **columns})


def ordinal(y, eta, p):
    cuts = np.array([-np.inf, 0, np.exp(p[0]), np.inf])
    return np.log(special.expit(cuts[y + 1] - eta) - special.expit(cuts[y] - eta))


def negative_binomial(y, eta, p):
    return stats.nbinom.logpmf(y, np.exp(p[0]), special.expit(p[0] - eta))


gumbel = cr.Family(
    "averaged_gumbel", lambda mu, beta: pm.Gumbel.dist(mu, beta), priors={"beta": "exponential(1)"}
)
DENSITIES = {  # left side, family, further parameters, log density
    "probit": (
        "binary",
        cr.families.bernoulli("probit"),
        0,
        lambda y, e, p: stats.norm.logcdf((2 * y - 1) * e),
    ),
    "binomial": (
        "of5 | trials(n)",
        "binomial",
        0,
        lambda y, e, p: stats.binom.logpmf(y, 5, special.expit(e)),
    ),
    "poisson": ("count", "poisson", 0, lambda y, e, p: stats.poisson.logpmf(y, np.exp(e))),
    "negative_binomial": ("count", "negative_binomial", 1, negative_binomial),
    "student_t": (
        "real",
        "student_t",
        2,
        lambda y, e, p: stats.t.logpdf(y, np.exp(p[0]), e, np.exp(p[1])),
    ),
    "cumulative": ("rating", "cumulative", 1, ordinal),
    "custom": ("real", gumbel, 1, lambda y, e, p: stats.gumbel_r.logpdf(y, e, np.exp(p[0]))),
}


def highest(log_likelihood, size):
    return -optimize.minimize(lambda x: -log_likelihood(x), np.full(size, 0.1)).fun


@pytest.mark.parametrize("name", DENSITIES)
def test_each_subsets_bic(data, name):
    left, family, extra, density = DENSITIES[name]
    y, n, expected = data[left.split()[0]].to_numpy(), N * (5 if "trials" in left else 1), {}
    for bits in product([0, 1], repeat=2):
        terms = tuple(compress("ab", bits))
        X = np.column_stack([np.ones(N), data[list(terms)]])
        size = X.shape[1] + extra
        height = highest(lambda x, X=X: density(y, X @ x[extra:], x[:extra]).sum(), size)
        expected[terms] = size * np.log(n) - 2 * height
    model = cr.Model(f"{left} ~ a + b", data, family=family)
    idata = cr.average(model, seed=1)
    top = cr.top_models(idata)
    assert dict(zip(top["terms"], top["bic"], strict=True)) == pytest.approx(expected, abs=1e-4)
    assert top["probability"].to_numpy() == pytest.approx(special.softmax(-top["bic"] / 2))
    assert bic(model) == pytest.approx(expected["a", "b"], abs=1e-4)
    deviances = [expected[terms] - len(terms) * np.log(n) - expected[()] for terms in top["terms"]]
    assert top["r2"].to_numpy() == pytest.approx(-np.expm1(np.divide(deviances, n)), abs=1e-5)
    share = (idata["posterior"]["b"] != 0).mean()
    assert share == pytest.approx(cr.summary(idata).loc["b", "inclusion"], abs=4 * 0.5 / 63)
    assert np.isfinite(cr.predict(idata, data.head(), seed=1)[["lower", "upper"]]).all(axis=None)


def test_a_formula_for_sigma_stays_in_every_model(data):
    top = cr.top_models(cr.average(cr.Model(["real ~ a", "sigma ~ b"], data), draws=50, seed=1))
    y, a, b = data[["real", "a", "b"]].to_numpy().T
    height = highest(
        lambda x: stats.norm.logpdf(y, x[0] + x[1] * a, np.exp(x[2] + x[3] * b)).sum(), 4
    )
    assert top["bic"][list(top["terms"]).index(("a",))] == pytest.approx(4 * np.log(N) - 2 * height)


@pytest.mark.parametrize("left", ["grouped", "real"])  # the second has its sds at zero
def test_crossed_groups_against_the_dense_normal(data, left):
    same = [np.equal.outer(*[data[name].to_numpy()] * 2) for name in "gh"]

    def log_likelihood(x):
        covariance = np.exp(x[2]) * np.eye(N) + x[3] ** 2 * same[0] + x[4] ** 2 * same[1]
        residual = data[left].to_numpy() - x[0] - x[1] * data["a"].to_numpy()
        squares = residual @ np.linalg.solve(covariance, residual)
        return -(np.linalg.slogdet(2 * np.pi * covariance)[1] + squares) / 2

    expected = 5 * np.log(N) - 2 * highest(log_likelihood, 5)
    formula = f"{left} ~ a + (1|g) + (1|h)"
    assert bic(cr.Model(formula, data)) == pytest.approx(expected, abs=1e-3)


def test_published_mixed_models():
    """As lme4 prints them. It counts cbpp's 56 rows, where there are 842 trials."""
    sleep, cbpp = cr.datasets.load("sleepstudy"), cr.datasets.load("cbpp")
    formula = "Reaction ~ Days + (Days|Subject)"
    assert bic(cr.Model(formula, sleep)) == pytest.approx(1783.1, abs=0.05)
    herds = cr.Model("incidence | trials(size) ~ C(period) + (1|herd)", cbpp, family="binomial")
    assert bic(herds) == pytest.approx(184.1 + 5 * np.log(842), abs=0.06)
    # Laplace's method is exact for a normal outcome that does not look like one.
    hidden = cr.Family(
        "hidden_normal",
        lambda mu, sigma: pm.Normal.dist(mu, 2 * sigma),
        priors={"sigma": "exponential(0.05)"},
    )
    assert bic(cr.Model(formula, sleep, family=hidden)) == pytest.approx(1783.1, abs=0.05)


def test_groups_are_drawn_in_every_model(data):
    idata = cr.average(cr.Model("grouped ~ a + b + (1|g)", data), seed=1)
    best = cr.best_model(idata)
    posterior, alone = idata["posterior"], best.fit(seed=1)["posterior"]
    assert best.formula == "grouped ~ a + (1 | g)"
    for name in ("a", "sd(1|g)"):
        own = posterior[name].where((posterior["b"] == 0) & (posterior["a"] != 0))
        assert own.mean() == pytest.approx(alone[name].mean().item(), abs=0.12 * own.std().item())


def test_marginal_likelihood_against_the_closed_form(data):
    priors = {"Intercept": "normal(0, 2)", "a": "normal(1, 0.5)", "b": "normal(0, 0.2)"}
    model = cr.Model("real | se(s) ~ a + b", data.assign(s=1.5), priors=priors, center=False)
    expected = {}
    for bits in product([0, 1], repeat=2):
        X = np.column_stack([np.ones(N), data[["a", "b"]].to_numpy() * bits])
        covariance = 1.5**2 * np.eye(N) + X * [4, 0.25, 0.04] @ X.T
        density = stats.multivariate_normal.logpdf(data["real"], X[:, 1], covariance)
        expected[tuple(compress("ab", bits))] = density
    top = cr.top_models(cr.average(model, "marginal", seed=1))
    weights = special.softmax([expected[terms] for terms in top["terms"]])
    assert top["probability"].to_numpy() == pytest.approx(weights)


def test_separation_gives_finite_draws_and_a_warning(data):
    model = cr.Model("y ~ a + b", data.assign(y=data["a"] > 0), family="bernoulli")
    with pytest.warns(cr.ModelWarning, match="separation"):
        idata = cr.average(model, seed=1)
    # The likelihood's supremum is one with or without b, so only b's penalty tells them apart.
    table = cr.summary(idata)
    assert table.loc["b", "inclusion"] == pytest.approx(1 / (1 + np.sqrt(N)), abs=1e-4)
    alone = cr.Model("y ~ a", model.data, family="bernoulli")
    with pytest.warns(cr.ModelWarning, match="separation"):
        slopes = alone.fit(seed=1)["posterior"]["a"]
    assert (slopes < table.loc["a", "median"]).mean() == pytest.approx(0.5, abs=0.08)
    assert cr.best_model(idata, "predictive").formula == "y ~ a"


@pytest.fixture(scope="module")
def logistic():
    rng = np.random.default_rng(2)
    data = pd.DataFrame(rng.normal(size=(400, 7)), columns=[*"abcdefg"])
    y = rng.binomial(1, special.expit(data @ [2, 1.5, 0.25, 0.2, 0, 0, 0]))
    return cr.Model("y ~ . + c:d", data.assign(y=y), family="bernoulli")


def test_models_passed_over_are_negligible(logistic, monkeypatch):
    quick = cr.average(logistic, draws=5)
    monkeypatch.setattr("credibly.inference.likelihood.ascent.Maximiser.batch", 4)
    quicker = cr.average(logistic, draws=5)
    assert quicker["models"].sizes["model"] < quick["models"].sizes["model"]
    assert quicker.attrs["models"] == quick.attrs["models"] == 160
    expected = quick["inclusion"]["probability"].values
    assert quicker["inclusion"]["probability"].values == pytest.approx(expected, rel=1e-6)


def test_search_agrees_with_enumeration(logistic):
    whole, searched = (cr.average(logistic, search=s, seed=1)["models"] for s in ("auto", "mcmc"))
    assert searched["error"].max() <= 0.01
    gap = np.abs(searched["inclusion"] - whole["inclusion"])
    assert (gap <= 4.5 * searched["error"] + 1e-3).all()


def test_stuck_chains_are_reported(logistic, monkeypatch):
    monkeypatch.setattr(search.Metropolis, "_proposals", lambda self: (self.masks, 1.0))
    with pytest.warns(cr.ModelWarning, match="did not converge"):
        cr.average(logistic, search="mcmc", draws=5, seed=1)


def test_an_updated_model_keeps_its_transforms_and_groups(data):
    ordered = data.sort_values(["g", "a"], ascending=False)
    first = cr.Model("grouped ~ scale(a) + b + (1|g)", ordered[:25]).fit(seed=1)
    whole = cr.update(first, ordered[25:], seed=1)
    idata = cr.average(cr.Model.from_fit(whole), always=["scale(a)", "b"], seed=1)
    ours, theirs = (cr.predict(own, data, kind="mean") for own in (idata, whole))
    # The priors differ a little. Relearning the scale or the groups' order moves rows by sds.
    assert (np.abs(ours["mean"] - theirs["mean"]) < 0.3 * theirs["sd"]).all()


def test_subsets_of_a_mixed_model_against_the_dense_normal(data):
    """Without `level` the groups' sd is large, and with it that sd is zero."""
    same, level = np.equal.outer(*[data["g"].to_numpy()] * 2), data["g"] % 4
    noise = data["real"] - data.groupby("g")["real"].transform("mean")
    rows, expected = data.assign(level=level, y=0.4 * level + noise), {}
    for bits in product([0, 1], repeat=2):
        terms = tuple(compress(["a", "level"], bits))
        X = np.column_stack([np.ones(N), rows[list(terms)]])

        def log_likelihood(x, X=X):
            covariance = np.exp(x[0]) * np.eye(N) + x[1] ** 2 * same
            residual = rows["y"].to_numpy() - X @ x[2:]
            squares = residual @ np.linalg.solve(covariance, residual)
            return -(np.linalg.slogdet(2 * np.pi * covariance)[1] + squares) / 2

        size = X.shape[1] + 2
        expected[terms] = size * np.log(N) - 2 * highest(log_likelihood, size)
    top = cr.top_models(cr.average(cr.Model("y ~ a + level + (1|g)", rows), draws=5, seed=1))
    assert dict(zip(top["terms"], top["bic"], strict=True)) == pytest.approx(expected, abs=1e-3)


def test_swaps_at_uneven_rates_keep_the_posterior(logistic):
    """At the cap on its size, a chain moves mostly by swaps."""
    options = {"max_size": 3, "model_prior": "bernoulli(0.99)", "seed": 1}
    whole, searched = (
        cr.average(logistic, search=s, **options)["models"] for s in ("auto", "mcmc")
    )
    gap = np.abs(searched["inclusion"] - whole["inclusion"])
    assert (gap <= 4.5 * searched["error"] + 1e-3).all()


def test_a_likelihood_without_a_maximum_has_no_bic():
    """In some small samples, a t distribution shrinks for ever about a few of the rows."""
    refused = 0
    for seed in range(6):
        rows = pd.DataFrame(np.random.default_rng(seed).standard_t(3, (9, 4)), columns=[*"abcy"])
        try:
            robust = bic(cr.Model("y ~ .", rows, family="student_t"))
        except cr.ModelError:
            refused += 1
            with pytest.raises(cr.ModelError, match="no maximum likelihood"):
                cr.average(cr.Model("y ~ .", rows, family="student_t"))
        else:
            assert robust > bic(cr.Model("y ~ .", rows)) - 4 * len(rows)
    assert refused


def test_a_maximum_at_the_edge_of_the_range_has_no_bic():
    rows = {"x": np.arange(10.0), "y": [0, 0, 0, 0, 0, 1, 3, 4, 7, 9]}  # the best rate at 0 is 0
    with pytest.raises(cr.ModelError, match="inside its parameters' range"):
        bic(cr.Model("y ~ x", rows, cr.families.poisson(link="identity")))
