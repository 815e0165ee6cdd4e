"""Whole fits: one contract for every family, and agreement with other software on real data."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, special, stats
from statsmodels.tools.numdiff import approx_hess

import credibly as cr
from credibly.families.builtin import BUILT_IN

pytestmark = pytest.mark.filterwarnings("error::credibly.ModelWarning")
close = np.testing.assert_allclose
WEAK = {"Intercept": "normal(0, 50)", "slopes": "normal(0, 50)"}


def simulated(known, rows=400):
    rng = np.random.default_rng(3)
    x = rng.normal(size=rows)
    eta = 0.5 * x + 0.7 * (known.family.support != "ordered")
    data = pd.DataFrame({"x": x, "y": known.scipy(eta).rvs(rows, rng), "n": 12})
    truth = {
        "ordered": {
            "Intercept[0|1]": -1,
            "Intercept[1|2]": 0.2,
            "Intercept[2|3]": 1.1,
            "x": 0.5,
        },
        "categorical": {"1_Intercept": 0.7, "1_x": 0.5, "2_Intercept": -0.7, "2_x": -0.5},
    }.get(known.family.support, {"Intercept": 0.7, "x": 0.5, **known.scalars})
    left = "y | trials(n)" if "trials" in known.family.arguments else "y"
    return f"{left} ~ x", data, pd.Series(truth), eta


def test_contract(known, tmp_path):
    formula, data, truth, eta = simulated(known)
    model = cr.Model(formula, data, known.name)
    assert np.isfinite(model.prior_predictive(20, seed=1).prior_predictive["y"]).all()
    idata = model.fit(seed=1, draws=500)
    table = cr.summary(idata)
    assert set(table.index) == set(truth.index)
    assert (abs(table["mean"] - truth) < 4 * table.sd).all()

    # At the truth the score is higher than LOO's by a chi-squared's half, less the parameters.
    gap = cr.loo(idata).elpd - known.logp(eta, data.y.to_numpy()).sum()
    assert -1.5 * len(truth) - 1 < gap < stats.chi2.isf(1e-4, len(truth)) / 2

    predicted = cr.predict(idata, data.head(100), kind="mean", seed=1)
    if not known.likelihood().levels:
        assert (abs(predicted["mean"] - known.scipy(eta[:100]).mean()) < 4 * predicted.sd).all()
    if known.name != "categorical":
        covered = cr.coverage(idata, prob=0.8).iloc[0]
        assert abs(covered["covered"] - covered["expected"]) < 4 * np.sqrt(0.8 * 0.2 / len(data))
    cr.save(idata, tmp_path / "fit.nc")
    again = cr.predict(cr.load(tmp_path / "fit.nc"), data.head(100), kind="mean", seed=1)
    pd.testing.assert_frame_equal(again, predicted)


WITH_UNITS = {f.name for f in BUILT_IN.values() if f.support in ("real", "positive", "nonnegative")}
WITH_UNITS -= {"cox", "tweedie"}  # the first has a test of its own; phi's units depend on power


@pytest.mark.parametrize("known", sorted(WITH_UNITS), indirect=True)
def test_default_priors_follow_the_outcomes_units(known):
    formula, data, *_ = simulated(known, rows=12)
    models = [cr.Model(formula, data.assign(y=data.y * k), known.name) for k in (1, 1000)]
    small, large = (m.prior_predictive(4000, seed=1).prior_predictive["y"].values for m in models)
    assert stats.ks_2samp(small[0, :, 0], large[0, :, 0] / 1000, method="asymp").statistic < 0.05


def agrees(idata, estimates, errors):
    """Under weak priors a posterior is the likelihood's normal curve, to order 1 / sqrt(n)."""
    table = cr.summary(idata).loc[list(estimates)]
    close((table["mean"] - pd.Series(estimates)) / errors, 0, atol=0.3)
    close(table.sd / errors, 1, atol=0.12)


