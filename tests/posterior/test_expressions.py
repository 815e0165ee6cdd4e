import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from scipy import stats

import credibly as cr
from credibly.model import Variable
from credibly.posterior.expressions import Reader

NAMES = ["x", "z", "x:z", "log(x)", "sd(1|g)", "cor(1,x|g)", "mom iq", "blood-sugar", "exp", "%fat"]
LEVELS = ("a - b", "[0, 5]", "308", "it's")
VARIABLES = [*map(Variable, NAMES), Variable("f", LEVELS), Variable("r(1|g)", LEVELS, "g", True)]
RNG = np.random.default_rng(0)
VALUES = {v.name: RNG.uniform(1, 2, (7, 4) if v.levels else 7) for v in VARIABLES}
X, Z = VALUES["x"], VALUES["z"]


def value(text):
    return Reader(text, {variable: VALUES[variable.name] for variable in VARIABLES}).result()


@pytest.mark.parametrize("spelling", ["{}", "`{}`", " ( {} ) ", "0+{}*1"])
def test_every_summary_row_reads_as_its_draws(spelling):
    for variable in VARIABLES:
        columns = np.atleast_2d(VALUES[variable.name].T)
        for label, draws in zip(variable.labels, columns, strict=True):
            np.testing.assert_array_equal(value(spelling.format(label)), draws)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x - z - 1", X - Z - 1),
        ("-x^2 + 2^-z", -(X**2) + 2**-Z),
        ("x ** z ** 2 / 2 * 3", X ** (Z**2) / 2 * 3),
        ("log((x)) + exp(exp)", np.log(X) + np.exp(VALUES["exp"])),
        ("x > 1 and log(x) > 0", (X > 1) & (VALUES["log(x)"] > 0)),
        ("+".join(["x"] * 500), 500 * X),
        ("f['308'] / pi", VALUES["f"][:, 2] / np.pi),
        ("sd( 1 | g )", VALUES["sd(1|g)"]),
        ("`f`[308]", VALUES["f"][:, 2]),
        ("inv_logit(max(x, z))", 1 / (1 + np.exp(-np.maximum(X, Z)))),
        ("1.2 < x <= 1.8", (X > 1.2) & (X <= 1.8)),
        ("x > z or not x > 1.5 and z > 1.5", (X > Z) | ((X <= 1.5) & (Z > 1.5))),
        ("(x > 1.5) + (z > 1.5)", 1 * (X > 1.5) + (Z > 1.5)),
    ],
)
def test_arithmetic_and_logic(text, expected):
    np.testing.assert_allclose(value(text), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("xx", "Did you mean 'x'"),
        ("f", "has levels"),
        ("f[309]", r"Did you mean 'f\[308\]'"),
        ("x and z", "need comparisons"),
        ("log(-x) > 0", "undefined"),
        ("open(x)", "The functions are"),
        ("x z", "expected an operator"),
        ("(" * 5000, "nested"),
        ("x+" * 30_000, "characters"),
        (None, "is text"),
        ("z:x", "no parameter 'z:x'"),
        ("T > 0", "no parameter 'T'"),
        ("sd(1|h)", r"Did you mean 'sd\(1\|g\)'"),
    ],
    ids=range(13),
)
def test_faults_are_named(text, message):
    with pytest.raises(cr.ModelError, match=message):
        value(text)


def test_a_parameter_that_is_spelt_like_a_number():
    held = {Variable("2020"): X}
    np.testing.assert_array_equal(Reader("`2020` - 2020e0", held).result(), X - 2020)
    with pytest.raises(cr.ModelError, match="`2020` for the parameter"):
        Reader("2020 > 0", held).result()


PIECES = [*NAMES, "f", "f[308]", "max(", "1e999", "9", "0", "not", "or", *"+-*/^()[]`<>=!&|,. '"]


@settings(max_examples=1000)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=9).map("".join))
def test_any_text_gives_draws_or_a_model_error(text):
    try:
        drawn = value(text)
    except cr.ModelError:
        return
    assert drawn.shape == (7,)
    assert np.isfinite(drawn).all()


def test_hypothesis_matches_the_conjugate_posterior():
    data = {"y": [0.3, 0.9, -0.2, 0.6], "s": [1.0] * 4}
    fit = cr.Model("y | se(s) ~ 1", data, priors={"Intercept": "normal(0, 1)"}).fit(seed=1)
    exact = stats.norm(1.6 / 5, 5**-0.5)
    table = cr.hypothesis(fit, {"up": "Intercept > 0.1", "near": "-0.2 < Intercept < 0.2"})
    expected = [exact.sf(0.1), exact.cdf(0.2) - exact.cdf(-0.2)]
    assert (abs(table["probability"] - expected) < 4 * table["mcse"]).all()
    assert table["mcse"].max() < 0.01
    assert table.loc["up", "mean"] == pytest.approx(0.22, abs=4 * exact.std() / 4000**0.5)
    with pytest.raises(cr.ModelError, match="bayes_factor"):
        cr.hypothesis(fit, "Intercept = 0")
