"""`mo()`: its levels, its value, its prior and its fits."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from scipy import special, stats

import credibly as cr
from credibly.priors import parse
from tests.brms_cases import assert_agrees, model_of

WORDS = ["none", "some", "much", "all"]


def steps(rows=96):
    rng, rank = np.random.default_rng(0), np.arange(rows) % 4
    g = np.arange(rows) // 16
    y = np.array([0, 2, 2.2, 3])[rank] + rng.normal(size=6)[g] + rng.normal(0, 0.5, rows)
    word = pd.Categorical.from_codes(rank, WORDS, ordered=True)
    others = {"g": g, "x": rng.normal(size=rows), "f": rng.choice(["a", "b"], rows)}
    return pd.DataFrame({"y": y, "k": rank + 3, "word": word, "text": word.astype(str), **others})


def rise(shares, ranks):
    return shares.shape[1] * np.pad(shares.cumsum(axis=1), ((0, 0), (1, 0)))[:, ranks]


def test_a_fit_agrees_with_brms(shared):
    fit = model_of(shared, "esoph").fit(seed=1)
    assert fit.attrs["method"] == "importance"
    assert_agrees(shared, "esoph", fit)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.floats(0.3, 9), min_size=2, max_size=6))
def test_the_dirichlet_and_its_sticks_have_scipys_density(concentrations):
    prior = parse(f"dirichlet(c({', '.join(map(str, concentrations))}))")
    sticks = np.random.default_rng(0).uniform(0.1, 0.9, (1, len(concentrations) - 1))
    shares = prior.shares(sticks)
    expected = stats.dirichlet.logpdf(shares[0], concentrations)
    assert prior.logp(shares).sum() == pytest.approx(expected)
    separate = sum(own.logp(stick)[0] for own, stick in zip(prior.sticks, sticks.T, strict=True))
    assert separate - np.log(shares[0, :-1] / sticks[0]).sum() == pytest.approx(expected)


def test_the_value_in_products_and_in_groups():
    data = steps()
    model = cr.Model("y ~ 0 + mo(k) + mo(k):x + (0 + mo(k) | g)", data)
    values, ranks = model.spec.parameters.draw(5, np.random.default_rng(0)), data["k"] - 3
    slopes = values["mo(k)"][:, None] + values["r(mo(k)|g)"][:, data["g"]]
    expected = slopes * rise(values["simo(mo(k))"], ranks)
    expected += np.outer(values["mo(k):x"], data["x"]) * rise(values["simo(mo(k):x)"], ranks)
    np.testing.assert_allclose(model.spec.inputs(values, model.rows)["mu"], expected, atol=1e-10)


def test_a_product_with_a_factor_has_its_contrasts():
    labels = cr.Model("y ~ mo(word) * f", steps()).spec.parameters.labels
    assert {"f[b]", "mo(word)", "mo(word):f[b]", "simo(mo(word):f[b])[none|some]"} < {*labels}


def test_numbers_categories_and_listed_levels_give_one_answer_after_saving(tmp_path):
    means = []
    for term in ("mo(k)", "mo(word)", f"mo(C(text, levels={WORDS}))"):
        cr.save(cr.Model(f"y ~ {term}", steps()).fit(seed=1), tmp_path / "fit.nc")
        means.append(cr.predict(cr.load(tmp_path / "fit.nc"), steps()[2:4], kind="mean")["mean"])
    np.testing.assert_allclose(means[1:], [means[0]] * 2)


def test_a_fit_with_groups_has_the_posterior_and_evidence_of_a_grid():
    """Given the one free share and the sd, the rest is a normal linear model."""
    data = steps().query("k < 6")
    priors = {"Intercept": "normal(0, 3)", "slopes": "normal(0, 2)", "sd": "exponential(1)"}
    model = cr.Model("y ~ mo(k) + (1 | g)", data, cr.families.normal(sigma=0.5), priors)
    fit, same = model.fit("importance", seed=1), np.equal.outer(*[data["g"].to_numpy()] * 2)
    shares, sds = (np.arange(30) + 0.5) / 60 + 0.5, (np.arange(40) + 0.5) / 10

    def log_density(share, sd):
        column = 2 * np.array([0, share, 1])[data["k"] - 3]
        covariance = 9 + 4 * np.outer(column, column) + sd**2 * same + np.eye(len(data)) / 4
        root = stats.Covariance.from_cholesky(np.linalg.cholesky(covariance))
        return stats.multivariate_normal.logpdf(data["y"], cov=root) - sd

    logs = np.array([[log_density(share, sd) for sd in sds] for share in shares])
    assert fit.attrs["log_evidence"] == pytest.approx(
        special.logsumexp(logs) - np.log(600), abs=0.05
    )
    weights, summary = special.softmax(logs), cr.summary(fit)
    expected = {"simo(mo(k))[3|4]": shares @ weights.sum(1), "sd(1|g)": sds @ weights.sum(0)}
    for name, mean in expected.items():
        assert summary.loc[name, "mean"] == pytest.approx(mean, abs=summary.loc[name, "sd"] / 12)


def test_an_update_keeps_the_levels_and_may_add_one():
    fit = cr.Model("y ~ mo(k)", steps().query("k < 6")).fit(seed=1)
    with pytest.raises(cr.ModelError, match="from 3 to 5"):
        cr.predict(fit, {"k": 6})
    assert "simo(mo(k))[5|6]" in cr.summary(cr.update(fit, steps().query("k == 6"), seed=1)).index


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("mo(text)", "ordered Categorical"),
        ("mo(x)", "whole numbers"),
        ("mo(1000 * k)", "Too many levels"),
        ("mo(0 * k)", "two levels"),
        ("log1p(mo(k))", "cannot stand here"),
        ("(mo(k) | g)", r"Add mo\(k\)"),
        ("mo(k) + (mo(k):x | g)", "only by itself"),
        ("mo(k, id='a')", "brms's id="),
    ],
)
def test_mistakes_are_named(right, message):
    with pytest.raises(cr.ModelError, match=message):
        cr.Model(f"y ~ {right}", steps())
