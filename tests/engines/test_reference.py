"""Every exact engine against published and quadrature posteriors."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import credibly as cr
from credibly.engines import ENGINES
from credibly.inference.problem import Problem

pytestmark = pytest.mark.filterwarnings("ignore::credibly.ModelWarning")

_FILE = Path(__file__).parents[3] / "shared" / "reference" / "posteriors.json"
CASES = json.loads(_FILE.read_text()) if _FILE.exists() else [{"name": "absent"}]
COMPILED = ("normal", "bernoulli", "binomial", "poisson")  # for other tests too


def draws_by_label(idata, model):
    found = {}
    for variable in model.spec.parameters.variables:
        columns = idata.posterior[variable.stored].values.reshape(-1, len(variable.labels)).T
        found |= {k.replace(" ", ""): v for k, v in zip(variable.labels, columns, strict=True)}
    return found


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_every_engine_that_suits_a_case_matches_it(shared, case):
    data = shared.csv(case["csv"], case["derive"])
    model = cr.Model(case["formula"], data, case["family"], case["priors"], case["center"])
    problem, rounded = Problem.of(model.spec, model.rows), "rounded" in case["source"]
    methods = ["auto"] + ["nuts"] * (case["family"] in COMPILED)
    methods += [] if ENGINES["importance"].objection(problem, True) else ["importance"]
    methods += [] if ENGINES["grid"].objection(problem) else ["grid"]
    for method in methods:
        # The tolerances are for 4,000 effective draws.
        idata = model.fit(method, draws=1000 if method == "auto" else 2000, seed=1)
        assert "Do not rely" not in idata.attrs["warnings"]
        draws = draws_by_label(idata, model)
        for label, expected in case["reference"].items():
            own, where = draws[label.replace(" ", "")], (method, label)
            assert (
                abs(own.mean() - expected["mean"]) < (0.15 if rounded else 0.1) * expected["sd"]
            ), where
            assert own.std() == pytest.approx(expected["sd"], rel=0.1 if rounded else 0.07), where
            if "antimode" in expected:
                below = (own < expected["antimode"]).mean()
                assert below == pytest.approx(expected["p_below_antimode"], abs=0.03), where


def globe(tosses, prior="uniform(0, 1)"):
    family = cr.families.binomial(link="identity")
    return cr.Model(
        "w | trials(n) ~ 1",
        pd.DataFrame([tosses], columns=["w", "n"]),
        family,
        {"Intercept": prior},
    )


def test_the_marbles_on_a_grid(shared):
    marbles = shared.reference("globe")["marbles"]
    model = globe((marbles["blue"], marbles["draws"]))
    idata = model.fit("grid", grid={"Intercept": marbles["points"]}, seed=1)
    np.testing.assert_allclose(idata["grid"]["probability"], marbles["probability"], atol=1e-12)
    assert set(np.unique(idata.posterior["Intercept"])) == {0.25, 0.5, 0.75}


def test_the_globe_on_a_grid_under_three_priors(shared):
    case = shared.reference("globe")["globe"]
    for prior, expected in case["probability"].items():
        idata = globe((6, 9), prior).fit("grid", grid={"Intercept": case["points"]}, seed=1)
        np.testing.assert_allclose(idata["grid"]["probability"], expected, atol=1e-12)


def test_the_globe_by_quadratic_approximation(shared):
    expected = shared.reference("globe")["globe"]["quadratic"]
    idata = globe((6, 9)).fit("quadratic", seed=1)
    assert idata.posterior["Intercept"].mean() == pytest.approx(expected["mean"], abs=1e-5)
    assert idata.posterior["Intercept"].std(ddof=1) == pytest.approx(expected["sd"], abs=1e-5)
    assert "approximate" in idata.attrs
    assert np.isfinite(idata.attrs["pareto_k"])


@pytest.mark.parametrize("method", ["importance", "nuts", "grid"])
def test_the_globe_exactly(method):
    draws = globe((6, 9)).fit(method, draws=2500, seed=1).posterior["Intercept"].values.ravel()
    assert stats.kstest(draws, stats.beta(7, 4).cdf).statistic < 1.95 / np.sqrt(3000)
