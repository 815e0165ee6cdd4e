"""Whole reports, read back as a browser would parse them."""

import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import credibly as cr
from credibly import cli
from credibly.reporting import subject

SCRIPT = "<script>alert(1)</script>"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.pieces = [], []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(" ".join(self.pieces).split())
        self.findings = self.text.partition("Findings")[2].partition("Each line gives")[0]

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.pieces.append(data)


@pytest.fixture
def read(tmp_path):
    def read(idata, **options):
        cr.report(idata, tmp_path / "report.html", **options)
        return Page(tmp_path / "report.html")

    return read


@pytest.fixture(scope="module")
def kids():
    return cr.datasets.load("kidiq")


@pytest.fixture(scope="module")
def fit(kids):
    return cr.Model("kid_score ~ mom_hs + mom_age + mom_iq", kids).fit(seed=7)


@pytest.fixture(scope="module")
def made():
    rng, n = np.random.default_rng(0), 120
    x, level = rng.normal(size=n), rng.integers(2, size=n)
    y = x + level + rng.normal(size=n)
    return pd.DataFrame(
        {
            "x": x,
            "f": np.array(["$5 to $10", "<b>x</b>"])[level],
            "g": np.arange(n) % 8,
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(n), "D"),
            "y": y,
            "time": np.exp(y / 2),
            "count": rng.poisson(np.exp(x / 2)),
            "won": np.where(y > 0.5, "yes", "no"),
            "rating": pd.cut(y, [-9, 0, 1, 9], labels=["low", "mid", "<b>x</b>"]),
            "late": y > 2,
        }
    )


def test_findings_agree_with_least_squares_and_the_known_interaction(read, fit, kids):
    page, ols = read(fit), smf.ols("kid_score ~ mom_hs + mom_age + mom_iq", kids).fit()
    words = r"mom_hs is 1 rather than 0, .*? about (\S+) higher \(95% interval (\S+) to (\S+)\)"
    found = [float(text) for text in re.search(words, page.findings).groups()]
    # A 2.5% quantile of 4,000 draws has an error of 0.04 sds.
    expected = [ols.params["mom_hs"], *ols.conf_int().loc["mom_hs"]]
    assert found == pytest.approx(expected, abs=0.15 * ols.bse["mom_hs"])
    assert ols.pvalues["mom_age"] > 0.3
    assert re.search(r"mom_age is 25 rather than 21, [^.]* no clear difference", page.findings)
    assert re.search(r"Failed: Interactions .* mom_hs:mom_iq .* What the model says", page.findings)
    assert "left out in turn" in page.findings
    assert "Seed of fit 7" in page.text
    assert f"credibly {cr.__version__}" in page.text


def test_the_page_loads_nothing_and_users_text_stays_text(read, made):
    data = made.rename(columns={"y": "<i>y</i>"})
    page = read(cr.Model("`<i>y</i>` ~ f", data).fit(seed=1), title=SCRIPT)
    assert not {tag for tag, _ in page.tags} & {"script", "b", "i", "link", "iframe"}
    links = [own[key] for _, own in page.tags for key in ("src", "href") if key in own]
    ids = {f"#{own['id']}" for _, own in page.tags if "id" in own}
    assert all(link in ids or link.startswith("data:image/png;") for link in links)
    assert sum(tag == "img" for tag, _ in page.tags) >= 3
    assert SCRIPT in page.text
    assert "f is <b>x</b> rather than $5 to $10" in page.findings


def test_a_loaded_fit_gives_the_same_file(fit, tmp_path):
    cr.save(fit, tmp_path / "fit.nc")
    cr.report(fit, tmp_path / "a.html")
    cr.report(cr.load(tmp_path / "fit.nc"), tmp_path / "b.html")
    assert (tmp_path / "a.html").read_bytes() == (tmp_path / "b.html").read_bytes()


@pytest.mark.parametrize(
    ("formula", "family", "words"),
    [
        ("won ~ x", "bernoulli", r"chance that won is yes is about \d\d\.\d percentage points hi"),
        (
            "count | trials(I(count + 9)) ~ x",
            "binomial",
            r"count is about \d\.\d+ percentage points",
        ),
        ("count ~ x", "poisson", r"average of count is about \S+ higher"),
        ("rating ~ x", "cumulative", r"rating is low is about \S+ percentage points lower"),
        ("time | cens(late) ~ x", "lognormal", r"of time, counted up to \S+ is about \S+ higher"),
        pytest.param(
            "y | trunc(lb=-4) ~ x", "normal", r"of y is about \S+ higher", marks=pytest.mark.long
        ),
        ("y ~ x + day + (1 | g)", "normal", r"day is 2024-03-\d\d rather than 2024-01-\d\d"),
    ],
)
def test_findings_are_in_the_outcomes_own_terms(read, made, formula, family, words):
    page = read(cr.Model(formula, made, family).fit(seed=1))
    assert re.search(words, page.findings)
    assert "could not" not in page.text
    assert "share of hid" not in page.text


