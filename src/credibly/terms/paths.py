"""Random walks carried to new times, given their values at some knots."""

from typing import NamedTuple

import numpy as np

from credibly.formula import limits


class Path(NamedTuple):
    knots: np.ndarray
    heights: np.ndarray  # (knots, draws)
    step: float  # between further knots

    def between(self, times: np.ndarray) -> np.ndarray:
        """Straight from knot to knot, and level beyond them: (times, draws)."""
        place = np.interp(times, self.knots, np.arange(len(self.knots)))
        left, share = place.astype(int), place[:, None] % 1
        right = np.minimum(left + 1, len(self.knots) - 1)
        return (1 - share) * self.heights[left] + share * self.heights[right]

    @property
    def mirrored(self) -> "Path":
        return Path(-self.knots[::-1], self.heights[::-1], self.step)


def level_at(path: Path, times: np.ndarray, sd: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Brownian motion: a fresh one, moved to pass through the knots on either side of each time."""
    after = path.knots.searchsorted(times)
    sides = np.unique(np.clip([after - 1, after], 0, len(path.knots) - 1))
    every, index = np.unique(np.append(times, path.knots[sides]), return_inverse=True)
    steps = rng.standard_normal((len(every), len(sd))) * sd
    fresh = np.cumsum(steps * np.sqrt(np.diff(every, prepend=every[0]))[:, None], axis=0)
    misses = path.heights[sides] - fresh[index[len(times) :]]
    return fresh[index[: len(times)]] + Path(path.knots[sides], misses, 0).between(times)


def trend_at(path: Path, times: np.ndarray, sd: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A walk of the second order, which is straight between its knots."""
    found = path.between(times)
    for own, ahead in ((path, times), (path.mirrored, -times)):
        if (later := ahead > own.knots[-1]).any():
            found[later] = _continued(own, ahead.max(), sd, rng).between(ahead[later])
    return found


def _continued(path: Path, end: float, sd: np.ndarray, rng: np.random.Generator) -> Path:
    knots, heights, step = path
    count, last = int(np.ceil((end - knots[-1]) / step)), knots[-1] - knots[-2]
    limits.within(count, limits.STEPS, "steps to the furthest forecast", "Check its time.")
    variances = np.append((last + step) / 2, np.full(count - 1, step))
    turns = rng.standard_normal((count, len(sd))) * np.sqrt(variances)[:, None] * sd
    slopes = (heights[-1] - heights[-2]) / last + turns.cumsum(axis=0)
    rises = np.pad(step * slopes.cumsum(axis=0), [(1, 0), (0, 0)])
    return Path(knots[-1] + step * np.arange(count + 1), heights[-1] + rises, step)
