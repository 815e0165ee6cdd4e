"""What every engine in the registry owes, and what the PyMC engine owes as the last of them."""

import dataclasses
import sys

import arviz as az
import numpy as np
import nutpie
import pandas as pd
import pytest
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import special, stats

import credibly as cr
from credibly.engines import ENGINES, choice
from credibly.engines.contract import Request
from credibly.engines.nuts import densities
from credibly.engines.pymc import problem_target

RNG = np.random.default_rng(5)
LINE = pd.DataFrame({"x": np.arange(12.0), "s": RNG.uniform(1, 2, 12)})
LINE["y"] = 3 + 0.5 * LINE["x"] + RNG.normal(0, LINE["s"])
SCHOOLS = pd.DataFrame(
    {
        "y": [28, 8, -3, 7, -1, 1, 18, 12],
        "s": [15, 10, 16, 11, 9, 11, 10, 18],
        "g": list("abcdefgh"),
    }
)
APPROXIMATE = {"quadratic", "grid"}
MOST_GRADIENTS = {
    "hmc": 50,
    "nuts": 50,
    "pymc": 100,
}  # for each effective draw of the slowest parameter

engines = pytest.mark.parametrize("engine", ENGINES)


def line(rows=LINE, slope=(0, 3)):
    """The model, a grid of slopes, and their log prior times likelihood by quadrature."""
    priors = {"Intercept": "student_t(4, 5, 10)", "x": "student_t(4, {}, {})".format(*slope)}
    a, b = np.linspace(-5, 15, 401)[:, None], np.linspace(-3, 3, 3001)
    density = stats.t.logpdf(a, 4, 5, 10) + stats.t.logpdf(b, 4, *slope)
    for x, s, y in zip(rows["x"] - rows["x"].mean(), rows["s"], rows["y"], strict=True):
        density = density + stats.norm.logpdf(y, a + b * x, s)
    log_masses = special.logsumexp(density, axis=0) + np.log(0.05 * 0.002)
    return cr.Model("y | se(s) ~ x", rows, priors=priors), b, log_masses


def schools():
    """The model, a grid of group sds, and their log prior times likelihood in closed form."""
    priors = {"Intercept": "normal(0, 20)", "sd": "exponential(0.2)"}
    sds = np.arange(0.025, 60, 0.05)
    covariances = (400 + np.diag(SCHOOLS["s"] ** 2 + sd**2) for sd in sds)
    density = [stats.multivariate_normal(cov=own).logpdf(SCHOOLS["y"]) for own in covariances]
    log_masses = density + stats.expon.logpdf(sds, scale=5) + np.log(0.05)
    return cr.Model("y | se(s) ~ 1 + (1 | g)", SCHOOLS, priors=priors), sds, log_masses


CASES = {"x": line, "sd(1|g)": schools}


def serves(engine, model):
    return engine not in {"gibbs", *(APPROXIMATE if model.groups else {"quadrature"})}


def assert_follows(draws, grid, log_masses):
    """A tenth, a half and nine tenths of the draws lie below those quantiles."""
    cdf = special.softmax(log_masses).cumsum()
    for share in (0.1, 0.5, 0.9):
        below = (draws.values < np.interp(share, cdf, grid + (grid[1] - grid[0]) / 2)) * 1.0
        effective = min(az.ess(below, method="mean"), below.size / 2)
        assert abs(below.mean() - share) < 4.5 * np.sqrt(share * (1 - share) / effective)


@engines
@pytest.mark.parametrize("name", CASES)
def test_draws_follow_a_known_posterior_at_a_modest_cost(engine, name):
    model, grid, log_masses = CASES[name]()
    if not serves(engine, model):
        with pytest.raises(cr.ModelError, match="cannot serve"):
            model.fit(engine)
        return
    fit = model.fit(engine, seed=1)
    assert fit.attrs["method"] == engine
    assert list(fit["posterior"].data_vars) == [v.stored for v in model.spec.parameters.variables]
    assert_follows(fit["posterior"][name], grid, log_masses)
    if "n_steps" in fit["sample_stats"]:
        gradients = fit["sample_stats"]["n_steps"].sum().item() * fit.attrs["thin"]
        assert gradients / fit.attrs["lowest_ess"] < MOST_GRADIENTS[engine]


