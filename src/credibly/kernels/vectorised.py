"""exp, log and the log gamma function without calls or branches, for Numba.

One call to the C library keeps LLVM from working on several rows at once. These are plain
arithmetic, so a whole density and its derivatives become one loop of vector instructions.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import intrinsic
from scipy import special

from credibly.kernels.ufuncs import ERFCX

# Regrouping sums, as PyTensor allows elsewhere, would undo the two-part constants.
_inlined = njit(fastmath={"contract"}, forceinline=True, error_model="numpy")

_LOG2_HIGH, _LOG2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_ROOT_HALF, _ONE, _FRACTION = 0x3FE6A09E667F3BCD, 0x3FF0000000000000, 2**52 - 1  # as bits
_BERNOULLI = special.bernoulli(14)[2::2]

# Series, highest power first, each cut where it falls below the rounding error.
_EXP = tuple(1 / math.factorial(k) for k in range(13, -1, -1))
_EXPM1 = _EXP[:-1]
_ATANH = tuple(2 / k for k in range(21, 0, -2))
_SINC = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(10, -1, -1))
_COS = tuple((-1) ** k / math.factorial(2 * k) for k in range(10, -1, -1))
_STIRLING = tuple(float(_BERNOULLI[k - 1]) / (2 * k * (2 * k - 1)) for k in range(7, 0, -1))
_STIRLING_SLOPE = tuple(float(_BERNOULLI[k - 1]) / (2 * k) for k in range(7, 0, -1))


def _bitcast(target: Any) -> Callable:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(target))

    return intrinsic(lambda typing, value: (target(value), emit))


_bits, _double = _bitcast(types.int64), _bitcast(types.float64)


@intrinsic
def _series(typing: Any, coefficients: Any, x: Any) -> tuple[Any, Callable]:
    """Horner's rule, written out, since a loop inside the loop over rows would not vectorise."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total, *others = (builder.extract_value(arguments[0], k) for k in range(len(coefficients)))
        for coefficient in others:
            product = builder.fmul(total, arguments[1], flags=["contract"])
            total = builder.fadd(product, coefficient, flags=["contract"])
        return total

    return types.float64(coefficients, types.float64), emit


@_inlined
def _power_of_two(k: float) -> float:
    return _double(_bits(k + (2.0**52 + 1023)) << 52)


@_inlined
def exp(x: float) -> float:
    """exp(x) = 2^k exp(r), with |r| <= log(2) / 2. Two steps of 2^k reach the extremes."""
    x = -746.0 if x < -746 else 710.0 if x > 710 else x
    k = np.rint(x * (1 / math.log(2)))
    half, r = np.floor(k / 2), x - k * _LOG2_HIGH - k * _LOG2_LOW
    return _series(_EXP, r) * _power_of_two(half) * _power_of_two(k - half)


@_inlined
def log(x: float) -> float:
    """log(2^k m) = k log(2) + 2 atanh((m - 1) / (m + 1)), with m within sqrt(2) of 1."""
    tiny = x < 1e-300
    bits = _bits(x * 2.0**100 if tiny else x) + (_ONE - _ROOT_HALF)
    k = np.float64(np.int32(bits >> 52)) - (1123.0 if tiny else 1023.0)
    m = _double((bits & _FRACTION) + _ROOT_HALF)
    s = (m - 1) / (m + 1)
    found = k * _LOG2_HIGH + (s * _series(_ATANH, s * s) + k * _LOG2_LOW)
    found = found if x > 0 else -np.inf if x == 0 else np.nan
    return x if x == np.inf else found


@_inlined
def log1p(x: float) -> float:
    u = 1 + x
    lost = (x - (u - 1)) / u
    return log(u) + (lost if abs(x) < 1 else 0.0)


@_inlined
def log1mexp(x: float) -> float:
    """log(1 - exp(x)). Near zero the series gives 1 - exp(x) with nothing to cancel."""
    e, near = exp(x), x > -0.35
    u = -x * _series(_EXPM1, x) if near else 1 - e
    found = log(u) + (0.0 if near else ((1 - u) - e) / u)
    return np.nan if x > 0 else found


@_inlined
def expm1(x: float) -> float:
    return x * _series(_EXPM1, x) if abs(x) < 0.35 else exp(x) - 1


@_inlined
def sigmoid(x: float) -> float:
    small = exp(-abs(x))
    return (small if x < 0 else 1.0) / (1 + small)


@_inlined
def softplus(x: float) -> float:
    return (x if x > 0 else 0.0) + log1p(exp(-abs(x)))


@_inlined
def erfcx(x: float) -> float:
    found = _series(ERFCX, 1 - 7.5 / (abs(x) + 3.75)) / (1 + 2 * abs(x))
    return 2 * exp(x * x) - found if x < 0 else found


@_inlined
def _raised(x: float) -> tuple[float, float, float]:
    """z >= 8, and p = Gamma(z) / Gamma(x) with its derivative, for x > 0."""
    t = x * (x + 7)  # pairs (x + j)(x + 7 - j)
    a, b = t * (t + 6), (t + 10) * (t + 12)
    slope = ((2 * t + 6) * b + a * (2 * t + 22)) * (2 * x + 7)
    return (x + 8, a * b, slope) if x < 8 else (x, 1.0, 0.0)


@_inlined
def gammaln(x: float) -> float:
    """Stirling's series, and Gamma(x) Gamma(1 - x) = pi / sin(pi x) from zero down."""
    z, p, _ = _raised(x if x > 0 else 1 - x)
    r = x - np.rint(x)
    sine = abs(r) * _series(_SINC, (np.pi * r) ** 2)  # over pi
    w = 1 / z
    found = (z - 0.5) * (log(z) - 1) + (math.log(2 * np.pi) - 1) / 2 + w * _series(_STIRLING, w * w)
    found -= log(p if x > 0 else p / sine)
    return found if x > 0 else -found


@_inlined
def psi(x: float) -> float:
    z, p, slope = _raised(x if x > 0 else 1 - x)
    r, w = x - np.rint(x), 1 / z
    found = log(z) - w / 2 - w * w * _series(_STIRLING_SLOPE, w * w) - slope / p
    angle = (np.pi * r) ** 2
    return found if x > 0 else found - _series(_COS, angle) / (r * _series(_SINC, angle))
