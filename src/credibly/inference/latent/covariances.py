"""Estimates of the blocks' covariances, made between the steps of the search for a mode."""

from collections.abc import Callable, Iterator
from copy import copy
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
from scipy import sparse

from credibly.inference import approximation
from credibly.inference.algebra import batched
from credibly.inference.algebra.block_cholesky import block_diagonal
from credibly.inference.latent.curvature import is_related
from credibly.inference.problem import Problem, defined
from credibly.inference.transforms import Transform
from credibly.terms import Block, Field

WIDEST = 4  # effects of one level, beyond which their correlations are left at zero
_SCAN = np.sinh(np.linspace(-4.5, 4.5, 91)) / 3  # shifts of a log scale, finest near zero


def is_entangled(block: Block) -> bool:
    """Whether its effects are too dependent to be taken a level or an effect at a time."""
    return is_related(block) or block.covariance in ("spectral", "split", "dense")


def stacked_roots(block: Block, hyper: np.ndarray) -> np.ndarray:
    """The diagonal blocks of a root of one level's covariance, as small as they can be."""
    if block.covariance in ("correlated", "dense"):
        return block.root(hyper[None])
    return block.scales(hyper[None])[0, :, None, None]


def unit_precision(blocks: list[Block]) -> tuple[sparse.csr_array, float]:
    """Of the blocks' effects where all their scales are one, and the log of its root's size."""
    parts, volume = [], 0.0
    for block in blocks:
        if isinstance(block, Field) and block.whitening is not None:
            parts.append(block.precision)
            volume += np.log(block.whitening.diagonal()).sum()
        else:
            parts.append(sparse.eye_array(np.prod(block.shape), format="csr"))
    return _diagonally(parts, sum(part.shape[0] for part in parts)), volume


