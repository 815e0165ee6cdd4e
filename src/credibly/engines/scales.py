"""Estimates of the blocks' covariances, made between the steps of the search for a mode."""

import numpy as np
from scipy import sparse

from credibly.engines import stacked
from credibly.engines.elimination import block_diagonal
from credibly.engines.pooling import first_scales
from credibly.engines.problem import Problem
from credibly.engines.space import Space
from credibly.spec import Block, Shrinkage

__all__ = ["Scales", "first_scales"]

_SCAN = np.sinh(np.linspace(-4.5, 4.5, 91)) / 3  # shifts of a log scale, finest near zero


class Scales:
    """The blocks' hyperparameters, and the effects' prior under them. Local scales stay at one.

    One level's effects are `root @ standard normal`, with a lower triangular root. Its diagonal
    holds the sds of the innovations: what is new in each effect, given those before it.
    """

    def __init__(self, problem: Problem, order: list[int], values: np.ndarray) -> None:
        parameters, first = problem.spec.parameters, len(problem.space)
        self.blocks = [
            (block, slice(span.start - first, span.stop - first))
            for block, _, span in (parameters.blocks[index] for index in order)
        ]
        self.space = Space(parameters.top[first:] if order else ())
        self.widths = np.ones(len(self.space))
        for block, span in self.blocks:
            if block.lkj:
                self.widths[span] = min(1, 3 / np.sqrt(block.shape[0] + 1), block.lkj.eta**-0.5)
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
        grid = self.x + _SCAN[:, None]
        priors, values = self.space.separate(grid), self.space.constrain(grid)
        parts = zip(self.blocks, self.roots, self._by_block(effects), factors, strict=True)
        for (block, span), root, own, factor in parts:
            # A few thousand levels say as much about a scale as is needed here.
            stride = block.shape[0] // 2000 + 1
            own, factor = own[::stride], factor[::stride]
            fits = stride * _scanned(block, values[:, span], root, own, factor)
            for place, fit in enumerate(fits.T, span.start):
                height = np.nan_to_num(fit + priors[:, place], nan=-np.inf)
                mass = np.exp(height - height.max()) * np.gradient(_SCAN)
                shift = np.average(_SCAN, weights=mass)
                x[place] += shift
                self.widths[place] = np.sqrt(np.average((_SCAN - shift) ** 2, weights=mass) + 2e-4)
            if isinstance(block, Block) and block.lkj:
                hyper = self.space.constrain(x)
                innovations = np.diag(block.root(hyper[None, span])[0])
                hyper[span] = block.hyperparameters(_regression(block, own, factor) * innovations)
                x[span] = self.space.unconstrain(hyper, np.abs(hyper) / 4)[span]
        x = np.where(np.isfinite(x), x, self.x)
        return x, float(np.max(np.abs(x - self.x) / np.maximum(self.widths, 0.05), initial=0))


def _scanned(
    block: Block | Shrinkage,
    hyper: np.ndarray,
    root: np.ndarray,
    effects: np.ndarray,
    factor: np.ndarray,
) -> np.ndarray:
    """The log marginal likelihood of each of a block's scales, at each row of `hyper`.

    Each innovation is treated as seen once, with the precision and the score that it has now.
    With the variance v it then adds (score² v / (1 + precision v) - log(1 + precision v)) / 2.
    """
    sds, posterior = np.diag(root), np.diagonal(factor, axis1=1, axis2=2) ** 2
    innovations = np.linalg.solve(root / sds, effects.T).T
    precision, score = np.maximum(posterior - sds**-2, 0), innovations * posterior
    if isinstance(block, Shrinkage):
        hyper = np.column_stack([hyper[:, 0], np.ones_like(hyper[:, 1:])])
    variances = np.square(block.scales(hyper) * sds / np.linalg.norm(root, axis=1))[:, None]
    fits = score**2 * variances / (1 + precision * variances) - np.log1p(precision * variances)
    fits = fits.sum(axis=1) / 2
    return fits.sum(axis=1, keepdims=True) if block.kind in ("smooth", "horseshoe") else fits


def _regression(block: Block, effects: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """The effects' loadings on their innovations, by a step of EM, shrunk as LKJ would."""
    assert block.lkj is not None
    spread = stacked.inverse(factor)
    root = stacked.cholesky(effects.T @ effects + (spread @ spread.mT).sum(axis=0))
    unexplained = np.diag(root) ** 2 / np.square(root).sum(axis=1)
    kept = block.shape[0] / (block.shape[0] + 2 * block.lkj.eta * unexplained)
    return np.eye(len(root)) + kept[:, None] * np.tril(root / np.diag(root), -1)
