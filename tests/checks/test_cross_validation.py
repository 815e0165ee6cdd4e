import arviz_stats
import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from hypothesis import given, strategies as st
from scipy import stats
from scipy.special import logsumexp

import credibly as cr
from credibly.checks import one_left_out
from credibly.draws import psis
from credibly.posterior import leaving_out
from credibly.posterior.predictive import Predictive


@given(st.integers(0, 99), st.floats(0.05, 4), st.sampled_from([100, 1000]))
def test_smoothing_equals_arviz(seed, spread, draws):
    ll = -((np.random.default_rng(seed).normal(1, spread, (3, draws))) ** 2) / 2
    weights, k = array_stats.psislw(ll, r_eff=1)
    elpd, within, our_k = psis.leave_one_out(ll, psis.tail_length(draws, 1)).T
    np.testing.assert_allclose(elpd, logsumexp(weights + ll, axis=1), rtol=1e-7)
    np.testing.assert_allclose(within, logsumexp(ll, axis=1) - np.log(draws))
    np.testing.assert_allclose(our_k, k, atol=1e-6)


def test_constant_and_impossible_rows():
    ll = np.array([np.full(400, -2.0), np.r_[-np.inf, np.zeros(399)]])
    np.testing.assert_allclose(psis.leave_one_out(ll, 60)[:, ::2], [[-2, 0], [-np.inf, np.inf]])


def test_an_all_but_certain_outcome_is_no_bad_row():
    ll = -np.exp(np.random.default_rng(1).normal(-20, 4, (1, 4000)))
    assert array_stats.psislw(ll, r_eff=1)[1] > 0.7
    assert psis.leave_one_out(ll, 189)[0, 2] == psis.weights_without(ll, 189)[1] == 0


def held_out(y, covariance, folds):
    """Each row's log density given the other folds, when all are jointly normal."""
    found = np.empty(len(y))
    for row in range(len(y)):
        rest = folds != folds[row]
        gain = np.linalg.solve(covariance[np.ix_(rest, rest)], covariance[rest, row])
        sd = np.sqrt(covariance[row, row] - gain @ covariance[rest, row])
        found[row] = stats.norm.logpdf(y[row], gain @ y[rest], sd)
    return found


def test_a_row_with_a_bad_k_is_refitted():
    x = np.r_[np.linspace(-1, 1, 19), 40]
    y = np.r_[np.random.default_rng(1).normal(size=19), 9]
    priors = {"x": "normal(0, 1)"}
    fit = cr.Model("y | se(s) ~ 0 + x", {"x": x, "y": y, "s": 1.0}, priors=priors).fit(seed=1)
    result, exact = cr.loo(fit), held_out(y, np.outer(x, x) + np.eye(20), np.arange(20))
    assert result.influence_pareto_k[-1] > 0.7
    assert not result.warning
    np.testing.assert_allclose(result.elpd_i[:-1], exact[:-1], atol=0.01)
    assert result.elpd_i[-1] == pytest.approx(exact[-1], abs=0.25)  # 4 Monte Carlo errors
    with pytest.warns(cr.ModelWarning, match="1 of 20 rows"):
        assert cr.loo(fit, refits=0).warning


@pytest.fixture(scope="module")
def grouped():
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"g": np.arange(8).repeat(5), "s": 1.0, "arm": [*"ab"] * 20})
    data["y"] = rng.normal(size=8)[data.g] + rng.normal(size=40)
    priors = {"Intercept": "normal(0, 1)", "sd": "normal(1, 0.001)"}
    fit = cr.Model("y | se(s) ~ 1 + (1 | g)", data, priors=priors).fit(seed=1)
    return data, fit, 1 + np.equal.outer(*[data.g.to_numpy()] * 2) + np.eye(40)


@pytest.mark.parametrize("by", [None, "g"])
def test_kfold_matches_the_joint_normal(grouped, by):
    data, fit, covariance = grouped
    result = cr.kfold(fit, k=4, by=by)
    folds = result.elpd_i.fold.values
    assert np.bincount(folds).tolist() == [10] * 4
    assert (data.assign(fold=folds).groupby("g").fold.nunique() == 1).all() == bool(by)
    np.testing.assert_allclose(result.elpd_i, held_out(data.y.values, covariance, folds), atol=0.12)


