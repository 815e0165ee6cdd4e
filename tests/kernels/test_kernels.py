from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given, strategies as st
from pymc.distributions.dist_math import normal_lccdf, normal_lcdf
from scipy import special

from credibly.kernels import Kernel, vectorised
from credibly.kernels.slopes import slopes

close = np.testing.assert_allclose
SIZES = np.geomspace(1e-12, 700, 300)
POINTS = np.array([*SIZES, *-SIZES, 0, 5e-324, 1e-305, 1e300, -745, 800, -800, np.inf, np.nan])


def log1mexp(x):
    return np.where(x < -1, np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


@pytest.mark.parametrize(
    ("name", "expected", "rtol", "atol"),
    [
        ("exp", np.exp, 1e-15, 1e-323),
        ("expm1", np.expm1, 2e-15, 0),
        ("log", np.log, 1e-15, 0),
        ("log1p", np.log1p, 2e-15, 1e-323),
        ("log1mexp", log1mexp, 2e-15, 1e-323),
        ("sigmoid", special.expit, 1e-15, 1e-320),
        ("softplus", lambda x: np.logaddexp(0, x), 2e-15, 1e-323),
        ("erfcx", special.erfcx, 1e-12, 0),
        ("gammaln", special.gammaln, 1e-13, 2e-14),
        ("psi", special.psi, 1e-12, 2e-14),
    ],
)
def test_vectorised_functions_match_scipy(name, expected, rtol, atol):
    points = POINTS
    if name in ("gammaln", "psi"):  # SciPy's conventions at the poles and the ends are its own
        points = POINTS[(np.round(POINTS) != POINTS) & (np.abs(POINTS) > 1e-100)]
    with np.errstate(all="ignore"):
        close([getattr(vectorised, name)(x) for x in points], expected(points), rtol, atol)


def formula(v, exp, gammaln, switch):
    a, x, y = v["a"], v["x"], v["y"]
    chosen = switch(y > 1, exp(-x), exp(x)) + switch(x > 0.5, a * x * y, -a)
    return chosen + gammaln(y + a) + 1.0 * (y > 0) + switch(a > 9, np.inf, x)


KERNEL = Kernel(lambda v: [formula(v, pt.exp, pt.gammaln, pt.switch)])


def inputs(draws, rows, seed):
    rng = np.random.default_rng(seed)
    a, x = rng.gamma(2, size=(draws, 1)), rng.normal(size=(draws, rows))
    return {"a": a, "x": x, "y": rng.poisson(2, (1, rows)).astype(float)}


@given(st.sampled_from([0, 1, 2, 40]), st.sampled_from([0, 1, 3, 900]), st.integers(0, 99))
def test_a_kernel_equals_numpy_and_spares_its_inputs(draws, rows, seed):
    values = inputs(draws, rows, seed)
    found = KERNEL(values)[0]
    KERNEL(inputs(draws, rows, seed + 1))  # reused memory must not reach an earlier result
    close(found, formula(inputs(draws, rows, seed), np.exp, special.gammaln, np.where), atol=1e-12)
    assert all((values[k] == v).all() for k, v in inputs(draws, rows, seed).items())


def test_threads_do_not_share_memory():
    jobs = [inputs(32, 1000, seed) for seed in range(16)]
    with ThreadPoolExecutor(4) as pool:
        for values, (found,) in zip(jobs, pool.map(KERNEL, jobs), strict=True):
            assert (found == KERNEL(values)[0]).all()


def test_sums_of_comparisons_count():
    kernel = Kernel(lambda v: [pt.add(v["x"] > 0, v["x"] > 1, v["x"] > 2, np.int64(1))])
    close(kernel({"x": np.array([-1, 0.5, 1.5, 3])})[0], [1, 2, 3, 4])


def test_shared_variables_are_read():
    shift = pytensor.shared(np.float64(2))
    close(Kernel(lambda v: [v["x"] + shift])({"x": np.arange(2.0)})[0], [2, 3])


def test_slopes_ignore_the_branch_not_taken():
    kernel = Kernel(lambda v: slopes(pt.switch(v["x"] > 0, pt.sqrt(v["x"]), v["x"]), [v["x"]]))
    close(kernel({"x": np.array([-1, 0, 4.0])})[0], [1, 1, 0.25])


def test_slopes_where_pytensor_has_only_a_loop():
    # I(a, 1, x) = x^a
    kernel = Kernel(lambda v: slopes(pt.betainc(v["a"], 1, v["x"]), [v["a"]]))
    a, x = np.array([0.3, 2, 40]), np.array([0.1, 0.5, 0.9])
    close(kernel({"a": a, "x": x})[0], x**a * np.log(x), rtol=1e-7)


@pytest.mark.parametrize("copies", [1, 40])
def test_both_normal_tails_on_small_and_large_arrays(copies):
    kernel = Kernel(lambda v: [normal_lcdf(0, 1, v["z"]), normal_lccdf(0, 1, v["z"])])
    z = np.tile([*SIZES, *-SIZES, 0, 1e100, np.nan], copies)
    close(kernel({"z": z}), special.log_ndtr([z, -z]), rtol=1e-11, atol=1e-300)
