"""Nodes and weights for integrals: over standard normals, and over an interval.

Gauss's rule needs the fewest nodes where the integrand is near a polynomial. The trapezoid rule
converges geometrically on any smooth one that vanishes at its ends (Trefethen and Weideman 2014).
"""

from collections.abc import Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtri, roots_hermitenorm

MOST_DIMENSIONS = 2  # that a grid can cover
GENTLE = 1.5  # a sharpness below which a quarter of the quasi-random nodes will do


class Rule(NamedTuple):
    nodes: np.ndarray
    weights: np.ndarray


def gauss_hermite(width: int, count: int) -> Rule:
    """`count` nodes along each of `width` standard normals, and weights for an expectation."""
    nodes, weights = (np.array([*product(own, repeat=width)]) for own in roots_hermitenorm(count))
    return Rule(nodes, weights.prod(axis=1) / weights.prod(axis=1).sum())


def over_normals(sharpness: Sequence[float], reach: float) -> Rule:
    """Nodes (count, dimensions) out to `reach` sds, and weights, for an expectation.

    Along each dimension the integrand changes within 1 / `sharpness` sds. Beyond two dimensions,
    opposite pairs of quasi-random nodes stand in for the grid.
    """
    if len(sharpness) > MOST_DIMENSIONS:
        half = _sobol(len(sharpness), 128 if max(sharpness) < GENTLE else 512)
        return Rule(np.vstack([half, -half]), np.full(2 * len(half), 0.5 / len(half)))
    steps = 1.1 / np.hypot(1, sharpness)
    axes = (step * np.arange(-np.ceil(reach / step), np.ceil(reach / step) + 1) for step in steps)
    nodes = np.array([z for z in product(*axes) if np.hypot.reduce([0, *z]) < reach + 1.1])
    weights = np.exp(-(nodes**2).sum(axis=1) / 2)
    return Rule(nodes, weights / weights.sum())


@cache
def _sobol(width: int, count: int) -> np.ndarray:
    """Normal scores, whitened so that their second moments are exact."""
    from scipy.stats import qmc

    scores = ndtri(qmc.Sobol(width, rng=0).random(count << (2 * width // count).bit_length()))
    return scores @ np.linalg.inv(np.linalg.cholesky(scores.T @ scores / len(scores))).T


def over_interval(
    sample: np.ndarray, lower: np.ndarray, upper: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights (integrals, count), for integrands that lie where `sample`'s rows do.

    The ends are columns, and may be infinite. With the interval mapped to the real line, the nodes
    lie at centre + scale sinh(u) for even steps in u, where the integrand decays
    double-exponentially (Takahasi and Mori 1974).
    """
    mapped = np.sort(_to_line(sample, lower, upper))
    places = (np.isfinite(mapped).sum(axis=1, keepdims=True) * [0.2, 0.5, 0.8]).astype(int)
    low, centre, high = np.hsplit(np.nan_to_num(np.take_along_axis(mapped, places, axis=1)), 3)
    scale = np.where(high > low, (high - low) / 2, 1)
    u, step = np.linspace(-6, 6, count, retstep=True)
    nodes, slope = _from_line(centre + scale * np.sinh(u), lower, upper)
    inside = (lower < nodes) & (nodes < upper)
    return nodes, np.where(inside, slope * scale * np.cosh(u) * step, 0)


def _to_line(y: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """The log distance from one end, or the log odds between two. The ends themselves are NaN."""
    t = np.where(np.isinf(lower), 0, np.log(y - lower))
    t -= np.where(np.isinf(upper), 0, np.log(upper - y))
    t = np.where(np.isinf(lower) & np.isinf(upper), y, t)
    return np.where(np.isfinite(t), t, np.nan)


def _from_line(t: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, ...]:
    """The inverse of `_to_line`, and its slope."""
    floor, ceiling = np.isfinite(lower), np.isfinite(upper)
    y, slope = t, np.ones(())
    if (one := floor != ceiling).any():
        gap = np.exp(np.where(floor, t, -t))
        y = np.where(one, np.where(floor, lower + gap, upper - gap), y)
        slope = np.where(one, gap, 1)
    if (both := floor & ceiling).any():
        gap = (upper - lower) * expit(t)
        y, slope = np.where(both, lower + gap, y), np.where(both, gap * expit(-t), slope)
    return y, slope
