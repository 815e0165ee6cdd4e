"""Proportional hazards with a spline baseline.

The log of the cumulative hazard H is a spline in log time (Royston and Parmar 2002), whose slope is
a Weibull's shape. Here that slope is positive at each knot and straight between them, so H rises.
At the middle knot H is `mu` and the slope is `shape`; `baseline1` and so on are the other knots'
slopes, as multiples of that. Before the first knot the hazard is constant, and after the last it
stays at its average since the knot before.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters

from credibly.design.baseline import FEWEST, knot_names, middle
from credibly.errors import ModelError
from credibly.families.builtin import BUILT_IN, drawn_by
from credibly.families.family import Family, Scale
from credibly.kernels import Tensor
from credibly.kernels.rare import rarely
from credibly.priors import POSITIVE

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(16)


@dataclass(frozen=True)
class _Spline:
    """log(H / mu) as a function of log time, on tensors or arrays."""

    slopes: Sequence[Tensor]
    knots: Sequence[Tensor]

    @classmethod
    def of(cls, shape: Tensor, *rest: Tensor) -> Self:
        """`rest` is the other knots' multiples of the shape, and then the knots."""
        knots, slopes = rest[len(rest) // 2 :], [shape * own for own in rest[: len(rest) // 2]]
        slopes.insert(middle(len(knots)), shape)
        return cls(slopes, knots)

    @cached_property
    def widths(self) -> list[Tensor]:
        return [end - start for start, end in zip(self.knots, self.knots[1:], strict=False)]

    @cached_property
    def rises(self) -> list[Tensor]:
        return [w * (self.slopes[k] + self.slopes[k + 1]) / 2 for k, w in enumerate(self.widths)]

    @cached_property
    def heights(self) -> list[Tensor]:
        """Its value at each knot."""
        at = middle(len(self.knots))
        return [sum(self.rises[at:k]) - sum(self.rises[k:at]) for k in range(len(self.knots))]

    @cached_property
    def growth(self) -> Tensor:
        """The hazard after the last knot, over H at that knot."""
        return np.expm1(-self.rises[-1]) / np.expm1(-self.widths[-1]) * np.exp(-self.knots[-1])


def _baseline(y: Tensor, spline: _Spline) -> tuple[Tensor, Tensor]:
    """The logs of the hazard and of its integral, both over mu."""
    x, knots, slopes = pt.log(y), spline.knots, spline.slopes
    height, slope = spline.heights[0], slopes[0]
    for k, width in enumerate(spline.widths):
        along = pt.clip((x - knots[k]) / width, 0, 1)
        change = (slopes[k + 1] - slopes[k]) * along
        height, slope = height + width * along * (slopes[k] + change / 2), slope + change
    early, late = x < knots[0], x > knots[-1]
    rate = pt.switch(late, spline.growth, slope * pt.exp(-pt.maximum(x, knots[0])))
    rate = pt.switch(early, pt.exp(-knots[0]), rate)
    beyond = pt.log1p(spline.growth * pt.maximum(y - pt.exp(knots[-1]), 0))
    return height + pt.log(rate), height + pt.minimum(x - knots[0], 0) + beyond


def _logp(y: Tensor, mu: Tensor, *rest: Tensor) -> Tensor:
    hazard, cumulative = _baseline(y, _Spline.of(*rest))
    density = pt.log(mu) + hazard - mu * pt.exp(cumulative)
    return check_parameters(pt.switch(y < 0, -np.inf, density), mu > 0)


def _logcdf(y: Tensor, mu: Tensor, *rest: Tensor) -> Tensor:
    cumulative = _baseline(pt.maximum(y, 0), _Spline.of(*rest))[1]
    return pt.switch(y > 0, pt.log1mexp(-mu * pt.exp(cumulative)), -np.inf)


def _time_at(cumulative: np.ndarray, spline: _Spline) -> np.ndarray:
    """When H / mu reaches these values. Each piece adds the root of a quadratic."""
    height, heights, slopes = np.log(cumulative), spline.heights, spline.slopes
    x = spline.knots[0] + np.minimum(height - heights[0], 0)
    for k, width in enumerate(spline.widths):
        rise = np.clip(height - heights[k], 0, spline.rises[k])
        square = slopes[k] ** 2 + 2 * rise * (slopes[k + 1] - slopes[k]) / width
        x = x + 2 * rise / (slopes[k] + np.sqrt(np.maximum(square, 0)))
    return np.exp(x) + np.expm1(np.maximum(height - heights[-1], 0)) / spline.growth


def _draw(rng: np.random.Generator, mu: np.ndarray, *rest: np.ndarray) -> np.ndarray:
    return _time_at(rng.standard_exponential(mu.shape) / mu, _Spline.of(*rest))


def _median(mu: np.ndarray, *rest: np.ndarray) -> np.ndarray:
    return _time_at(np.log(2) / mu, _Spline.of(*rest))


def _mean(mu: np.ndarray, *rest: np.ndarray) -> np.ndarray:
    """The area under the survival curve: exact at both ends, and by quadrature between knots."""
    spline, along = _Spline.of(*rest), (_NODES + 1) / 2
    knots, slopes = [own.flat[0] for own in spline.knots], spline.slopes  # all rows share the knots
    first, last = (np.maximum(mu * np.exp(spline.heights[k]), 1e-300) for k in (0, -1))
    area = np.exp(-last) / (last * spline.growth) - np.exp(knots[0]) * np.expm1(-first) / first
    for k, width in enumerate(np.diff(knots)):
        basis = [np.ones(len(along)), width * (along - along**2 / 2), width * along**2 / 2]
        logs = np.column_stack([np.log(mu) + spline.heights[k], slopes[k], slopes[k + 1]]) @ basis
        area += np.exp(-np.exp(logs)) @ (width / 2 * _WEIGHTS * np.exp(knots[k] + width * along))
    return area


def _on_arrays(function: Callable[..., np.ndarray], *parameters: Tensor) -> Tensor:
    return rarely(~(parameters[0] < 0), function, list(parameters), np.nan)


def _shape(scale: Scale) -> str:
    """Around that of a Weibull whose log has the sd of the events' logs."""
    logs = np.log(scale.y[scale.y > 0])
    spread = logs.std() if len(logs) and np.ptp(logs) else 1.0
    return f"lognormal({np.log(np.pi / np.sqrt(6) / spread):.3g}, 1)"


@dataclass(frozen=True, eq=False, repr=False)
class Hazards(Family):
    """Its functions take mu, the shape, its multiples and the knots, however many there are."""

    @cached_property
    def arguments(self) -> tuple[str, ...]:
        return "mu", *self.priors

    @property
    def knots(self) -> tuple[str, ...]:
        return knot_names(len(self.priors))

    def call(self, function: str, values: Mapping[str, Any]) -> Any:
        return getattr(self, function)(*(values[k] for k in (*self.arguments, *self.knots)))

    def __call__(self, link: str | None = None, **fixed: float) -> Family:
        if link not in (None, self.link) or fixed:
            raise ModelError(
                "The cox family keeps its log link, and fixes no parameter. The formula sets its "
                "number of knots, as in 'Surv(time, status) | bhaz(df=8) ~ x'."
            )
        return self

    def __reduce__(self) -> tuple:
        return with_knots, (len(self.knots),)


@cache
def with_knots(count: int) -> Family:
    priors = {"shape": _shape} | {f"baseline{k}": "lognormal(0, 1)" for k in range(1, count)}
    return Hazards(
        "cox",
        partial(drawn_by, _draw, logp=_logp, logcdf=_logcdf),
        "log",
        priors,
        partial(_on_arrays, _mean),
        median=partial(_on_arrays, _median),
        support="nonnegative",
        bounds=dict.fromkeys(priors, POSITIVE),
        token=f"credibly.cox/{count}",
    )


cox = BUILT_IN["cox"] = with_knots(FEWEST)
