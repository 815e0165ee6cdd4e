"""The specification as a PyMC model. This is the definition that every engine draws from."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from credibly.design import Rows
from credibly.families.likelihood import Likelihood
from credibly.kernels import Tensor, is_drawn, sized
from credibly.priors import Prior
from credibly.spec import ROW, Block, Linear, Shrinkage, Spec, Variable, escape


def build(spec: Spec, rows: Rows) -> pm.Model:
    parameters = spec.parameters
    coords = {v.dims[0]: v.levels for v in parameters.variables if v.levels is not None}
    with pm.Model(coords={**coords, ROW: np.arange(len(rows))}) as model:
        values: dict[str, Tensor] = {}
        for linear in parameters.linears:
            values |= _coefficients(linear)
            for block in linear.blocks:
                values |= _effects(block)
        values |= {name: prior.to_pymc(escape(name)) for name, prior in parameters.scalars.items()}
        if parameters.thresholds:
            variable, prior = parameters.thresholds
            values[variable.name] = _thresholds(variable, prior, parameters.linears[0], values)
        name = escape(spec.design.response.name)
        _observe(name + "_observed" * (name in model), spec, spec.inputs(values, rows), rows)
    return model


def _coefficients(linear: Linear) -> dict[str, Tensor]:
    """A variable for each term. Where the prior is on the centred term, that has its own."""
    shrunk = _shrunk(linear.shrinkage) if linear.shrinkage else {}
    drawn = {
        variable.name: _term(variable, span, linear, shrunk)
        for variable, span in linear.terms.items()
    }
    values = dict(drawn)
    for variable, span in linear.terms.items():
        if drawn[variable.name].name != variable.stored:
            value = drawn[variable.name]
            if linear.centred[span].any():
                centred = linear.coefficients(drawn)
                rows = span.start if variable.levels is None else span
                first = next(iter(linear.terms.values())).start
                value = pt.dot(linear.uncentring[rows, first:], centred)
            values[variable.name] = pm.Deterministic(variable.stored, value, dims=variable.dims)
    return values


def _term(variable: Variable, span: slice, linear: Linear, shrunk: dict[int, Tensor]) -> Tensor:
    suffix = "_centered" * bool(linear.centred[span].any())
    first, *others = priors = linear.priors[span]
    if isinstance(first, Prior) and all(prior == first for prior in others):
        return first.to_pymc(variable.stored + suffix, dims=variable.dims)
    columns = [
        prior.to_pymc(escape(label) + suffix) if isinstance(prior, Prior) else shrunk[column]
        for column, (label, prior) in enumerate(
            zip(variable.labels, priors, strict=True), span.start
        )
    ]
    return columns[0] if variable.levels is None else pt.stack(columns)


def _shrunk(shrinkage: Shrinkage) -> dict[int, Tensor]:
    name, width = escape(shrinkage.name), len(shrinkage.columns)
    overall = shrinkage.hyperpriors[0].to_pymc(name)
    local = shrinkage.hyperpriors[1].to_pymc(f"{name}_local", shape=width)
    scales = shrinkage.scales(pt.concatenate([overall[None], local]))
    slopes = pm.Normal(f"{name}_z", shape=width) * scales
    return {column: slopes[index] for index, column in enumerate(shrinkage.columns)}


def _effects(block: Block) -> dict[str, Tensor]:
    """Group effects, non-centred: r = sd * (correlation root @ z)."""
    sds = [p.to_pymc(escape(name)) for name, p in zip(block.sd_names, block.sd_priors, strict=True)]
    z = [pm.Normal(f"{variable.stored}_z", dims=variable.dims) for variable in block.effects]
    if block.lkj:
        name = escape(f"{block.cor_names[0]}_root")
        root = pm.LKJCorr(name, n=block.shape[1], eta=block.lkj.eta)
        for label, (a, b) in zip(block.cor_names, block.pairs, strict=True):
            pm.Deterministic(escape(label), root[a] @ root[b])
        z = root @ pt.stack(z)
    return {
        variable.name: pm.Deterministic(variable.stored, sds[k] * z[k], dims=variable.dims)
        for k, variable in enumerate(block.effects)
    }


def _thresholds(
    variable: Variable, prior: Prior, linear: Linear, values: dict[str, Tensor]
) -> Tensor:
    centred = prior.to_pymc(
        f"{variable.stored}_centered",
        dims=variable.dims,
        default_transform=pm.distributions.transforms.ordered,
        initval=np.linspace(-1, 1, len(variable.labels)) + (prior.median if prior.proper else 0),
    )
    shift = linear.coefficients(values) @ linear.centring[0, 1:] if linear.terms else 0
    return pm.Deterministic(variable.stored, centred + shift, dims=variable.dims)


def _observe(name: str, spec: Spec, inputs: dict[str, Tensor], rows: Rows) -> None:
    likelihood: Likelihood = spec.likelihood
    inputs = inputs | {key: row[0] for key, row in likelihood.row_values(None, rows.data).items()}
    inputs = {key: pt.as_tensor(value) for key, value in inputs.items()}
    size, weights = pt.as_tensor([len(rows)]), rows.data.get("weights")
    variable = sized(likelihood.distribution(inputs), size)
    if is_drawn(variable) and not (likelihood.censored or likelihood.truncated) and weights is None:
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
