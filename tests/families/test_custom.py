import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.graph import Apply, Op
from scipy import special, stats

import credibly as cr
from credibly.families.likelihood import likelihood_of
from credibly.families.registry import describe, recall

close = np.testing.assert_allclose
SCALE = {"s": "gamma(4, 4)"}


def gumbel_logp(y, mu, s):
    return -pt.log(s) - (y - mu) / s - pt.exp(-(y - mu) / s)


def gumbel_draw(mu, s, rng=None, size=None):
    return rng.gumbel(mu, s, size)


class Opaque(Op):
    """exp, with no derivative and no translation for Numba."""

    def make_node(self, x):
        return Apply(self, [x], [x.type()])

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.exp(inputs[0])


def opaque_logp(y, mu, s):
    return -pt.log(s) - (y - mu) / s - Opaque()(-(y - mu) / s)


def bessel_logp(y, mu, s):
    """A variance gamma. PyTensor has no derivative of K in its order."""
    z = pt.abs(y - mu) + 1e-12
    return (
        (s + 1) * pt.log(z / 2) + pt.log(pt.kv(s + 1, z)) - pt.gammaln(s + 1.5) - np.log(np.pi) / 2
    )


def bessel(y, mu, s):
    z = np.abs(y - mu) + 1e-12
    return np.log((z / 2) ** (s + 1) * special.kv(s + 1, z) / special.gamma(s + 1.5) / np.pi**0.5)


def gumbel(y, mu, s):
    return stats.gumbel_r.logpdf(y, mu, s)


def floored(y, mu, s):
    return np.where(y == 0, stats.t.logcdf(0, 4, mu, s), stats.t.logpdf(y, 4, mu, s))


KINDS = {
    "plain": (lambda mu, s: pm.Gumbel.dist(mu, s), gumbel),
    "transformed": (
        lambda mu, s: pt.exp(pm.Normal.dist(mu, s)) - 1,
        lambda y, mu, s: stats.lognorm.logpdf(y, s, -1, np.exp(mu)),
    ),
    "noise": (lambda mu, s: mu + s * pm.Gumbel.dist(0, 1), gumbel),
    "censored": (
        lambda mu, s: pm.Censored.dist(pm.StudentT.dist(4, mu=mu, sigma=s), 0, None),
        floored,
    ),
    "truncated": (
        lambda mu, s: pm.Truncated.dist(pm.StudentT.dist(4, mu=mu, sigma=s), -1),
        lambda y, mu, s: stats.t.logpdf(y, 4, mu, s) - stats.t.logsf(-1, 4, mu, s),
    ),
    "mixture": (
        lambda mu, s: pm.Mixture.dist([0.8, 0.2], [pm.Normal.dist(mu, s), pm.Normal.dist(mu, 4)]),
        lambda y, mu, s: np.log(0.8 * stats.norm.pdf(y, mu, s) + 0.2 * stats.norm.pdf(y, mu, 4)),
    ),
    "symbolic": (
        lambda mu, s: pm.CustomDist.dist(
            mu, s, dist=lambda mu, s, size: mu - s * pt.log(pm.Exponential.dist(1, size=size))
        ),
        gumbel,
    ),
    "random": (
        lambda mu, s: pm.CustomDist.dist(mu, s, logp=gumbel_logp, random=gumbel_draw),
        gumbel,
    ),
    "density": (lambda mu, s: pm.CustomDist.dist(mu, s, logp=gumbel_logp), gumbel),
    "opaque": (lambda mu, s: pm.CustomDist.dist(mu, s, logp=opaque_logp), gumbel),
    "bessel": (lambda mu, s: pm.CustomDist.dist(mu, s, logp=bessel_logp), bessel),
}
FAMILIES = {name: cr.Family(name, dist, priors=SCALE) for name, (dist, _) in KINDS.items()}
SILENT = ("density", "opaque", "bessel")


def table(kind, rows=200):
    rng = np.random.default_rng(0)
    x = rng.normal(size=rows)
    own = likelihood_of(FAMILIES["plain" if kind in SILENT else kind])
    y = own.simulate({"mu": 1 + 0.5 * x[None], "s": np.full((1, 1), 0.8)}, rng)[0]
    return pd.DataFrame({"x": x, "y": y, "g": np.arange(rows) % 8})


