"""Ordinary inputs give their right results, through every function that takes data."""

import warnings

import numpy as np
import pandas as pd
import pytest

import credibly as cr
from credibly import cli

N = 90
RNG = np.random.default_rng(1)
DATA = pd.DataFrame(
    {
        "x": RNG.uniform(1, 5, N).round(3),
        "f": ["small", "medium", "large"] * (N // 3),
        "g": np.repeat(np.arange(308, 314), N // 6),
        "day": pd.date_range("2021-01-05", periods=N, freq="3D"),
        "n": RNG.integers(3, 9, N),
    }
)
DATA["y"] = (DATA.x + 2 * (DATA.f == "large") + DATA.g % 3 + RNG.normal(size=N)).round(3)
DATA["k"] = RNG.binomial(DATA.n, 0.4)
DATA["hit"] = (DATA.y + RNG.normal(size=N) > 4.5).astype(int)
FORMULA = "y ~ log(x) + f + (1 | g)"
NEW = DATA.iloc[[0, 20, 40, 61, 83]]


def fit(formula, data=DATA, *more):
    return cr.Model(formula, data, *more).fit(draws=100, seed=1)


def score(idata, rows):
    (scores,) = cr.log_likelihood(idata, rows, seed=1)["log_likelihood"].data_vars.values()
    return scores.values


# Each takes a fit and new rows. The first four read the outcome too.
SCORING = {
    "coverage": lambda idata, rows: cr.coverage(idata, data=rows, seed=1),
    "ppc": lambda idata, rows: cr.ppc(idata, "mean", data=rows, seed=1),
    "update": lambda idata, rows: cr.summary(cr.update(idata, rows, draws=50, seed=1)),
    "log_likelihood": score,
}
READERS = SCORING | {
    "predict": lambda idata, rows: cr.predict(idata, rows, seed=1),
    "poststratify": lambda idata, rows: cr.poststratify(idata, rows, seed=1),
}
FIXED_LEVELS = {name: read for name, read in READERS.items() if name != "update"}


@pytest.fixture(scope="module")
def idata():
    return fit(FORMULA)


@pytest.fixture
def command(tmp_path, capsys):
    """The exit code, output and messages of the command on a table, or on a file's bytes."""

    def run(formula, data, *options, name="data.csv"):
        content = data if isinstance(data, bytes) else data.to_csv(index=False).encode()
        (tmp_path / name).write_bytes(content)
        arguments = [formula, "--data", str(tmp_path / name), "--draws=50", "--seed=1", *options]
        return cli.main(arguments), *capsys.readouterr()

    return run


def assert_same(first, second):
    np.testing.assert_allclose(np.asarray(first, float), np.asarray(second, float), rtol=1e-9)


def assert_read_alike(first, rows, second, other_rows):
    for read in READERS.values():
        assert_same(read(first, rows), read(second, other_rows))


def assert_refused(idata, rows, pattern, readers=READERS):
    for read in readers.values():
        with pytest.raises(cr.ModelError, match=pattern):
            read(idata, rows)


def with_cell(frame, column, value, at=1):
    values = frame[column].tolist()
    values[at] = value
    return frame.assign(**{column: values})


@pytest.mark.parametrize("levels", [(False, True), ("no", "yes"), ("N", "Y"), ("ill", "well")])
def test_any_spelling_of_a_binary_outcome_gives_the_same_fit(levels, command):
    spelt = DATA.assign(hit=np.array(levels)[DATA.hit])
    fits = [fit("hit ~ x", data, "bernoulli") for data in (DATA, spelt)]
    assert_read_alike(fits[0], NEW, fits[1], spelt.loc[NEW.index])
    assert f"the event is '{levels[1]}'" in command("hit ~ x", spelt, "--family=bernoulli")[1]


@pytest.mark.filterwarnings("ignore:.*predicted perfectly")
@pytest.mark.parametrize(("seen", "other"), [(1, 0), (0, 1), ("no", "yes"), (True, False)])
def test_an_outcome_of_one_value_can_meet_the_other(seen, other):
    idata = fit("hit ~ 1", {"hit": [seen] * 8}, "bernoulli")
    assert (cr.predict(idata, kind="mean")["mean"] > 0.5).all() == (seen == 1)
    for read in SCORING.values():
        assert np.isfinite(np.asarray(read(idata, {"hit": [other, seen]}), float)).all()


@pytest.mark.parametrize(
    ("formula", "family", "value"),
    [
        ("hit ~ x", "bernoulli", 2),
        ("x ~ y", "lognormal", 0),
        ("k ~ x", "poisson", 1.5),
        ("k | trials(n) ~ x", "binomial", 20),
    ],
)
def test_an_impossible_outcome_is_shown_with_its_row(formula, family, value, command):
    faulty = with_cell(DATA, formula.split()[0], value, at=20)
    with pytest.raises(cr.ModelError, match="row 20"):
        cr.Model(formula, faulty, family)
    assert_refused(fit(formula, DATA, family), faulty.loc[NEW.index], "row 20", SCORING)
    assert "row 20" in command(formula, faulty, "--family", family)[2]


def test_a_misspelling_gets_the_nearest_match(idata, command):
    for options, nearest in [
        (["--prior", "dayy=normal(0, 1)"], "day"),
        (["--prior", "day=nromal(0, 1)"], "normal"),
        (["--family", "poison"], "poisson"),
        (["sigma ~ dya"], "day"),
    ]:
        assert f"Did you mean '{nearest}'" in command("y ~ day", DATA, *options)[2]
    assert_refused(idata, NEW.rename(columns={"x": "X"}), "Did you mean 'X'")


@pytest.mark.parametrize("name", ["blood-sugar", "mom iq", "sigma", "chain", "%fat", "km/h"])
def test_an_awkward_name_changes_nothing(name, tmp_path):
    renamed = DATA.rename(columns={"x": name})
    cr.save(fit(f"y ~ `{name}`", renamed), tmp_path / "fit.nc")
    odd, plain = cr.load(tmp_path / "fit.nc"), fit("y ~ x")
    assert_read_alike(plain, NEW, odd, renamed.loc[NEW.index])
    assert_same(cr.effects(odd, name, at=[1, 2]), cr.effects(plain, "x", at=[1, 2]))
    if not name.isidentifier():
        with pytest.raises(cr.ModelError, match=f"`{name}`"):
            cr.Model(f"y ~ {name}", renamed)


STORAGES = {
    "object": lambda frame: frame.astype(object),
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "category": lambda frame: frame.astype({"f": "category", "g": "category"}),
    "polars": lambda frame: pytest.importorskip("polars").from_pandas(frame),
    "dict": lambda frame: frame.to_dict("list"),
    "rows": lambda frame: frame.to_dict("records"),
    "one label": lambda frame: frame.set_axis(["row"] * len(frame)),
    "two levels": lambda frame: frame.set_index([frame.f.rename("a"), frame.day.rename("b")]),
}


@pytest.mark.parametrize("store", STORAGES.values(), ids=STORAGES)
def test_storage_changes_nothing(store, idata):
    stored, rows = fit(FORMULA, store(DATA)), store(NEW)
    assert_read_alike(idata, NEW, stored, rows)
    if isinstance(rows, pd.DataFrame):
        assert cr.predict(idata, rows).index.equals(rows.index)
        assert cr.predict(stored).index.equals(store(DATA).index)


def test_a_declared_order_holds_without_its_unused_category():
    order = ["small", "medium", "large"]
    idata = fit("y ~ f", DATA.assign(f=pd.Categorical(DATA.f, ["tiny", *order])))
    assert list(cr.effects(idata, "f").index) == order
    assert list(cr.summary(cr.update(idata, NEW)).index[1:3]) == ["f[medium]", "f[large]"]
    assert_refused(idata, with_cell(NEW, "f", "tiny"), "'small', 'medium', 'large'", FIXED_LEVELS)


def test_incomplete_rows_go_with_one_warning_and_empty_ones_quietly(idata, command):
    gaps = DATA[:3].assign(y=[None, 1, 1], x=[1, None, 1], n=[1, 1, None])
    empty = DATA[:0].reindex([0])
    rows, kept = pd.concat([NEW, gaps, empty]), pd.concat([NEW, gaps[2:]])
    for name in ("coverage", "ppc", "update"):
        with pytest.warns(cr.ModelWarning, match="2 of 8 rows.*1 in 'y', 1 in 'x'") as caught:
            assert_same(SCORING[name](idata, rows), SCORING[name](idata, kept))
        assert len(caught) == 1
        with warnings.catch_warnings(action="error"):
            SCORING[name](idata, pd.concat([NEW, empty]))
    _, _, messages = command(FORMULA, pd.concat([DATA, gaps, empty]))
    assert messages.endswith("Dropped 2 of 93 rows with missing values: 1 in 'y', 1 in 'x'.\n")


@pytest.mark.parametrize("column", ["x", "f", "g"])
def test_a_row_that_misses_a_predictor_stays(column, idata):
    rows, missing = with_cell(NEW, column, None), [False, True, False, False, False]
    assert cr.predict(idata, rows).isna().all(axis=1).tolist() == missing
    assert np.isnan(score(idata, rows)[0, 0]).tolist() == missing
    with pytest.warns(cr.ModelWarning, match="row 20"):
        assert cr.poststratify(idata, rows, by="day")["mean"].isna().tolist() == missing


def test_an_empty_row_is_no_cell_of_a_population(idata):
    rows = pd.concat([NEW, NEW[:0].reindex([0])])
    for weights in (None, "n"):
        assert_same(cr.poststratify(idata, rows, weights), cr.poststratify(idata, NEW, weights))


@pytest.mark.parametrize(
    ("column", "value", "pattern"),
    [
        ("x", "1,5", "1,5"),
        ("x", "1 200", "1 200"),
        ("x", "n/a ", "n/a"),
        ("x", np.inf, "inf"),
        ("x", 0, r"log\(x\)"),
        ("f", "Small ", "'Small '"),
    ],
)
def test_a_cell_that_would_be_misread_is_shown(column, value, pattern, idata):
    with pytest.raises(cr.ModelError, match=pattern):
        cr.Model(FORMULA, with_cell(DATA, column, value))
    assert_refused(idata, with_cell(NEW, column, value), pattern)
    with pytest.raises(cr.ModelError, match=pattern):
        cr.effects(idata, column, at=[value])


def test_an_unseen_level_lists_the_known_ones(idata):
    assert_refused(idata, with_cell(NEW, "f", "huge"), "'large', 'medium', 'small'", FIXED_LEVELS)
    with pytest.raises(cr.ModelError, match="'large', 'medium', 'small'"):
        cr.effects(idata, "x", at={"f": "huge"})


def test_dates_are_days_however_they_come_back():
    dated = fit("y ~ day")
    counted = DATA.assign(day=(DATA.day - DATA.day[0]).dt.days)
    plain = fit("y ~ day", counted)
    assert "days since 2021-01-05" in str(cr.Model.from_fit(dated))
    for days in (NEW.day.dt.as_unit("ns"), NEW.day.dt.date, NEW.day.astype(str)):
        assert_read_alike(plain, counted.loc[NEW.index], dated, NEW.assign(day=days))
    assert_same(cr.effects(dated, "day", at="2021-01-15"), cr.effects(plain, "day", at=10))
    assert_refused(dated, counted[:3], "held dates")


@pytest.mark.parametrize("term", ["same", "level", "x + twin"])
def test_a_column_that_adds_nothing_is_named(term, command):
    code, _, messages = command(f"y ~ {term}", DATA.assign(same=3, level="a", twin=DATA.x))
    assert (code, term.split()[-1] in messages) == (1, True)


def test_new_groups_share_an_effect_only_with_themselves(idata):
    rows = NEW.iloc[[0, 0, 0]].assign(g=["d", "d", "e"])
    d, again, e = score(idata, rows).T
    assert_same(d, again)
    assert not np.allclose(d, e)
    grown = cr.summary(cr.update(idata, rows), groups=True)
    assert list(grown.index[-2:]) == ["r(1|g)[d]", "r(1|g)[e]"]


@pytest.mark.parametrize(
    "convert",
    [
        lambda ids: ids.astype(float),
        lambda ids: ids.astype(str),
        lambda ids: ids.astype(float).astype(str).astype("category"),
    ],
)
def test_a_group_id_in_another_type_is_the_same_group(convert, idata):
    rows = NEW.assign(g=convert(NEW.g))
    assert_read_alike(idata, NEW, idata, rows)
    assert_same(cr.effects(idata, "g", at=rows.g[:1]), cr.effects(idata, "g", at=308))


def test_text_that_looks_like_a_group_is_never_a_new_one(idata):
    as_text = fit(FORMULA, DATA.astype({"g": str}))
    assert_read_alike(idata, NEW, as_text, NEW)
    for dtype in (str, "category"):
        assert_refused(as_text, NEW.assign(g="308.0").astype({"g": dtype}), "'308.0', '308'")


def test_a_level_stored_in_single_precision_is_the_same_level():
    doses = DATA.assign(g=DATA.g / 10)
    idata = fit(FORMULA, doses.astype({"g": np.float32}))
    assert_same(cr.predict(idata, doses, "mean"), cr.predict(idata, kind="mean"))


@pytest.mark.parametrize("term", ["poly(x, 2)", "scale(x)", "I(x - mean(x))", "(0 + f | g)"])
def test_a_few_training_rows_get_their_fitted_values(term):
    idata = fit(f"y ~ {term}")
    fitted = cr.predict(idata, kind="mean")
    for rows in (NEW[:3], NEW[4:]):
        assert_same(cr.predict(idata, rows, "mean"), fitted.loc[rows.index])
        assert_same(score(idata, rows), score(idata, None)[..., rows.index])
    assert_same(cr.poststratify(idata, NEW[4:]), fitted.loc[NEW.index[4:]])
    if "x" in term:
        assert_same(cr.effects(idata, "x", at=NEW.x), fitted.loc[NEW.index])
    X = cr.Model.from_fit(cr.update(idata, NEW)).rows.matrices[""].X
    assert_same(X[N:], X[NEW.index])


@pytest.mark.parametrize("left", ["k | trials(n)", "cbind(k, n - k)"])
def test_new_rows_bring_their_own_trials(left):
    idata = fit(f"{left} ~ 1", DATA, "binomial")
    means = cr.predict(idata, {"n": [1, 1000]}, "mean")["mean"]
    assert means[1] == pytest.approx(1000 * means[0])
    assert means[0] == pytest.approx(DATA.k.sum() / DATA.n.sum(), abs=0.01)
    assert cr.coverage(idata, data={"k": 400, "n": 1000}, seed=1).covered[0] == 1
    assert_same(cr.effects(idata, "n", at=[1, 1000])["mean"], means)


def test_trials_that_also_predict_are_never_made_up():
    idata = fit("k | trials(n) ~ n", DATA, "binomial")
    assert_same(cr.poststratify(idata, {"n": 8}, "n"), cr.predict(idata, {"n": 8}, "mean"))


def test_a_prediction_asks_only_for_what_it_depends_on():
    idata, row = fit("y | se(n) ~ x"), NEW.iloc[1]
    for read in (cr.poststratify, lambda idata, rows: cr.predict(idata, rows, "mean")):
        assert_same(read(idata, row[["x"]]), read(idata, row))
        assert_same(read(idata, NEW.x), read(idata, NEW))
    with pytest.raises(cr.ModelError, match="needs 'n'"):
        cr.predict(idata, row[["x"]])


SAVED = DATA[["y", "x", "f", "day"]].replace({"large": "größer"})
PLAIN = SAVED.to_csv(index=False)
EUROPEAN = SAVED.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y")


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (PLAIN.replace("\n", "\r\n").encode("utf-8-sig"), {}),
        (f"My study\n\n{PLAIN},,,\n\n".encode(), {}),
        (f"My study, wave 2\n{PLAIN}".encode(), {"--skip": 1}),
        (SAVED.to_csv(index=False, date_format="%A, %B %d, %Y").encode(), {}),
        (SAVED.to_csv(index=False, date_format="%m/%d/%Y").encode(), {}),
        (SAVED.to_csv(index=False, date_format="%Y%m%d").encode(), {}),
        (SAVED.to_csv(index=False, date_format="%d%b%Y").encode(), {}),
        (SAVED.to_csv().encode(), {}),
        (PLAIN.encode("cp1252"), {"--encoding": "cp1252"}),
        (PLAIN.replace(",", "\t").encode("utf-16"), {"--encoding": "utf-16"}),
        (f"Studie;;;\n{EUROPEAN}".encode(), {}),
    ],
    ids=lambda value: "" if isinstance(value, dict) else repr(value[:50]),
)
def test_a_saved_file_gives_the_clean_result_or_names_its_option(content, options, command):
    for option in options:
        code, _, messages = command("y ~ .", content)
        assert (code, option in messages) == (1, True)
    given = [f"{option}={value}" for option, value in options.items()]
    assert command("y ~ .", content, *given) == command("y ~ .", SAVED)


def test_a_row_of_units_is_shown_though_it_is_incomplete(command):
    assert "row 0 ('kg')" in command("y ~ x", PLAIN.replace("day\n", "day\nkg,,,\n").encode())[2]


def test_a_workbook_gives_the_clean_result(command, tmp_path):
    SAVED.to_excel(tmp_path / "book.xlsx", index=False, startrow=2, startcol=1)
    content = (tmp_path / "book.xlsx").read_bytes()
    assert command("y ~ .", content, name="data.xlsx") == command("y ~ .", SAVED)
