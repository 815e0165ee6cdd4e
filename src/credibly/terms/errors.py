"""What a term declares if it is a stationary normal series: a state-space form, and its times.

Rows fall into series, which are independent of each other.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytensor.tensor as pt

from credibly.data.factors import Factor
from credibly.errors import ModelError, listing
from credibly.formula.expressions import Expression
from credibly.kernels import Tensor
from credibly.priors import Prior
from credibly.terms.scope import Scope
from credibly.terms.series.filter import Filter, Form, Timeline
from credibly.terms.term import Draws, Term, Typical


class Times(NamedTuple):
    series: np.ndarray  # a hash of its label, so that every table numbers it alike
    time: np.ndarray

    def take(self, rows: np.ndarray) -> "Times":
        return Times(self.series[rows], self.time[rows])

    def in_order(self) -> tuple["Times", np.ndarray]:
        """The distinct times, series after series, and which of them each row has."""
        order = np.lexsort((self.time, self.series))
        series, time = self.take(order)
        new = np.append(True, (np.diff(series) != 0) | (np.diff(time) != 0))[: len(order)]
        places = np.empty(len(order), int)
        places[order] = new.cumsum() - 1
        return self.take(order[new]), places

    @property
    def continued(self) -> np.ndarray:
        """For times in order: whether each has an earlier one in its series."""
        return np.append(False, np.diff(self.series) == 0)[: len(self.series)]


@dataclass(frozen=True, eq=False, kw_only=True)
class Serial(Term):
    """Engines see `hyper`, which has independent priors. The filter takes its `coefficients`."""

    t: Expression
    gr: Expression | None

    @property
    def hyperpriors(self) -> tuple[Prior, ...]:
        raise NotImplementedError

    def report(self, hyper: np.ndarray) -> Draws:
        raise NotImplementedError

    @property
    def coefficient_names(self) -> tuple[str, ...]:
        raise NotImplementedError

    def timeline(self, times: Times, seen: np.ndarray) -> Timeline:
        """Of distinct times in order."""
        raise NotImplementedError

    @property
    def form(self) -> Form:
        raise NotImplementedError

    def coefficients(self, values: Mapping[str, Tensor]) -> Tensor:
        """Side by side: (draws, coefficients), or a vector of PyMC's."""
        parts = [values[name] for name in self.coefficient_names]
        if isinstance(parts[0], np.ndarray):
            return np.column_stack(parts)
        return pt.concatenate([pt.atleast_1d(part) for part in parts])

    def filter(self, timeline: Timeline, coefficients: np.ndarray) -> Filter:
        return Filter(self.form, timeline, coefficients)

    def earlier(
        self, timeline: Timeline, coefficients: Tensor, x: Tensor, feedback: bool
    ) -> list[Tensor]:
        """The filter's means and sds in a PyMC model."""
        from credibly.terms.series import tensors  # Numba is slow to import

        return tensors.earlier(self.form, timeline, coefficients, x, feedback)

    def stationary_sd(self, coefficients: np.ndarray) -> np.ndarray:
        """(draws, 1), over the innovations' sd."""
        return np.sqrt(self.form.state_space(coefficients, np.zeros(0))[0][:, 0, :1])

    def defaults(self, arrays: Times, typical: Typical) -> tuple[str, ...]:
        return ()


@dataclass(frozen=True, eq=False, kw_only=True)
class Errors(Serial):
    """A normal model's errors are `sigma` times it. A model has at most one."""

    def contribution(self, values: Mapping[str, Tensor], arrays: Times) -> Tensor:
        return 0 * self.coefficients(values)[..., :1] * arrays.time


def series_labels(gr: Expression | None, scope: Scope) -> Factor:
    return scope.factor(gr) if gr else Factor(np.zeros(len(scope), int), [""])


def series_of(gr: Expression | None, scope: Scope) -> np.ndarray:
    factor = series_labels(gr, scope)
    return hashed(list(factor.labels))[factor.codes]


def hashed(labels: list[str]) -> np.ndarray:
    return pd.util.hash_array(np.array(labels, dtype=object)).view(np.int64)


def check_one_row_each(call: Expression, times: Times, scope: Scope) -> None:
    places = times.in_order()[1]
    if (counts := np.bincount(places)).max(initial=0) < 2:
        return
    rows = np.flatnonzero(places == places[np.argmax(counts[places] > 1)])
    where = f" of one {call.args['gr'].source}" if "gr" in call.args else ""
    advice = "Make gr= a column that tells them apart" if where else "Name the series with gr="
    raise ModelError(
        f"{call.source} needs one row at each time, but the rows {listing(scope.index[rows], 4)}"
        f"{where} have the same {call.args['t'].source}. {advice}, or average such rows."
    )
