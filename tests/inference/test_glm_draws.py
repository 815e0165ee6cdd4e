"""Under a flat prior, a cell's rate has a gamma posterior and its probability a beta one."""

import numpy as np
import pytest
from scipy import special, stats

import credibly as cr
from credibly.inference.importance import glm_draws
from credibly.inference.likelihood.maximum import flattened, maximiser_of
from credibly.inference.likelihood.ungrouped import is_glm
from credibly.inference.problem import Problem

ROWS = 200  # in each cell


def first_cell(family, events, owed):
    """The first cell's linear predictor, from copies of one model that are each owed some draws."""
    data = {"y": np.r_[np.arange(ROWS) < events, np.arange(ROWS) < 90] * 1}
    model = cr.Model("y ~ x", data | {"x": np.repeat([0, 1], ROWS)}, family)
    spec = flattened(model.spec)
    with np.errstate(all="ignore"):
        glm = maximiser_of(Problem.of(spec, model.rows))
        maxima = glm.maximise(np.ones((len(owed), 2), bool))
        drawn = glm_draws.draw(glm, maxima, np.array(owed), np.random.default_rng(1))
    return drawn @ spec.parameters.linears[0].uncentring[0]


@pytest.mark.parametrize("family", ["bernoulli", "poisson"])
@pytest.mark.parametrize(
    ("events", "owed"),
    [(1, [4000]), (10, [4000]), (70, [4000]), (1, [1] * 300), (10, [1] * 4000), (70, [1] * 4000)],
)
def test_draws_follow_the_closed_form(family, events, owed):
    eta = first_cell(family, events, owed)
    if family == "poisson":
        ranks = stats.gamma.cdf(np.exp(eta) * ROWS, events)
    else:
        ranks = stats.beta.cdf(special.expit(eta), events, ROWS - events)
    assert stats.kstest(ranks, "uniform").pvalue > 0.001
    assert stats.binomtest(int((ranks < 0.025).sum()), len(ranks), 0.025).pvalue > 0.001


def test_a_separated_model_gets_no_draws():
    assert np.isnan(first_cell("bernoulli", 0, [5])).all()


def test_a_likelihood_that_may_have_two_peaks_is_no_glm():
    data = {"y": [0.1, -0.2, 9.0, 9.3], "s": 1.0, "k": [0, 1, 1, 0]}
    models = {
        False: cr.Model("y | se(s) ~ 1", data, cr.families.student_t(nu=2)),
        True: cr.Model("k ~ 1", data, cr.families.bernoulli("cloglog")),
    }
    for expected, model in models.items():
        assert is_glm(Problem.of(model.spec, model.rows)) == expected
