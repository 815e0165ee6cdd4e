"""The change in a column that bears on its coefficient, which can be far less than its sd.

A default prior expects one typical change in a column to move the outcome by a typical amount.
But the data measure a slope only where the column varies apart from the other columns, within
groups, and among rows whose outcome is not pinned at a limit. If it varies far less there, a
prior that was scaled on its whole sd would overrule them.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from credibly.design import Matrices, Predictor
from credibly.model.centring import Centring, uncentring
from credibly.resources import slices
from credibly.terms import Groups, GroupTerm, Term
from credibly.terms.scaling import ALIASED, ALLOWANCE, column_scale, effect_scale

FEWEST = 4  # observations on each side, without which an overlap's width is chance
CLEAR = 1e-8  # a share of a column that is far more than rounding error


class Sides(NamedTuple):
    """How many of each row's observations hold its linear predictor up, and how many hold it down.

    A success, a count above zero or a time censored on the right holds it up. An ordinary
    measurement does both.
    """

    up: np.ndarray
    down: np.ndarray


class Changes(NamedTuple):
    scales: np.ndarray  # a typical change in each centred column
    offsets: np.ndarray  # of the rows that bear on its slope from its mean, in typical changes
    between: dict[Term, float]  # for each group term, the most that its groups differ, in those
    independent: bool = False  # whether the columns are plainly so, which spares a later check


def typical_changes(
    predictor: Predictor, matrices: Matrices, centring: Centring, sides: Sides | None
) -> Changes:
    X = matrices.X
    scales, offsets = centring.scales.copy(), np.zeros(X.shape[1])
    slopes = np.delete(np.arange(X.shape[1]), centring.constant)
    if not len(slopes) or len(X) <= X.shape[1]:
        return Changes(scales, offsets, {})
    own, turn = centring.scales[slopes], uncentring(centring.matrix)[:, slopes]
    terms = np.repeat(range(len(predictor.fixed)), [len(t.labels) for t in predictor.fixed])[slopes]
    gram = cross_products(X, turn)
    total = np.diag(gram) / len(X)
    narrowing = _narrowing(gram, total, terms, len(X) - X.shape[1] + 1)
    between: dict[Term, np.ndarray] = {}
    for term in predictor.groups:
        share, groups = _across_strata(term, predictor, matrices)
        within = np.ones(len(slopes))
        if (spare := len(X) - groups - len(slopes)) > 0 and groups > 1:
            within = _narrowing(cross_products(X, turn, share.codes), total, terms, spare)
            for effect, z in zip(term.labels, share.Z.T, strict=True):
                if effect in predictor.labels:
                    alike = slopes == predictor.labels.index(effect)
                    within[alike] = np.maximum(
                        within[alike], own[alike] / effect_scale(z, share.codes)
                    )
        between[term] = within
    scales[slopes] = own / np.max([narrowing, *between.values()], axis=0)
    if sides is not None:
        for column, weights in zip(slopes, sparse.csr_array(turn.T), strict=True):
            centre, scale = _overlap(X[:, weights.indices] @ weights.data, sides)
            if ALLOWANCE * scale < scales[column]:
                scales[column], offsets[column] = scale, centre / scale
    apart = {term: np.max(within / narrowing).clip(1) for term, within in between.items()}
    return Changes(scales, offsets, apart, _independent(gram / len(X), centring, slopes))


def _across_strata(term: GroupTerm, predictor: Predictor, matrices: Matrices) -> tuple[Groups, int]:
    """The rows' share of a whole bar, which `by=` divides among terms, and its number of groups."""
    pairs = zip(predictor.groups, matrices.arrays, strict=False)
    (first, whole), *others = (pair for pair in pairs if pair[0].bar is term.bar)
    groups = len(first.levels)
    for other, share in others:
        codes = np.where(share.Z.any(axis=1), groups + share.codes, whole.codes)
        whole, groups = Groups(whole.Z + share.Z, codes), groups + len(other.levels)
    return whole, groups


def _independent(covariance: np.ndarray, centring: Centring, slopes: np.ndarray) -> bool:
    """Whether each centred column is more than rounding error, and clear of the others' span."""
    if len(centring.scales) - len(slopes) > 1:  # cell means, which the columns may repeat
        return False
    sds = np.ones(len(centring.scales))
    sds[slopes] = own = np.sqrt(np.diag(covariance))
    if not (own > CLEAR * (sds @ np.abs(centring.matrix))[slopes]).all():
        return False
    return not linalg.lapack.dpotrf(covariance / np.outer(own, own) - CLEAR * np.eye(len(own)))[1]


def cross_products(X: np.ndarray, turn: np.ndarray, codes: np.ndarray | None = None) -> np.ndarray:
    """The cross-products of the columns `X @ turn`, less their groups' means if given `codes`."""
    gram, centring = np.zeros((turn.shape[1],) * 2), sparse.csr_array(turn.T)
    if codes is not None:
        sums = np.column_stack([np.bincount(codes, column) for column in X.T])
        means = centring @ (sums / np.maximum(np.bincount(codes), 1)[:, None]).T
    for part in slices(len(X), X.shape[1], max(2**16, 8 * X.shape[1] ** 2)):
        block = centring @ X[part].T
        if codes is not None:
            block -= means.take(codes[part], axis=1)
        gram += block @ block.T
    return gram


def _narrowing(gram: np.ndarray, total: np.ndarray, terms: np.ndarray, spare: int) -> np.ndarray:
    """How many times each column's sd passes the allowance for its residual given other terms.

    That ratio of sds is the root of the variance inflation factor. An aliased column, such as a
    group's own predictor within groups, has no slope to protect there.
    """
    sds = np.sqrt(np.where(total > 0, total, 1))
    scaled = gram / np.outer(sds, sds) / spare + np.eye(len(sds)) / (100 * ALIASED)
    root, failed = linalg.lapack.dpotrf(scaled)
    if failed:
        return np.ones(len(sds))
    inflation = np.diag(linalg.lapack.dpotri(root)[0]).copy()
    aliased = inflation > ALIASED
    for term in np.flatnonzero(np.bincount(terms) > 1):  # a term's own columns do not count
        own = np.flatnonzero(terms == term)
        inflation[own] /= np.diag(np.linalg.inv(scaled[np.ix_(own, own)])) * np.diag(scaled)[own]
    return np.where(aliased, 1, np.maximum(np.sqrt(inflation) / ALLOWANCE, 1))


def _overlap(column: np.ndarray, sides: Sides) -> tuple[float, float]:
    """The column's mean and sd over the range where outcomes fall on both sides.

    Beyond that range a steep slope costs nothing, so those rows set no limit on it.
    """
    held = [column[side > 0] for side in sides]
    if not all(map(len, held)):
        return 0.0, np.inf
    inside = (column >= max(map(np.min, held))) & (column <= min(map(np.max, held)))
    if min(side @ inside for side in sides) < FEWEST or not np.ptp(bulk := column[inside]):
        return 0.0, np.inf
    return float(bulk.mean()), column_scale(bulk - bulk.mean())
