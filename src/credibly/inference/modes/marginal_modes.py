"""The modes of a normal model's collapsed posterior."""

import numpy as np

from credibly.inference import approximation
from credibly.inference.approximation import Approximation
from credibly.inference.latent import pooling
from credibly.inference.latent.marginal import Marginal
from credibly.inference.modes.starts import Pooled

NEAR = 4  # sds from a known mode, within which a climb would end there
STEP = 0.1  # of differences in a log scale


def search(
    marginal: Marginal, pooled: Pooled, noise: float
) -> tuple[list[Approximation], list[np.ndarray]]:
    """The modes that matter, heaviest first, and the other places where climbs came to rest."""
    problem, space, kept = marginal.problem, marginal.space, marginal.kept
    if not len(space):
        return [], []
    noises = [noise] * len(marginal.parameters.blocks)
    hyper = pooling.pooled_scales(problem, noises)
    # Those of dependent errors start at their priors' medians.
    last = np.array([p.median for p in marginal.top_level[len(marginal.parameters.top_level) :]])
    errors = np.concatenate([pooled.errors, hyper / 4, 0 * last + 0.1])[kept]

    def start(population: np.ndarray, hyper: np.ndarray) -> np.ndarray:
        return space.unconstrain(np.concatenate([population, hyper, last])[kept], errors)

    data_side, *prior_sides = (start(values, hyper) for values in pooled.sides(kept))
    density, scales = marginal.log_density, np.arange(len(marginal.odd), len(kept))
    root, found, rested = _first_root(marginal, data_side, errors), list[Approximation](), []
    moved = [approximation.best_scales(density, x, scales) for x in prior_sides]
    approximation.explore(found, density, [data_side, *moved], root, scales)

    def climb(free: np.ndarray) -> bool:
        x = _descended(marginal, _adjusted(marginal, start(pooled.values, free), root), found)
        before = len(found)
        if not any(known.holds(x, NEAR) for known in found):
            rested.append(x)
            approximation.explore(found, density, [x], root, scales)
        return len(found) > before

    pooling.try_unpooled(problem, noises, climb)
    modes = approximation.weighty(found)
    return modes, rested + [peak.centre for peak in found if peak is not modes[0]]


def _first_root(marginal: Marginal, x: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """A first guess at a root of the coordinates' covariance."""
    space, odd, root = marginal.space, slice(len(marginal.odd)), np.diag(errors)
    root[odd, odd] = marginal.odd_root
    root /= np.diag(space.jacobian(x))[:, None]
    root[space.bounded] /= np.maximum(2 * np.linalg.norm(root[space.bounded], axis=1), 1)[:, None]
    return root


def _adjusted(marginal: Marginal, x: np.ndarray, root: np.ndarray) -> np.ndarray:
    """x with the coefficients that are not integrated out at their best, given its scales."""
    if not (count := len(marginal.odd)):
        return x

    def density(odd: np.ndarray) -> np.ndarray:
        return marginal.log_density(np.hstack([odd, np.tile(x[count:], (len(odd), 1))]))

    return np.append(
        approximation.ascend(density, x[:count], root[:count, :count]).centre, x[count:]
    )


def _descended(marginal: Marginal, x: np.ndarray, found: list[Approximation]) -> np.ndarray:
    """Bring the sds down by EM, which unlike Newton's method cannot leap over a mode.

    If n normal variables share an sd, and the log likelihood has the slope g in its log, then
    EM multiplies their variance by 1 + g / n.
    """
    counts = _counts(marginal)
    sds = np.flatnonzero(counts)
    steps = STEP * np.eye(len(x))[sds]
    for _ in range(20):
        points = x + np.vstack([steps, -steps])
        heights = marginal.log_likelihood(points)
        slopes = np.subtract(*np.split(heights, 2)) / (2 * STEP)
        if not np.isfinite(slopes).all():
            break
        moves = np.log(np.clip(1 + slopes / counts[sds], 1e-4, 1e4)) / 2
        x = x + moves @ steps / STEP
        if np.abs(moves).max() < 0.1 or any(known.holds(x, NEAR) for known in found):
            break
    return x


def _counts(marginal: Marginal) -> np.ndarray:
    """How many normal variables each kept parameter is the sd of."""
    parameters = marginal.parameters
    counts = np.zeros(len(marginal.top_level))
    counts[parameters.scalar_span] = marginal.count
    for block, _, span in parameters.blocks:
        sds = len(block.sd_names)
        counts[span.start : span.start + sds] = np.prod(block.shape) / sds
    return counts[marginal.kept]
