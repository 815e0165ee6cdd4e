import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st

import credibly as cr
from credibly.draws.rounding import to_precision
from credibly.paper.typesetting import Typeset

SLEEP = cr.datasets.load("sleepstudy")
WILD = r"[a](b) <script>&amp; $5 \input{x} 10%_#^~|*"


@pytest.fixture(scope="module")
def fits():
    formulas = {"one": "Reaction ~ (1 | Subject)", "two": "Reaction ~ Days + (Days | Subject)"}
    return {name: cr.Model(text, SLEEP).fit(draws=250, seed=1) for name, text in formulas.items()}


def numbers(text):
    return [float(own.replace("−", "-").replace(",", "")) for own in text.strip("[]").split(", ")]


def test_the_cells_are_the_summary_s(fits):
    cells, summary = cr.table(fits["two"], prob=0.9).data, cr.summary(fits["two"], prob=0.9)
    assert list(cells.columns) == ["Mean", "SD", "90% interval"]
    for name, row in summary.iterrows():
        shown = numbers(", ".join(cells.xs(name, level=1).iloc[0]).replace("[", ""))
        assert shown == pytest.approx(
            row[["mean", "sd", "lower", "upper"]].tolist(), abs=row.sd / 8
        )
    assert cells.loc["Model", "Mean"][["Rows", "Levels of Subject"]].tolist() == ["180", "18"]


def test_fits_lie_side_by_side_with_their_parts_together(fits):
    cells = cr.table(fits, labels={"sd(Days | Subject)": "slopes"}).data
    assert list(cells.index[:6]) == [
        ("Population", "Intercept"),
        ("Population", "Days"),
        ("Groups: Subject", "sd(1|Subject)"),
        ("Groups: Subject", "slopes"),
        ("Groups: Subject", "cor(1,Days|Subject)"),
        ("Distribution", "sigma"),
    ]
    assert cells.loc[("Population", "Days"), "one"].tolist() == ["", ""]


def test_odds_ratios_are_those_of_the_counts():
    data = pd.DataFrame({"y": [2000, 4000], "n": 6000, "arm": ["a", "b"]})
    shown = cr.table(cr.Model("y | trials(n) ~ arm", data, "binomial").fit(seed=1), exp=True)
    row = shown.data.loc[("Population, exponentiated", "arm[b]")]
    woolf = 4 * np.exp(1.96 * np.sqrt(2 / 2000 + 2 / 4000) * np.array([0, -1, 1]))
    assert [*numbers(row["Median"]), *numbers(row.iloc[1])] == pytest.approx(woolf, abs=0.03)
    assert "arm: against 'a'" in shown.caption


@pytest.mark.parametrize(
    ("formula", "family", "words"),
    [
        ("time | cens(censored) ~ karno", "weibull", "ratios of time, not of hazards"),
        ("time | cens(censored) ~ karno", "cox", "hazard ratios"),
        ("celltype ~ karno", "categorical", "odds ratios"),
    ],
)
def test_the_caption_says_what_the_ratios_are(formula, family, words):
    prior = cr.Model(formula, cr.datasets.load("veteran"), family).prior_predictive(50, seed=1)
    assert f"exponentiated slopes are {words}" in cr.table(prior, exp=True).caption


def test_several_outcomes_and_other_formulas_have_their_parts():
    kids = cr.datasets.load("kidiq")
    joint = cr.Model("mvbind(kid_score, mom_iq) ~ mom_hs", kids).fit(draws=100, seed=1)
    cells = cr.table(joint).data
    assert cells.loc["Model", "Mean"]["Outcome"] == "kid_score, mom_iq"
    assert "rescor(kid_score,mom_iq)" in cells.loc["Distribution"].index
    assert "lkj(1) on rescor(kid_score,mom_iq)" in cr.methods(joint)
    spread = cr.Model(["kid_score ~ 1", "sigma ~ mom_hs"], kids).fit(draws=100, seed=1)
    assert len(cr.table(spread).data.loc["Population: log(sigma)"]) == 2


def test_an_answer_keeps_what_its_corner_says(fits):
    shown = cr.table(cr.contrast(fits["two"], "Days", at=[0, 9], groups="zero", prob=0.8))
    assert "80% interval" in shown.data
    assert shown.data.loc["9 vs 0", "P(greater)"] == ">0.999"
    assert "groups at zero" in shown.caption.lower()


@given(st.floats(-1e9, 1e9), st.lists(st.floats(1e-9, 1e9), min_size=1, max_size=4))
def test_rounding_hides_little_and_shows_no_noise(value, errors):
    rows = to_precision(np.array([[value, -1.0]] * len(errors)), errors)
    for (text, _), error in zip(rows, errors, strict=True):
        assert abs(numbers(text)[0] - value) <= error / 7.9 + 1e-14 * abs(value)
        if "e" not in text and "." in text:
            assert 10.0 ** -len(text.partition(".")[2]) > error / 1001
    assert to_precision(np.array([[-0.001, 251.46, np.nan]]), [6.8]) == [["0.0", "251.5", "–"]]


@pytest.fixture
def wild():
    index = pd.Index([WILD, "b"], name=WILD)
    return Typeset.of(pd.DataFrame({WILD: [WILD, "−1"]}, index), WILD)


def test_names_stay_text_in_html(wild):
    class Reader(HTMLParser):
        def handle_data(self, data):
            texts.append(data)

    texts = []
    Reader().feed(wild._repr_html_())
    assert texts.count(WILD) == 5
    assert "<script" not in wild.to_html()


def test_names_stay_text_in_latex(wild):
    text = (
        r"[a](b) \textless{}script\textgreater{}\&amp; \$5 \textbackslash{}input\{x\} "
        r"10\%\_\#\textasciicircum{}\textasciitilde{}\textbar{}*"
    )
    latex = wild.to_latex()
    assert latex.count(text) == 5
    assert not re.search(r"^\s*[\[*]", latex, re.MULTILINE)
    assert "$-$1" in latex


def test_names_stay_text_in_markdown(wild, tmp_path):
    wild.to_markdown(tmp_path / "table.md")
    head, _, first, *_ = (tmp_path / "table.md").read_text("utf-8").splitlines()
    cells = [cell.strip() for cell in re.split(r"(?<!\\)\|", first)[1:-1]]
    assert [re.sub(r"\\(.)", r"\1", cell) for cell in cells] == [WILD, WILD]
    assert not re.search(r"[<$*_&]|\]\(", re.sub(r"\\.", "X", head + first))
    assert repr(wild).count(WILD) == 5


def test_the_styler_s_own_methods_reach_every_format(fits):
    shown = cr.table(fits["two"]).hide(["SD"], axis="columns").hide(level=0)
    for text in (shown.to_markdown(), shown.to_latex(), shown.to_html(), repr(shown)):
        assert "Days" in text
        assert "SD" not in text
        assert "Population" not in text


@pytest.mark.parametrize(
    "call",
    [
        lambda fit: cr.table({}),
        lambda fit: cr.table([fit]),
        lambda fit: cr.table(SLEEP),
        lambda fit: cr.table(fit, labels={"Dayz": "x"}),
        lambda fit: cr.table(fit, digits=0),
        lambda fit: cr.table({"a": fit, "b": cr.effects(fit, "Days")}),
    ],
)
def test_mistakes_are_errors(fits, call):
    with pytest.raises(cr.ModelError):
        call(fits["two"])
