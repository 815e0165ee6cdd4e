"""Random variables in a graph: find them, and give them an element for each row."""

from collections.abc import Mapping
from functools import cache

import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.distributions import SymbolicRandomVariable
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import toposort, walk
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import Shape, Shape_i

from credibly.kernels.rewrites import Tensor, scalar_op


def is_drawn(v: Tensor) -> bool:
    return bool(v.owner) and isinstance(v.owner.op, RandomVariable | SymbolicRandomVariable)


def is_random(output: Tensor) -> bool:
    """Whether it reads a random variable's values, and not just its shape."""

    def read(v: Tensor) -> list[Tensor]:
        if not v.owner or isinstance(v.owner.op, Shape | Shape_i):
            return []
        return v.owner.inputs[isinstance(scalar_op(v), ps.Second) :]

    return any(map(is_drawn, walk([output], read)))


def sized(variable: Tensor, size: Tensor) -> Tensor:
    """Give each element its own draw of the random variables in an expression."""

    @cache
    def rebuilt(v: Tensor) -> Tensor:
        if is_drawn(v):
            return change_dist_size(v, size) if v.ndim <= pt.get_vector_length(size) else v
        inputs = [rebuilt(part) for part in v.owner.inputs] if v.owner else []
        if not v.owner or inputs == list(v.owner.inputs):
            return v
        if isinstance(v.owner.op, DimShuffle) and v.owner.op.is_left_expand_dims:
            return inputs[0]
        return v.owner.op(*inputs, return_list=True)[v.index]

    return rebuilt(variable)


def batched(variable: Tensor, arrays: Mapping[Tensor, Tensor]) -> Tensor:
    """A random variable that was made from single numbers, made again from arrays of them."""
    known = dict(arrays)
    for node in toposort([variable]):
        if is_drawn(node.outputs[0]):
            parameters = vectorize_graph(list(node.op.dist_params(node)), known)
            known[node.default_output()] = (
                node.op.make_node(node.inputs[0], None, *parameters).default_output()
                if isinstance(node.op, RandomVariable)
                else node.op.rebuild_rv(*parameters)
            )
    return vectorize_graph(variable, known)
