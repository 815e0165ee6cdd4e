"""What an error says to do is done, with the error's own words where it gives them."""

import re

import numpy as np
import pandas as pd
import pytest

import credibly as cr
from credibly.design import Design

RNG = np.random.default_rng(0)
N = 240
DATA = pd.DataFrame(
    {
        "y": RNG.lognormal(size=N),
        "x": RNG.uniform(1, 12, N),
        "z": RNG.normal(size=N),
        "mom iq": RNG.normal(size=N),
        "x-z": RNG.normal(size=N),
        "f": RNG.choice(list("abc"), N),
        "a": RNG.choice(["p", "q"], N),
        "b": RNG.choice(["u", "v"], N),
        "g": np.arange(N) % 8,
        "dose": RNG.choice([2, 5, 10], N),
        "id": np.arange(N).astype(str),
        "k": RNG.integers(0, 4, N),
        "n": 5,
        "exposure": RNG.uniform(1, 3, N),
        "status": RNG.integers(1, 3, N),
        "cause": RNG.integers(0, 3, N),
        "day": pd.date_range("2020-02-01", periods=N),
        "typed": RNG.choice(["1,5", "2,5", "3,5"], N),
        "when": RNG.choice(["1/2/2020", "1/3/2020"], N),
        "one": "a",
    }
).assign(start=lambda d: d.y / 2, upper=lambda d: d.y + 1, c="interval", lower=lambda d: d.y)


def refusal(action, *arguments, **options):
    with pytest.raises(cr.ModelError) as caught:
        action(*arguments, **options)
    return str(caught.value)


def advice(pattern, message):
    found = re.search(pattern, message)
    assert found, message
    return found[1]


@pytest.mark.parametrize(
    ("formula", "pattern", "mended"),
    [
        ("y ~ mom iq", r"back-ticks: (`.*?`)", "y ~ {}"),
        ("y ~ x-z", r"Write (\S+) for", "y ~ {}"),
        ("y ~ x-z", "(put spaces)", "y ~ x - z"),
        ("y ~ dosse", r"Did you mean '(\w+)'", "y ~ {}"),
        ("y ~ sqr(x)", r"Did you mean '(\w+)'", "y ~ {}(x)"),
        ("y x", "as in '(.*?)'", "{}"),
        ("y ~ x^2", r"A power is (.*)\.", "y ~ {}"),
        ("y ~ 2 * x", r"as in (I\(.*?\))", "y ~ {}"),
        ("y ~ x + 1 | g", r": (.*)group\)", "{}g)"),
        ("y ~ (1 | g) + (x | g)", r"write (.*)\.", "y ~ {}"),
        ("y ~ z - offset(x)", r"write (.*)\.", "y ~ z {}"),
        ("y ~ s(x):f", r"level is (.*), and", "y ~ {}"),
        ("y ~ te(x, z)", r"Write (.*), y\)", "y ~ {}, z)"),
        ("y ~ s(g, bs='re')", r"level is (.*)\.", "y ~ {}"),
        ("y ~ s(x, bs='ps')", r"Write (.*?),", "y ~ {}"),
        ("y ~ rcs(x, 4)", r"write (.*)\.", "y ~ {}"),
        ("y ~ ns(k, df=9)", "(Lower df)", "y ~ ns(k, df=2)"),
        ("y ~ log(x, 3)", r"or (log\(x\) / log)\(base", "y ~ I({}(3))"),
        ("y ~ scale(x, center=FALSE)", r"Write (\S+)", "y ~ {}"),
        ("y ~ interaction(a, b)", r"Write (.*)\.", "y ~ {0} + (1 | {0}:g)"),
        ("y ~ mo(f)", r"write (.*)\.\.\.", "y ~ {}'c', 'a', 'b']))"),
        ("y ~ ordered(f)", r"\. (C\(.*?\))", "y ~ {}"),
        ("y ~ (0 + dummy(f, 'b') | g)", r"Write (.*)\.", "y ~ (0 + {} | g)"),
        ("y ~ diag(x | g)", r"Write (.*)\.", "y ~ {}"),
        ("y ~ Error(g)", r"group is (.*)\.", "y ~ {}"),
        ("y | rate(exposure) ~ x", r"Add (\S+)", "y ~ x + {}"),
        (
            "y ~ C(f, 'helmert', ref='b')",
            r"with (levels=)",
            "y ~ C(f, 'helmert', {}['b', 'a', 'c'])",
        ),
        ("y ~ relevel(f, 2)", r"(ref='b')\.", "y ~ relevel(f, {})"),
        ("y ~ relevel(factor(dose), ref=2)", r"(ref='5') or ref='2'", "y ~ relevel(dose, {})"),
        ("y ~ C(relevel(dose, 10), 'sum')", r"(ref='10')\.", "y ~ C(relevel(dose, {}), 'sum')"),
        ("y ~ I(f %in% a)", r"such as (.*)\.", "y ~ I(f %in% {})"),
        ("y ~ I(dose == '2')", "(Leave out the quotes)", "y ~ I(dose == 2)"),
        ("y ~ I(day > '1/3/2020')", r"date as ('.*?')", "y ~ I(day > {})"),
        ("y ~ typed", r"write (C\(.*\))", "y ~ {}"),
        ("y ~ when", r"write (C\(.*\))", "y ~ {}"),
        ("y ~ f + C(f, 'sum')", "(Keep one form)", "y ~ C(f, 'sum')"),
        ("y ~ (C(id) | g)", r"write (.*):f\)\.", "y ~ {}:a)"),
        ("y + x ~ z", r"write (.*)\.", "{} ~ z"),
        ("y | weights(exposure) ~ x", r"write (weights.*?TRUE\))", "y | {} ~ x"),
        ("y | weights(exposure) ~ x", r"meant, write (.*)\.", "y | {} ~ x"),
        ("y | cens(status) ~ x", r"(cens\(status, upper\))", "y | {} ~ x"),
        ("Surv(lower, upper, type='interval2') ~ x", r"Write (.*?\)),", "{} ~ x"),
        ("Surv(y, status, origin=1) ~ x", r"Write Surv\(time(.*)\.", "Surv(y{} ~ x"),
    ],
)
def test_a_formula_mended_as_advised_makes_a_model(formula, pattern, mended):
    followed = mended.format(advice(pattern, refusal(cr.Model, formula, DATA)))
    assert len(cr.Model(followed, DATA).rows) == N


