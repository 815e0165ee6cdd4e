import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import log_expit, logsumexp

import credibly as cr
from credibly.checks import bayes_factor

RNG = np.random.default_rng(5)
X, Z, NOISE = RNG.normal(3, 1, 60), RNG.normal(size=60), RNG.normal(size=60)
G = np.arange(10).repeat(6)
PRIORS = {"Intercept": "normal(0, 5)", "sigma": "exponential(1)", "slopes": "normal(0, 1)"}
SIGMAS = np.linspace(0.4, 4, 120)


def normal_evidence(y, covariance):
    """Quadrature over sigma, with all that is normal integrated into `covariance`."""
    values, vectors = np.linalg.eigh(covariance)
    sds = np.sqrt(values.clip(0) + SIGMAS[:, None] ** 2)
    return logsumexp(stats.norm.logpdf(y @ vectors, 0, sds).sum(axis=1) - SIGMAS)


def spread(*columns):
    return sum(np.outer(c - c.mean(), c - c.mean()) for c in columns)


def check(row, log_exact):
    assert row["bf10"] == pytest.approx(np.exp(log_exact), rel=0.1)
    assert abs(row["bf10"] - np.exp(log_exact)) < 5 * row["mcse"]


def test_normal_slopes_from_a_tenth_to_ten_million():
    exact = []
    for slope in (0.0, 0.4, 0.8, 1.3):
        y = slope * (X - 3) + 0.5 * Z + NOISE
        model = cr.Model("y ~ x + z", {"y": y, "x": X, "z": Z}, priors=PRIORS)
        table = cr.bayes_factor(model, "x", ["normal(0, 0.3)", "normal(0, 3)"], seed=1)
        null = 25 + spread(Z)
        for sd, (_, row) in zip((0.3, 3), table.iterrows(), strict=True):
            exact.append(normal_evidence(y, null + sd**2 * spread(X)) - normal_evidence(y, null))
            check(row, exact[-1])
    assert min(exact) < np.log(0.1)
    assert max(exact) > np.log(1e7)


@pytest.mark.parametrize("slope", [0, 1.5, 4])
@pytest.mark.parametrize(
    ("text", "prior"), [("cauchy(0, 1)", stats.cauchy()), ("exponential(1)", stats.expon())]
)
def test_logistic_slopes_under_other_priors(slope, text, prior):
    y = slope * (X - 3) + 1.6 * NOISE > 0
    a, b = np.linspace(-4, 4, 81), np.arange(-4, 16, 0.02) + 0.01

    def integral(slopes):
        eta = a[:, None, None] + slopes[:, None] * (X - X.mean())
        return logsumexp(log_expit(eta * (2 * y - 1)).sum(axis=2) - a[:, None] ** 2 / 2, axis=0)

    exact = logsumexp(integral(b) + prior.logpdf(b), b=0.02) - integral(np.zeros(1))[0]
    model = cr.Model("y ~ x", {"y": y, "x": X}, "bernoulli", {"Intercept": "normal(0, 1)"})
    check(cr.bayes_factor(model, "x", text, seed=1).iloc[0], exact)


def test_a_second_try_adds_to_the_first(monkeypatch):
    y = 0.5 * (X - 3) + NOISE
    model = cr.Model("y ~ x", {"y": y, "x": X}, priors=PRIORS)
    first = cr.bayes_factor(model, "x", seed=1).iloc[0]
    monkeypatch.setattr(bayes_factor, "PRECISION", 1e-9)
    both = cr.bayes_factor(model, "x", seed=1).iloc[0]
    check(both, normal_evidence(y, 25 + spread(X)) - normal_evidence(y, np.full((60, 60), 25)))
    assert both["mcse"] < 0.7 * first["mcse"]


def test_a_whole_factor_one_level_and_the_intercept():
    f = pd.Series([*"abc"] * 20)
    b, c = (f == "b").to_numpy(float), (f == "c").to_numpy(float)
    y = 0.8 * b + NOISE
    model = cr.Model("y ~ f", {"y": y, "f": f}, priors=PRIORS)
    full = normal_evidence(y, 25 + spread(b, c))
    nulls = {"f": np.full((60, 60), 25.0), "f[b]": 25 + spread(c), "Intercept": spread(b, c)}
    for term, null in nulls.items():
        check(cr.bayes_factor(model, term, seed=1).iloc[0], full - normal_evidence(y, null))


