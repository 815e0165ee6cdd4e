"""Non-linear formulas: their arithmetic, their priors, their starts and their answers."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from scipy import optimize, special, stats

import credibly as cr
from credibly.engines.choice import prepared
from credibly.families.nonlinear import _OPERATIONS
from credibly.formula.functions import OPERATIONS
from credibly.inference.modes import starts
from tests.brms_cases import assert_agrees, model_of

DECAY = ["y ~ a * exp(-b * t)", "a + b ~ 1"]
PRIORS = {"a": "normal(5, 2)", "b": "lognormal(-1, 1)"}


def decay(groups=6, seed=0):
    rng = np.random.default_rng(seed)
    t, g = np.tile(np.arange(8.0), groups), np.arange(groups).repeat(8)
    y = rng.normal(5, 0.7, groups)[g] * np.exp(-0.4 * t) + rng.normal(0, 0.3, len(t))
    return pd.DataFrame({"y": y, "t": t, "g": g, "f": np.where(g % 2, "u", "v")})


def curve(formulas=DECAY, priors=PRIORS, data=None, family="normal"):
    return cr.Model(formulas, decay() if data is None else data, family, priors, nonlinear=True)


def draws(fit, name):
    return fit["posterior"][name].values.reshape(-1, 1)


@pytest.mark.parametrize("name", ["puromycin", "loss"])
def test_fits_agree_with_brms(shared, name):
    fit = model_of(shared, name).fit(seed=1)
    assert fit.attrs["method"] == "importance"
    assert_agrees(shared, name, fit)


def test_every_operation_of_a_formula_can_meet_a_parameter():
    assert set(OPERATIONS) <= set(_OPERATIONS)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-a^2 / (b + t) - t", lambda a, b, t: -(a**2) / (b + t) - t),
        ("inv_logit(a - t) + Phi(b)", lambda a, b, t: special.expit(a - t) + special.ndtr(b)),
        ("pow(t, b) * fabs(a) + step(t - a)", lambda a, b, t: t**b * abs(a) + (t >= a)),
        ("ifelse(t > 0, a * log(t), b)", lambda a, b, t: np.where(t > 0, a * np.log(t), b)),
        ("a * square(t) + b * square(t - 1)", lambda a, b, t: a * t**2 + b * (t - 1) ** 2),
        ("min(a, t) + log1p_exp(b)", lambda a, b, t: np.minimum(a, t) + np.logaddexp(0, b)),
    ],
)
def test_the_arithmetic_is_numpys(text, expected):
    model = curve([f"y ~ {text}", "a + b ~ 1"])

    @settings(max_examples=20, deadline=None, derandomize=True)
    @given(st.floats(-5, 5), st.floats(0.1, 3))
    def check(a, b):
        values = {"a_Intercept": np.array([a]), "b_Intercept": np.array([b]), "sigma": np.ones(1)}
        found = model.spec.predictor(model.spec.row_inputs(values, model.rows))[0]
        with np.errstate(divide="ignore", invalid="ignore"):
            np.testing.assert_allclose(found, expected(a, b, decay()["t"]), atol=1e-12)

    check()


def test_a_dose_of_zero_leaves_the_slopes_finite():
    model = curve(["y ~ a / (1 + (b / t)^b)", "a + b ~ 1"])
    values = dict.fromkeys(["a_Intercept", "b_Intercept", "sigma"], np.array([1.5]))
    assert np.isfinite(
        model.spec.likelihood.gradient(model.spec.row_inputs(values, model.rows))
    ).all()


def test_the_posterior_and_the_evidence_are_those_of_a_grid():
    data = decay(2)
    fit = curve(data=data, family=cr.families.normal(sigma=0.5)).fit(seed=1)
    a, b = np.meshgrid(np.linspace(3, 7, 301), np.linspace(0.1, 0.9, 301))
    means = a[..., None] * np.exp(-b[..., None] * data["t"].to_numpy())
    logs = stats.norm.logpdf(data["y"].to_numpy(), means, 0.5).sum(axis=-1)
    logs += stats.norm.logpdf(a, 5, 2) + stats.lognorm.logpdf(b, 1, scale=np.exp(-1))
    assert fit.attrs["log_evidence"] == pytest.approx(
        special.logsumexp(logs) + np.log(4 * 0.8 / 300**2), abs=0.03
    )
    for name, grid in {"a_Intercept": a, "b_Intercept": b}.items():
        own = draws(fit, name)
        assert own.mean() == pytest.approx((special.softmax(logs) * grid).sum(), abs=own.std() / 15)


def test_vague_priors_are_start_enough():
    days = np.linspace(0, 250, 50)
    weight = 80 + 100 * np.exp(-0.005 * days) + np.random.default_rng(0).normal(size=50)
    priors = dict.fromkeys("abc", "normal(0, 1000)")
    model = curve(["y ~ c + a * exp(-b * t)", "a + b + c ~ 1"], priors, {"y": weight, "t": days})
    rate = draws(model.fit("importance", seed=1), "b_Intercept")
    best, spread = optimize.curve_fit(
        lambda t, c, a, b: c + a * np.exp(-b * t), days, weight, p0=(80, 100, 0.005)
    )
    assert rate.mean() == pytest.approx(best[2], abs=rate.std() / 4)
    assert rate.std() == pytest.approx(np.sqrt(spread[2, 2]), rel=0.15)


def test_a_period_is_found_among_its_many_modes():
    t = np.arange(120.0)
    y = 3 * np.sin(2 * np.pi * t / 11) + np.random.default_rng(0).normal(size=120)
    priors = {"a": "half_normal(5)", "b": "uniform(4, 40)"}
    fit = curve(["y ~ a * sin(2 * pi * t / b)", "a + b ~ 1"], priors, {"y": y, "t": t}).fit(seed=1)
    assert draws(fit, "b_Intercept").mean() == pytest.approx(11, abs=0.05)


def test_predictions_follow_the_curve_after_saving(tmp_path):
    model = curve(
        ["y ~ a * exp(-b * t)", "a ~ 1", "b ~ 1 + (1 | g)"], PRIORS | {"b_sd": "half_normal(0.1)"}
    )
    cr.save(model.fit(seed=1), tmp_path / "fit.nc")
    fit, t = cr.load(tmp_path / "fit.nc"), np.array([0.5, 9.0])
    a, b, sd = (draws(fit, name) for name in ("a_Intercept", "b_Intercept", "b_sd(1|g)"))
    for kind in ("mean", "linear"):
        typical = cr.predict(fit, {"t": t}, kind=kind, groups="zero")["mean"]
        np.testing.assert_allclose(typical, (a * np.exp(-b * t)).mean(axis=0))
    population = cr.predict(fit, {"t": t}, kind="mean", groups="marginal")["mean"]
    lognormal = (a * np.exp(-b * t + (sd * t) ** 2 / 2)).mean(axis=0)
    np.testing.assert_allclose(population, lognormal, rtol=0.005)
    along = cr.effects(fit, "t", kind="linear", groups="zero")
    np.testing.assert_allclose(along["mean"].iloc[0], a.mean())


def test_defaults_take_their_scale_from_the_intercepts_prior():
    formulas = ["y ~ a * exp(-b * t)", "a ~ f + (1 | g)", "b ~ 1"]
    small, large = (
        curve(formulas, {"a_Intercept": f"normal({5 * unit}, {unit})", "b": PRIORS["b"]})
        for unit in (1, 1000)
    )
    for name in ("a_f[v]", "a_sd(1|g)"):
        scales = [model.priors[name].arguments["sigma"] for model in (small, large)]
        assert scales[1] == pytest.approx(1000 * scales[0], rel=1e-4)
    assert not any(linear.centred.any() for linear in small.spec.parameters.linears)


def test_a_prior_in_the_wrong_units_is_reported():
    with pytest.warns(cr.ModelWarning, match="conflict.*a_Intercept"):
        curve(priors=PRIORS | {"a": "normal(4, 0.05)", "sigma": "lognormal(-1, 0.1)"}).fit(seed=1)


@pytest.mark.parametrize(
    ("formulas", "priors", "message"),
    [
        (DECAY, {"a": "normal(5, 2)"}, "proper priors for 'b_Intercept'"),
        (["y ~ a * exp(-b * t)", "a ~ 0 + f", "b ~ 1"], {"b": "normal(0, 1)"}, r"'a_f\[u\]'"),
        (["y ~ a * exp(-b * t)", "a ~ 1"], {}, "no column 'b'.*needs a formula"),
        (["y ~ a * t", "a + b ~ 1"], {}, "formula for 'b', which is neither"),
        (["y ~ t"], {}, "a formula for each parameter"),
        (["y ~ a * t + (1 | g)", "a ~ 1"], {}, r"Put it in a parameter's formula"),
        (["y ~ sigma * t", "sigma ~ 1"], {}, "parameter of the family"),
        (["y ~ mu * t", "mu ~ 1"], {}, "another name"),
        (["y ~ scale(a * t)", "a ~ 1"], {}, "cannot stand in a non-linear formula"),
        (["y ~ a * f", "a ~ 1"], {}, "must be numbers"),
        (["y ~ a * __import__('os')", "a ~ 1"], {}, "no formula function"),
        (["y ~ a * t", "nlf(a ~ exp(b))", "b ~ 1"], {}, r"brms's nlf\(\)"),
        (["y ~ a * t", "a ~ 1", "sigma ~ a"], {}, "Only the first formula"),
        (["y ~ SSlogis(t, a)", "a ~ 1"], {}, r"Write SSlogis\(input, Asym, xmid, scal\)"),
        (["y ~ a * t", "a ~ 1", "sigma = 1"], {}, "To fix a parameter, as brms does"),
        (["y ~ a * t", "a ~ 1"], {"a": "constant(1)"}, "does not have brms's prior"),
    ],
)
def test_mistakes_are_named(formulas, priors, message):
    with pytest.raises(cr.ModelError, match=message):
        curve(formulas, priors)


def test_a_mixture_and_an_average_over_subsets_are_refused_with_the_reason():
    with pytest.raises(cr.ModelError, match="one for each component"):
        curve(family="mixture(normal, normal)")
    for model in curve(), cr.Model("y ~ t", decay(), "mixture(normal, normal)"):
        with pytest.raises(cr.ModelError, match="terms of its own"):
            cr.average(model, evidence="marginal")


@pytest.mark.parametrize(
    ("call", "expected"),  # from R's stats, at t = 2, a = 3 and b = 0.5
    [
        ("SSasymp(t, a, b, -1)", 1.80214573),
        ("SSasympOff(t, a, b, 1)", 2.42311306),
        ("SSasympOrig(t, a, b)", 2.88906715),
        ("SSbiexp(t, a, b, 2, -1)", 1.06921626),
        ("SSfol(4, t, -1, b, a)", 0.0416981968),
        ("SSfpl(t, 1, a, b, 2)", 2.3583574),
        ("SSgompertz(t, a, 2, b)", 1.81959198),
        ("SSlogis(t, a, scal=b, xmid=1)", 2.64239123),
        ("SSmicmen(t, a, b)", 2.4),
        ("SSweibull(t, a, 1, -1, b)", 2.40563406),
    ],
)
def test_rs_self_starting_curves(call, expected):
    model = curve([f"y ~ {call}", "a + b ~ 1"])
    values = {"a_Intercept": np.array([3.0]), "b_Intercept": np.array([0.5]), "sigma": np.ones(1)}
    found = model.spec.predictor(model.spec.row_inputs(values, model.rows))
    assert found[0, 2] == pytest.approx(expected)


def test_a_forgotten_keyword_is_named():
    with pytest.raises(cr.ModelError, match="nonlinear=True"):
        cr.Model(DECAY, decay())


def test_a_straight_curve_is_the_linear_model_for_an_ordered_outcome():
    data = decay().assign(rating=lambda own: np.digitize(own["y"] + own["g"] % 3, [1.5, 3]))
    cuts = {"Intercept": "normal(0, 5)"}
    bent = curve(["rating ~ a * t", "a ~ 1"], cuts | {"a": "normal(0, 2)"}, data, "cumulative")
    line = cr.Model("rating ~ t", data, "cumulative", cuts | {"t": "normal(0, 2)"}, center=False)
    found, expected = (cr.summary(own.fit(seed=1)) for own in (bent, line))
    np.testing.assert_array_less(
        np.abs(found["mean"].values - expected["mean"]), found["sd"].values / 8
    )


def test_starts_are_found_for_many_coefficients_and_for_shared_groups():
    data = decay(60)
    for rights in (["a ~ 0 + C(g)", "b ~ 1"], ["a + b ~ 1 + (1 | p | g)"]):
        model = curve([DECAY[0], *rights], data=data)
        with np.errstate(all="ignore"):
            problem = prepared(model.spec, model.rows)
            mode = starts.modes(problem, starts.pool(problem))[0]
        values = dict(
            zip(model.spec.parameters.population, problem.space.constrain(mode.centre), strict=True)
        )
        assert values["b_Intercept"] == pytest.approx(0.4, abs=0.03)
