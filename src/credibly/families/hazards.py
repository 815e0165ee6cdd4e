"""Proportional hazards with a spline baseline.

The hazard is mu times a weighted sum of cubic M-splines (Ramsay 1988). Each is a density on the
time from zero to the last knot, and their weights add to one. So mu is the cumulative hazard at
that knot. Beyond it, the hazard stays at its average since the knot before.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters

from credibly.design.baseline import DEFAULT_SPLINES, ORDER, knot_names
from credibly.errors import ModelError
from credibly.families.builtin import BUILT_IN, drawn_by
from credibly.families.family import Family
from credibly.kernels import Tensor
from credibly.kernels.rare import rarely

_STEPS = 2**12  # in the table that the cumulative hazard is inverted from
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(20)


def _splines(t: Tensor, knots: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    """The M-splines and their integrals at t, from zero to the last knot, as tensors or arrays.

    Integrals of one order are weighted averages of those of the order below, down to steps.
    """
    ends = [*[0.0] * ORDER, *knots[:-1], *[knots[-1]] * ORDER]
    below = [*[1.0] * ORDER, *(1.0 * (t >= knot) for knot in knots[:-1]), *[0.0] * ORDER]
    for order in range(1, ORDER + 1):
        spans = zip(ends, ends[order:], below, below[1:], strict=False)
        pieces = [(0.0 if a is b else (p - q) / (b - a), a, q) for a, b, p, q in spans]
        below = [after + (t - start) * slope for slope, start, after in pieces]
    return [ORDER * slope for slope, _, _ in pieces], below


def _weights(sticks: Sequence[Tensor]) -> list[Tensor]:
    """Each spline takes its stick's share of what the earlier ones leave."""
    left, weights = 1.0, []
    for stick in sticks:
        weights.append(left * stick)
        left = left * (1 - stick)
    return [*weights, left]


def _split(rest: Sequence[Tensor]) -> tuple[list[Tensor], Sequence[Tensor]]:
    """The weights and the knots, from the sticks and then the knots."""
    sticks = (len(rest) + ORDER - 2) // 2
    return _weights(rest[:sticks]), rest[sticks:]


def _bases(t: Tensor, knots: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    """`_splines` at any time. Past the last knot, each goes on at its last piece's average."""
    last, before = knots[-1], knots[-2] if len(knots) > 1 else 0 * knots[-1]
    tails = [(1 - own) / (last - before) for own in _splines(before, knots)[1]]
    beyond = t > last
    heights, areas = _splines((t <= last) * t + beyond * last, knots)
    return (
        [own + beyond * (tail - own) for own, tail in zip(heights, tails, strict=True)],
        [own + beyond * (t - last) * tail for own, tail in zip(areas, tails, strict=True)],
    )


def _baseline(y: Tensor, rest: Sequence[Tensor]) -> list[Tensor]:
    """The baseline hazard, and its integral."""
    weights, knots = _split(rest)
    return [sum(map(pt.mul, weights, basis)) for basis in _bases(y, knots)]


def _logp(y: Tensor, mu: Tensor, *rest: Tensor) -> Tensor:
    hazard, cumulative = _baseline(y, rest)
    density = pt.log(mu) + pt.log(hazard) - mu * cumulative
    return check_parameters(pt.switch(y < 0, -np.inf, density), mu > 0)


def _logcdf(y: Tensor, mu: Tensor, *rest: Tensor) -> Tensor:
    return pt.switch(y > 0, pt.log1mexp(-mu * _baseline(y, rest)[1]), -np.inf)


def _arrays(rest: Sequence[np.ndarray]) -> tuple[list[np.ndarray], np.ndarray]:
    """`_split`, with the knots as numbers, since they are the same in every row."""
    weights, knots = _split(rest)
    return weights, np.array([knot.flat[0] for knot in knots])


def _time_at(cumulative: np.ndarray, rest: Sequence[np.ndarray]) -> np.ndarray:
    """When the baseline's integral reaches these values, by bisection in a table of it."""
    if not cumulative.size:
        return cumulative
    weights, knots = _arrays(rest)
    times = np.interp(np.linspace(0, len(knots), _STEPS), range(len(knots) + 1), [0, *knots])
    times = np.append(times, 2 * knots[-1])  # the last step is a straight line, and goes on
    table = _bases(times, [*knots])[1]

    def at(places: np.ndarray) -> np.ndarray:
        return sum(w * own.take(places) for w, own in zip(weights, table, strict=True))

    low = np.zeros(cumulative.shape, np.intp)
    for step in 2 ** np.arange(_STEPS.bit_length() - 1)[::-1]:
        low += step * (at(low + step) <= cumulative)
    start = at(low)
    rise = np.maximum(at(low + 1) - start, 1e-100)
    return times[low] + (cumulative - start) / rise * np.diff(times)[low]


def _draw(rng: np.random.Generator, mu: np.ndarray, *rest: np.ndarray) -> np.ndarray:
    return _time_at(rng.standard_exponential(mu.shape) / mu, rest)


def _median(mu: np.ndarray, *rest: np.ndarray) -> np.ndarray:
    return _time_at(np.log(2) / mu, rest)


def _mean(mu: np.ndarray, *rest: np.ndarray) -> np.ndarray:
    """The area under the survival curve. Nodes crowd at each piece's start, as a high risk needs."""
    weights, knots = _arrays(rest)
    starts, widths, u = np.r_[0, knots[:-1]], np.diff(knots, prepend=0), (_NODES + 1) / 2
    times, steps = starts[:, None] + np.outer(widths, u**3), np.outer(widths, 1.5 * u**2 * _WEIGHTS)
    heights, areas = _bases(np.append(times, 2 * knots[-1]), [*knots])
    hazards = np.column_stack(weights) * mu[:, None]
    beyond = np.exp(-mu) / (hazards @ np.array(heights)[:, -1])
    return np.exp(-hazards @ np.array(areas)[:, :-1]) @ steps.ravel() + beyond


def _on_arrays(function: Callable[..., np.ndarray], *parameters: Tensor) -> Tensor:
    return rarely(~(parameters[0] < 0), function, list(parameters), np.nan)


@dataclass(frozen=True, eq=False, repr=False)
class Hazards(Family):
    """Its functions take mu, the sticks and the knots in turn, however many there are."""

    @cached_property
    def arguments(self) -> tuple[str, ...]:
        return "mu", *self.priors, *self.constants

    @property
    def knots(self) -> tuple[str, ...]:
        return knot_names(int(self.constants["df"]))

    def call(self, function: str, values: Mapping[str, Any]) -> Any:
        return getattr(self, function)(*(values[k] for k in ("mu", *self.priors, *self.knots)))

    def __call__(self, link: str | None = None, **fixed: float) -> Family:
        if link not in (None, self.link) or set(fixed) - {"df"}:
            raise ModelError("The cox family keeps its log link, and fixes no parameter.")
        return with_splines(int(fixed.get("df", self.constants["df"])))

    def __reduce__(self) -> tuple:
        return with_splines, (int(self.constants["df"]),)


@cache
def with_splines(df: int) -> Family:
    """These priors on the sticks make the weights Dirichlet(1, ..., 1)."""
    return Hazards(
        "cox",
        partial(drawn_by, _draw, logp=_logp, logcdf=_logcdf),
        "log",
        {f"baseline{k}": f"beta(1, {df - k})" for k in range(1, df)},
        partial(_on_arrays, _mean),
        median=partial(_on_arrays, _median),
        support="nonnegative",
        constants={"df": df},
        token=f"credibly.cox/{df}",
    )


cox = BUILT_IN["cox"] = with_splines(DEFAULT_SPLINES)
