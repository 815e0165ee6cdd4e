import io
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import credibly as cr
from credibly import cli

KIDS = cr.datasets.load("kidiq")
FORMULA = "kid_score ~ mom_iq"


@pytest.fixture
def run(capsys):
    def run(*arguments):
        return cli.main([*map(str, arguments)]), *capsys.readouterr()

    return run


def test_the_command_prints_and_saves_what_the_library_gives(run, tmp_path):
    prior, path = "normal(mu=1, sigma=0.5)", tmp_path / "fit.nc"
    code, out, err = run(
        FORMULA, "--data", "kidiq", "--seed", 1, "--prior", f"mom_iq={prior}", "--save", path
    )
    expected = cr.summary(cr.Model(FORMULA, KIDS, priors={"mom_iq": prior}).fit(seed=1))
    assert (code, err) == (0, "")
    assert cr.summary(cr.load(path)).equals(expected)
    assert f"{expected.loc['mom_iq', 'mean']:.4g}" in out
    assert "in-sample" in out


def test_the_mend_that_it_prints_can_be_typed_back(run):
    out = run("log_radon ~ floor", "--data", "radon", "--seed", 1)[1]
    arguments = shlex.split(re.search(r"\nDiagnosis\ngroups +fail .*?Fit: ([^\n]*)", out, re.S)[1])
    code, out, _ = run(*arguments, "--data", "radon", "--seed", 1)
    assert (code, bool(re.search(r"\ngroups +pass", out))) == (0, True)


def test_families_links_and_further_formulas(run):
    code, out, _ = run(
        "mom_hs ~ mom_iq", "--data", "kidiq", "--family", "bernoulli", "--link", "probit"
    )
    assert (code, "probit" in out) == (0, True)
    code, out, _ = run(FORMULA, "--data", "kidiq", "sigma ~ mom_hs", "--draws", 100)
    assert (code, "sigma_mom_hs" in out) == (0, True)


VISITS = KIDS.head(60).assign(
    income=range(1000, 7000, 100),
    town=["Köln", "São Paulo"] * 30,
    day=pd.Timestamp(2024, 1, 1) + pd.to_timedelta(np.arange(60) % 11, "D"),
)


def as_text(encoding="utf-8", above="", table=VISITS, **options):
    def write(folder):
        text = above + table.to_csv(index=False, **options)
        (folder / "t.csv").write_bytes(text.encode(encoding))
        return folder / "t.csv"

    return write


def as_workbook(folder):
    VISITS.to_excel(folder / "t.xlsx", index=False, startrow=2, startcol=1)
    return folder / "t.xlsx"


