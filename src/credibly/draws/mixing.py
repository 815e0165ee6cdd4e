"""Effective sample sizes and R-hat (Vehtari and others 2021), for many quantities at once.

The numbers are ArviZ's. ArviZ loops over quantities, which takes minutes on 50,000 group effects.
"""

from functools import lru_cache

import numpy as np
from scipy import fft
from scipy.special import ndtri

from credibly.draws.tables import in_order, quantiles

COLUMNS = ["ess_bulk", "ess_tail", "r_hat"]


def mixing(draws: np.ndarray, chains: int) -> np.ndarray:
    """`COLUMNS` for each quantity in (all draws, quantities), as an array (quantities, 3)."""
    whole = np.ascontiguousarray(draws.T).reshape(draws.shape[1], chains, -1)
    half = whole.shape[2] // 2
    if half < 2:
        return np.full((len(whole), 3), np.nan)
    split = np.concatenate([whole[..., :half], whole[..., -half:]], axis=1)
    low, median, high = quantiles(in_order(draws), [0.05, 0.5, 0.95]).T[..., None, None]
    with np.errstate(all="ignore"):
        scores = _normal_scores(split)
        r_hat = np.fmax(_r_hat(scores), _r_hat(_normal_scores(np.abs(split - median))))
        tail = np.minimum(_ess(split <= low), _ess(split <= high))
        return np.column_stack([_ess(scores), tail, r_hat if chains > 1 else r_hat * np.nan])


@lru_cache(maxsize=4)
def _blom(size: int) -> np.ndarray:
    """The normal score of each rank and half-rank."""
    return ndtri((np.arange(2 * size - 1) / 2 + 1 - 3 / 8) / (size + 1 / 4))


def _normal_scores(chains: np.ndarray) -> np.ndarray:
    flat = chains.reshape(len(chains), -1)
    size, order = flat.shape[1], flat.argsort()
    order += size * np.arange(len(flat))[:, None]
    ordered = flat.ravel()[order]
    fresh = np.ones(flat.shape, dtype=bool)
    fresh[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    starts = np.flatnonzero(fresh)
    lengths = np.diff(starts, append=flat.size)  # tied draws share their average rank
    scores = np.empty(flat.size)
    scores[order.ravel()] = _blom(size)[2 * (starts % size) + lengths - 1].repeat(lengths)
    return scores.reshape(chains.shape)


def _r_hat(chains: np.ndarray) -> np.ndarray:
    length, within = chains.shape[2], chains.var(axis=2, ddof=1).mean(axis=1)
    ratio = chains.mean(axis=2).var(axis=1, ddof=1) / within
    return np.where(np.ptp(chains, axis=(1, 2)) > 0, np.sqrt(ratio + 1 - 1 / length), np.nan)


def _ess(chains: np.ndarray) -> np.ndarray:
    """Geyer's initial monotone sequence, on autocovariances from the power spectrum."""
    count, length = chains.shape[1:]
    means, padded = chains.mean(axis=2), fft.next_fast_len(2 * length, real=True)
    spectrum = fft.rfft(chains - means[..., None], padded)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    covariance = fft.irfft(power, padded)[:, :length] / length
    variance = covariance[:, :1] + means.var(axis=1, ddof=1, keepdims=True)
    rho = 1 - (covariance[:, :1] * length / (length - 1) - covariance) / variance
    rho[:, 0] = 1
    last = max(0, (length - 3) // 2)
    pairs = rho[:, : 2 * last + 2].reshape(len(rho), -1, 2).sum(axis=2)
    stop = np.minimum(np.logical_and.accumulate(pairs > 0, axis=1).sum(axis=1), last)
    kept = np.minimum.accumulate(pairs, axis=1) * (np.arange(last + 1) < stop[:, None])
    each = np.arange(len(rho))
    even = np.where(pairs[each, stop] >= 0, rho[each, 2 * stop], rho[each, 2 * stop].clip(0))
    time = np.maximum(2 * kept.sum(axis=1) - 1 + even, 1 / np.log10(count * length))
    return count * length / np.where(variance[:, 0] > 1e-20, time, 1)
