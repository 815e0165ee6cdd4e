"""Normal models without groups, against brute force."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from scipy import integrate, special, stats

import credibly as cr
from credibly.averaging import all_subsets

FORMULA = "y ~ a + b + c + f + a:f + a:c"
NEEDS = {"a:f": {"a", "f"}, "a:c": {"a", "c"}}


def design(seed, n=60, gap=1.0):
    rng = np.random.default_rng(seed)
    a, c, f = rng.normal(3, 1, n), rng.normal(size=n), rng.permutation(n) % 3
    y = 5 + 0.5 * a + 0.4 * (f == 1) * a + 0.2 * c + rng.normal(size=n)
    data = pd.DataFrame({"y": y, "a": a, "b": a + gap * rng.normal(size=n), "c": c})
    dummies = np.eye(3)[f, 1:]
    columns = {name: data[[name]].to_numpy() for name in "abc"}
    columns |= {"f": dummies, "a:f": dummies * a[:, None], "a:c": np.c_[a * c]}
    return data.assign(f=np.array(["p", "q", "r"])[f]), columns


def subsets(names, always=(), cap=99):
    for bits in product([0, 1], repeat=len(names)):
        chosen = {name for name, bit in zip(names, bits, strict=True) if bit}
        nested = all(NEEDS.get(name, set()) <= chosen for name in chosen)
        if nested and set(always) <= chosen and len(chosen) - len(always) <= cap:
            yield tuple(name for name in names if name in chosen)


def brute_force(y, columns, always=(), cap=99, log_prior=lambda terms: 0):
    """Each model's BIC, probability, and the first two moments of its t posterior."""
    n, found = len(y), {}
    owners = np.array(["1", *(name for name, own in columns.items() for _ in own.T)])
    whole = np.column_stack([np.ones(n), *columns.values()])
    for terms in subsets(list(columns), always, cap):
        used = np.isin(owners, ["1", *terms])
        X, k = whole[:, used], used.sum()
        if k < n and np.linalg.matrix_rank(X) == k:
            inverse, moments = np.linalg.pinv(X), np.zeros((2, len(owners)))
            beta = inverse @ y
            rss = np.square(y - X @ beta).sum()
            variance = rss / max(n - k - 2, 1e-9) * np.square(inverse).sum(axis=1)
            moments[:, used] = beta, beta**2 + variance
            bic = n * (np.log(2 * np.pi * rss / n) + 1) + (k + 1) * np.log(n)
            found[terms] = bic, 1 - rss / y.var() / n, moments
    table = pd.DataFrame(found.values(), columns=["bic", "r2", "moments"]).assign(terms=list(found))
    table["probability"] = special.softmax(-table["bic"] / 2 + table["terms"].map(log_prior))
    return table.sort_values("probability", ascending=False)


def inclusion(table, names):
    return [table["probability"] @ [name in terms for terms in table["terms"]] for name in names]


@settings(max_examples=20)
@given(
    seed=st.integers(0, 1000),
    gap=st.sampled_from([1, 1e-2, 1e-5]),
    always=st.sampled_from([(), ("b",), ("f",), ("a", "c", "a:c")]),
    cap=st.sampled_from([0, 2, 99]),
    by_tree=st.booleans(),
)
def test_random_designs(seed, gap, always, cap, by_tree):
    data, columns = design(seed, gap=gap)
    free = len(columns) - len(always)

    def log_prior(terms):
        size = len(terms) - len(always)
        return stats.betabinom.logpmf(size, free, 1, 2) - np.log(special.comb(free, size))

    expected = brute_force(data["y"].to_numpy(), columns, always, cap, log_prior)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(all_subsets, "MOST_TERMS", 36 if by_tree else -1)
        patch.setattr(all_subsets, "_NUMBERS", 32)
        options = {"always": always[-1:], "max_size": cap, "draws": 20, "seed": 1}
        idata = cr.average(cr.Model(FORMULA, data), "bic", "beta_binomial(1, 2)", **options)
    top = cr.top_models(idata, 100)
    assert idata.attrs["models"] == len(expected)
    assert list(top["terms"]) == list(expected["terms"])
    for column in ("probability", "bic", "r2"):
        assert top[column].to_numpy() == pytest.approx(expected[column].to_numpy(), abs=1e-7)
    assert idata["models"]["inclusion"].values == pytest.approx(inclusion(expected, columns))
    mean, square = (expected["probability"] * expected["moments"]).sum()
    exact = idata["inclusion"].to_dataset().drop_sel(label="sigma")
    assert exact["mean"].values == pytest.approx(mean, rel=1e-6)
    assert exact["sd"].values == pytest.approx(np.sqrt(square - mean**2), rel=1e-6)


@pytest.mark.parametrize("evidence", ["bic", "g", "hyper_g", "zellner_siow", "eb_local"])
def test_draws_follow_the_exact_mixture(evidence, monkeypatch):
    monkeypatch.setattr(all_subsets, "_NUMBERS", 32)
    idata = cr.average(cr.Model(FORMULA, design(1, 25)[0]), evidence, draws=10_000, seed=1)
    exact = idata["inclusion"].to_dataset()
    draws = np.hstack([v.values.reshape(40_000, -1) for v in idata["posterior"].values()])
    squares = np.square(draws - exact["mean"].values)
    for sample, name, power in [
        (draws, "mean", 1),
        (squares, "sd", 2),
        (draws != 0, "probability", 1),
    ]:
        gap = np.abs(sample.mean(axis=0) - exact[name].values ** power)
        assert (gap <= 4.5 * sample.std(axis=0) / 200 + 1e-9).all()


