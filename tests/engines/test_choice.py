import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import xarray as xr

import credibly as cr
from credibly.engines import collapsed
from credibly.engines.nuts import densities, gradient
from credibly.errors import CheckFailed
from credibly.kernels import Kernel

KIDS, SLEEP = cr.datasets.load("kidiq"), cr.datasets.load("sleepstudy")


@pytest.mark.parametrize(
    ("formula", "data", "family", "engine"),
    [
        ("Reaction ~ Days + (Days | Subject)", "sleepstudy", "lognormal", "collapsed"),
        ("switch ~ dist", "wells", "bernoulli", "importance"),
        ("incidence | trials(size) ~ C(period) + (1 | herd)", "cbpp", "binomial", "importance"),
        ("floor ~ log_uranium + (1 | county)", "radon", "bernoulli", "hmc"),
    ],
)
def test_auto_records_its_engine_and_repeats_under_a_seed(
    formula, data, family, engine, monkeypatch
):
    model = cr.Model(formula, cr.datasets.load(data), family)
    first = model.fit()
    assert first.attrs["method"] == engine
    assert engine in first.attrs["reason"]
    assert dict(first.posterior.sizes).items() >= {"chain": 4, "draw": 1000}.items()
    monkeypatch.setenv("CREDIBLY_CORES", "1")
    xr.testing.assert_identical(model.fit(seed=first.attrs["seed"]), first)
    assert not model.fit(seed=first.attrs["seed"] + 1).posterior.equals(first.posterior)


def test_a_failed_check_moves_on_to_the_next_engine(monkeypatch):
    def fail(problem, request):
        raise CheckFailed("its weights are uneven")

    monkeypatch.setattr(collapsed, "sample", fail)
    model = cr.Model("kid_score ~ mom_iq", KIDS)
    idata = model.fit(seed=1)
    assert idata.attrs["method"] == "importance"
    assert "its weights are uneven" in idata.attrs["reason"]
    with pytest.raises(cr.ModelError, match=r"uneven.*'importance', 'hmc', 'nuts'"):
        model.fit("collapsed")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "grid"}, r"grid engine cannot serve.*'collapsed', 'importance', .*'nuts'"),
        ({"method": "quadratic"}, "quadratic engine cannot serve"),
        ({"method": "nutz"}, "Did you mean 'nuts'"),
        ({"draws": 0}, "draws must be a whole number"),
        ({"chains": 2.5}, "chains must be a whole number"),
        ({"draws": 10**9}, "GiB"),
        ({"seed": -1}, "seed is a whole number"),
        ({"random_seed": 1}, "no option of fit called 'random_seed'"),
        ({"grid": {"Days": [1, 2]}}, "is for method='grid'"),
        ({"method": "collapsed", "tune": 99}, "is for method='hmc' or 'nuts' or 'pymc'"),
        ({"method": "nuts", "target_accept": 95}, "between 0 and 1"),
    ],
)
def test_a_request_that_cannot_be_met_says_why(arguments, message):
    with pytest.raises(cr.ModelError, match=message):
        cr.Model("Reaction ~ Days + (1 | Subject)", SLEEP).fit(**arguments)


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"sigmaa": [1, 2]}, "Did you mean 'sigma'"),
        ({"sigma": [1, 1]}, "distinct"),
        ({"sigma": [-1, -2]}, "zero at every point"),
        ({"sigma": np.arange(1, 5000), "Intercept": np.arange(5000)}, "limit is 5,000,000"),
    ],
)
def test_a_bad_grid_is_refused(grid, message):
    with pytest.raises(cr.ModelError, match=message):
        cr.Model("kid_score ~ 1", KIDS).fit("grid", grid=grid)


