"""Draws from a collapsed model whose marginal is dear, for not many more evaluations than draws.

Drawing the effects at a point gives its exact density too. So the points can come from a sketch of
that density, and be reweighed afterwards at no further cost.
"""

import numpy as np
from scipy import linalg

from credibly.errors import CheckFailed
from credibly.inference.approximation import Approximation, Density
from credibly.inference.importance.proposals import effective_size
from credibly.inference.importance.resampling import FEWEST, HARMLESS, Resampled, resample
from credibly.inference.latent.marginal import Marginal
from credibly.inference.stand_in.sampling import Probes, thinned
from credibly.model import Point
from credibly.terms.covariance_functions import Matern

DEAR = 4e4  # nanoseconds for one point, from which a sketch of up to three parameters pays
SHARED = 1e6  # and for each draw that shares the point's factorisation
FEWEST_RUNS = 650
MOST_SKETCHED = 7  # parameters
ROUNDS = 10
CLOSE = 0.08  # the sd of a sketch's error, at which it serves; later rounds ask for less
EVEN = 0.8  # effective draws per draw, that the exact density must then leave
DEEP = 10.0  # below the peak, from where a sketch follows the log of the depth
FREEDOM, REACH = 10, 10.0  # of the t density that it departs from; and how far, in sds


def draw(
    marginal: Marginal,
    modes: list[Approximation],
    size: int,
    rng: np.random.Generator,
    effects: bool,
) -> tuple[Resampled, Point]:
    """If points are very dear, runs of draws share one. All else is drawn afresh for each."""
    run = max(1, min(int(marginal.cost / SHARED), size // FEWEST_RUNS))
    distinct, runs = -(-size // run), np.arange(size) // run

    def completed(drawn: Resampled, heights: np.ndarray | None = None) -> tuple[Resampled, Point]:
        drawn = _taken(drawn, runs)
        return drawn, marginal.complete(drawn.points, drawn.picks, rng, effects, run, heights)

    if modes and _worth_a_sketch(marginal):
        try:
            sketch = _sketched(marginal, modes, rng)
            drawn = resample(sketch, modes, marginal.space, 3 * distinct, rng)  # so few repeat
            drawn, point = completed(thinned(drawn, distinct), heights := np.empty(size))
            heights += marginal.space.log_prior(drawn.points[drawn.picks])
            return _reweighed(drawn, point, heights, rng)
        except CheckFailed:
            pass
    return completed(resample(marginal.log_density, modes, marginal.space, distinct, rng))


def _worth_a_sketch(marginal: Marginal) -> bool:
    """With more parameters, a sketch needs more rounds, and more points in each."""
    size = len(marginal.space)
    return size <= MOST_SKETCHED and marginal.cost > DEAR * max(size / 3, 1) ** 3


def _taken(drawn: Resampled, which: np.ndarray) -> Resampled:
    return drawn._replace(picks=drawn.picks[which], log_density=drawn.log_density[which])


class _Sketch:
    """A log density kriged from its heights at some points. Far from them it has a t's tails."""

    def __init__(self, peak: Approximation, points: np.ndarray, heights: np.ndarray) -> None:
        self.centre, self.whitening = peak.centre, np.linalg.inv(peak.root).T
        self.kernel, self.top = Matern(2.5, len(peak.centre)), heights.max()
        self.known = known = (points - self.centre) @ self.whitening
        depths = np.arcsinh(np.minimum(self.top - heights, 50 * DEEP) / DEEP)
        among = self.kernel.among(known / REACH, known / REACH) + 1e-9 * np.eye(len(known))
        self.weights = linalg.solve(among, depths - self._usual(known), assume_a="pos")

    def _usual(self, w: np.ndarray) -> np.ndarray:
        squares = np.square(w).sum(axis=1)
        return np.arcsinh((FREEDOM + w.shape[1]) / 2 * np.log1p(squares / FREEDOM) / DEEP)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        w = (x - self.centre) @ self.whitening
        depths = self._usual(w) + self.kernel.among(w / REACH, self.known / REACH) @ self.weights
        return np.fmax(self.top - DEEP * np.sinh(depths), -np.inf)


def _sketched(marginal: Marginal, modes: list[Approximation], rng: np.random.Generator) -> Density:
    """It is drawn from, and compared at some of the draws and beyond, which then join it."""
    size, density, peak = len(marginal.space), marginal.log_density, modes[0]
    steps = np.vstack([np.zeros(size), 1.5 * rng.standard_normal((15 * size, size))])
    x = np.vstack([mode.centre + steps @ mode.root.T for mode in modes])
    heights = density(x)
    for attempt in range(ROUNDS):
        sketch = _Sketch(peak, x, heights)
        drawn = resample(sketch, modes, marginal.space, FEWEST, rng)
        draws = drawn.points[drawn.picks]
        probes = Probes.among(draws, 12 * size, np.asarray, rng)
        outposts = peak.centre + 1.5 * (probes.points[: 3 * size] - peak.centre)
        fresh = density(new := np.vstack([probes.points, outposts]))
        x, heights = np.vstack([x, new]), np.append(heights, fresh)
        gaps = fresh - sketch(new)
        missed = (gaps > 0.7) & (fresh > heights.max() - size - 7)
        error = probes.error(gaps[: len(probes.points)].clip(-1)).sd
        if error < CLOSE * (1 + attempt / 6) and not missed.any():
            return _Sketch(peak, x, heights)
    raise CheckFailed("no sketch came near enough")


def _reweighed(
    drawn: Resampled, point: Point, heights: np.ndarray, rng: np.random.Generator
) -> tuple[Resampled, Point]:
    """Resample the draws in place, by the ratio of the exact density to the sketch."""
    logs = heights - drawn.log_density
    weights, size = np.exp(logs - logs.max()), len(logs)
    effective = effective_size(weights)
    if not (effective > EVEN * size and weights.mean() * HARMLESS > 1):
        raise CheckFailed("the sketch is too far from the density")
    marks = (rng.random() + np.arange(size)) * weights.mean()
    sources = np.minimum(weights.cumsum().searchsorted(marks), size - 1)
    for draws in (point.top_level, *point.effects):
        draws[:] = draws[sources]
    error = np.sqrt(max(1 / effective - 1 / size, 0))
    attrs = drawn.attrs | {
        "log_evidence": drawn.attrs["log_evidence"] + logs.max() + np.log(weights.mean()),
        "log_evidence_error": np.hypot(drawn.attrs["log_evidence_error"], error),
    }
    return _taken(drawn._replace(log_density=heights, attrs=attrs), sources), point
