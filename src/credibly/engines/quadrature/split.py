"""A row's log density in two parts: what the linear predictors move, and the rest.

Only the first is needed at each node. For counts, the rest holds the costly log-gamma terms.
"""

from collections.abc import Callable, Mapping
from functools import cache

import numpy as np
import pandas as pd
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph import Constant
from pytensor.graph.traversal import ancestors

from credibly.families.likelihood import Likelihood
from credibly.inference.problem import Problem
from credibly.kernels import Kernel, Tensor
from credibly.kernels.loops import fused
from credibly.kernels.rewrites import scalar_op
from credibly.resources import slices

_SIGNS = {ps.Add: lambda count: [1] * count, ps.Sub: lambda _: [1, -1], ps.Neg: lambda _: [-1]}


def parts(likelihood: Likelihood, values: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
    density = likelihood.log_density(values, portable=True, slopes=False)
    return _split(density, {values[slot] for slot in likelihood.slots})


def _split(v: Tensor, slots: set[Tensor]) -> tuple[Tensor, Tensor]:
    zero, op = pt.constant(np.zeros((1,) * v.ndim)), scalar_op(v)
    if slots.isdisjoint(ancestors([v])):
        return zero, v
    if v.owner and isinstance(v.owner.op, TypeCastingOp):
        return _split(v.owner.inputs[0], slots)
    if type(op) in _SIGNS:
        signs, each = _SIGNS[type(op)](len(v.owner.inputs)), v.owner.inputs
        signed = [
            [sign * part for part in _split(own, slots)]
            for sign, own in zip(signs, each, strict=True)
        ]
        moving, rest = zip(*signed, strict=True)
        return pt.add(*moving), pt.add(*rest)
    if isinstance(op, ps.Switch):
        condition, *branches = v.owner.inputs
        yes, no = (_split(own, slots) for own in branches)
        if slots.isdisjoint(ancestors([condition])):
            return pt.switch(condition, yes[0], no[0]), pt.switch(condition, yes[1], no[1])
        if _is_impossible(branches[0]):  # so it does not matter what is added to that
            return pt.switch(condition, -np.inf, no[0]), no[1]
        if _is_impossible(branches[1]):
            return pt.switch(condition, yes[0], -np.inf), yes[1]
    return v, zero


def _is_impossible(v: Tensor) -> bool:
    return isinstance(v, Constant) and bool(np.isneginf(v.data).all())


def moving(likelihood: Likelihood, values: Mapping[str, Tensor]) -> Tensor:
    """The first part, written for Numba."""
    part = parts(likelihood, values)[0]
    return part if (loop := fused(part, [], partly=True)) is None else loop


@cache
def _rest_kernel(likelihood: Likelihood) -> Kernel:
    return Kernel(lambda values: [parts(likelihood, values)[1]])


def rest(problem: Problem) -> Callable[[np.ndarray], np.ndarray]:
    """A function from (draws, parameters) values to the rows' total of the second part."""
    likelihood, span = problem.spec.likelihood, problem.spec.parameters.scalar_span
    lines = [own[0] for own in problem.row_values.values()]
    weights = pd.Series(problem.weights).groupby(lines, dropna=False, sort=False).sum()
    rows = {
        k: weights.index.get_level_values(n).to_numpy(float)[None]
        for n, k in enumerate(problem.row_values)
    }
    rows |= dict.fromkeys(likelihood.slots, np.zeros((1, 1)))

    def total(top_level: np.ndarray) -> np.ndarray:
        scalars = dict(zip(likelihood.scalars, top_level[:, span].T[..., None], strict=True))
        found = _rest_kernel(likelihood)(rows | scalars)[0] @ weights.to_numpy()
        return np.broadcast_to(found, len(top_level))

    return lambda top_level: np.concatenate(
        [total(top_level[part]) for part in slices(len(top_level), len(weights))]
    )
