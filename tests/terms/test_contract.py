"""What every kind of term in the package must do. A new one needs an example here."""

import re
from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from pymc.model.transform.conditioning import remove_value_transforms
from pytensor.graph.traversal import ancestors
from scipy import linalg, stats
from scipy.interpolate import CubicSpline

import credibly as cr
from credibly.model.graph import build
from credibly.terms import TERMS, Term
from credibly.terms.declaring import Graph
from credibly.terms.gp import FLOOR

pytestmark = pytest.mark.filterwarnings("ignore::credibly.ModelWarning")

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {"x": RNG.uniform(-2, 2, 120), "z": RNG.normal(size=120), "g": [*range(12)] * 10}
)
DATA = DATA.assign(year=2000 + 5 * DATA.x, t=np.arange(120) // 12)
DATA = DATA.assign(visit=DATA.t % 3, spell=DATA.g * 4 + DATA.t // 3)
DATA["y"] = np.sin(2 * DATA.x) + RNG.normal(size=12)[DATA.g] + RNG.normal(0, 0.7, 120)
STEPS = np.abs(np.subtract.outer(range(12), range(12)))
ROAD = 1.0 * (STEPS == 1)
MATRICES = {"A": pd.DataFrame(0.6**STEPS), "W": pd.DataFrame(ROAD)}
ALONG_ROAD = np.linalg.pinv(np.diag(ROAD.sum(axis=1)) - ROAD, 1e-9)


class ByHand(NamedTuple):
    value: np.ndarray
    effects: float = 0.0  # their log density
    errors: np.ndarray = np.eye(120)  # their covariance, where sigma is one


def normal(x, covariance):
    return stats.multivariate_normal(cov=covariance, allow_singular=True).logpdf(x)


def independent(draw, name):
    return stats.norm.logpdf(draw[f"r({name})"], 0, draw[f"sd({name})"]).sum()


def paired(draw, effects, sds, cor, among=np.eye(12)):  # noqa: B008
    """Two effects for each group, and their log density."""
    r, sds = np.column_stack([draw[k] for k in effects]), np.array([draw[k] for k in sds])
    standard = np.kron(among, [[1, draw[cor]], [draw[cor], 1]])
    return r[DATA.g].T, normal((r / sds).ravel(), standard) - 12 * np.log(sds).sum()


def grouped(name, column, among=np.eye(12)):  # noqa: B008
    def by_hand(draw, terms):
        effects, sds = ([f"{kind}({k}|g)" for k in ("1", name)] for kind in ("r", "sd"))
        (level, slope), density = paired(draw, effects, sds, f"cor(1,{name}|g)", among)
        return ByHand(level + slope * column(draw), density)

    return by_hand


def shared(draw, terms):
    names = ["r(1|g)", "sigma_r(1|g)"], ["sd(1|g)", "sigma_sd(1|g)"], "cor(1,sigma_1|g)"
    (level, scatter), density = paired(draw, *names)
    draw["sigma"] = np.exp(draw["sigma_Intercept"] + scatter)
    return ByHand(level, density)


def rise(draw):
    return 2 * np.append(0, draw["simo(mo(visit))"].cumsum())[DATA.visit]


def monotonic(draw, terms):
    return ByHand(draw["mo(visit)"] * rise(draw))


def monotonic_groups(draw, terms):
    value, density, _ = grouped("mo(visit)", rise)(draw, terms)
    return ByHand(value + monotonic(draw, terms).value, density)


def spline(x, state):
    """The standardised column, and the natural cubic splines through heights at its quantiles."""
    t, heights = (x - x.mean()) / x.std(), np.array(state["values"])
    knots = np.quantile(t, np.linspace(0, 1, len(heights)))
    return t, CubicSpline(knots, heights, bc_type="natural")(t)


def smooth(draw, terms):
    t, curves = spline(DATA.x.to_numpy(), terms[0].spline.state)
    return ByHand(draw["s(x)"] * t + curves @ draw["r(s(x))"], independent(draw, "s(x)"))


def tensor(draw, terms):
    """Products of each variable's lines or curves, centred and scaled in each set."""
    margins = map(spline, DATA[["x", "z"]].to_numpy().T, terms[0].spline.state["margins"])
    (x, of_x), (z, of_z) = ((np.c_[t**0, t], curves) for t, curves in margins)
    lines = linalg.khatri_rao(z.T, x.T)[1:]
    value, density = draw["t2(x, z)"] @ (lines - lines.mean(axis=1, keepdims=True)), 0
    for part, (a, b) in {"x": (of_x, z), "z": (x, of_z), "x:z": (of_x, of_z)}.items():
        Z = linalg.khatri_rao(b.T, a.T).T
        value += (Z - Z.mean(axis=0)) @ draw[f"r(t2(x, z):{part})"] / np.sqrt(Z.var(axis=0).sum())
        density += independent(draw, f"t2(x, z):{part}")
    return ByHand(value, density)


def group_curves(draw, terms):
    t, curves = spline(DATA.x.to_numpy(), terms[0].spline.state)
    bends = np.column_stack([draw[f"r(s(x, g)[{k}])"] for k in "12"])
    line = draw["r(s(x, g):1)"][DATA.g] + draw["r(s(x, g):x)"][DATA.g] * t
    density = sum(independent(draw, f"s(x, g):{k}") for k in "1x")
    density += stats.norm.logpdf(bends, 0, draw["sd(s(x, g))"]).sum()
    return ByHand(line + np.vecdot(curves, bends[DATA.g]), density)


def shrunk(draw, terms):
    """Each slope's density has its half-Cauchy local scale integrated out."""
    local = stats.halfcauchy.ppf((np.arange(200_000) + 0.5) / 200_000)
    raw, density = draw["sd(slopes)"] * local, 0
    for name in "xz":
        sds = DATA.y.std() / DATA[name].std(ddof=0) * raw / np.hypot(1, raw / 2.5)
        density += np.log(stats.norm.pdf(draw[name], 0, sds).mean())
    return ByHand(draw["x"] * DATA.x + draw["z"] * DATA.z, density)


def icar(draw, terms):
    r = draw["r(car(g))"]
    return ByHand(r[DATA.g], normal(r, draw["sd(car(g))"] ** 2 * ALONG_ROAD))


def bym2(draw, terms):
    r, spatial, sd, rho = (draw[f"{kind}(car(g))"] for kind in ("r", "spatial", "sd", "rho"))
    density = normal(spatial, sd**2 * rho * ALONG_ROAD / stats.gmean(ALONG_ROAD.diagonal()))
    return ByHand(r[DATA.g], density + stats.norm.logpdf(r, spatial, sd * np.sqrt(1 - rho)).sum())


def walk(draw, terms):
    path = np.append(0, draw["r(rw(t))"])
    return ByHand(path[DATA.t], stats.norm.logpdf(np.diff(path), 0, draw["sd(rw(t))"]).sum())


def exact_process(draw, terms):
    r, far = draw["r(gp(g))"], np.sqrt(3) * STEPS / draw["lscale(gp(g))"]
    return ByHand(r[DATA.g], normal(r, draw["sd(gp(g))"] ** 2 * (1 + far) * np.exp(-far)))


def spectral_process(draw, terms):
    """A sine and a cosine at each frequency, with the variance of the spectrum around it."""
    own, length = terms[0].frequencies, draw["lscale(gp(x))"]
    phases = np.outer(DATA.x - (DATA.x.min() + DATA.x.max()) / 2, own.vectors[::2])
    waves = np.stack([np.cos(phases), np.sin(phases)], axis=-1).reshape(120, -1)
    variances = own.volumes * stats.norm.pdf(own.vectors[:, 0], 0, 1 / length)
    sds = draw["sd(gp(x))"] * (np.sqrt(variances) + FLOOR)
    return ByHand(waves @ draw["r(gp(x))"], stats.norm.logpdf(draw["r(gp(x))"], 0, sds).sum())


def arma(draw, lags):
    """The autocovariances of ARMA(1, 1), for innovations of variance one."""
    phi, theta = (draw[name][0] if name in draw else 0 for name in ("ar", "ma"))
    later = (1 + phi * theta) * (phi + theta) * phi ** np.maximum(lags - 1, 0)
    return np.where(lags, later, 1 + 2 * phi * theta + theta**2) / (1 - phi**2)


def among(column, function):
    return function.outer(*[DATA[column].to_numpy()] * 2)


def arma_errors(draw, terms):
    errors = arma(draw, np.abs(among("t", np.subtract))) * among("g", np.equal)
    return ByHand(np.zeros(120), errors=errors)


def latent_series(draw, terms):
    r = draw["sigma_r(ar(g))"]
    draw["sigma"] = np.exp(draw["sigma_Intercept"] + r)
    covariance = draw["sigma_sd(ar(g))"] ** 2 * arma({"ar": draw["sigma_ar"]}, STEPS)
    return ByHand(np.zeros(len(r)), normal(r, covariance))


def unstructured(draw, terms):
    visits = np.eye(3)
    for a, b in combinations(range(3), 2):
        visits[a, b] = visits[b, a] = draw[f"rescor({a},{b})"]
    errors = visits[np.ix_(DATA.visit, DATA.visit)] * among("spell", np.equal)
    return ByHand(np.zeros(120), errors=errors)


class Example(NamedTuple):
    kind: str
    right: str
    by_hand: Callable
    gradients: int | None = None  # for an effective draw, unless NUTS declines
    priors: dict | None = None
    rows: int = 120


EXAMPLES = [
    Example("GroupTerm", "(x | g)", grouped("x", lambda _: DATA.x), 100),
    Example("GroupTerm", "(x | gr(g, cov=A))", grouped("x", lambda _: DATA.x, 0.6**STEPS), 100),
    Example("CentredGroupTerm", "(year | g)", grouped("year", lambda _: DATA.year), 100),
    Example("Sharer", "(1 | p | g); sigma ~ (1 | p | g)", shared, 100),
    Example("Smooth", "s(x)", smooth, 150),
    Example("TensorSmooth", "t2(x, z, k=4)", tensor, 150),
    Example("GroupCurves", "s(x, g, bs='fs', k=4)", group_curves, 150),
    Example("Shrinkage", "x + z", shrunk, 300, {"slopes": "horseshoe()"}),
    Example("Car", "car(W, gr=g, type='icar')", icar, 100),
    Example("Bym2", "car(W, gr=g)", bym2, 100),
    Example("Walk", "rw(t)", walk, 100),
    Example("ExactProcess", "gp(g, cov='matern32')", exact_process),
    Example("SpectralProcess", "gp(x)", spectral_process, 1000),
    Example("Monotonic", "mo(visit)", monotonic),
    Example("MonotonicGroups", "mo(visit) + (mo(visit) | g)", monotonic_groups),
    Example("ArmaErrors", "ma(t, gr=g)", arma_errors),
    Example("ArmaErrors", "arma(t, gr=g)", arma_errors),
    Example("ArmaSeries", "1; sigma ~ ar(g)", latent_series, rows=12),
    Example("Unstructured", "unstr(visit, gr=spell)", unstructured),
]
# No formula gives one of these: they are parents, the engines' views, or a family's parameters.
NOT_IN_FORMULAS = {
    *("Block", "Field", "Levelled", "OneEffect", "Process", "Serial", "Errors", "Arma"),
    *("WithShares", "Shares", "Latent", "Basis", "Structured", "Joint", "CentredJoint"),
}


def kinds(parent=Term):
    for kind in parent.__subclasses__():
        if kind.__module__.startswith("credibly.terms."):
            yield from (kind.__name__, *kinds(kind))


def test_every_kind_and_every_function_has_an_example():
    assert {*kinds()} - NOT_IN_FORMULAS == {own.kind for own in EXAMPLES}
    functions = {name for name, kind in TERMS.items() if kind.__module__.startswith("credibly.")}
    assert functions <= {name for own in EXAMPLES for name in re.findall(r"(\w+)\(", own.right)}


@pytest.fixture(scope="module", params=EXAMPLES, ids=lambda own: own.right)
def example(request):
    own = request.param
    formulas = f"y ~ {own.right}".split("; ")
    model = cr.Model(formulas, DATA[: own.rows], priors=own.priors, matrices=MATRICES)
    terms = [*model.spec.parameters.terms]
    assert own.kind in {type(term).__name__ for term in terms}
    drawn = model.prior_predictive(draws=1, seed=2)
    draw = {v.name: drawn.prior[v.stored].values[0, 0] for v in model.spec.parameters.variables}
    return own, model, drawn, draw, own.by_hand(draw, terms)


def test_its_value_is_that_of_a_matrix_built_by_hand(example):
    *_, drawn, draw, expected = example
    found = cr.predict(drawn, kind="linear")["mean"]
    np.testing.assert_allclose(found, draw["Intercept"] + expected.value)


def test_pymcs_density_is_that_of_its_value_and_priors(example):
    own, model, drawn, draw, (value, effects, errors) = example
    graph, parameters = model.to_pymc(), model.spec.parameters
    point = {rv.name: drawn.prior[rv.name].values[0, 0] for rv in graph.free_RVs}
    found = remove_value_transforms(graph).compile_logp(mode="FAST_COMPILE")(point)
    priors = parameters.log_prior({k: np.asarray(v)[None] for k, v in draw.items()})
    sigmas = np.broadcast_to(draw["sigma"], own.rows)
    standard = (DATA.y[: own.rows] - draw["Intercept"] - value) / sigmas
    rows = normal(standard, errors[: own.rows, : own.rows]) - np.log(sigmas).sum()
    assert found == pytest.approx(rows + effects + sum(map(np.sum, priors.values())), abs=1e-2)


def test_the_pymc_engine_can_declare_it_with_replaceable_numbers(example):
    _, model, *_ = example
    declared = build(model.spec, model.rows, graph := Graph(replaceable=True))
    assert {*graph.held} & {*ancestors([declared.logp()])}


def test_nuts_needs_few_gradients_for_an_effective_draw_or_declines(example):
    own, model, *_ = example
    if own.gradients is None:
        with pytest.raises(cr.ModelError, match="does not know the term"):
            model.fit("nuts")
        return
    fit = model.fit("nuts", chains=2, seed=1)
    steps = fit.sample_stats["n_steps"].sum() * fit.attrs["thin"]
    assert steps / cr.summary(fit)["ess_bulk"].min() < own.gradients
