import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose

import credibly as cr

M = pd.DataFrame({"c_vs_rest": [2 / 3, -1 / 3, -1 / 3], "b_vs_a": [0, -0.5, 0.5]}, [*"cab"])


def columns(formula, data, **options):
    model = cr.Model(formula, data, **options)
    return pd.DataFrame(model.rows.matrices[""].X[:, 1:], columns=model.slopes)


def test_half_codes_give_main_effects_and_the_summary_says_so(data):
    fit = cr.Model("y ~ C(h, c(-1/2, 1/2)) * f", data).fit(draws=100, seed=1)
    cells = cr.effects(fit, ["h", "f"], summary=False).sel(f="a")
    assert_allclose(fit.posterior["Intercept"], cells.mean("h"))
    assert_allclose(fit.posterior["h"], cells.diff("h"))
    table = cr.summary(fit)
    assert "h[v]" in table.index
    assert table.columns.name == "h: 'u', 'v' coded -0.5, 0.5; f: against 'a'"
    assert str(table).startswith(table.columns.name)


def test_a_matrix_is_matched_by_its_labels_and_saved(data, tmp_path):
    found = columns("y ~ C(f, M)", data, matrices={"M": M})
    assert list(found) == ["f[c_vs_rest]", "f[b_vs_a]"]
    assert_allclose(found, M.loc[data.f])
    fit = cr.Model("y ~ C(f, M) + (C(f, M) | g)", data, matrices={"M": M}).prior_predictive(9, 1)
    cr.save(fit, tmp_path / "fit.nc")
    steps = cr.predict(
        cr.load(tmp_path / "fit.nc"), {"f": [*"ab"]}, "linear", "zero", summary=False
    )
    assert_allclose(steps.diff("row")[..., 0], fit.prior["f"][..., 1])


@given(st.lists(st.integers(-5, 5), min_size=3, max_size=3).filter(np.ptp))
def test_one_contrast_of_three_levels_is_made_up_by_an_orthogonal_one(table, codes):
    found = columns(f"y ~ C(f, {codes})", table).groupby(table.f).first().to_numpy()
    assert_allclose(found[:, 0], codes)
    assert_allclose(found[:, 1] @ np.c_[np.ones(3), found], [0, 0, 1], atol=1e-12)


@pytest.mark.parametrize(
    ("term", "matrix", "message"),
    [
        ("C(f, [1, 2])", None, "2 codes for 3 levels"),
        ("C(h, [1, 1])", None, "redundant"),
        ("C(h, [x, 1])", None, "one number for each level"),
        ("C(f, M)", None, "by name in matrices="),
        ("C(f, M)", M.to_numpy(), "no row labelled"),
        ("C(f, M)", M.assign(mean=1), "redundant"),
        ("C(h, [0, 1], ref='v')", None, "no reference"),
    ],
)
def test_faults_are_named(data, term, matrix, message):
    with pytest.raises(cr.ModelError, match=message):
        cr.Model(f"y ~ {term}", data, matrices=None if matrix is None else {"M": matrix})
