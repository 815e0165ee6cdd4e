"""What each refusal advises works."""

import numpy as np
import pandas as pd
import pytest

import credibly as cr


def noise(rows, columns):
    values = np.random.default_rng(1).normal(size=(rows, len(columns)))
    return pd.DataFrame(values, columns=[*columns])


def followed(words, model, options, *remedies):
    with pytest.raises(cr.ModelError, match=words):
        cr.average(model, **options)
    for remedy in remedies:
        averaged = cr.average(model, draws=20, chains=2, seed=1, **options | remedy)
        assert cr.top_models(averaged)["probability"].iloc[0] > 0


def test_too_many_forced_terms():
    model, options = cr.Model("y ~ .", noise(4, "abcdy")), {"always": [*"abc"]}
    followed(
        "identify none", model, options, {"always": "a", "max_size": 0}, {"evidence": "marginal"}
    )


def test_too_many_models_to_enumerate():
    model = cr.Model("x0 ~ .", noise(200, [f"x{k}" for k in range(41)]))
    followed("too many models", model, {"search": "enumerate"}, {"search": "mcmc"}, {"max_size": 2})


def test_an_evidence_that_does_not_serve():
    data = noise(40, "ay").assign(g=np.arange(40) % 5)
    others = [{"evidence": name} for name in ("bic", "aic", "marginal")]
    followed("without group", cr.Model("y ~ a + (1 | g)", data), {"evidence": "g"}, *others)
    own = cr.Model("y ~ a", data, priors={"a": "normal(0, 10)"})
    followed("would ignore", own, {}, {"evidence": "marginal"})


def test_a_likelihood_without_a_maximum():
    rows = {"x": np.arange(10.0), "y": [0, 0, 0, 0, 0, 1, 3, 4, 7, 9]}
    model = cr.Model("y ~ x", rows, cr.families.poisson(link="identity"))
    followed("no maximum", model, {}, {"evidence": "marginal"})


def test_groups_too_far_apart_for_a_maximum():
    data = noise(400, "ay").assign(g=np.arange(400) % 10)
    data["y"] += 2e5 * np.random.default_rng(2).normal(size=10)[data["g"]]
    followed("rounding", cr.Model("y ~ a + (1 | g)", data), {}, {"evidence": "marginal"})


def test_transforms_of_one_outcome_are_compared_instead():
    data = noise(60, "ay").assign(y=lambda own: np.exp(own["y"] / 4))
    fits = {left: cr.Model(f"{left} ~ a", data).fit(seed=1) for left in ("y", "sqrt(y)")}
    with pytest.raises(cr.ModelError, match=r"cr\.compare"):
        cr.average(fits)
    assert set(cr.compare(fits).index) == set(fits)


def test_bic_of_a_fit():
    model = cr.Model("y ~ a", noise(20, "ay"))
    with pytest.raises(cr.ModelError, match="from_fit"):
        cr.averaging.bic(fit := model.fit(seed=1))
    assert cr.averaging.bic(cr.Model.from_fit(fit)) == pytest.approx(cr.averaging.bic(model))
