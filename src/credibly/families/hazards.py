"""Proportional hazards with a spline baseline.

The log of the cumulative hazard H is a cubic spline in log time (Royston and Parmar 2002), whose
slope is a Weibull's shape. Its parameters are the average slopes between knots, which the data
measure almost apart. At a knot the slope is the harmonic mean of those beside it, so H always rises
(Fritsch and Butland 1984).

At the middle knot H is `mu`. The piece that starts there has the average slope `shape`, and
`baseline1` and so on are the other pieces', as multiples of it. Before the first knot the hazard is
constant, and after the last it stays at its average since the knot before.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np
import pytensor.tensor as pt
from numpy.polynomial.polynomial import polyval
from pymc.distributions.dist_math import check_parameters

from credibly.design.baseline import knot_names, middle
from credibly.errors import ModelError
from credibly.families.builtin import BUILT_IN, drawn_by
from credibly.families.family import Family, Scale
from credibly.kernels import Tensor
from credibly.kernels.rare import on_arrays
from credibly.priors import POSITIVE

_STEPS = 8  # of Newton's method, to invert a piece
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(16)


@dataclass(frozen=True)
class _Spline:
    """log(H / mu) as a function of log time, on tensors or arrays."""

    shape: Tensor
    averages: Sequence[Tensor]  # each piece's slope, as a multiple of the shape
    knots: Sequence[Tensor]

    @classmethod
    def of(cls, shape: Tensor, *rest: Tensor) -> Self:
        """`rest` is the other pieces' multiples, and then the knots."""
        count = len(rest) // 2 + 1
        averages = [*rest[:-count]]
        averages.insert(middle(count), 1.0)
        return cls(shape, averages, rest[-count:])

    @classmethod
    def of_arrays(cls, *parameters: np.ndarray) -> Self:
        """No larger than they need be, since all rows have the same knots."""
        first = len(parameters) // 2
        knots = (own[(slice(1),) * own.ndim] for own in parameters[first:])
        return cls.of(*np.broadcast_arrays(*parameters[:first], *knots))

    @cached_property
    def widths(self) -> list[Tensor]:
        return [end - start for start, end in pairwise(self.knots)]

    @cached_property
    def slopes(self) -> list[Tensor]:
        """At each knot, as multiples of the shape."""
        inner = (2 * a * b / (a + b) for a, b in pairwise(self.averages))
        return [self.averages[0], *inner, self.averages[-1]]

    @cached_property
    def growth(self) -> Tensor:
        """The hazard after the last knot, over H at that knot."""
        rise = self.shape * self.averages[-1] * self.widths[-1]
        return np.expm1(-rise) / np.expm1(-self.widths[-1]) * np.exp(-self.knots[-1])

    @cached_property
    def cubics(self) -> np.ndarray:
        """(4, pieces, ...): the coefficients of 1, u, u² and u³, for u from 0 to 1 along each."""
        averages = np.array([self.shape * own for own in self.averages])
        slopes = np.array([self.shape * own for own in self.slopes])
        rise, start, end = np.array(self.widths) * [averages, slopes[:-1], slopes[1:]]
        heights = rise.cumsum(axis=0) - rise
        heights -= heights[middle(len(self.knots))]
        return np.array([heights, start, 3 * rise - 2 * start - end, start + end - 2 * rise])


def _baseline(y: Tensor, spline: _Spline) -> tuple[Tensor, Tensor]:
    """The log of the hazard, and its integral H, both over mu.

    In Hermite's basis, each parameter multiplies something that depends on the row alone.
    """
    x, knots, at = pt.log(y), spline.knots, middle(len(spline.knots))
    pieces = [(pt.clip((x - knots[k]) / w, 0, 1), w) for k, w in enumerate(spline.widths)]
    heights, slopes = [], []
    for k, (own, (u, width)) in enumerate(zip(spline.averages, pieces, strict=True)):
        heights.append(own * (width * (u * u * (3 - 2 * u) - float(k < at))))
        slopes.append(own * (6 * u * (1 - u)))
    sides = pairwise([(1.0, 0.0), *pieces, (0.0, 0.0)])
    for own, ((v, before), (u, after)) in zip(spline.slopes, sides, strict=True):
        heights.append(own * (before * v * v * (v - 1) + after * u * (1 - u) ** 2))
        slopes.append(own * (v * (3 * v - 2) + u * (3 * u - 4)))
    height, slope = (spline.shape * pt.add(*own) for own in (heights, slopes))
    rate = pt.switch(x < knots[0], 1, slope) * pt.exp(-pt.maximum(x, knots[0]))
    rate = pt.switch(x > knots[-1], spline.growth, rate)
    beyond = 1 + spline.growth * pt.maximum(y - pt.exp(knots[-1]), 0)
    return height + pt.log(rate), pt.exp(height) * beyond * pt.minimum(y * pt.exp(-knots[0]), 1)


