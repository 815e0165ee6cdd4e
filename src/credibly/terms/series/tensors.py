"""The filter inside a PyMC model."""

from collections.abc import Callable
from typing import Any

import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch import numba_funcify
from pytensor.link.numba.dispatch.basic import numba_njit

from credibly.kernels import Tensor
from credibly.terms.series import recursions
from credibly.terms.series.filter import Form, Timeline


class _Compiled(Op):
    """A function of `recursions` that takes a timeline and some vectors, and gives two vectors."""

    __props__ = ("form", "feedback")
    function: Callable

    def __init__(self, form: Form, feedback: bool) -> None:
        self.form, self.feedback = form, float(feedback)

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, [*map(pt.as_tensor, inputs)], [pt.dvector(), pt.dvector()])

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        outputs[0][0], outputs[1][0] = self.function(tuple(self.form), self.feedback, *inputs)


@numba_funcify.register(_Compiled)
def _for_numba(op: _Compiled, **context: Any) -> Any:
    function, form, feedback = op.function, tuple(op.form), op.feedback
    return numba_njit(lambda *inputs: function(form, feedback, *inputs))


class _Gradient(_Compiled):
    function = staticmethod(recursions.gradient_of_earlier)


class _Earlier(_Compiled):
    function = staticmethod(recursions.earlier)

    def infer_shape(self, *arguments: Any) -> list:
        return [arguments[-1][-1]] * 2

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False] * 2] * len(Timeline._fields) + [[True] * 2] * 2

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Tensor]:
        given = (
            pt.zeros_like(inputs[-1]) if isinstance(own.type, DisconnectedType) else own
            for own in cotangents
        )
        gradients = _Gradient(self.form, bool(self.feedback))(*inputs, *given)
        return [*(DisconnectedType()() for _ in Timeline._fields), *gradients]


def earlier(
    form: Form, timeline: Timeline, coefficients: Tensor, x: Tensor, feedback: bool
) -> list[Tensor]:
    """Each time's mean and sd given the earlier ones: from values, or else standard normals."""
    return list(_Earlier(form, feedback)(*timeline, coefficients, x))
