"""Every subset of a linear model, at a few operations each.

A node of the tree holds the triangular factor of the columns that are still undecided, with the
outcome last. To include the first column is to drop its row; to exclude it takes one Givens
rotation for each column left (Gatu and Kontoghiorghes 2006). Most nodes have only a few columns.
On the way back up, back-substitution turns the leaves' weights into the slopes' exact moments.

Arrays have nodes on their last axis, so that every step is one long NumPy loop.
"""

from typing import NamedTuple

import numpy as np

from credibly.averaging.enumeration import Totals
from credibly.averaging.g_priors import LEAST_RSS
from credibly.averaging.least_squares import LeastSquares
from credibly.averaging.model_priors import ModelPrior
from credibly.averaging.scoring import ModelPosterior, none_identified
from credibly.inference.likelihood.identification import LEAST_PIVOT
from credibly.resources import progress

MOST_TERMS = 36  # with more, a node's triangle costs more than fitting each model alone
MOST_MODELS = 2**26
_NUMBERS = 2**16  # in the triangles that are worked on together


class _Nodes(NamedTuple):
    roots: np.ndarray
    masks: np.ndarray
    slopes: np.ndarray
    size: np.ndarray
    odds: np.ndarray

    def take(self, which: np.ndarray | slice) -> "_Nodes":
        return _Nodes(*(part[..., which] for part in self))


class _Sums(NamedTuple):
    """Weighted sums over each node's leaves, of v = (undecided slopes, -t) and of t sigma²."""

    first: np.ndarray
    second: np.ndarray
    noise: np.ndarray


class AllSubsets:
    def __init__(self, scorer: LeastSquares, prior: ModelPrior, totals: Totals) -> None:
        self.scorer, self.prior, self.totals = scorer, prior, totals
        self.candidates = scorer.candidates

    def enumerate(self) -> ModelPosterior:
        """The posterior over the identified models, with the mixture's exact moments."""
        scorer, forced = self.scorer, int((self.scorer.owners < 0).sum())
        masks, zero = np.zeros((len(self.candidates), 1), bool), np.zeros(1, np.int16)
        top = _Nodes(scorer.root[..., None], masks, zero, zero, np.zeros(1))
        if not self._identified(top, forced)[0]:
            raise none_identified()
        below = top._replace(roots=top.roots[forced:, forced:], slopes=zero + forced)
        with progress(None, "Weighing models", int(self.candidates.count)) as self.bar:
            sums = _substituted(top.roots, self._descend(below, 0))
        found = self.totals.found()
        first, second = (part[..., 0] / self.totals.total for part in sums[:2])
        square = np.vecdot(scorer.loadings @ second[:-1, :-1], scorer.loadings)
        moments = scorer.moments(scorer.loadings @ first[:-1], square, found.moments)
        return found._replace(moments=moments)

    def _identified(self, nodes: _Nodes, width: int) -> np.ndarray:
        """Whether the next columns add something, and leave a degree of freedom for sigma."""
        pivots = np.abs(nodes.roots[range(width), range(width)])
        room = nodes.slopes + width + 1 <= self.scorer.g_prior.spare
        return (pivots > LEAST_PIVOT).all(axis=0) & room

    def _descend(self, nodes: _Nodes, term: int) -> _Sums:
        count = len(nodes.size)
        if term == len(self.candidates):
            return self._leaves(nodes)
        if count > 1 and nodes.roots.size > _NUMBERS:
            left, peak = self._descend(nodes.take(slice(count // 2)), term), self.totals.peak
            right = self._descend(nodes.take(slice(count // 2, None)), term)
            fade = np.exp(peak - self.totals.peak)
            return _Sums(
                *(np.concatenate([a * fade, b], -1) for a, b in zip(left, right, strict=True))
            )
        width = int(self.candidates.widths[term])
        able = self._identified(nodes, width) & (nodes.size < self.candidates.cap)
        able &= nodes.masks[self.candidates.needs[term]].all(axis=0)
        which = slice(None) if able.all() else np.flatnonzero(able)
        chosen = nodes.take(which)
        children = _Nodes(
            np.concatenate([_dropped(nodes.roots, width), chosen.roots[width:, width:]], -1),
            np.hstack([nodes.masks, chosen.masks]),
            np.append(nodes.slopes, chosen.slopes + width),
            np.append(nodes.size, chosen.size + 1),
            np.append(nodes.odds, chosen.odds + self.prior.odds[term]),
        )
        children.masks[term, count:] = True
        below = self._descend(children, term + 1)
        sums = _substituted(chosen.roots, _Sums(*(part[..., count:] for part in below)))
        if not able.all():
            some, sums = sums, _Sums(*(np.zeros((*part.shape[:-1], count)) for part in sums))
            for whole, part in zip(sums, some, strict=True):
                whole[..., which] = part
        sums.first[width:] += below.first[..., :count]
        sums.second[width:, width:] += below.second[..., :count]
        return sums._replace(noise=sums.noise + below.noise[:count])

    def _leaves(self, nodes: _Nodes) -> _Sums:
        rss = np.maximum(np.square(nodes.roots[0, 0]), LEAST_RSS)
        own = self.scorer.g_prior.posterior(rss, nodes.slopes.astype(int))
        scores = own.log_evidence + nodes.odds + self.prior.by_size.take(nodes.size)
        weights = self.totals.add(nodes.masks.T, scores, own.of_sigma)
        self.bar.update(len(weights))
        return _Sums(
            -(weights * own.t)[None], (weights * own.t_square)[None, None], weights * own.noise
        )


def _dropped(roots: np.ndarray, width: int) -> np.ndarray:
    """The triangular factors without their first columns."""
    for _ in range(width):
        size = len(roots) - 1
        result, carried = np.zeros((size, size, roots.shape[-1])), roots[0, 1:]
        for row in range(size):
            lower = roots[row + 1, row + 1 :]
            result[row, row] = length = np.sqrt(carried[0] ** 2 + lower[0] ** 2)
            if row < size - 1:
                empty = length == 0  # two zeros need no rotation
                cos, sin = (carried[0] + empty) / (length + empty), lower[0] / (length + empty)
                result[row, row + 1 :] = cos * carried[1:] + sin * lower[1:]
                carried = cos * lower[1:] - sin * carried[1:]
        roots = result
    return roots


def _substituted(roots: np.ndarray, below: _Sums) -> _Sums:
    """Add the slopes of the first columns: R[i, i] b = -R[i, i + 1:] @ v + sqrt(t) sigma normal."""
    width = len(roots) - len(below.first)
    first, second = np.empty(roots.shape[1:]), np.empty(roots.shape)
    first[width:], second[width:, width:] = below.first, below.second
    for row in reversed(range(width)):
        rest, inverse = slice(row + 1, None), -1 / roots[row, row]
        weights = roots[row, rest] * inverse
        first[row] = np.einsum("in,in->n", weights, first[rest])
        second[row, rest] = second[rest, row] = np.einsum("in,ijn->jn", weights, second[rest, rest])
        second[row, row] = (
            np.einsum("in,in->n", weights, second[row, rest]) + below.noise * inverse**2
        )
    return _Sums(first, second, below.noise)