def test_stratified_folds_are_balanced(grouped):
    data, fit, _ = grouped
    folds = cr.kfold(fit, k=4, stratify=data.arm).elpd_i.fold.values
    assert (pd.crosstab(folds, data.arm) == 5).all(axis=None)


@pytest.fixture(scope="module")
def kids():
    return cr.datasets.load("kidiq")


def test_compare_agrees_with_arviz_and_least_squares(kids):
    columns = {"iq": ["mom_iq"], "both": ["mom_iq", "mom_hs"], "school": ["mom_hs"]}
    fits = {k: cr.Model(f"kid_score ~ {'+'.join(v)}", kids).fit(seed=1) for k, v in columns.items()}
    table = cr.compare(fits)
    theirs = arviz_stats.compare(
        {k: cr.log_likelihood(v) for k, v in fits.items()}, round_to="none"
    )
    shared = ["elpd", "se", "p", "elpd_diff", "dse", "weight"]
    assert list(table.index) == list(theirs.index)
    np.testing.assert_allclose(table[shared], theirs[shared], atol=0.01)
    assert arviz_stats.compare({k: cr.loo(v) for k, v in fits.items()}).index[0] == "both"
    n, bic = len(kids), {}
    for name, own in columns.items():
        squares = np.linalg.lstsq(np.c_[np.ones(n), kids[own]], kids.kid_score)[1][0]
        bic[name] = n * np.log(squares) + len(own) * np.log(n)
    bic = pd.Series(bic)[table.index]
    np.testing.assert_allclose(table["bic_diff"], bic - bic.min(), atol=1e-5)


def test_a_logged_outcome_scores_as_the_lognormal(kids):
    logged = cr.Model("log(kid_score) ~ mom_iq", kids).fit(seed=1)
    lognormal = cr.Model("kid_score ~ mom_iq", kids, "lognormal").fit(seed=1)
    table = cr.compare({"log": logged, "lognormal": lognormal})
    assert table["elpd_diff"].abs().max() < 0.3
    assert table["bic_diff"].max() < 1e-4
    folded = cr.compare({"log": cr.kfold(logged, 3), "lognormal": cr.kfold(lognormal, 3)})
    assert folded["elpd_diff"].abs().max() < 0.5


def test_what_cannot_be_compared(kids, grouped):
    def fit(data=kids, family="normal"):
        return cr.Model("kid_score ~ mom_iq", data, family).fit(draws=100, seed=1)

    for other, message in [
        (fit(kids[1:]), "different rows"),
        (fit(kids[::-1]), "same order"),
        (fit(family="poisson"), "density"),
    ]:
        with pytest.raises(cr.ModelError, match=message):
            cr.compare({"a": fit(), "b": other})
    with pytest.raises(cr.ModelError, match="new groups"):
        cr.compare({"a": grouped[1], "b": cr.kfold(grouped[1], 2, by="g")})


def test_a_mass_at_zero_is_not_compared_with_a_density():
    rng = np.random.default_rng(1)
    data = {"y": rng.gamma(2, 1, 100) * (rng.random(100) > 0.3)}
    hurdle, other, plain, logged = (
        cr.Model(f"{left} ~ 1", data, family).fit(seed=1)
        for left, family in [
            ("y", "hurdle_gamma"),
            ("y", "hurdle_lognormal"),
            ("y", "normal"),
            ("log1p(y)", "normal"),
        ]
    )
    in_grams = cr.Model("I(1000 * y) ~ 1", data, "hurdle_gamma").fit(seed=1)
    table = cr.compare({"a": hurdle, "b": other, "grams": in_grams})
    assert table.loc["grams", "elpd"] == pytest.approx(table.loc["a", "elpd"], abs=0.3)
    for pair in [(hurdle, plain), (hurdle, logged), (cr.loo(hurdle), cr.kfold(plain, 2))]:
        with pytest.raises(cr.ModelError, match="mass at zero"):
            cr.compare(dict(enumerate(pair)))


