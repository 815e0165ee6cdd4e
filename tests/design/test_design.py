import contextlib
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from credibly.design import MAIN, Design
from credibly.errors import ModelError

FORMULAS = [
    "scale(y) | weights(z, scale=TRUE) ~ poly(x, 3)*C(f, 'sum') + bs(z, df=4)"
    " + I(k - mean(k)) + day + b"
    " + s(x, by=h) + offset(center(z)) + (0 + f | g) + (1 | f:h)",
    "sigma ~ scale(log(z)) + I(h == 'u') + (1 | g)",
]


@pytest.fixture(scope="module")
def learnt(table):
    return Design.learn(FORMULAS, table, parameters=["sigma"])


def numbers(rows):
    parts = [rows.y, *rows.data.values()]
    for matrices in rows.matrices.values():
        parts += [
            matrices.X,
            matrices.offset,
            *(a for g in matrices.arrays for a in (g.Z, g.codes)),
        ]
    return np.column_stack(parts)


@given(st.lists(st.integers(0, 59), max_size=4))
def test_any_training_rows_are_read_as_at_the_fit(table, learnt, picks):
    design, frame, rows = learnt
    expected = numbers(rows)[picks]
    assert_allclose(numbers(design.read(table.iloc[picks], response=True)[2]), expected, atol=1e-12)
    assert_allclose(numbers(design.rows(frame.iloc[picks])), expected, atol=1e-12)


@given(st.permutations(range(60)))
@settings(max_examples=5)
def test_the_order_of_rows_changes_nothing(table, learnt, order):
    design, _, rows = Design.learn(FORMULAS, table.iloc[order], parameters=["sigma"])
    assert design.predictors == learnt[0].predictors
    assert_allclose(numbers(rows), numbers(learnt[2])[order], atol=1e-9)


def test_json_and_pickle_round_trips(learnt):
    design, frame, rows = learnt
    loaded = Design.from_dict(json.loads(json.dumps(design.to_dict(), allow_nan=False)))
    arrays = design.pack(frame)
    assert all(values.dtype.kind in "if" for values in arrays.values())
    for copy in (loaded, pickle.loads(pickle.dumps(design))):
        assert copy == design
        assert (copy.predictors, copy.response) == (design.predictors, design.response)
        assert (copy.codings, copy.formulas) == (design.codings, tuple(FORMULAS))
        pd.testing.assert_frame_equal(copy.unpack(arrays), frame)
        assert_array_equal(numbers(copy.rows(copy.unpack(arrays))), numbers(rows))


def test_a_design_with_fewer_terms_keeps_its_transforms(data):
    design, _, _ = Design.learn("log(y) ~ scale(x) + f", data)
    smaller = design.with_terms(["Intercept", "scale(x)"])
    assert smaller.variables == ("y", "x")
    X = smaller.read(data.head(3), response=True)[2].matrices[MAIN].X
    assert_allclose(X[:, 1], (data.x.head(3) - data.x.mean()) / data.x.std())


def test_the_dot_keeps_its_meaning(data):
    design, _, _ = Design.learn("y ~ . - z + (1|g)", data)
    assert Design.from_dict(design.to_dict()).predictors == design.predictors
    assert "z" not in design.variables


def test_a_transform_is_not_refitted_beside_a_similar_name(data):
    data = data.assign(**{"my x": data.x, "my_x": data.z})
    design, _, rows = Design.learn("y ~ scale(`my x`) + scale(my_x)", data)
    assert_allclose(numbers(design.read(data.head(2), response=True)[2]), numbers(rows)[:2])


def test_without_groups_bar_terms_are_zero(data):
    design, _, _ = Design.learn("y ~ x + (z|g)", data)
    (group,) = design.read({"x": [1, 2]}, response=False, groups=False)[2].matrices[MAIN].arrays
    assert_array_equal(np.c_[group.Z, group.codes], np.zeros((2, 3)))


def test_grown_appends_groups_and_keeps_transforms(table, learnt):
    design, frame, rows = learnt
    more = table.head(4).assign(g=["new", 5, 308, 6], y=[1, 1, 1, np.nan])
    grown = Design.from_dict(design.grown(more).to_dict())
    known = design.predictors[MAIN].terms[0].levels
    assert len(known) == 5
    for predictor in grown.predictors.values():
        assert predictor.terms[0].levels == (*known, "5", "new")
    new, complete, found = grown.read(more, response=True)
    assert_array_equal(found.matrices[MAIN].arrays[0].codes, [6, 5, 1])
    both = grown.unpack(grown.pack(pd.concat([frame, new[complete]])))
    assert_array_equal(numbers(grown.rows(both)), np.r_[numbers(rows), numbers(found)])
    with pytest.raises(ModelError, match="new levels"):
        design.pack(new)


