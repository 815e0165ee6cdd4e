"""A density and its derivatives as one Numba loop over rows.

PyTensor's own loops call a function for each row, which LLVM does not inline and so cannot turn
into vector instructions. Here the whole elementwise graph is written out in the loop's body.
"""

from collections.abc import Callable, Sequence
from hashlib import sha256
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from numba import njit
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply, Constant, FunctionGraph, Op
from pytensor.graph.traversal import ancestors, toposort, walk
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.dispatch.basic import (
    numba_funcify_and_cache_key,
    register_funcify_and_cache_key,
)
from pytensor.tensor.elemwise import Elemwise

from credibly.kernels import vectorised
from credibly.kernels.rare import Rare
from credibly.kernels.rewrites import Tensor, scalar_op, simplify
from credibly.kernels.slopes import slopes
from credibly.kernels.ufuncs import ERFCX

_JOINED = {
    ps.Add: "+", ps.Sub: "-", ps.Mul: "*", ps.TrueDiv: "/", ps.AND: "&", ps.OR: "|",
    ps.LT: "<", ps.LE: "<=", ps.GT: ">", ps.GE: ">=", ps.EQ: "==", ps.NEQ: "!=",
}  # fmt: skip
_WRITTEN = {
    ps.Switch: "{1} if {0} else {2}", ps.Neg: "-{0}", ps.Sqr: "{0} * {0}", ps.Cast: "{0}",
    ps.Reciprocal: "1.0 / {0}", ps.Abs: "abs({0})", ps.Sqrt: "np.sqrt({0})", ps.Second: "{1}",
    ps.Maximum: "{0} if ({0} > {1}) | ({0} != {0}) else {1}", ps.Floor: "np.floor({0})",
    ps.Minimum: "{0} if ({0} < {1}) | ({0} != {0}) else {1}", ps.Ceil: "np.ceil({0})",
    ps.Clip: "{1} if {0} < {1} else {2} if {0} > {2} else {0}",
}  # fmt: skip
_CALLED = {
    ps.Exp: vectorised.exp, ps.Expm1: vectorised.expm1, ps.Log: vectorised.log,
    ps.Log1p: vectorised.log1p, ps.Log1mexp: vectorised.log1mexp, ps.Sigmoid: vectorised.sigmoid,
    ps.Softplus: vectorised.softplus, ps.GammaLn: vectorised.gammaln, ps.Psi: vectorised.psi,
    ps.Erfcx: vectorised.erfcx,
}  # fmt: skip
# For the cache on disk, which does not notice a change in what the loop calls.
_VERSION = sha256(Path(vectorised.__file__).read_bytes() + repr(ERFCX).encode()).hexdigest()


def fused(density: Tensor, free: Sequence[Tensor], partly: bool) -> Tensor | None:
    """The vector `density` from a `Loop`, or None if it is not elementwise in `free`.

    With `partly`, the loop may begin after look-ups, which PyTensor then differentiates.
    """
    region = walk([density], lambda v: v.owner.inputs if scalar_op(v) else [])
    edge = [v for v in region if not (scalar_op(v) or isinstance(v, Constant))]
    moving = [k for k, v in enumerate(edge) if set(free) & set(ancestors([v]))]
    if density.broadcastable != (False,) or not (partly or all(edge[k] in free for k in moving)):
        return None
    single = {v: pt.scalar(dtype=v.dtype) for v in edge}
    for node in toposort([density], blockers=edge):
        if any(isinstance(v, Constant) and v.data.size != 1 for v in node.inputs):
            return None
        inputs = [single[v] if v in single else pt.constant(v.data.flat[0]) for v in node.inputs]
        single.update(zip(node.outputs, node.op(*inputs, return_list=True), strict=True))
    moving = [k for k in moving if edge[k].dtype.startswith("float")]
    outputs = [single[density], *slopes(single[density], [single[edge[k]] for k in moving])]
    body = FunctionGraph([single[v] for v in edge], outputs, clone=True)
    simplify(body)
    if not all(isinstance(n.op, Elemwise) and len(n.outputs) == 1 for n in body.apply_nodes):
        return None
    return Loop(body, moving)(*edge, return_list=True)[0]


