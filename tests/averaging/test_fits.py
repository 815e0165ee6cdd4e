"""Averages of fits that the user chose."""

import pickle

import numpy as np
import pytest
from scipy import optimize, special

import credibly as cr
from credibly.averaging import bic, evidence_sensitivity


@pytest.fixture(scope="module")
def kids():
    return cr.datasets.load("kidiq")


def fit(formula, data, **options):
    return cr.Model(formula, data, **options).fit(seed=1)


def mixed_mean(fits, weights, data):
    return sum(w * cr.predict(fits[k], data, kind="mean")["mean"] for k, w in weights.items())


def test_nested_fits_match_the_average_over_subsets(kids):
    fits = {"iq": fit("kid_score ~ mom_iq", kids), "both": fit("kid_score ~ mom_iq + mom_hs", kids)}
    idata = cr.average(fits, seed=1)
    whole = cr.average(cr.Model("kid_score ~ mom_iq + mom_hs", kids), always="mom_iq")
    ours, theirs = cr.summary(idata), cr.summary(whole)
    assert "members" not in idata.children
    assert ours["inclusion"].to_numpy() == pytest.approx(theirs["inclusion"].to_numpy())
    assert (np.abs(ours["mean"] - theirs["mean"]) < 0.07 * theirs["sd"]).all()
    assert list(cr.top_models(idata).index) == ["both", "iq"]
    assert cr.best_model(idata).formula == "kid_score ~ mom_iq + mom_hs"
    tilted = cr.top_models(cr.average(fits, model_prior={"iq": 3, "both": 1}))["probability"]
    plain = cr.top_models(idata)["probability"]
    assert tilted["iq"] / tilted["both"] == pytest.approx(3 * plain["iq"] / plain["both"])


@pytest.mark.parametrize(("evidence", "error"), [("bic", 1e-9), ("marginal", 0.02)])
def test_a_logged_outcome_and_the_lognormal_weigh_the_same(kids, evidence, error):
    fits = {
        "logged": fit("log(kid_score) ~ mom_iq", kids),
        "lognormal": fit("kid_score ~ mom_iq", kids, family="lognormal"),
    }
    idata = cr.average(fits, evidence, seed=1)
    assert cr.top_models(idata)["probability"].to_numpy() == pytest.approx(0.5, abs=error)
    ours, theirs = (cr.predict(own, kids.head(), kind="mean") for own in (idata, fits["lognormal"]))
    assert (np.abs(ours["mean"] - theirs["mean"]) < 0.1 * theirs["sd"]).all()


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("kid_score ~ mom_hs", "normal"),
        ("kid_score ~ mom_hs + (1|mom_age)", "normal"),
        ("kid_score ~ mom_hs", "student_t"),
        ("kid_score ~ mom_hs", "lognormal"),
        ("kid_score ~ 0 + C(mom_hs)", "normal"),
        ("kid_score ~ offset(mom_age)", "normal"),
        (["kid_score ~ mom_hs", "sigma ~ mom_hs"], "normal"),
    ],
)
def test_each_draw_goes_through_its_own_model(kids, tmp_path, formula, family):
    fits = {"a": fit("kid_score ~ mom_iq", kids), "b": fit(formula, kids, family=family)}
    scores = {name: bic(cr.Model.from_fit(own)) / 2 for name, own in fits.items()}
    prior = {"a": 0.4, "b": 0.6 * np.exp(scores["b"] - scores["a"])}
    idata = cr.average(fits, model_prior=prior, seed=1)
    expected = mixed_mean(fits, {"a": 0.4, "b": 0.6}, kids.head())
    cr.save(idata, tmp_path / "a.nc")
    halved = idata.isel(draw=slice(0, None, 2))
    for own in (idata, cr.load(tmp_path / "a.nc"), pickle.loads(pickle.dumps(idata)), halved):
        predicted = cr.predict(own, kids.head(), kind="mean")
        assert (np.abs(predicted["mean"] - expected) < 0.08 * predicted["sd"]).all()
        assert cr.top_models(own)["probability"].to_numpy() == pytest.approx([0.6, 0.4])
        assert cr.best_model(own).family.name == family
    assert np.isfinite(cr.summary(idata)["mean"]).all()
    assert cr.coverage(idata, seed=1)["covered"].iloc[-1] > 0.9


