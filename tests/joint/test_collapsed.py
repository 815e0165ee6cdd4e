"""The collapsed density and draws, against one dense multivariate normal of all the cells."""

import numpy as np
import pytest
from scipy import stats

import credibly as cr
from credibly.engines.linked import _starts
from credibly.inference.joint.collapsed import Collapsed
from credibly.inference.joint.top_level import TopLevel

PRIORS = {f"{name}_{key}": "normal(1, 2)" for name in "xy" for key in ("Intercept", "slopes")}


@np.errstate(all="ignore")
def collapsed(formulas, table, **options):
    model = cr.Model(formulas, table, priors=PRIORS, center=False, **options)
    return Collapsed(TopLevel(model.spec, _starts(model.spec, model.rows)), model.rows, {})


def drawn_at(marginal, x, size):
    point = marginal.complete(x, np.zeros(size, int), np.random.default_rng(0))
    return marginal.top.report(point)


@pytest.mark.parametrize("seed", range(3))
def test_gaps_errors_an_interaction_and_crossed_shared_groups(gappy, seed):
    rows, n = gappy.assign(h=np.arange(80) % 3), 80
    formulas = [
        "y | mi() ~ mi(x) * f + (z | p | g) + (1 | h)",
        "sigma ~ 0 + z",
        "x | mi(se) ~ z + offset(v) + (1 | p | g)",
    ]
    marginal = collapsed(formulas, rows, rescor=True)
    x = np.random.default_rng(seed).normal(0, 0.5, (1, len(marginal.space)))
    draws = drawn_at(marginal, x, 4000)
    p = {name: values[0] for name, values in draws.items()}

    z, other, one = rows.z.to_numpy(), (rows.f == "b").to_numpy(float), np.ones(n)
    g, h = np.eye(8)[rows.g], np.eye(3)[rows.h]
    a, b, c = p["cor(y_1,y_z|g)"], p["cor(y_1,x_1|g)"], p["cor(y_z,x_1|g)"]
    sds = np.array([p["y_sd(1|g)"], p["y_sd(z|g)"], p["x_sd(1|g)"]])
    effects = np.kron(np.array([[1, a, b], [a, 1, c], [b, c, 1]]) * np.outer(sds, sds), np.eye(8))
    Z = np.block([[0 * g, 0 * g, g], [g, g * z[:, None], 0 * g]])
    X = np.block([[np.c_[one, z], np.zeros((n, 2))], [np.zeros((n, 2)), np.c_[one, other]]])
    H, scales = np.vstack([0 * h, h]), np.r_[p["x_sigma"] * one, np.exp(p["y_sigma_z"] * z)]
    noise = np.kron(np.where(np.eye(2), 1, p["rescor(y,x)"]), np.eye(n)) * np.outer(scales, scales)
    whole = Z @ effects @ Z.T + 4 * X @ X.T + p["y_sd(1|h)"] ** 2 * H @ H.T + noise
    reach = np.eye(2 * n) + np.diag(p["y_mi(x)"] + p["y_mi(x):f"] * other, -n)
    cells = np.r_[rows.x, rows.y]
    seen = ~np.isnan(cells)
    mean = (reach @ (X.sum(axis=1) + np.r_[rows.v, 0 * one]))[seen]
    covariance = (reach @ whole @ reach.T + np.diag(np.r_[rows.se, 0 * one] ** 2))[
        np.ix_(seen, seen)
    ]
    expected = stats.multivariate_normal(mean, covariance).logpdf(cells[seen])
    assert marginal.log_likelihood(x)[0] == pytest.approx(expected, abs=1e-7)

    with_cells = {
        "x_z": (1, 4, 4 * X[:, 1:2]),
        "y_r(z|g)": (0, sds[1] ** 2, Z @ effects[:, 8:16]),
        "y_r(1|h)": (0, p["y_sd(1|h)"] ** 2, p["y_sd(1|h)"] ** 2 * H),
    }
    for name, (centre, variance, across) in with_cells.items():
        gain = np.linalg.solve(covariance, (reach @ across)[seen])
        sd = np.sqrt(variance - np.vecdot(gain.T, (reach @ across)[seen].T))
        found = draws[name].reshape(4000, -1)
        error = found.mean(axis=0) - centre - (cells[seen] - mean) @ gain
        assert (abs(error) < 4 * sd / np.sqrt(4000)).all()
        np.testing.assert_allclose(found.std(axis=0), sd, rtol=4 / np.sqrt(8000))


def test_a_weight_counts_a_row_with_its_gaps_as_often(gappy):
    rows = gappy.assign(count=1 + np.arange(80) % 3)
    weighted = collapsed(["y | mi() + weights(count) ~ mi(x)", "x | mi() ~ z"], rows)
    repeated = collapsed(
        ["y | mi() ~ mi(x)", "x | mi() ~ z"], rows.loc[rows.index.repeat(rows["count"])]
    )
    x = np.random.default_rng(0).normal(size=(5, len(weighted.space)))
    np.testing.assert_allclose(weighted.log_likelihood(x), repeated.log_likelihood(x))