@pytest.mark.parametrize("other", ["cens(-c)", "cens(2 * c, y + 1)", "cens(0 * c)"])
def test_rows_must_be_censored_alike(other):
    y = np.random.default_rng(1).poisson(5, 40)
    data = {"y": y, "c": np.arange(40) % 4 // 3}
    lefts = ["cens(2 * c, y + 3)", "cens(c)", other]
    *fits, odd = (cr.Model(f"y | {left} ~ 1", data, "poisson").fit(seed=1) for left in lefts)
    for fit in fits:
        with pytest.raises(cr.ModelError, match="cens"):
            cr.compare({"a": fit, "b": odd})


def test_hundreds_of_bad_rows_are_told_of_without_a_refit():
    rng, g = np.random.default_rng(1), np.arange(300).repeat(2)
    data = {"y": rng.normal(size=300)[g], "s": np.tile([0.01, 1], 300), "g": g}
    fit = cr.Model("y | se(s) ~ 1 + (1 | g)", data).fit(seed=1, draws=250)
    with pytest.warns(cr.ModelWarning, match=r"for [23]\d\d of 600 rows.*kfold"):
        result = cr.loo(fit)
    assert (result.pareto_k == result.influence_pareto_k).all()


def test_kfold_warns_of_a_score_that_no_bridge_settled(monkeypatch):
    y = np.append(1000, np.random.default_rng(1).normal(size=24))
    fit = cr.Model("y ~ 1", {"y": y}).fit(seed=1)
    monkeypatch.setenv("CREDIBLY_CORES", "1")
    monkeypatch.setattr(one_left_out, "MOST_FITS", 1)
    with pytest.warns(cr.ModelWarning, match="unreliable for 1 of 25 rows"):
        result = cr.kfold(fit, 5)
    assert cr.compare({"a": result, "b": result})["bad_k"].tolist() == [1, 1]


def test_a_table_of_counts_scores_as_its_rows_written_out():
    """Under a flat prior, a held-out outcome's chance is Laplace's rule of succession."""
    table = pd.DataFrame({"y": [1, 0, 1], "w": [30, 70, 0]})
    priors = {"Intercept": "Logistic(mu=0, s=1)"}
    fit = cr.Model("y | weights(w) ~ 1", table, "bernoulli", priors).fit(seed=1)
    exact = np.log(np.array([30, 70]) / 101).repeat([30, 70])
    result = cr.loo(fit)
    assert result.elpd == pytest.approx(exact.sum(), abs=0.1)
    assert result.se == pytest.approx(10 * exact.std(ddof=1), rel=0.02)
    assert cr.kfold(fit, k=100).elpd == pytest.approx(exact.sum(), abs=0.1)
    vast = cr.Model("y | weights(w) ~ 1", table.assign(w=table.w * 10**6), "bernoulli").fit(seed=1)
    assert cr.loo(vast).p == pytest.approx(1, abs=0.1)
    with pytest.raises(cr.ModelError, match="too many"):
        cr.kfold(vast)


def test_tables_of_counts_compare_as_arviz_compares_their_rows():
    table = pd.DataFrame({"y": [1, 0, 1, 0], "x": [0, 0, 1, 1], "w": [20, 30, 32, 18]})
    rows = table.loc[table.index.repeat(table.w)].reset_index()
    counted, written = (
        {terms: cr.Model(f"{left} ~ {terms}", data, "bernoulli").fit(seed=1) for terms in "1x"}
        for left, data in [("y | weights(w)", table), ("y", rows)]
    )
    written = {name: cr.log_likelihood(fit) for name, fit in written.items()}
    theirs, shared = arviz_stats.compare(written, round_to="none"), ["elpd", "dse", "weight"]
    np.testing.assert_allclose(cr.compare(counted)[shared], theirs[shared], atol=0.1)


def test_a_refit_leaves_out_one_of_a_row_s_observations(monkeypatch):
    data = pd.DataFrame({"y": [0.3, -1, 2], "w": [2, 1, 3], "s": 1.0})
    priors = {"Intercept": "normal(0, 1)"}
    fit = cr.Model("y | se(s) + weights(w) ~ 1", data, priors=priors).fit(seed=1)
    monkeypatch.setattr(psis, "good_k", lambda draws: -np.inf)
    exact = held_out(data.y.repeat(data.w).values, 1 + np.eye(6), np.arange(6))
    with pytest.warns(cr.ModelWarning):
        np.testing.assert_allclose(cr.loo(fit).elpd_i / data.w, exact[[0, 2, 3]], atol=0.05)


def test_loo_under_censoring_and_truncation_is_quadrature_s():
    y = np.random.default_rng(1).normal(size=60)
    y, priors = y[y > -1], {"Intercept": "normal(0, 1)"}
    data = {"y": y.clip(max=0.2), "c": y > 0.2, "s": 1.0}
    fit = cr.Model("y | se(s) + cens(c) + trunc(lb=-1) ~ 1", data, priors=priors).fit(seed=1)
    mu = np.linspace(-4, 4, 801)[:, None]
    each = np.where(y > 0.2, stats.norm.logsf(0.2, mu), stats.norm.logpdf(y, mu))
    each -= stats.norm.logsf(-1, mu)
    joint = each.sum(axis=1, keepdims=True) + stats.norm.logpdf(mu)
    exact = logsumexp(joint) - logsumexp(joint - each, axis=0)
    np.testing.assert_allclose(cr.loo(fit).elpd_i, exact, atol=0.02)


def test_an_average_is_scored_but_not_refitted(kids):
    model = cr.Model("kid_score ~ mom_iq", kids)
    average = cr.average(model, seed=1)  # all its weight is on the full model
    table = cr.compare({"average": average, "fit": model.fit(seed=1)})
    assert table["elpd_diff"].abs().max() < 0.3
    assert table["bic"].isna().to_dict() == {"average": True, "fit": False}
    with pytest.raises(cr.ModelError, match="average"):
        cr.kfold(average)


@pytest.mark.parametrize("outlier", [8, 40, 1000])
def test_a_gross_outlier_is_scored_as_the_closed_form_says(outlier):
    y = np.append(outlier, np.random.default_rng(1).normal(size=24))
    priors = {"Intercept": "flat", "sigma": "flat"}
    fit = cr.Model("y ~ 1", {"y": y}, priors=priors).fit(seed=1)
    found = cr.loo(fit)
    # Under flat priors, n other rows predict a t distribution with n - 2 degrees of freedom.
    scale = np.sqrt(y[1:].var() * 24 / 22 * (1 + 1 / 24))
    exact = stats.t.logpdf(outlier, 22, y[1:].mean(), scale)
    assert float(found.elpd_i[0]) == pytest.approx(exact, abs=4 * 0.15)
    assert found.pareto_k[0] == 0
    assert float(cr.kfold(fit, k=25).elpd_i[0]) == pytest.approx(exact, abs=4 * 0.15)


def test_fewer_draws_for_many_rows_give_the_closed_form_scores(monkeypatch):
    monkeypatch.setattr("credibly.posterior.predictive.MOST_WORK", 1)
    y = np.append(np.random.default_rng(0).normal(size=299), 8)
    priors = {"Intercept": "normal(0, 100)", "sigma": "lognormal(0, 100)"}
    fit = cr.Model("y ~ 1", pd.DataFrame({"y": y}), priors=priors).fit(seed=1)
    others = np.array([np.delete(y, row) for row in range(300)])
    spread = others.std(axis=1, ddof=1) * np.sqrt(1 + 1 / 299)
    exact = stats.t.logpdf(y, 298, others.mean(axis=1), spread)
    np.testing.assert_allclose(cr.loo(fit).elpd_i[:-1], exact[:-1], atol=0.04)

    densities = stats.norm.logpdf(y[:, None], *(fit.posterior[k].values.ravel() for k in priors))
    scores, effective = leaving_out.log_densities(Predictive(fit), counted=True)
    assert effective[0] == pytest.approx(1000, rel=0.02)
    assert scores[-1] == pytest.approx(logsumexp(densities[-1]) - np.log(4000))