class Loop(Op):
    """For each row, a graph of single numbers: a value, then its derivative in `moving` inputs."""

    def __init__(self, body: FunctionGraph, moving: list[int]) -> None:
        self.body, self.moving = body, moving

    def make_node(self, *inputs: Tensor) -> Apply:
        return Apply(self, list(inputs), [pt.dvector() for _ in self.body.outputs])

    def perform(self, node: Any, inputs: Any, output_storage: Any) -> None:
        for cell, result in zip(output_storage, _compiled(self, node)[0](*inputs), strict=True):
            cell[0] = result

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[k in self.moving] + [False] * len(self.moving) for k in range(len(node.inputs))]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Tensor]:
        found = [DisconnectedType()() for _ in inputs]
        for k, slope in zip(self.moving, outputs[1:], strict=True):
            each = cotangents[0] * slope
            found[k] = each.sum(keepdims=True) if inputs[k].broadcastable[0] else each
        return found


@register_funcify_and_cache_key(Loop)
def _compiled(op: Loop, node: Any, **_: object) -> tuple[Callable, str | None]:
    """Write the loop. What is the same for every row goes before it."""
    names = {v: f"v{k}" for k, v in enumerate(op.body.inputs)}
    by_row = [v for v, x in zip(names, node.inputs, strict=True) if not x.broadcastable[0]]
    results = [f"out{k}" for k in range(len(node.outputs))]
    head = f"def loop({', '.join(f'{name}s' for name in names.values())}):"
    before = [f"rows = len({names[by_row[0]]}s)", *(f"{out} = np.empty(rows)" for out in results)]
    before += [f"{names[v]}c = np.ascontiguousarray({names[v]}s)" for v in by_row]
    before += [f"{name} = {name}s[0]" for v, name in names.items() if v not in by_row]
    inside = [f"{names[v]} = {names[v]}c[row]" for v in by_row]
    scope: dict[str, Any] = {"np": np, "inf": np.inf, "nan": np.nan}
    keys: list[str | None] = [_VERSION]

    def name(v: Tensor) -> str:
        return f"({v.data.item()!r})" if isinstance(v, Constant) else names[v]

    for step in toposort(op.body.outputs):
        result = step.outputs[0]
        text = _expression(step, [name(v) for v in step.inputs], scope, keys)
        names[result], varies = f"v{len(names)}", any(v in by_row for v in step.inputs)
        by_row += [result] * varies
        (inside if varies else before).append(f"{names[result]} = {text}")
    inside += [f"{out}[row] = {name(v)}" for out, v in zip(results, op.body.outputs, strict=True)]
    lines = [*before, "for row in range(rows):", *(f"    {line}" for line in inside)]
    source = "\n    ".join([head, *lines, f"return {', '.join(results)}"])
    loop = compile_numba_function_src(source, "loop", scope)
    key = None if None in keys else sha256(f"{source}{keys}".encode()).hexdigest()
    return njit(loop, fastmath={"contract"}, error_model="numpy"), key


@register_funcify_and_cache_key(Rare)
def _compiled_rare(op: Rare, node: Any, **_: object) -> tuple[Callable, str]:
    code, scope = op.function.__code__, op.function.__globals__ | {"special": vectorised}
    function = njit(FunctionType(code, scope), error_model="numpy")
    names = ", ".join(f"v{k}" for k in range(code.co_argcount))
    source = f"def rare(needed, {names}): return function({names}) if needed else 0.0"
    rare = compile_numba_function_src(source, "rare", {"function": function})
    key = sha256(Path(code.co_filename).read_bytes() + f"{op.name}{_VERSION}".encode())
    return njit(rare), key.hexdigest()


def _expression(step: Any, arguments: list[str], scope: dict, keys: list) -> str:
    """One operation as Python. A function that it calls is added to `scope`, and to `keys`."""
    op, dtype = step.op.scalar_op, step.outputs[0].dtype
    if type(op) in _JOINED:
        text = f" {_JOINED[type(op)]} ".join(arguments)
    elif type(op) in _WRITTEN:
        text = _WRITTEN[type(op)].format(*arguments)
    else:
        function, called = _CALLED.get(type(op)), f"f{len(scope)}"
        if function is None:
            node = op.make_node(*(ps.get_scalar_type(v.dtype)() for v in step.inputs))
            function, key = numba_funcify_and_cache_key(op, node=node)
        else:
            key, arguments = function.__name__, [f"np.float64({arguments[0]})"]
        scope[called] = function
        keys.append(key)
        text = f"{called}({', '.join(arguments)})"
    return f"np.{'bool_' if dtype == 'bool' else dtype}({text})"
