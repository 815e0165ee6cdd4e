"""Empty cells and nested factors: the fit is that of least squares, on what the rows identify."""

import warnings
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st

import credibly as cr
from credibly.design import Design
from credibly.errors import Unidentified

pytestmark = pytest.mark.filterwarnings("ignore:Left out")

GRID = pd.DataFrame(product("ABC", "xy", "uv"), columns=["f", "g", "h"])


def sample(cells, seed=1, each=8):
    rng = np.random.default_rng(seed)
    data = cells.loc[cells.index.repeat(each)].reset_index(drop=True)
    return data.assign(x=rng.normal(size=len(data)), y=rng.normal(size=len(data)) + (data.g == "y"))


GAP = sample(GRID[(GRID.f != "C") | (GRID.g != "y")])
NESTED = GAP.assign(school=GAP.f + GAP.h, twin=GAP.f.str.lower(), size=GAP.f.map(ord) ** 2)


def identified(design, table):
    try:
        return design.read(table, response=False)[1]
    except Unidentified as error:
        return ~error.rows


def indicators(table, terms):
    """A column for every cell of every term, with no regard to rank."""
    columns = [np.ones(len(table))]
    for term in terms:
        factors = [name for name in term if name != "x"]
        for cell in product(*(GRID[name].unique() for name in factors)):
            inside = (table[factors] == list(cell)).all(axis=1) if factors else 1.0
            columns.append(inside * (table["x"] if "x" in term else 1.0))
    return np.column_stack(columns)


@pytest.mark.parametrize("right", ["f * g", "0 + f:g", "f / g", "C(f, 'sum') * C(g, 'sum')"])
def test_the_cells_that_have_rows_get_their_means(right, tmp_path):
    with pytest.warns(cr.ModelWarning, match=r"Left out 'f:g\["):
        model = cr.Model(f"y ~ {right}", GAP)
    assert "Left out, for empty cells or nesting\n  f:g[" in repr(model)
    cr.save(model.fit(seed=1), tmp_path / "fit.nc")
    fit = cr.load(tmp_path / "fit.nc")
    cells = GAP.groupby(["f", "g"], as_index=False)["y"].mean()
    np.testing.assert_allclose(cr.predict(fit, cells, kind="mean")["mean"], cells.y, atol=0.04)
    with pytest.raises(cr.ModelError, match="do not identify a prediction at f = C, g = y"):
        cr.predict(fit, {"f": "C", "g": "y"})


CROSSINGS = {
    "f * g * h": ["fgh"],
    "C(f, 'sum') * C(g, 'helmert') * h": ["fgh"],
    "(f + g + h)^2": ["fg", "fh", "gh"],
    "x * f * g": ["fg", "xfg"],
    "0 + f:g + x:f:h": ["fg", "xfh"],
}


@settings(max_examples=60)
@given(st.sampled_from(list(CROSSINGS)), st.sets(st.integers(0, 11), max_size=6), st.integers(1, 4))
def test_a_row_is_identified_just_if_the_fitted_rows_span_it(right, empty, each):
    data = sample(GRID.drop(index=empty), each=each)
    copies = any(data.groupby([a, b]).ngroups == 2 for a, b in ["gh"])
    if copies or (data[["f", "g", "h"]].nunique() < [3, 2, 2]).any():
        return
    model, new = cr.Model(f"y ~ {right}", data), GRID.assign(x=0.7)
    full, wanted = indicators(data, CROSSINGS[right]), indicators(new, CROSSINGS[right])
    X, design = model.rows.matrices[""].X, model.spec.design
    if X.shape[1] > len(X):  # the default priors identify it
        return
    assert X.shape[1] == np.linalg.matrix_rank(X) == np.linalg.matrix_rank(full)
    spanned = np.abs(wanted - wanted @ np.linalg.pinv(full) @ full).max(axis=1) < 1e-8
    assert identified(design, new).tolist() == spanned.tolist()
    ours = design.read(new[spanned], response=False)[2].matrices[""].X @ np.linalg.pinv(X)
    np.testing.assert_allclose(ours, wanted[spanned] @ np.linalg.pinv(full), atol=1e-6)


@pytest.mark.parametrize(
    ("right", "gone"),
    [("f + school", ("school[Bv]", "school[Cv]")), ("school + f", ("f[B]", "f[C]"))],
)
def test_of_nested_factors_the_later_columns_go_as_in_lm(right, gone):
    model = cr.Model(f"y ~ {right}", NESTED)
    assert model.spec.design.left_out == gone
    fit, means = model.fit(seed=1), NESTED.groupby("school").y.transform("mean")
    np.testing.assert_allclose(cr.predict(fit, kind="mean")["mean"], means, atol=0.06)
    with pytest.raises(cr.ModelError, match="do not identify"):
        cr.predict(fit, {"f": "A", "school": "Bv"})


def test_a_level_seen_at_one_value_has_no_slope():
    data = GAP.assign(x=(GAP.x + 2000).mask(GAP.f == "C", 2001.0))
    design = cr.Model("y ~ x * f", data).spec.design
    assert design.left_out == ("x:f[C]",)
    new = {"f": ["C", "C", "B"], "x": [2001, 2001.01, 1e6]}
    assert identified(design, new).tolist() == [True, False, True]


