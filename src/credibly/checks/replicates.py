"""Observed outcomes beside the data sets that a fit simulates, group by group."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from credibly.checks.censoring import EVERYWHERE, Window, limits, paired, window
from credibly.errors import warn
from credibly.families.supports import SUPPORTS
from credibly.posterior.grouping import grouping
from credibly.posterior.predictive import Predictive
from credibly.posterior.weights import are_counts, row_weights, written_out


@dataclass(frozen=True)
class Replicates:
    """Rows in the order of their groups, each repeated as often as a whole weight says."""

    predictive: Predictive
    codes: np.ndarray
    labels: pd.Index
    weights: np.ndarray | None  # those that repeating could not express
    window: Window  # where censoring leaves something to compare

    @classmethod
    def of(cls, predictive: Predictive, by: object, data: object) -> Self:
        weights = row_weights(predictive.rows)
        predictive.warn_of_gaps(data)
        if by is None and (weights == 1).all():
            return cls(predictive, *grouping(predictive, None), None, window(predictive.rows))
        codes, labels = grouping(predictive, by, data)
        order = np.argsort(codes, kind="stable")
        copies, left = written_out(weights[order])
        if are_counts(weights) and left.max() > 1:
            warn(
                f"The weights count {weights.sum():,.0f} observations, and {len(copies):,} are "
                "simulated. That makes this check lenient."
            )
        present, codes = np.unique(codes[order[copies]], return_inverse=True)
        taken, kept = predictive.take(order[copies]), None if (left == 1).all() else left
        return cls(taken, codes, labels[present], kept, window(taken.rows))

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each group begins."""
        return np.flatnonzero(np.diff(self.codes, prepend=-1))

    @property
    def y(self) -> np.ndarray:
        assert self.predictive.rows.y is not None
        return self.predictive.rows.y

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The range that the family and any truncation leave to the outcomes."""
        data = self.predictive.rows.data
        least, most = SUPPORTS[self.predictive.spec.family.support].ends
        lower, upper = np.min(data.get("lb", -np.inf)), np.max(data.get("ub", np.inf))
        return float(max(lower, least)), float(min(upper, most))

    @cached_property
    def quartiles(self) -> np.ndarray:
        """(groups, 3): those of the outcomes that were seen, or seen to lie in an interval."""
        low, high = limits(self.predictive.rows)
        seen = (self.window[0] < low) & (high < self.window[1])
        ends = pd.Series(high).where(seen) if seen.any() else pd.Series(self.y)
        return ends.groupby(self.codes).quantile([0.25, 0.5, 0.75]).to_numpy().reshape(-1, 3)

    def select(self, groups: slice) -> Self:
        """Some neighbouring groups."""
        if groups.stop - groups.start == len(self.labels):
            return self
        rows = np.arange(*np.searchsorted(self.codes, [groups.start, groups.stop]))
        predictive = self.predictive.take(rows)
        weights = None if self.weights is None else self.weights[rows]
        codes, labels = self.codes[rows] - groups.start, self.labels[groups]
        return replace(self, predictive=predictive, codes=codes, labels=labels, weights=weights)

    def measure(
        self,
        function: Callable[[np.ndarray], np.ndarray],
        within: Window = EVERYWHERE,
        signed: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        """A function of (data sets, rows), on the observed data and on each simulated set.

        Censored data are completed under each draw (Gelman and others 2005), so they too have a
        result for each draw, and both kinds of set are clipped to `within`. Other data have one.
        With `signed`, the time of a choice is negative for the lower one.
        """
        likelihood = self.predictive.spec.likelihood
        if signed:
            simulated = self.predictive.map_draws(
                lambda chunk: function(_signed(likelihood.observe(chunk.inputs, chunk.rng)))
            )
            seen = _signed(self.predictive.rows.data | {"y": self.y})
            return function(seen[None]), np.concatenate(simulated)
        if not likelihood.censored:
            simulated = self.predictive.map_draws(lambda chunk: function(chunk.draws()))
            return function(self.y[None]), np.concatenate(simulated)
        pairs = self.predictive.map_draws(lambda chunk: [*map(function, paired(chunk, within))])
        return np.concatenate([p[0] for p in pairs]), np.concatenate([p[1] for p in pairs])


def _signed(observed: dict[str, np.ndarray]) -> np.ndarray:
    return observed["y"] * (2 * observed["dec"] - 1)
