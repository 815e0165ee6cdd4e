"""The rules that turn tables into sentences."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st

from credibly.diagnosis.trust import faults
from credibly.plots.labels import number
from credibly.reporting.parts import percent
from credibly.reporting.shapes import turns
from credibly.reporting.wording import sentence

sizes = st.floats(1e-9, 1e15)


@given(sizes, st.floats(1e-9, 1), st.sampled_from([-1, 1]))
def test_rounding_is_small_beside_the_value_and_its_error(size, share, sign):
    shown = float(number(sign * size, share * size).replace(",", "").replace("−", "-"))
    assert abs(shown - sign * size) <= 1.001 * size * min(0.005, 0.05 * share)


@given(st.floats(0, 1, exclude_min=True, exclude_max=True), st.integers(0, 1))
def test_a_doubt_is_never_rounded_to_a_certainty(share, decimals):
    assert percent(share, decimals) not in ("0%", "0.0%", "100%", "100.0%")


@given(st.lists(st.integers(-3, 3), min_size=3, max_size=3).map(sorted))
def test_a_direction_is_named_only_if_the_whole_interval_has_it(ends):
    row = dict(zip(["lower", "mean", "upper"], ends, strict=True))
    text = sentence(pd.Series(row | {"sd": 1, "name": "x", "before": 0, "after": 1}), "y", "95%", 0)
    assert ("higher (95% interval " in text) == (ends[0] > 0)
    assert ("lower (95% interval " in text) == (ends[2] < 0)
    assert ("no clear difference" in text) == (ends[0] < 0 < ends[2])


@given(st.lists(st.floats(-5, 5), min_size=2, max_size=12), st.floats(0.01, 3))
def test_a_curves_legs_alternate_and_span_it(heights, noise):
    draws = heights + noise * np.random.default_rng(0).normal(size=(400, len(heights)))
    places = turns(draws, 0.95)
    assert places == sorted({0, *places, len(heights) - 1})
    signs = np.sign(np.diff(np.median(draws, axis=0)[places]))
    assert (signs[1:] != signs[:-1]).all()


@pytest.mark.parametrize(
    ("change", "divergences", "count"),
    [
        ({}, 0, 0),
        ({}, 3, 1),
        ({"r_hat": 1.05}, 0, 1),
        ({"ess_tail": 90}, 0, 1),
        ({"ess_bulk": np.nan, "ess_tail": np.nan}, 0, 1),
    ],
)
def test_each_bad_diagnostic_is_a_fault(change, divergences, count):
    sound = {"name": "x", "sd": 1, "lower": -2, "upper": 2, "r_hat": 1.0}
    row = sound | {"ess_bulk": 900, "ess_tail": 900} | change
    assert len(faults(pd.DataFrame([row]), divergences)) == count
