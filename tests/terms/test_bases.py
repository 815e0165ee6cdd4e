import numpy as np
import patsy
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import make_smoothing_spline

from credibly.design import MAIN, Design


def matrices(formula, data):
    return Design.learn(formula, data)[2].matrices[MAIN]


def test_poly_is_the_orthogonal_polynomial_table():
    X = matrices("y ~ 0 + poly(x, 2)", {"y": [0] * 5, "x": [2001, 2002, 2003, 2004, 2005]}).X
    assert_allclose(X * np.sqrt([10, 14]), [[-2, 2], [-1, -1], [0, -2], [1, -1], [2, 2]], atol=1e-9)


@pytest.mark.parametrize("term", ["bs(x, df=6)", "bs(x, knots=[-0.5, 0.5], degree=2)"])
def test_bs_agrees_with_patsy(data, term):
    expected = patsy.dmatrix(f"0 + {term}", {"x": data.x.to_numpy()})
    assert_allclose(matrices(f"y ~ 0 + {term}", data).X, expected, atol=1e-12)


def test_ns_is_r_s_within_and_beyond_the_data():
    design = Design.learn("y ~ 0 + splines::ns(x, 3)", {"y": 0, "x": [1, 2, 4, 7, 8, 10, 15]})[0]
    from_r = [
        [0.090499, -0.232711, 0.142212],
        [-0.122280, 0.550586, -0.336469],
        [0.495192, 0.382097, -0.077659],
        [-1.036437, 0.522267, 1.514170],
    ]
    X = design.read({"x": [0, 4, 9, 20]}, response=False)[2].matrices[MAIN].X
    assert_allclose(X, from_r, atol=1e-6)


def test_ridge_on_a_smooth_is_the_smoothing_spline():
    """With a knot at every x, the penalised fit is Reinsch's spline at the matching penalty."""
    rng = np.random.default_rng(2)
    x = np.sort(rng.uniform(0, 5, 15))
    y = np.sin(2 * x) + rng.normal(0, 0.2, 15)
    design, _, rows = Design.learn("y ~ s(x, k=15)", {"x": x, "y": y})
    grid = np.linspace(x[0], x[-1], 20001)
    fine = design.read({"x": grid}, response=False)[2].matrices[MAIN].arrays[0].Z[:, 0]
    step = grid[1] - grid[0]
    roughness = ((np.diff(fine, 2) / step**2) ** 2).sum() * step
    B = np.c_[rows.matrices[MAIN].X, rows.matrices[MAIN].arrays[0].Z]
    penalty = 0.05 * roughness * np.diag([0, 0] + [1] * 13)
    fitted = B @ np.linalg.solve(B.T @ B + penalty, B.T @ y)
    assert_allclose(fitted, make_smoothing_spline(x, y, lam=0.05)(x), atol=1e-5)


def test_smooth_is_scaled_and_orthogonal_within_each_level(data):
    design, _, rows = Design.learn("y ~ h + s(x, k=6, by=h)", data)
    predictor, found = design.predictors[MAIN], rows.matrices[MAIN]
    assert predictor.labels == ("Intercept", "h[v]", "s(x)[u]", "s(x)[v]")
    assert [v.name for v in predictor.terms] == ["s(x):h[u]", "s(x):h[v]"]
    for level, group in zip("uv", found.arrays, strict=True):
        own = (data.h == level).to_numpy()
        assert group.Z.shape == (60, 4)
        assert not group.Z[~own].any()
        assert_allclose((group.Z[own] ** 2).sum(axis=1).mean(), 1)
        assert_allclose(found.X.T @ group.Z, 0, atol=1e-10)


def test_smooth_ignores_units_and_origin(data):
    ours, moved = (
        matrices("y ~ s(x)", data),
        matrices("y ~ s(x)", data.assign(x=1e4 * data.x + 1e6)),
    )
    assert_allclose(moved.X, ours.X, atol=1e-9)
    assert_allclose(moved.arrays[0].Z, ours.arrays[0].Z, atol=1e-9)


def test_smooth_goes_on_straight(data):
    design, _, _ = Design.learn("y ~ s(x)", data)
    x = data.x.max() + np.array([-1e-6, 0, 5, 10])
    Z = design.read({"x": x}, response=False, groups=False)[2].matrices[MAIN].arrays[0].Z
    slopes = np.diff(Z, axis=0) / np.diff(x)[:, None]
    assert np.abs(slopes).max() > 0.1
    assert_allclose(slopes[1:], slopes[[0, 0]], atol=1e-6)


def test_default_k_shrinks_to_the_distinct_values(data):
    assert matrices("y ~ s(k)", data).arrays[0].Z.shape == (60, 2)


def test_a_smooths_sd_is_the_size_of_the_priors_curves_and_follows_roughness(data):
    design, _, rows = Design.learn("y ~ s(x)", data)
    Z = rows.matrices[MAIN].arrays[0].Z
    curves = Z @ np.random.default_rng(1).normal(0, 3, (8, 20_000))
    assert_allclose(np.sqrt((curves**2).mean()), 3, rtol=0.02)
    grid = np.linspace(data.x.min(), data.x.max(), 5001)
    fine = design.read({"x": grid}, response=False)[2].matrices[MAIN].arrays[0].Z
    roughness = np.diff(fine, 2, axis=0).T @ np.diff(fine, 2, axis=0)
    assert_allclose(roughness / roughness[0, 0], np.eye(8), atol=1e-3)
