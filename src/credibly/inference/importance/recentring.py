"""Coordinates for proposals, in which a block's effects are standard normal given all the rest.

Non-centred effects make a funnel where their data are strong, and centred ones where they are weak.
So each draw's effects are measured from their conditional mean, in units of their conditional
covariance, under a quadratic that stands for the log likelihood. It only sets the coordinates.
"""

import numpy as np
from scipy import special

from credibly.errors import CheckFailed
from credibly.inference.approximation import Approximation, ascend, derivatives, stencil_of, weighty
from credibly.inference.direct import Direct
from credibly.inference.problem import defined
from credibly.resources import slices
from credibly.terms import Block

STEP = 0.3  # of differences, in conditional sds
FURTHEST = 1e3  # times the scales at the mode, beyond which the coordinates stop following them
RIVAL = 6.0  # a mode whose log mass is within this of the best may gain from the groups


class Recentred:
    """The quadratic is in z, the non-centred effects under the scales at `centre`."""

    def __init__(self, model: Direct, centre: np.ndarray, sds: np.ndarray) -> None:
        self.model, self.centre, self.blocks = model, centre, []
        scores = np.zeros(len(centre), bool)
        free = ~scores
        for term, span in model.spans.items():
            if isinstance(term, Block):
                hyper = slice(span.start, span.start + len(term.hyperpriors))
                scores[hyper.stop : span.stop], free[hyper] = True, False
                root = term.root(model.space.constrain(centre[None])[:, hyper])[0]
                self.blocks.append((term, hyper, np.linalg.pinv(root)))
        self.scores, self.others = np.flatnonzero(scores), np.flatnonzero(free & ~scores)
        moved, count = np.append(self.scores, self.others), len(self.scores)
        offsets, pairs = stencil_of(len(moved))
        points = np.tile(centre, (len(offsets), 1))
        points[:, moved] += STEP * offsets * sds[moved]
        gradient, curvature = derivatives(model.log_likelihood(points), pairs, STEP)
        gradient = np.nan_to_num(gradient / sds[moved], posinf=0, neginf=0)[:count]
        curvature = np.nan_to_num(curvature / np.outer(sds[moved], sds[moved]), posinf=0, neginf=0)
        sizes, axes = np.linalg.eigh(curvature[:count, :count])
        self.precision = axes * sizes.clip(0, FURTHEST**2) @ axes.T
        self.pull = gradient + self.precision @ centre[self.scores]
        self.coupling = curvature[count:, :count]

    def _scaling(self, u: np.ndarray) -> np.ndarray:
        """The matrices that turn each draw's own non-centred effects into z."""
        values, start = self.model.space.constrain(u), 0
        scaling = np.zeros((len(u), len(self.scores), len(self.scores)))
        for block, hyper, inverse in self.blocks:
            own = np.nan_to_num(inverse @ block.root(values[:, hyper])).clip(-FURTHEST, FURTHEST)
            for _ in range(block.shape[0]):
                level = slice(start, start := start + block.shape[1])
                scaling[:, level, level] = own
        return scaling

    def _shifts(self, u: np.ndarray) -> np.ndarray:
        """From the centre. A share acts on its own scale, which ends where its log odds do not."""
        shifts, two = u - self.centre, self.model.space.two
        middle = special.expit(self.centre[two])
        shifts[:, two] = (special.expit(u[:, two]) - middle) / (middle * (1 - middle))
        return shifts

    def unwarp(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The model's own coordinates, and the log Jacobian."""
        x, log_jacobian = u.copy(), np.empty(len(u))
        for part in slices(len(u), len(self.scores) ** 2):
            scaling, own = self._scaling(u[part]), u[part]
            pull = self.pull - self._shifts(own)[:, self.others] @ self.coupling
            precision = scaling.mT @ self.precision @ scaling + np.eye(len(self.scores))
            root = np.linalg.cholesky(precision)
            # With precision = R R', the mean plus R'^-1 w is precision^-1 (pull + R w).
            total = np.vecmat(pull, scaling) + np.matvec(root, own[:, self.scores])
            x[part, self.scores] = np.linalg.solve(precision, total[..., None])[..., 0]
            log_jacobian[part] = -np.log(np.diagonal(root, axis1=1, axis2=2)).sum(axis=1)
        return x, log_jacobian

    def log_density(self, u: np.ndarray) -> np.ndarray:
        x, log_jacobian = self.unwarp(u)
        return defined(self.model.log_density(x) + log_jacobian)


def recentred(model: Direct) -> tuple[Recentred, Approximation]:
    """The coordinates, and the mode in them. A second quadratic is taken at the first's mode."""
    x, sds = _first_point(model)
    for _ in range(2):
        warp = Recentred(model, x, sds)
        start, widths = x.copy(), sds.copy()
        start[warp.scores], widths[warp.scores] = 0, 1
        peak = ascend(warp.log_density, start, np.diag(widths), tolerance=0.2)
        x = warp.unwarp(peak.centre[None])[0][0]
    if not np.isfinite(peak.log_mass):
        raise CheckFailed("no mode of the posterior was found")
    return warp, peak


def _first_point(model: Direct) -> tuple[np.ndarray, np.ndarray]:
    """The mode under fixed scales, from the one without effects, and its conditional sds.

    With free scales, non-centred effects have their mode far along a curved ridge.
    """
    bare = Direct(model.problem, effects=False)
    if len(peaks := weighty(bare.modes(), RIVAL)) != 1:
        raise CheckFailed("without its groups the posterior does not have one clear mode")
    typical = np.array([prior.median if prior.proper else 1.0 for prior in model.space.priors])
    x = np.nan_to_num(model.space.unconstrain(typical))
    sds, free, count = np.full(len(x), 0.3), np.ones(len(x), bool), len(model.population)
    same = np.r_[:count, *(model.spans[term] for term in bare.spans)]
    x[same], sds[same] = peaks[0].centre, _conditional_sds(peaks[0])
    for term, span in model.spans.items():
        if isinstance(term, Block):
            free[span.start : span.start + len(term.hyperpriors)] = False

    def density(points: np.ndarray) -> np.ndarray:
        whole = np.tile(x, (len(points), 1))
        whole[:, free] = points
        return model.log_density(whole)

    peak = ascend(density, x[free], np.diag(sds[free]), tolerance=0.2)
    x[free], sds[free] = peak.centre, _conditional_sds(peak)
    return x, sds


def _conditional_sds(peak: Approximation) -> np.ndarray:
    return 1 / np.linalg.norm(np.linalg.inv(peak.root), axis=0)
