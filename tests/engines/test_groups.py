"""The two engines for many groups, where Laplace's method fails and on every shape of grouping."""

from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import credibly as cr
from credibly.draws.mixing import mixing
from credibly.engines import choice
from credibly.engines.quadrature import split, top_level
from credibly.kernels import Kernel

PRIORS = {"Intercept": "normal(0, 3)", "sd": "exponential(0.5)"}
# Each group's rows, the intercept and the groups' sd.
HARD = {
    "two rows in a group": (np.full(500, 2), 0.5, 2.5),
    "rare events": (np.full(400, 12), -4.5, 1.2),
    "very uneven groups": (np.r_[np.ones(300, int), np.full(40, 5), 60, 400, 3000], -1, 1),
    "an sd of zero": (np.full(400, 6), 0.3, 0),
}


def successes(sizes, intercept, sd):
    rng = np.random.default_rng(1)
    return rng.binomial(sizes, special.expit(rng.normal(intercept, sd, len(sizes))))


def brute_force(sizes, hits, intercepts, sds):
    """The log evidence; the mean and sd of the intercept, of the sd and of each group's effect."""
    kinds, kind, counts = np.unique(
        np.c_[sizes, hits], axis=0, return_inverse=True, return_counts=True
    )
    z, step = np.linspace(-7, 7, 701, retstep=True)
    log_mass = stats.norm.logpdf(intercepts, 0, 3)[:, None] + stats.expon.logpdf(sds, scale=2)
    moments = np.empty((len(intercepts), len(sds), 2, len(kinds)))
    for i, j in np.ndindex(log_mass.shape):
        eta = intercepts[i] + sds[j] * z
        logs = np.outer(kinds[:, 1], eta) - np.outer(kinds[:, 0], np.logaddexp(0, eta)) - z**2 / 2
        weights = np.exp(logs - (top := logs.max(axis=1))[:, None])
        totals = weights.sum(axis=1)
        log_mass[i, j] += counts @ (top + np.log(totals * step / np.sqrt(2 * np.pi)))
        moments[i, j] = (sds[j] * z) ** [[1], [2]] @ weights.T / totals
    mass = special.softmax(log_mass)
    grid = np.stack(np.meshgrid(intercepts, sds, indexing="ij"), axis=-1)[:, :, None] ** [[1], [2]]
    first, second = np.tensordot(mass, np.concatenate([grid, moments[..., kind]], axis=-1))
    cell = np.diff(intercepts)[0] * np.diff(sds)[0]
    return special.logsumexp(log_mass, b=cell), first, np.sqrt(second - first**2)


def around(draws, lowest=-np.inf):
    """The middles of cells that reach well past the draws."""
    low, high = draws.min() - 2 * draws.std(), draws.max() + 2 * draws.std()
    edges = np.linspace(max(low, lowest), high, 41)
    return (edges[1:] + edges[:-1]) / 2


def flat(fit):
    each = (own.values.reshape(4000, -1) for own in fit["posterior"].data_vars.values())
    return np.hstack([*each])


def assert_moments(draws, means, sds, noise=0.0):
    """Within Monte Carlo error, each column and all together. `noise` is the reference's own."""
    gaps = (draws - means) / sds
    for values, target in [(gaps, 0), (gaps**2, 1)]:
        errors = values.std(axis=0) * np.sqrt(1 / mixing(values, 4)[:, 0] + noise)
        scores = (values.mean(axis=0) - target) / errors
        assert np.abs(scores).max() < 5
        assert np.square(scores).mean() < max(2, stats.chi2.isf(1e-4, len(scores)) / len(scores))


@pytest.mark.parametrize("engine", ["quadrature", "hmc"])
@pytest.mark.parametrize("case", HARD)
def test_binary_rows_agree_with_brute_force(case, engine, monkeypatch):
    monkeypatch.setattr(top_level, "CHEAP", 0)  # so that the stand-in must serve
    sizes = HARD[case][0]
    hits, g = successes(*HARD[case]), np.arange(len(sizes)).repeat(sizes)
    y = np.arange(len(g)) - (sizes.cumsum() - sizes)[g] < hits[g]
    fit = cr.Model("y ~ 1 + (1 | g)", {"y": y, "g": g}, "bernoulli", PRIORS).fit(engine, seed=1)
    draws = flat(fit)
    log_evidence, means, sds = brute_force(sizes, hits, around(draws[:, 0]), around(draws[:, 1], 0))
    assert_moments(draws, means, sds)
    if engine == "quadrature":
        assert fit.attrs["density_error"] < 0.5 / np.sqrt(4000)
        assert fit.attrs["log_evidence_error"] < 0.02
        assert fit.attrs["log_evidence"] == pytest.approx(log_evidence, abs=0.05)


