"""Estimates of the blocks' covariances, made between the steps of the search for a mode."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from credibly.inference import approximation
from credibly.inference.algebra import batched
from credibly.inference.algebra.block_cholesky import block_diagonal
from credibly.inference.problem import Problem, defined
from credibly.inference.transforms import Transform
from credibly.terms import Block

WIDEST = 4  # effects of one level, beyond which their correlations are left at zero
_SCAN = np.sinh(np.linspace(-4.5, 4.5, 91)) / 3  # shifts of a log scale, finest near zero


class Scales:
    """The blocks' hyperparameters, and the effects' prior under them. Local scales stay at one."""

    def __init__(self, problem: Problem, order: list[int], values: np.ndarray) -> None:
        parameters, first = problem.spec.parameters, len(problem.space)
        self.blocks = [
            (block, slice(span.start - first, span.stop - first))
            for block, _, span in (parameters.blocks[index] for index in order)
        ]
        self.space = Transform(parameters.top_level[first:] if order else ())
        self.widths = np.ones(len(self.space))
        for block, span in self.blocks:
            if block.covariance == "correlated":
                self.widths[span] = min(0.7, 3 / np.sqrt(block.shape[0] + 1))
        self.move(self.space.unconstrain(values, values / 4))

    def move(self, x: np.ndarray) -> None:
        values = self.space.constrain(x)[None]
        self.x, self.roots = x, [block.root(values[:, span])[0] for block, span in self.blocks]
        self._inverses = [np.linalg.inv(root) for root in self.roots]

    def _by_block(self, effects: np.ndarray) -> list[np.ndarray]:
        ends = np.cumsum([np.prod(block.shape) for block, _ in self.blocks])
        parts = zip(np.split(effects, ends[:-1]), self.blocks, strict=False)
        return [part.reshape(block.shape) for part, (block, _) in parts]

    def _each_level(self, matrices: list[np.ndarray]) -> list[np.ndarray]:
        pairs = zip(matrices, self.blocks, strict=True)
        return [np.broadcast_to(own, (block.shape[0], *own.shape)) for own, (block, _) in pairs]

    def whitened(self, effects: np.ndarray) -> np.ndarray:
        """The standard normal variables behind these effects."""
        pairs = zip(self._by_block(effects), self._inverses, strict=True)
        return np.concatenate([np.zeros(0), *((own @ inverse.T).ravel() for own, inverse in pairs)])

    def score(self, effects: np.ndarray) -> np.ndarray:
        """The gradient of the effects' log prior."""
        pairs = zip(self._by_block(self.whitened(effects)), self._inverses, strict=True)
        return -np.concatenate([np.zeros(0), *((own @ inverse).ravel() for own, inverse in pairs)])

    @property
    def precisions(self) -> list[np.ndarray]:
        """The prior precision of each level of each block."""
        return self._each_level([inverse.T @ inverse for inverse in self._inverses])

    @property
    def whitening(self) -> sparse.csr_array:
        return block_diagonal(*self._each_level(self._inverses))

    @property
    def log_prior(self) -> float:
        """The hyperparameters' log prior, and the effects' log normaliser."""
        if not self.blocks:
            return 0.0
        pairs = zip(self.blocks, self.roots, strict=True)
        volume = sum(block.shape[0] * np.log(np.diag(root)).sum() for (block, _), root in pairs)
        return float(self.space.log_prior(self.x[None])[0] - volume)

    def update(self, effects: np.ndarray, factors: list[np.ndarray]) -> tuple[np.ndarray, float]:
        """Better hyperparameters, and the longest move to them in posterior sds.

        `factors` holds U for each level of each block, where U'U is its posterior precision.
        """
        x = self.x.copy()
        parts = zip(self.blocks, self._by_block(effects), factors, self.precisions, strict=True)
        for (block, span), own, factor, prior in parts:
            # A sample of the levels says as much about a scale as is needed here.
            stride = block.shape[0] // (200 if block.covariance == "correlated" else 2000) + 1
            levels = _Levels(own[::stride], factor[::stride], prior[0], stride)
            space = Transform(self.space.priors[span])
            if block.covariance == "correlated" and block.shape[1] <= WIDEST:
                x[span], self.widths[span] = levels.climbed(
                    block, space, x[span], self.widths[span]
                )
            else:
                centres, widths = levels.scanned(block, space, x[span])
                own_sds = slice(span.start, span.start + len(centres))
                x[own_sds], self.widths[own_sds] = centres, widths
        x = np.where(np.isfinite(x), x, self.x)
        return x, float(np.max(np.abs(x - self.x) / np.maximum(self.widths, 0.05), initial=0))


class _Levels(NamedTuple):
    """Some of a block's levels, each as if seen once with the precision and score it has now.

    With the data's precision D and score s, effects with the covariance RR' have the log marginal
    likelihood (s'R M^-1 R's - log |M|) / 2, where M = I + R'DR.
    """

    effects: np.ndarray
    factors: np.ndarray
    prior: np.ndarray  # the precision that the factors include
    weight: int  # how many levels each stands for

    def scanned(
        self, block: Block, space: Transform, x: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The posterior mean and sd of each scale's coordinate, taking the effects one by one."""
        posterior = np.diagonal(self.factors, axis1=1, axis2=2) ** 2
        precision, score = np.maximum(posterior - np.diag(self.prior), 0), self.effects * posterior
        hyper = space.constrain(grid := x + _SCAN[:, None])
        if block.covariance == "local":
            hyper[:, 1:] = 1
        variances = block.scales(hyper)[:, None] ** 2
        fits = score**2 * variances / (1 + precision * variances) - np.log1p(precision * variances)
        fits = self.weight * fits.sum(axis=1) / 2
        if len(block.sd_names) == 1:
            fits = fits.sum(axis=1, keepdims=True)
        heights = np.nan_to_num(fits + space.separate(grid)[:, : fits.shape[1]], nan=-np.inf)
        mass = np.exp(heights - heights.max(axis=0)) * np.gradient(_SCAN)[:, None]
        mass /= mass.sum(axis=0)
        shifts = _SCAN @ mass
        variances = ((_SCAN[:, None] - shifts) ** 2 * mass).sum(axis=0)
        return x[: len(shifts)] + shifts, np.sqrt(variances + 2e-4)

    def climbed(
        self, block: Block, space: Transform, x: np.ndarray, widths: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The joint mode of the sds' and correlations' coordinates, and their sds there."""
        posterior = self.factors.mT @ self.factors
        sds, scores = np.sqrt(posterior.diagonal(0, 1, 2)), np.matvec(posterior, self.effects)
        units = sds[:, :, None] * sds[:, None]
        sizes, axes = np.linalg.eigh((posterior - self.prior) / units)
        precision = axes * sizes.clip(0)[:, None] @ axes.mT * units

        def density(x: np.ndarray) -> np.ndarray:
            roots = block.root(space.constrain(x))[:, None]
            factor = batched.cholesky(np.eye(block.shape[1]) + roots.mT @ precision @ roots)
            half = np.matvec(batched.inverse(factor), np.vecmat(scores, roots))
            fits = np.vecdot(half, half) / 2 - batched.log_determinant(factor)
            return defined(self.weight * fits.sum(axis=1) + space.log_prior(x))

        peak = approximation.ascend(density, x, np.diag(widths / 2), tolerance=0.2)
        return peak.centre, np.linalg.norm(peak.root, axis=1).clip(0.01, 1.5)