def test_stacking_maximises_the_leave_one_out_score(kids):
    fits = {"iq": fit("kid_score ~ mom_iq", kids), "hs": fit("kid_score ~ mom_hs", kids)}
    a, b = (np.exp(cr.loo(own).elpd_i.values) for own in fits.values())
    best = optimize.minimize_scalar(lambda w: -np.log(w * a + (1 - w) * b).sum(), bounds=(0, 1))
    weights = cr.top_models(cr.average(fits, "stacking", seed=1))["probability"]
    assert weights["iq"] == pytest.approx(best.x, abs=0.005)


def test_stacking_ignores_rows_of_no_weight(kids):
    data = kids.assign(w=np.arange(len(kids)) % 4 > 0)
    weights = [
        cr.top_models(
            cr.average(
                {x: fit(f"{left} ~ {x}", rows) for x in ("mom_iq", "mom_hs")}, "stacking", seed=1
            )
        )["probability"]
        for left, rows in [("kid_score | weights(w)", data), ("kid_score", data[data["w"]])]
    ]
    assert weights[0].to_numpy() == pytest.approx(weights[1].to_numpy(), abs=0.005)


def test_sensitivity_gives_the_weights_under_each_evidence(kids):
    fits = {x: fit(f"kid_score ~ mom_iq + {x}", kids) for x in ("mom_age", "mom_hs")}
    table = evidence_sensitivity(cr.average(fits, model_prior={"mom_age": 9, "mom_hs": 1}))
    assert len(table) == 6
    for evidence in ("bic", "aic", "marginal"):
        expected = cr.top_models(cr.average(fits, evidence, seed=2))["probability"].to_dict()
        assert table.loc[(evidence, "uniform"), :].to_dict() == pytest.approx(expected, abs=0.005)


def test_an_interaction_spelt_two_ways_is_not_averaged_with_zero(kids):
    rights = "mom_iq * mom_hs", "mom_hs * mom_iq"
    table = cr.summary(cr.average({r: fit(f"kid_score ~ {r}", kids) for r in rights}))
    assert table["inclusion"].to_numpy() == pytest.approx(1)


def test_priors_are_weighed_by_marginal_likelihood(kids):
    data = kids.assign(s=18.0)
    fits = {
        mean: fit("kid_score | se(s) ~ 1", data, priors={"Intercept": f"normal({mean}, 2)"})
        for mean in (85, 90)
    }
    scores = -np.square(kids["kid_score"].mean() - np.array([85, 90])) / (4 + 18**2 / len(kids)) / 2
    weights = cr.top_models(cr.average(fits, "marginal"))["probability"]
    assert weights[["85", "90"]].to_numpy() == pytest.approx(special.softmax(scores))
    with pytest.raises(cr.ModelError, match='evidence="marginal"'):
        cr.average(fits)


def test_fits_that_cannot_be_mixed(kids):
    first = fit("kid_score ~ mom_iq", kids)
    others = {
        "different rows .434 and 400": fit("kid_score ~ mom_iq", kids.head(400)),
        "different rows: their": fit("kid_score ~ mom_iq", kids[::-1]),
        "a probability and the other a density": fit("kid_score ~ mom_iq", kids, family="poisson"),
        "different outcomes": fit("mom_age ~ mom_iq", kids),
        "single fit": cr.average(cr.Model("kid_score ~ mom_iq", kids)),
        "Expected a fit": kids,
    }
    for words, other in others.items():
        with pytest.raises(cr.ModelError, match=words):
            cr.average({"a": first, "b": other})


def test_sigma_is_not_pooled_over_families():
    kids = cr.datasets.load("kidiq")
    families = ["normal", "asymmetric_laplace"]
    fits = {name: cr.Model("kid_score ~ mom_iq", kids, name).fit(seed=1) for name in families}
    assert list(cr.summary(cr.average(fits, seed=1)).index) == ["Intercept", "mom_iq"]