def test_dummies_of_zeros_and_ones_have_cells_too():
    data = GAP.assign(a=1 * (GAP.f == "C"), b=1 * (GAP.g == "y"))
    design = cr.Model(["y ~ a * b", "sigma ~ a * b"], data).spec.design
    assert design.left_out == ("a:b", "sigma_a:b")
    assert identified(design, {"a": [1, 1], "b": [0, 1]}).tolist() == [True, False]


@pytest.mark.parametrize(
    "right", ["f + twin", "size + f", "f + size", "C(g, levels=['x', 'y', 'z'])", "f + I(x > 9)"]
)
def test_copies_constants_and_numbers_are_not_left_out(right):
    with pytest.raises(cr.ModelError, match="your own proper prior"):
        cr.Model(f"y ~ {right}", NESTED)


@pytest.mark.parametrize("key", ["f:g[C, y]", "f:g", "slopes"])
def test_a_prior_of_the_users_keeps_its_column_and_predicts_the_empty_cell(key):
    with warnings.catch_warnings(action="error"):
        fit = cr.Model("y ~ f * g", GAP, priors={key: "normal(0, 0.5)"}).fit(seed=1)
    assert cr.summary(fit).loc["f:g[C, y]", "sd"] == pytest.approx(0.5, abs=0.03)
    assert cr.predict(fit, {"f": "C", "g": "y"}).notna().all(axis=None)


@pytest.mark.parametrize("family", ["cumulative", "categorical", "poisson"])
def test_other_families_leave_out_the_same_column(family):
    model = cr.Model("k ~ f * g", GAP.assign(k=np.arange(len(GAP)) % 3), family)
    assert model.spec.design.left_out == ("f:g[C, y]",)


def test_one_row_in_each_cell_but_the_empty_one():
    cells = GAP.drop_duplicates(["f", "g"]).assign(k=[3, 9, 4, 1, 7])
    assert cr.Model("k ~ f * g", cells, "poisson").spec.design.left_out == ("f:g[C, y]",)


def test_more_factors_than_rows_all_stay():
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.random((20, 30)) < 0.5).add_prefix("b").assign(y=rng.normal(size=20))
    assert len(cr.Model("y ~ .", data).slopes) == 30


def test_a_design_with_fewer_terms_has_the_columns_of_the_typed_one():
    whole = cr.Model("y ~ x + f + school", NESTED).spec.design
    assert whole.predictors[""].fixed[-1].leans_on == {"f"}
    for names in (["f", "school"], ["x", "school"], ["f"]):
        derived = whole.with_terms(["Intercept", *names])
        typed = cr.Model(f"y ~ {' + '.join(names)}", NESTED).spec.design
        assert derived.formulas == typed.formulas
        for design in (derived, Design.from_dict(derived.to_dict())):
            assert design.predictors == typed.predictors


@pytest.mark.parametrize("right", ["g + s(x) + s(x, by=g)", "s(x, by=g) + s(x) + g"])
def test_a_common_smooth_and_one_for_each_level(right):
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"x": rng.uniform(0, 6, 300), "g": rng.choice(["a", "b"], 300)})
    truth = np.sin(data.x) + (data.g == "b") * data.x / 3
    model = cr.Model(f"y ~ {right}", data.assign(y=truth + rng.normal(0, 0.1, 300)))
    assert set(model.slopes) == {"g[b]", "s(x)", "s(x):g[a]"}
    found = cr.predict(model.fit(seed=1), kind="mean")
    assert ((found["mean"] - truth).abs() < 4 * found["sd"]).all()
    assert found["sd"].mean() < 0.1 * np.sqrt(20 / 300)  # of least squares on all 20 columns


@pytest.mark.parametrize("key", ["f:g[C, y]", "f:g", "slopes", "f", "sigma"])
def test_later_priors_keep_the_columns_that_the_same_priors_keep_at_first(key):
    priors = {key: "normal(0, 1)"}
    later = cr.Model("y ~ f * g", GAP).with_priors(priors)
    assert later.spec.json == cr.Model("y ~ f * g", GAP, priors=priors).spec.json
    assert ("f:g[C, y]" in later.priors) == (key not in ("f", "sigma"))
    assert later.rows.matrices[""].X.shape[1] == len(later.slopes) + 1


@pytest.mark.parametrize(("right", "data"), [("f * g", GAP), ("f + school", NESTED)])
def test_a_models_own_defaults_change_nothing(right, data):
    model = cr.Model(f"y ~ {right}", data)
    assert model.with_priors(model.priors).spec.json == model.spec.json


def test_a_flat_prior_gives_the_column_up_again():
    model = cr.Model("y ~ f * g", GAP, priors={"f:g": "normal(0, 1)"})
    assert model.with_priors({"f:g": "flat"}).spec.design.left_out == ("f:g[C, y]",)


def test_prior_draws_of_a_model_with_an_empty_cell_take_one_row():
    prior = cr.Model("y ~ f * g", GAP).prior_predictive(draws=20, seed=1)
    design = cr.Model.from_fit(prior).spec.design
    assert design.grown(GAP.head(1)).left_out == ("f:g[C, y]",)
    with pytest.raises(Unidentified):
        design.grown({"f": "C", "g": "y", "y": 1.0})
