"""An average as a fit, the models chosen from it, and what it refuses."""

import contextlib
import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from scipy import special

import credibly as cr
from credibly.averaging import evidence_sensitivity


@pytest.fixture(scope="module")
def model():
    return cr.Model("kid_score ~ mom_hs + mom_iq + mom_age", cr.datasets.load("kidiq"))


@pytest.fixture(scope="module")
def idata(model):
    return cr.average(model, seed=1)


def test_it_survives_saving_pickling_and_slicing(idata, tmp_path):
    cr.save(idata, tmp_path / "a.nc")
    copies = cr.load(tmp_path / "a.nc"), pickle.loads(pickle.dumps(idata)), idata.isel(draw=[1, 5])
    for copy in copies:
        pd.testing.assert_frame_equal(cr.top_models(copy), cr.top_models(idata))
        exact = ["mean", "sd", "inclusion"]
        pd.testing.assert_frame_equal(cr.summary(copy)[exact], cr.summary(idata)[exact])
        assert cr.best_model(copy, "predictive").formula == "kid_score ~ mom_hs + mom_iq"
    pd.testing.assert_frame_equal(evidence_sensitivity(copies[0]), evidence_sensitivity(idata))


def test_checks_and_arviz_take_it(idata):
    import arviz as az

    assert cr.coverage(idata, prob=0.95, seed=1)["covered"].item() == pytest.approx(0.95, abs=0.03)
    assert list(az.summary(idata).index) == list(cr.summary(idata).index)


def test_a_seed_repeats_it(model, idata):
    assert cr.average(model, seed=1).identical(idata)
    assert not cr.average(model, seed=2)["posterior"].equals(idata["posterior"])


def test_best_models_against_brute_force():
    crime = np.log(
        cr.datasets.load("UScrime")[["y", "M", "Ed", "Po1", "Po2", "NW", "U1", "U2", "GDP"]]
    )
    centred, n, found = crime - crime.mean(), len(crime), {}
    y = centred.pop("y").to_numpy()
    for bits in product([False, True], repeat=8):
        X = centred.loc[:, list(bits)].to_numpy()
        fitted = X @ np.linalg.lstsq(X, y)[0]
        rss = np.square(y - fitted).sum() / (y @ y)
        found[bits] = (n - 1 - sum(bits)) * np.log1p(n) - (n - 1) * np.log1p(n * rss), fitted
    masks, fits = np.array(list(found)), np.array([fitted for _, fitted in found.values()])
    weights = special.softmax([score / 2 for score, _ in found.values()])
    expected = {
        "highest": masks[weights.argmax()],
        "median": weights @ masks >= 0.5,
        "predictive": masks[np.square(fits - weights @ fits).sum(axis=1).argmin()],
    }
    assert tuple(expected["predictive"]) != tuple(expected["highest"])
    idata = cr.average(cr.Model("y ~ .", crime), "g", seed=1)
    for which, mask in expected.items():
        assert cr.best_model(idata, which).formula == "y ~ " + " + ".join(centred.columns[mask])


def test_best_model_keeps_rows_and_priors():
    kids = cr.datasets.load("kidiq")
    kids = kids.assign(mom_age=kids["mom_age"].where(kids.index > 9))
    with pytest.warns(cr.ModelWarning):
        model = cr.Model("kid_score ~ mom_iq + mom_age", kids, priors={"slopes": "normal(0, 5)"})
    best = cr.best_model(cr.average(model, "marginal", seed=1), "predictive")
    assert (best.formula, len(best.data)) == ("kid_score ~ mom_iq", 424)
    assert str(best.priors["mom_iq"]) == "normal(0, 5)"


def test_sensitivity_repeats_the_average(model):
    options = {"always": "mom_iq", "max_size": 1}
    table = evidence_sensitivity(cr.average(model, **options))
    assert table.shape == (8, 2)
    assert table.index[0] == ("bic", "uniform")
    for (evidence, prior), row in table.iterrows():
        expected = cr.summary(cr.average(model, evidence, prior, draws=5, **options))["inclusion"]
        assert row.to_numpy() == pytest.approx(expected[row.index].to_numpy())


@pytest.mark.parametrize("right", ["1", "mom_iq", "0 + mom_iq", "0 + mom_iq + mom_age"])
@pytest.mark.parametrize("family", ["normal", "bernoulli"])
def test_the_smallest_spaces(model, tmp_path, right, family):
    idata = cr.average(cr.Model(f"mom_hs ~ {right}", model.data, family=family), seed=1)
    cr.save(idata, tmp_path / "a.nc")
    top = cr.top_models(cr.load(tmp_path / "a.nc"))
    assert len(top) == 2 ** right.count("mom")
    assert top["probability"].sum() == pytest.approx(1)
    assert cr.predict(idata, kind="mean")["mean"].mean() == pytest.approx(0.786, abs=0.06)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"evidence": "hyperg"}, "Did you mean 'hyper_g'"),
        ({"evidence": "stacking"}, "dict"),
        ({"always": ["mom_iqq"]}, "Did you mean 'mom_iq'"),
        ({"model_prior": "bernoulli(1)"}, "between 0 and 1"),
        ({"model_prior": "beta_binomial(1)"}, r"beta_binomial\(a, b\)"),
        ({"model_prior": "beta_binomial(0, 1)"}, "above zero"),
        ({"model_prior": {"mom_iq": 0.2}, "always": "mom_iq"}, "in every model"),
        ({"max_size": -1}, "max_size"),
        ({"g": 10}, "evidence='g'"),
        ({"evidence": "g", "g": 0}, "positive"),
        ({"search": "all"}, "enumerate"),
        ({"draws": 10**9}, "GiB"),
    ],
)
def test_bad_options(model, options, words):
    with pytest.raises(cr.ModelError, match=words):
        cr.average(model, **options)


def test_bad_models(model, idata):
    with pytest.raises(cr.ModelError, match='evidence="marginal"'):
        cr.average(model.with_priors({"mom_iq": "normal(0, 1)"}))
    with pytest.raises(cr.ModelError, match="flat prior on 'mom_iq'"):
        cr.average(model.with_priors({"mom_iq": "flat"}), "marginal")
    with pytest.raises(cr.ModelError, match="without group"):
        cr.average(cr.Model("kid_score ~ mom_iq + (1|mom_age)", model.data), "g")
    with pytest.raises(cr.ModelError, match="from_fit"):
        cr.average(idata)
    coin = cr.Model("y ~ 0 + x", {"y": [0, 0, 1, 1] * 5, "x": [-1, 1] * 10}, family="bernoulli")
    with pytest.raises(cr.ModelError, match="no parameters"):
        cr.best_model(cr.average(coin))
    with pytest.raises(cr.ModelError, match="single fit"):
        cr.top_models(model.fit(seed=1))


@pytest.mark.parametrize(("terms", "words"), [(50, "too many models"), (1001, "limit is 1,000")])
def test_limits_of_the_model_space(terms, words):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(20, terms + 1))).add_prefix("x")
    with pytest.raises(cr.ModelError, match=words):
        cr.average(cr.Model("x0 ~ .", data), search="enumerate")


@given(
    st.from_regex(
        r"(uniform|bernoulli|beta_binomial)?\(?[-0-9.e,nanif =ab]{0,8}\)?", fullmatch=True
    )
)
def test_any_model_prior_gives_a_result_or_an_error(model, text):
    with contextlib.suppress(cr.ModelError):
        top = cr.top_models(cr.average(model, model_prior=text, draws=2), 8)
        assert top["probability"].sum() == pytest.approx(1)
