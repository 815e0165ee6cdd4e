"""A function that is worked out only for the few elements that need it.

A switch works out both of its branches, so a formula for far tails would slow every row.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.tensor.elemwise import Elemwise

STEP = 6e-6  # the cube root of the rounding error, which is best for a central difference


def rarely(needed: Any, function: Callable, arguments: list[Any], otherwise: Any) -> Any:
    """`function(*arguments)` where `needed`, and elsewhere `otherwise`.

    The function runs on arrays and under Numba. So it may use only NumPy, `special.gammaln` and
    `special.erfcx`. Its derivatives are central differences.
    """
    floats = (pt.as_tensor(argument).astype("float64") for argument in arguments)
    return pt.switch(needed, Elemwise(Rare(function))(needed, *floats), otherwise)


def on_arrays(function: Callable, *arguments: Any) -> Any:
    """A NumPy function that broadcasts, so it does the work that rows share only once."""
    floats = (pt.as_tensor(argument).astype("float64") for argument in arguments)
    return Elemwise(Everywhere(function))(np.array(True), *floats)


class Rare(ps.ScalarOp):
    """A function of all inputs but the first where that is true, and otherwise zero."""

    nin = -1

    def __init__(self, function: Callable) -> None:
        self.function, self.name = function, function.__name__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and other.function is self.function

    def __hash__(self) -> int:
        return hash(self.function)

    def output_types(self, types: Any) -> list:
        return [ps.float64]

    def impl(self, needed: bool, *arguments: float) -> float:
        return self.function(*np.array(arguments)) if needed else 0.0

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list:
        def slope(k: int) -> Any:
            step = STEP * ps.maximum(abs(inputs[k]), 1e-3)
            up, down = (self(*inputs[:k], inputs[k] + h, *inputs[k + 1 :]) for h in (step, -step))
            return cotangents[0] * (up - down) / (2 * step)

        return [inputs[0].zeros_like(dtype="float64"), *map(slope, range(1, len(inputs)))]

    def write(self, needed: np.ndarray, *arguments: np.ndarray, out: np.ndarray) -> None:
        out[...] = 0
        if needed.any():
            where = np.broadcast_to(needed, out.shape).astype(bool)
            out[where] = self.function(*(np.broadcast_to(v, out.shape)[where] for v in arguments))


class Everywhere(Rare):
    def write(self, needed: np.ndarray, *arguments: np.ndarray, out: np.ndarray) -> None:
        if out.size:
            out[...] = self.function(*arguments)
