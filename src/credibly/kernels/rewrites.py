"""Rewrites that make PyMC's graphs elementwise and cheaper."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pymc.pytensorf import rewrite_pregrad
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.compile.rewriting import inline_ofg_node
from pytensor.graph import Constant, FunctionGraph, node_rewriter
from pytensor.graph.replace import clone_replace
from pytensor.graph.rewriting.basic import in2out
from pytensor.tensor.basic import MakeVector, ScalarFromTensor
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import All

type Tensor = Any

_PYTENSORS = Mode("py", "fast_run").excluding("fusion", "inplace", "BlasOpt", "cxx_only").optimizer


def scalar_op(v: Tensor) -> Any:
    """The elementwise operation that makes `v`, or None."""
    return v.owner.op.scalar_op if v.owner and isinstance(v.owner.op, Elemwise) else None


def inline(graph: FunctionGraph, but: type | tuple[type, ...] = ()) -> None:
    """Write out the operations that are themselves graphs, as most of PyMC's are."""

    def nested(node: Any) -> bool:
        return isinstance(node.op, OpFromGraph) and not isinstance(node.op, but)

    while nodes := list(filter(nested, graph.toposort())):
        for node in nodes:
            pairs = zip(node.outputs, inline_ofg_node(node), strict=True)
            graph.replace_all(list(pairs), import_missing=True)


def stabilised(output: Tensor) -> Tensor:
    """The graph in the forms whose derivatives are exact far in the tails."""
    graph = FunctionGraph(None, [rewrite_pregrad(output)], clone=True, copy_inputs=False)
    inline(graph)
    return graph.outputs[0]


def simplify(graph: FunctionGraph) -> None:
    """Stabilise and shorten a graph, and leave it as plain operations."""
    in2out(_absolute).rewrite(graph)
    _PYTENSORS.rewrite(graph)
    in2out(_choose_first).rewrite(graph)


@node_rewriter([pt.switch])
def _absolute(graph: FunctionGraph, node: Any) -> list[Tensor] | None:
    """switch(z < 0, -z, z) = |z| = |-z|, so that a normal's two tails share their erfcx."""
    condition, negative, z = node.inputs
    if not (isinstance(scalar_op(condition), ps.LT) and _negated(negative) is z):
        return None
    if condition.owner.inputs[0] is not z or not equals(condition.owner.inputs[1], 0):
        return None
    return [pt.abs(z if _negated(z) is None else _negated(z))]


def _negated(v: Tensor) -> Tensor | None:
    return v.owner.inputs[0] if isinstance(scalar_op(v), ps.Neg) else None


@node_rewriter([pt.switch])
def _choose_first(graph: FunctionGraph, node: Any) -> list[Tensor] | None:
    """switch(c, f(a), f(b)) = f(switch(c, a, b)), which calls f once."""

    def chosen(yes: Tensor, no: Tensor) -> Tensor | None:
        if any(v.dtype != "float64" or len(graph.clients[v]) > 1 for v in (yes, no)):
            return None
        if scalar_op(yes) is None or scalar_op(yes) != scalar_op(no) or len(yes.owner.inputs) > 1:
            return None
        a, b = yes.owner.inputs[0], no.owner.inputs[0]
        for sign, first, second in ((-1.0, a, b), (1.0, b, a)):
            if _negated(first) is second:
                return yes.owner.op(second * pt.switch(condition, sign, -sign))
        inner = chosen(a, b)
        return yes.owner.op(pt.switch(condition, a, b) if inner is None else inner)

    condition, result = node.inputs[0], node.outputs[0]
    found = chosen(*node.inputs[1:])
    return [found] if found is not None and found.type == result.type else None


def checked_by_element(density: Tensor) -> Tensor:
    """Give minus infinity where parameters are invalid.

    PyMC would give minus infinity to the whole array.
    """
    graph = FunctionGraph(None, [density], clone=True, copy_inputs=False)
    inline(graph)
    for rewrite in (_check_elements, _log_of_product):
        in2out(rewrite, ignore_newtrees=True).rewrite(graph)
    return clone_replace(graph.outputs)[0]


