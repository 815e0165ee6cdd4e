"""Derivatives of an elementwise graph, carried forward from its inputs.

PyTensor's reverse mode multiplies the branch that a switch did not take by zero, which gives NaN
wherever that branch is infinite, as a CDF's often is. Going forward, a switch picks the
derivative as it picks the value. An operation that PyTensor cannot differentiate, or only by a
loop, gets a central difference.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.ops import TypeCastingOp
from pytensor.gradient import DisconnectedType, NullTypeGradError, pushforward
from pytensor.graph import Apply
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.elemwise import DimShuffle, Elemwise

from credibly.kernels.rare import STEP
from credibly.kernels.rewrites import Tensor, scalar_op

_NO_GRADIENT = (NotImplementedError, NullTypeGradError, AttributeError)


def slopes(output: Tensor, inputs: Sequence[Tensor]) -> list[Tensor]:
    """The derivative of each element of `output` in the element of each input that it reads."""
    tangents = {v: {v: pt.constant(np.ones((1,) * v.ndim))} for v in inputs}
    for node in toposort([output], blockers=inputs):
        moved = {k: tangents[v] for k, v in enumerate(node.inputs) if v in tangents}
        for result in node.outputs:
            if moved and getattr(result.type, "dtype", "").startswith("float"):
                found = _carried(result, moved)
                tangents |= {result: found} if found else {}
    return [tangents.get(output, {}).get(v, pt.constant(np.float64(0))) for v in inputs]


def with_slopes(output: Tensor, inputs: Sequence[Tensor]) -> Tensor:
    """The same values, for which `pt.grad` gives `slopes`. Each added term is zero."""
    held, pairs = _Held(), zip(inputs, slopes(output, inputs), strict=True)
    return pt.add(held(output), *((v - held(v)) * held(slope) for v, slope in pairs))


class _Held(TypeCastingOp):
    """The identity, with no derivative. nutpie's rewrites remove PyTensor's own such operation."""

    def make_node(self, x: Tensor) -> Apply:
        return Apply(self, [x], [x.type()])

    def infer_shape(self, node: Any, shapes: Any) -> Any:
        return shapes

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[False]]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Tensor]:
        return [DisconnectedType()()]


def _carried(result: Tensor, moved: dict[int, dict]) -> dict[Tensor, Tensor]:
    """The result's derivatives, given those of its node's inputs by position."""
    node, op = result.owner, result.owner.op
    if isinstance(scalar_op(result), ps.Switch):
        return _picked(node.inputs[0], moved.get(1, {}), moved.get(2, {}))
    if isinstance(scalar_op(result), ps.Maximum | ps.Minimum):
        return _picked(pt.eq(result, node.inputs[0]), moved.get(0, {}), moved.get(1, {}))
    found: dict[Tensor, Tensor] = {}
    for position, tangents in moved.items():
        partial = _partial(result, position) if isinstance(op, Elemwise) else None
        for v, tangent in tangents.items():
            if isinstance(op, DimShuffle):
                term = op(tangent)
            else:
                term = _pushed(result, position, tangent) if partial is None else partial * tangent
            if isinstance(scalar_op(result), ps.Log1mexp):  # log(0) has no derivative to pass on
                term = pt.switch(pt.isneginf(node.inputs[0]), 0, term)
            found[v] = found[v] + term if v in found else term
    return found


def _picked(condition: Tensor, yes: dict, no: dict) -> dict[Tensor, Tensor]:
    return {v: pt.switch(condition, yes.get(v, 0), no.get(v, 0)) for v in yes | no}


def _partial(result: Tensor, position: int) -> Tensor:
    node = result.owner
    dtypes = tuple(v.dtype for v in node.inputs)
    rule = _rule(node.op, dtypes, node.outputs.index(result), position)
    if rule is None:
        return _difference(result, position)
    return vectorize_graph(rule[1], dict(zip(rule[0], node.inputs, strict=True)))


@cache
def _rule(op: Any, dtypes: tuple[str, ...], output: int, position: int) -> tuple | None:
    """PyTensor's own partial derivative of an operation on single numbers, with those inputs."""
    inputs = [pt.scalar(dtype=dtype) for dtype in dtypes]
    result = op(*inputs, return_list=True)[output]
    known = {result: pt.constant(1, dtype=result.dtype)}
    try:
        partial = pt.grad(None, inputs[position], known_grads=known, disconnected_inputs="ignore")
    except _NO_GRADIENT:
        return None
    loops = any(isinstance(scalar_op(v), ps.ScalarLoop) for v in ancestors([partial]))
    return None if loops else (inputs, partial)


def _pushed(result: Tensor, position: int, tangent: Tensor) -> Tensor:
    """The derivative through an operation that is not elementwise, such as a stack or a sum."""
    own = result.owner.inputs[position]
    stand_in = pt.as_tensor(own).copy()  # the same variable may fill another position too
    try:
        return pushforward(
            _with(result, position, stand_in), stand_in, pt.fill(own, tangent), "ignore"
        )
    except _NO_GRADIENT:
        return _difference(result, position) * tangent


def _difference(result: Tensor, position: int) -> Tensor:
    x = result.owner.inputs[position]
    step = STEP * pt.maximum(pt.abs(x), 1e-3)
    return (_with(result, position, x + step) - _with(result, position, x - step)) / (2 * step)


def _with(result: Tensor, position: int, value: Tensor) -> Tensor:
    node = result.owner
    inputs = [value if k == position else v for k, v in enumerate(node.inputs)]
    return node.op(*inputs, return_list=True)[node.outputs.index(result)]