def test_grid_points_for_the_intercept_are_its_reported_values():
    points = np.linspace(0, 50, 101)
    model = cr.Model("kid_score ~ mom_iq", KIDS)
    drawn = model.fit(
        "grid", grid={"Intercept": points, "mom_iq": np.linspace(0.3, 0.9, 121)}, seed=1
    )
    assert np.isin(drawn.posterior["Intercept"].round(8), points).all()
    slope, intercept = np.polyfit(KIDS.mom_iq, KIDS.kid_score, 1)
    assert drawn.posterior["Intercept"].mean() == pytest.approx(intercept, abs=0.5)
    assert drawn.posterior["mom_iq"].mean() == pytest.approx(slope, abs=0.005)


def test_new_priors_rows_and_formulas_compile_nothing_for_nuts():
    cr.Model("kid_score ~ mom_iq", KIDS).fit("nuts", draws=200, seed=1)
    compiled = densities.family_density.cache_info().misses
    priors = {"Days": "laplace(0, 5)", "sd": "Weibull(alpha=2, beta=30)"}
    cr.Model("Reaction ~ Days + (Days | Subject)", SLEEP, priors=priors).fit("nuts", seed=1)
    assert densities.family_density.cache_info().misses == compiled
    assert len(gradient.evaluate.signatures) <= 1


def test_a_refit_prepares_no_graph_again(monkeypatch):
    cr.Model("kid_score ~ mom_iq", KIDS, priors={"mom_iq": "normal(0, 1)"}).fit(seed=1)
    monkeypatch.setattr(Kernel, "_prepare", lambda *_: pytest.fail("a graph was prepared"))
    idata = cr.Model("kid_score ~ mom_iq", KIDS[:300], priors={"mom_iq": "normal(1, 3)"}).fit(
        seed=1
    )
    assert idata.attrs["method"] == "collapsed"


def test_nuts_mends_its_own_divergences():
    data = {"x": np.arange(-5.5, 6), "y": np.arange(12) > 5}
    model = cr.Model("y ~ x", data, "bernoulli", {"x": "normal(0, 10)"})
    with pytest.warns(cr.ModelWarning, match="separation") as caught:
        idata = model.fit("nuts", seed=1, target_accept=0.4)
    assert len(caught) == 1
    assert idata.attrs["attempts"] > 1
    assert not idata.sample_stats["diverging"].any()


def test_nuts_says_so_when_it_cannot_mend_them():
    priors = {"Intercept": "normal(0, 10)", "sigma": "lognormal(0, 5)"}
    with pytest.warns(cr.ModelWarning, match="Do not rely on this fit"):
        cr.Model("y ~ 1", {"y": [3.0]}, priors=priors).fit("nuts", draws=300, seed=1)


def test_long_work_shows_progress_and_stops_cleanly_on_ctrl_c():
    script = """
import credibly as cr
model = cr.Model("switch ~ dist", cr.datasets.load("wells"), "bernoulli")
try:
    model.fit("nuts", draws=10**6)
except KeyboardInterrupt:
    print("stopped", model.fit("nuts", draws=200).attrs["method"])
"""
    environment = {key: value for key, value in os.environ.items() if key != "TQDM_DISABLE"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "env": environment}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        shown = b""
        while b"Sampling" not in shown and process.poll() is None:
            shown += process.stderr.read1()
        time.sleep(0.2)
        process.send_signal(signal.SIGINT)
        out, errors = process.communicate(timeout=120)
    assert out.decode().strip() == "stopped nuts"
    assert b"Traceback" not in errors


@pytest.mark.filterwarnings("ignore::credibly.ModelWarning")
@pytest.mark.long
def test_nuts_runs_longer_when_it_stops_short_of_a_tail():
    """By quadrature, 2.5% of the slope's mass lies below -106."""
    data = {"k": [5, 0], "n": [1000, 1000], "x": [0, 1]}
    priors = {"Intercept": "normal(0, 10)", "x": "cauchy(0, 2.5)"}
    model = cr.Model("k | trials(n) ~ x", data, "binomial", priors, center=False)
    below = [(model.fit("nuts", seed=seed).posterior["x"] < -106).mean() for seed in range(4)]
    assert np.mean(below) == pytest.approx(0.025, abs=0.012)
