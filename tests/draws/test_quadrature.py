"""The rules against integrals that are known in closed form."""

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy import special, stats

from credibly.draws.quadrature import over_interval, over_normals


@given(st.floats(-3, 3), st.lists(st.floats(0, 6), max_size=2))
def test_a_probit_averaged_over_normals_is_a_flatter_probit(centre, sds):
    nodes, weights = over_normals(sds, reach=5)
    exact = special.ndtr(centre / np.sqrt(1 + np.square(sds).sum()))
    assert weights @ special.ndtr(centre + nodes @ sds) == pytest.approx(exact, abs=1e-5)


@pytest.mark.parametrize("dimensions", [3, 8])
def test_quasi_random_nodes_have_exact_first_and_second_moments(dimensions):
    nodes, weights = over_normals([1] * dimensions, reach=5)
    assert np.allclose(weights @ nodes, 0)
    assert np.allclose(nodes.T * weights @ nodes, np.eye(dimensions))


@pytest.mark.parametrize(
    "known", [stats.norm(1e4, 3), stats.gamma(2), stats.beta(2, 5), stats.weibull_max(2)]
)
def test_a_density_on_any_interval_gives_its_mean(known):
    sample, ends = known.ppf(np.linspace(0.05, 0.95, 16))[None], np.c_[[*known.support()]]
    with np.errstate(all="ignore"):
        nodes, weights = over_interval(sample, ends[:1], ends[1:], 97)
        terms = np.where(weights > 0, weights * known.pdf(nodes) * nodes, 0)
    assert np.nansum(terms) == pytest.approx(known.mean(), rel=1e-6)
