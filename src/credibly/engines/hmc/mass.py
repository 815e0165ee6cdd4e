"""Bridge sampling where most coordinates are near standard normal, given a few leading ones.

A dense proposal for hundreds of coordinates would be mostly noise. The gradient gives their
conditional means and scales with next to none: for a normal, w + variance * gradient is the mean.
"""

from typing import NamedTuple, Self

import numpy as np

from credibly.inference.approximation import Density
from credibly.inference.importance.bridge import Evidence, ratio
from credibly.inference.importance.proposals import Proposal, fitted
from credibly.resources import slices

PROPOSALS = 3  # for each draw, since they cost far less than a path
NUMBERS = 2**22  # in the proposals that are held at once


def mass(
    density: Density,
    w: np.ndarray,
    log_density: np.ndarray,
    gradients: np.ndarray,
    leading: int,
    rng: np.random.Generator,
) -> Evidence:
    """From a density's draws, chain after chain. Each half shapes the proposal for the other."""
    halves, found = [slice(len(w) // 2), slice(len(w) // 2, None)], []
    for shaping, kept in (halves, halves[::-1]):
        proposal = _Conditional.of(w[shaping], gradients[shaping], leading, rng)
        parts = slices(PROPOSALS * len(w) // 2, w.shape[1], NUMBERS)
        proposed = (proposal.draw(part.stop - part.start, rng) for part in parts)
        others = np.concatenate([density(own) - proposal.logpdf(own) for own in proposed])
        found.append(ratio(log_density[kept] - proposal.logpdf(w[kept]), others))
    logs, errors = np.transpose(found)
    return Evidence(logs.mean(), float(np.linalg.norm(errors)) / 2)


class _Conditional(NamedTuple):
    """A mixture for the leading coordinates, and independent normals for the rest given those."""

    centre: np.ndarray
    root: np.ndarray
    mixture: Proposal
    slopes: np.ndarray
    sds: np.ndarray

    @classmethod
    def of(
        cls, w: np.ndarray, gradients: np.ndarray, leading: int, rng: np.random.Generator
    ) -> Self:
        first, rest, pulls = w[:, :leading], w[:, leading:], gradients[:, leading:]
        centre, root = first.mean(axis=0), np.linalg.cholesky(np.atleast_2d(np.cov(first.T)))
        standard = np.linalg.solve(root, (first - centre).T).T
        X = _features(standard)
        solver = np.linalg.pinv(X)
        spread, stiffness = ((own - X @ (solver @ own)).std(axis=0) for own in (rest, pulls))
        variances, mixture = spread / stiffness, fitted(standard, np.ones(len(w)), rng)[1]
        return cls(centre, root, mixture, solver @ (rest + variances * pulls), np.sqrt(variances))

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        standard, noise = self.mixture.draw(size, rng), rng.standard_normal((size, len(self.sds)))
        rest = _features(standard) @ self.slopes + self.sds * noise
        return np.hstack([self.centre + standard @ self.root.T, rest])

    def logpdf(self, w: np.ndarray) -> np.ndarray:
        first, rest = np.hsplit(w, [len(self.centre)])
        standard = np.linalg.solve(self.root, (first - self.centre).T).T
        z = (rest - _features(standard) @ self.slopes) / self.sds
        volume = np.log(self.root.diagonal()).sum() + np.log(np.sqrt(2 * np.pi) * self.sds).sum()
        return self.mixture.logpdf(standard) - np.vecdot(z, z) / 2 - volume


def _features(standard: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(standard)), standard, standard.clip(-3, 3) ** 2])