@pytest.mark.parametrize(
    ("link", "estimates", "errors"),
    [
        (
            "logit",
            [0.579412, 1.287367, 0.269655, -0.032084, 1.122400],
            [0.1039, 0.1258, 0.0934, 0.0967, 0.1008],
        ),
        (
            "probit",
            [0.356154, 0.785532, 0.168191, -0.019559, 0.691046],
            [0.0637, 0.0758, 0.0571, 0.0594, 0.0609],
        ),
        (
            "cloglog",
            [0.373347, 0.900281, 0.160946, -0.468538, 0.366305],
            [0.0699, 0.0920, 0.0644, 0.0667, 0.0627],
        ),
    ],
)
def test_cumulative_matches_polr(link, estimates, errors):
    # MASS::polr(Sat ~ Infl + Cont, housing, weights = Freq, Hess = TRUE, method = link)
    names = ["Infl[Medium]", "Infl[High]", "Cont[High]"]
    names += ["Intercept[Low|Medium]", "Intercept[Medium|High]"]
    counted = cr.datasets.load("housing").value_counts().reset_index()
    model = cr.Model(
        "Sat | weights(count) ~ Infl + Cont", counted, cr.families.cumulative(link), WEAK
    )
    agrees(model.fit(seed=1), dict(zip(names, estimates, strict=True)), errors)


def test_categorical_matches_statsmodels():
    housing = cr.datasets.load("housing")
    X = sm.add_constant(1.0 * (housing.Cont == "High"))
    other = sm.MNLogit(housing.Sat.cat.codes, X).fit(disp=0)
    names = [f"{k}_{term}" for k in ("Medium", "High") for term in ("Intercept", "Cont[High]")]
    estimates = dict(zip(names, other.params.T.values.ravel(), strict=True))
    idata = cr.Model("Sat ~ Cont", housing, "categorical", WEAK).fit(seed=1)
    agrees(idata, estimates, other.bse.T.values.ravel())


@pytest.mark.parametrize(
    ("family", "estimates", "errors"),
    [
        ("weibull", {"karno": 0.0353150, "trt": -0.126810}, [0.004791, 0.18133]),
        ("lognormal", {"karno": 0.0402604, "trt": -0.119691}, [0.004892, 0.19376]),
    ],
)
def test_right_censoring_matches_survreg(family, estimates, errors):
    # survival::survreg(Surv(time, 1 - censored) ~ karno + trt, veteran, dist = family)
    model = cr.Model(
        "time | cens(censored) ~ karno + trt", cr.datasets.load("veteran"), family, WEAK
    )
    agrees(model.fit(seed=1), estimates, errors)


def test_interval_censoring_matches_survreg():
    # With deaths known to a 30-day month, and lo = NA in the first:
    # survreg(Surv(lo, hi, type = "interval2") ~ karno, dist = "lognormal")
    data = cr.datasets.load("veteran")
    data["lo"] = np.where(data.censored, data.time, data.time // 30 * 30)
    data = data.assign(hi=data.lo + 30, kind=np.where(data.censored, "right", "interval"))
    idata = cr.Model("lo | cens(kind, hi) ~ karno", data, "lognormal", WEAK).fit(seed=1)
    agrees(idata, {"Intercept": 1.806275, "karno": 0.0406696}, [0.33463, 0.005208])


def test_zero_inflation_with_its_own_formula_matches_statsmodels():
    roaches = cr.datasets.load("roaches")
    X, Z = (sm.add_constant(roaches[name]) for name in ("treatment", "senior"))
    other = sm.ZeroInflatedPoisson(roaches.y, X, Z, exposure=roaches.exposure2)
    other = other.fit(disp=0, maxiter=500)
    formulas = ["y ~ treatment + offset(log(exposure2))", "zi ~ senior"]
    priors = WEAK | {f"zi_{name}": prior for name, prior in WEAK.items()}
    idata = cr.Model(formulas, roaches, "zero_inflated_poisson", priors).fit(seed=1)
    names = ["zi_Intercept", "zi_senior", "Intercept", "treatment"]
    agrees(idata, dict(zip(names, other.params, strict=True)), other.bse.values)


def maximum_likelihood(logp, start):
    def loss(theta):
        return -logp(*theta).sum()

    best = optimize.minimize(loss, start, method="Nelder-Mead", options={"maxiter": 5000}).x
    return best, np.sqrt(np.diag(np.linalg.inv(approx_hess(best, loss))))


def test_truncation_matches_scipy():
    kids = cr.datasets.load("kidiq").query("kid_score >= 60")

    def logp(a, b, sigma):
        mu = a + b * kids.mom_iq
        return stats.truncnorm.logpdf(kids.kid_score, (60 - mu) / sigma, np.inf, mu, sigma)

    best, errors = maximum_likelihood(logp, [40, 0.5, 15])
    idata = cr.Model("kid_score | trunc(lb=60) ~ mom_iq", kids).fit(seed=1)
    agrees(idata, dict(zip(["Intercept", "mom_iq", "sigma"], best, strict=True)), errors)
    assert cr.posterior_predictive(idata, seed=1).posterior_predictive["kid_score"].min() >= 60


def test_known_errors_beside_sigma_match_scipy():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"s": rng.uniform(0.3, 2, 400)})
    data["y"] = rng.normal(2, np.hypot(data.s, 1.5))
    best, errors = maximum_likelihood(
        lambda mu, sigma: stats.norm.logpdf(data.y, mu, np.hypot(data.s, sigma)), [2, 1]
    )
    idata = cr.Model("y | se(s, sigma=True) ~ 1", data).fit(seed=1)
    agrees(idata, {"Intercept": best[0], "sigma": best[1]}, errors)