def places(value):
    keys = list(value) if isinstance(value, dict) else range(min(len(value), 2))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@given(st.integers(0, 10**6), st.sampled_from([None, "x", -1, 1e300, 10**30, [], {}, ["a"], [0.5]]))
@settings(max_examples=150)
@pytest.mark.filterwarnings("ignore")
def test_a_damaged_field_gives_a_working_design_or_a_model_error(table, learnt, at, junk):
    saved = learnt[0].to_dict()
    found = list(places(saved))
    holder, key = found[at % len(found)]
    holder[key] = junk
    with contextlib.suppress(ModelError):
        assert len(Design.from_dict(saved).read(table, response=True)[2]) == 60


ATOMS = st.sampled_from([*"xzfhgkb.01", "day", "2", "0.5", "'a'", "TRUE", "[1, 2]", "1e308", "`x`"])
CALLS = ["", "I", "log", "exp", "scale", "poly", "bs", "ns", "s", "C", "offset", "mean", "sd", "se"]
JOINS = [*"++++-*/:^|,&<", "||", "==", "%in%", ", by=", ", k=", ", ref=", ", levels=", ", knots="]
TEXTS = st.recursive(
    ATOMS,
    lambda inner: (
        st.builds("{}({})".format, st.sampled_from(CALLS), inner)
        | st.builds("{} {} {}".format, inner, st.sampled_from(JOINS), inner)
    ),
    max_leaves=6,
)


@given(st.just("y") | TEXTS, TEXTS | st.text("xf1(|)~`'+-.^ \0é", max_size=8))
@settings(max_examples=400)
@pytest.mark.filterwarnings("ignore::credibly.errors.ModelWarning")
def test_any_formula_gives_a_result_or_a_model_error(table, left, right):
    try:
        learnt = Design.learn(f"{left} ~ {right}", table)
    except ModelError:
        return
    replays(*learnt)


NUMBERS = st.recursive(
    st.sampled_from(["x", "z", "k", "day"]),
    lambda inner: (
        st.builds("{}({})".format, st.sampled_from(["center", "scale", "atan"]), inner)
        | st.builds("I({} {} z^2)".format, inner, st.sampled_from("+*/"))
        | st.builds("ifelse(b, {0} - mean({0}), z)".format, inner)
    ),
    max_leaves=3,
)
VARIABLES = (
    NUMBERS
    | st.builds("{}({}, 3)".format, st.sampled_from(["poly", "bs", "ns"]), st.sampled_from("xz"))
    | st.sampled_from(["C(f, 'helmert')", "h", "b", "C(g, 'sum')", "I(f == 'a')"])
)
PRODUCTS = st.builds("{} {} {}".format, VARIABLES, st.sampled_from("+*/:"), VARIABLES)
BARS = st.builds(
    "({} {} {})".format, VARIABLES, st.sampled_from(["|", "||"]), st.sampled_from(["g", "f/h"])
)
OTHERS = st.builds("offset({})".format, NUMBERS) | st.sampled_from(["0", "s(x)", "s(z, by=h)"])


@given(st.sampled_from(["y", "log(y) | se(z)"]), PRODUCTS, PRODUCTS, BARS, OTHERS)
@settings(max_examples=100)
@pytest.mark.filterwarnings("ignore::credibly.errors.ModelWarning")
def test_every_formula_of_the_grammar_is_replayed(table, left, one, other, bar, last):
    replays(*Design.learn(f"{left} ~ {one} + {other} + {bar} + {last}", table))


def replays(design, frame, rows):
    assert np.isfinite(numbers(rows)).all()
    assert_array_equal(numbers(Design.from_dict(design.to_dict()).rows(frame)), numbers(rows))


def test_derived_designs_are_written_so_that_they_load_again(data):
    left, rest = "log(y + 1) | weights(k)", "(0 + x || g) + offset(z)"
    design = Design.learn([f"{left} ~ x * f + {rest}", "sigma ~ 1"], data, parameters=["sigma"])[0]
    other = Design.learn("y ~ f:x + h + (1 | h)", data)[0]
    union = design.trees.union([design.trees, other.trees])
    for derived, first in [
        (design.with_terms(["Intercept", "f"]), f"{left} ~ f + {rest}"),
        (design.with_terms([]), f"{left} ~ 0 + {rest}"),
        (design.unlogged(), f"y + 1 | weights(k) ~ x + f + x:f + {rest}"),
        (
            Design.learn(union, data, parameters=["sigma"])[0],
            f"{left} ~ x + f + h + x:f + (0 + x || g) + (1 | h) + offset(z)",
        ),
    ]:
        assert derived.formulas == (first, "sigma ~ 1")
        loaded = Design.from_dict(derived.to_dict())
        assert (loaded.response, loaded.predictors) == (derived.response, derived.predictors)
    assert other.unlogged() is None
