"""What the built-in families share. They are written as a user would write them.

One has a density of its own where PyMC's is inexact in a tail, has no CDF, or is slow.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.shape_utils import rv_size_is_none

from credibly.families.family import Family, Scale
from credibly.kernels import Tensor, sized
from credibly.priors import POSITIVE, UNIT

BUILT_IN: dict[str, Family] = {}
MOST_COUNTS = 1e18  # the greatest mean at which NumPy draws a Poisson
_RANGES = {
    **dict.fromkeys(["sigma", "beta", "nu", "shape", "phi", "kappa", "bs"], POSITIVE),
    **dict.fromkeys(["hu", "zi", "zoi", "coi", "bias", "quantile"], UNIT),
    "xi": (-1.0, np.inf),
    "power": (1.0, 2.0),
}


def built_in(name: str, dist: Callable[..., Any], **options: Any) -> Family:
    others = [*options.get("priors", ()), *options.get("constants", ())]
    bounds = {other: _RANGES[other] for other in others if other in _RANGES}
    BUILT_IN[name] = Family(name, dist, token=f"credibly.{name}", bounds=bounds, **options)
    return BUILT_IN[name]


def residual_sd(scale: Scale) -> str:
    """Nearly flat up to the outcome's own sd, with a heavy tail beyond."""
    return f"student_t(3, 0, {2.5 * scale.spread:.6g})"


def any_precision(scale: Scale, estimate: float, usual: float = 1.0) -> str:
    """Heavy tails, since predictors can raise a precision, and censoring hide one, by any factor.

    But where the coefficients can fit every outcome, nothing would hold such a tail back.
    """
    if len(scale.y) <= scale.coefficients:
        return f"lognormal({np.log(2 * usual):.4g}, 0.75)"
    return f"student_t(0.5, 0, {estimate:.4g})"


def precision(scale: Scale) -> str:
    """Around mean^2 / variance of the positive outcomes, which has no units."""
    y = scale.y[scale.y > 0]
    ratio = y.mean() ** 2 / y.var() if len(y) and np.ptp(y) else 1.0
    return any_precision(scale._replace(y=y), ratio)


def custom(draw: Callable[..., Tensor], *parameters: Tensor, **functions: Any) -> Tensor:
    """A `pm.CustomDist` that makes an independent `draw(*parameters)` for each element."""

    def dist(*inputs: Tensor) -> Tensor:
        variable, size = draw(*inputs[:-1]), inputs[-1]
        return variable if rv_size_is_none(size) else sized(variable, size)

    return pm.CustomDist.dist(*parameters, dist=dist, **functions)


def drawn_by(draw: Callable[..., np.ndarray], *parameters: Tensor, **functions: Any) -> Tensor:
    """The same, where `draw(rng, *parameters)` takes NumPy arrays of one shape."""

    def random(*given: np.ndarray, rng: np.random.Generator, size: tuple | None) -> np.ndarray:
        *arrays, _ = np.broadcast_arrays(*given, np.empty(size or (), bool))
        return draw(rng, *arrays)

    return pm.CustomDist.dist(*parameters, random=random, **functions)


def with_zeros(share: Tensor, dist: Callable[..., Tensor], *parameters: Tensor) -> Tensor:
    """Zero with probability `share`, or else `dist(*parameters)`, which may be zero if a count."""

    def draw(share: Tensor, *parameters: Tensor) -> Tensor:
        share, *others = pt.broadcast_arrays(share, *parameters)
        return pt.switch(pm.Bernoulli.dist(share), 0, dist(*others))

    def logp(y: Tensor, share: Tensor, *parameters: Tensor) -> Tensor:
        other, zero = dist(*parameters), pt.log(share)
        if other.dtype.startswith("int"):
            density = pt.log1p(-share) + pm.logp(other, y)
            zero += pt.softplus(density - zero)
        else:
            density = pt.log1p(-share) + pm.logp(other, pt.switch(pt.eq(y, 0), 0.5, y))
        return check_parameters(pt.switch(pt.eq(y, 0), zero, density), share > 0, share <= 1)

    def logcdf(y: Tensor, share: Tensor, *parameters: Tensor) -> Tensor:
        above = pt.log1p(-share) + pm.logccdf(dist(*parameters), y)
        return pt.switch(y < 0, -np.inf, pt.log1mexp(above))

    variable = custom(draw, share, *parameters, logp=logp, logcdf=logcdf)
    parts = [pm.DiracDelta.dist(0), dist(*parameters)]
    variable.tag.components = list(zip([pt.log(share), pt.log1p(-share)], parts, strict=True))
    return variable
