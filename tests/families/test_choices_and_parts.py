"""Whole fits of outcomes that are more than one number: a choice with a time, and parts."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import credibly as cr


@pytest.fixture(scope="module")
def decisions():
    return cr.datasets.load("lexical").query("subject == 'L1'")


def test_a_diffusion_gives_one_answer_in_seconds_and_in_milliseconds(decisions):
    fast, slow = (
        cr.Model("rt | dec(correct) ~ frequency", table, "wiener").fit(draws=250, seed=1)
        for table in (decisions.assign(rt=decisions.rt / 1000), decisions)
    )
    times = [cr.effects(fit, "frequency")["mean"].to_numpy() for fit in (fast, slow)]
    assert 1000 * times[0] == pytest.approx(times[1], rel=0.01)
    assert times[1] == pytest.approx(decisions.groupby("frequency").rt.mean(), rel=0.06)
    drift, bs, bias = (slow["posterior"][name].values for name in ("Intercept", "bs", "bias"))
    chance = np.expm1(-2 * drift * bs * bias) / np.expm1(-2 * drift * bs)  # the gambler's ruin
    found = cr.effects(slow, "frequency", kind="choice").loc["low", "mean"]
    assert found == pytest.approx(chance.mean())
    errors = cr.ppc(slow, seed=1).loc["mean[lower]"]
    assert errors["observed"] == pytest.approx(decisions.query("correct == 0").rt.mean())


def test_wiener_passes_its_check():
    assert "choice" in cr.check_family("wiener").index.get_level_values("test")


def signed_lognormal(mu, sigma, p):
    def logp(y, mu, sigma, p):
        side = pm.math.switch(y > 0, pm.math.log(p), pm.math.log(1 - p))
        return side + pm.logp(pm.LogNormal.dist(mu, sigma), abs(y))

    def random(mu, sigma, p, rng, size):
        return rng.lognormal(mu, sigma, size) * np.where(rng.random(size) < p, 1, -1)

    return pm.CustomDist.dist(mu, sigma, p, logp=logp, random=random)


def test_ones_own_family_of_a_choice_and_a_time_is_checked_fitted_and_simulated(decisions):
    family = cr.Family(
        "signed",
        signed_lognormal,
        priors={"sigma": "lognormal(-1, 0.5)", "p": "beta(1, 1)"},
        choice=lambda mu, sigma, p: p,
        support="choice_time",
        log_scale=True,
    )
    cr.check_family(family)
    fit = cr.Model("rt | dec(correct) ~ 1", decisions, family).fit(seed=1)
    right = stats.beta(1 + decisions.correct.sum(), 1 + (1 - decisions.correct).sum())
    found = cr.summary(fit).loc["p"]
    assert found["mean"] == pytest.approx(right.mean(), abs=0.1 * right.std())
    share = cr.ppc(fit, seed=1).loc["share[upper]"]
    assert share["observed"] == pytest.approx(decisions.correct.mean())
    assert share["lower"] < share["observed"] < share["upper"]


def test_counts_in_categories_are_the_categorical_model_of_single_rows(tmp_path):
    homes = cr.datasets.load("housing")
    counts = pd.crosstab(homes.Cont, homes.Sat).rename(columns=str).reset_index()
    model = cr.Model("cbind(Low, Medium, High) ~ Cont", counts, "multinomial")
    cr.save(model.fit(seed=1), tmp_path / "fit.nc")
    fit = cr.load(tmp_path / "fit.nc")
    low, _, high = counts.iloc[0, 1:]
    found = cr.summary(fit).loc["High_Intercept"]
    assert found["mean"] == pytest.approx(np.log(high / low), abs=0.1 * found["sd"])
    assert found["sd"] == pytest.approx(np.sqrt(1 / high + 1 / low), rel=0.07)
    assert cr.ppc(fit, "mean", outcome="High", seed=1)["observed"].item() == counts.High.mean()
