import datetime
import io
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from credibly.design import MAIN, Design, as_frame
from credibly.errors import ModelError, ModelWarning

FORMULA = "y ~ scale(x) + f + k + b + day + (1|g)"
STORAGES = {
    "object": lambda d: d.astype(object),
    "string": lambda d: d.astype({"f": "string[python]"}),
    "category": lambda d: d.astype({"f": "category", "g": "category"}),
    "nullable": lambda d: d.convert_dtypes(),
    "arrow-backed": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "small": lambda d: d.astype({"k": "uint8", "g": "float32", "day": "datetime64[s]"}),
    "dates": lambda d: d.assign(day=d.day.dt.date),
    "iso dates": lambda d: d.assign(day=d.day.astype(str)),
    "polars": pl.from_pandas,
    "polars categorical": lambda d: pl.from_pandas(d).cast({"f": pl.Categorical}),
    "arrow": pa.Table.from_pandas,
    "dict": lambda d: d.to_dict("list"),
    "dict of polars": lambda d: pl.from_pandas(d).to_dict(),
    "duplicated index": lambda d: d.set_axis([7] * len(d)),
}


def X_of(rows):
    return rows.matrices[MAIN].X


@pytest.mark.parametrize("gap", [False, True])
@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.filterwarnings("ignore:Dropped")
def test_storage_changes_nothing(data, storage, gap):
    data.loc[3, "x"] = np.nan if gap else 0.0
    design, _, rows = Design.learn(FORMULA, data)
    stored = STORAGES[storage](data)
    other, frame, other_rows = Design.learn(FORMULA, stored)
    assert other.predictors == design.predictors
    assert other.codings == design.codings
    assert list(frame.index) == list(as_frame(stored).index.delete([3] if gap else []))
    for found in (other_rows, design.read(stored, response=True)[2]):
        assert_array_equal(X_of(found), X_of(rows))
        assert_array_equal(
            found.matrices[MAIN].arrays[0].codes, rows.matrices[MAIN].arrays[0].codes
        )


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ x + z + f + k", "y ~ log(z) + (x|g)"])
def test_frames_and_rows_are_private_copies(data, formula):
    design, *learnt = Design.learn(formula, data)
    read = design.read(data, response=True)
    for frame, rows in (learnt, read[::2]):
        for name in ("y", "z"):
            assert_array_equal(frame[name], data[name])
            for mine in (frame[name].to_numpy(), rows.y, X_of(rows)):
                assert not np.shares_memory(mine, data[name].to_numpy())


def test_a_few_rows_of_a_wide_table():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(4, 80))).add_prefix("x")
    data = data.assign(k=[1, 2, 3, 4], b=[True, False] * 2, f=list("abab"), y=1.0)
    design, _, rows = Design.learn("y ~ .", data)
    data.loc[1, "x7"] = np.nan
    _, complete, found = design.read(data.iloc[:, ::-1].astype({"x3": object}), response=False)
    assert list(complete) == [True, False, True, True]
    assert_array_equal(X_of(found), X_of(rows)[complete])


def test_declared_order_without_unused_category():
    size = pd.Categorical(["large", "small", "medium"], ["tiny", "small", "medium", "large"])
    design, _, _ = Design.learn("y ~ size", {"y": [1, 2, 3], "size": size})
    assert design.predictors[MAIN].labels == ("Intercept", "size[medium]", "size[large]")
    assert "reference 'small'" in design.codings["size"]
    with pytest.raises(ModelError, match="'tiny'"):
        design.read({"size": ["tiny"]}, response=False)


def test_missing_rows_go_with_one_warning(data):
    data = data.set_axis([0] * 60).drop(columns=["b", "k"])
    data.iloc[0, 0] = data.iloc[1, 1] = data.iloc[2, 2] = data.iloc[3] = np.nan
    data.iloc[4, 3] = " "
    with pytest.warns(ModelWarning) as caught:
        design, frame, rows = Design.learn("y ~ center(x) + f + (1|g)", data)
    message = "Dropped 3 of 59 rows with missing values: 1 in 'y', 1 in 'x', 1 in 'f'."
    assert [str(warning.message) for warning in caught] == [message]
    assert (design.dropped, len(frame), len(rows)) == (3, 56, 56)
    assert_allclose(X_of(rows)[:, 1], frame.x - frame.x.mean())


