"""Draws from a posterior whose likelihood is a polynomial, and a measure of that one's error.

If the log density is off by an amount whose sd over the posterior is e, no mean or probability
moves by more than about e of its own sd (by the Cauchy-Schwarz inequality). Monte Carlo error is
1 / √draws in the same units, and e is held to half of that.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from credibly.errors import CheckFailed
from credibly.inference.approximation import Approximation, Density, ascend
from credibly.inference.importance.resampling import FEWEST, Resampled, resample
from credibly.inference.stand_in.polynomial import Polynomial, quadratic_terms
from credibly.inference.transforms import Transform

type Smoothing = Callable[[np.ndarray], np.ndarray]  # to coordinates that suit a polynomial

SPARE = 40  # points in each check, and beyond the quadratic's terms in the first fit
OUTPOSTS, STRETCH = 8, 1.4  # of the outermost points, which are also taken this much further out
ROUNDS = 7
MOST_PARAMETERS = 40


def tolerance(draws: int) -> float:
    return 0.5 / np.sqrt(max(draws, FEWEST))


def expected_evaluations(parameters: int, rows: int) -> float:
    """A rough count. The fewer the rows, the more of the cubic terms matter."""
    cubic = parameters**3 / 6 * min(20_000 / rows, 1)
    return _first_points(parameters) + 3 * (SPARE + OUTPOSTS) + cubic


def _first_points(parameters: int) -> int:
    return int(1.2 * quadratic_terms(parameters)) + SPARE


class Error(NamedTuple):
    """Of a log density, over the posterior."""

    mean: float
    sd: float

    def added_to(self, drawn: Resampled) -> Resampled:
        """The draws, with their evidence corrected and this error on their record."""
        attrs = {
            "log_evidence": drawn.attrs["log_evidence"] + self.mean,
            "log_evidence_error": np.hypot(drawn.attrs["log_evidence_error"], self.sd),
            "density_error": drawn.attrs.get("density_error", 0) + self.sd,
        }
        return drawn._replace(attrs=drawn.attrs | attrs)


class Probes(NamedTuple):
    """A few draws, from the very edge to the centre, and the mass that each stands for."""

    points: np.ndarray
    masses: np.ndarray

    @classmethod
    def among(
        cls, draws: np.ndarray, count: int, smoothing: Smoothing, rng: np.random.Generator
    ) -> "Probes":
        """One from each of some shells, which hold more and more of the mass on the way in."""
        smooth = smoothing(draws)
        standard = np.linalg.svd(smooth - smooth.mean(axis=0), full_matrices=False)[0]
        inward = np.argsort(-np.square(standard).sum(axis=1))
        shares = np.linspace(0, 1, count + 1) ** 3
        edges = np.arange(count + 1) + ((len(draws) - count) * shares).astype(int)
        return cls(draws[inward[rng.integers(edges[:-1], edges[1:])]], np.diff(edges) / len(draws))

    def only(self, kept: np.ndarray) -> "Probes":
        return Probes(self.points[kept], self.masses[kept] / self.masses[kept].sum())

    def error(self, gaps: np.ndarray) -> Error:
        mean = self.masses @ gaps
        sd = np.sqrt(self.masses @ (gaps - mean) ** 2 / (1 - self.masses @ self.masses))
        return Error(mean, np.nan_to_num(sd, nan=np.inf))


def is_near(log_density: np.ndarray, parameters: int) -> np.ndarray:
    """Which points are high enough to be among the draws of so many parameters."""
    return log_density > log_density.max() - parameters - 15


def normal_draws(peak: Approximation, rng: np.random.Generator) -> np.ndarray:
    return peak.centre + rng.standard_normal((2 * FEWEST, len(peak.root))) @ peak.root.T


def by_stand_in(
    log_likelihood: Density,
    peak: Approximation,
    space: Transform,
    size: int,
    rng: np.random.Generator,
    smoothing: Smoothing = np.asarray,
) -> Resampled | None:
    """As `resample` on the likelihood times `space`'s prior, for some hundreds of evaluations.

    It fits, draws, and compares at some of the draws. While that fails, those join the fit. The
    result is None if no polynomial comes near enough. Any other mode is the caller's to rule out.
    """
    parameters, sds, enough = len(space), list[float](), 0.75 * tolerance(size)
    if parameters > MOST_PARAMETERS:
        return None
    draws = normal_draws(peak, rng)
    x = Probes.among(draws, _first_points(parameters), smoothing, rng).points
    heights, outermost = log_likelihood(x), x[:OUTPOSTS]
    with suppress(CheckFailed):
        for _ in range(ROUNDS):
            outposts = peak.centre + STRETCH * (outermost - peak.centre)
            x, heights = np.vstack([x, outposts]), np.append(heights, log_likelihood(outposts))
            near = is_near(heights + space.log_prior(x), 2 * parameters + 10)
            if near.sum() < quadratic_terms(parameters) + SPARE / 4:
                break
            polynomial = Polynomial(smoothing(x[near]), heights[near], smoothing(draws))

            def stand_in(x: np.ndarray, polynomial: Polynomial = polynomial) -> np.ndarray:
                return polynomial(smoothing(x)) + space.log_prior(x)

            peak = ascend(stand_in, peak.centre, peak.root)
            drawn = resample(stand_in, [peak], space, max(size, FEWEST), rng)
            draws = drawn.points[drawn.picks]
            probes = Probes.among(draws, max(SPARE, len(x) // 3), smoothing, rng)
            fresh = log_likelihood(probes.points)
            error = probes.error(fresh - polynomial(smoothing(probes.points)))
            if error.sd < enough:
                return thinned(error.added_to(drawn), size)
            sds.append(error.sd)
            if len(sds) > 2 and not error.sd < max(sds[-3] / 3, 2 * enough):
                break
            x, heights = np.vstack([x, probes.points]), np.append(heights, fresh)
            outermost = probes.points[:OUTPOSTS]
    return None


def thinned(drawn: Resampled, size: int) -> Resampled:
    kept = np.arange(size) * len(drawn.picks) // size
    return drawn._replace(picks=drawn.picks[kept], log_density=drawn.log_density[kept])
