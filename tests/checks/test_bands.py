import numpy as np
import pytest
from scipy import special, stats

import credibly as cr
from credibly.checks import bands
from credibly.checks.replicates import Replicates
from credibly.posterior.predictive import Predictive


def binary(seed, groups, tau, bend=0.0):
    rng, g = np.random.default_rng(seed), np.arange(groups).repeat(12)
    x = rng.normal(size=len(g))
    chance = special.expit(x + bend * (x**2 - 1) + tau * rng.normal(size=groups)[g])
    data = {"y": rng.random(len(g)) < chance, "x": x, "g": g}
    model = cr.Model("y ~ x + (1 | g)" if tau else "y ~ x", data, "bernoulli")
    return model.fit(seed=seed, draws=250, chains=2)


def missed(fit):
    replicates = Replicates.of(Predictive(fit, seed=1), None, None)
    return bands.binary_calibration(replicates, 0.8, in_sample=True).missed


@pytest.mark.parametrize(("groups", "tau", "sets"), [(100, 0, 20), (300, 1, 4)])
def test_a_right_model_leaves_the_bands_at_their_rate(groups, tau, sets):
    misses = np.concatenate([missed(binary(seed, groups, tau)) for seed in range(sets)])
    least, most = stats.binom.interval(0.999, len(misses), 0.2)
    assert least <= misses.sum() <= most


def test_a_missing_bend_leaves_them():
    assert missed(binary(0, 300, 1, bend=0.6)).mean() > 0.5


def test_the_fitted_rows_are_known_when_given_again():
    fit = binary(0, 100, 1)
    figures = (cr.plot_ppc(fit, data=data, seed=1) for data in (None, cr.Model.from_fit(fit).data))
    own, given = (figure.axes[0].collections[0].get_segments() for figure in figures)
    np.testing.assert_allclose(own, given)


def test_the_pit_of_fitted_rows_is_uniform_among_small_groups():
    rng, g = np.random.default_rng(1), np.arange(400).repeat(5)
    data = {"y": rng.normal(size=400)[g] + rng.normal(size=2000), "g": g}
    fit = cr.Model("y ~ 1 + (1 | g)", data).fit(seed=1)
    (line,) = cr.plot_ppc(fit, "pit", seed=1).axes[0].lines
    assert np.abs(line.get_ydata()).max() < stats.kstwo.ppf(0.95, 2000)
