import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from pandas.testing import assert_frame_equal

from credibly.data.files import read_table
from credibly.errors import ModelError

CLEAN = pd.DataFrame({"g": ["José", "#2", "yes"], "x": [1.5, np.nan, -0.25], "n": [3, 40, 5]})
TEXT = "g,x,n\nJosé,1.5,3\n#2,,40\nyes,-0.25,5\n"
BODY = "".join(f"{i},{i}.5,a\n" for i in range(30))


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, **options)

    return read


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (TEXT, {}),
        ("\ufeff" + TEXT.replace("\n", "\r\n"), {}),
        (TEXT.replace(",", "\t"), {}),
        ("sep=;\n" + TEXT.replace(",", ";"), {}),
        ("My survey\n\n" + TEXT, {}),
        ("My survey,,\n,,\n" + TEXT + ",,\n  \n", {}),
        ("Survey, 2024\n" + TEXT, {"skip": 1}),
        ("Survey, 2024\n" + TEXT.replace(",", ";"), {}),
        (TEXT.replace("\n", "\r"), {}),
        (TEXT.replace("\n", ",\n"), {}),
        (TEXT.replace(",", "|"), {}),
        (TEXT.replace("#2", ' "#2"'), {}),
        (TEXT.replace(",,", ",NA,"), {}),
        (TEXT.replace(",,", ",-99,"), {"na_values": ["-99"]}),
        (TEXT.replace(",", " , "), {}),
        (TEXT.replace(",", ";").replace(".", ","), {"decimal": ","}),
        (TEXT.encode("cp1252"), {"encoding": "cp1252"}),
        (TEXT.encode("utf-16"), {"encoding": "utf-16"}),
    ],
)
def test_text_as_people_save_it(read, content, options):
    assert_frame_equal(read(content, **options), CLEAN)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("x,y,g\n" + BODY + "1,2,3,4\n", "1,2,3,4"),
        ("x,y,g\n" + BODY + "1,2\n" + BODY, "'1,2'"),
        ("Title\nx,y,g\n" + BODY + "1,2,3,4\n", "as many cells"),
        ("Title\nx,y,g\n" + BODY + "1,2,3,4\n" + BODY, "as many cells"),
        ("y,g\n" + BODY, "as many cells"),
        ('x,y,g\n1,2,"a\n' + BODY, "quotes"),
        ("x\n1,5\n2,5\n", "separator="),
        (BODY, "row of numbers"),
        ("x,x\n1,2\n", "More than one column is called 'x'"),
        ("g,x\na,1\nb,2\nTotal,3\n", "summary of the others"),
        ("x,y,g\n" + BODY + "Mean,14,\nSD,8,\n", "summary of the others"),
        ("Title\n\nx,y,g\n" + BODY + "1,2\n", "Line 34"),
        ("x,d\n1,31-Jan-65\n2,01-Feb-99\n", "this century or the last"),
        ("x,d\n1,31/02/2024\n2,13/02/2024\n", "31/02/2024"),
        ("x,n\n1,950\n2,1.200\n", "thousands="),
        ("x;n\n1;1.234\n2;13.567\n", "thousands="),
        ("x,d\n1,01/02/2024\n2,03/04/2024\n", "dayfirst="),
        ("x,d\n1,24-01-05\n2,24-02-06\n", "dayfirst="),
        ("x,d\n1,13/02/2024\n2,02/13/2024\n", "one order"),
        ("x,d\n1,2024-01-02\n2,2024-01-03\n3,soon\n", "'soon'"),
        (TEXT.encode("cp1252"), "encoding="),
        (TEXT.encode("utf-16"), "encoding="),
        ("", "no table"),
        ("x,y\n", "no table"),
    ],
)
def test_what_cannot_be_read_without_guessing_names_its_cause(read, content, cause):
    with pytest.raises(ModelError, match=cause):
        read(content)


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["2024-02-01", "2024-03-25"], {}),
        (["01/02/2024", "25/03/2024"], {}),
        (["2/1/2024", "3/25/2024"], {}),
        (["01.02.24", "25.03.24"], {"dayfirst": True}),
        (["1/2/2024 12:00 AM", "25/3/2024 0:00"], {}),
        (["2/1/24 0:00", "3/25/24 0:00"], {"dayfirst": False}),
        (["1 Feb 2024", '"March 25, 2024"'], {}),
        (["2024-02-01T01:00:00+01:00", "2024-03-25T00:00:00Z"], {}),
    ],
)
def test_dates(read, cells, options):
    table = read("x,d\n" + "".join(f"1,{cell}\n" for cell in cells), **options)
    assert list(table["d"]) == [pd.Timestamp(2024, 2, 1), pd.Timestamp(2024, 3, 25)]


