"""How far apart a series' times are, in steps of the process."""

from typing import NamedTuple

import numpy as np

from credibly.data.times import UNITS
from credibly.formula.expressions import Expression
from credibly.terms.scope import Scope

EXACT = 1e-6
ROUGH = 0.12  # of a step: how far months, or rounded decimals, lie from whole steps
MONTH = 365.2425 / 12
NEAR_ONE = 50  # times: typical gaps for which the column's own unit serves as the step


class Clock(NamedTuple):
    """If not `whole`, gaps may be any length. Otherwise they are whole numbers of steps."""

    step: float
    whole: bool

    @classmethod
    def learn(cls, gaps: np.ndarray, dated: bool) -> "Clock":
        """The longest step of which every gap is a multiple."""
        if not len(gaps):
            return cls(1.0, True)
        shortest = float(gaps[gaps < 1.3 * gaps.min()].mean())
        step = float(gaps.sum() / np.rint(gaps / shortest).sum())
        if _multiples(gaps, step, EXACT):
            return cls(step, True)
        if (
            dated
            and (months := round(shortest / MONTH))
            and _multiples(gaps, months * MONTH, ROUGH)
        ):
            return cls(months * MONTH, True)
        if _multiples(gaps, 1, EXACT):
            return cls(float(np.gcd.reduce(np.rint(gaps).astype(np.int64))), True)
        if _multiples(gaps, step, ROUGH):
            return cls(step, True)
        typical = float(np.median(gaps))
        return cls(1.0 if 1 / NEAR_ONE < typical < NEAR_ONE else typical, False)


def _multiples(gaps: np.ndarray, step: float, tolerance: float) -> bool:
    counts = np.rint(gaps / step)
    return bool((counts >= 1).all() and np.abs(gaps / step - counts).max() < tolerance)


def is_dated(node: Expression, scope: Scope) -> bool:
    return node.op == "column" and node.value in scope.times


def elapsed(node: Expression, scope: Scope) -> np.ndarray:
    """Dates count in days."""
    if not is_dated(node, scope):
        return scope.column(node)
    return scope.column(node) * (UNITS[scope.times[node.value].unit] / UNITS["days"])
