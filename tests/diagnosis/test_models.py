"""Each kind of model is diagnosed, and `Model` takes its mend."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import credibly as cr
from credibly.diagnosis.table import CHECKS

PEOPLE = [f"p{k:02}" for k in range(30)]
APART = pd.DataFrame(abs(np.subtract.outer(range(30), range(30))), PEOPLE, PEOPLE)
CURVE = {
    "nonlinear": True,
    "priors": {"a_Intercept": "normal(0, 5)", "b_Intercept": "normal(0, 1)"},
}
DENSITY_ONLY = cr.Family(
    "laplace",
    lambda mu, b: pm.CustomDist.dist(
        mu, b, logp=lambda y, mu, b: -abs(y - mu) / b - pm.math.log(2 * b)
    ),
    priors={"b": "exponential(1)"},
)


@pytest.fixture(scope="module")
def bent(design):
    """Every outcome lacks a bend along z."""
    rng, y = np.random.default_rng(1), design.x / 2 + 0.7 * design.z**2 + design.e
    return design.drop(columns=["e", "u"]).assign(
        y=y,
        y2=design.x + rng.normal(size=len(y)),
        grouped=y + design.u,
        time=np.exp(y.clip(upper=2.5)),
        late=y > 2.5,
        won=y + design.u / 9 > 1,
        two=y + 6 * (rng.random(len(y)) < 0.4),
        k=rng.integers(1, 4, len(y)),
        gappy=design.x.mask(design.index % 7 == 0),
    )


@pytest.fixture(scope="module")
def fit(bent):
    return cr.Model("y ~ x + z", bent).fit(seed=1)


@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        ("grouped ~ x + z + rw(day) + (1 | person)", "normal", {}),
        ("grouped ~ x + z + (1 | gr(person, cov=A))", "normal", {"matrices": {"A": 0.3**APART}}),
        ("y | weights(k) ~ x + z", "normal", {}),
        ("time | cens(late) ~ x + z", "lognormal", {}),
        ("won ~ x + z", "bernoulli", {}),
        ("y ~ x + z", DENSITY_ONLY, {}),
        (["y ~ a + b * x", "a ~ z", "b ~ 1"], "normal", CURVE),
        (["y ~ mi(gappy) + z", "gappy | mi() ~ 1"], "normal", {}),
        ("two ~ x + z", "mixture(normal, normal)", {}),
    ],
    ids=["walk", "kin", "weights", "censored", "binary", "own", "nonlinear", "missing", "mixture"],
)
def test_a_missing_bend_leads_and_model_takes_the_mend(bent, formula, family, options):
    found = cr.diagnose(cr.Model(formula, bent, family, **options).fit(draws=400, seed=1), bent)
    assert sorted(found.index) == sorted(CHECKS)
    assert (found.index[0], found["verdict"].iloc[0]) == ("curve", "fail")
    assert found.loc["groups", "verdict"] == "pass"
    mend = found.iloc[0]
    mended = cr.Model(mend["formula"], bent, mend["family"], **options)
    assert str(mended.formula).count("s(z)") == 1 + ("mixture" in str(family))


def test_several_outcomes_each_get_their_rows(bent):
    fit = cr.Model("mvbind(y, y2) ~ x + z", bent).fit(draws=400, seed=1)
    found = cr.diagnose(fit, bent)
    assert list(found.xs("curve", level="check")["verdict"]) == ["fail", "pass"]
    assert cr.diagnose(fit, bent, outcome="y").equals(found.loc["y"])
    assert "y2:\n" in repr(found)


def test_pooled_fits_take_the_table_with_its_gaps(bent):
    tables = (bent.fillna({"gappy": value}) for value in (-0.1, 0.1))
    pooled = cr.pool([cr.Model("y ~ gappy + z", own).fit(seed=1) for own in tables])
    assert cr.diagnose(pooled, bent)["formula"].iloc[0] == "y ~ gappy + s(z)"


def test_an_average_is_mended_and_has_no_priors_to_check(bent):
    found = cr.diagnose(cr.average(cr.Model("y ~ x + z", bent), seed=1), bent)
    assert "s(z)" in found.loc["curve", "formula"]
    assert found.loc["priors", "verdict"] == "not settled"


def test_a_table_of_frequencies_is_diagnosed_as_its_rows_are(bent):
    rows = bent.assign(z=bent.z.round())[["won", "z"]]
    counts = rows.value_counts().reset_index()
    for formula, table in [("won ~ z", rows), ("won | weights(count) ~ z", counts)]:
        found = cr.diagnose(cr.Model(formula, table, "bernoulli").fit(seed=1))
        assert found.loc["curve", "verdict"] == "fail"


def test_what_needs_the_whole_table_says_so(fit):
    for _, row in cr.diagnose(fit).loc[["groups", "serial"]].iterrows():
        assert (row["verdict"], "data=" in row["finding"]) == ("not settled", True)


def test_a_fit_gives_one_table_which_prints_whole(fit, bent):
    found = cr.diagnose(fit, bent)
    assert found.equals(cr.diagnose(fit, bent.sample(frac=1, random_state=0)))
    for text in (" ".join(repr(found).split()), found._repr_html_()):
        assert all(own in text for own in [*found["finding"], "y ~ x + s(z)"])


def test_the_picture_shows_the_bend(fit, bent):
    (axes,) = cr.plot_diagnosis(fit, bent, "curve").axes
    z, residuals = axes.lines[-1].get_data()
    assert np.corrcoef(np.square(z), residuals)[0, 1] > 0.9


def test_other_rows_and_prior_draws_are_refused(fit, bent):
    with pytest.raises(cr.ModelError, match="These rows are others"):
        cr.diagnose(fit, bent.assign(y=-bent.y))
    with pytest.raises(cr.ModelError, match="needs a posterior"):
        cr.diagnose(cr.Model.from_fit(fit).prior_predictive(seed=1))
    with pytest.raises(cr.ModelError, match="curve"):
        cr.plot_diagnosis(fit, bent, "curves")
