import json
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from hypothesis import given, strategies as st
from scipy import stats

import credibly as cr
from credibly.model.spec import FORMAT
from credibly.terms.names import dimension_of, escape

FILES = Path(__file__).parent / "files"
KIDS, VETERAN = cr.datasets.load("kidiq"), cr.datasets.load("veteran")


@pytest.fixture(scope="module")
def kids():
    return cr.Model("kid_score ~ mom_iq", KIDS).fit(seed=1)


@pytest.fixture
def saved(kids, tmp_path):
    cr.save(kids, tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


def run(script, *arguments):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_file_of_each_format_means_what_it_meant(version):
    idata = cr.load(FILES / f"format_{version}.nc")
    expected = json.loads((FILES / f"format_{version}.json").read_text())
    assert json.loads(idata.attrs["credibly"])["format"] == FORMAT
    assert cr.predict(idata, kind="mean")["mean"][:3].to_dict() == pytest.approx(expected["mean"])
    scored = cr.log_likelihood(idata)
    for group in ("log_likelihood", "log_prior"):
        total = sum(float(v.sum()) for v in scored[group].data_vars.values())
        assert total == pytest.approx(expected[group])
    by_pymc = pm.compute_log_likelihood(
        idata,
        model=cr.Model.from_fit(idata).to_pymc(),
        progressbar=False,
        compile_kwargs={"mode": "FAST_COMPILE"},
    )
    assert float(by_pymc["log_likelihood"]["y"].sum()) == pytest.approx(expected["log_likelihood"])


def kaplan_meier(idata, name="time"):
    return az.kaplan_meier(idata, var_names=name)[name].values[1]


def product_limit(times, censored):
    curve = stats.ecdf(stats.CensoredData.right_censored(times, censored)).sf
    return curve.evaluate(np.unique(times))


def names_in(path):
    with xr.open_datatree(path, engine="h5netcdf") as tree:
        return [str(name) for node in tree.subtree for name in (*node.variables, *node.dims)]


def test_format_1_gains_an_event_flag_and_short_names(tmp_path):
    """The first release wrote this file, with 3 draws of a model with a 300-byte factor."""
    assert max(len(name.encode()) for name in names_in(FILES / "format_1_long_names.nc")) > 256
    cr.save(cr.load(FILES / "format_1_long_names.nc"), tmp_path / "again.nc")
    assert max(len(name.encode()) for name in names_in(tmp_path / "again.nc")) < 256
    idata, rows = cr.load(tmp_path / "again.nc"), VETERAN[:40]
    np.testing.assert_allclose(cr.Model.from_fit(idata).data["time"], rows["time"])
    np.testing.assert_allclose(kaplan_meier(idata), product_limit(rows["time"], rows["censored"]))
    assert f"{'é' * 150}[b]" in cr.summary(idata).index


@pytest.mark.parametrize(
    ("left", "name"),
    [
        ("time | cens(censored)", "time"),
        ("Surv(time, 1 - censored)", "time"),
        ("sqrt(time) | cens(censored)", "sqrt(time)"),
        ("time", "time"),
    ],
)
@pytest.mark.filterwarnings("ignore:No status variable")
def test_arviz_draws_the_product_limit_curve(left, name):
    idata = cr.Model(f"{left} ~ karno", VETERAN, "weibull").fit(draws=20, seed=1)
    expected = product_limit(VETERAN["time"], VETERAN["censored"] * (left != "time"))
    predicted = cr.posterior_predictive(idata, seed=1)
    np.testing.assert_allclose(kaplan_meier(predicted, name), expected, atol=1e-12)
    np.testing.assert_array_equal(cr.Model.from_fit(idata).data["time"], VETERAN["time"])


@given(
    st.lists(st.text("é/%a_ 字", max_size=4), min_size=2, max_size=2, unique=True),
    st.integers(80, 260),
)
def test_stored_names_are_short_and_distinct(endings, length):
    names = [start + ending for start in ("a" * length, "字" * length) for ending in endings]
    stored = [spell(name) for name in names for spell in (escape, dimension_of)]
    assert len(set(stored)) == len(stored)
    assert max(len(name.encode()) for name in stored) < 256


def test_long_names_and_levels_are_saved_under_short_ones(tmp_path):
    y, f, g = ("字" * 90 + ending for ending in "yfg")
    rng = np.random.default_rng(1)
    frame = {y: rng.normal(size=60), f: ["a", "b" * 300] * 30, g: np.arange(60) // 6}
    model = cr.Model(f"`{y}` ~ `{f}` + (`{f}` | `{g}`)", frame)
    idata = cr.log_likelihood(model.fit(draws=20, seed=1))
    cr.save(idata, tmp_path / "long.nc")
    assert max(len(name.encode()) for name in names_in(tmp_path / "long.nc")) < 256
    loaded = cr.load(tmp_path / "long.nc")
    pd.testing.assert_frame_equal(cr.summary(loaded, groups=True), cr.summary(idata, groups=True))
    pd.testing.assert_frame_equal(cr.predict(loaded, seed=1), cr.predict(idata, seed=1))


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(["é", "b"] * 15, name="a/b"),
        pd.date_range("2024-01-01", periods=30),
        pd.MultiIndex.from_product([list("abc"), range(10)], names=["k", None]),
    ],
)
def test_odd_names_and_indexes_survive(index, tmp_path):
    names = ["row", "sigma", "chain", "%fat", "km/h"]
    frame = pd.DataFrame(np.random.default_rng(1).normal(size=(30, 5)), index, names)
    frame["g"] = ["$5 to $10", "<b>", "ß"] * 10
    formula = "row ~ sigma + chain + `%fat` + `km/h` + (1 | g)"
    idata = cr.log_likelihood(cr.Model(formula, frame).fit(draws=20, seed=1))
    cr.save(idata, tmp_path / "odd.nc")
    loaded = cr.load(tmp_path / "odd.nc")
    pd.testing.assert_frame_equal(cr.summary(loaded, groups=True), cr.summary(idata, groups=True))
    pd.testing.assert_frame_equal(cr.predict(loaded, seed=1), cr.predict(idata, seed=1))
    assert list(cr.predict(loaded).index) == list(index)


