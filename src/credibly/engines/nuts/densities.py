"""A family's density on a tile of rows, as a C function that compiled code calls by its address."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from llvmlite import ir
from numba import carray, cfunc, types
from numba.extending import intrinsic
from pytensor.graph.replace import clone_replace

from credibly.families.likelihood import Likelihood
from credibly.kernels import COMPILING, Tensor
from credibly.resources import waiting

type ByRow = Callable[[Likelihood, dict[str, Tensor]], Tensor]

DOUBLES = types.CPointer(types.double)


@cache
def family_density(
    likelihood: Likelihood, row_values: tuple[str, ...], by_row: ByRow | None = None
) -> Any:
    """(rows, slots, scalars, data, d_scalars) -> the weighted log likelihood of a tile of rows.

    It overwrites the slots with their derivatives, and adds to `d_scalars`. With `by_row` it
    overwrites the first slot with that graph's values times the weights, and returns zero.
    """
    slot_count, scalar_count = len(likelihood.slots), len(likelihood.scalars)
    data_per_row = len(row_values) + 1
    with COMPILING, waiting(f"Compiling the {likelihood.family.name} family"):
        inner = pytensor.function(
            *_graph(likelihood, row_values, by_row), mode="NUMBA", on_unused_input="ignore"
        ).vm.jit_fn

        @cfunc(types.double(types.int64, DOUBLES, DOUBLES, DOUBLES, DOUBLES))
        def density(rows: int, etas: Any, scalars: Any, data: Any, d_scalars: Any) -> float:
            own = carray(etas, (slot_count, rows))
            try:
                total, d_etas, d_own = inner(
                    own, carray(scalars, scalar_count), carray(data, (data_per_row, rows))
                )
            except Exception:
                return -np.inf
            for slot in range(len(d_etas)):
                for row in range(rows):
                    own[slot, row] = d_etas[slot, row]
            for index in range(len(d_own) - 1):
                d_scalars[index] += d_own[index]
            return total.item()

    return density


def _graph(
    likelihood: Likelihood, row_values: tuple[str, ...], by_row: ByRow | None
) -> tuple[list[Tensor], list[Tensor]]:
    """From slots, scalars and data to the total and its derivatives in the first two."""
    etas, scalars, data = pt.matrix(), pt.vector(), pt.matrix()
    slots, own = [pt.vector() for _ in likelihood.slots], [pt.scalar() for _ in likelihood.scalars]
    values = dict(zip(likelihood.slots, slots, strict=True))
    values |= {name: scalar[None] for name, scalar in zip(likelihood.scalars, own, strict=True)}
    values |= {name: data[line] for line, name in enumerate(row_values, 1)}
    if by_row:
        total, found = pt.zeros(()), [by_row(likelihood, values) * data[0]]
    else:
        total = (likelihood.log_density(values) * data[0]).sum()
        found = pt.grad(total, [*slots, *own], disconnected_inputs="ignore")
    outputs = [
        total,
        pt.stack(found[: len(slots)]),
        pt.stack([*found[len(slots) :], np.float64(0)]),
    ]
    sources = {v: etas[k] for k, v in enumerate(slots)} | {v: scalars[k] for k, v in enumerate(own)}
    return [etas, scalars, data], clone_replace(outputs, sources)


@intrinsic
def call(
    typing: Any, address: Any, rows: Any, a: Any, b: Any, c: Any, d: Any
) -> tuple[Any, Callable]:
    """Call the `family_density` at an address, with four arrays' addresses."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        doubles = ir.DoubleType().as_pointer()
        kind = ir.FunctionType(ir.DoubleType(), [ir.IntType(64), *[doubles] * 4])
        arrays = [builder.inttoptr(argument, doubles) for argument in arguments[2:]]
        return builder.call(
            builder.inttoptr(arguments[0], kind.as_pointer()), [arguments[1], *arrays]
        )

    return types.double(types.int64, types.int64, *[types.uint64] * 4), emit