def test_numbers(read):
    assert list(read("x\n+1\n.5\n5.\n−2e3\nInf\n")["x"]) == [1, 0.5, 5, -2000, np.inf]
    assert list(read("x\n(0.67)\n1.5\n12.25-\n")["x"]) == [-0.67, 1.5, -12.25]
    assert list(read("x\n(1)\n2\n2-\n")["x"]) == ["(1)", "2", "2-"]
    assert list(read("x\n\u0663\n4\n")["x"]) == ["\u0663", "4"]
    german = read("x;y\n1.234,5;1\n950;2\n", decimal=",", thousands=".")
    assert list(german["x"]) == [1234.5, 950]
    french = read("x;y\n1\u202f234,5;1\n2 950;2\n", decimal=",", thousands=" ")
    assert list(french["x"]) == [1234.5, 2950]
    assert list(read("kg, net;m, net\n1,5;2,5\n", decimal=",")) == ["kg, net", "m, net"]
    assert list(read("x\n1,5\n2,5\n", separator=";", decimal=",")["x"]) == [1.5, 2.5]


@pytest.mark.parametrize(
    "text",
    [
        "x;y\n0,5;1200,5\n1,25;980\n",
        "x;y\n0,5;1.200,5\n1,25;980\n",
        "x\ty\n0,5\t1\u00a0200,5\n1,25\t980\n",
        "x;y\n0.5;1'200.5\n1.25;980\n",
        'x,y\n0.5,"1,200.5"\n1.25,980\n',
        'x,y\n"0,5","1200,5"\n"1,25",980\n',
        '"x";"y"\n"1";0.5;1200.5\n"7";1.25;980\n',
        '"x" "y"\n"1" 0.5 1200.5\n"2" 1.25 980\n',
        "x\ty\n1\t0.5\t1200.5\n2\t1.25\t980\n",
        "x   y\n0.5 1200.5\n1.25   980\n",
        "x,y\n０.５,1200.5\n1．25,９８０\n",
    ],
)
def test_cells_that_allow_one_reading_need_no_option(read, text):
    assert read(text).to_dict("list") == {"x": [0.5, 1.25], "y": [1200.5, 980]}


@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [
        ("0.462", "5.669", 5.669),
        ("0,462", "5.669", 5669),
        ("0.462", "5,669", 5669),
        ("0,462", "5,669", 5.669),
        ("1.000.000", "5,669", 5.669),
        ("3", "5,669", "5,669"),
        ("0.5", "1,5", "1,5"),
        ("25/03/2024", "01/02/2024", pd.Timestamp(2024, 2, 1)),
        ("03/25/2024", "01/02/2024", pd.Timestamp(2024, 1, 2)),
    ],
)
def test_another_column_settles_what_one_leaves_open(read, x, y, expected):
    assert read(f"x;y\n{x};{y}\n")["y"].item() == expected


@given(
    st.lists(st.integers(-(10**10), 10**10), min_size=1),
    st.sampled_from([".", ".,", ". ", ".'", ",", ",.", ", "]),
)
def test_amounts_come_back_in_any_notation(tmp_path_factory, cents, marks):
    table = str.maketrans({".": marks[0], ",": marks[1:]})
    lines = (f"a;{amount / 100:,.2f}\n".translate(table) for amount in cents)
    (path := tmp_path_factory.mktemp("csv") / "t.csv").write_text("g;x\n" + "".join(lines))
    assert read_table(path)["x"].tolist() == [amount / 100 for amount in cents]


def test_the_row_names_of_r_are_a_column(read):
    table = read('"mpg","cyl"\n"Mazda RX4",21,6\n"Valiant",18.1,6\n')
    assert table.iloc[1].to_dict() == {"unnamed_1": "Valiant", "mpg": 18.1, "cyl": 6}


