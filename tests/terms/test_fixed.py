import itertools

import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix
from hypothesis import given, strategies as st
from numpy.linalg import matrix_rank
from numpy.testing import assert_allclose, assert_array_equal

from credibly.design import MAIN, Design
from credibly.errors import ModelError, ModelWarning


def build(formula, data, **options):
    design, _, rows = Design.learn(formula, data, **options)
    return design.predictors[MAIN], rows.matrices[MAIN]


@pytest.mark.parametrize(
    ("right", "labels"),
    [
        ("1", "Intercept"),
        ("x*f + log(z)", "Intercept;x;f[b];f[c];log(z);x:f[b];x:f[c]"),
        ("0 + f + h", "f[a];f[b];f[c];h[v]"),
        ("-1 + x", "x"),
        ("x - 1", "x"),
        ("x + 0", "x"),
        ("f*h", "Intercept;f[b];f[c];h[v];f:h[b, v];f:h[c, v]"),
        ("h/x", "Intercept;h[v];h:x[u];h:x[v]"),
        ("(x + z + k)^2 - x:z", "Intercept;x;z;k;x:k;z:k"),
        ("C(f, ref='c') + factor(k)", "Intercept;f[a];f[b];k[1];k[2];k[3]"),
        ("C(h, levels=c('v', 'u', 'w'))", "Intercept;h[u];h[w]"),
        ("poly(x,2) + I(z**2)", "Intercept;poly(x, 2)[1];poly(x, 2)[2];I(z^2)"),
        ("I(x-mean(x)) + np.log(z) + b", "Intercept;I(x - mean(x));np.log(z);b"),
        (". - day - b + (1|g) + offset(z)", "Intercept;x;f[b];f[c];h[v];k"),
        ("relevel(f, 'c') + poly(x, 1, raw=T)", "Intercept;f[a];f[b];poly(x, 1, raw=T)[1]"),
        ("C(f, contr.poly) + C(h, Sum)", "Intercept;f[^1];f[^2];h[u]"),
        ("0 + b + x:b", "b[False];b[True];x:b[False];x:b[True]"),
        ("x*b", "Intercept;x;b;x:b"),
        ("0 + as.numeric(b)", "as.numeric(b)"),
        ("C(factor(f, c('c', 'a', 'b')), sum)", "Intercept;f[c];f[a]"),
        ("x + - . + z", "Intercept;z"),
    ],
)
def test_labels(data, right, labels):
    predictor, matrices = build(f"y ~ {right}", data)
    assert predictor.labels == tuple(labels.split(";"))
    assert matrices.X.shape == (60, len(predictor.labels))
    again, same = build("y ~ 0 + " + " + ".join(term.source for term in predictor.fixed), data)
    assert again.fixed == predictor.fixed
    assert_array_equal(same.X, matrices.X)


NAMES = ["x", "z", "f", "h", "C(q, 'sum')"]
PRODUCTS = [":".join(p) for size in (1, 2, 3) for p in itertools.combinations(NAMES, size)]


@given(st.lists(st.sampled_from(PRODUCTS), min_size=1, max_size=5), st.sampled_from("01"))
def test_full_rank_and_same_span_as_formulaic(terms, intercept):
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.normal(size=(300, 3)), columns=["y", "x", "z"])
    data = data.assign(**{name: rng.choice(list("abc"), 300) for name in "fhq"})
    right = " + ".join([intercept, *terms])
    X = build(f"y ~ {right}", data)[1].X
    theirs = model_matrix(right.replace(", 'sum'", ""), data).to_numpy(dtype=float)
    assert X.shape[1] == matrix_rank(X) == matrix_rank(theirs) == matrix_rank(np.c_[X, theirs])


def test_contrasts_of_ordered_levels_are_r_s(data):
    a, b, c = data.groupby("f").y.mean()
    for contrast, expected in {
        "helmert": [(b - a) / 2, (c - (a + b) / 2) / 3],
        "successive": [b - a, c - b],
        "poly": [(c - a) / 2**0.5, (a - 2 * b + c) / 6**0.5],
    }.items():
        X = build(f"y ~ C(f, '{contrast}')", data)[1].X
        assert_allclose(np.linalg.lstsq(X, data.y)[0], [(a + b + c) / 3, *expected])


def test_steps_between_numbers_as_text_go_by_value():
    data = {"y": [1, 2, 3], "dose": ["10", "2", "9"]}
    X = build("y ~ C(dose, 'poly')", data)[1].X
    assert_allclose(X[:, 1] * 2**0.5, [1, -1, 0], atol=1e-12)


