"""The cox family: its spline against SciPy's, and its fits against R's survival package."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, interpolate, stats

import credibly as cr
from credibly.families.hazards import with_knots
from credibly.families.likelihood import likelihood_of

KNOTS, SLOPES, MU = np.log([0.5, 2, 7, 30]), np.array([2.0, 0.1, 1.5]), 0.4
LIKELIHOOD = likelihood_of(with_knots(4), additions=frozenset(["cens"]))


def values_at(y, code=0, slopes=SLOPES):
    first, shape, *later = slopes
    own = {"mu": np.log(MU), "shape": shape, "y": y, "cens": code + 0 * np.array(y)}
    own |= {f"baseline{k}": slope / shape for k, slope in enumerate([first, *later], 1)}
    own |= {f"knot[{k}]": knot for k, knot in enumerate(KNOTS)}
    return {name: np.atleast_2d(value).astype(float) for name, value in own.items()}


def cumulative_hazard(t):
    heights = np.cumsum([0, *(SLOPES * np.diff(KNOTS))])
    slopes = [SLOPES[0], stats.hmean(SLOPES[:2]), stats.hmean(SLOPES[1:]), SLOPES[2]]
    spline = interpolate.CubicHermiteSpline(KNOTS, heights, slopes)

    def inside(t):
        return MU * np.exp(spline(np.log(t)) - spline(KNOTS[1]))

    late = (inside(30) - inside(7)) / 23
    return inside(np.clip(t, 0.5, 30)) * np.minimum(t / 0.5, 1) + late * np.maximum(t - 30, 0)


def test_the_density_and_both_tails_are_the_splines(slopes_agree):
    t = np.array([1e-200, 0.1, 0.6, 2.001, 3, 20, 31, 1e6])
    H = cumulative_hazard(t)
    hazard = (cumulative_hazard(t * (1 + 1e-6)) - cumulative_hazard(t * (1 - 1e-6))) / (2e-6 * t)
    assert LIKELIHOOD.logp(values_at(t))[0] == pytest.approx(np.log(hazard) - H, rel=1e-6)
    assert LIKELIHOOD.logp(values_at(t, 1))[0] == pytest.approx(-H, rel=1e-9)
    assert LIKELIHOOD.logp(values_at(t, -1))[0] == pytest.approx(np.log(-np.expm1(-H)), rel=1e-9)
    assert LIKELIHOOD.logp(values_at(0))[0, 0] == pytest.approx(np.log(hazard[0]))
    slopes_agree(LIKELIHOOD, values_at([0, 0.1, 3, 40, 0, 3, 40], np.repeat([0, 1], [4, 3])))


def test_equal_slopes_make_a_weibull():
    t, weibull = [0.6, 3, 29], stats.weibull_min(1.7, scale=2 * MU ** (-1 / 1.7))
    assert LIKELIHOOD.logp(values_at(t, 0, [1.7] * 3))[0] == pytest.approx(weibull.logpdf(t))


@pytest.mark.parametrize("what", ["mean", "median"])
@pytest.mark.parametrize("by_row", ["mu", "shape", "baseline2"])
def test_draws_and_rows_together_are_each_alone(what, by_row):
    values = values_at(1)
    values["baseline1"] = values["baseline1"] * [[0.5], [1], [2]]
    values[by_row] = values[by_row] * [[0.1, 0.9, 1.4, 3]]
    together = LIKELIHOOD.closed_form(what, values)
    for place in np.ndindex(3, 4):
        one = {k: np.broadcast_to(v, (3, 4))[place].reshape(1, 1) for k, v in values.items()}
        assert together[place] == pytest.approx(LIKELIHOOD.closed_form(what, one).item())


def test_its_mean_median_and_draws():
    ends = [0, 0.5, 2, 7, 30, 2000]
    mean = integrate.quad(lambda t: np.exp(-cumulative_hazard(t)), 0, 2000, points=ends)[0]
    assert LIKELIHOOD.closed_form("mean", values_at(1)).item() == pytest.approx(mean)
    median = LIKELIHOOD.closed_form("median", values_at(1)).item()
    assert cumulative_hazard(median) == pytest.approx(np.log(2))
    drawn = LIKELIHOOD.simulate(values_at(np.ones(20_000)), np.random.default_rng(0))[0]
    assert stats.kstest(cumulative_hazard(drawn), "expon").pvalue > 0.001


def test_a_fit_matches_coxph_in_any_units_and_after_saving(tmp_path):
    veteran = cr.datasets.load("veteran").eval("seconds = 86400 * time")
    model = cr.Model("Surv(seconds, 1 - censored) ~ karno + age", veteran, "cox")
    cr.save(model.fit(draws=250, seed=1), tmp_path / "fit.nc")
    fit = cr.load(tmp_path / "fit.nc")
    found, errors = cr.summary(fit).loc[["karno", "age"]], np.array([0.005199, 0.009077])
    assert (abs(found["mean"] - [-0.03371, -0.002392]) < 0.3 * errors).all()
    assert found["sd"].to_numpy() == pytest.approx(errors, rel=0.1)
    curve = cr.survival(fit, [30 * 86400, 180 * 86400])  # Kaplan and Meier's errors are near 0.04
    assert curve["mean"].to_numpy() == pytest.approx([0.700, 0.222], abs=0.04)


@pytest.mark.parametrize("power", [2.5, 0.1])
def test_a_hazard_ratio_survives_any_bending_of_the_time_scale(power):
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    data = pd.DataFrame({"t": np.expm1(rng.exponential(np.exp(-x)) ** 0.5) ** power, "x": x})
    slope = cr.summary(cr.Model("t | bhaz(df=6) ~ x", data, "cox").fit(draws=100, seed=1)).loc["x"]
    assert abs(slope["mean"] - 1) < 2.5 * slope["sd"]


def test_a_start_and_a_stop_are_late_entry():
    data = pd.DataFrame({"a": [0, 1, 2.0], "b": [3, 4, 5.0], "died": [1, 0, 1]})
    rows = cr.Model("Surv(a, b, died) ~ 1", data, "cox").rows
    assert [[*own] for own in (rows.data["lb"], rows.y, rows.data["cens"])] == [
        [0, 1, 2],
        [3, 4, 5],
        [0, 1, 0],
    ]


def test_knots_are_set_in_the_formula():
    with pytest.raises(cr.ModelError, match=r"bhaz\(df=8\)"):
        cr.families.cox(df=8)