def table(groups=60, rows=6, seed=2):
    rng = np.random.default_rng(seed)
    g = rng.permutation(np.arange(groups).repeat(rows))
    frame = pd.DataFrame({"x": rng.normal(size=len(g)), "g": g, "school": g % (groups // 4)})
    eta = 0.4 * frame["x"] + rng.normal(0, 0.6, groups)[g]
    eta += rng.normal(0, 0.5, groups)[frame["school"]] + rng.normal(0, 0.3, groups)[g] * frame["x"]
    noisy = eta + rng.logistic(0, 0.5, len(g))
    return frame.assign(
        count=rng.poisson(np.exp(eta + 1)),
        real=noisy,
        rating=pd.Categorical(np.digitize(noisy, [-0.7, 0.1, 0.8]), ordered=True),
        time=np.exp(noisy).clip(upper=2),
        late=(noisy > np.log(2)) * 1,
        w=np.where(g < 3, 0, 1 + g % 2),
        h=rng.integers(12, size=len(g)),
    )


@pytest.mark.parametrize(
    ("engine", "formula"),
    [
        *(("quadrature", own) for own in ["(1 | g)", "(x | g)", "(1 | g) + (0 + x | g)"]),
        *(("hmc", own) for own in ["(x | g)", "(1 | school / g)", "(1 | g) + (1 | h)"]),
    ],
)
def test_a_normal_outcome_agrees_with_its_closed_form(engine, formula):
    model = cr.Model(f"real | weights(w) ~ x + {formula}", table(40, 4))
    exact, fit = model.fit("collapsed", draws=5000, seed=1), model.fit(engine, seed=1)
    reference = np.hstack([v.values.reshape(20_000, -1) for v in exact["posterior"].values()])
    assert_moments(flat(fit), reference.mean(axis=0), reference.std(axis=0), 1 / 10_000)
    if engine == "quadrature":
        assert fit.attrs["log_evidence"] == pytest.approx(exact.attrs["log_evidence"], abs=0.06)
    # Given the intercept, the effects must make up for it, which their margins cannot show.
    sums = [
        own["posterior"]["Intercept"]
        + own["posterior"]["r(1|g)" if "/" not in formula else "r(1|school)"].mean(axis=2)
        for own in (fit, exact)
    ]
    assert sums[0].std().item() == pytest.approx(sums[1].std().item(), rel=0.06)


long = partial(pytest.param, marks=pytest.mark.long)  # each compiles its family twice
OWN = cr.Family("own", lambda mu, s: pm.Logistic.dist(mu, s), "identity", {"s": "exponential(1)"})


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        pytest.param("count ~ x + offset(x / 4) + (1 | g)", "poisson", id="offset"),
        long("count ~ x + (x | g)", "poisson", id="slopes"),
        long("rating ~ x + (1 | g)", "cumulative", id="ordered"),
        long("time | cens(late) ~ x + (1 | g)", "lognormal", id="censored"),
        long("real ~ x + (1 | g)", OWN, id="own"),
        long(["real ~ x", "sigma ~ 1 + (1 | g)"], "normal", id="scale"),
    ],
)
def test_the_engines_agree_with_each_other(formula, family):
    """They share only the mode and the family's own density."""
    model = cr.Model(formula, table(), family)
    reference = flat(model.fit("quadrature", seed=1))
    assert_moments(
        flat(model.fit("hmc", seed=1)), reference.mean(axis=0), reference.std(axis=0), 1 / 2500
    )


@pytest.mark.parametrize(
    ("terms", "reason"),
    [
        ("x", "no groups"),
        ("(1 | g) + (1 | h)", "more than one grouping factor"),
        ("s(x) + (1 | g)", r"does not know the term s\(x\)"),
        ("(x + real | g)", "over 2 effects"),
    ],
)
def test_quadrature_declines_what_it_does_not_know(terms, reason):
    with pytest.raises(cr.ModelError, match=f"{reason}.*'hmc'"):
        cr.Model(f"count ~ {terms}", table(), "poisson").fit("quadrature")


def test_a_stand_in_that_is_wrong_is_not_used(monkeypatch):
    """A ripple in the likelihood is more than any polynomial can follow."""
    exact = top_level.TopLevel.log_likelihood

    def rippled(self, x, finer=0):
        return exact(self, x, finer) + 0.03 * np.sin(400 * x[:, 0])

    monkeypatch.setattr(top_level.TopLevel, "log_likelihood", rippled)
    monkeypatch.setattr(top_level, "CHEAP", 0)
    with pytest.raises(cr.ModelError, match="no polynomial came near enough"):
        cr.Model("count ~ x + (1 | g)", table(400), "poisson").fit("quadrature", seed=1)


def test_groups_that_no_rule_can_follow_pass_to_the_next_engine(monkeypatch):
    monkeypatch.setattr(top_level, "DEAREST", 7)  # nodes, which two binary rows need more than
    rng = np.random.default_rng(1)
    g, x = np.arange(3000) // 2, rng.normal(size=3000)
    rows = {"y": rng.logistic(x + rng.normal(0, 2.5, 1500)[g]) > 0, "x": x, "g": g}
    fit = cr.Model("y ~ x + (1 | g)", rows, "bernoulli").fit(draws=100, seed=1)
    assert fit.attrs["method"] in ("hmc", "nuts")
    assert "too far from normal for its nodes" in fit.attrs["reason"]


def test_hmc_declines_a_funnel_that_its_coordinates_leave():
    priors = {"Intercept": "normal(0, 10)", "sigma": "lognormal(0, 5)"}
    with pytest.raises(
        cr.ModelError, match="hmc engine cannot serve this model: it failed its check"
    ):
        cr.Model("y ~ 1", {"y": [3.0]}, priors=priors).fit("hmc", seed=1)


def test_the_intercept_of_few_groups_follows_their_sd():
    """Given the sd, the intercept is normal, with a variance of sd² / 4 and a little."""
    rng = np.random.default_rng(1)
    g = np.arange(400) % 4
    rows = {"y": rng.normal([-3, 0, 1, 4])[g] + rng.normal(size=400), "g": g}
    fit = cr.Model("y ~ 1 + (1 | g)", rows, priors={"Intercept": "normal(0, 100)"}).fit(
        "hmc", seed=1
    )
    intercept, sd = (fit["posterior"][name].values.ravel() for name in ("Intercept", "sd(1|g)"))
    z = (intercept - rows["y"].mean()) / np.sqrt(sd**2 / 4 + 1 / 400)
    assert_moments(z[:, None], 0, 1)
    assert fit.attrs["thin"] == 1
    assert fit["sample_stats"]["n_steps"].mean() < 6


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("count ~ x", "negative_binomial"),
        ("count ~ x", "zero_inflated_poisson"),
        ("count | trials(100) ~ x", "binomial"),
        ("time | cens(late) ~ x", "weibull"),
        ("time | trunc(ub=3) ~ x", "gamma"),
    ],
)
def test_the_parts_of_a_density_add_up_to_it(formula, family):
    model = cr.Model(formula, table(), family)
    problem, likelihood = choice.prepared(model.spec, model.rows), model.spec.likelihood
    rng = np.random.default_rng(1)
    values = problem.row_values | {likelihood.slots[0]: rng.normal(size=(3, len(problem.rows)))}
    values |= {name: rng.uniform(0.2, 0.8, (3, 1)) for name in likelihood.scalars}
    moving, rest = Kernel(lambda own: split.parts(likelihood, own))(values)
    np.testing.assert_allclose(moving + rest, likelihood.logp(values), atol=1e-9)
    assert rest.any()


def test_many_groups_go_to_quadrature_and_repeat_on_any_number_of_cores(monkeypatch):
    model = cr.Model("count ~ x + (1 | g)", table(1000, 4), "poisson")
    first = model.fit(draws=100, seed=1)
    assert first.attrs["method"] == "quadrature"
    monkeypatch.setenv("CREDIBLY_CORES", "1")
    assert model.fit(draws=100, seed=1)["posterior"].equals(first["posterior"])
