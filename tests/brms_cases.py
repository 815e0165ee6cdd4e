"""The models that brms has fitted, and whether a fit of ours agrees."""

import numpy as np
import pandas as pd
import pytest

import credibly as cr


def case_of(shared, name):
    return next(case for case in shared.reference("brms") if case["name"] == name)


def model_of(shared, name):
    case = case_of(shared, name)
    options = {"family": case["family"], "priors": case["priors"], "center": case["center"]}
    if case["nonlinear"]:
        options["nonlinear"] = True
    if files := case["matrices"]:
        folder = shared.root / "data"
        options["matrices"] = {k: pd.read_csv(folder / v, index_col=0) for k, v in files.items()}
    return cr.Model(case["formula"], shared.csv(case["csv"], case["derive"]), **options)


def assert_agrees(shared, name, fit):
    """The tolerances are the reference's own: they allow for brms's Monte Carlo error."""
    case = case_of(shared, name)
    summary = cr.summary(fit).rename(index=lambda label: label.replace(" ", ""))
    pairs = [(label, summary.loc[label], right) for label, right in case["reference"].items()]
    if case["row_means"]:
        means = cr.predict(fit, kind="mean")
        pairs += [(row, means.iloc[int(row)], right) for row, right in case["row_means"].items()]
    reach = 0.12 + 3 / np.sqrt(case["lowest_ess"] or np.inf)
    for label, found, right in pairs:
        assert found["mean"] == pytest.approx(right["mean"], abs=reach * right["sd"]), label
        assert found["sd"] == pytest.approx(right["sd"], rel=0.17), label
