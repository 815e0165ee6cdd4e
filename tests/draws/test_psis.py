import numpy as np
from arviz_stats.base import array_stats

from credibly.draws import psis


def test_the_weights_are_arviz_s():
    log_likelihood = -(np.random.default_rng(1).normal(size=(3, 2000)) ** 2) * [[0.1], [0.3], [1]]
    weights, k = psis.weights_without(log_likelihood, psis.tail_length(2000))
    their_logs, their_k = array_stats.psislw(log_likelihood)
    np.testing.assert_allclose(weights, np.exp(their_logs), rtol=1e-6)
    np.testing.assert_allclose(k, their_k, rtol=1e-6)


def test_equal_weights_are_harmless_and_an_impossible_row_is_not():
    log_likelihood = np.zeros((2, 400))
    log_likelihood[1, 7] = -np.inf
    weights, k = psis.weights_without(log_likelihood, psis.tail_length(400))
    assert (weights[0, 0], weights[1, 7], *k) == (1 / 400, 1, 0, np.inf)
