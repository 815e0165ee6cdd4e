"""The NumPy function for each node of a PyTensor graph."""

import threading
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import pytensor.scalar as ps
from numpy.polynomial import chebyshev
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.random.basic import BernoulliRV, CategoricalRV
from pytensor.tensor.utils import import_func_from_string
from scipy import special

from credibly.kernels.rare import Rare
from credibly.kernels.rewrites import Tensor, scalar_op

_SHORT = 16  # NumPy reduces a last axis up to this long more slowly than a loop over it does


def softplus(x: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """log(1 + exp(x)), several times faster than `np.logaddexp`."""
    out = np.empty(np.shape(x)) if out is None else out
    if np.max(x, initial=0) < 700:
        return np.log1p(np.exp(x, out=out), out=out)
    return np.add(np.log1p(np.exp(-np.abs(x))), np.maximum(x, 0), out=out)


def _sigmoid(x: np.ndarray, out: np.ndarray) -> None:
    np.exp(np.negative(x, out=out), out=out)
    np.reciprocal(np.add(out, 1, out=out), out=out)


def _log1mexp(x: np.ndarray, out: np.ndarray) -> None:
    np.log(np.negative(np.expm1(x, out=out), out=out), out=out)
    if (far := x < -5).any():  # only there does the result fall near the rounding of 1 - exp(x)
        np.copyto(out, np.log1p(-np.exp(x)), where=far)


def _erfcx_series() -> tuple[float, ...]:
    """(1 + 2x) erfcx(x) is nearly flat in t = (x - 3.75) / (x + 3.75), so a polynomial fits."""

    def flat(t: Any) -> Any:
        x = 3.75 * (1 + t) / (1 - t)
        return (1 + 2 * x) * special.erfcx(x)

    return tuple(chebyshev.cheb2poly(chebyshev.chebinterpolate(flat, 22))[::-1].tolist())


ERFCX = _erfcx_series()


def _erfcx(x: np.ndarray, out: np.ndarray) -> None:
    """The costly part of a normal CDF. On a large array, Horner's rule outruns SciPy's branches."""
    if x.size < 2**13 or (x < 0).any():
        special.erfcx(x, out=out)
        return
    t = 1 - 7.5 / (x + 3.75)
    out[...] = ERFCX[0]
    for coefficient in ERFCX[1:]:
        out *= t
        out += coefficient
    out /= 1 + 2 * x


def _switch(condition: np.ndarray, yes: np.ndarray, no: np.ndarray, out: np.ndarray) -> None:
    """Most switches guard against what never happens, and then cost only a copy."""
    condition = np.asarray(condition, dtype=bool)
    chosen = np.count_nonzero(condition)
    if chosen in (0, condition.size):
        out[...] = yes if chosen else no
    elif out.dtype != np.float64:
        out[...] = np.where(condition, yes, no)
    else:  # no ^ (yes ^ no) is yes. With no branch to mispredict, this is five times as fast.
        bits, yes, no = (np.asarray(v, dtype=float).view(np.int64) for v in (out, yes, no))
        np.multiply(np.bitwise_xor(yes, no, out=bits), condition, out=bits)
        bits ^= no


def _folded(ufunc: np.ufunc, *values: np.ndarray, out: np.ndarray) -> None:
    """Combine any number of operands, first those that are smaller than the result."""
    if len(values) == 2:
        ufunc(*values, out=out, dtype=out.dtype)
        return
    small: dict[tuple, np.ndarray] = {}
    for value in sorted((v for v in values if v.size < out.size), key=np.size, reverse=True):
        shape = next(iter(small), ()) if value.size == 1 and small else value.shape
        small[shape] = ufunc(small[shape], value, dtype=out.dtype) if shape in small else value
    first, *others = *(v for v in values if v.size >= out.size), *small.values()
    for other in others:
        first = ufunc(first, other, out=out, dtype=out.dtype)


def _tabulated(ufunc: Callable, x: np.ndarray, out: np.ndarray) -> None:
    """A slow function of (draw's part + row's part), worked once for each distinct row part."""
    finest = x[np.nan_to_num(np.abs(x[:, :1]), nan=np.inf).argmin()] if x.size else None
    if finest is None or not np.isfinite(finest).all():
        ufunc(x, out=out)
        return
    _, first, codes = np.unique(finest, return_index=True, return_inverse=True)
    np.take(ufunc(x[:, first]), codes, axis=1, out=out, mode="clip")


def _separable(v: Tensor) -> bool:
    """Whether a matrix is a sum of terms that each depend only on the draw or only on the row."""
    sums = isinstance(scalar_op(v), ps.Add | ps.Sub | ps.Neg)
    return any(v.broadcastable) or (sums and all(map(_separable, v.owner.inputs)))


def _assigned(function: Callable) -> Callable:
    return lambda *values, out: np.copyto(out, function(*values), casting="unsafe")


_WRITERS: dict[type, Callable] = {
    ps.Softplus: softplus,
    ps.Log1mexp: _log1mexp,
    ps.Erfcx: _erfcx,
    ps.Sigmoid: _sigmoid,
    ps.Switch: _switch,
    ps.Add: partial(_folded, np.add),
    ps.Mul: partial(_folded, np.multiply),
    ps.TriGamma: _assigned(partial(special.polygamma, 1)),
    # Unlike NumPy's, PyTensor's lower end wins, which pm.Censored relies on.
    ps.Clip: _assigned(lambda x, lower, upper: np.where(x < lower, lower, np.minimum(x, upper))),
    ps.Identity: _assigned(np.asarray),
    ps.Cast: _assigned(np.asarray),
    ps.Second: _assigned(lambda shaped, value: value),
}


def writer(node: Any) -> Callable | None:
    """The function that writes an elementwise node's result into `out`, if NumPy has one."""
    if not isinstance(node.op, Elemwise) or len(node.outputs) > 1:
        return None
    kind, (first, *_) = type(node.op.scalar_op), node.inputs
    spec = getattr(node.op.scalar_op, "nfunc_spec", None)
    if issubclass(kind, Rare):
        return node.op.scalar_op.write
    function: Any = _WRITERS.get(kind)
    if function is None and spec and spec[1] == len(node.inputs):
        function = import_func_from_string(spec[0])
        function = function if isinstance(function, np.ufunc) else _assigned(function)
    if kind in (ps.GammaLn, ps.Psi) and first.broadcastable == (False, False) and _separable(first):
        function = partial(_tabulated, function)
    if function is None or node.outputs[0].dtype != "float64" or kind is ps.Switch:
        return function
    if all(v.dtype == "float64" for v in node.inputs):
        return function
    # NumPy would convert a row of integers again for every draw.
    return lambda *values, out: function(*(np.asarray(v, dtype=float) for v in values), out=out)


def _bernoulli(rng: np.random.Generator, p: np.ndarray, size: tuple | None) -> np.ndarray:
    return rng.random(p.shape if size is None else size) < p


def _categorical(rng: np.random.Generator, p: np.ndarray, size: tuple | None) -> np.ndarray:
    u = rng.random(p.shape[:-1] if size is None else size)
    return sum((u >= end for end in np.moveaxis(p.cumsum(-1), -1, 0)[:-1]), np.zeros_like(u))


# PyTensor draws these through SciPy, or one element at a time.
_DRAWS: dict[type, Callable] = {BernoulliRV: _bernoulli, CategoricalRV: _categorical}


def performer(node: Any) -> Callable:
    """The function that returns a list of any other node's results."""
    op, last = node.op, node.inputs[0].type
    if hasattr(op, "rng_fn"):  # draw from the caller's generator, and not from a copy
        draw, dtype = _DRAWS.get(type(op), op.rng_fn), node.outputs[1].dtype
        return lambda rng, size, *values: [
            rng,
            np.asarray(draw(rng, *values, None if size is None else tuple(size)), dtype=dtype),
        ]
    if isinstance(op, CAReduce) and op.axis == (last.ndim - 1,) and last.dtype == "float64":
        ufunc = {ps.Add: np.add, ps.Maximum: np.maximum}.get(type(op.scalar_op))
        if ufunc and (last.shape[-1] or np.inf) <= _SHORT:
            return lambda x: [np.asarray(reduce(ufunc, np.moveaxis(x, -1, 0)))]
    return _thunked(node)


def _thunked(node: Any) -> Callable:
    cells: dict[Tensor, list] = {variable: [None] for variable in (*node.inputs, *node.outputs)}
    thunk = node.op.make_thunk(node, cells, {v: [True] for v in cells}, [], impl="py")
    lock = threading.Lock()

    def perform(*values: Any) -> list:
        with lock:
            for variable, value in zip(node.inputs, values, strict=True):
                # A loop draws from a copy, which would leave the caller's generator unmoved.
                fresh = isinstance(value, np.random.Generator)
                cells[variable][0] = (
                    np.random.default_rng(value.integers(2**63)) if fresh else value
                )
            thunk()
            results = [cells[variable][0] for variable in node.outputs]
            for cell in cells.values():
                cell[0] = None
        return results

    return perform