def test_a_fit_can_be_saved_over_the_file_that_it_is_read_from(kids, saved):
    saved.chmod(0o640)
    for read in (az.from_netcdf, cr.load):
        cr.save(read(saved).isel(draw=slice(0, 500)), saved)
    assert cr.summary(cr.load(saved)).equals(cr.summary(kids.isel(draw=slice(0, 500))))
    assert saved.stat().st_mode & 0o777 == 0o640
    assert os.listdir(saved.parent) == ["fit.nc"]


def test_a_failed_write_leaves_the_old_file(kids, saved):
    before, broken = saved.read_bytes(), kids.copy()
    broken["posterior"].attrs["note"] = {"a": "dict"}
    with pytest.raises(cr.ModelError, match="netCDF"):
        cr.save(broken, saved)
    assert saved.read_bytes() == before
    assert os.listdir(saved.parent) == ["fit.nc"]


def test_a_killed_writer_leaves_the_old_file(saved):
    before = saved.read_bytes()
    script = """
import os, signal, sys, credibly as cr
idata = cr.load(sys.argv[1]).isel(draw=slice(0, 9))
os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
cr.save(idata, sys.argv[1])
"""
    assert run(script, saved).returncode == -signal.SIGKILL
    assert saved.read_bytes() == before


def test_a_full_disk_is_an_error_that_leaves_the_old_file(saved):
    before = saved.read_bytes()
    script = """
import resource, signal, sys, credibly as cr
idata = cr.load(sys.argv[1])
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
try:
    cr.save(idata, sys.argv[1])
except cr.ModelError as error:
    print(error)
"""
    finished = run(script, saved)
    assert (finished.returncode, finished.stdout[:12]) == (0, "Cannot write")
    assert saved.read_bytes() == before
    assert os.listdir(saved.parent) == ["fit.nc"]


def test_a_changed_digit_in_the_description_is_noticed(saved):
    whole = saved.read_bytes()
    at = whole.index(b"student_t(3") + len("student_t(")
    saved.write_bytes(whole[:at] + b"4" + whole[at + 1 :])
    with pytest.raises(cr.ModelError, match="checksum"):
        cr.load(saved)


def test_cut_damaged_and_foreign_files_are_refused(kids, saved):
    whole = saved.read_bytes()
    at = whole.index(kids["posterior"]["sigma"].values[0, :2].tobytes())
    for content in (
        b"",
        b"a,b\n1,2\n",
        whole[:100],
        whole[:-9],
        whole[:at] + b"bad" + whole[at + 3 :],
    ):
        saved.write_bytes(content)
        with pytest.raises(cr.ModelError, match="not a whole fit"):
            cr.load(saved)
    xr.Dataset({"x": ("i", [1])}).to_netcdf(other := saved.with_name("other.nc"), engine="h5netcdf")
    with pytest.raises(cr.ModelError, match="no Credibly fit"):
        cr.load(other)
    with pytest.raises(cr.ModelError, match="no file"):
        cr.load(saved.with_name("absent.nc"))
    with pytest.raises(cr.ModelError, match="no folder"):
        cr.save(kids, saved.parent / "absent" / "fit.nc")


def test_newer_and_edited_files_are_refused(kids, saved):
    marker = saved.with_name("ran")
    edits = [
        (f'"format": {FORMAT}', '"format": 99', "newer"),
        ("~ mom_iq", f"~ I(open('{marker}', 'w'))", "open"),
        ("~ mom_iq", "~ I(__import__('math'))", "__import__"),
    ]
    for old, new, message in edits:
        edited = kids.copy()
        edited.attrs["credibly"] = kids.attrs["credibly"].replace(old, new, 1)
        edited.to_netcdf(saved, engine="h5netcdf")
        with pytest.raises(cr.ModelError, match=message):
            cr.load(saved)
    assert not marker.exists()


def test_a_new_process_reads_pickles_and_waits_for_a_custom_family(kids, saved, tmp_path):
    define = (
        "import pymc as pm; family = cr.Family('stored_laplace', lambda mu, b: "
        "pm.Laplace.dist(mu, b), priors={'b': 'exponential(0.05)'})"
    )
    exec(define, scope := {"cr": cr})
    custom = cr.Model("kid_score ~ mom_iq", KIDS, scope["family"]).fit(draws=50, seed=1)
    cr.save(custom, tmp_path / "custom.nc")
    (tmp_path / "fit.pickle").write_bytes(pickle.dumps(cr.load(saved)))
    script = f"""
import pickle, sys, credibly as cr
print(cr.predict(pickle.load(open(sys.argv[1], "rb")), seed=1).upper.sum())
custom = cr.load(sys.argv[2])
try:
    cr.predict(custom)
except cr.ModelError as error:
    print(error)
{define}
print(cr.predict(custom, seed=1).upper.sum())
"""
    first, error, last = run(
        script, tmp_path / "fit.pickle", tmp_path / "custom.nc"
    ).stdout.splitlines()
    assert float(first) == pytest.approx(cr.predict(kids, seed=1).upper.sum())
    assert "'stored_laplace' is not defined here" in error
    assert float(last) == pytest.approx(cr.predict(custom, seed=1).upper.sum())
