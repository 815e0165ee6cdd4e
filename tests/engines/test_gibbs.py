"""The horseshoe with more columns than rows."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import credibly as cr
from credibly.draws.mixing import mixing


def table(rows, columns, slopes):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(rows, columns)) + 0.5 * rng.normal(size=(rows, 1))
    y = 1 + X[:, : len(slopes)] @ slopes + rng.normal(0, 0.7, rows)
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def test_draws_agree_with_the_priors_reweighed_by_the_likelihood():
    """Given the scales, the coefficients' moments and the likelihood are those of a normal."""
    rows, size, rng = (
        table(6, 9, [1.5, -1]).assign(w=[1, 2, 1, 0.5, 1, 1]),
        200_000,
        np.random.default_rng(2),
    )
    slopes = [f"x{j}" for j in range(9)]
    priors = {
        "Intercept": "normal(0.5, 2)",
        "x0": "student_t(4, 1, 0.7)",
        "slopes": "horseshoe(scale=0.3, slab=2, df=3)",
        "sigma": "gamma(4, 4)",
    }
    model = cr.Model(f"y | weights(w) ~ {'+'.join(slopes)}", rows, priors=priors, center=False)
    fit = model.fit(seed=1)
    assert fit.attrs["method"] == "gibbs"

    overall, sigma = np.abs(0.3 * rng.standard_cauchy((size, 1))), rng.gamma(4, 1 / 4, (size, 1))
    raw = overall * np.abs(rng.standard_t(3, (size, 8)))
    shrunk = model.spec.parameters.linears[0].shrinkage.units ** 2 / (raw**-2 + 1 / 4)
    variances = np.hstack([np.full((size, 1), 4), 0.49 * 4 / rng.chisquare(4, (size, 1)), shrunk])
    X, centres = np.c_[np.ones(6), rows[slopes]], np.r_[0.5, 1, np.zeros(8)]
    noise = sigma[..., None] ** 2 * np.diag(1 / rows["w"])
    inverse = np.linalg.inv(X * variances[:, None] @ X.T + noise)
    gaps = rows["y"].to_numpy() - X @ centres
    logs = (np.linalg.slogdet(inverse)[1] - inverse @ gaps @ gaps) / 2
    shares = special.softmax(logs - (rows["w"].sum() - 6) * np.log(sigma[:, 0]))
    means = centres + variances * (inverse @ gaps @ X)
    squares = means**2 + variances - variances**2 * (inverse @ X * X).sum(axis=1)
    scales = np.log(np.hstack([overall, sigma]))
    expected = shares @ np.hstack([means, scales, squares, scales**2])

    names = ["Intercept", *slopes, "sd(slopes)", "sigma"]
    draws = np.column_stack([fit["posterior"][name].values.ravel() for name in names])
    draws[:, -2:] = np.log(draws[:, -2:])
    draws = np.hstack([draws, draws**2])
    errors = draws.std(axis=0) * np.sqrt(1 / mixing(draws, 4)[:, 0] + shares @ shares)
    assert np.abs((draws.mean(axis=0) - expected) / errors).max() < 4


def test_a_few_large_slopes_are_found_among_many_with_no_warning(monkeypatch):
    model = cr.Model("y ~ .", table(30, 60, [2, -2, 1.5]), priors={"slopes": "horseshoe()"})
    fit = model.fit(draws=300, seed=1)
    means = cr.summary(fit).filter(regex=r"^x\d", axis=0)["mean"]
    assert not fit.attrs["warnings"]
    np.testing.assert_allclose(means, np.r_[2, -2, 1.5, np.zeros(57)], atol=0.5)
    monkeypatch.setenv("CREDIBLY_CORES", "1")
    assert model.fit(draws=300, seed=1)["posterior"].equals(fit["posterior"])


@pytest.mark.parametrize(
    ("formula", "family", "priors", "reason"),
    [
        ("y ~ .", "student_t", {}, "normal or log-normal"),
        ("y ~ . - g + (1 | g)", "normal", {}, "groups"),
        ("y ~ .", "normal", {"x0": "laplace(0, 1)"}, "neither a horseshoe, a normal nor a t"),
    ],
)
def test_it_declines_what_it_does_not_know(formula, family, priors, reason):
    rows = table(8, 9, [1]).assign(g=np.arange(8) % 3)
    with pytest.raises(cr.ModelError, match=f"{reason}.*'nuts'"):
        cr.Model(formula, rows, family, {"slopes": "horseshoe()"} | priors).fit("gibbs")