@pytest.mark.long
@pytest.mark.parametrize(
    ("write", "options"),
    [
        (as_text("utf-8-sig", lineterminator="\r\n"), []),
        (as_text(above="Visits\nExported today\n\n", sep="\t"), []),
        (as_text(table=VISITS.astype(object).reindex(np.arange(0, 60, 0.5))), []),
        (as_text(date_format="%d %b %Y"), []),
        (as_workbook, []),
        (as_text(sep=";", decimal=","), []),
        (as_text("cp1252"), ["--encoding", "cp1252"]),
        (as_text("utf-16", sep="\t"), ["--encoding", "utf-16"]),
        (as_text(date_format="%d.%m.%Y"), ["--dayfirst"]),
        (as_text(date_format="%m/%d/%y"), ["--no-dayfirst"]),
        (as_text(table=VISITS.assign(income=VISITS.income.map("{:,}".format))), []),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_or_names_its_option(run, tmp_path, write, options):
    command = ["kid_score ~ mom_iq + income + town + day", "--seed", 1, "--draws", 200, "--data"]
    clean, path = run(*command, as_text()(tmp_path)), write(tmp_path)
    assert clean[0] == 0
    assert run(*command, path, *options) == clean
    if options:
        code, _, err = run(*command, path)
        assert (code, options[0] in err) == (1, True)


def test_an_interval_far_from_zero_keeps_its_digits(run, tmp_path):
    pd.DataFrame({"y": 20_000 + KIDS.kid_score / 100}).to_csv(path := tmp_path / "t.csv")
    out = run("y ~ 1", "--data", path, "--seed", 1)[1]
    mean = float(re.search(r"\nIntercept +(\S+)", out)[1])
    assert mean == pytest.approx(20_000 + KIDS.kid_score.mean() / 100, abs=0.002)


def test_a_narrow_terminal_gets_every_column(run, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    out = run(FORMULA, "--data", "kidiq", "--seed", 1)[1]
    assert re.search(r"mean +sd +lower +upper +ess_bulk +ess_tail +r_hat +median\n", out)


def test_marks_that_the_cells_leave_open_name_their_option(run, tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("y;x\n" + "".join(f"{1 + k % 7},{101 + 13 * k};{k}\n" for k in range(40)))
    code, _, err = run("y ~ x", "--data", path)
    assert (code, "--decimal" in err, "--thousands" in err) == (1, True, True)
    for option, least, most in [("--decimal", 1, 8), ("--thousands", 1000, 8000)]:
        out = run("y ~ 1", "--data", path, option, ",", "--seed", 1)[1]
        assert least < float(re.search(r"\nIntercept +(\S+)", out)[1]) < most


def test_a_warning_is_one_line(run, tmp_path):
    KIDS.assign(mom_iq=KIDS.mom_iq.mask(KIDS.index < 2)).to_csv(path := tmp_path / "kids.csv")
    code, _, err = run(FORMULA, "--data", path)
    assert (code, err.count("\n"), err.startswith("credibly: warning:")) == (0, 1, True)


@pytest.mark.parametrize(
    "mistake",
    [
        ["--data", "absent.csv"],
        ["--family", "normall"],
        ["--prior", "normal(0, 1)"],
        ["--prior", "mom_iqq=normal(0, 1)"],
        ["--method", "nut"],
        ["--draws", "0"],
        ["--seed", "-1"],
        ["--save", "absent/fit.nc"],
    ],
)
def test_a_mistake_is_one_line(run, mistake):
    code, _, err = run(FORMULA, "--data", "kidiq", *mistake)
    assert (code, err.count("\n"), err.startswith("credibly: error:")) == (1, 1, True)


def test_the_data_are_never_written_over(run, tmp_path):
    KIDS.to_csv(path := tmp_path / "kids.csv")
    before = path.read_bytes()
    assert run(FORMULA, "--data", path, "--save", path)[0] == 1
    assert path.read_bytes() == before


def test_recipes_are_copied_and_never_replace_a_file(run, tmp_path, monkeypatch):
    (home := tmp_path / "site" / "credibly" / "recipes").mkdir(parents=True)
    for name in ("a.ipynb", "b.ipynb"):
        (home / name).write_text("recipe")
    monkeypatch.setattr(cli, "__file__", str(home.parent / "cli.py"))
    (mine := tmp_path / "mine").mkdir()
    (mine / "a.ipynb").write_text("my work")
    assert run("recipes", mine)[0] == 0
    assert [path.read_text() for path in sorted(mine.iterdir())] == ["my work", "recipe"]


def test_ctrl_c_stops_the_installed_command_cleanly():
    command = [shutil.which("credibly", path=Path(sys.executable).parent), "switch ~ arsenic"]
    command += ["--data", "wells", "--family", "bernoulli", "--draws", "200000"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a runner may ignore it
    ) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        _, err = process.communicate(timeout=60)
    assert (process.returncode, err.strip()) == (130, "credibly: stopped")


def test_an_ascii_terminal_still_gets_its_tables(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(output := io.BytesIO(), "ascii"))
    assert cli.main([FORMULA, "--data", "kidiq"]) == 0
    assert b"in-sample" in output.getvalue()


def test_a_mean_that_is_noise_is_not_printed(run):
    """Normal errors put no upper limit on nu, so it keeps its prior's tail."""
    options = ["--family=student_t", "--prior=nu=lognormal(6, 3)", "--seed=1"]
    out = run("kid_score ~ mom_iq", "--data=kidiq", *options)[1]
    assert re.search(r"\nnu +NaN +NaN( +[\d.]+){6}\n", out)
    assert "read the median" in out