@pytest.mark.parametrize(
    ("engine", "name"),
    [
        (e, k)
        for e in ENGINES
        for k in CASES
        if e not in {*APPROXIMATE, "gibbs"} and (e, k) != ("quadrature", "x")
    ],
)
def test_an_exact_engine_gives_the_evidence(engine, name):
    model, _, log_masses = CASES[name]()
    request = Request(1000, 4, np.random.default_rng(1), evidence=True)
    with np.errstate(all="ignore"):
        attrs = ENGINES[engine].sample(choice.prepared(model.spec, model.rows), request).attrs
    error = attrs["log_evidence_error"]
    assert error < 0.03
    assert attrs["log_evidence"] == pytest.approx(
        special.logsumexp(log_masses), abs=4.5 * error + 1e-4
    )


@pytest.mark.parametrize(
    "engine", [name for name in ENGINES if name not in ("quadrature", "gibbs")]
)
def test_the_density_is_the_pymc_models(engine):
    """Nothing is bounded, so each engine's coordinates are linear and their Jacobian constant."""
    priors = {"Intercept": "laplace(5, 10)", "x": "Logistic(mu=0, s=1)"}
    model = cr.Model("y | se(s) ~ x", LINE, priors=priors) if engine == "collapsed" else line()[0]
    points = {"Intercept": np.linspace(-2, 8, 30), "x": np.linspace(0, 1, 30)}
    options = {"grid": points} if engine == "grid" else {}  # or it draws within its cells
    fit = model.fit(engine, seed=1, **options).isel(chain=0, draw=slice(0, 10))
    logp = remove_value_transforms(model.to_pymc()).compile_logp(mode="FAST_COMPILE")
    draws = fit["posterior"].to_dataset().to_dataframe()[["Intercept", "x"]].to_dict("records")
    gaps = fit["sample_stats"]["lp"].values - [logp(draw) for draw in draws]
    assert np.ptp(gaps) < 1e-6


def test_pymc_refits_other_rows_and_priors_without_compiling(monkeypatch):
    line()[0].fit("pymc", seed=1)
    monkeypatch.setattr(nutpie, "compile_pymc_model", lambda *_, **__: pytest.fail("it compiled"))
    model, grid, log_masses = line(LINE[3:].assign(y=LINE["y"][::-1].values[3:]), slope=(-1, 0.5))
    assert_follows(model.fit("pymc", seed=1)["posterior"]["x"], grid, log_masses)
    cr.calibrate(line()[0], 3, method="pymc", draws=100, seed=1)


def test_pymc_shares_no_program_between_models_that_differ():
    def program(formula="y | se(s) ~ x", family="normal", **priors):
        model = cr.Model(formula, LINE, family, priors)
        return problem_target(choice.prepared(model.spec, model.rows), True).program

    programs = [
        program(),
        program("y | se(s) ~ x + offset(s)"),
        program(family="student_t"),
        program(x="uniform(0, 1)"),
        program(x="uniform(0, 2)"),
        program(x="horseshoe(slab=1)"),
        program(x="horseshoe(slab=2)"),
    ]
    assert len(set(map(id, programs))) == len(programs)


@pytest.mark.filterwarnings("ignore:Do not rely")  # chains that cross now and then mix slowly
def test_pymc_weighs_separate_modes():
    model, grid, log_masses = line(slope=(-0.2, 0.012))
    assert 0.1 < special.softmax(log_masses)[grid < 0].sum() < 0.9
    with pytest.warns(cr.ModelWarning, match="separate modes"):
        fit = model.fit("pymc", seed=1)
    assert_follows(fit["posterior"]["x"], grid, log_masses)


@pytest.mark.parametrize("moved", ["module", "record", "function"])
def test_pymc_takes_over_when_a_private_interface_has_moved(moved, monkeypatch):
    model, grid, log_masses = line()
    model.fit("pymc", seed=1)  # nutpie's own use of the interface would have moved with it
    for name in ("collapsed", "importance"):
        monkeypatch.setattr(ENGINES[name], "objection", lambda *_: "it is left out")
    if moved == "module":
        monkeypatch.setitem(sys.modules, "nutpie.compile_pymc", None)
    elif moved == "record":
        other = dataclasses.make_dataclass("CompiledPyMCModel", ["logp"])
        monkeypatch.setattr(nutpie.compile_pymc, "CompiledPyMCModel", other)
    else:
        monkeypatch.setattr(densities, "family_density", lambda *_: object().jit_fn)
    fit = model.fit(seed=1)
    assert fit.attrs["method"] == "pymc"
    assert "does not work with the installed libraries" in fit.attrs["reason"]
    assert_follows(fit["posterior"]["x"], grid, log_masses)
