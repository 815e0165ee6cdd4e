"""The specification as a PyMC model. This is the definition that every engine draws from.

Its free variables are the ones that a fit reports.
"""

from dataclasses import fields, is_dataclass, replace
from graphlib import TopologicalSorter
from itertools import groupby
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from credibly.design import Rows
from credibly.families.likelihood import Likelihood
from credibly.kernels import Tensor, is_drawn, sized
from credibly.model import ROW, Linear, Parameters, Spec, Variable, dependence, escape
from credibly.model.ordering import Above, Ordering
from credibly.priors import Prior
from credibly.terms.declaring import Graph
from credibly.terms.laws import Independent, Joined, Law, Ordered


def build(spec: Spec, rows: Rows, graph: Graph | None = None) -> pm.Model:
    graph = graph or Graph()
    with pm.Model(coords={ROW: np.arange(len(rows))}, model=None) as model:
        declare(graph, spec)
        name = escape(spec.design.response.name)
        name += "_observed" * (name in model)
        kept, given = inputs(graph, spec, rows)
        if dependence.errors_of(spec):
            given |= {"y": kept.y, "weights": kept.data.get("weights", 1.0)}
            dependence.observe(name, spec, rows, graph.values, given)
        else:
            observe(graph, name, spec, kept, given)
    return model


def declare(graph: Graph, spec: Spec) -> None:
    """Add every parameter to the PyMC model in context."""
    parameters = spec.parameters
    rising = _Rising(graph, parameters.ordering)
    for linear in parameters.linears:
        _coefficients(graph, linear, rising)
        for term in linear.terms:
            term.declare(graph)
    for name, prior in parameters.scalars.items():
        graph.declare(Variable(name), prior)
    if parameters.shares:
        parameters.shares.declare(graph)
    if parameters.thresholds:
        _thresholds(graph, *parameters.thresholds, parameters)


class _Rising:
    """Declares each of a mixture's intercepts above the one before."""

    def __init__(self, graph: Graph, ordering: Ordering | None) -> None:
        self.graph, self.last = graph, None
        self.priors = ordering.intercepts if ordering else {}
        self.constant = -ordering.log_mass / (len(self.priors) - 1) if ordering else 0.0

    def declare(self, variable: Variable, location: Tensor | None) -> None:
        graph, prior = self.graph, self.priors[variable.name]
        law = prior if self.last is None else Above(prior, 1, graph.hold)
        declared = graph.declare(variable, law, location, self.last)
        self.last = declared if location is None else declared - location
        if isinstance(law, Above):
            density = law.density(self.last) + graph.hold(self.constant)
            pm.Potential(f"{declared.name}_prior", density)


def _coefficients(graph: Graph, linear: Linear, rising: _Rising) -> None:
    """A term's prior is on its coefficients plus multiples of those of the terms that contain it.

    So those come first, and give it its location.
    """
    if linear.shrinkage:
        linear.shrinkage.declare(graph)
    terms, columns = linear.fixed, np.arange(len(linear.centring))
    containing = {
        term: [t for t in terms if t != term and linear.centring[span, terms[t]].any()]
        if linear.centred[span].any()
        else []
        for term, span in terms.items()
    }
    for term in TopologicalSorter(containing).static_order():
        span, location = terms[term], None
        if others := containing[term]:
            multiples = linear.centring[span, np.hstack([columns[terms[t]] for t in others])]
            later = pt.concatenate([pt.atleast_1d(graph.values[t.name]) for t in others])
            location = -pt.dot(graph.hold(multiples if term.dims else multiples[0]), later)
        if term.name in rising.priors:
            rising.declare(term, location)
            continue
        prior, scale = _coefficient_prior(graph, linear, columns[span].tolist())
        graph.declare(term, prior, location, scale)