@pytest.mark.parametrize(
    ("left", "event"),
    [
        ("y | cens(status)", DATA.status == 2),
        ("y | cens(1 - status)", DATA.status == 2),
        ("y | cens(cause)", DATA.cause == 2),
        ("Surv(y, cause)", DATA.cause == 2),
        ("Surv(y, a)", DATA.a == "q"),
    ],
)
def test_advice_on_a_status_censors_the_rows_without_the_event(left, event):
    message = refusal(cr.Model, f"{left} ~ x", DATA, "weibull")
    mended = advice(r"(?:write|as in) (Surv.*?\))(?: in place|\.$)", message)
    assert (
        cr.Model(f"{mended} ~ x", DATA, "weibull").rows.data["cens"].tolist() == (~event).tolist()
    )


def test_advice_that_changes_the_family_or_the_priors():
    left, family = re.search(
        r"write `(.*)` with family='(\w+)'", refusal(cr.Model, "k ~ x", DATA, "bernoulli")
    ).groups()
    assert cr.Model(f"{left} ~ x", DATA, family).rows.y.tolist() == DATA.k.tolist()
    second = advice("'(.*)'", refusal(cr.Model, "Surv(y, status) ~ strata(f)", DATA, "weibull"))
    assert "shape_f[b]" in cr.Model(["Surv(y, status) ~ f", second], DATA, "weibull").priors
    assert "levels=[...]), and give it a prior" in refusal(cr.Model, "y ~ one", DATA)
    model = cr.Model("y ~ C(one, levels=['a', 'b'])", DATA, priors={"one": "normal(0, 1)"})
    assert model.slopes == ("one[b]",)
    assert "both levels, the event last" in refusal(cr.Model, "one ~ x", DATA, "bernoulli")
    assert cr.Model("C(one, levels=['b', 'a']) ~ x", DATA, "bernoulli").rows.y.all()
    assert "center=False" in refusal(cr.Model, "y ~ 0 + Intercept + x", DATA)
    assert cr.Model("y ~ x", DATA, center=False).slopes == ("x",)


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.parametrize("formula", ["y ~ a * b", ["y ~ 1", "sigma ~ a * b"]])
def test_the_priors_that_are_advised_identify_an_empty_cell(formula):
    data, cell = DATA[(DATA.a != "p") | (DATA.b != "u")], {"a": "p", "b": "u"}
    message = refusal(cr.Model(formula, data).spec.design.read, cell, response=False)
    priors = {advice("priors for '(.*)'", message): "normal(0, 1)"}
    assert cr.Model(formula, data, priors=priors).spec.design.read(cell, response=False)[1].all()


def follow(pattern, message, data, **blanks):
    """Run the pandas that a message quotes."""
    code = advice(pattern, message)
    for blank, text in blanks.values():
        code = code.replace(blank, text)
    return eval(code, {"pd": pd, "data": data})


