"""Each engine's log density is the PyMC model's, constants included."""

import numpy as np
import pandas as pd
import pytest
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import special, stats

import credibly as cr
from credibly.engines import quadratic
from credibly.engines.nuts import gradient
from credibly.engines.nuts.transport import Transport
from credibly.inference.algebra.qr import triangle
from credibly.inference.latent import reduction
from credibly.inference.latent.marginal import Marginal
from credibly.inference.latent.normal_rows import condensed
from credibly.inference.modes import starts
from credibly.inference.problem import Problem
from credibly.model import Point

pytestmark = pytest.mark.filterwarnings("ignore::credibly.ModelWarning", "ignore::RuntimeWarning")


def table(rows=36):
    rng = np.random.default_rng(3)
    frame = pd.DataFrame(
        {
            "x": rng.normal(0.3, 1, rows),
            "z": rng.normal(-0.5, 2, rows),
            "f": np.resize(list("ab"), rows),
            "g": rng.permutation(np.resize(list("pqrs"), rows)),
            "h": np.resize(list("uvw"), rows),
            "w": rng.uniform(0.5, 2, rows),
            "n": rng.integers(3, 9, rows),
        }
    )
    eta = 0.5 * frame.x + (frame.g == "p") + rng.normal(0, 0.7, rows)
    return frame.assign(
        y=eta,
        t=np.exp(eta),
        k=rng.binomial(frame.n, special.expit(eta)),
        b=eta > 0.3,
        rating=np.digitize(eta, [-0.3, 0.4, 1]),
    )


NORMAL = [
    ("y ~ x * f", "normal", {}),
    ("y | weights(w) ~ x + offset(z)", "normal", {"x": "laplace(0, 1)", "sigma": "normal(2, 1)"}),
    ("y | se(w) ~ x + (1 | g)", "normal", {"Intercept": "uniform(-3, 4)"}),
    ("t ~ x + (x + z | g) + (x | h)", "lognormal", {"sd": "cauchy(0, 1)", "cor": "lkj(1.5)"}),
    ("y ~ s(z, k=5) + (1 | g) + (0 + x | g) + (1 | h)", "normal", {}),
]
OTHERS = [
    ("b ~ f + h", "bernoulli", {"slopes": "student_t(4, 0, 1)"}),
    ("k | trials(n) ~ x + (x || g)", "binomial", {"x": "gamma(2, 1)"}),
    (["y ~ x + (1 | g)", "sigma ~ f + (1 | h)"], "normal", {}),
    ("y ~ x + z + f", "normal", {"slopes": "horseshoe()"}),
    ("rating ~ x + (1 | h)", "cumulative", {}),
]


class Definition:
    """The PyMC model's log density in the reported variables, and a horseshoe's local scales."""

    def __init__(self, formula, family, priors):
        self.model = model = cr.Model(formula, table(), family, priors)
        self.problem, self.parameters = Problem.of(model.spec, model.rows), model.spec.parameters
        plain = remove_value_transforms(model.to_pymc())
        self.horseshoe = self.parameters.linears[0].shrinkage
        # PyMC integrates the local scales out, so SciPy gives the shrunk slopes' part.
        shrunk = [v.stored for v in self.parameters.linears[0].fixed][1:] * bool(self.horseshoe)
        terms = [rv for rv in plain.basic_RVs if rv.name not in shrunk]
        options = {"inputs": plain.value_vars, "mode": "FAST_COMPILE"}
        self.compiled = plain.compile_fn(plain.logp(terms), **options)

    def values(self, point):
        found = {name: value[0] for name, value in self.parameters.report(point).items()}
        if self.horseshoe:
            found["local"] = point.top_level[0, self.parameters.blocks[-1].span][1:]
        return found

    def logp(self, values):
        total = self.compiled({v.stored: values[v.name] for v in self.parameters.variables})
        if self.horseshoe:
            sds = self.horseshoe.scales(
                np.append(values[self.horseshoe.sd_names[0]], values["local"])
            )
            slopes = np.hstack([values[v.name] for v in self.parameters.linears[0].fixed])[1:]
            total += stats.norm.logpdf(slopes, 0, sds).sum()
            total += stats.halfcauchy.logpdf(values["local"]).sum()
        return total

    def free(self, point):
        return np.hstack([*self.values(point).values()])

    def at(self, place, x):
        """The density of coordinates x, with the Jacobian of `place` by finite differences."""
        steps = 1e-5 * np.eye(len(x))
        jacobian = [(self.free(place(x + h)) - self.free(place(x - h))) / 2e-5 for h in steps]
        return self.logp(self.values(place(x))) + np.linalg.slogdet(jacobian)[1]

    def transport(self):
        return Transport(self.problem, starts.modes(self.problem, starts.pool(self.problem))[0])


@pytest.mark.parametrize("case", NORMAL + OTHERS, ids=lambda case: str(case[0]))
def test_the_transported_density_and_its_compiled_gradient(case):
    definition, rng = Definition(*case), np.random.default_rng(1)
    transport = definition.transport()
    addresses, _alive = gradient.model_addresses(transport.coordinates, transport.table())
    for w in rng.normal(size=(2, transport.size)):
        expected = definition.at(lambda w: transport.forward(w[None])[0], w)
        slopes, steps = np.empty_like(w), 1e-5 * np.eye(len(w))
        assert transport.log_density(w[None])[0] == pytest.approx(expected, abs=1e-5)
        assert gradient.evaluate(addresses, w, slopes) == pytest.approx(expected, abs=1e-5)
        differences = (transport.log_density(w + steps) - transport.log_density(w - steps)) / 2e-5
        np.testing.assert_allclose(slopes, differences, atol=1e-5)


