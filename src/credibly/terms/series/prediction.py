"""A series at some times, given its values at the fitted ones."""

from typing import Literal

import numpy as np

from credibly.terms.errors import Serial, Times

# What a fitted time is predicted from. Any other time is predicted from all the fitted ones.
type Given = Literal["nothing", "earlier", "others"]


class Forecast:
    """`needed` is the fitted rows that bear on those asked for. Values are given on those."""

    def __init__(self, term: Serial, fitted: Times, asked: Times) -> None:
        self.term, self.needed = term, np.flatnonzero(np.isin(fitted.series, asked.series))
        both = Times(*map(np.concatenate, zip(fitted.take(self.needed), asked, strict=True)))
        times, places = both.in_order()
        self._fitted, self._asked = np.split(places, [len(self.needed)])
        self.timeline = term.timeline(times, np.isin(np.arange(len(times.time)), self._fitted))
        self.is_fitted = self.timeline.seen[self._asked]

    @property
    def size(self) -> int:
        return len(self.timeline.seen)

    def moments(
        self, coefficients: np.ndarray, values: np.ndarray, given: Given
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean and sd of each row that was asked for."""
        x, own = np.zeros((len(values), self.size)), self.term.filter(self.timeline, coefficients)
        x[:, self._fitted], seen = values, self.timeline.seen
        if given == "earlier":
            mean, sd = own.forward(x, feedback=True), own.sds
        else:
            mean, sd = np.zeros(1), self.term.stationary_sd(coefficients)
        if (smoothed := ~seen | (given == "others")).any():
            mean = np.where(smoothed, own.given_others(x), mean)
            sd = np.where(smoothed, own.sds_given_others, sd)
        return tuple(np.broadcast_to(part, x.shape)[:, self._asked] for part in (mean, sd))  # type: ignore[return-value]

    def neighbours(self, given: Given) -> list[tuple[np.ndarray, np.ndarray]]:
        """Before and after each row, the nearest of `needed` that is given, and the steps to it.

        Where there is none, the steps are infinite.
        """
        moves, _, seen, gaps = self.timeline
        series, places = np.cumsum(moves == -1), np.flatnonzero(seen)
        clock, asked = np.append(gaps, 0)[moves].cumsum(), self._asked
        sides = places.searchsorted(asked) - 1, places.searchsorted(asked, "right")
        rows, found = self._fitted.argsort(), []
        for side, used in zip(sides, (given != "nothing", given == "others"), strict=True):
            near = side.clip(0, len(places) - 1)
            known = (
                (used | ~self.is_fitted) & (near == side) & (series[places[near]] == series[asked])
            )
            found.append(
                (rows[near], np.where(known, abs(clock[places[near]] - clock[asked]), np.inf))
            )
        return found

    def deviations(self, coefficients: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A joint draw about the means given nothing: a new series, less its own forecast."""
        seen = self.timeline.seen
        whole = self.term.filter(self.timeline._replace(seen=np.ones_like(seen)), coefficients)
        x = whole.coloured(rng.standard_normal(whole.sds.shape))
        if seen.any() and not seen.all():
            x -= ~seen * self.term.filter(self.timeline, coefficients).given_others(x)
        return x[:, self._asked]
