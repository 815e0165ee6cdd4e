"""How far apart a series' times are, in steps of the process."""

from typing import NamedTuple

import numpy as np

from credibly.data.times import UNITS
from credibly.formula.expressions import Expression
from credibly.terms.scope import Scope

EXACT = 1e-6
ROUGH = 0.12  # of a step: how far months, or rounded decimals, lie from whole steps
YEAR = 365.2425  # days
MONTH = YEAR / 12
# Typical gaps, in steps: up to which a step can have a sign, and for which a column's unit is one.
SIGNED, OWN_UNIT = 2.5, (1 / 4, 50)


class Clock(NamedTuple):
    """If not `whole`, gaps may be any length. Otherwise they are whole numbers of steps."""

    step: float
    whole: bool
    typical: float = 1.0  # gap, in steps, where they are not whole

    @classmethod
    def learn(cls, gaps: np.ndarray, dated: bool, markov: bool) -> "Clock":
        """Only a `markov` process has a meaning over any gap, and then its coefficient is positive.

        It counts whole steps only if enough gaps are short, since little else tells the sign.
        """
        if not len(gaps):
            return cls(1.0, True)
        step, typical = _common_step(gaps, dated), float(np.median(gaps))
        if step and (not markov or (gaps.min() < 1.5 * step and typical < SIGNED * step)):
            return cls(step, True)
        step = step or 1.0
        step = step if OWN_UNIT[0] < typical / step < OWN_UNIT[1] else typical
        return cls(step, False, typical / step)


def _common_step(gaps: np.ndarray, dated: bool) -> float | None:
    """The longest of which every gap is a multiple."""
    shortest = float(gaps[gaps < 1.3 * gaps.min()].mean())
    step = float(gaps.sum() / np.rint(gaps / shortest).sum())
    if _multiples(gaps, step, EXACT):
        return step
    if dated and (months := round(shortest / MONTH)) and _multiples(gaps, months * MONTH, ROUGH):
        return months * MONTH
    if _multiples(gaps, 1, EXACT):
        return float(np.gcd.reduce(np.rint(gaps).astype(np.int64)))
    return step if _multiples(gaps, step, ROUGH) else None


def _multiples(gaps: np.ndarray, step: float, tolerance: float) -> bool:
    counts = np.rint(gaps / step)
    return bool((counts >= 1).all() and np.abs(gaps / step - counts).max() < tolerance)


def days_in(node: Expression, scope: Scope) -> float | None:
    """One unit of a column of dates or time spans, if it is one."""
    if node.op != "column" or node.value not in scope.times:
        return None
    return UNITS[scope.times[node.value].unit] / UNITS["days"]


def elapsed(node: Expression, scope: Scope) -> np.ndarray:
    """Dates count in days."""
    return scope.column(node) * (days_in(node, scope) or 1)
