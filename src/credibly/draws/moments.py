"""The mean and sd of draws, unless a few of the draws decide them.

The mean of exp(sigma² / 2), or of a ratio, often does not exist. Its draws still have an average,
but that is whatever the seed's most extreme draws make it.
"""

import numpy as np

FEW = 1000  # one draw in this many is extreme
MOST_SHIFT = 0.2  # that the extreme draws may give the mean, in median absolute deviations
MOST_SHARE = 0.5  # of the variance that they may hold
NEAR = 30  # median absolute deviations, within which no draw is extreme


def mean_and_sd(
    draws: np.ndarray, ends: np.ndarray | None = None, bounded: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """For each row of (quantities, draws), with NaN in place of noise.

    `ends` is each row's least and greatest draw, (quantities, 2), where those are at hand.
    What is `bounded`, as a probability is, always has both.
    """
    size = draws.shape[1]
    if ends is None:
        ends = np.column_stack([draws.min(axis=1), draws.max(axis=1)])
    with np.errstate(all="ignore"):
        mean = draws.mean(axis=1)
        deviations = draws - mean[:, None]
        sd = np.sqrt(np.vecdot(deviations, deviations) / (size - 1))
        # Most rows have no draw far enough out to need a closer look.
        furthest = abs(ends - mean[:, None]).max(axis=1)
        tame = np.isfinite(sd) & (furthest <= min(8, np.sqrt(size) / 2) * sd)
        suspects = np.flatnonzero(~tame & ~np.isnan(ends[:, 1]) & (size > 1))
        if len(suspects) and not bounded:
            no_mean, no_sd = _ruled_by_few(draws[suspects])
            mean[suspects[no_mean]], sd[suspects[no_sd]] = np.nan, np.nan
    return mean, sd


def _ruled_by_few(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether the extreme draws decide each row's mean, and its sd."""
    size = draws.shape[1]
    distances = np.sort(abs(draws - np.sort(draws)[:, [size // 2]]))
    # Draws at the median itself are left out of the scale, so that an average's rarely included
    # term, or a count that is mostly zero, is judged by its other draws.
    middle = (size + (distances == 0).sum(axis=1, keepdims=True) - 1) // 2
    distances /= np.take_along_axis(distances, np.minimum(middle + 1, size - 1), axis=1)
    extreme = distances[:, -max(size // FEW, 1) :]
    far = extreme.mean(axis=1) > NEAR
    no_mean = far & (extreme.sum(axis=1) > MOST_SHIFT * size)
    no_sd = far & ((extreme**2).sum(axis=1) > MOST_SHARE * (distances**2).sum(axis=1))
    return no_mean, no_mean | no_sd