@node_rewriter([CheckParameterValue])
def _check_elements(graph: FunctionGraph, node: Any) -> list[Tensor]:
    value, *checks = node.inputs
    valid = [
        _by_element(condition, value.ndim)
        for check in checks
        for condition in map(_cheaper, _conditions(check))
        if condition is not None
    ]
    if not valid:
        return [value]
    valid.sort(key=lambda condition: condition.broadcastable.count(False))
    return [pt.switch(reduce(pt.and_, valid), value, -np.inf).astype(value.dtype)]


def _by_element(condition: Tensor, rank: int) -> Tensor:
    """Require a condition of all components. Their number is fixed, as the rows' never is."""
    condition = condition.all(axis=list(range(rank, condition.ndim)))
    fixed = [k for k, size in enumerate(condition.type.shape) if size not in (1, None)]
    return condition.all(axis=fixed, keepdims=True)


def _conditions(check: Tensor) -> Iterator[Tensor]:
    """The elementwise conditions under PyMC's `all([all(a), all(b)])`."""
    op = check.owner and check.owner.op
    if isinstance(op, ScalarFromTensor | MakeVector) or (isinstance(op, All) and check.ndim == 0):
        for part in check.owner.inputs:
            yield from _conditions(part)
    else:
        yield pt.as_tensor(check)


def _cheaper(condition: Tensor) -> Tensor | None:
    """The condition without what a link already ensures; None if that is all of it."""
    op = scalar_op(condition)
    if not isinstance(op, ps.GT | ps.GE | ps.LT | ps.LE):
        return condition
    small, large = condition.owner.inputs[:: 1 if isinstance(op, ps.LT | ps.LE) else -1]
    if equals(large, 1) and isinstance(scalar_op(small), ps.Sigmoid):
        return None
    if not equals(small, 0) or not any(_positive(v) for v, _ in factors(large)):
        return condition
    rest = [(v, power) for v, power in factors(large) if not _positive(v)]
    if not rest:
        return None
    return product(rest) > 0 if isinstance(op, ps.LT | ps.GT) else product(rest) >= 0


def equals(v: Tensor, number: float) -> bool:
    while v.owner and isinstance(v.owner.op, DimShuffle):
        v = v.owner.inputs[0]
    return isinstance(v, Constant) and bool(np.all(v.data == number))


def _positive(v: Tensor) -> bool:
    op = scalar_op(v)
    if isinstance(op, ps.Sub) and equals(v.owner.inputs[0], 1):
        return isinstance(scalar_op(v.owner.inputs[1]), ps.Sigmoid)
    return isinstance(op, ps.Exp | ps.Sigmoid)


def factors(v: Tensor, power: int = 1) -> list[tuple[Tensor, int]]:
    """A product's factors, each with the power 1 or -1."""
    if isinstance(scalar_op(v), ps.Neg):
        return [(pt.constant(np.float64(-1)), 1), *factors(v.owner.inputs[0], power)]
    signs = {ps.Mul: [1] * 32, ps.TrueDiv: [1, -1], ps.Reciprocal: [-1]}.get(type(scalar_op(v)))
    if signs is None:
        return [(v, power)]
    pairs = zip(v.owner.inputs, signs, strict=False)
    return [factor for part, sign in pairs for factor in factors(part, power * sign)]


def product(parts: list[tuple[Tensor, int]]) -> Tensor:
    start = pt.constant(np.float64(1))
    return reduce(lambda total, f: total * f[0] if f[1] > 0 else total / f[0], parts, start)


@node_rewriter([pt.log])
def _log_of_product(graph: FunctionGraph, node: Any) -> list[Tensor] | None:
    """log(a exp(b)) = log(a) + b, which undoes a log link inside a rate or a scale."""
    parts = factors(node.inputs[0])
    rest = [(v, power) for v, power in parts if not isinstance(scalar_op(v), ps.Exp)]
    logs = [power * v.owner.inputs[0] for v, power in parts if (v, power) not in rest]
    if not logs:
        return None
    return [sum(logs, pt.log(product(rest))).astype(node.outputs[0].dtype)]