@pytest.mark.parametrize("kind", KINDS)
def test_any_kind_of_distribution(kind, slopes_agree):
    data, own = table(kind), likelihood_of(FAMILIES[kind])
    values = {"mu": np.outer([1, 0.5], data.x), "s": np.c_[[0.8, 1.3]], "y": data.y.values[None]}
    close(own.logp(values), KINDS[kind][1](**values), rtol=1e-8)
    slopes_agree(own, values)
    tests = set(cr.check_family(FAMILIES[kind]).index.get_level_values("test"))
    assert ("simulation" in tests) == (kind not in SILENT)
    idata = cr.Model("y ~ x", data, FAMILIES[kind]).fit(seed=1)
    slope = idata.posterior["x"]
    assert abs(slope.mean() - 0.5) < 4 * slope.std()
    assert np.isfinite(cr.loo(idata).elpd)
    if kind in SILENT:
        with pytest.raises(cr.ModelError, match="Add random= or dist="):
            cr.predict(idata)
    else:
        assert np.corrcoef(cr.predict(idata, kind="mean", seed=1)["mean"], data.x)[0, 1] > 0.8


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in SILENT])
def test_draws_are_seeded_and_independent(kind):
    own, values = likelihood_of(FAMILIES[kind]), {"mu": np.full((3, 50), 9.0), "s": np.ones((1, 1))}
    rng = np.random.default_rng(0)
    drawn = np.array([own.simulate(values, rng) for _ in range(2)])
    assert len(np.unique(drawn)) == drawn.size
    assert (drawn[0] == own.simulate(values, np.random.default_rng(0))).all()


@pytest.mark.long
@pytest.mark.parametrize("kind", ["mixture", "opaque"])
@pytest.mark.filterwarnings("ignore:Numba will use object mode")
def test_nuts_agrees_with_importance_sampling(kind):
    model = cr.Model("y ~ x", table(kind), FAMILIES[kind])
    a, b = (cr.summary(model.fit(method, 500, 2, seed=1)) for method in ("nuts", "importance"))
    error = np.sqrt(a.sd**2 / a.ess_bulk + b.sd**2 / b.ess_bulk)
    assert (abs(a["mean"] - b["mean"]) < 4 * error).all()


def test_columns_and_constants():
    family = cr.Family(
        "scaled",
        lambda mu, s, size, nu: pm.StudentT.dist(nu, mu=mu, sigma=s / pt.sqrt(size)),
        priors=SCALE,
        columns=["size"],
        constants={"nu": 5.0},
    )
    data = table("plain").assign(size=lambda d: 1 + d.g)
    idata = cr.log_likelihood(cr.Model("y ~ 1", data, family).fit(seed=1, draws=200))
    mu, s = (idata.posterior[name].values[0, 0] for name in ("Intercept", "s"))
    expected = stats.t.logpdf(data.y, 5, mu, s / np.sqrt(data["size"]))
    close(idata.log_likelihood["y"].values[0, 0], expected, rtol=1e-6)
    narrow, wide = cr.predict(idata, {"size": [100, 1]}, seed=1).sd
    assert 7 < wide / narrow < 14


def test_a_custom_ordered_family_matches_the_built_in_one():
    family = cr.Family(
        "ratings",
        lambda eta, thresholds: pm.OrderedLogistic.dist(eta, thresholds),
        support="ordered",
    )
    housing = cr.datasets.load("housing")
    a, b = (
        cr.summary(cr.Model("Sat ~ Infl", housing, f).fit(seed=1)) for f in (family, "cumulative")
    )
    assert (abs(a["mean"] - b["mean"]) < 4 * a.sd * np.sqrt(2 / a.ess_bulk)).all()


@pytest.mark.parametrize(
    ("dist", "faulty"),
    [
        (lambda mu, s: pm.LogNormal.dist(mu, s), [0, -2]),
        (lambda mu, s: pm.Gamma.dist(s, s / mu), [0, -2]),
        (lambda mu, s: pm.Beta.dist(mu, s), [1.5, -2]),
        (lambda mu, s: pm.Censored.dist(pm.Normal.dist(mu, s), 0, 1), [1.5, -2]),
    ],
)
def test_outcomes_outside_the_support_are_named(dist, faulty):
    family = cr.Family("bounded", dist, priors=SCALE)
    data = pd.DataFrame({"y": [0.2, *faulty, 0.6, 0.9]}, index=list("abcde"))
    with pytest.raises(cr.ModelError, match=r"has row b \(.*\), row c \(.*\)\. Mend"):
        cr.Model("y ~ 1", data, family)
    assert len(cr.Model("y ~ 1", data.drop(["b", "c"]), family).data) == 3


