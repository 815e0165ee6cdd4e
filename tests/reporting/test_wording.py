"""The rules that turn tables into sentences."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st

from credibly.plots.labels import number
from credibly.reporting.comparisons import sentence
from credibly.reporting.computation import faults
from credibly.reporting.parts import percent
from credibly.reporting.predictions import held, reproduced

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


@pytest.mark.parametrize(
    ("covered", "words"),
    [([0.5, 0.95], "within chance"), ([0.7, 0.95], "too wide"), ([0.5, 0.8], "too narrow")],
)
def test_coverage_is_judged_at_every_probability(covered, words):
    probs = np.array([0.5, 0.95])
    columns = {"prob": probs, "expected": probs, "covered": covered}
    table = pd.DataFrame(columns | {"band_lower": probs - 0.03, "band_upper": probs + 0.03})
    assert words in held(table, 0.95, loo=True).text
    assert "too wide" not in held(table, 0.95, loo=False).text


@pytest.mark.parametrize(
    ("p", "tone"), [(0.01, "caution"), (0.5, "passed"), (0.99, "caution"), (np.nan, "unchecked")]
)
def test_a_statistic_is_missed_in_either_tail(p, tone):
    assert reproduced(pd.DataFrame({"name": ["skew"], "p": [p]}, ["skew"]), "y").tone == tone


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