def _coefficient_prior(
    graph: Graph, linear: Linear, columns: list[int]
) -> tuple[Prior | Law, Tensor | None]:
    """The prior of a term's columns, which may differ among them, and its scale if it has one."""
    runs = [(prior, list(run)) for prior, run in groupby(columns, linear.priors.__getitem__)]
    if len(runs) == 1 and isinstance(runs[0][0], Prior):
        return runs[0][0], None
    laws: list[Law] = []
    scales: list[Tensor] = []
    for prior, run in runs:
        if isinstance(prior, Prior):
            laws.append(Independent(prior, len(run), graph.hold))
            scales += [np.float64(1)] * len(run)
        else:
            assert linear.shrinkage
            law, scale = linear.shrinkage.law(graph, run)
            laws.append(law)
            scales += [scale] * len(run)
    return Joined(laws), pt.stack(scales).squeeze()


def _thresholds(graph: Graph, variable: Variable, prior: Prior, parameters: Parameters) -> None:
    """Their prior applies at the predictors' means."""
    law = (Ordered if parameters.rising else Independent)(prior, len(variable.labels), graph.hold)
    shifts = parameters.threshold_shifts(graph.values, graph.hold)
    graph.declare(variable, law, pt.as_tensor(shifts).astype("float64"))


def observe(graph: Graph, name: str, spec: Spec, rows: Rows, given: dict[str, Tensor]) -> None:
    """Add the outcome, from the results of `inputs`."""
    likelihood: Likelihood = spec.likelihood
    size = pt.as_tensor([len(pm.modelcontext(None).coords[ROW] or ())])
    weights = rows.data.get("weights")
    variable = likelihood.distribution(given)
    plain = not (likelihood.censored or likelihood.truncated or graph.replaceable)
    if plain and weights is None and is_drawn(variable):
        pm.modelcontext(None).register_rv(sized(variable, size), name, observed=rows.y, dims=(ROW,))
        return

    def named(parts: tuple) -> dict[str, Any]:
        return dict(zip(given, parts, strict=True))

    def logp(y: Tensor, *parts: Tensor) -> Tensor:
        density = likelihood.log_density({**named(parts), "y": y.astype("float64")}, portable=True)
        return density if weights is None else density * weights

    def dist(*parts: Tensor) -> Tensor:
        return sized(likelihood.distribution(named(parts[:-1])), size)

    def random(*parts: np.ndarray, rng: np.random.Generator, size: tuple) -> np.ndarray:
        spread = tuple(np.broadcast_to(part, size).reshape(1, -1) for part in parts)
        return likelihood.simulate(named(spread), rng).reshape(size).astype(variable.dtype)

    draws = {"random": random, "dtype": variable.dtype} if likelihood.truncated else {"dist": dist}
    pm.CustomDist(name, *given.values(), logp=logp, observed=rows.y, dims=(ROW,), **draws)


def inputs(graph: Graph, spec: Spec, rows: Rows) -> tuple[Rows, dict[str, Tensor]]:
    """The rows as the graph holds them, and all that the likelihood takes but the outcome."""
    kept = held(graph, rows)
    # A linear predictor looks at its offset, to leave out one of zeros.
    bare = {key: replace(own, offset=np.zeros(1)) for key, own in kept.matrices.items()}
    found = spec.inputs(graph.values, replace(kept, matrices=bare))
    for linear in spec.parameters.linears:
        if rows.matrices[linear.key].offset.any():
            found[linear.slot] = found[linear.slot] + kept.matrices[linear.key].offset
    found |= {key: row[0] for key, row in spec.likelihood.row_values(None, kept.data).items()}
    return kept, {key: pt.as_tensor(value) for key, value in found.items()}


def held(graph: Graph, part: Any) -> Any:
    """A record of arrays, with each passed through `graph.hold`."""
    if is_dataclass(part) and not isinstance(part, type):
        return replace(part, **{f.name: held(graph, getattr(part, f.name)) for f in fields(part)})
    if isinstance(part, dict):
        return {key: held(graph, value) for key, value in part.items()}
    if isinstance(part, tuple):
        return getattr(part, "_make", tuple)(held(graph, value) for value in part)
    return graph.hold(part) if isinstance(part, np.ndarray) else part