def test_a_slope_and_a_scale_in_a_mixed_model():
    y = 0.3 * X + 0.6 * np.sin(2 * G) + NOISE
    priors = PRIORS | {"sd": "exponential(1)"}
    model = cr.Model("y ~ x + (1 | g)", {"y": y, "x": X, "g": G}, priors=priors)

    def over_scales(fixed):
        scales = np.arange(0.01, 4, 0.02)
        logs = [normal_evidence(y, fixed + s**2 * np.equal.outer(G, G)) - s for s in scales]
        return logsumexp(logs, b=0.02)

    full = over_scales(25 + spread(X))
    check(cr.bayes_factor(model, "x", seed=1).iloc[0], full - over_scales(25))
    check(
        cr.bayes_factor(model, "sd(1|g)", seed=1).iloc[0], full - normal_evidence(y, 25 + spread(X))
    )


def test_flat_and_default_priors():
    model = cr.Model("y ~ x", {"y": NOISE, "x": X})
    with pytest.raises(cr.ModelError, match="flat prior"):
        cr.bayes_factor(model, "x", ["normal(0, 1)", "flat"])
    with pytest.warns(cr.ModelWarning, match="default prior"):
        cr.bayes_factor(model, "x", seed=1)
    with pytest.raises(cr.ModelError, match="Did you mean 'x'"):
        cr.bayes_factor(model, "xx")


def test_a_smooth_is_tested_whole():
    """A parabola has no linear part, so only its bends can give evidence."""
    data = {"y": (X - 3) ** 2 + NOISE, "x": X}
    model = cr.Model("y ~ s(x, k=5)", data, priors=PRIORS | {"sd": "exponential(1)"})
    own = model.rows.matrices[""]
    line, bends = spread(own.X[:, 1]), own.arrays[0].Z @ own.arrays[0].Z.T
    scales = np.arange(0.025, 15, 0.05)
    logs = [normal_evidence(data["y"], 25 + line + s**2 * bends) - s for s in scales]
    exact = logsumexp(logs, b=0.05) - normal_evidence(data["y"], np.full((60, 60), 25.0))
    check(
        cr.bayes_factor(model, model.spec.design.predictors[""].fixed[1].name, seed=1).iloc[0],
        exact,
    )


def test_a_term_may_be_spelt_as_in_the_formula():
    model = cr.Model("y ~ factor(g)", {"y": NOISE, "g": G % 3}, priors=PRIORS)
    written, named = (cr.bayes_factor(model, term, seed=1) for term in ("factor(g)", "g"))
    assert written.equals(named)


def test_the_evidence_for_varying_slopes_does_not_depend_on_the_column_s_origin():
    y, priors = NOISE + np.sin(G) + Z * np.cos(G), {"sd(x|g)": "exponential(1)"}
    columns = Z - Z.mean(), Z + 2000
    models = (cr.Model("y ~ x + (x | g)", {"y": y, "x": x, "g": G}) for x in columns)
    tables = [cr.bayes_factor(m.with_priors(priors), "sd(x|g)", seed=1) for m in models]
    near, far = (table.iloc[0] for table in tables)
    assert abs(near["bf10"] - far["bf10"]) < 4 * np.hypot(near["mcse"], far["mcse"])


def test_several_terms_at_once_and_two_fits_agree_with_quadrature():
    y = 0.3 * (X - 3) + 0.3 * Z + NOISE
    data = {"y": y, "x": X, "z": Z, "t": np.exp(y)}
    exact = normal_evidence(y, 25 + spread(X, Z)) - normal_evidence(y, 25 + np.zeros((60, 60)))
    both = cr.Model("y ~ x + z", data, priors=PRIORS)
    check(cr.bayes_factor(both, ["x", "z"], seed=1).iloc[0], exact)
    plain = {name: PRIORS[name] for name in ("Intercept", "sigma")}
    null = cr.Model("y ~ 1", data, priors=plain)
    check(cr.bayes_factor(both.fit(seed=1), null.fit(seed=1), seed=1).iloc[0], exact)
    # The same models of another column, on two scales.
    logged = cr.Model("log(t) ~ x + z", data, priors=PRIORS)
    check(
        cr.bayes_factor(logged, cr.Model("t ~ 1", data, "lognormal", plain), seed=1).iloc[0], exact
    )
    with pytest.raises(cr.ModelError, match="different outcomes"):
        cr.bayes_factor(logged, null)
    with pytest.warns(cr.ModelWarning, match="default prior on 'x' is wide"):
        cr.bayes_factor(cr.Model("y ~ x", data), cr.Model("y ~ 1", data), seed=1)


