"""Run an elementwise PyTensor graph on NumPy arrays at once, with no compiler.

PyTensor's own Python linker is not safe across threads, and runs a few common operations one
element at a time. So PyTensor simplifies and stabilises the graph, and ufuncs run it.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Constant, FunctionGraph
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.random.type import RandomGeneratorType

from credibly.kernels import ufuncs
from credibly.kernels.rewrites import Tensor, inline, simplify

type Values = Mapping[str, np.ndarray]
type Builder = Callable[[dict[str, Tensor]], Sequence[Tensor]]

_POOLED = range(2**13, 2**17 + 1)  # elements
COMPILING = threading.RLock()  # PyTensor's rewriting keeps global state


class Kernel:
    """A function of named arrays of one rank, whose graph `build` makes from named tensors.

    The graph is prepared once for each pattern of broadcasting, so what depends only on a draw,
    or only on a row, is computed once for it.
    """

    def __init__(self, build: Builder) -> None:
        self._build = build
        self._prepared: dict[tuple, _Program] = {}

    def __call__(self, arrays: Values, rng: np.random.Generator | None = None) -> list[np.ndarray]:
        inputs = {name: np.asarray(arrays[name], dtype=float) for name in sorted(arrays)}
        pattern = tuple(
            (name, tuple(1 if size == 1 else None for size in array.shape))
            for name, array in inputs.items()
        )
        if pattern not in self._prepared:
            with COMPILING:
                if pattern not in self._prepared:
                    self._prepared[pattern] = self._prepare(pattern)
        with np.errstate(all="ignore"):
            outputs = self._prepared[pattern].run(list(inputs.values()), rng)
        shape = np.broadcast_shapes(*(array.shape for array in inputs.values()))
        return [out if np.shape(out) == shape else np.broadcast_to(out, shape) for out in outputs]

    def _prepare(self, pattern: tuple) -> "_Program":
        inputs = {name: pt.tensor(dtype="float64", shape=shape) for name, shape in pattern}
        outputs = [pt.as_tensor(out) for out in self._build(inputs)]
        others = [
            v
            for v in graph_inputs(outputs)
            if not (isinstance(v, Constant) or v in inputs.values())
        ]
        graph = FunctionGraph([*inputs.values(), *others], outputs, clone=True)
        inline(graph)
        simplify(graph)
        return _Program(graph)


class _Step(NamedTuple):
    node: Any
    function: Callable
    writes: bool  # into an array that it is given as `out`
    pooled: bool
    last_uses: list[Tensor]


class _Pool(threading.local):
    """Memory for a thread's intermediate tiles. Fresh pages cost more than the arithmetic."""

    def __init__(self) -> None:
        self.free: list[np.ndarray] = []


_POOL = _Pool()


class _Program:
    """A graph's nodes in order, each with its NumPy function."""

    def __init__(self, graph: FunctionGraph) -> None:
        self.inputs, self.outputs, nodes = graph.inputs, graph.outputs, graph.toposort()
        self.constants = {v: v.data for v in graph.variables if isinstance(v, Constant)}
        writers = {node: ufuncs.writer(node) for node in nodes}
        last = {v: node for node in nodes for v in node.inputs if v not in graph.outputs}
        self.steps = [
            _Step(
                node,
                writers[node] or ufuncs.performer(node),
                writers[node] is not None,
                # Any other client might keep a view of it.
                getattr(node.outputs[0], "dtype", None) == "float64"
                and all(writers.get(client) for client, _ in graph.clients[node.outputs[0]]),
                [v for v in set(node.inputs) if last.get(v) is node],
            )
            for node in nodes
        ]

    def run(self, arrays: list[np.ndarray], rng: np.random.Generator | None) -> list[np.ndarray]:
        known = self.constants | dict(zip(self.inputs, arrays, strict=False))
        for v in self.inputs[len(arrays) :]:  # generators, and shared variables such as pm.Data
            known[v] = rng if isinstance(v.type, RandomGeneratorType) else v.get_value()
        free, borrowed = _POOL.free, {}
        for node, function, writes, pooled, last_uses in self.steps:
            values, result = [known[v] for v in node.inputs], node.outputs[0]
            if writes:
                joint = np.broadcast(*values)
                if pooled and joint.size in _POOLED:
                    borrowed[result] = free.pop() if free else np.empty(_POOLED[-1])
                    known[result] = borrowed[result][: joint.size].reshape(joint.shape)
                else:
                    known[result] = np.empty(joint.shape, result.dtype)
                function(*values, out=known[result])
            else:
                known.update(zip(node.outputs, function(*values), strict=True))
            for v in last_uses:
                del known[v]
                if v in borrowed:
                    free.append(borrowed.pop(v))
        return [known[v] for v in self.outputs]
