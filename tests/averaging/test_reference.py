"""Against BAS and lme4."""

import numpy as np
import pytest

import credibly as cr

CASES = 22


def fitted(shared, case):
    data = shared.csv(case["csv"], case["derive"])
    model = cr.Model(case["formula"], data, family=case["family"])
    return data, cr.average(model, case["evidence"], case["model_prior"], seed=1)


def test_every_case_is_run(shared):
    assert len(shared.reference("averaging")) == CASES


@pytest.mark.parametrize("number", range(CASES))
def test_case(shared, number):
    case = shared.reference("averaging")[number]
    idata = fitted(shared, case)[1]
    integrated = case["evidence"] in ("hyper_g", "zellner_siow")
    tolerance = 5e-3 if "|" in case["formula"] else 1e-4 if integrated else 1e-6
    inclusion = idata["models"]["inclusion"].to_series()
    assert inclusion.to_dict() == pytest.approx(case["inclusion"], abs=tolerance)
    top = cr.top_models(idata, len(case["top_models"]))
    for row, expected in zip(top.itertuples(), case["top_models"], strict=True):
        assert set(row.terms) == set(expected["terms"])
        assert row.probability == pytest.approx(expected["probability"], abs=tolerance)
        assert row.bic == pytest.approx(expected.get("bic", row.bic), abs=0.01)
    table = cr.summary(idata)
    # Outside the normal family, BAS's means are those of maximum likelihood estimates.
    for name, mean in case.get("mean", {}).items() if case["family"] == "normal" else ():
        assert table.loc[name, "mean"] == pytest.approx(mean, abs=1e-4 * table.loc[name, "sd"])


def test_kid_scores_sds_intervals_and_predictions(shared):
    case = shared.reference("averaging")[0]
    data, idata = fitted(shared, case)
    table = cr.summary(idata)
    for name, sd in case["bas_sd"].items():
        assert table.loc[name, "sd"] == pytest.approx(sd, rel=0.005)
    for name in ("hs", "IQ"):
        # A 2.5% quantile of 4,000 draws has a Monte Carlo error near 0.04 sd.
        ends = table.loc[name, ["lower", "upper"]].to_numpy(float)
        assert ends == pytest.approx(case["interval95"][name], abs=0.16 * table.loc[name, "sd"])
    predicted = cr.predict(idata, data.head(3), seed=1)
    expected = np.array([[row["mean"], *row["response95"]] for row in case["predictions"]])
    assert predicted[["mean", "lower", "upper"]].to_numpy() == pytest.approx(
        expected, abs=0.16 * 18
    )