def test_a_long_scale_is_told_by_its_highest_category(read, made):
    data = made.assign(rating=pd.qcut(made.y, 5, labels=list("abcde")))
    findings = read(cr.Model("rating ~ x", data, "cumulative").fit(seed=1)).findings
    assert re.search(r"chance that rating is e is about \S+ percentage points higher", findings)


@pytest.mark.long
def test_the_one_effect_among_dozens_of_predictors_is_told(read):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 41))).add_prefix("x")
    page = read(cr.Model("x0 ~ .", data.assign(x0=data.x0 + data.x40)).fit(draws=100, seed=1))
    assert re.search(r"by chance [^.]*\. x40 Where x40 is .*? higher", page.findings)
    assert re.search(r" sigma \d", page.text)


def test_a_mixed_models_finding_is_as_unsure_as_its_population_slope(read):
    sleep = cr.datasets.load("sleepstudy")
    page = read(cr.Model("Reaction ~ Days + (Days | Subject)", sleep).fit(seed=1))
    words = r"Days is 7 rather than 2, .*? interval (\S+) to (\S+)\)"
    lower, upper = map(float, re.search(words, page.findings).groups())
    # lme4 gives the slope a standard error of 1.546; the 18 fitted people alone would give 0.67.
    assert upper - lower > 5 * 2 * 1.96 * 1.546 * 0.95
    assert "Pareto" not in page.text
    # Three or four rows are hard to leave out, as the seed falls. That is too few to matter.
    assert "outcomes left out in turn" in page.findings


def test_an_approximation_is_never_said_to_pass(read, made):
    page = read(cr.Model("y ~ 1", made).fit("quadratic", seed=1))
    assert "This fit is an approximation" in page.findings
    assert "needs an exact fit" in page.findings
    assert "Passed: Computation" not in page.findings


def test_flat_priors_are_not_called_insensitive(read, made):
    flat = dict.fromkeys(["Intercept", "x", "sigma"], "flat")
    assert "Every prior is flat" in read(cr.Model("y ~ x", made, priors=flat).fit(seed=1)).findings


def test_a_fits_warnings_and_a_strong_prior_reach_the_findings(read, made):
    with pytest.warns(cr.ModelWarning):
        idata = cr.Model("y ~ x", made, priors={"x": "normal(-1, 0.05)"}).fit(seed=1)
    findings = read(idata).findings
    assert "The fit warned" in findings
    assert "Failed: Priors Your priors sway x" in findings


def test_a_few_draws_are_a_caution_and_a_section_says_why_it_stopped(read, fit):
    findings = read(fit.isel(draw=slice(20))).findings
    assert "under 400 effective draws" in findings
    assert "Sensitivity could not be completed. Power-scaling needs 100 draws" in findings


def test_an_average_by_bic_shows_weights_and_no_unused_priors(read, kids):
    page = read(cr.average(cr.Model("kid_score ~ mom_iq + mom_age", kids), seed=1))
    assert "90% of the weight or more include mom_iq" in page.findings
    assert "student_t(" not in page.text
    assert "could not" not in page.text


def test_an_average_over_links_shows_each_model(read, made):
    fits = {name: cr.Model("time ~ x", made, name).fit(seed=1) for name in ("normal", "lognormal")}
    page = read(cr.average(fits, seed=1))
    assert "The heaviest (lognormal)" in page.findings
    assert "normal: Priors" in page.text
    assert "lognormal: Priors" in page.text
    assert "could not" not in page.text


def test_many_rows_are_checked_with_fewer_draws(read, fit, monkeypatch):
    monkeypatch.setattr(subject, "BUDGET", 1)
    assert "checks use one in 4" in read(fit).text


def test_a_failed_write_keeps_the_older_report(fit, tmp_path, monkeypatch):
    def full_disk(self, text, **_):
        self.write_bytes(text[:100].encode())
        raise OSError(28, "No space left on device")

    (path := tmp_path / "report.html").write_text("older")
    monkeypatch.setattr(Path, "write_text", full_disk)
    with pytest.raises(cr.ModelError, match="No space left"):
        cr.report(fit, path)
    assert [own.read_text() for own in tmp_path.iterdir()] == ["older"]