@pytest.mark.parametrize("term", ["C(x)", "C(1 * x)"])
def test_rounding_error_makes_no_level(term):
    predictor, matrices = build(f"y ~ 0 + {term}", {"y": 0, "x": [0.1 + 0.2, 0.3, 0.5]})
    assert predictor.fixed[0].levels == ("0.3", "0.5")
    assert_array_equal(matrices.X, [[1, 0], [1, 0], [0, 1]])


def test_each_branch_of_ifelse_meets_only_its_rows(data):
    X = build("y ~ 0 + ifelse(x > 0 && f != 'a', log(x), z - mean(z))", data)[1].X
    chosen = (data.x > 0) & (data.f != "a")
    assert_allclose(X[:, 0], np.where(chosen, np.log(data.x.abs()), data.z - data.z.mean()))
    X = build("y ~ 0 + pmax(x, 0) + I(k %% 2) + ceiling(x)", data)[1].X
    assert_allclose(X, np.c_[data.x.clip(0), data.k % 2, np.ceil(data.x)])


def test_contrasts_give_differences_of_cell_means(data):
    means = data.groupby("f").y.mean()
    X = build("y ~ C(f, 'sum')", data)[1].X
    assert_allclose(np.linalg.lstsq(X, data.y)[0], [means.mean(), *(means - means.mean())[:2]])
    X = build("y ~ C(f, 'sum', ref='a')", data)[1].X
    assert_allclose(np.linalg.lstsq(X, data.y)[0], [means.mean(), *(means - means.mean())[1:]])
    X = build("y ~ C(f, ref='b')", data)[1].X
    assert_allclose(np.linalg.lstsq(X, data.y)[0], [means.b, *(means - means.b)[["a", "c"]]])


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


def test_bar_terms(data):
    predictor, matrices = build("y ~ (x|g) + (z + x||h) + (1|f/h) + (0 + z|g)", data)
    assert [
        (v.group, v.labels, len(v.parameters) > 2 * len(v.labels)) for v in predictor.terms
    ] == [
        ("g", ("1", "x"), True),
        ("h", ("1", "z", "x"), False),
        ("f", ("1",), False),
        ("f:h", ("1",), False),
        ("g", ("z",), False),
    ]
    assert predictor.terms[0].levels == ("99", "308", "309", "310", "330")
    assert_array_equal(matrices.arrays[0].Z, np.c_[np.ones(60), data.x])
    nested = np.array(predictor.terms[3].levels)[matrices.arrays[3].codes]
    assert_array_equal(nested, data.f + ":" + data.h)
    again = build("y ~ " + " + ".join(v.source for v in predictor.terms), data)[0]
    assert again == predictor


def test_labels_with_colons_stay_separate_groups():
    data = {"y": [1, 2], "a": ["p:q", "p"], "b": ["r", "q:r"]}
    assert len(build("y ~ (1|a:b)", data)[0].terms[0].levels) == 2


@pytest.mark.parametrize("bars", ["(year|g)", "(1|g) + (0 + year|g)"])
def test_far_origin_warns(data, bars):
    with pytest.warns(ModelWarning, match=r"center\(year\)"):
        build(f"y ~ {bars}", data.assign(year=2000 + data.k))


def test_offsets_add_up(data):
    predictor, matrices = build("y ~ x + offset(log(z)) + offset(k)", data)
    assert predictor.offsets == ("offset(log(z))", "offset(k)")
    assert_allclose(matrices.offset, np.log(data.z) + data.k)


def test_awkward_names_work_and_stay_distinct(data):
    bare = ["M.F", "lambda", "scale", "C", "chain", "q1", "größe", "pi", "Intercept", "sigma_x"]
    ticked = ["blood-sugar", "mom iq", "%fat", "a`b", "log(z)", "q[b]", "x:z", "sigma"]
    data = data.assign(q=data.f, **{n: data.x + at for at, n in enumerate(bare + ticked)})
    terms = [*bare, *("`" + n.replace("`", "``") + "`" for n in ticked), "q", "log(z)", "x:z"]
    formulas = [f"y ~ {' + '.join(terms)} + scale(scale) + log(lambda + 9)", "sigma ~ x"]
    predictor, matrices = build(formulas, data, parameters=["sigma"])
    assert len(set(predictor.labels)) == len(predictor.labels)
    clashing = ["Intercept", "sigma_x", "log(z)", "q[b]", "x:z", "sigma"]
    for name in bare + ticked:
        at = predictor.labels.index(f"`{name}`" if name in clashing else name)
        assert_array_equal(matrices.X[:, at], data[name])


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
        ("y ~ (1 | p | g)", "through an id"),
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
