"""Gaussian processes, against dense algebra on the exact covariance."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from scipy import stats
from scipy.spatial.distance import cdist

import credibly as cr
from credibly.inference.latent import costly
from tests.brms_cases import assert_agrees, model_of

KERNELS = {
    "exp_quad": lambda r: np.exp(-(r**2) / 2),
    "matern52": lambda r: (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r),
    "matern32": lambda r: (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r),
    "exponential": lambda r: np.exp(-r),
}


def pinned(value):
    return f"lognormal({np.log(value)}, 0.001)"


def places(n, columns, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.uniform(0, 10, (n, len(columns))), columns=list(columns))
    return data.assign(y=np.sin(data.sum(axis=1) / 1.5) + rng.normal(0, 0.3, n))


def test_mcycle_meets_its_reference(shared):
    fit = model_of(shared, "mcycle").fit(seed=1)
    assert fit.attrs["method"] == "collapsed"
    assert_agrees(shared, "mcycle", fit)


@pytest.mark.parametrize(
    ("columns", "kernel", "n"),
    [
        ("x", "exp_quad", 60),
        ("x", "matern32", 40),
        ("x", "matern52", 320),
        ("xz", "exponential", 40),
        ("xzw", "exp_quad", 40),
    ],
)
def test_predictions_within_and_beyond_the_data_are_the_exact_ones(columns, kernel, n):
    data, names = places(n, columns), ", ".join(columns)
    priors = {"sd": pinned(1.5), "lscale": pinned(2), "sigma": pinned(0.3)}
    model = cr.Model(f"y ~ 0 + gp({names}, cov='{kernel}')", data, priors=priors)
    fit = model.fit(draws=500, seed=1)
    new = pd.DataFrame({c: [data[c][0], 5, 10.3, 11, 12, 14, 60] for c in columns})
    X, N = data[list(columns)].to_numpy(), new.to_numpy()
    among, across, ahead = (
        2.25 * KERNELS[kernel](cdist(a, b) / 2) for a, b in [(X, X), (N, X), (N, N)]
    )
    weights = np.linalg.solve(among + 0.09 * np.eye(n), across.T).T
    mean, covariance = weights @ data.y, ahead - weights @ across.T
    drawn = cr.posterior_predictive(fit, new, "mean", seed=1).predictions["y"].values.reshape(-1, 7)
    sds = np.sqrt(np.diag(covariance))
    np.testing.assert_allclose((drawn.mean(axis=0) - mean) / sds, 0, atol=0.1)
    np.testing.assert_allclose(drawn.std(axis=0), sds, rtol=0.08)
    assert np.std(drawn[:, 4] - drawn[:, 3]) == pytest.approx(
        np.sqrt([1, -1] @ covariance[3:5, 3:5] @ [1, -1]), rel=0.1
    )
    exact = stats.multivariate_normal.logpdf(data.y, cov=among + 0.09 * np.eye(n))
    assert fit.attrs["log_evidence"] == pytest.approx(exact, abs=0.2)


@pytest.mark.parametrize("run", [1, 4])
def test_scales_drawn_from_a_sketch_are_those_of_quadrature(monkeypatch, run):
    monkeypatch.setattr(costly, "DEAR", 0)
    monkeypatch.setattr(costly, "SHARED", 1 if run > 1 else np.inf)
    data = places(30, "x")
    data = pd.concat([data, data[:5].assign(y=lambda d: d.y + 0.3)])
    priors = {"sd": "lognormal(0, 1)", "lscale": "lognormal(1, 1)", "sigma": "lognormal(-1, 1)"}
    fit = cr.Model("y ~ 0 + gp(x, cov='matern32')", data, priors=priors).fit(seed=1)
    axes = np.linspace([-3, -2, -2.5], [4, 5, 0.5], 60).T
    gaps, logs = cdist(data[["x"]], data[["x"]]), np.stack(np.meshgrid(*axes, indexing="ij"), -1)
    sizes, turns = np.linalg.eigh(KERNELS["matern32"](gaps / np.exp(axes[1])[:, None, None]))
    variances = np.exp(2 * logs[..., :1]) * sizes[:, None] + np.exp(2 * logs[..., 2:])
    heights = stats.norm.logpdf((data.y.to_numpy() @ turns)[:, None], 0, variances**0.5).sum(-1)
    mass = np.exp(heights + stats.norm.logpdf(logs, [0, 1, -1]).sum(-1))
    mean = np.tensordot(mass, logs, 3) / mass.sum()
    sd = np.sqrt(np.tensordot(mass, (logs - mean) ** 2, 3) / mass.sum())
    names = "sd(gp(x))", "lscale(gp(x))", "sigma"
    drawn = np.log([fit.posterior[name].values.ravel() for name in names])
    error = (4000 / run) ** -0.5
    np.testing.assert_allclose((drawn.mean(axis=1) - mean) / sd, 0, atol=4 * error)
    np.testing.assert_allclose(drawn.std(axis=1), sd, rtol=4 * error)
    evidence = np.log(mass.sum() * np.diff(axes)[:, 0].prod())
    assert fit.attrs["log_evidence"] == pytest.approx(evidence, abs=0.04)


@given(st.floats(0.2, 1.5), st.floats(0.2, 1.5), st.booleans())
def test_a_basis_in_two_columns_has_the_kernels_covariance(first, second, isotropic):
    data = places(350, "xz").assign(z=lambda d: d.z / 2)
    model = cr.Model(f"y ~ gp(x, z, iso={isotropic})", data)
    (term,), (arrays,) = model.spec.parameters.terms, model.rows.matrices[""].arrays
    lengths = [10 * first] if isotropic else [10 * first, 5 * second]
    root = arrays.Z * term.scales(np.array([[1, *lengths]]))
    exact = KERNELS["exp_quad"](cdist(*[data[["x", "z"]] / np.resize(lengths, 2)] * 2))
    np.testing.assert_allclose(root @ root.T, exact, atol=0.02)


def test_a_wiggle_too_quick_for_the_first_basis_enlarges_it():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, 500)
    model = cr.Model("y ~ gp(x)", {"x": x, "y": np.sin(200 * x) + rng.normal(0, 0.3, 500)})
    fit = model.fit(draws=100, seed=1)
    assert cr.summary(fit).loc["sigma", "mean"] == pytest.approx(0.3, abs=0.04)
    assert np.std(cr.predict(fit, kind="mean")["mean"] - np.sin(200 * x)) < 0.2


def test_defaults_ignore_units_origins_and_the_order_of_rows():
    data = places(50, "x")
    moved = data.assign(x=1000 * data.x + 1e6, y=data.y / 100).iloc[::-1]
    one, other = (cr.summary(cr.Model("y ~ gp(x)", d).fit(seed=1)) for d in (data, moved))
    units = np.array([0.01, 0.01, 1000, 0.01])
    np.testing.assert_allclose((other["median"] / units - one["median"]) / one["sd"], 0, atol=0.1)


def test_each_level_has_its_own_process_and_a_fit_is_saved(tmp_path):
    data = places(120, "x").assign(f=["a", "b"] * 60)
    data.loc[data.f == "b", "y"] -= np.sin(data.x / 1.5)
    fit = cr.Model("y ~ f + gp(x, by=f, k=5)", data).fit(draws=100, seed=1)
    sds = cr.summary(fit)["median"]
    assert sds["sd(gp(x):f[a])"] > 3 * sds["sd(gp(x):f[b])"]
    cr.save(fit, tmp_path / "fit.nc")
    new = {"x": [2.4, 2.4, 30], "f": ["a", "b", "a"]}
    again = cr.predict(cr.load(tmp_path / "fit.nc"), new, "mean", seed=1)
    pd.testing.assert_frame_equal(again, cr.predict(fit, new, "mean", seed=1))
    np.testing.assert_allclose(again["mean"][:2], [1, 0], atol=0.3)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("gp(x, cov='matern')", "matern32"),
        ("gp(x, scale=TRUE)", "own units"),
        ("gp(x, x)", "twice"),
        ("gp(x, 20)", "no column"),
        ("gp(I(0 * x))", "different values"),
        ("gp(x, k=100000)", "Too many basis functions"),
    ],
)
def test_a_bad_call_names_its_cause(term, message):
    with pytest.raises(cr.ModelError, match=message):
        cr.Model(f"y ~ {term}", places(30, "x"))