def test_bad_arguments_are_refused(fit, tmp_path):
    model, path = cr.Model.from_fit(fit), tmp_path / "report.html"
    for idata, where, words in [
        (model, path, "Expected a fit"),
        (model.prior_predictive(seed=1), path, "needs a posterior"),
        (fit, tmp_path / "absent" / "report.html", "no folder"),
    ]:
        with pytest.raises(cr.ModelError, match=words):
            cr.report(idata, where)
    assert not path.exists()


def test_the_command_writes_a_report(tmp_path):
    path = tmp_path / "report.html"
    assert cli.main(["kid_score ~ mom_iq", "--data=kidiq", "--seed=3", f"--report={path}"]) == 0
    assert "Seed of fit 3" in Page(path).text


@pytest.mark.long
def test_a_column_of_another_formula_is_compared_if_it_moves_the_mean(read, made):
    for family, moves in [("lognormal", True), ("normal", False)]:
        page = read(cr.Model(["time ~ x", "sigma ~ won"], made, family).fit(seed=1))
        assert ("yes rather than no, the average of time" in page.findings) == moves
        assert "yes rather than no, sigma" in page.findings


def test_a_quantile_regression_is_told_as_one(read, made):
    model = cr.Model("y ~ x", made, cr.families.asymmetric_laplace(quantile=0.9))
    assert "the 0.9 quantile of y is" in read(model.fit(seed=1)).findings


def test_a_parabola_is_told_by_its_turn(read, made):
    data = made.assign(x=np.linspace(-2, 2, 120), y=np.linspace(-2, 2, 120) ** 2 + made.x / 8)
    findings = read(cr.Model("y ~ s(x)", data).fit(seed=1)).findings
    fall, low = re.search(r"falls by (\S+) .*? low near (\S+), then rises", findings).groups()
    assert (float(fall), float(low.replace("−", "-"))) == pytest.approx((3.9, 0), abs=0.25)
    assert "no clear difference:" not in findings


def test_a_crossover_is_told_cell_by_cell(read, made):
    a, b = np.resize([0, 1], 120), np.resize([0, 0, 1, 1], 120)
    data = pd.DataFrame({"a": a, "b": b, "y": 600 + 100 * (a == b) + 50 * made.x})
    findings = read(cr.Model("y ~ C(a) * C(b)", data).fit(seed=1)).findings
    cells = data.groupby(["a", "b"]).y.mean()
    told = re.search(r"a depends on b.* lower .* higher .* less the first, is (\d+)", findings)
    assert float(told[1]) == pytest.approx(cells @ [1, -1, -1, 1], abs=3)
    assert "no clear difference:" not in findings


def test_two_levels_that_lie_either_side_of_the_first_are_compared(read):
    errors = np.tile(np.linspace(-1.6, 1.6, 10), 3)
    data = pd.DataFrame({"f": np.repeat([*"abc"], 10), "y": errors + np.repeat([0, -0.7, 0.7], 10)})
    findings = read(cr.Model("y ~ f", data).fit(seed=1)).findings
    assert findings.count("no clear difference:") == 2
    told = re.search(r"f is c rather than b, .* is about (\S+) higher", findings)
    assert float(told[1]) == pytest.approx(1.4, abs=0.1)


def test_many_levels_are_told_by_their_range_and_share_a_line_of_priors(read, made):
    data = made.assign(y=made.x / 10 + np.array([3, 0, 9, 5, 4, 2, 7, 1])[made.g])
    page = read(cr.Model("y ~ C(g)", data).fit(seed=1))
    assert re.search(r"8 levels of g, .* runs from .*? for 1 to .*? for 2\.", page.findings)
    assert "g[1], g[2], g[3], g[4], g[5], g[6] and g[7] ~" in page.text


def test_columns_that_the_formula_left_out_are_tried_if_given(read, made):
    data = made.assign(y=made.y + 2 * np.array([3, 0, 9, 5, 4, 2, 7, 1])[made.g])
    fit = cr.Model("y ~ x", data).fit(seed=1)
    assert "Not settled: Groups" in read(fit).findings
    assert re.search(r"Failed: Groups .*\(1 \| g\).*as it stands", read(fit, data=data).findings)


def test_several_outcomes_each_get_their_findings(read, made):
    page = read(cr.Model("mvbind(y, count) ~ x", made).fit(seed=1))
    for words in ("average of y is", "average of count is", "Curves, for y", "rescor(y,count) is"):
        assert words in page.findings
    assert "could not be completed" not in page.text