@pytest.mark.parametrize(
    ("formula", "new", "fitted", "errors"),
    [
        (
            "kid_score ~ s(mom_iq)",
            {"mom_iq": [75, 85, 100, 115, 135]},
            [63.3624, 76.8039, 89.5735, 95.6139, 102.7832],
            [3.117, 1.438, 1.378, 1.694, 3.872],
        ),
        (
            "kid_score ~ hs + s(mom_iq, by=hs)",
            {"mom_iq": [80, 100, 80, 100, 125], "hs": list("00111")},
            [66.0238, 85.4165, 75.3779, 89.6981, 99.2626],
            [2.556, 2.213, 2.417, 1.377, 2.013],
        ),
    ],
)
def test_smooths_match_mgcv(formula, new, fitted, errors):
    # predict(mgcv::gam(formula, method = "REML"), new, se.fit = TRUE), with bs = "cr" and k = 10.
    # mgcv holds the smoothness at its estimate, so its curve differs a little and is surer.
    kids = cr.datasets.load("kidiq").assign(hs=lambda d: d.mom_hs.astype(str))
    straight = {"sd(s(mom_iq):hs[0])": "normal(0, 0.01)"}  # mgcv gives it 1.005 degrees of freedom
    idata = cr.Model(formula, kids, priors=straight if "hs" in new else None).fit(seed=1)
    found = cr.predict(idata, new, kind="mean")
    assert idata.attrs["method"] == "collapsed"
    close((found["mean"] - fitted) / errors, 0, atol=0.5)
    assert (found.sd / errors).between(0.9, 1.4).all()


def test_the_horseshoe_shrinks_noise_and_spares_signal():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(150, 12))).add_prefix("x")
    data["y"] = rng.binomial(1, special.expit(2 * data.x0))
    idata = cr.Model("y ~ .", data, "bernoulli", {"slopes": "horseshoe()"}).fit(seed=1)
    found = cr.summary(idata).loc[data.columns[:-1]]
    plain = sm.Logit(data.y, sm.add_constant(data.iloc[:, :-1])).fit(disp=0).params
    assert abs(found["mean"]["x0"] - 2) < 3 * found.sd["x0"]
    assert (found["mean"].iloc[1:] ** 2).sum() < (plain.iloc[2:] ** 2).sum() / 2


@pytest.mark.long
def test_a_skew_normal_over_six_groups_has_no_divergences():
    kids = cr.datasets.load("kidiq")
    band = pd.cut(kids.mom_iq, [0, 85, 115, 200], labels=False)
    kids = kids.assign(g=2 * band + kids.mom_hs, iq=kids.mom_iq - 100, age=kids.mom_age - 23)
    idata = cr.Model("kid_score ~ iq + age + (iq + age | g)", kids, "skew_normal").fit(
        seed=1, draws=500
    )
    assert not idata.sample_stats.get("diverging", np.zeros(1)).any()
    assert cr.summary(idata).upper["alpha"] < 0  # the scores trail off downwards


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_a_binomial_without_trials_is_a_bernoulli(link):
    binomial = cr.families.binomial(link)
    for y in ([0, 1, 1], [False, True, True], ["no", "yes", "yes"]):
        model = cr.Model("y ~ 1", {"y": y}, binomial)
        assert model.family is cr.families.bernoulli(link)
        assert list(model.rows.y) == [0, 1, 1]
    for counts in ([3, 7], [0, 1, 2]):  # two counts are not two levels
        with pytest.raises(cr.ModelError, match=r"trials\(n\)"):
            cr.Model("y ~ 1", {"y": counts}, binomial)
