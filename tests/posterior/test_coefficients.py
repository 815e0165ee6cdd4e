import numpy as np
import pytest
from numpy.testing import assert_allclose

import credibly as cr


def test_sleepstudy_is_near_lme4_s_coef():
    model = cr.Model("Reaction ~ Days + (Days | Subject)", cr.datasets.load("sleepstudy"))
    fit = model.fit(seed=1)
    table = cr.coefficients(fit, "Subject")
    assert table.index[:3].tolist() == [(308, "Intercept"), (308, "Days"), (309, "Intercept")]
    assert (abs(table["mean"][:4] - [253.66, 19.67, 211.01, 1.85]) < 0.3 * table["sd"][:4]).all()
    own = fit.posterior["Days"] + fit.posterior["r(Days|Subject)"]
    assert_allclose(cr.coefficients(fit, summary=False).sel(term="Days"), own)


@pytest.mark.parametrize("population", ["f", "0 + f", "C(f, 'sum')"])
def test_the_population_s_part_is_in_the_varying_term_s_coding(data, population):
    prior = cr.Model(f"y ~ {population} + (0 + f | g)", data).prior_predictive(10, seed=1)
    found = cr.coefficients(prior, "g", summary=False).sel(g=330)
    cells = cr.predict(prior, {"f": [*"abc"], "g": 330}, "linear", summary=False)
    assert_allclose(found, cells)


def test_other_formulas_and_faults(data):
    prior = cr.Model(["y ~ (1 | g) + (1 | f)", "sigma ~ (1 | g)"], data).prior_predictive(
        10, seed=1
    )
    found = cr.coefficients(prior, "g", summary=False).sel(g=99, term="sigma_Intercept")
    sigma = cr.predict(prior, {"g": [99]}, parameter="sigma", summary=False)
    assert_allclose(np.exp(found), sigma[..., 0])
    with pytest.raises(cr.ModelError, match="which grouping"):
        cr.coefficients(prior)
    with pytest.raises(cr.ModelError, match="no varying terms"):
        cr.coefficients(cr.Model("y ~ x", data).prior_predictive(10, seed=1))