def workbook(path, rows, formats=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for place, style in dict(formats).items():
        book.active[place].number_format = style
    book.save(path / "t.xlsx")
    return path / "t.xlsx"


@pytest.mark.parametrize("style", ["[h]:mm:ss", "h:mm:ss", "mm:ss.0", "[mm]:ss"])
def test_durations_in_a_workbook(tmp_path, style):
    seconds = [90.5, 0, 3 * 3600, 26 * 3600]
    rows = [["n", "t"], *([1, s / 86400] for s in seconds), [2, None]]
    found = read_table(workbook(tmp_path, rows, {f"B{k}": style for k in range(2, 7)}))["t"]
    assert found.dt.total_seconds().tolist() == pytest.approx([*seconds, np.nan], nan_ok=True)


def test_a_workbooks_own_numbers_say_nothing_of_those_typed_as_text(tmp_path):
    rows = [["x", "y", "g", 0.5], [0.25, "1,5", 1.5, 1], [1.234, 2.5, "a", 2]]
    expected = {"x": [0.25, 1.234], "y": [1.5, 2.5], "g": ["1.5", "a"], "0.5": [1, 2]}
    assert read_table(workbook(tmp_path, rows)).to_dict("list") == expected


def test_formulas_with_no_stored_value_are_named(tmp_path):
    with pytest.raises(ModelError, match="no stored value in the cells 'C2', 'C3', under 'twice'"):
        read_table(workbook(tmp_path, [["g", "x", "twice"], ["a", 1, "=2*B2"], ["b", 2, "=2*B3"]]))


@pytest.mark.parametrize("index", [["g"], ["g", "x"]])
@pytest.mark.parametrize("drop", [True, False])
def test_a_parquet_index_is_a_column(tmp_path, index, drop):
    CLEAN.set_index(index, drop=drop).to_parquet(tmp_path / "t.parquet")
    assert_frame_equal(read_table(tmp_path / "t.parquet"), CLEAN)
    CLEAN.set_axis([5, 2, 9]).to_parquet(tmp_path / "t.parquet")
    assert_frame_equal(read_table(tmp_path / "t.parquet"), CLEAN)


@pytest.mark.parametrize("ids", [["01", "001"], ["12345678901234567890", "12345678901234567891"]])
def test_distinct_ids_stay_distinct(read, ids):
    assert list(read("id\n" + "\n".join(ids))["id"]) == ids


def test_a_ragged_line_far_down_is_found(read):
    with pytest.raises(ModelError, match="7,7,7,7"):
        read("x,y,g\n" + BODY * 1500 + "7,7,7,7\n" + BODY)


def test_a_name_with_brackets_is_no_pattern(read):
    read("other\n1\n", "a1.csv")
    assert_frame_equal(read(TEXT, "a[1].csv"), CLEAN)


def test_parquet_and_xlsx(tmp_path):
    table = CLEAN.assign(day=datetime.datetime(2024, 2, 1), big=[950, 1.234, 1e-7])
    table.to_parquet(tmp_path / "t.parquet")
    table.to_excel(tmp_path / "t.xlsx", index=False, startrow=2, startcol=1)
    assert_frame_equal(read_table(tmp_path / "t.parquet"), table)
    assert_frame_equal(read_table(tmp_path / "t.xlsx"), table)


def test_a_sheet_of_notes_is_passed_over_and_typed_thousands_are_doubted(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as book:
        pd.DataFrame({"Read me": ["A pilot study"]}).to_excel(book, sheet_name="a", index=False)
        pd.DataFrame({"n": ["1.200", 40], "x": [0.5, 1.234]}).to_excel(book, index=False)
    with pytest.raises(ModelError, match="thousands="):
        read_table(path)
    table = read_table(path, decimal=",", thousands=".")
    assert table.to_dict("list") == {"n": [1200, 40], "x": [0.5, 1.234]}


def test_a_workbook_with_two_tables_needs_a_sheet(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as book:
        CLEAN.head(1).to_excel(book, sheet_name="pilot", index=False)
        CLEAN.to_excel(book, sheet_name="main", index=False)
    assert_frame_equal(read_table(path, sheet="main"), CLEAN)
    with pytest.raises(ModelError, match=r"'pilot', 'main'.*sheet="):
        read_table(path)
    with pytest.raises(ModelError, match="Did you mean 'main'"):
        read_table(path, sheet="mian")


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.sav"])
def test_a_foreign_file_is_refused(read, name):
    with pytest.raises(ModelError, match=name):
        read(TEXT, name)


def test_only_examples_and_local_files_are_read(tmp_path):
    assert read_table("kidiq").shape == (434, 4)
    with pytest.raises(ModelError, match="Did you mean 'kidiq'"):
        read_table("kidqi")
    (tmp_path / "t.csv").write_text(TEXT, encoding="utf-8")
    for source in [tmp_path, tmp_path / "*.csv", (tmp_path / "t.csv").as_uri()]:
        with pytest.raises(ModelError, match="one local file"):
            read_table(source)


@given(
    rows=st.lists(
        st.tuples(st.floats(allow_nan=False), st.integers(-(2**52), 2**52), st.text('ab,;"é|')),
        min_size=1,
    ),
    separator=st.sampled_from(",;\t"),
)
def test_what_pandas_writes_comes_back(tmp_path_factory, rows, separator):
    table = pd.DataFrame(rows, columns=["x", "n", "g"]).assign(g=lambda t: "g" + t["g"])
    table.to_csv(path := tmp_path_factory.mktemp("csv") / "t.csv", sep=separator, index=False)
    assert_frame_equal(read_table(path, decimal="."), table, check_exact=True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x\n0,5\n1,25\n2\n", {"x": [0.5, 1.25, 2]}),
        ("x\n0,5\n1,25\n", {"x": [0.5, 1.25]}),
        ("x\n1,200.5\n980\n", {"x": [1200.5, 980]}),
        (
            '"x" "y"\n"Mazda RX4" 0,5 2\n"Fiat" 2,5 3\n',
            {"unnamed_1": ["Mazda RX4", "Fiat"], "x": [0.5, 2.5], "y": [2, 3]},
        ),
        ("x,y\n1,2,\n3,4,\n", {"x": [1, 3], "y": [2, 4]}),
        ("x\uff0cy\n1\uff0c2\n3\uff0c4\n", {"x": [1, 3], "y": [2, 4]}),
        ("# made by logger, v2\nx,y,z\n1,2,3\n3,4,5\n", {"x": [1, 3], "y": [2, 4], "z": [3, 5]}),
        ("Pilot study\nx,y\n1,2\n3,4\n", {"x": [1, 3], "y": [2, 4]}),
    ],
)
def test_the_one_way_to_split_the_lines(tmp_path, text, expected):
    (tmp_path / "a.csv").write_text(text, encoding="utf-8")
    assert read_table(tmp_path / "a.csv").to_dict("list") == expected
