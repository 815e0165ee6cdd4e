"""What the fitted rows say of other rows' errors, where errors depend on each other."""

from collections.abc import Callable
from functools import cached_property
from threading import Lock

import numpy as np

from credibly.design import Rows
from credibly.model import Spec, dependence
from credibly.posterior.linear_predictor import Arrays
from credibly.resources import check_memory, in_threads, slices
from credibly.terms.series.filter import Form
from credibly.terms.series.prediction import Forecast, Given

type Pair = tuple[np.ndarray, np.ndarray]


class RowErrors:
    """The errors of some `rows`, in units of sigma. Without `fitted` rows, each series is new.

    The filter runs along whole series. So for chunks that have all the draws and a few rows, the
    results are worked out once and held, in single precision.
    """

    def __init__(self, spec: Spec, values: Arrays, rows: Rows, fitted: Rows | None) -> None:
        term = dependence.errors_of(spec)
        assert term is not None
        self.spec, self.values, self.term = spec, values, term
        self.times, self.coefficients = dependence.times_of(spec, rows), term.coefficients(values)
        self.fitted = rows.take(slice(0)) if fitted is None else fitted.take(fitted.weights > 0)
        self._held: dict[str, tuple[np.ndarray, ...]] = {}
        self._neighbours: dict[Given, list[Pair]] = {}
        self._lock = Lock()

    @cached_property
    def forecast(self) -> Forecast:
        return Forecast(self.term, dependence.times_of(self.spec, self.fitted), self.times)

    @cached_property
    def _stationary(self) -> np.ndarray:
        return self.term.stationary_sd(self.coefficients)

    @cached_property
    def _has_past(self) -> bool:
        fitted = dependence.times_of(self.spec, self.fitted)
        return bool(np.isin(self.times.series, fitted.series).any())

    def moments(self, given: Given, which: slice, part: slice) -> Pair:
        """The mean and sd, for some draws and rows."""
        if not self._has_past or (given == "nothing" and self.forecast.is_fitted.all()):
            return np.zeros((1, 1)), self._stationary[which]
        if self.term.form == Form(p=1):
            return self._from_neighbours(given, which, part)

        def some(draws: slice) -> Pair:
            errors = self._errors(draws, self._needed)
            return self.forecast.moments(self.coefficients[draws], errors, given)

        mean, sd = self._of(given, some, which, part, 2)
        return mean, sd

    @cached_property
    def _needed(self) -> Rows:
        return self.fitted.take(self.forecast.needed)

    def _errors(self, draws: slice, rows: Rows) -> np.ndarray:
        inputs = self.spec.row_inputs({k: v[draws] for k, v in self.values.items()}, rows)
        return np.asarray(dependence.standardised(self.spec, inputs, rows.y))

    def _from_neighbours(self, given: Given, which: slice, part: slice) -> Pair:
        """Under AR(1), a row's error depends on others only through the nearest on either side."""
        with self._lock:
            if given not in self._neighbours:
                self._neighbours[given] = self.forecast.neighbours(given)
        score, precision = np.zeros((1, 1)), np.ones((1, 1))
        for rows, steps in self._neighbours[given]:
            if np.isfinite(steps[part]).any():
                gaps, index = np.unique(steps[part], return_inverse=True)
                r = self.coefficients[which] ** gaps
                errors = self._errors(which, self._needed.take(rows[part]))
                score = score + (r / (1 - r**2))[:, index] * errors
                precision = precision + (r**2 / (1 - r**2))[:, index]
        return score / precision, self._stationary[which] / np.sqrt(precision)

    def draws(
        self, stream: Callable[[int], np.random.Generator], which: slice, part: slice
    ) -> np.ndarray:
        """Joint draws. Fitted times get a new series, and the others continue the fitted one."""

        def some(draws: slice) -> tuple[np.ndarray]:
            return (self.forecast.deviations(self.coefficients[draws], stream(draws.start)),)

        return self.moments("nothing", which, part)[0] + self._of("draws", some, which, part, 1)[0]

    def _of(
        self, key: str, function: Callable[[slice], tuple], which: slice, part: slice, count: int
    ) -> tuple[np.ndarray, ...]:
        if which.stop is not None:
            return tuple(found[:, part] for found in function(which))
        with self._lock:
            if key not in self._held:
                self._held[key] = self._tabled(function, count)
        return tuple(table[:, part].astype(float, order="F") for table in self._held[key])

    def _tabled(self, function: Callable[[slice], tuple], count: int) -> tuple[np.ndarray, ...]:
        shape = len(self.coefficients), len(self.times.time)
        what = f"The errors of {shape[1]:,} rows under {shape[0]:,} draws"
        check_memory(count * shape[0] * shape[1] // 2, what, "Use fewer, as with draws=500.")
        tables = np.empty((count, *shape), np.float32)

        def fill(draws: slice) -> None:
            for table, found in zip(tables, function(draws), strict=True):
                table[draws] = found

        in_threads(fill, slices(shape[0], self.forecast.size, 2**18), "Following series")
        return tuple(tables)