@pytest.mark.parametrize(
    "other", ["st louis", "St Louis ", "StLouis", "St  Louis", "St\u00a0Louis"]
)
def test_spellings_are_merged_or_kept_apart_as_advised(other):
    data = DATA.assign(f=DATA.f.map({"a": "St Louis", "b": other, "c": "Cook"}))
    message = refusal(cr.Model, "y ~ f", data)
    for pattern, count in [(r"alike, as (.*?) does", 1), (r"categories, as (.*?) does", 2)]:
        assert len(cr.Model("y ~ f", data.assign(f=follow(pattern, message, data))).slopes) == count


@pytest.mark.parametrize("right", ["(1 | f)", "(1 | f:one)", "(x | factor(f))"])
@pytest.mark.parametrize("dtype", ["str", "category"])
def test_a_new_spelling_of_a_fitted_label_is_mended_as_advised(right, dtype):
    fitted = DATA.assign(f=DATA.f.map({"a": "STLOUIS", "b": "LAC QUI PARLE", "c": "W"}))
    design = Design.learn(f"y ~ {right}", fitted)[0]
    data = DATA[:2].assign(f=pd.array(["LacQuiParle", "ST LOUIS"], dtype))

    def codes(f):
        rows = design.read(data.assign(f=f), response=False)[2]
        return rows.matrices[""].arrays[0].codes.tolist()

    message = refusal(codes, data.f)
    assert codes(follow(r"alike, as (.*?) does", message, data)) == [0, 1]
    every = ("[...]", repr([*data.f, *fitted.f.unique()]))
    assert sorted(codes(follow(r"as (pd.*?\)),", message, data, levels=every))) == [3, 4]


def test_spaces_between_numbers_tell_labels_apart():
    data = DATA.assign(f=DATA.f.map({"a": "plot 1 12", "b": "plot 11 2", "c": "plot 112"}))
    assert len(cr.Model("y ~ f", data).slopes) == 2


def test_columns_converted_as_advised():
    message = refusal(cr.Model, "f ~ x", DATA, "cumulative")
    f = follow(r": (pd.*)\.", message, DATA, levels=("[lowest, ...]", "['c', 'a', 'b']"))
    assert cr.Model("f ~ x", DATA.assign(f=f), "cumulative").spec.design.response.levels[0] == "c"
    message = refusal(cr.Model, "y ~ when", DATA)
    when = follow(r"with (pd.*?\)) or", message, DATA, format=("...", "'%d/%m/%Y'"))
    assert cr.Model("y ~ when", DATA.assign(when=when)).rows.matrices[""].X.max() == 29
    text = DATA.assign(x=DATA.x.astype(str))
    x = follow(r"with (pd.*?\)),", refusal(cr.Model, "y ~ x", text), text)
    assert cr.Model("y ~ x", text.assign(x=x)).slopes == ("x",)


@pytest.mark.parametrize("zones", [("Europe/Paris", None), (None, "Europe/Paris")])
def test_a_time_zone_set_as_advised(zones):
    fitted, new = (DATA.assign(day=DATA.day.dt.tz_localize(zone)) for zone in zones)
    design, _, rows = Design.learn("y ~ day", fitted)
    message = refusal(design.read, new, response=False)
    day = follow(r"Set it with (.*)\.", message, new, column=(".dt", "data.day.dt"))
    again = design.read({"day": day}, response=False)[2]
    np.testing.assert_array_equal(again.matrices[""].X, rows.matrices[""].X)


@pytest.mark.parametrize(
    ("content", "pattern", "expected"),
    [
        (b"g,x\na,950\nb,1.200\n", r"Give (decimal='\.')", [950, 1.2]),
        (b"g,x\na,950\nb,1.200\n", r"or (decimal=',' and thousands='\.')", [950, 1200]),
        (b"g,x\na,01/02/2024\n", r"Give (dayfirst=True)", [pd.Timestamp(2024, 2, 1)]),
        (b"g,x\na,01/02/24\n", r"or (dayfirst=False)", [pd.Timestamp(2024, 1, 2)]),
        ("g,x\né,1\n".encode("cp1252"), r"(encoding='cp1252')", [1]),
        ("g,x\né,1\n".encode("utf-16"), r"(encoding='utf-16')", [1]),
        (b"x,2020,2021\n1,2,3\n", r"give (skip=0)", [1]),
        (b'"g" "x"\n"a" "b"\n', r"give (separator=' ')", ["b"]),
    ],
)
def test_a_file_read_with_the_option_that_is_advised(tmp_path, content, pattern, expected):
    (path := tmp_path / "t.csv").write_bytes(content)
    given = advice(pattern, refusal(cr.read_table, path)).replace(" and", ",")
    assert cr.read_table(path, **eval(f"dict({given})"))["x"].tolist() == expected