class _Prior:
    """One block's effects, given its hyperparameters."""

    def __init__(self, block: Block, hyper: np.ndarray) -> None:
        self.block = block
        roots = stacked_roots(block, hyper)
        inverse = np.linalg.inv(roots) if roots.shape[1] > 1 else 1 / roots
        self.inverses = np.tile(inverse, (block.shape[0], 1, 1))  # of runs of the effects' roots
        self.log_normaliser = block.shape[0] * np.log(inverse.diagonal(0, 1, 2)).sum()
        self.relation = cast(Field, block).whitening if is_related(block) else None
        if self.relation is not None:
            self.log_normaliser += np.log(self.relation.diagonal()).sum()

    def whitened(self, effects: np.ndarray) -> np.ndarray:
        own = effects if self.relation is None else self.relation @ effects
        return np.matvec(self.inverses, own.reshape(len(self.inverses), -1)).ravel()

    def score(self, effects: np.ndarray) -> np.ndarray:
        standard = self.whitened(effects).reshape(len(self.inverses), -1)
        own = -np.vecmat(standard, self.inverses).ravel()
        return own if self.relation is None else own @ self.relation

    @cached_property
    def precision(self) -> sparse.csr_array:
        if self.relation is None:
            return block_diagonal(self.inverses.mT @ self.inverses)
        inverse = block_diagonal(self.inverses)
        return inverse.T.tocsr() @ cast(Field, self.block).precision @ inverse

    @property
    def whitening(self) -> sparse.csr_array:
        inverse = block_diagonal(self.inverses)
        return inverse if self.relation is None else inverse @ self.relation

    @property
    def of_one_level(self) -> np.ndarray:
        """The precision, or its diagonal if that is all."""
        if self.block.covariance == "correlated":
            return self.inverses[0].T @ self.inverses[0]
        return self.inverses[: self.block.shape[1], 0, 0] ** 2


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
        values = self.space.constrain(x)
        self.x, self._priors = x, [_Prior(block, values[span]) for block, span in self.blocks]

    def _by_block(self, effects: np.ndarray) -> Iterator[tuple[_Prior, np.ndarray]]:
        ends = np.cumsum([np.prod(block.shape) for block, _ in self.blocks])
        return zip(self._priors, np.split(effects, ends[:-1]), strict=False)

    def whitened(self, effects: np.ndarray) -> np.ndarray:
        """The standard normal variables behind these effects."""
        return np.concatenate([[], *(own.whitened(e) for own, e in self._by_block(effects))])

    def score(self, effects: np.ndarray) -> np.ndarray:
        """The gradient of the effects' log prior."""
        return np.concatenate([[], *(own.score(e) for own, e in self._by_block(effects))])

    def added_to[M: (np.ndarray, sparse.csr_array)](self, curvature: M) -> M:
        """The rows' curvature, whose last places are the effects', plus their prior precision."""
        if not self.blocks:
            return curvature
        prior = _diagonally([own.precision for own in self._priors], curvature.shape[0])
        return curvature + prior

    @property
    def whitening(self) -> sparse.csr_array:
        parts = [own.whitening for own in self._priors]
        return _diagonally(parts, sum(part.shape[0] for part in parts))

    @property
    def log_prior(self) -> float:
        """The hyperparameters' log prior, and the effects' log normaliser."""
        if not self.blocks:
            return 0.0
        normaliser = sum(own.log_normaliser for own in self._priors)
        return float(self.space.log_prior(self.x[None])[0] + normaliser)

    def update(
        self, effects: np.ndarray, factors: list[np.ndarray], marginal: Callable[["Scales"], float]
    ) -> tuple[np.ndarray, float]:
        """Better hyperparameters, and the longest move to them in posterior sds.

        `factors` holds U for each level of each block, where U'U is its posterior precision.
        `marginal` gives other scales' log density, with the rows' likelihood taken as normal.
        """
        x = self.x.copy()
        parts = zip(self.blocks, self._by_block(effects), factors, strict=True)
        for (block, span), (prior, own), factor in parts:
            if is_entangled(block):
                free = slice(span.start, span.start + block.shape[1])
                free = free if block.covariance == "correlated" and block.shape[1] > 2 else span
                x[free], self.widths[free] = self._climbed(free, marginal)
                continue
            # A sample of the levels says as much about a scale as is needed here.
            stride = block.shape[0] // (200 if block.covariance == "correlated" else 2000) + 1
            own = own.reshape(block.shape)
            levels = _Levels(own[::stride], factor[::stride], prior.of_one_level, stride)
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

    def _climbed(
        self, span: slice, marginal: Callable[["Scales"], float]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The joint mode of some coordinates, and their sds there."""
        trial = copy(self)

        def height(own: np.ndarray) -> float:
            try:
                trial.move(np.concatenate([self.x[: span.start], own, self.x[span.stop :]]))
                return marginal(trial)
            except np.linalg.LinAlgError:
                return -np.inf

        def density(points: np.ndarray) -> np.ndarray:
            return defined(np.array([height(own) for own in points]))

        root = np.diag(np.minimum(self.widths[span], 0.5))
        peak = approximation.ascend(density, self.x[span], root, tolerance=0.2)
        return peak.centre, np.linalg.norm(peak.root, axis=1).clip(0.005, 1.5)


def _diagonally(parts: list[sparse.csr_array], size: int) -> sparse.csr_array:
    """Square matrices along the end of the diagonal of one of this size."""
    starts = size - np.cumsum([0, *(part.shape[0] for part in parts[::-1])])[::-1]
    data = np.concatenate([[], *(part.data for part in parts)])
    columns = [part.indices + start for part, start in zip(parts, starts, strict=False)]
    lengths = [np.zeros(starts[0] + 1, int), *(np.diff(part.indptr) for part in parts)]
    pattern = np.concatenate([np.zeros(0, int), *columns]), np.concatenate(lengths).cumsum()
    return sparse.csr_array((data, *pattern), shape=(size, size))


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
        prior = np.diag(self.prior) if self.prior.ndim > 1 else self.prior
        precision, score = np.maximum(posterior - prior, 0), self.effects * posterior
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
