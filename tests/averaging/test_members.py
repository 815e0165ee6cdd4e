"""Each member of an average is the model that its formula names, drawn exactly."""

import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from scipy import special, stats

import credibly as cr
from credibly.averaging.candidates import Candidates
from credibly.averaging.submodels import thinned


def test_a_rare_event_has_its_exact_interval():
    """x is certain, and under a flat prior the first cell's probability is beta(1, 299)."""
    y = np.r_[np.arange(300) < 1, np.arange(300) < 45]
    data = {"y": y, "x": np.repeat([0, 1], 300), "z": np.random.default_rng(1).normal(size=600)}
    averaged = cr.average(cr.Model("y ~ x + z", data, "bernoulli"), seed=1)
    upper = cr.effects(averaged, "x")["upper"].iloc[0]
    assert upper == pytest.approx(stats.beta.ppf(0.975, 1, 299), abs=0.002)


def test_reported_moments_are_the_posteriors():
    """The log of a gamma(2) rate has the mean 0.42, where the maximum is at log 2 = 0.69."""
    data = {"y": [1, 1, 0, 0, 9, 12, 8, 11], "x": np.repeat([0, 1], 4)}
    row = cr.summary(cr.average(cr.Model("y ~ x", data, "poisson"), seed=1)).loc["Intercept"]
    sd = np.sqrt(special.polygamma(1, 2))
    assert row["mean"] == pytest.approx(special.digamma(2) - np.log(4), abs=4 * sd / 55)
    assert row["sd"] == pytest.approx(sd, rel=0.07)


@given(st.integers(1, 30), st.integers(1, 40))
def test_thinning_gives_each_draw_the_same_chance(count, wanted):
    class Start:
        def __init__(self, value):
            self.integers = lambda _: value

    picks = np.concatenate([thinned(count, wanted, Start(own)) for own in range(count)])
    assert np.bincount(picks).tolist() == [wanted] * count


@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    st.sampled_from(["normal", "bernoulli", "poisson", "negative_binomial"]),
    st.sampled_from(["a + b + dose", "a * f + poly(b, 2)", "0 + f + a + b", "a + b + (a | g)"]),
    st.sampled_from([None, {"Intercept": "normal(0, 3)"}]),
)
def test_a_member_has_the_priors_of_its_formula_typed(family, right, priors):
    rng = np.random.default_rng(1)
    a = rng.normal(size=90)
    columns = {"a": a, "b": a + rng.normal(0, 0.01, 90), "dose": np.exp(rng.normal(0, 2.5, 90))}
    data = pd.DataFrame(columns).assign(f=[*"uvw"] * 30, g=np.arange(90) // 9)
    data["y"] = rng.binomial(1, special.expit(a))
    priors = None if right.startswith("0") else priors
    candidates = Candidates.of(cr.Model(f"y ~ {right}", data, family, priors), None, None)
    for mask in np.vstack(list(candidates.models())):
        member = candidates.submodel(mask)
        typed = cr.Model(member.formula, data, family, priors)
        assert member.spec.defaults.to_dict() == typed.spec.defaults.to_dict()
        assert member.priors == typed.priors


def test_a_skewed_predictor_is_not_shrunk_in_derived_models():
    rng = np.random.default_rng(0)
    dose, z = np.exp(rng.normal(0, 2.5, 600)), rng.normal(size=600)
    data = {"y": rng.random(600) < special.expit(-2 + 2 * dose), "dose": dose, "z": z}
    model = cr.Model("y ~ dose + z", data, "bernoulli")
    best = cr.best_model(cr.average(model, seed=1)).fit(seed=1)
    for fit in (best, cr.average(model, "marginal", seed=1)):
        assert cr.summary(fit).loc["dose", "mean"] > 1.6


@pytest.mark.parametrize("family", ["normal", "poisson"])
@pytest.mark.parametrize(
    ("right", "count"), [("f * g + x", 10), ("f + school + x", 6), ("0 + f:g + x", 2)]
)
def test_empty_cells_and_nested_factors(right, count, family):
    """Each member's BIC is that of its formula typed, which leaves out columns of its own."""
    data = pd.DataFrame([(f, g) for f in "ABC" for g in "uv"][:-1] * 12, columns=["f", "g"])
    rng = np.random.default_rng(1)
    data = data.assign(school=data["f"] + data["g"], x=rng.normal(size=60))
    data["y"] = rng.poisson(np.where(data["school"] == "Bv", 6, 4))
    with warnings.catch_warnings(action="ignore", category=cr.ModelWarning):
        averaged = cr.average(cr.Model(f"y ~ {right}", data, family), seed=1)
        top = cr.top_models(averaged, 20)
        for terms, bic in zip(top["terms"], top["bic"], strict=True):
            formula = " + ".join(["y ~ 0 + f:g" if right[0] == "0" else "y ~ 1", *terms])
            assert bic == pytest.approx(cr.averaging.bic(cr.Model(formula, data, family)), abs=1e-3)
    assert len(top) == count
    fitted = cr.predict(averaged, data, kind="mean")["mean"]
    assert fitted.mean() == pytest.approx(data["y"].mean(), abs=0.05)
    assert cr.best_model(averaged, "predictive").fit(seed=1).attrs["method"]


@pytest.mark.parametrize("evidence", ["stacking", "bic", "marginal"])
def test_a_mass_at_zero_is_not_averaged_with_a_density(evidence):
    rng = np.random.default_rng(1)
    data = {"y": rng.gamma(2, 1, 100) * (rng.random(100) > 0.3)}
    names = "hurdle_gamma", "hurdle_lognormal", "normal"
    fits = {name: cr.Model("y ~ 1", data, name).fit(seed=1) for name in names}
    with pytest.raises(cr.ModelError, match="mass at zero"):
        cr.average(fits, evidence)
    del fits["normal"]
    assert len(cr.top_models(cr.average(fits, evidence, seed=1))) == 2


def test_every_function_that_the_manual_names_exists():
    page = (Path(__file__).parents[2] / "docs" / "averaging.md").read_text(encoding="utf-8")
    for path in set(re.findall(r"\bcr\.([\w.]+)\(", page)):
        found = cr
        for name in path.split("."):
            assert name in dir(found)
            found = getattr(found, name)


@pytest.mark.parametrize("typed", ["C(f):`a b`", "`a b` : C( f )", "f:a b", "a b:f"])
def test_a_forced_term_is_found_however_it_is_spelt(typed):
    data = pd.DataFrame(np.random.default_rng(1).normal(size=(30, 3)), columns=["y", "a b", "z"])
    model = cr.Model("y ~ C(f) * `a b` + z", data.assign(f=[1, 2, 3] * 10))
    assert Candidates.of(model, typed, None).terms == ("z",)
