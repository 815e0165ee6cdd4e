import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import credibly as cr


@pytest.fixture(scope="module")
def veteran():
    return cr.datasets.load("veteran")


@pytest.fixture(scope="module")
def weibull(veteran):
    model = cr.Model("time | cens(censored) ~ trt + karno", veteran, "weibull")
    return model.fit(draws=100, seed=1)


def draws(fit, name):
    return fit.posterior[name].values.reshape(4, -1, 1)


def shape_and_scale(fit, karno, trt):
    eta = draws(fit, "Intercept") + draws(fit, "karno") * karno.values + draws(fit, "trt") * trt
    return draws(fit, "shape"), np.exp(eta) / special.gamma(1 + 1 / draws(fit, "shape"))


def test_curves_means_and_hazards_are_the_weibull_s(weibull, veteran):
    k, scale = shape_and_scale(weibull, veteran.karno, 2)
    each = stats.weibull_min(k, scale=scale)

    def found(kind, time):
        return cr.survival(weibull, [5, time], "trt", kind=kind, summary=False).sel(
            trt=2, time=time
        )

    assert_allclose(found("survival", 90), each.sf(90).mean(axis=-1))
    assert_allclose(found("hazard", 90), each.pdf(90).mean(axis=-1) / each.sf(90).mean(axis=-1))
    for time in (30, 365, 20_000):
        wanted = (each.mean() * special.gammainc(1 / k, (time / scale) ** k)).mean(axis=-1)
        assert_allclose(found("rmst", time), wanted, atol=0.02 * wanted.std())
    assert cr.survival(weibull).iloc[0][["lower", "upper"]].tolist() == [1, 1]


def test_a_hazard_ratio_is_constant_under_proportional_hazards(weibull):
    found = cr.survival(weibull, [1, 90, 1e7], "trt", kind="hazard_ratio", summary=False)
    wanted = np.exp(-draws(weibull, "shape") * draws(weibull, "trt"))
    assert_allclose(found.sel(trt="2 / 1"), wanted.repeat(3, axis=-1))


def test_arms_are_compared_draw_by_draw(weibull):
    arms = cr.survival(weibull, 365, "trt", kind="rmst", summary=False)
    table = cr.survival(weibull, 365, "trt", kind="rmst", how="difference")
    assert table.loc[("2 vs 1", 365), "sd"] == pytest.approx(arms.diff("trt").std(ddof=1))


@pytest.mark.parametrize(
    ("left", "family"), [("log(time)", "normal"), ("time | trunc(lb=entry)", "lognormal")]
)
def test_times_are_the_column_s_own_and_entry_does_not_count(veteran, left, family):
    data = veteran.assign(entry=veteran.time / 3)
    priors = {"Intercept": "normal(4, 1)", "sigma": "lognormal(0, 0.2)", "sd": "normal(0, 0.5)"}
    prior = cr.Model(f"{left} ~ (1 | celltype)", data, family, priors).prior_predictive(20, seed=1)
    mu, sigma, sd = (prior.prior[name].values for name in ("Intercept", "sigma", "sd(1|celltype)"))
    wanted = stats.lognorm(np.hypot(sigma, sd), scale=np.exp(mu))
    for kind, value in (("survival", wanted.sf(50)), ("hazard", wanted.pdf(50) / wanted.sf(50))):
        found = cr.survival(prior, 50, kind=kind, groups="marginal", summary=False)
        assert_allclose(found[..., 0], value, rtol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"times": "trt"}, "goes in term="),
        ({"times": -1}, "from zero up"),
        ({"times": [0, 1], "kind": "hazard"}, "above zero"),
        ({"kind": "hazard_ratio"}, "needs the column"),
        ({"kind": "rsmt"}, "Did you mean 'rmst'"),
    ],
)
def test_faults_are_named(weibull, options, message):
    with pytest.raises(cr.ModelError, match=message):
        cr.survival(weibull, **options)
