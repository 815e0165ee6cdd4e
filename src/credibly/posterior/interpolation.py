"""A costly, smooth function of a few arrays, from its values on a small grid."""

from collections.abc import Callable
from math import prod

import numpy as np
from numpy.polynomial import chebyshev
from scipy import fft

from credibly.posterior.linear_predictor import Arrays

TOLERANCE = 0.005  # for the last terms, in sds over the draws of the row that varies least
SAVING = 8  # the least number of elements for each point of the grid


def interpolated(function: Callable[[Arrays], np.ndarray], arrays: Arrays) -> np.ndarray | None:
    """An elementwise function of arrays that broadcast to (draws, rows), or None if too rough.

    A smooth function's Chebyshev series converges geometrically, so its last terms measure its
    error (Trefethen 2013, chapter 8). Each argument gets more points until those are small.
    """
    shape = np.broadcast_shapes(*(array.shape for array in arrays.values()))
    ranges = {name: (array.min(), array.max()) for name, array in arrays.items()}
    names = sorted((k for k, (a, b) in ranges.items() if a != b), key=lambda k: arrays[k].shape[1])
    if not names or not np.isfinite([ranges[name] for name in names]).all():
        return None
    fixed = {name: np.full((1, 1), low) for name, (low, _) in ranges.items()}
    axes = [_Axis(arrays[name], *ranges[name]) for name in names]
    sizes = np.array([6 if arrays[name].shape[1] == 1 else 12 for name in names])
    some = [axis.places[:: 1 + shape[0] // 32] for axis in axes]
    while SAVING * prod(sizes.tolist()) <= prod(shape):
        grid = np.meshgrid(*map(_Axis.points, axes, sizes), indexing="ij")
        values = function(fixed | {k: g.reshape(-1, 1) for k, g in zip(names, grid, strict=True)})
        if not np.isfinite(values).all():
            return None
        series = fft.dctn(values.reshape(sizes)) / values.size
        lasts = [np.linalg.norm(np.moveaxis(series, k, 0)[-2:]) for k in range(len(names))]
        for k in range(len(names)):
            np.moveaxis(series, k, 0)[0] /= 2
        rough = lasts > TOLERANCE * _summed(series, some).std(axis=0).min()
        if not rough.any():
            return np.broadcast_to(_summed(series, [axis.places for axis in axes]), shape)
        sizes = np.where(rough, 2 * sizes, sizes)
    return None


def between_ends(function: Callable[[Arrays], np.ndarray], arrays: Arrays) -> np.ndarray | None:
    """The same where one array varies by row, if the function is a line in it or its exponential.

    So it is for a location or a scale, however many other parameters there are. Each draw then
    needs only its least and its greatest row.
    """
    varying = [name for name, array in arrays.items() if np.ptp(array, axis=1).any()]
    if len(varying) != 1 or (x := arrays[varying[0]]).shape[1] < 4:
        return None
    others = {name: array[:, :1] for name, array in arrays.items()}
    low, high = x.min(axis=1, keepdims=True), x.max(axis=1, keepdims=True)

    def at(place: np.ndarray, draws: slice) -> np.ndarray:
        own = {k: v[draws] if len(v) > 1 else v for k, v in (others | {varying[0]: place}).items()}
        return function(own)[:, None]

    some, inner = (
        slice(None, None, 1 + len(x) // 32),
        [0.7 * low + 0.3 * high, 0.3 * low + 0.7 * high],
    )
    first, last, *checks = (at(place, some) for place in (low, high, *inner))
    for line in (np.positive, np.expm1):
        with np.errstate(all="ignore"):
            shares = (line(place - low)[some] / line(high - low)[some] for place in inner)
            errors = [first + (last - first) * s - c for s, c in zip(shares, checks, strict=True)]
            if (np.abs(errors) <= TOLERANCE * np.std(checks, axis=1).min()).all():
                first, last = at(low, slice(None)), at(high, slice(None))
                return first + (last - first) * np.nan_to_num(line(x - low) / line(high - low))
    return None


class _Axis:
    """An argument's range as [-1, 1]. A scale or a shape that spans a wide range is logged."""

    def __init__(self, array: np.ndarray, low: float, high: float) -> None:
        self.logged = array.shape[1] == 1 and 0 < 2 * low < high
        if self.logged:
            array, low, high = np.log(array), np.log(low), np.log(high)
        self.middle, self.radius = (high + low) / 2, (high - low) / 2
        self.places = (array - self.middle) / self.radius

    def points(self, size: int) -> np.ndarray:
        points = self.middle + self.radius * chebyshev.chebpts1(size)[::-1]
        return np.exp(points) if self.logged else points


def _summed(series: np.ndarray, places: list[np.ndarray]) -> np.ndarray:
    """The series at these places. Those that all rows share come first, and go once a draw."""
    shared, terms = sum(place.shape[1] == 1 for place in places), np.ones((1, 1))
    for place, size in zip(places[:shared], series.shape, strict=False):
        terms = (terms[..., None] * chebyshev.chebvander(place, size - 1)).reshape(len(place), -1)
    series = (series.reshape(terms.shape[1], -1).T @ terms.T).reshape(*series.shape[shared:], -1, 1)
    for place in places[shared:]:
        series = chebyshev.chebval(place, series, tensor=False)
    return series
