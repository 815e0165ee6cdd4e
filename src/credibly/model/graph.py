"""The specification as a PyMC model. This is the definition that every engine draws from.

Its free variables are the ones that a fit reports. Each kind of term has one function here, which
declares them to a `Scope`.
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
from credibly.model import ROW, Block, Linear, Shrinkage, Spec, Variable, escape
from credibly.priors import Prior, univariate
from credibly.terms.declaring import Independent, Joined, Law, Ordered, ScaleMixture, Scope


def build(spec: Spec, rows: Rows, scope: Scope | None = None) -> pm.Model:
    parameters, scope = spec.parameters, scope or Scope()
    with pm.Model(coords={ROW: np.arange(len(rows))}, model=None) as model:
        for linear in parameters.linears:
            _coefficients(scope, linear)
            for block in linear.blocks:
                (_smooth if block.kind == "smooth" else _group_effects)(scope, block)
        for name, prior in parameters.scalars.items():
            scope.declare(Variable(name), prior)
        if parameters.thresholds:
            _thresholds(scope, *parameters.thresholds, parameters.linears[0])
        name = escape(spec.design.response.name)
        _observe(scope, name + "_observed" * (name in model), spec, rows)
    return model


def _coefficients(scope: Scope, linear: Linear) -> None:
    """A term's prior is on its coefficients plus multiples of those of the terms that contain it.

    So those come first, and give it its location.
    """
    if shrinkage := linear.shrinkage:
        scope.declare(Variable(shrinkage.name), shrinkage.hyperpriors[0])
    terms, columns = linear.terms, np.arange(len(linear.centring))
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
            later = pt.concatenate([pt.atleast_1d(scope.values[t.name]) for t in others])
            location = -pt.dot(scope.hold(multiples if term.dims else multiples[0]), later)
        prior, scale = _coefficient_prior(scope, linear, columns[span].tolist())
        scope.declare(term, prior, location, scale)


def _coefficient_prior(
    scope: Scope, linear: Linear, columns: list[int]
) -> tuple[Prior | Law, Tensor | None]:
    """The prior of a term's columns, which may differ among them, and its scale if it has one."""
    runs = [(prior, list(run)) for prior, run in groupby(columns, linear.priors.__getitem__)]
    if len(runs) == 1 and isinstance(runs[0][0], Prior):
        return runs[0][0], None
    laws: list[Law] = []
    scales: list[Tensor] = []
    for prior, run in runs:
        if isinstance(prior, Prior):
            laws.append(Independent(prior, len(run), scope.hold))
            scales += [np.float64(1)] * len(run)
        else:
            assert linear.shrinkage
            laws.append(_horseshoe(scope, linear.shrinkage, run))
            scales += [scope.values[linear.shrinkage.name]] * len(run)
    return Joined(laws), pt.stack(scales).squeeze()


def _horseshoe(scope: Scope, shrinkage: Shrinkage, columns: list[int]) -> Law:
    """The law of some of the shrunk columns. Its scale is the global one."""
    own = replace(shrinkage, units=shrinkage.units[[shrinkage.columns.index(c) for c in columns]])

    def sd(raw: Tensor) -> Tensor:
        return own.scales(pt.concatenate([pt.ones_like(raw[..., :1]), raw], axis=-1))

    return ScaleMixture(Independent(shrinkage.hyperpriors[1], len(columns), scope.hold), sd)


def _smooth(scope: Scope, block: Block) -> None:
    sd = scope.declare(Variable(block.sd_names[0]), block.sd_priors[0])
    scope.declare(block.effects[0], univariate("normal(0, 1)"), scale=sd)


def _group_effects(scope: Scope, block: Block) -> None:
    """r = sd * (root @ z), so each effect is normal given those before it."""
    sds = [*map(scope.declare, map(Variable, block.sd_names), block.sd_priors)]
    below, diagonal = _correlations(scope, block)
    z: list[Tensor] = []
    for effect, sd, row, last in zip(block.effects, sds, below, diagonal, strict=True):
        location = sd * sum(entry * z[column] for column, entry in enumerate(row))
        drawn = scope.declare(effect, univariate("normal(0, 1)"), location, sd * last)
        z.append((drawn - location) / (sd * last))


