"""What formula text means, what it may not do, and how large it may be."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from credibly.design import MAIN, Design
from credibly.errors import ModelError


def build(formula, data, **options):
    design, _, rows = Design.learn(formula, data, **options)
    return design.predictors[MAIN], rows.matrices[MAIN]


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(-x^2 + 2*z)", lambda d: -(d.x**2) + 2 * d.z),
        ("I(z > 0.4 & k > 0 | !b)", lambda d: (d.z > 0.4) & (d.k > 0) | ~d.b),
        ("I(2 * k %% 3)", lambda d: 2 * (d.k % 3)),
        ("I(0.3 < z <= 0.6)", lambda d: (d.z > 0.3) & (d.z <= 0.6)),
        ("asin(sqrt(z))", lambda d: np.arcsin(np.sqrt(d.z))),
        ("I(b + b)", lambda d: 2 * d.b),
        ("sin(2*pi*z)", lambda d: np.sin(2 * np.pi * d.z)),
        ("scale(x)", lambda d: (d.x - d.x.mean()) / d.x.std()),
        ("scale(x, scale=FALSE)", lambda d: d.x - d.x.mean()),
        ("I(center(log(z))/max(k))", lambda d: (np.log(d.z) - np.log(d.z).mean()) / 3),
        ("I(f != 'a')", lambda d: d.f != "a"),
        ("I(f %in% c('a', 'c'))", lambda d: d.f != "b"),
        ("I(k %in% [1, 2])", lambda d: d.k.isin([1, 2])),
        ("I(b == TRUE)", lambda d: d.b),
        ("I(day >= '2020-02-01')", lambda d: d.day >= "2020-02-01"),
    ],
)
def test_expressions(data, term, expected):
    assert_allclose(build(f"y ~ {term}", data)[1].X[:, 1], expected(data).astype(float))


def test_dot_skips_columns_with_other_roles(data):
    formulas = ["y | weights(z, scale=T) ~ .", "sigma ~ (1|g/f)"]
    predictor, _ = build(formulas, data, parameters=["sigma"], columns=["k"])
    assert predictor.labels == ("Intercept", "x", "h[v]", "b", "day")


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ dayy", "Did you mean 'day'"),
        ("y ~ . - dayy", "Did you mean 'day'"),
        ("y ~ lgo(x)", "formula function 'lgo'"),
        ("y ~ blood-sugar", "`blood-sugar`"),
        ("y ~ log(mom iq)", "`mom iq`"),
        ("y ~ x-z", "both a column and"),
        ("y ~ x^2", r"I\(x\^2\)"),
        ("y ~ 2*x", r"inside I\(\)"),
        ("y ~ x +", "expected a name.* at its end"),
        ("y ~ x + - * z", r"expected a name.* at '\*z'"),
        ("y ~ 0 + Intercept + x", "center=False"),
        ("y ~ x | g", "parentheses"),
        ("y ~ (x|g) + (z|g)", r"\(1 \| g\) is in the formula twice"),
        ("y ~ (1|f:h) + (1|h:f)", "twice"),
        ("y ~ x:(1|g)", "interaction"),
        ("y ~ s(x):f", "by=f"),
        ("y ~ f + C(f, 'sum')", "twice"),
        ("y ~ C(f, ref='d')", "'a', 'b', 'c'"),
        ("y ~ I(f == 'A')", "Did you mean 'a'"),
        ("y ~ I(k == '1')", "quotes"),
        ("y ~ log(f)", "must be numbers"),
        ("y ~ log(x)", r"log\(x\) must be finite. See 'x' in row \d"),
        ("y ~ poly(k, 4)", "at least 5 different values"),
        ("y ~ scale(x*1e200)", "too extreme"),
        ("y ~ s(x*1e-200)", "too extreme"),
        ("y ~ x + y", "also on the right"),
        ("y + z ~ x", "one outcome"),
        ("cbind(k) ~ x", "successes, failures"),
        ("y ~ cut(x, 3)", "pd.cut"),
        ("y ~ x - offset(z)", r"offset\(-x\)"),
        ("y ~ C(f, 'helmert', ref='b')", "no reference"),
        ("y = x", "one ~"),
        ("y ~ (x", "closing"),
        (["y ~ x", "sigm ~ x"], "Did you mean 'sigma'"),
        (["y ~ x", "sigma ~ x", "sigma ~ z"], "two formulas"),
        (None, "must be text"),
    ],
)
def test_errors_name_the_cause(data, formula, message):
    data = data.assign(**{"blood-sugar": 1, "mom iq": 2, "x-z": 3})
    with pytest.raises(ModelError, match=message):
        build(formula, data, parameters=["sigma"])


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        ("s(x, bs='cr', k=5L)", "s(x, k=5)"),
        ('s(x, bs="tp")', "s(x)"),
        ("C(f, contr.sum(3))", "C(f, 'sum')"),
        ("as.character(g) + droplevels(f)", "C(g) + f"),
        ("round(3 * x) + as.integer(5 * z)", "floor(3 * x + 0.5) + floor(5 * z)"),
        ("ifelse(test = x > 0, 'up', 'down')", "I(x > 0)"),
        ("ifelse(f == 'a', 'p', ifelse(f == 'b', 'q', 'r'))", "f"),
        ("relevel(factor(k + 1), 2)", "C(k, ref=1)"),
    ],
)
def test_spellings_from_r(typed, plain, data):
    ours, theirs = (Design.learn(f"y ~ {right}", data)[2].matrices[""] for right in (typed, plain))
    np.testing.assert_array_equal(ours.X, theirs.X)
    assert [g.Z.tolist() for g in ours.arrays] == [g.Z.tolist() for g in theirs.arrays]


def test_a_varying_term_has_at_most_200_effects():
    data = {"y": np.arange(6000.0), "f": np.arange(6000) % 3000, "g": np.arange(6000) % 7}
    with pytest.raises(ModelError, match=r"effects in .*: 3,000, where the limit is 200"):
        Design.learn("y ~ (C(f) | g)", data)
    assert len(Design.learn("y ~ (C(f %% 200) | g)", data)[0].predictors[""].terms[0].labels) == 200


@pytest.mark.parametrize(
    "term",
    [
        "I(open({path!r}, 'w'))",
        "I(__import__('pathlib').Path({path!r}).touch())",
        "np.save({path!r}, x)",
        "{{open({path!r}, 'w')}}",
        "I(x.__class__)",
        "I((x).real)",
        "I(x[0])",
        "I([x for x in z])",
        "I(lambda: x)",
        "I(x + 9**9**9)",
        "I(x * 'a' * 999999999999)",
        "poly(x, 999999999)",
    ],
)
def test_typed_and_loaded_formulas_never_run(data, tmp_path, term):
    formula = "y ~ " + term.format(path=str(tmp_path / "made"))
    saved = Design.learn("y ~ x + z", data)[0].to_dict()
    with pytest.raises(ModelError):
        Design.learn(formula, data)
    with pytest.raises(ModelError):
        Design.from_dict(saved | {"formulas": [formula]})
    assert not list(tmp_path.iterdir())


WIDE = {"y": [0.0]} | {f"x{at}": [1.0] for at in range(200)}


@pytest.mark.parametrize(
    ("right", "message"),
    [
        pytest.param("x1 + " * 20_000 + "x1", "characters", id="long"),
        pytest.param("(" * 500 + "x1" + ")" * 500, "nested brackets", id="deep"),
        pytest.param("I(" + "-" * 20_000 + "x1)", "nested", id="signs"),
        pytest.param("I(" + "x1*" * 500 + "x1)", "nested", id="products"),
        pytest.param(".^2", "Too many terms", id="pairs"),
        pytest.param(".^50", "Too many terms", id="power"),
        pytest.param(".+" * 5_000 + ".", "Too many terms", id="repeats"),
        pytest.param("*".join(f"x{at}" for at in range(40)), "one interaction", id="product"),
        pytest.param("s(x1, k=5000)", "k must be from", id="basis"),
    ],
)
def test_formulas_past_a_limit_are_refused(right, message):
    with pytest.raises(ModelError, match=message):
        Design.learn(f"y ~ {right}", WIDE)


def test_matrices_past_a_limit_are_refused():
    ids = np.arange(300_000)
    data = {"y": ids, "id": ids % 6_000, "a": ids % 4_000, "b": ids % 7}
    for right, message in [("C(id)", r"\(1 \| id\)"), ("C(a):C(b)", "columns"), ("C(a)", "rows")]:
        with pytest.raises(ModelError, match=message):
            Design.learn(f"y ~ {right}", data)