@pytest.mark.parametrize(
    ("dist", "message"),
    [
        (lambda mu, s: pm.Normal.dist(mu, s if s > 0 else 1), r"test_custom.py, line \d+: .*if s"),
        (lambda mu, s: pm.Normal("y", mu, s), "named variable"),
        (lambda mu, s: mu + s, "must return a PyMC distribution"),
        (
            lambda mu, s: pm.CustomDist.dist(mu, s, logp=lambda y, mu, s: mu.nothing),
            "logp of.*line",
        ),
        (lambda mu, s: pm.Normal.dist(mu, s) + pm.Gumbel.dist(0, 1), "cannot derive the logp"),
        (
            lambda mu, s: pm.CustomDist.dist(mu, s, logp=lambda *a: gumbel_logp(*a).sum()),
            "remove the sum",
        ),
        (lambda mu, s: pm.Normal.dist(mu - mu.mean(), s), "element by element"),
    ],
)
def test_mistakes_are_reported_at_the_users_function(dist, message):
    with pytest.raises(cr.ModelError, match=message):
        cr.Model("y ~ x", table("plain"), cr.Family("wrong", dist, priors=SCALE))


def custom(logp=gumbel_logp, random=gumbel_draw, logcdf=None, **options):
    def dist(mu, s):
        return pm.CustomDist.dist(mu, s, logp=logp, random=random, logcdf=logcdf)

    return cr.Family("checked", dist, priors=SCALE, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"logp": lambda y, mu, s: gumbel_logp(y, mu, s) + pt.log(s)}, "adds up to"),
        ({"random": lambda mu, s, rng, size: rng.gumbel(mu, 1.1 * s, size)}, "simulator"),
        ({"random": lambda mu, s, rng, size: rng.gumble(mu, s, size)}, "random of.*line"),
        ({"logcdf": lambda y, mu, s: -pt.exp(mu - y)}, "logcdf"),
        ({"mean": lambda mu, s: mu + s / 2}, "mean= gives"),
        ({"median": lambda mu, s: mu}, "median= has 0.368"),
    ],
)
def test_check_family_finds_each_fault(options, message):
    with pytest.raises(cr.ModelError, match=message):
        cr.check_family(custom(**options))


def test_built_in_families_pass_their_check(known):
    close(cr.check_family(known.family).xs("total", level="test")["found"], 1, atol=1e-4)


def test_a_changed_function_is_never_swapped_in():
    first = cr.Family("redefined", lambda mu, s: pm.Laplace.dist(mu, s), priors=SCALE)
    cr.Family("redefined", lambda mu, s: pm.Logistic.dist(mu, s), priors=SCALE)
    assert recall(describe(first)) is first
    again = cr.Family("redefined", lambda m, s: pm.Laplace.dist(mu=m, b=s), priors=SCALE)
    assert recall(describe(first)) is again
    with pytest.raises(cr.ModelError, match="has changed"):
        recall(describe(FAMILIES["plain"]) | {"name": "redefined"})
    with pytest.raises(cr.ModelError, match="not defined here"):
        recall(describe(first) | {"name": "absent"})


def test_variants_of_built_in_families_are_recalled():
    for family in [cr.families.student_t("log", nu=4), cr.families.cumulative("probit")]:
        assert recall(describe(family)) is family is pickle.loads(pickle.dumps(family))
    for call, message in [({"quantile": 1}, "below 1"), ({"nu": 1}, "no parameter")]:
        with pytest.raises(cr.ModelError, match=message):
            cr.families.asymmetric_laplace(**call)


def test_a_pickled_model_fits_in_a_new_process():
    family = cr.Family("travelled", lambda mu, s: pm.Laplace.dist(mu, s), priors=SCALE)
    model = cr.Model("y ~ x", table("plain"), family)
    code = (
        "import pickle, sys; model = pickle.load(sys.stdin.buffer);"
        "print(float(model.fit(seed=1).posterior['x'].mean()))"
    )
    run = subprocess.run(
        [sys.executable, "-c", code], input=pickle.dumps(model), capture_output=True
    )
    close(float(run.stdout), model.fit(seed=1).posterior["x"].mean())