def _correlations(scope: Scope, block: Block) -> tuple[list[list[Tensor]], list[Tensor]]:
    """Their Cholesky factor: each row's entries before the diagonal, and the diagonal.

    Given the correlations before it, each is linear in its partial correlation, whose prior on
    (0, 1) is among the block's hyperpriors.
    """
    width = block.shape[1]
    below: list[list[Tensor]] = [[] for _ in range(width)]
    left: list[Tensor] = [np.float64(1)] * width  # the length of the rest of each row
    partials = block.hyperpriors[len(block.sd_priors) :]
    for name, (a, b), prior in zip(block.cor_names, block.pairs, partials, strict=True):
        implied = sum(x * y for x, y in zip(below[a], below[b], strict=True))
        reach = left[a] * left[b]
        partial = (
            scope.declare(Variable(name), prior, implied - reach, 2 * reach) - implied
        ) / reach
        below[b].append(partial * left[b])
        left[b] = left[b] * pt.sqrt(1 - partial**2)
    return below, left


def _thresholds(scope: Scope, variable: Variable, prior: Prior, linear: Linear) -> None:
    """Their prior applies at the predictors' means."""
    means = linear.centring[0, 1:]
    location = linear.coefficients(scope.values) @ scope.hold(means) if linear.terms else None
    scope.declare(variable, Ordered(prior, len(variable.labels), scope.hold), location)


def _observe(scope: Scope, name: str, spec: Spec, rows: Rows) -> None:
    likelihood: Likelihood = spec.likelihood
    size = pt.as_tensor([len(rows)])
    rows, inputs = _inputs(scope, spec, rows)
    weights = rows.data.get("weights")
    variable = sized(likelihood.distribution(inputs), size)
    plain = not (likelihood.censored or likelihood.truncated or scope.replaceable)
    if plain and weights is None and is_drawn(variable):
        pm.modelcontext(None).register_rv(variable, name, observed=rows.y, dims=(ROW,))
        return

    def named(parts: tuple) -> dict[str, Any]:
        return dict(zip(inputs, parts, strict=True))

    def logp(y: Tensor, *parts: Tensor) -> Tensor:
        density = likelihood.log_density({**named(parts), "y": y.astype("float64")}, portable=True)
        return density if weights is None else density * weights

    def dist(*parts: Tensor) -> Tensor:
        return sized(likelihood.distribution(named(parts[:-1])), size)

    def random(*parts: np.ndarray, rng: np.random.Generator, size: tuple) -> np.ndarray:
        spread = tuple(np.broadcast_to(part, size).reshape(1, -1) for part in parts)
        return likelihood.simulate(named(spread), rng).reshape(size).astype(variable.dtype)

    draws = {"random": random, "dtype": variable.dtype} if likelihood.truncated else {"dist": dist}
    pm.CustomDist(name, *inputs.values(), logp=logp, observed=rows.y, dims=(ROW,), **draws)


def _inputs(scope: Scope, spec: Spec, rows: Rows) -> tuple[Rows, dict[str, Tensor]]:
    """The rows as the graph holds them, and all that the likelihood takes but the outcome."""
    held = _held(scope, rows)
    # A linear predictor looks at its offset, to leave out one of zeros.
    bare = {key: replace(own, offset=np.zeros(1)) for key, own in held.matrices.items()}
    inputs = spec.inputs(scope.values, replace(held, matrices=bare))
    for linear in spec.parameters.linears:
        if rows.matrices[linear.key].offset.any():
            inputs[linear.slot] = inputs[linear.slot] + held.matrices[linear.key].offset
    inputs |= {key: row[0] for key, row in spec.likelihood.row_values(None, held.data).items()}
    return held, {key: pt.as_tensor(value) for key, value in inputs.items()}


def _held(scope: Scope, part: Any) -> Any:
    """A record of arrays, with each passed through `scope.hold`."""
    if is_dataclass(part) and not isinstance(part, type):
        return replace(part, **{f.name: _held(scope, getattr(part, f.name)) for f in fields(part)})
    if isinstance(part, dict):
        return {key: _held(scope, value) for key, value in part.items()}
    if isinstance(part, tuple):
        return tuple(_held(scope, value) for value in part)
    return scope.hold(part) if isinstance(part, np.ndarray) else part
