import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from credibly.design import Design
from credibly.errors import ModelError


@pytest.mark.parametrize(
    ("values", "event"),
    [
        ([0, 1, 1], "1"),
        ([0.0, 1.0, 1.0], "1"),
        ([False, True, True], "True"),
        (["no", "yes", "yes"], "yes"),
        (["no", "Yes", "Yes"], "Yes"),
        (["N", "Y", "Y"], "Y"),
        (["0", "1", "1"], "1"),
        ([1, 2, 2], "2"),
        (["dead", "living", "living"], "living"),
        (pd.Categorical(["no", "yes", "yes"], ["yes", "no"]), "yes"),
        (pd.Categorical(["z", "a", "a"], ["z", "a"]), "a"),
    ],
)
def test_binary_outcomes(values, event):
    design, _, rows = Design.learn("y ~ 1", {"y": values}, outcome="binary")
    assert_array_equal(rows.y, [0, 1, 1])
    assert design.response.levels[1] == event
    assert f"event is '{event}'" in design.codings["y"]


@pytest.mark.parametrize(
    ("seen", "other", "code"),
    [(1, 0, 1), (0, 1, 0), (False, 1, 0), ("yes", "no", 1), ("No", "Yes", 0), ("Y", "N", 1)],
)
def test_an_outcome_of_one_value_can_score_the_other(seen, other, code):
    design, _, rows = Design.learn("y ~ 1", {"y": [seen] * 3}, outcome="binary")
    assert_array_equal(rows.y, [code] * 3)
    assert_array_equal(design.read({"y": [other]}, response=True)[2].y, [1 - code])


def test_ordered_and_categorical_outcomes():
    scale = pd.Categorical(["high", "low"], ["low", "mid", "high"], ordered=True)
    design, _, rows = Design.learn("y ~ 1", {"y": scale}, outcome="ordered")
    assert (design.response.levels, list(rows.y)) == (("low", "mid", "high"), [2, 0])
    design, _, rows = Design.learn("y ~ 1", {"y": [10, 2, 5]}, outcome="ordered")
    assert (design.response.levels, list(rows.y)) == (("2", "5", "10"), [2, 0, 1])
    design, _, rows = Design.learn("C(y, ref='c') ~ 1", {"y": list("bac")}, outcome="categorical")
    assert (design.response.levels, list(rows.y)) == (("c", "a", "b"), [2, 1, 0])


@pytest.mark.parametrize(
    ("left", "outcome", "message"),
    [
        ("k", "binary", r"0 or 1.*trials.*row \d"),
        ("f", "binary", r"3 levels.*row \d"),
        ("f", "ordered", "ordered=True"),
        ("y", "ordered", "whole numbers"),
        ("f", "number", "needs numbers"),
        ("k | trials(2)", "binary", r"at most the trials.*\(3\)"),
        ("k | trials(z)", "binary", "whole"),
        ("y | se(x)", "number", "positive"),
        ("y | weights(x)", "number", "zero or more"),
        ("y | trunc(lb=1.5)", "number", "at least the lower bound"),
        ("y | trunc(ub=z)", "number", "at most the upper bound"),
        ("y | trunc(lb=3, ub=2)", "number", "below the upper"),
        ("y | cens(f)", "number", "'left'"),
        ("y | cens(2)", "number", r"cens\(c, upper\)"),
        ("y | wieghts(z)", "number", "Did you mean 'weights'"),
        ("y | se(z) + se(z)", "number", "twice"),
    ],
)
def test_left_sides_at_fault(data, left, outcome, message):
    with pytest.raises(ModelError, match=message):
        Design.learn(f"{left} ~ 1", data, outcome=outcome)


def test_new_rows_bring_their_own_trials(data):
    design, _, rows = Design.learn(
        "k | trials(g) + weights(z, scale=F) ~ 1", data, outcome="binary"
    )
    assert design.response.levels is None
    assert_array_equal(rows.y, data.k)
    assert design.read({"g": 7}, response=False)[2].data == {"trials": [7]}
    new = {"k": 1, "g": 7}
    assert set(design.read(new, response=True, weights=False)[2].data) == {"trials"}
    assert design.read(new | {"z": 2}, response=True, weights=False)[2].data["weights"] == [2]
    with pytest.raises(ModelError, match="needs 'z'"):
        design.read(new, response=True)


def test_censoring_bounds_and_family_columns():
    data = {
        "y": [1, 2, 3, 4],
        "c": ["left", "none", "right", "interval"],
        "up": [None, None, None, 6],
        "top": [9, np.inf, 9, 9],
        "dose": [1, 2, 3, 4],
    }
    left = "y | cens(c, up) + trunc(lb=-1, ub=top) + se(0.5, sigma=TRUE)"
    design, frame, rows = Design.learn(f"{left} ~ 1", data, columns=["dose"])
    assert design.response.keeps_sigma
    assert {key: list(values) for key, values in rows.data.items()} == {
        "cens": [-1, 0, 1, 2],
        "cens_upper": [1, 2, 3, 6],
        "lb": [-1] * 4,
        "ub": data["top"],
        "se": [0.5] * 4,
        "dose": data["dose"],
    }
    assert set(design.read(frame, response=False)[2].data) == {"lb", "ub", "se", "dose"}
    with pytest.raises(ModelError, match=r"'up' in row 3"):
        design.read(data | {"up": [None] * 4}, response=True)


@pytest.mark.parametrize(
    ("left", "slope"),
    [
        ("y", lambda y: 1 + 0 * y),
        ("log(y)", lambda y: 1 / y),
        ("log1p(y)", lambda y: 1 / (1 + y)),
        ("sqrt(y)", lambda y: 0.5 / np.sqrt(y)),
        ("logit(y/2)", lambda y: 1 / y + 1 / (2 - y)),
        ("scale(y)", lambda y: 1 / y.std() + 0 * y),
        ("I(1000/y)", lambda y: 1000 / y**2),
        ("I((y^0.3 - 1)/0.3)", lambda y: y**-0.7),
        ("log10(y/max(y))", lambda y: 1 / (y * np.log(10))),
    ],
)
def test_log_jacobian(data, left, slope):
    design, frame, _ = Design.learn(f"{left} ~ x", data)
    assert_allclose(design.log_jacobian(frame.head(5)), np.log(slope(data.y))[:5], atol=1e-12)


@pytest.mark.parametrize("left", ["I(x^2)", "abs(x)", "I(y/z)", "I(x > 0)", "I(0*x)"])
def test_log_jacobian_needs_a_monotone_function(data, left):
    design, frame, _ = Design.learn(f"{left} ~ 1", data)
    with pytest.raises(ModelError, match="monotone"):
        design.log_jacobian(frame)
