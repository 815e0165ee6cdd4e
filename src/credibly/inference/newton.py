"""Newton's method with a line search. Every search for a mode supplies its own derivatives."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

type Height = Callable[[np.ndarray], float]
type Step = Callable[[np.ndarray], tuple[np.ndarray, float]]  # and twice the rise that it promises

TINY = 1e-7  # a promise that rounding in the heights would hide
STRIDE = 2.0  # on a log scale. A longer one can land on a plateau, with no slope to lead back


class Climb(NamedTuple):
    x: np.ndarray
    height: float
    promise: float  # of the last step, or less if it gained far less


def climb(
    height: Height,
    step: Step,
    x: np.ndarray,
    reached: float,
    tolerance: float,
    most: int = 100,
    scales: np.ndarray | slice = slice(0),
) -> Climb:
    """From x, whose height is `reached`, until a step promises less than `tolerance`.

    `scales` are the coordinates that are on a log scale.
    """
    promise = np.inf
    for _ in range(most):
        move, promise = step(x)
        longest = STRIDE / (np.abs(move[scales]).max(initial=0) + 1e-300)
        if 0 <= promise < TINY and longest > 1:
            x, rise = x + move, promise / 2
        else:
            x, rise = _line_search(height, x, reached, move, promise, longest)
        reached, promise = reached + rise, min(promise, 20 * rise)
        if promise < tolerance:
            break
    return Climb(x, reached, promise)


def _line_search(
    height: Height, x: np.ndarray, start: float, move: np.ndarray, promise: float, longest: float
) -> tuple[np.ndarray, float]:
    """The point reached along a step, and its rise."""

    def rise_at(length: float) -> float:
        return height(x + length * move) - start

    length = min(1, longest)
    while not (rise := rise_at(length)) > 0:
        length /= 2
        if not (promise * length > TINY and length > 1e-9):
            return x, 0.0
    # Far up an exponential wall, Newton's steps are too short, and gain more than they promise.
    if length == 1 and rise > 0.6 * promise > 10:
        while 2 * length <= longest and (further := rise_at(2 * length)) > rise:
            length, rise = 2 * length, further
    return x + length * move, rise
