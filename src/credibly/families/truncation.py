"""Draw from a truncated distribution, however little of its mass is left."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.truncated import TruncatedRV
from pytensor.graph import FunctionGraph
from pytensor.tensor.random.op import RandomVariable

from credibly.families.density import Density
from credibly.families.family import Family
from credibly.kernels import Kernel, Tensor, Values
from credibly.kernels.rewrites import inline

_INVERSION = 150  # draws that take as long as inverting the CDF once
_CANDIDATES = 2**18  # that are drawn together


def draw_within(
    draw: Callable[[Values], np.ndarray],
    logcdf: Callable[[Values], np.ndarray],
    values: Values,
    rng: np.random.Generator,
    discrete: bool,
) -> np.ndarray:
    """Draw again where a draw falls outside `lb` and `ub`, then invert the CDF for what is left.

    `draw` ignores the bounds and `logcdf` honours them. Both ways are exact.
    """
    drawn = np.array(draw(values), dtype=float, order="C")
    pending, tries = np.flatnonzero(_outside(drawn, values)), 2
    places = np.divmod(pending, drawn.shape[1])
    own = {name: np.broadcast_to(v, drawn.shape)[places][None] for name, v in values.items()}
    while len(pending):
        again = draw({name: np.broadcast_to(v, (tries, len(pending))) for name, v in own.items()})
        inside = ~_outside(again, own)
        found = inside.any(axis=0)
        drawn.flat[pending] = again[inside.argmax(axis=0), np.arange(len(pending))]
        pending, own = pending[~found], {k: v.compress(~found, axis=1) for k, v in own.items()}
        if len(pending) and again.size > _INVERSION * (found.sum() + 1):
            drawn.flat[pending] = _quantile(logcdf, own, rng.random((1, len(pending))), discrete)
            break
        tries *= 2 if tries * len(pending) < _CANDIDATES else 1
    return drawn


def _outside(y: np.ndarray, values: Values) -> np.ndarray:
    return (y < values.get("lb", -np.inf)) | (y > values.get("ub", np.inf))


def _quantile(
    logcdf: Callable[[Values], np.ndarray], values: Values, share: np.ndarray, discrete: bool
) -> np.ndarray:
    """The least y whose CDF reaches `share`, by bisection on the possible outcomes' ranks."""
    largest = 2.0**53 if discrete else 1e150
    lower, upper = (
        np.clip(values.get(name, end), -largest, largest) + np.zeros_like(share)
        for name, end in [("lb", -np.inf), ("ub", np.inf)]
    )
    if discrete:
        low, high = np.ceil(lower).astype(np.int64) - 1, np.floor(upper).astype(np.int64)
    else:
        low, high = _ranks(lower.view(np.int64)) - 1, _ranks(upper.view(np.int64))

    def outcome(rank: np.ndarray) -> np.ndarray:
        return rank.astype(float) if discrete else _ranks(rank).view(float)

    reach = 1
    while (low + 1 < high).any():
        middle = (low >> 1) + (high >> 1) + ((low | high) & 1)  # rounded up, without overflow
        if discrete:  # a count lies near its bound or zero, and its CDF may cost more further out
            middle, reach = np.minimum(middle, np.maximum(low, 0) + reach), min(2 * reach, 2**53)
        found = logcdf({**values, "y": outcome(middle)})
        # Where even the kept mass underflows, it all lies at the bound.
        reached = np.where(np.isnan(found), lower > -largest, found >= np.log(share))
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return outcome(high)


def _ranks(bits: np.ndarray) -> np.ndarray:
    """Doubles' bit patterns as integers in the doubles' order, and back again."""
    return np.where(bits < 0, np.iinfo(np.int64).min - bits, bits)


def drawing_within(variable: Tensor, family: Family) -> Tensor:
    """The variable, with `draw_within` behind each `pm.Truncated` in it, as in PyMC's hurdles.

    PyMC draws the whole array again until no element is outside, and gives up if little is inside.
    """
    graph = FunctionGraph(None, [variable], clone=True, copy_inputs=False)
    inline(graph, but=TruncatedRV)
    for node in graph.toposort():
        base: Any = isinstance(node.op, TruncatedRV) and node.op.base_rv_op
        if isinstance(base, RandomVariable) and not any(base.ndims_params):
            old, (_, size, *parameters) = node.outputs[0], node.inputs
            random = _truncated(base, len(parameters) - 2, family)
            new = pm.CustomDist.dist(*parameters, random=random, size=size, dtype=old.dtype)
            graph.replace(old, new, import_missing=True)
    return graph.outputs[0]


def _truncated(op: RandomVariable, count: int, family: Family) -> Callable[..., np.ndarray]:
    """A `random=` that takes the `count` parameters of `op`, and then the two bounds."""
    names, discrete = [*map(str, range(count)), "lb", "ub"], op.dtype.startswith("int")

    def make(values: Any) -> Tensor:
        parameters = (values[name] for name in names[:count])
        return op.make_node(pt.random.shared_rng(seed=None), None, *parameters).default_output()

    draw = Kernel(lambda v: [make(dict(zip(v, pt.broadcast_arrays(*v.values()), strict=True)))])
    logcdf = Kernel(lambda v: [Density(family, make, v, discrete).logcdf()])

    def random(*given: np.ndarray, rng: np.random.Generator, size: tuple) -> np.ndarray:
        rows = (np.broadcast_to(value, size).reshape(1, -1) for value in given)
        values = dict(zip(names, rows, strict=True))
        found = draw_within(
            lambda v: draw(v, rng)[0], lambda v: logcdf(v)[0], values, rng, discrete
        )
        return found.reshape(size)

    return random
