"""Estimates as text, to the digits that their uncertainty warrants."""

import math
import statistics
from collections.abc import Iterable

import numpy as np

MISSING = "–"


def to_precision(rows: np.ndarray, errors: Iterable[float], digits: int = 2) -> list[list[str]]:
    """Each row's values, rounded where its error has shown this many significant digits.

    So that columns line up, a row that is one place from the commonest takes that, unless rounding
    would then move it by over an eighth of its error.
    """
    errors = [error if 0 < error < math.inf else 0 for error in errors]
    places = [_power(error, digits) - digits + 1 for error in errors]
    common, found = statistics.mode(places or [0]), []
    for values, error, place in zip(rows.tolist(), errors, places, strict=True):
        near = abs(place - common) == 1 and error >= 4 * 10.0 ** (common + digits - 2)
        found.append(_rounded(values, error, common if near else place))
    return found


def _rounded(values: list[float], error: float, place: int) -> list[str]:
    if not error:
        return [_at_place(value, _power(value, 3) - 2) for value in values]
    if all(value > 0 for value in values):  # the lower end of a skewed posterior keeps a digit
        return [_at_place(value, min(place, _power(value, 1))) for value in values]
    return [_at_place(value, place) for value in values]


def _power(value: float, digits: int) -> int:
    """Of ten, in the first digit of a value once it is rounded."""
    return int(f"{value:.{digits - 1}e}".partition("e")[2] or 0)


def _at_place(value: float, place: int) -> str:
    if not math.isfinite(value):
        return MISSING if math.isnan(value) else "−∞" if value < 0 else "∞"
    value = round(float(value), -place) + 0.0  # which has no negative zero
    if place >= -7 and abs(value) < 1e12:
        text = f"{value:.{max(-place, 0)}f}"  # a comma would be taken for an interval's
    else:
        text = f"{value:.{min(max(_power(value, 15) - place, 0), 15)}e}" if value else "0"
    return text.replace("-", "−")
