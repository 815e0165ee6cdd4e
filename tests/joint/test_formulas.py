import ast
import re

import numpy as np
import pytest

import credibly as cr

pytestmark = pytest.mark.filterwarnings("error::credibly.ModelWarning")


@pytest.mark.parametrize(
    ("formula", "options", "names"),
    [
        ("mvbind(x, y) ~ 0 + z", {}, "x_z x_sigma y_z y_sigma rescor(x,y)"),
        ("mvbind(x, y) ~ 0 + z", {"rescor": False}, "x_z x_sigma y_z y_sigma"),
        ("mvbind(x, y) ~ 0", {"family": "student"}, "x_sigma nu y_sigma rescor(x,y)"),
        ("mvbind(b, y) ~ 0 + z", {"family": ["bernoulli", "normal"]}, "b_z y_z y_sigma"),
        (["x ~ 0", "y ~ 0 + z"], {"rescor": True}, "x_sigma y_z y_sigma rescor(x,y)"),
        (["x ~ 0", "y ~ 0", "x_sigma ~ 0 + z"], {}, "x_sigma_z y_sigma"),
        (["mvbind(x, y) ~ 0", "sigma ~ 0 + z"], {}, "x_sigma_z y_sigma_z rescor(x,y)"),
        ("y | mi() ~ 0 + z", {}, "z sigma"),
        (
            "y ~ 0 + me(w, se):f + me(v, 0.1)",
            {},
            "me(v) me(w):f[a] me(w):f[b] sigma mean(me(w)) sd(me(w)) mean(me(v)) sd(me(v)) "
            "cor(me(w),me(v))",
        ),
    ],
)
def test_parameters_have_the_names_of_brms(whole, formula, options, names):
    model = cr.Model(formula, whole, **options)
    assert list(cr.summary(model.prior_predictive(20, seed=1)).index) == names.split()
    assert set(model.priors) == set(names.split())


def test_a_dot_leaves_out_the_other_outcomes(whole):
    assert cr.Model("mvbind(x, y) ~ .", whole[["x", "y", "z"]]).slopes == ("x_z", "y_z")


def test_a_prior_for_one_outcome_overrules_a_class_for_all(gappy):
    priors = {"y_slopes": "normal(0, 2)", "slopes": "normal(0, 3)", "y_mi(x)": "normal(0, 1)"}
    model = cr.Model(["y | mi() ~ mi(x) + z", "x | mi() ~ z"], gappy, priors=priors)
    found = [str(model.priors[name]) for name in ("y_mi(x)", "y_z", "x_z")]
    assert found == [
        "normal(0, 1)",
        "normal(0, 2)",
        str(cr.Model(model.formula, gappy).priors["x_z"]),
    ]
    assert repr(model.with_priors(model.priors)) == repr(model)
    assert str(model.with_priors({"x": "normal(0, 4)"}).priors["y_mi(x)"]) == "normal(0, 4)"
    with pytest.raises(cr.ModelError, match=r"Did you mean '[zv]_sigma'"):
        cr.Model("mvbind(z, v) ~ 1", gappy, priors={"sigma": "exponential(1)"})


def test_all_outcomes_lose_the_rows_that_one_cannot_use(gappy):
    with pytest.warns(cr.ModelWarning, match="Dropped 29 of 80 .* 20 in 'x', 12 in 'y'.* mi()"):
        model = cr.Model(["x ~ z", "y ~ z"], gappy)
    assert list(model.data.index) == list(gappy.dropna().index)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ x * f + z", "normal"),
        ("b ~ x + y + (1 | g)", "bernoulli"),
        ("y | se(se) ~ z", "normal"),
        ("y ~ x + I(x^2) + s(z) + mo(g)", "student_t"),
        ("se | cens(b) ~ x:z + y", "weibull"),
        (["v ~ x", "sigma ~ y"], "normal"),
        ("mvbind(y, v) ~ x", "normal"),
        (["x ~ z", "y ~ x + z"], "normal"),
    ],
)
def test_the_formulas_in_a_warning_keep_every_row(gappy, formula, family):
    with pytest.warns(cr.ModelWarning, match="Dropped") as caught:
        cr.Model(formula, gappy, family)
    formulas = ast.literal_eval(re.search(r"\[.*?\]", str(caught[0].message))[0])
    assert len(cr.Model(formulas, gappy, family).data) == 80


def test_a_warning_points_to_pool_for_a_factor_and_says_no_more_for_a_few_rows(whole):
    place = np.arange(80)
    with pytest.warns(cr.ModelWarning, match="cr.pool"):
        cr.Model("y ~ f", whole.assign(f=whole.f.mask(place < 9)))
    with pytest.warns(cr.ModelWarning, match=r"8 in 'z'\.$"):
        cr.Model("y ~ z", whole.assign(z=whole.z.mask(place < 8)))


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("v ~ mi(x)", {}, r"Add the formula 'x \| mi\(\) ~ 1'"),
        (["v ~ x", "x | mi() ~ z"], {}, r"Write mi\(x\)"),
        (["v ~ mi(x) + I(x^2)", "x | mi() ~ z"], {}, "both by itself and as"),
        (["v ~ log(mi(se))", "se | mi() ~ z"], {}, "lognormal"),
        (["v ~ s(mi(x))", "x | mi() ~ z"], {}, "cr.pool"),
        (["v ~ mo(g):mi(x)", "x | mi() ~ z"], {}, "cr.pool"),
        (["v ~ offset(mi(x))", "x | mi() ~ z"], {}, "cr.pool"),
        (["v ~ mi(x)", "x | mi() ~ z + v"], {}, "count twice"),
        (["v ~ mi(x)", "x | mi() + weights(se, scale=TRUE) ~ z"], {}, "same weights"),
        (["v ~ (mi(x) | g)", "x | mi() ~ z"], {}, "cr.pool"),
        (["v ~ mi(f)", "f | mi() ~ z"], {}, "cr.pool"),
        (["v ~ mi(b)", "b | mi() ~ z"], {}, "cr.pool"),
        (["v ~ mi(g)", "g | mi() ~ z"], {"family": ["normal", "poisson"]}, "cr.pool"),
        (["y | mi() ~ mi(x)", "x | mi() ~ mi(y)"], {}, "circle"),
        (["v ~ z", "v ~ w"], {}, "two formulas for the outcome v"),
        (["v ~ z", "w ~ z"], {"family": ["normal"] * 3}, "one for each"),
        ("v ~ me(w)", {}, r"Write me\(x, se\)"),
        ("v ~ me(w, z)", {}, "positive"),
        (["v ~ me(w, se)", "w ~ z"], {}, r"mi\(se\)"),
        ("mvbind(v) ~ z", {}, r"mvbind\(y1, y2\)"),
        ("mvbind(v, w) | se(se) ~ z", {}, "rescor=False"),
        (["v ~ z", "b ~ z"], {"family": ["normal", "bernoulli"], "rescor": True}, "all normal"),
        ("mvbind(v, w) ~ z", {"priors": {"rescor": "normal(0, 1)"}}, "lkj"),
        ("mvbind(v, w) ~ z + I(2 * z)", {}, "For v: The columns"),
    ],
)
def test_a_fault_is_named(gappy, formula, options, message):
    with pytest.raises(cr.ModelError, match=message):
        cr.Model(formula, gappy, **options)