def test_families_are_compared_with_all_their_constants():
    y = np.repeat([0, 1, 2], [9, 4, 17])
    a, b = np.meshgrid(*[np.linspace(-5, 5, 401)] * 2)
    prior = stats.norm.logpdf(a) + stats.norm.logpdf(b)
    unordered = 4 * a + 17 * b - 30 * logsumexp([0 * a, a, b], axis=0)
    low, high = np.exp(log_expit([a, b]))[:, a < b]
    ordered = 9 * np.log(low) + 4 * np.log(high - low) + 17 * np.log1p(-high) + np.log(2)
    exact = logsumexp(ordered + prior[a < b]) - logsumexp(unordered + prior)
    families = "cumulative", "categorical"
    models = (cr.Model("y ~ 1", {"y": y}, own, {"Intercept": "normal(0, 1)"}) for own in families)
    check(cr.bayes_factor(*models, seed=1).iloc[0], exact)


@pytest.mark.parametrize(("right", "term"), [("x", "cor(1,x|g)"), ("z + x", "cor(z,x|g)")])
def test_a_correlation_agrees_with_the_average_likelihood_over_its_prior(right, term):
    rng = np.random.default_rng(1)
    columns = np.column_stack([np.ones(6), *rng.normal(size=(len(right.split("+")), 6))])
    width = columns.shape[1]
    effects = rng.multivariate_normal(np.zeros(width), 0.3 * np.eye(width) + 0.7, 14)
    sds = np.array([1, 2, 0.5])[:width]
    y = effects * sds @ columns.T + rng.normal(size=(14, 6))
    data = {"y": y.ravel(), "g": np.arange(14).repeat(6), "se": 1}
    data |= {"x": np.tile(columns[:, -1], 14), "z": np.tile(columns[:, 1], 14)}
    labels = ["1", *right.split(" + ")]
    priors = {
        f"sd({k}|g)": f"lognormal({np.log(sd)}, 0.01)" for k, sd in zip(labels, sds, strict=True)
    }
    model = cr.Model(f"y | se(se) ~ 0 + ({right} | g)", data, priors=priors)

    # Under lkj(2), a matrix's density is in proportion to its determinant.
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 41)] * (width * (width - 1) // 2)), axis=-1)
    grid, (upper, lower) = grid.reshape(-1, grid.shape[-1]), np.triu_indices(width, 1)
    matrices = np.tile(np.eye(width), (len(grid), 1, 1))
    matrices[:, upper, lower] = matrices[:, lower, upper] = grid
    matrices = matrices[np.linalg.eigvalsh(matrices)[:, 0] > 1e-9]
    covariance = columns * sds @ matrices @ (columns * sds).T + np.eye(6)
    squares = np.einsum("mij,ij->m", np.linalg.inv(covariance), y.T @ y)
    logs, prior = -7 * np.linalg.slogdet(covariance)[1] - squares / 2, np.linalg.det(matrices)
    null = prior * (abs(matrices[:, -1, -2]) < 1e-9)
    exact = logsumexp(logs, b=prior / prior.sum()) - logsumexp(logs, b=null / null.sum())
    check(cr.bayes_factor(model, term, "lkj(2)", seed=1).iloc[0], exact)


def test_two_outcomes_correlation_agrees_with_quadrature():
    y, z = NOISE, 0.4 * NOISE + 0.9 * Z
    priors = {f"{k}_sigma": "lognormal(0, 0.001)" for k in "yz"}
    priors |= {f"{k}_Intercept": "normal(0, 0.001)" for k in "yz"}
    model = cr.Model("mvbind(y, z) ~ 1", {"y": y, "z": z}, priors=priors)
    r = np.linspace(-0.995, 0.995, 200)[:, None]
    gain = stats.norm.logpdf(z, r * y, np.sqrt(1 - r**2)) - stats.norm.logpdf(z)
    exact = logsumexp(gain.sum(axis=1), b=1 / 200)
    check(cr.bayes_factor(model, "rescor(y,z)", "lkj(1)", seed=1).iloc[0], exact)


def test_a_correlation_held_at_zero_is_the_model_without_it():
    data = {"y": NOISE + 0.5 * np.roll(NOISE, 1), "t": np.arange(60)}
    priors = {"Intercept": "normal(0, 1)", "sigma": "exponential(1)"}
    model = cr.Model("y ~ ar(t)", data, priors=priors | {"ar": "uniform(-1, 1)"})
    exact = cr.bayes_factor(model, cr.Model("y ~ 1", data, priors=priors), seed=1)["log_bf10"]
    check(cr.bayes_factor(model, "ar[1]", seed=1).iloc[0], exact.item())
