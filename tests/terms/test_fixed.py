import itertools

import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix
from hypothesis import given, strategies as st
from numpy.linalg import matrix_rank
from numpy.testing import assert_allclose, assert_array_equal

from credibly.design import MAIN, Design
from credibly.errors import ModelWarning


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