@pytest.mark.parametrize("case", [*NORMAL[:2], OTHERS[0]], ids=lambda case: case[0])
def test_the_importance_quadratic_and_grid_densities(case):
    definition = Definition(*case)
    problem, space = definition.problem, definition.problem.space
    for x in np.random.default_rng(2).normal(size=(3, len(space))):
        values = space.constrain(x[None])
        expected = definition.at(lambda x: Point(space.constrain(x[None]), ()), x)
        assert problem.log_density(x[None])[0] == pytest.approx(expected, abs=1e-6)
        plain = definition.logp(definition.values(Point(values, ())))
        assert quadratic.log_density(problem, values)[0] == pytest.approx(plain, abs=1e-8)


@pytest.mark.parametrize(
    "case",
    [
        ("t | weights(w) ~ x * f + offset(z)", "lognormal", {}),
        ("y | se(w) ~ 0 + f + x", "normal", {}),
        ("y ~ x + z", "normal", {"slopes": "horseshoe()"}),
    ],
    ids=lambda case: case[0],
)
def test_a_few_rows_stand_for_all_of_a_normal_model(case):
    model = cr.Model(case[0], table(300), *case[1:])
    whole = Problem.of(model.spec, model.rows)
    rng, parameters = np.random.default_rng(1), model.spec.parameters
    top_level = np.column_stack([prior.draw(5, rng) for prior in parameters.top_level])
    point = Point(top_level, tuple(rng.normal(size=(5, *b.shape)) for b, _, _ in parameters.blocks))
    inputs = model.spec.row_inputs(model.spec.parameters.report(point), model.rows)
    expected = model.spec.likelihood.logp(inputs) @ model.rows.weights
    assert len(condensed(whole).rows) < 6
    np.testing.assert_allclose(condensed(whole).log_likelihood(point), expected, rtol=1e-10)


@pytest.mark.parametrize("gap", [1, 1e-7])
def test_a_tall_triangle_keeps_what_tells_near_copies_apart(gap):
    x, noise = np.random.default_rng(1).normal(size=(2, 100_000))
    columns = np.column_stack([x, x + gap * noise])
    expected = np.linalg.qr(columns, mode="r")
    np.testing.assert_allclose(np.abs(triangle(columns)), np.abs(expected), rtol=1e-7)


@pytest.mark.parametrize("levels_first", [True, False])
@pytest.mark.parametrize("case", NORMAL, ids=lambda case: case[0])
def test_the_collapsed_density_is_the_integral_and_its_draws_the_conditional(
    case, levels_first, monkeypatch
):
    monkeypatch.setattr(reduction, "_table_lines", lambda *_: -1e9 if levels_first else 1e9)
    normal = {"Intercept": "normal(0, 5)", "slopes": "normal(0, 3)"}
    definition, rng = Definition(*case[:2], normal | case[2]), np.random.default_rng(4)
    marginal = Marginal(definition.problem, starts.least_squares(definition.problem))
    assert (marginal.factor is not None) == (levels_first and case in NORMAL[2:])
    shapes = [block.shape for block, _, _ in definition.parameters.blocks]
    ends = np.cumsum([len(marginal.normal), *map(np.prod, shapes)])
    x = rng.normal(0, 0.5, len(marginal.space))

    def place(both):
        top, (coefficients, *effects) = (
            np.zeros((1, len(marginal.parameters.top_level))),
            np.split(both[len(x) :], ends[:-1]),
        )
        top[0, marginal.kept], top[0, marginal.normal] = (
            marginal.space.constrain(both[: len(x)]),
            coefficients,
        )
        return Point(top, tuple(e.reshape(1, *s) for e, s in zip(effects, shapes, strict=True)))

    # The density is quadratic in what is integrated out, so unit differences are exact.
    def height(u):
        return definition.logp(definition.values(place(np.append(x, u))))

    unit = np.eye(ends[-1])
    base, singles = height(0 * unit[0]), np.array([height(a) for a in unit])
    precision = singles + singles[:, None] - base - [[height(a + b) for a in unit] for b in unit]
    mean = np.linalg.solve(precision, singles - base + np.diag(precision) / 2)
    integral = (
        definition.at(place, np.append(x, mean)) - np.linalg.slogdet(precision / (2 * np.pi))[1] / 2
    )
    assert marginal.log_density(x[None])[0] == pytest.approx(integral, abs=1e-5)

    drawn = marginal.complete(x[None], np.zeros(20_000, int), rng)
    flat = np.hstack(
        [drawn.top_level[:, marginal.normal], *(e.reshape(20_000, -1) for e in drawn.effects)]
    )
    white = (flat - mean) @ np.linalg.cholesky(precision)
    error = 1 / np.sqrt(len(white))
    assert np.abs(white.mean(axis=0)).max() < 4.5 * error
    assert np.abs(np.cov(white.T) - unit).max() < 4.5 * np.sqrt(2) * error
