"""Sines and cosines that stand in for a stationary process over a box.

A covariance is the integral of cos(ωτ) against the spectral density, so a quadrature rule in ω is a
basis with independent coefficients. Even steps in ω give the Hilbert-space basis (Riutort-Mayol and
others 2023), which needs a wide margin for long length scales. Here the steps shrink towards zero
instead, so a few more functions serve those. The covariance is then within about 0.01.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from credibly.formula import limits
from credibly.terms.bases import State

PERIOD = 1.4  # of the basis at its highest frequencies, in ranges of the data
MARGIN = 0.05  # the share of a range by which it reaches beyond them
GROWTH = 0.5  # of the log of the steps, until they are even
# To begin with, by the number of columns: the highest frequency, in radians over the range, and the
# longest length scale, in ranges.
FIRST = {1: (150.0, 15.0), 2: (22.0, 2.0), 3: (9.0, 1.0)}
MOST = 1500  # basis functions
ANCHORS = 400


@dataclass(frozen=True)
class Frequencies:
    state: State
    isotropic: bool

    @classmethod
    def first(cls, X: np.ndarray, isotropic: bool, least: int) -> Self:
        """With at least `least` functions along a column."""
        highest, longest = FIRST[X.shape[1]]
        limits.within(least ** X.shape[1], MOST, "basis functions in a gp", "Lower k.")
        box = {"low": X.min(axis=0).tolist(), "high": X.max(axis=0).tolist()}
        sizes = {"highest": max(highest, np.pi * least / PERIOD), "longest": longest}
        return cls(box | sizes, isotropic)

    def with_sizes(self, highest: float, longest: float) -> Self:
        sizes = {"highest": float(highest), "longest": float(longest)}
        return type(self)(self.state | sizes, self.isotropic)

    @cached_property
    def spans(self) -> np.ndarray:
        return np.subtract(self.state["high"], self.state["low"])

    @cached_property
    def rulers(self) -> np.ndarray:
        """For each column, the length in which `highest` and `longest` are counted."""
        return np.full_like(self.spans, self.spans.max()) if self.isotropic else self.spans

    def _rule(self, span: float, ruler: float) -> tuple[np.ndarray, np.ndarray]:
        """Nodes and weights on one axis: the midpoint rule in u, for ω ∝ asinh(ε sinh(u))."""
        step, first = 2 * np.pi / (PERIOD * span), 0.3 * span / (ruler * self.state["longest"])
        top = GROWTH * self.state["highest"] / ruler / step
        u = np.arange(GROWTH / 2, top - np.log(first) + GROWTH, GROWTH)
        inner = first * np.sinh(np.minimum(u, 300))
        nodes = np.arcsinh(inner) + np.maximum(u - 300, 0)
        weights = np.hypot(first, inner) / np.hypot(1, inner)
        return step / GROWTH * nodes, step * weights

    @cached_property
    def _axes(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [self._rule(*own) for own in zip(self.spans, self.rulers, strict=True)]

    @cached_property
    def _picks(self) -> np.ndarray:
        """(columns, functions), slowest first: twice the node on each axis, plus one for a sine."""
        picks = np.indices([2 * len(nodes) for nodes, _ in self._axes]).reshape(len(self.spans), -1)
        sizes = np.linalg.norm(self._along(picks, 0) * self.rulers, axis=1)
        order = np.argsort(sizes, kind="stable")
        return picks[:, order[sizes[order] <= self.state["highest"]]]

    def _along(self, picks: np.ndarray, part: int) -> np.ndarray:
        pairs = zip(self._axes, picks, strict=True)
        return np.column_stack([axis[part][own // 2] for axis, own in pairs])

    @cached_property
    def vectors(self) -> np.ndarray:
        """Each function's frequency along each column."""
        return self._along(self._picks, 0)

    @cached_property
    def volumes(self) -> np.ndarray:
        """Of the frequencies that each function stands for, of either sign."""
        return (2 * self._along(self._picks, 1)).prod(axis=1)

    def _centred(self, X: np.ndarray) -> np.ndarray:
        return X - np.add(self.state["low"], self.state["high"]) / 2

    def columns(self, X: np.ndarray) -> np.ndarray:
        found = np.ones((len(self.volumes), len(X)))
        for x, (nodes, _), picks in zip(self._centred(X).T, self._axes, self._picks, strict=True):
            phases = np.outer(nodes, x)
            found *= np.hstack([np.cos(phases), np.sin(phases)]).reshape(2 * len(nodes), -1)[picks]
        return found.T

    def reach(self, X: np.ndarray) -> np.ndarray:
        return np.asarray((np.abs(self._centred(X)) <= (0.5 + MARGIN) * self.spans).all(axis=1))

    def grid(self) -> np.ndarray:
        """Places that cover its reach."""
        steps = np.linspace(-MARGIN, 1 + MARGIN, round(ANCHORS ** (1 / len(self.spans))))
        axes = np.meshgrid(*[steps] * len(self.spans))
        return self.state["low"] + self.spans * np.column_stack([own.ravel() for own in axes])
