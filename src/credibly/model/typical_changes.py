"""The change in a column that bears on its coefficient, which can be far less than its sd.

A default prior expects one typical change in a column to move the outcome by a typical amount.
But the data measure a slope only where the column varies apart from the other columns, within
groups, and among rows whose outcome is not pinned at a limit. If it varies far less there, a
prior that was scaled on its whole sd would overrule them.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from credibly.design import Groups, Predictor
from credibly.model.centring import Centring, column_scale, uncentring
from credibly.resources import blocks

ALLOWANCE = 3  # times the change that bears on a slope, up to which its column's own scale stands
ALIASED = 1e11  # the variance inflation of a column that has only rounding error of its own
FEWEST = 4  # observations on each side, without which an overlap's width is chance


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
    between: tuple[float, ...]  # for each varying term, the most that its groups differ, in those


def typical_changes(
    predictor: Predictor,
    X: np.ndarray,
    groups: tuple[Groups, ...],
    centring: Centring,
    sides: Sides | None,
) -> Changes:
    scales, offsets = centring.scales.copy(), np.zeros(X.shape[1])
    slopes = np.delete(np.arange(X.shape[1]), centring.constant)
    if not len(slopes) or len(X) <= X.shape[1]:
        return Changes(scales, offsets, (1.0,) * len(groups))
    own, turn = centring.scales[slopes], uncentring(centring.matrix)[:, slopes]
    terms = np.repeat(range(len(predictor.terms)), [len(t.labels) for t in predictor.terms])[slopes]
    gram = _gram(X, turn)
    total = np.diag(gram) / len(X)
    narrowing = _narrowing(gram, total, terms, len(X) - X.shape[1] + 1)
    between = []
    for varying, share in zip(predictor.varying, groups, strict=True):
        within = np.ones(len(slopes))
        if (spare := len(X) - len(varying.levels) - len(slopes)) > 0 and len(varying.levels) > 1:
            within = _narrowing(_gram(X, turn, share.codes), total, terms, spare)
            for effect, z in zip(varying.effects, share.Z.T, strict=True):
                if effect in predictor.labels:
                    alike = slopes == predictor.labels.index(effect)
                    within[alike] = np.maximum(within[alike], own[alike] / effect_scale(z, share))
        between.append(within)
    scales[slopes] = own / np.max([narrowing, *between], axis=0)
    if sides is not None:
        for column, weights in zip(slopes, sparse.csr_array(turn.T), strict=True):
            centre, scale = _overlap(X[:, weights.indices] @ weights.data, sides)
            if ALLOWANCE * scale < scales[column]:
                scales[column], offsets[column] = scale, centre / scale
    return Changes(scales, offsets, tuple(np.max(w / narrowing).clip(1) for w in between))


def effect_scale(z: np.ndarray, groups: Groups) -> float:
    """A typical change in the column of a varying slope, within a typical group."""
    if not (len(z) and np.ptp(z)):
        return 1.0
    whole, sizes = column_scale(z - z.mean()), np.bincount(groups.codes)
    gaps = z - (np.bincount(groups.codes, z) / np.maximum(sizes, 1))[groups.codes]
    variances = np.bincount(groups.codes, gaps**2) / np.maximum(sizes - 1, 1)
    varied = variances[variances > whole**2 / ALIASED]
    if len(np.unique(z[:1000])) <= 2 or not len(varied):
        return whole
    return min(whole, ALLOWANCE * float(np.sqrt(np.median(varied))))


def _gram(X: np.ndarray, turn: np.ndarray, codes: np.ndarray | None = None) -> np.ndarray:
    """The cross-products of the columns `X @ turn`, less their groups' means if given `codes`."""
    gram, centring = np.zeros((turn.shape[1],) * 2), sparse.csr_array(turn.T)
    if codes is not None:
        sums = np.column_stack([np.bincount(codes, column) for column in X.T])
        means = centring @ (sums / np.maximum(np.bincount(codes), 1)[:, None]).T
    for part in blocks(len(X), X.shape[1], max(2**16, 8 * X.shape[1] ** 2)):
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
