"""Posterior draws under flat priors, for many subsets of a generalised linear model at once.

Each model's proposals come from a t distribution about its maximum, and are resampled by their
importance weights. The further its likelihood is from normal, the more proposals it gets, however
few draws it is owed.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from credibly.errors import CheckFailed
from credibly.inference.approximation import Approximation
from credibly.inference.importance.resampling import resample
from credibly.inference.likelihood.ascent import Estimates
from credibly.inference.likelihood.ungrouped import Glm
from credibly.inference.transforms import Transform
from credibly.priors import univariate
from credibly.resources import slices

_REACH = 3.0  # standard errors from the maximum, where a normal's log density has fallen by 4.5


class _Proposal(NamedTuple):
    shortfall: float  # the most by which the likelihood may fall less than that
    freedom: float
    spare: int  # proposals beyond those that the draws need
    efficiency: float  # the fewest effective draws for each proposal


# A cell with k events has a shortfall near 4.5 / sqrt(k): so from about 50 events, and from 6.
_PROPOSALS = (_Proposal(0.6, 100, 16, 0.9), _Proposal(1.4, 12, 200, 0.55))


def draw(glm: Glm, maxima: Estimates, owed: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """`owed` draws from each model in turn; NaN for one whose weights fail their check."""
    drawn = [np.full((count, maxima.x.shape[1]), np.nan) for count in owed]
    waiting, shortfalls = glm.finite(maxima), _shortfalls(glm, maxima)
    for proposal in _PROPOSALS:
        if len(which := np.flatnonzero(waiting & (shortfalls < proposal.shortfall))):
            counts = (owed[which] / proposal.efficiency).astype(int) + proposal.spare
            pools = _proposed(glm, maxima.take(which), counts, proposal.freedom, rng)
            for model, (x, log_weights) in zip(which, pools, strict=True):
                weights = np.exp(log_weights - log_weights.max())
                if weights.mean() ** 2 >= proposal.efficiency * np.square(weights).mean():
                    ends = weights.cumsum()
                    marks = (rng.random() + np.arange(owed[model])) / owed[model] * ends[-1]
                    drawn[model], waiting[model] = x[ends[:-1].searchsorted(marks)], False
    for model in np.flatnonzero(waiting):
        with suppress(CheckFailed):
            drawn[model] = _adapted(glm, maxima.take(model), owed[model], rng)
    return np.vstack(drawn)


def _shortfalls(glm: Glm, maxima: Estimates) -> np.ndarray:
    """How much less than a normal each likelihood falls, in the least certain row's direction."""
    X, directions = glm.problem.columns[0].X, maxima.directions
    steps = np.zeros(maxima.x.shape)
    for part in slices(len(steps), len(X) * directions.shape[1]):
        loadings = directions[part] @ X.T
        rows = np.einsum("mdr,mdr->mr", loadings, loadings).argmax(axis=1)
        toward = loadings[np.arange(len(rows)), :, rows]
        toward /= np.linalg.norm(toward, axis=1, keepdims=True) + 1e-300
        steps[part] = _REACH * np.vecmat(toward, directions[part])
    sides = glm.log_likelihood(np.vstack([maxima.x - steps, maxima.x + steps])).reshape(2, -1)
    falls = maxima.log_likelihood - sides.max(axis=0)
    return np.where(maxima.free.any(axis=1), _REACH**2 / 2 - falls, 0)


def _proposed(
    glm: Glm, maxima: Estimates, counts: np.ndarray, freedom: float, rng: np.random.Generator
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each model's proposals, and their log weights."""
    points, densities = [], []
    for x, directions, size, count in zip(
        maxima.x, maxima.directions, maxima.free.sum(axis=1), counts, strict=True
    ):
        z = rng.standard_normal((count, size)) * np.sqrt(
            freedom / rng.chisquare(freedom, (count, 1))
        )
        points.append(x + z @ directions[:size])
        densities.append(-(freedom + size) / 2 * np.log1p(np.vecdot(z, z) / freedom))
    log_weights = glm.log_likelihood(np.vstack(points)) - np.concatenate(densities)
    return list(zip(points, np.split(log_weights, counts.cumsum()[:-1]), strict=True))


def _adapted(glm: Glm, one: Estimates, count: int, rng: np.random.Generator) -> np.ndarray:
    """By the importance engine's adaptive proposals, with its checks."""
    size = int(one.free.sum())
    directions, flat = one.directions[:size], Transform([univariate("flat")] * size)
    found = resample(
        lambda z: glm.log_likelihood(one.x + z @ directions),
        [Approximation(np.zeros(size), np.eye(size), 0.0)],
        flat,
        int(count),
        rng,
    )
    return one.x + found.points[found.picks] @ directions
