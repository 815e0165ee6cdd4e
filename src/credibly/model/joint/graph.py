"""A joint model as a PyMC model, with a free variable for each unknown value that others read."""

from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace

from credibly.design import Rows
from credibly.errors import ModelError
from credibly.kernels import Tensor
from credibly.model import ROW, Variable, dependence, escape, graph as single
from credibly.model.joint.links import Link
from credibly.model.joint.parts import Part
from credibly.model.joint.spec import Joint, JointRows
from credibly.priors import POSITIVE, REAL, UNIT, univariate
from credibly.terms.declaring import Graph

RANGES = {"real": REAL, "positive": POSITIVE, "unit": UNIT}  # by support


class _PartGraph(Graph):
    """Where a part declares its variables, by its own names. A link may have declared them."""

    def __init__(self, whole: Graph, joint: Joint, part: Part) -> None:
        super().__init__(whole.replaceable)
        self.held, self.model = whole.held, pm.modelcontext(None)
        self.whole, self.joint, self.part = whole, joint, part

    def declare(self, variable: Variable, *arguments: Any, **keywords: Any) -> Tensor:
        renamed = self.joint.variable_of(self.part, variable)
        if renamed.name not in self.whole.values:
            with self.model:
                self.whole.declare(renamed, *arguments, **keywords)
        self.values[variable.name] = self.whole.values[renamed.name]
        return self.values[variable.name]


def sampled(joint: Joint) -> list[Variable]:
    """The variables that the PyMC model has: all but the unknown values that nothing reads."""
    idle = [variable for name, variable in joint.latents.items() if not joint.is_tied(name)]
    return [variable for variable in joint.parameters.variables if variable not in idle]


def obstacle(joint: Joint, rows: JointRows) -> str | None:
    """A weight is a power of a row's likelihood once its unknown values are integrated out."""
    for name in filter(joint.is_tied, joint.latents):
        if (rows[name].rows.weights[joint.unknown_rows(name, rows)] != 1).any():
            return (
                f"it cannot weight a row in which {name} is unknown. Repeat each row as often as "
                "its weight says, or fit imputed tables and join them with cr.pool"
            )
    return None


def build(joint: Joint, rows: JointRows, graph: Graph | None = None) -> pm.Model:
    if why_not := obstacle(joint, rows):
        raise ModelError(f"PyMC has no such model: {why_not}.")
    graph = graph or Graph()
    with pm.Model(coords={ROW: np.arange(len(rows))}, model=None) as model:
        for shared in joint.shared:
            shared.block.declare(graph)
        true = {n: _true(graph, joint, n, rows) for n in joint.parts if joint.is_tied(n)}
        inputs = {}
        for place, (name, part) in enumerate(joint.parts.items()):
            own = _PartGraph(graph, joint, part)
            with pm.Model(name=str(place)):  # for whatever a term derives, under a name of its own
                single.declare(own, part.spec)
            graph.values |= joint.joint_values(part, own.values)
            held, found = single.inputs(own, part.spec, _counted(graph, joint, name, rows))
            inputs[name] = part.shifted(found, own.values, single.held(own, rows[name].cells), true)
            stored = escape(name) + "_observed" * (escape(name) in model)
            if dependence.errors_of(part.spec):
                given = inputs[name] | {"y": held.y, "weights": held.data.get("weights", 1.0)}
                dependence.observe(stored, part.spec, rows[name].rows, own.values, given)
            elif not joint.is_tied(name):
                single.observe(own, stored, part.spec, held, inputs[name])
            elif part.measured:
                errors = pm.logp(pm.Normal.dist(true[name], held.data["se"]), held.y)
                pm.Potential(f"{stored}_measured", errors * graph.hold(rows[name].seen * 1.0))
            if joint.is_tied(name) and not any(name in names for names in joint.correlated):
                density = _density(part, inputs[name], true[name])
                pm.Potential(stored, density * graph.hold(rows[name].rows.weights))
        for place, link in enumerate(joint.residuals):
            density = _residual_density(graph, joint, link, inputs, true)
            weights = graph.hold(rows[link.outcomes[0]].rows.weights)
            pm.Potential(f"residuals {place + 1}", density * weights)
    return model


def _counted(graph: Graph, joint: Joint, name: str, rows: JointRows) -> Rows:
    """A part's rows. Those without an outcome that nothing reads have no weight."""
    own = rows[name]
    if joint.is_tied(name) or (own.seen.all() and not graph.replaceable):
        return own.rows
    return replace(own.rows, data=own.rows.data | {"weights": own.rows.weights * own.seen})


def _unit(joint: Joint, name: str, rows: JointRows) -> np.float64:
    """In which a sampler moves a part's unknown values."""
    bounded = RANGES[joint.parts[name].spec.family.support] == UNIT
    return np.float64(1 if bounded else rows[name].y.std() or 1)


def log_units(joint: Joint, rows: JointRows) -> float:
    """What the PyMC model's log density lacks, as its flat priors are flat in those units."""
    tied = filter(joint.is_tied, joint.latents)
    return sum(len(joint.unknown[name]) * float(np.log(_unit(joint, name, rows))) for name in tied)


def _true(graph: Graph, joint: Joint, name: str, rows: JointRows) -> Tensor:
    """A part's values on every row. The unknown ones' prior is the part's own density."""
    y, at = rows[name].y, joint.unknown_rows(name, rows)
    if not len(at):
        return pt.as_tensor(graph.hold(y))
    bounds = RANGES[joint.parts[name].spec.family.support]
    location = graph.hold(y[at]) if bounds == REAL else None
    scale = graph.hold(_unit(joint, name, rows))
    prior = univariate("flat").within(bounds, name)
    drawn = graph.declare(joint.latents[name], prior, location, scale)
    return pt.as_tensor(graph.hold(y))[graph.hold(at)].set(drawn)


def _density(part: Part, inputs: dict[str, Tensor], y: Tensor) -> Tensor:
    exact = {"se": pt.zeros_like(inputs["se"])} if part.measured else {}
    given = {**inputs, **exact, "y": y}
    # `log_density` copies its inputs' graphs, and PyMC would not know the variables' copies.
    blanks = {name: value.type() for name, value in given.items()}
    density = part.spec.likelihood.log_density(blanks, portable=True, unknown=("y",))
    return graph_replace(density, {blanks[name]: given[name] for name in given}, strict=False)


def _residual_density(
    graph: Graph, joint: Joint, link: Link, inputs: dict[str, dict], true: dict[str, Tensor]
) -> Tensor:
    """A multivariate normal or t, by forward substitution in the correlations' Cholesky factor."""
    whitened: list[Tensor] = []
    log_scales = 0
    for name, (*before, last) in zip(link.outcomes, link.correlation.declare(graph), strict=True):
        spec = joint.parts[name].spec
        own = {**spec.family.constants, **inputs[name]}
        own |= {slot: each.inverse(own[slot]) for slot, each in spec.likelihood.links.items()}
        z = (true[name] - own[spec.family.main]) / own["sigma"]
        whitened.append((z - sum(a * b for a, b in zip(before, whitened, strict=True))) / last)
        log_scales += pt.log(own["sigma"] * last)
    distance, width = sum(z**2 for z in whitened), link.width
    if "nu" not in own:
        return -(width * np.log(2 * np.pi) + distance) / 2 - log_scales
    nu = pt.as_tensor(own["nu"], dtype="float64")
    constant = pt.gammaln((nu + width) / 2) - pt.gammaln(nu / 2) - width * pt.log(nu * np.pi) / 2
    return constant - log_scales - (nu + width) / 2 * pt.log1p(distance / nu)
