"""A stationary normal series with innovations of sd one, on rows in the order of time."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np


class Timeline(NamedTuple):
    """Distinct times, series after series. Others are predicted from those that are `seen`."""

    moves: np.ndarray  # which of the gaps leads to each; -1 at a series' start, and -2 for none
    components: np.ndarray  # of the state
    seen: np.ndarray
    gaps: np.ndarray  # the distinct ones, in steps


class Form(NamedTuple):
    """An ARMA process's orders, or else the number of visits that are correlated in any way."""

    p: int = 0
    q: int = 0
    visits: int = 0

    def state_space(self, coefficients: np.ndarray, gaps: np.ndarray) -> tuple[np.ndarray, ...]:
        """The state's covariance, (draws, size, size), and its transition over each gap."""
        from credibly.terms.series import recursions  # Numba is slow to import

        return tuple(recursions.state_space(tuple(self), np.ascontiguousarray(coefficients), gaps))


class Filter:
    """Arrays have the shape (draws, times), with a last axis of columns where that is said."""

    def __init__(self, form: Form, timeline: Timeline, coefficients: np.ndarray) -> None:
        from credibly.terms.series import recursions

        stationary, transitions = form.state_space(coefficients, timeline.gaps)
        self.timeline, self._recursions = timeline, recursions
        self._path = transitions, *timeline[:3]
        self.slopes, variances = recursions.gains(stationary, *self._path)
        self.variances = np.where(variances > 0, variances, np.nan)

    @cached_property
    def sds(self) -> np.ndarray:
        """Given the earlier times."""
        return np.sqrt(self.variances)

    def forward(self, x: np.ndarray, feedback: bool) -> np.ndarray:
        """Means given the earlier times, from values or else from innovations; with any columns."""
        columns = np.array(x if x.ndim == 3 else x[..., None], float, copy=None, order="C")
        found = self._recursions.forward(self.slopes, *self._path, columns, float(feedback))
        return np.asarray(found if x.ndim == 3 else found[..., 0])

    def backward(self, x: np.ndarray, feedback: bool) -> np.ndarray:
        """The transpose of `forward`, where times are seen."""
        arguments: Any = self.slopes, *self._path, np.ascontiguousarray(x), float(feedback)
        return np.asarray(self._recursions.backward(*arguments))

    def coloured(self, z: np.ndarray) -> np.ndarray:
        """The series that standard normals give, where every time is seen."""
        innovations = self.sds * z
        return innovations + self.forward(innovations, feedback=False)

    def given_others(self, x: np.ndarray) -> np.ndarray:
        """Each time's mean given all the others that are seen (de Jong 1989)."""
        seen, earlier = self.timeline.seen, self.forward(x, feedback=True)
        scores = np.where(seen, x - earlier, 0) / self.variances
        later = self.backward(scores, feedback=True)
        left_out = x - (scores - later) * self.sds_given_others**2
        return np.where(seen, left_out, earlier + self.variances * later)

    @cached_property
    def sds_given_others(self) -> np.ndarray:
        later = self._recursions.later_precision(self.slopes, self.variances, *self._path)
        ratio = self.variances * later
        return self.sds * np.sqrt(
            np.where(self.timeline.seen, 1 / (1 + ratio), (1 - ratio).clip(0))
        )
