"""The density that NUTS compiles, against the NumPy one that the other tests hold to SciPy."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

ETA = np.linspace(-1, 2, 37)
# Each takes seconds to compile. These differ most in the operations that they use.
CASES = {
    "student_t": "cens",
    "skew_normal": "",
    "weibull": "cens cens_upper",
    "hurdle_gamma": "cens",
    "zero_inflated_negative_binomial": "",
    "beta_binomial": "ub",
    "bernoulli": "",
    "cumulative": "",
    "categorical": "",
}
USUAL = ("student_t", "cumulative")  # a censored loop, and one that begins after look-ups


@pytest.mark.parametrize(
    "known",
    [name if name in USUAL else pytest.param(name, marks=pytest.mark.long) for name in CASES],
    indirect=True,
)
def test_compiled_density_and_gradient(known):
    own = known.likelihood(*CASES[known.name].split())
    y = known.scipy(ETA).rvs(len(ETA), np.random.default_rng(0)).astype(float)
    code = np.resize([0, -1, 1, 2] if "cens_upper" in own.additions else [0, -1, 1], len(y))
    rows = {"cens": code, "cens_upper": y + 1, "lb": np.where(code, y // 2, -np.inf), "ub": y + 2}
    values = known.values(ETA, y=y, **{name: rows[name] for name in own.additions})
    tensors = {k: pt.tensor(shape=(1 if k in own.scalars else None,)) for k in values}
    density, free = own.log_density(tensors), [*own.slots, *own.scalars]
    outputs = [density, *pt.grad(density.sum(), [tensors[name] for name in free])]
    compiled = pytensor.function(list(tensors.values()), outputs, mode="NUMBA")
    found = compiled(*(value[0] for value in values.values()))
    for name, one, other in zip(["logp", *free], found, own.gradient(values), strict=True):
        assert np.isfinite(one).all()
        expected = other.sum() if name in own.scalars else other[0]
        np.testing.assert_allclose(one, expected, rtol=1e-6, atol=1e-8, err_msg=name)
