import re

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest

import credibly as cr

KIDS = cr.datasets.load("kidiq")


@pytest.fixture(scope="module")
def model():
    return cr.Model("kid_score ~ mom_iq + C(mom_hs)", KIDS, priors={"mom_iq": "normal(0.12345, 2)"})


def test_it_tells_the_model_priors_computation_and_versions(model):
    fit = model.fit(draws=300, seed=7)
    text = cr.methods(fit)
    told = ["kid_score ~ mom_iq + C(mom_hs)", "normal family", "434 rows", "1,200 draws", "seed 7"]
    told += ["were normal(0.12345, 2) on mom_iq", "reference '0'", cr.__version__, pm.__version__]
    assert [words for words in told if words not in text] == []
    assert "\n" not in text
    assert "diverged" not in text  # there were no Markov chains
    least = min(
        az.ess(fit, method=way).dataset.min().to_dataarray().min() for way in ("bulk", "tail")
    )
    claimed = re.search(r"sample size was ([\d,]+)", text)[1].replace(",", "")
    assert int(claimed) == pytest.approx(float(least), rel=0.25)


def test_it_hides_no_trouble(model):
    fit = model.fit(draws=100, seed=1)
    fit.attrs |= {"method": "nuts", "tune": 300, "divergences": 3, "warnings": "Do not rely on it."}
    for words in ("No-U-Turn", "300 warm-up", "3 transitions diverged", "R-hat", "Do not rely"):
        assert words in cr.methods(fit)
    assert "approximation" in cr.methods(model.fit("quadratic", seed=1))


def test_a_categorical_model_is_on_the_logit_scale():
    fit = cr.Model("celltype ~ 1", cr.datasets.load("veteran"), "categorical").fit(seed=1)
    assert "logit scale" in cr.methods(fit)


def test_an_average_says_how_models_were_weighted(model):
    text = cr.methods(cr.average(cr.Model(model.formula, KIDS), evidence="g", g=50, seed=1))
    assert "g-prior with g = 50" in text
    assert "student_t" not in text  # those priors played no part
    fits = {"both": model.fit(seed=1), "none": cr.Model("kid_score ~ 1", KIDS).fit(seed=1)}
    assert "both and none" in cr.methods(cr.average(fits, evidence="stacking", seed=1))


def test_prior_draws_are_refused(model):
    with pytest.raises(cr.ModelError, match="prior draws"):
        cr.methods(model.prior_predictive(10))


def test_a_wide_model_prints_within_100_columns_and_loses_nothing():
    names = [f"predictor_number_{k}" for k in range(30)] + ["z" * 150]
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 31)), columns=names)
    data = data.assign(y=data.sum(axis=1) ** 2, f=[f"level {k % 20}" for k in range(90)])
    model = cr.Model(f"y ~ {' + '.join(names)} + f", data)
    assert max(map(len, repr(model).splitlines())) <= 100
    joined = "".join(repr(model).split())
    assert all(f"β[{name}]·{name}" in joined for name in names)
    assert len(cr.methods(model.fit(draws=100, seed=1))) < 3000
