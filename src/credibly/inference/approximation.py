"""The normal approximations at the modes of a density that is cheap on many points at once."""

from collections.abc import Callable, Iterable
from functools import cache
from itertools import combinations
from typing import NamedTuple, Protocol

import numpy as np

from credibly.inference import newton

type Density = Callable[[np.ndarray], np.ndarray]  # (points, dimensions) -> (points,)

NEGLIGIBLE = 15.0  # a mode whose log mass is this far below the best is dropped
_REACH = np.sinh(np.linspace(-3.4, 3.4, 41))  # on a log scale: from 3e-7 to 3e6 times


class Approximation(NamedTuple):
    """A mode, and the normal approximation there: `centre + root @ standard normal`."""

    centre: np.ndarray
    root: np.ndarray
    log_mass: float

    def holds(self, point: np.ndarray, sds: float = 2) -> bool:
        return bool(np.linalg.norm(np.linalg.solve(self.root, point - self.centre)) < sds)


@cache
def stencil_of(size: int) -> tuple[np.ndarray, np.ndarray]:
    pairs = np.array(list(combinations(range(size), 2)), int).reshape(-1, 2).T
    steps = np.vstack([np.eye(size), np.eye(size)[pairs[0]] + np.eye(size)[pairs[1]]])
    return np.vstack([np.zeros(size), steps, -steps]), pairs


def derivatives(
    values: np.ndarray, pairs: np.ndarray, step: float
) -> tuple[np.ndarray, np.ndarray]:
    """The gradient and the negative Hessian, by central differences along the last axis."""
    forward, backward = np.split(values[..., 1:], 2, axis=-1)
    second = (2 * values[..., :1] - forward - backward) / step**2
    size = second.shape[-1] - pairs.shape[1]
    curvature = second[..., :size, None] * np.eye(size)
    mixed = (second[..., size:] - second[..., pairs].sum(axis=-2)) / 2
    curvature[..., *pairs] = curvature[..., *pairs[::-1]] = mixed
    return (forward - backward)[..., :size] / (2 * step), curvature


class _Differences:
    """Newton steps, in coordinates that each step's curvature whitens for the next."""

    def __init__(self, density: Density, root: np.ndarray, width: float) -> None:
        self.density, self.root, self.width = density, root, width
        self.settled = False  # whether the last curvature was near the one before

    def height(self, x: np.ndarray) -> float:
        """The next step's points come with it, since a call costs far more than a point."""
        stencil = stencil_of(len(x))[0]
        self._x, self._values = x, self.density(x + self.width * stencil @ self.root.T)
        return self._values[0]

    def step(self, x: np.ndarray) -> tuple[np.ndarray, float]:
        if not np.array_equal(x, self._x):
            self.height(x)
        for _ in range(20):
            if np.isfinite(self._values).all():
                break
            self.root = self.root / 8
            self.height(x)
        else:
            return 0 * x, 0.0
        gradient, curvature = derivatives(self._values, stencil_of(len(x))[1], self.width)
        self._x = np.nan * x  # the values go stale when the root changes
        sizes, axes = np.linalg.eigh(curvature)
        whitening = axes / np.sqrt(np.maximum(np.abs(sizes), 1e-2))
        self.root, gradient = self.root @ whitening, gradient @ whitening
        self.settled = bool((np.abs(np.log(np.abs(sizes) + 1e-9)) < 1.5).all())
        return self.root @ gradient, gradient @ gradient


def ascend(
    density: Density, x: np.ndarray, root: np.ndarray, width: float = 0.3, tolerance: float = 0.02
) -> Approximation:
    """The mode that a climb from x reaches. Differences are taken over `width` sds."""
    local = _Differences(density, root, width)
    reached = local.height(x)
    if not np.isfinite(reached):
        return Approximation(x, root, reached)
    for _ in range(20):
        x, reached, _ = newton.climb(local.height, local.step, x, reached, tolerance, most=80)
        if local.settled:
            break
    return Approximation(x, local.root, reached + np.linalg.slogdet(local.root)[1])


def _scan(density: Density, x: np.ndarray, scales: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Points far to each side of x along each scale, (scales, reach, size), and their heights."""
    points = x + np.eye(len(x))[scales, None] * _REACH[:, None]
    return points, density(points.reshape(-1, len(x))).reshape(points.shape[:2])


def best_scales(density: Density, x: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """x with the one scale changed that most raises the density."""
    if not len(scales):
        return x
    points, heights = _scan(density, x, scales)
    return points.reshape(-1, len(x))[heights.argmax()]


def explore(
    found: list[Approximation],
    density: Density,
    starts: Iterable[np.ndarray],
    root: np.ndarray,
    scales: np.ndarray,
) -> None:
    """Add the modes that are reached from the starts, or seen by scanning a scale from one of them.

    No check on the draws can see a mode that was never proposed, so the search has to be wide.
    """
    waiting = list(starts)
    for _ in range(24):
        if not waiting:
            break
        peak = ascend(density, waiting.pop(0), root)
        if np.isfinite(peak.log_mass) and not any(known.holds(peak.centre) for known in found):
            found.append(peak)
            if len(scales):
                points, heights = _scan(density, peak.centre, scales)
                inner = heights[:, 1:-1] - 1e-6
                tops = (inner > heights[:, :-2]) & (inner > heights[:, 2:])
                tops[:, len(_REACH) // 2 - 2 : len(_REACH) // 2 + 1] = False
                waiting += list(points[:, 1:-1][tops])


class Weighed(Protocol):
    @property
    def log_mass(self) -> float: ...


def weighty[P: Weighed](peaks: list[P], within: float = NEGLIGIBLE) -> list[P]:
    """The peaks that matter, heaviest first."""
    ranked = sorted(peaks, key=lambda peak: -peak.log_mass)
    return [peak for peak in ranked if peak.log_mass > ranked[0].log_mass - within]