def test_empty_rows_go_quietly_and_no_complete_row_is_an_error():
    with warnings.catch_warnings(action="error"):
        assert len(Design.learn("y ~ f", {"y": [1, None, 2], "f": ["a", "", "b"]})[2]) == 2
    with pytest.raises(ModelError, match="2 in 'x'"):
        Design.learn("y ~ x", {"y": [1, 2], "x": [None, None]})


@pytest.mark.parametrize("column", ["x", "f", "g", "day", "b"])
def test_missing_at_prediction_keeps_the_row(data, column):
    design, _, rows = Design.learn(FORMULA, data)
    new = data.head(3).astype({column: object}).set_axis(["p", "q", "p"])
    new.loc["q", column] = None
    frame, complete, found = design.read(new.drop(columns="y"), response=False)
    assert (list(frame.index), list(complete), found.y) == (["p", "q", "p"], [1, 0, 1], None)
    assert_array_equal(X_of(found), X_of(rows)[[0, 2]])
    assert len(design.read(new.iloc[[1]], response=False)[2]) == 0


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1.5", "2.5", "n/a ", "4"], r"row 2 \('n/a '\)"),
        ([1.5, 2.5, "n/a ", 4], r"row 2 \('n/a '\)"),
        (["1,5", "2,5", "3,5", "4"], "'1,5'"),
        (["1 200", "800", "950", "1 100"], "'1 200'"),
        (["1.5", "2.5", "<1", "4"], "'<1'"),
        (["0.1-", "1.2-", "2.4-", "0.5"], "'0.1-'"),
        (["K\u00f6ln", "Ko\u0308ln", "Bonn", "Ulm"], "differ only"),
        (["a b", "a\u00a0b", "c", "d"], "differ only"),
        (["yes", "yes.", "no", "maybe"], "differ only"),
        (["ab", "\uff41\uff42", "c", "d"], "differ only"),
        (["5%", "7%", "9%", "1%"], "'5%'"),
        (["1", "2", "3", "4"], "to_numeric"),
        (["03/01/2020", "04/01/2020", "05/01/2020", "06/01/2020"], "to_datetime"),
        (["3 Jan 2020", "4 Jan 2020", "5 Jan 2020", "6 Jan 2020"], "to_datetime"),
        (["Male", "male ", "Female", "Male"], "'Male', 'male '.*astype"),
        (["a", "a", "a", "a"], "only one level"),
        ([1, 2, np.inf, 4], r"row 2 \(inf\)"),
        ([[1], [2], [3], [4]], "neither numbers"),
        ([1j, 2, 3, 4], "complex"),
    ],
)
def test_columns_that_would_be_misread(cells, message):
    with pytest.raises(ModelError, match=message):
        Design.learn("y ~ x", {"y": [1, 2, 3, 4], "x": cells})


@pytest.mark.parametrize(
    ("term", "cells"),
    [
        ("x", ["<18", "18-30", ">30"]),
        ("x", ["$5 to $10", "<b>x</b>", "a"]),
        ("x", pd.Categorical(["a", "A", "b"])),
        ("x", pd.cut([1, 5, 9], 3)),
        ("x", ["1", "2", "3+"]),
        ("x", ["a.b", "ab", "."]),
        ("x", ["m2", "m\u00b2", "m3"]),
        ("x", ["0", "1", "2 or more"]),
        ("C(x)", ["1", "2", "n/a"]),
        ("C(x, levels=['a', 'A', 'b'])", ["a", "A", "b"]),
    ],
)
def test_levels_that_are_meant(term, cells):
    design, _, rows = Design.learn(f"y ~ 0 + {term}", {"y": [1, 2, 3], "x": cells})
    labels = np.array(design.predictors[MAIN].fixed[0].levels)
    assert list(labels[X_of(rows).argmax(axis=1)]) == [str(cell) for cell in cells]
    assert_array_equal(X_of(design.read({"x": cells}, response=False)[2]), X_of(rows))


