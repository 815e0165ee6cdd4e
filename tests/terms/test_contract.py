"""What every kind of term in the package must do. A new one needs an example here."""

import numpy as np
import pandas as pd
import pytest
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import stats
from scipy.interpolate import CubicSpline

import credibly as cr
from credibly.terms import Block, Term
from credibly.terms.errors import Errors

pytestmark = pytest.mark.filterwarnings("ignore::credibly.ModelWarning")

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {"x": RNG.uniform(-2, 2, 120), "z": RNG.normal(size=120), "g": [*range(12)] * 10}
)
DATA["year"] = 2000 + 5 * DATA.x
DATA["y"] = np.sin(2 * DATA.x) + RNG.normal(size=12)[DATA.g] + RNG.normal(0, 0.7, 120)


def grouped(draw, term, x=DATA.x):
    indicators = np.eye(12)[DATA.g]
    value = indicators @ draw["r(1|g)"] + x * (indicators @ draw["r(x|g)"])
    sds, rho = np.array([draw["sd(1|g)"], draw["sd(x|g)"]]), draw["cor(1,x|g)"]
    population = stats.multivariate_normal(cov=[[1, rho], [rho, 1]])
    standard = np.c_[draw["r(1|g)"], draw["r(x|g)"]] / sds
    return value, population.logpdf(standard).sum() - 12 * np.log(sds).sum()


def far_from_zero(draw, term):
    return grouped({name.replace("year", "x"): v for name, v in draw.items()}, term, DATA.year)


def smooth(draw, term):
    """A line, and the natural cubic spline through the curve's heights at the knots."""
    t = (DATA.x - DATA.x.mean()) / DATA.x.std(ddof=0)
    heights = np.array(term.spline.state["values"]) @ draw["r(s(x))"]
    curve = CubicSpline(np.quantile(t, np.linspace(0, 1, 10)), heights, bc_type="natural")
    density = stats.norm.logpdf(draw["r(s(x))"], 0, draw["sd(s(x))"]).sum()
    return draw["s(x)"] * t + curve(t), density


def shrunk(draw, term):
    """Each slope's density has its half-Cauchy local scale integrated out."""
    local = stats.halfcauchy.ppf((np.arange(200_000) + 0.5) / 200_000)
    raw, density = draw["sd(slopes)"] * local, 0
    for name in "xz":
        sds = DATA.y.std() / DATA[name].std(ddof=0) * raw / np.hypot(1, raw / 2.5)
        density += np.log(stats.norm.pdf(draw[name], 0, sds).mean())
    return draw["x"] * DATA.x + draw["z"] * DATA.z, density


# The right side and priors; by hand, the value and its effects' log density; gradients a draw.
EXAMPLES = {
    "GroupTerm": ("(x | g)", {}, grouped, 100),
    "CentredGroupTerm": ("(year | g)", {}, far_from_zero, 100),
    "Smooth": ("s(x)", {}, smooth, 150),
    "Shrinkage": ("x + z", {"slopes": "horseshoe()"}, shrunk, 300),
}


def kinds(parent=Term):
    for kind in parent.__subclasses__():
        if kind not in (Block, Errors) and kind.__module__.startswith("credibly."):
            yield kind
        yield from kinds(kind)


@pytest.fixture(params=list(kinds()), ids=lambda kind: kind.__name__)
def example(request):
    right, priors, by_hand, gradients = EXAMPLES[request.param.__name__]
    model = cr.Model(f"y ~ {right}", DATA, priors=priors)
    (term,) = model.spec.parameters.terms
    assert isinstance(term, request.param)
    drawn = model.prior_predictive(draws=1, seed=2)
    draw = {v.name: drawn.prior[v.stored].values[0, 0] for v in model.spec.parameters.variables}
    return model, drawn, draw, *by_hand(draw, term), gradients


def test_its_value_is_that_of_a_matrix_built_by_hand(example):
    _, drawn, draw, value, *_ = example
    np.testing.assert_allclose(cr.predict(drawn, kind="linear")["mean"], draw["Intercept"] + value)


def test_pymcs_density_is_that_of_its_value_and_priors(example):
    model, _, draw, value, effects, _ = example
    graph = model.to_pymc()
    values = {rv: np.asarray(draw[rv.name]) for rv in graph.free_RVs}
    plain = remove_value_transforms(graph)
    found = plain.compile_logp(mode="FAST_COMPILE")({rv.name: own for rv, own in values.items()})
    priors = model.spec.parameters.log_prior({k: np.asarray(v)[None] for k, v in draw.items()})
    rows = stats.norm.logpdf(DATA.y, draw["Intercept"] + value, draw["sigma"]).sum()
    assert found == pytest.approx(rows + effects + sum(map(np.sum, priors.values())), abs=1e-2)


def test_nuts_needs_few_gradients_for_an_effective_draw(example):
    model, *_, gradients = example
    fit = model.fit("nuts", seed=1)
    steps = fit.sample_stats["n_steps"].sum() * fit.attrs["thin"]
    assert steps / cr.summary(fit)["ess_bulk"].min() < gradients