def _logp(y: Tensor, mu: Tensor, *rest: Tensor) -> Tensor:
    hazard, cumulative = _baseline(y, _Spline.of(*rest))
    density = pt.log(mu) + hazard - mu * cumulative
    return check_parameters(pt.switch(y < 0, -np.inf, density), mu > 0)


def _logcdf(y: Tensor, mu: Tensor, *rest: Tensor) -> Tensor:
    cumulative = _baseline(pt.maximum(y, 0), _Spline.of(*rest))[1]
    return pt.switch(y > 0, pt.log1mexp(-mu * cumulative), -np.inf)


def _time_at(cumulative: np.ndarray, spline: _Spline) -> np.ndarray:
    """When H / mu reaches these values."""
    level, cubics = np.log(cumulative), spline.cubics
    piece = (level >= cubics[0, 1:]).sum(axis=0)
    height, a, b, c = np.take_along_axis(cubics, piece[None, None], axis=1)[:, 0]
    rise = np.clip(level - height, 0, a + b + c)
    u, left = rise / (a + b + c), level - height - rise
    for _ in range(_STEPS):
        u = np.clip(u - (u * (a + u * (b + u * c)) - rise) / (a + u * (2 * b + 3 * u * c)), 0, 1)
    x = np.choose(piece, spline.knots) + u * np.choose(piece, spline.widths) + np.minimum(left, 0)
    return np.exp(x) + np.expm1(np.maximum(left, 0)) / spline.growth


def _draw(rng: np.random.Generator, mu: np.ndarray, *rest: np.ndarray) -> np.ndarray:
    return _time_at(rng.standard_exponential(mu.shape) / mu, _Spline.of(*rest))


def _median(mu: np.ndarray, *rest: np.ndarray) -> np.ndarray:
    return _time_at(np.log(2) / mu, _Spline.of_arrays(*rest))


def _mean(mu: np.ndarray, *rest: np.ndarray) -> np.ndarray:
    """The area under the survival curve: exact at both ends, and by quadrature between knots."""
    spline = _Spline.of_arrays(*rest)
    knots, cubics = [own.flat[0] for own in spline.knots], spline.cubics
    ends = cubics[0, 0], cubics[:, -1].sum(axis=0)
    first, last = (np.maximum(mu * np.exp(height), 1e-300) for height in ends)
    area = np.exp(-last) / (last * spline.growth) - np.exp(knots[0]) * np.expm1(-first) / first
    for k, width in enumerate(np.diff(knots)):
        for u, weight in zip((_NODES + 1) / 2, width / 2 * _WEIGHTS, strict=True):
            log_area = mu * -np.exp(polyval(u, cubics[:, k]))
            log_area += np.log(weight) + knots[k] + width * u
            area += np.exp(log_area)
    return area


def _shape(scale: Scale) -> str:
    """Around that of a Weibull whose log has the sd of the events' logs."""
    logs = np.log(scale.y[scale.y > 0])
    spread = logs.std() if len(logs) and np.ptp(logs) else 1.0
    return f"lognormal({np.log(np.pi / np.sqrt(6) / spread):.3g}, 1)"


@dataclass(frozen=True, eq=False, repr=False)
class Hazards(Family):
    """Its functions take mu, the shape, its multiples and the knots, however many there are."""

    effort: ClassVar[int] = 16

    @cached_property
    def arguments(self) -> tuple[str, ...]:
        return "mu", *self.priors

    @property
    def knots(self) -> tuple[str, ...]:
        return knot_names(len(self.priors) + 1)

    def call(self, function: str, values: Mapping[str, Any]) -> Any:
        return getattr(self, function)(*(values[k] for k in (*self.arguments, *self.knots)))

    def __call__(self, link: str | None = None, **fixed: float) -> Family:
        if link not in (None, self.link) or fixed:
            raise ModelError(
                "The cox family keeps its log link, and fixes no parameter. The formula sets its "
                "number of pieces, as in 'Surv(time, status) | bhaz(df=8) ~ x'."
            )
        return self

    def __reduce__(self) -> tuple:
        return with_knots, (len(self.knots),)


@cache
def with_knots(count: int) -> Family:
    priors = {"shape": _shape} | {f"baseline{k}": "lognormal(0, 1)" for k in range(1, count - 1)}
    return Hazards(
        "cox",
        partial(drawn_by, _draw, logp=_logp, logcdf=_logcdf),
        "log",
        priors,
        partial(on_arrays, _mean),
        median=partial(on_arrays, _median),
        support="nonnegative",
        bounds=dict.fromkeys(priors, POSITIVE),
        token=f"credibly.cox/{count}",
    )


cox = BUILT_IN["cox"] = with_knots(2)