@pytest.mark.parametrize(("n", "slope"), [(12, 1.0), (12, 1e4), (200_000, 0.008)])
def test_zellner_siow_against_adaptive_quadrature(n, slope):
    rng = np.random.default_rng(0)
    x = rng.normal(size=n)
    y = slope * x + rng.normal(size=n)
    rss = 1 - np.corrcoef(x, y)[0, 1] ** 2

    def integrand(t):
        g = np.exp(t)
        log = (n - 2) / 2 * np.log1p(g) - (n - 1) / 2 * np.log1p(g * rss)
        return np.exp(log + t + stats.invgamma.logpdf(g, 0.5, scale=n / 2))

    factor = integrate.quad(integrand, -5, 60, points=range(40), limit=200)[0]
    top = cr.top_models(cr.average(cr.Model("y ~ x", {"x": x, "y": y}), "zellner_siow", draws=5))
    probability = dict(zip(top["terms"], top["probability"], strict=True))
    assert probability["x",] / probability[()] == pytest.approx(factor, rel=1e-4)


def test_more_predictors_than_rows():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(7, 10)), columns=[*"yabcdeghij"])
    columns = {name: data[[name]].to_numpy() for name in data.columns[1:]}
    expected = brute_force(data["y"].to_numpy(), columns)
    with pytest.warns(cr.ModelWarning, match="fit noise"):
        idata = cr.average(cr.Model("y ~ .", data), seed=1)
    assert idata.attrs["unidentified"] == 2**9 - len(expected) == 130
    assert idata["models"]["inclusion"].values == pytest.approx(inclusion(expected, columns))
    assert np.isfinite(cr.summary(idata)[["lower", "upper"]]).all(axis=None)


def test_a_probability_for_each_term():
    data, columns = design(2)
    odds = {"b": special.logit(0.9), "a:f": special.logit(0.1)}
    expected = brute_force(
        data["y"].to_numpy(), columns, log_prior=lambda terms: sum(odds.get(t, 0) for t in terms)
    )
    idata = cr.average(cr.Model(FORMULA, data), model_prior={"b": 0.9, "f : a": 0.1})
    assert idata["models"]["inclusion"].values == pytest.approx(inclusion(expected, columns))


def exact(formula, data, **options):
    idata = cr.average(cr.Model(formula, data, **options), draws=5)
    return idata["models"]["inclusion"].values


def test_equivalent_models_have_one_answer():
    data = design(3)[0].assign(w=np.arange(60) % 3, positive=lambda d: np.exp(d["y"]))
    plain = exact("y ~ a + b + c", data)
    assert exact("positive ~ a + b + c", data, family="lognormal") == pytest.approx(plain)
    assert exact("y ~ I(a + 1e7) + I(b / 1e9) + c", data) == pytest.approx(plain, abs=1e-6)
    repeated = exact("y ~ a + b + c", data.loc[data.index.repeat(data["w"])])
    assert exact("y | weights(w) ~ a + b + c", data) == pytest.approx(repeated)
    assert exact("y ~ a + b + offset(c)", data) == pytest.approx(exact("I(y - c) ~ a + b", data))
    forced = cr.average(cr.Model("y ~ f + b + c", data), always="f")["models"]["inclusion"].values
    assert exact("y ~ 0 + f + b + c", data) == pytest.approx(forced[1:])


def test_a_term_needs_the_one_that_its_coding_leans_on():
    data = design(3)[0].assign(g=np.array(["u", "v"])[np.arange(60) % 2])
    top = cr.top_models(cr.average(cr.Model("y ~ a:f + a:g", data)))
    assert set(top["terms"]) == {(), ("a:f",), ("a:f", "a:g")}


def test_many_terms_with_a_cap_are_enumerated():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(50, 80))).add_prefix("x")
    data["y"] = data["x3"] - data["x77"] + 0.3 * rng.normal(size=50)
    idata = cr.average(cr.Model("y ~ .", data), max_size=2, draws=50)
    assert (idata.attrs["search"], idata.attrs["models"]) == ("enumeration", 1 + 80 + 80 * 79 // 2)
    assert cr.top_models(idata)["terms"][0] == ("x3", "x77")


@pytest.mark.parametrize(
    "options",
    [
        {"evidence": "bic", "always": "c", "model_prior": "bernoulli(0.3)"},
        {"evidence": "g", "max_size": 3, "model_prior": "beta_binomial(1, 1)"},
        {"evidence": "hyper_g"},
        {"evidence": "eb_local"},
    ],
)
def test_search_agrees_with_enumeration(options):
    model = cr.Model(FORMULA + " + b:f", design(4, gap=0.1)[0])
    whole, searched = (cr.average(model, search=s, seed=1, **options) for s in ("auto", "mcmc"))
    assert searched.attrs["search"] == "mcmc"
    assert searched.attrs["r_hat"] < 1.01
    gap = np.abs(searched["models"]["inclusion"] - whole["models"]["inclusion"])
    assert (gap <= 5 * searched["models"]["error"] + 1e-6).all()
    ours, theirs = cr.top_models(searched, 3), cr.top_models(whole, 3)
    assert list(ours["terms"]) == list(theirs["terms"])
    assert ours["probability"].to_numpy() == pytest.approx(theirs["probability"], abs=0.01)
    share = (searched["posterior"]["b"] != 0).mean()
    assert share == pytest.approx(whole["models"]["inclusion"].sel(term="b").item(), abs=0.05)


def test_two_searches_of_the_growth_data_agree(shared):
    model = cr.Model("y ~ .", shared.csv("datafls").drop(columns="country"))
    a, b = (cr.average(model, "g", g=41**2, seed=seed)["models"]["inclusion"] for seed in (1, 2))
    assert np.abs(a - b).max() < 0.01