def test_times_are_elapsed_time(data):
    data = data.assign(wait=pd.to_timedelta(data.k * 500, unit="ms"))
    design, _, rows = Design.learn("y ~ 0 + day + wait", data)
    assert design.codings == {"day": "days since 2020-01-01", "wait": "time span in seconds"}
    assert_allclose(X_of(rows), np.c_[np.arange(60), data.k / 2])
    new = {"day": "2019-12-30", "wait": datetime.timedelta(minutes=1)}
    assert_allclose(X_of(design.read(new, response=False)[2]), [[-2, 60]])
    with pytest.raises(ModelError, match="to_datetime"):
        design.read(new | {"day": 3}, response=False)


def test_times_that_meet_share_a_unit_and_origin(data):
    data = data.assign(end=data.day + pd.to_timedelta(40 + data.k, unit="D"))
    assert_allclose(X_of(Design.learn("y ~ 0 + I(end - day)", data)[2])[:, 0], 40 + data.k)


def test_time_zones_keep_the_instant(data):
    data["day"] = data.day.dt.tz_localize("Europe/Paris")
    design, frame, rows = Design.learn("y ~ day", data)
    moved = data.assign(day=data.day.dt.tz_convert("Asia/Tokyo"))
    assert_array_equal(X_of(design.read(moved, response=False)[2]), X_of(rows))
    pd.testing.assert_frame_equal(design.unpack(design.pack(frame)), frame)


@pytest.mark.parametrize("level", ["d", 1.0])
def test_unseen_population_level_lists_the_known(data, level):
    design, _, _ = Design.learn("y ~ f", data)
    with pytest.raises(ModelError, match="'a', 'b', 'c'"):
        design.read({"f": [level]}, response=False)


def codes_of(design, data):
    return design.read(data, response=False)[2].matrices[MAIN].arrays[0].codes.tolist()


def test_new_groups_share_a_code(data):
    design, _, _ = Design.learn("y ~ (1|f)", data)
    assert codes_of(design, {"f": ["d", "d", "e", "b"]}) == [3, 3, 4, 1]
    with pytest.raises(ModelError, match="'B ', 'b'"):
        codes_of(design, {"f": ["B "]})


@pytest.mark.parametrize("formula", ["y ~ (1|g)", "y ~ g + (1|g)"])
@pytest.mark.parametrize("given", [308, 308.0, "308", "308.0", " 308"])
def test_a_group_id_in_another_type_is_the_same_group(data, formula, given):
    design, _, _ = Design.learn(formula, data)
    assert codes_of(design, {"g": [given]}) == [1]


def test_more_group_ids():
    def fitted(ids, formula="y ~ (1|g)"):
        return Design.learn(formula, {"y": range(len(ids)), "g": ids})[0]

    assert codes_of(fitted(["007", "012"]), {"g": [12, 7]}) == [1, 0]
    assert codes_of(fitted([1, 2]), {"g": ["new", 2]}) == [2, 1]
    assert codes_of(fitted([True, False]), {"g": [1, 0]}) == [1, 0]
    assert codes_of(fitted([True, False], "y ~ g + (1|g)"), {"g": [1.0, 0.0]}) == [1, 0]
    long = pd.array([2**60, 2**60 + 1, None], dtype="Int64")
    with pytest.warns(ModelWarning):
        assert codes_of(fitted(long), {"g": long[::-1]}) == [1, 0]
    with pytest.raises(ModelError, match=r"'1\.1', '1\.10'"):
        codes_of(fitted(["1.1", "1.10"]), {"g": ["1.100"]})


def test_no_rows_and_one_row(data):
    formula = "y ~ x + C(f, levels=['a', 'b', 'c']) + (x|g)"
    for n in (0, 1):
        design, _, rows = Design.learn(formula, data.head(n))
        assert X_of(rows).shape == (n, 4)
        assert len(design.grown(data).predictors[MAIN].terms[0].levels) == 5
    header_only = pd.read_csv(io.StringIO("y,x\n"))
    assert Design.learn("y ~ x", header_only, outcome="binary")[0].response.levels == ("0", "1")
    with pytest.raises(ModelError, match="different values"):
        Design.learn("y ~ scale(x)", data.head(1))


def test_tables_that_cannot_be_read(data):
    with pytest.raises(ModelError, match="not str"):
        as_frame("data.csv")
    with pytest.raises(ModelError, match="same length"):
        as_frame({"x": [1], "y": [1, 2]})
    with pytest.raises(ModelError, match="2 columns named 'x'"):
        Design.learn("y ~ x", data[["y", "x", "x"]])
