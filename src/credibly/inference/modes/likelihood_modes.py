"""Look for the modes that a likelihood makes on its own, as heavy tails and mixtures do."""

import numpy as np
from scipy import linalg

from credibly.inference.approximation import weighty
from credibly.inference.latent import laplace
from credibly.inference.modes import hills
from credibly.inference.problem import WEAK, Problem

ROWS = 300  # enough to show where the modes lie
RAYS = 60
CLIMBS = 8  # from rays, and again from the priors
MOST = 40  # parameters, beyond which a ray has no chance of passing a mode
WITHIN = 10.0  # of the best log mass; lower ones are mostly saddles where a climb stalled
_ALONG = np.linspace(0, 1.8, 14) ** 2  # in typical changes


def other_starts(problem: Problem, mode: laplace.Mode) -> list[np.ndarray]:
    """Other modes of the posterior, given some of the rows and no groups."""
    if problem.spec.likelihood.normal_scale or not 0 < len(problem.space) <= MOST:
        return []
    rng, found = np.random.default_rng(0), list[laplace.Mode]()
    if len(problem.rows) > ROWS:
        kept = rng.choice(len(problem.rows), ROWS, replace=False)
        problem = Problem(problem.spec, problem.rows.take(kept), problem.weights[kept])
    starts = [*_past_valleys(problem, mode.centre, rng), *_from_priors(problem, mode.centre, rng)]
    for start in [mode.centre, *starts] if starts else []:
        hills.explore(found, problem, start, pooled=1)
    return [other.centre for other in weighty(found, WITHIN) if other is not found[0]]


def _past_valleys(problem: Problem, centre: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The highest points at which the density rises again, along rays from the mode.

    Rays leave bounded parameters alone: a growing sigma makes up for any error, and so for a rise.
    """
    space, scalars = problem.space, problem.spec.parameters.scalar_span
    typical = linalg.block_diag(*(columns.ridge for columns in problem.columns)) / WEAK
    spreads = [np.std(prior.sample) / 2 if prior.proper else 1 for prior in space.priors[scalars]]
    rays = rng.standard_normal((RAYS, len(space)))
    rays *= rng.random(rays.shape) < np.linspace(0.3, 1, RAYS)[:, None]
    rays /= np.linalg.norm(rays, axis=1, keepdims=True) + 1e-300
    rays = rays @ linalg.block_diag(np.linalg.inv(typical), np.diag(spreads)).T
    rays[:, space.bounded] = 0
    points = centre + _ALONG[:, None, None] * rays
    heights = problem.log_density(points.reshape(-1, len(space))).reshape(len(_ALONG), RAYS)
    # The mode of these few rows is a little way off, so a rise counts only after a fall.
    slopes = np.diff(heights, axis=0)
    risen = np.where((slopes > 0) & np.logical_or.accumulate(slopes < 0), heights[1:], -np.inf)
    best = [ray for ray in np.argsort(-risen.max(axis=0)) if risen[:, ray].max() > -np.inf]
    return points[1:][risen.argmax(axis=0)[best], best][:CLIMBS]


def _from_priors(problem: Problem, centre: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A user's family may be a mixture whose parts can trade their parameters."""
    space, parameters = problem.space, problem.spec.parameters
    count = CLIMBS if len(parameters.scalars) > 1 and not problem.spec.family.built_in else 0
    values = np.tile(space.constrain(centre), (count, 1))
    for index, prior in enumerate(parameters.scalars.values(), parameters.scalar_span.start):
        if count and prior.proper:
            values[:, index] = rng.choice(prior.sample, count)
    return space.unconstrain(values, 0.1)
