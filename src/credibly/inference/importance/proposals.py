"""Mixtures of multivariate t distributions, as proposals, and fitting one to weighted points."""

from typing import NamedTuple

import numpy as np
from scipy import special

from credibly.inference.algebra import batched


class Proposal(NamedTuple):
    shares: np.ndarray  # (components,)
    centres: np.ndarray  # (components, size)
    roots: np.ndarray  # (components, size, size): square roots of the scale matrices
    freedom: np.ndarray  # (components,)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        chosen = rng.choice(len(self.shares), count, p=self.shares)
        freedom = self.freedom[chosen]
        points = rng.standard_normal((count, self.centres.shape[1]))
        points *= np.sqrt(freedom / rng.chisquare(freedom))[:, None]
        for index, (centre, root) in enumerate(zip(self.centres, self.roots, strict=True)):
            points[chosen == index] = centre + points[chosen == index] @ root.T
        return points

    def parts(self, points: np.ndarray) -> np.ndarray:
        """The log of each component's share times its density: (components, points)."""
        size, freedom = points.shape[1], self.freedom[:, None]
        whitened = np.linalg.inv(self.roots) @ (points.T - self.centres[..., None])
        constant = (
            special.gammaln((freedom + size) / 2)
            - special.gammaln(freedom / 2)
            - size / 2 * np.log(np.pi * freedom)
            + (np.log(self.shares) - np.linalg.slogdet(self.roots)[1])[:, None]
        )
        distances = np.einsum("kdn,kdn->kn", whitened, whitened)
        return constant - (freedom + size) / 2 * np.log1p(distances / freedom)

    def logpdf(self, points: np.ndarray) -> np.ndarray:
        parts = self.parts(points)
        top = parts.max(axis=0)
        return top + np.log(np.exp(parts - top).sum(axis=0))

    def blended(self, other: "Proposal", share: float) -> "Proposal":
        """This mixture, with `share` of its mass given to the other."""
        mine, theirs = (
            self._replace(shares=self.shares * (1 - share)),
            other._replace(shares=other.shares * share),
        )
        return Proposal(*(np.concatenate(pair) for pair in zip(mine, theirs, strict=True)))

    def heavy(self) -> "Proposal":
        """Wider, and with tails that bound the importance weights (Hesterberg 1995)."""
        widening = 1 + 1 / np.sqrt(self.centres.shape[1] + 1)
        wide = self._replace(roots=self.roots * widening, freedom=np.full(len(self.shares), 4.0))
        cauchy = wide._replace(roots=wide.roots * widening, freedom=np.ones(len(self.shares)))
        return wide.blended(cauchy, 0.25)


def near_normal(shares: np.ndarray, centres: np.ndarray, roots: np.ndarray) -> Proposal:
    return Proposal(
        shares / shares.sum(), centres, roots, np.full(len(shares), 5.0 + 2 * centres.shape[1])
    )


def effective_size(weights: np.ndarray) -> float:
    return float(weights.sum() ** 2 / (weights @ weights))


def fitted(
    points: np.ndarray, weights: np.ndarray, rng: np.random.Generator
) -> tuple[Proposal, Proposal]:
    """One component, and as many as the weights can pay for, by weighted EM (Cappé et al. 2008).

    The points are in coordinates where the first guess was standard normal. The one component
    is shrunk to that guess by as much as its departure could be noise (Ledoit and Wolf 2004).
    """
    size, count, weights = points.shape[1], effective_size(weights), weights / weights.sum()
    mean = weights @ points
    scatter = (points - mean).T * weights @ (points - mean)
    variances = np.diag(scatter)
    correlation = scatter / np.sqrt(np.outer(variances, variances))
    sds = np.exp(_shrunk(np.log(variances) / 2, size / (2 * count)))
    correlation = np.eye(size) + _shrunk(correlation - np.eye(size), size * (size - 1) / count)
    root = sds[:, None] * np.linalg.cholesky(correlation + 1e-9 * np.eye(size))
    whole = near_normal(np.ones(1), _shrunk(mean, variances.sum() / count)[None], root[None])
    components = min(int(count / (1.2 * (size + 1) * (size + 2))), 6)
    if components < 2:
        return whole, whole
    seeds = points[rng.choice(len(points), components, replace=False, p=weights)]
    mixture = near_normal(
        np.ones(components), (seeds + mean) / 2, np.tile(root, (components, 1, 1))
    )
    for _ in range(12):
        mixture = _em_step(mixture, points, weights * count)
    return whole, mixture


def _shrunk(estimate: np.ndarray, noise: float) -> np.ndarray:
    """James and Stein's estimate, where `noise` is the expected sum of squares under zero."""
    return estimate * max(0.0, 1 - noise / (np.square(estimate).sum() + 1e-300))


def _em_step(mixture: Proposal, points: np.ndarray, weights: np.ndarray) -> Proposal:
    """Each component also keeps a few points' worth of its last shape, so none collapses."""
    parts = mixture.parts(points)
    claims = np.exp(parts - parts.max(axis=0))
    claims *= weights / claims.sum(axis=0)
    counts, kept = claims.sum(axis=1), points.shape[1] + 4.0
    centres = (claims @ points + mixture.centres) / (counts + 1)[:, None]
    offsets = points.T - centres[..., None]
    scatter = offsets * claims[:, None] @ offsets.mT + kept * mixture.roots @ mixture.roots.mT
    return near_normal(
        counts + 1, centres, batched.cholesky(scatter / (counts + kept)[:, None, None])
    )