@pytest.mark.long
def test_lists_of_parameters_make_a_mixture():
    def listed(mu, s, w):
        return pm.Mixture.dist([w, 1 - w], [pm.Normal.dist(mu, s), pm.Laplace.dist(mu + 3, 1)])

    def normals(mu, s, w):
        return pm.NormalMixture.dist([w, 1 - w], mu=[mu, mu + 3], sigma=[s, 1])

    # Two draws, two rows and two components: a wrong axis would still broadcast.
    mu, s, w, y = np.array([[0, 1], [2, -1.0]]), np.c_[[0.5, 2]], np.c_[[0.2, 0.7]], np.c_[1, 4.0]
    for dist, second in [(listed, stats.laplace), (normals, stats.norm)]:
        family = cr.Family("listed", dist, priors=SCALE | {"w": "beta(2, 2)"})
        expected = np.log(w * stats.norm.pdf(y, mu, s) + (1 - w) * second.pdf(y, mu + 3))
        close(likelihood_of(family).logp({"mu": mu, "s": s, "w": w, "y": y}), expected)
        assert "simulation" in cr.check_family(family).index.get_level_values("test")
        graph = cr.Model(["y ~ x", "w ~ x"], table("plain"), family).to_pymc()
        assert np.isfinite(graph.compile_logp(mode="FAST_COMPILE")(graph.initial_point()))


def test_an_invalid_component_spoils_only_its_own_draw():
    def dist(mu, s):
        return pm.NormalMixture.dist([0.5, 0.5], mu=mu[..., None], sigma=pt.stack([s, 2 * s], -1))

    own = likelihood_of(cr.Family("scales", dist, priors=SCALE))
    found = own.logp({"mu": np.zeros((2, 2)), "s": np.c_[[1, -1.0]], "y": np.zeros((1, 2))})
    close(np.exp(found), [[0.75 * stats.norm.pdf(0)] * 2, [0, 0]])


@pytest.mark.parametrize("mean", [1e-6, 0.05, 3])
def test_pymcs_truncated_draws_however_little_mass_is_left(mean):
    family = cr.Family("hurdle", lambda mu: pm.HurdlePoisson.dist(0.6, mu), link="log")
    values = {"mu": np.full((2, 2000), np.log(mean))}
    drawn = likelihood_of(family).simulate(values, np.random.default_rng(0))
    for count in range(4):
        p = 0.6 * stats.poisson.pmf(count, mean) / stats.poisson.sf(0, mean) if count else 0.4
        assert stats.binomtest((drawn == count).sum(), drawn.size, p).pvalue > 1e-4


def test_whole_numbers_are_discrete_whatever_their_type():
    def counts(mu):
        return pm.CustomDist.dist(
            mu,
            logp=lambda y, mu: y * pt.log(mu) - mu - pt.gammaln(y + 1),
            logcdf=lambda y, mu: pt.log(pt.gammaincc(y + 1, mu)),
            random=lambda mu, rng, size: rng.poisson(mu, size),
        )

    family = cr.Family("counts", counts, link="log")
    own = likelihood_of(family, additions=frozenset({"cens"}))
    values = {"mu": np.zeros((1, 1)), "y": np.full((1, 1), 3), "cens": np.ones((1, 1))}
    close(own.logp(values), stats.poisson.logsf(2, 1))  # 3 or more
    with pytest.raises(cr.ModelError, match="takes whole numbers"):
        cr.Model("y ~ 1", {"y": [1, 2.5, 3]}, family)
    assert not any(likelihood_of(family).discrete for family in FAMILIES.values())


def test_a_pymc_distributions_own_function_serves():
    family = cr.Family("bare", pm.Normal.dist, priors={"sigma": "exponential(1)"})
    values = {"mu": np.c_[1.0], "sigma": np.c_[2.0], "y": np.c_[0.0]}
    close(likelihood_of(family).logp(values), stats.norm.logpdf(0, 1, 2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"priors": {"lb": "exponential(1)"}}, "'lb'.*another name"),  # it would truncate
        ({"columns": ["lb"]}, "'lb'.*another name"),
        ({"priors": "exponential(1)"}, "is a dict"),
        ({"constants": {"lb": 1}, "bounds": {"mu": 0}}, "are pairs"),
    ],
)
def test_faulty_definitions_are_refused(options, message):
    with pytest.raises(cr.ModelError, match=message):
        cr.Family("faulty", lambda mu, lb: pm.Gumbel.dist(mu, lb), **options)
